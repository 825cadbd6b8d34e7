"""From a network and a config to the keywords of `tensorkiln.build`."""

import contextlib
import json
import re
from typing import Any

from .._build import build
from .._calibration import Calibration
from .._engine import Engine, SavedWeights
from .._errors import Error
from .._network import Network
from . import _enums as e
from . import _platform
from ._boundary import FLOATS, finish
from ._calibrators import find_scales
from ._config import IBuilderConfig, IOptimizationProfile, IProgressMonitor
from ._engine import ICudaEngine
from ._graph import Graph, Record, inner_name
from ._logger import ILogger, Reporter, logged, native_log
from ._network import INetworkDefinition
from ._types import DataType, IHostMemory
from ._version import MAJOR, versions

_Flag = e.BuilderFlag
_WITHOUT_EFFECT = {
    _Flag.SPARSE_WEIGHTS: "there are no sparse kernels",
    _Flag.WEIGHT_STREAMING: "weights stay on the device",
    _Flag.SAFETY_SCOPE: "TensorKiln has no safety certification",
    _Flag.ERROR_ON_TIMING_CACHE_MISS: "what the cache lacks is timed",
}


@versions(
    only_8="build_engine max_batch_size",
    before_11="platform_has_fast_fp16 platform_has_fast_int8 platform_has_tf32",
    from_10="build_engine_with_config build_serialized_network_to_stream",
)
class Builder(Reporter):
    platform_has_fast_fp16 = platform_has_fast_int8 = platform_has_tf32 = True
    num_DLA_cores = 0  # A script that asks must not end up in the software model.
    max_batch_size = max_threads = 1

    def __init__(self, logger: ILogger) -> None:
        self.logger = self._logger = logger

    def create_network(self, flags: int = 0) -> INetworkDefinition:
        return INetworkDefinition(self, self._logger, int(flags))

    def create_builder_config(self) -> IBuilderConfig:
        return IBuilderConfig(self)

    def create_optimization_profile(self) -> IOptimizationProfile:
        return IOptimizationProfile()

    @logged(False)
    def is_network_supported(self, network: INetworkDefinition, config: IBuilderConfig) -> bool:
        finish(network._graph).network.check()
        return True

    @logged(None)
    def build_serialized_network(self, network: INetworkDefinition, config: IBuilderConfig) -> IHostMemory:
        return self._build(network, config)._serialize()

    @logged(False)
    def build_serialized_network_to_stream(
        self, network: INetworkDefinition, config: IBuilderConfig, writer: Any
    ) -> bool:
        serialized = self._build(network, config)._serialize()
        return bool(writer.write(serialized) == len(serialized))

    @logged(None)
    def build_engine_with_config(self, network: INetworkDefinition, config: IBuilderConfig) -> ICudaEngine:
        return self._build(network, config)

    build_engine = build_engine_with_config

    @logged(None)
    def _layers_for_dla(self, graph: Graph, config: IBuilderConfig) -> set[str]:
        """The names of those that DLA takes whole, as it is asked with scales that are made up."""
        network = finish(graph).network
        keywords = _precision(graph, config, network) | {"dla": "orin", "gpu_fallback": True, "calibration": False}
        engine = _explained_build(network, config, target="cpu", log=lambda *_: None, **keywords)
        layers = json.loads(engine.describe("json"))["dla"]["layers"]
        on_dla, on_gpu = ({layer["source"] for layer in layers if layer["device"] == each} for each in ("dla", "gpu"))
        return {r.name for r in graph.records if on_dla & set(_node_names(r)) and not on_gpu & set(_node_names(r))}

    def _build(self, definition: INetworkDefinition, config: IBuilderConfig) -> ICudaEngine:
        for flag, reason in _WITHOUT_EFFECT.items():
            if config.get_flag(flag):
                self._warn(f"{flag} has no effect: {reason}")
        if config.engine_capability == e.EngineCapability.DLA_STANDALONE:
            self._warn("the result is an engine that meets the rules of a DLA loadable, but it is no loadable")
        graph = definition._graph
        if MAJOR == 8 and not definition.flags & 1 and all(record.write for record in graph.records):
            raise Error("an implicit batch is not supported; give the inputs a batch axis, and set EXPLICIT_BATCH")
        finished = finish(graph)
        network = finished.network
        keywords = _precision(graph, config, network) | _placement(config) | _scales(graph, config, network)
        strong = MAJOR >= 10 and definition.get_flag(e.NetworkDefinitionCreationFlag.STRONGLY_TYPED)
        if MAJOR == 11:  # Every network says so there, and the flags of earlier versions shall still work.
            strong = keywords["precision"] == "fp32" and not keywords["quantize"]
        with contextlib.ExitStack() as stack:
            keywords |= _tuning(config, stack) | {"target": _platform.target(), "device": _platform.device()}
            keywords |= {"input_formats": finished.input_formats, "output_formats": finished.output_formats}
            engine = _explained_build(network, config, strongly_typed=strong, log=native_log(self._logger), **keywords)
        refits = any(map(config.get_flag, (_Flag.REFIT, _Flag.REFIT_IDENTICAL, _Flag.REFIT_INDIVIDUAL)))
        saved: SavedWeights = "stripped" if config.get_flag(_Flag.STRIP_PLAN) else "exact" if refits else "compact"
        return ICudaEngine(engine, self._logger, saved)


def _ranges(network: Network, profile: IOptimizationProfile) -> dict[str, Any]:
    """Scripts give a shape input both its shape and its values, and a profile here takes only the latter."""
    shapes = {k: v for k, v in profile._shapes.items() if k not in network.inputs or not network.decides_shapes(k)}
    return shapes | profile._values


def _explained_build(network: Network, config: IBuilderConfig, **keywords: Any) -> Engine:
    """Where the library proposes a profile as flags, the error has it as calls."""
    try:
        return build(network, shapes=[_ranges(network, profile) for profile in config._profiles], **keywords)
    except Error as error:
        proposal = re.search(r"--minShapes=(.*) --optShapes=(.*) --maxShapes=(\S*)", str(error))
        if not proposal:
            raise
        calls = ""
        for name in network.inputs:
            found = [re.search(rf"(?:^|,)'?{re.escape(name)}'?:([-\dx]+)", corner) for corner in proposal.groups()]
            corners = [str(tuple(map(int, sizes[1].split("x")))) for sizes in found if sizes]
            if len(corners) == 3:
                method = "set_shape_input" if network.decides_shapes(name) else "set_shape"
                calls += f"\n    profile.{method}({name!r}, {', '.join(corners)})"
        raise Error(str(error).replace(" " + proposal[0], calls) if calls else str(error), error.code) from None


def _node_names(record: Record) -> list[str]:
    return [record.name, inner_name(record)] if record.has_parts else [record.name]


def _has_quantizers(graph: Graph) -> bool:
    return any(record.type in (e.LayerType.QUANTIZE, e.LayerType.DEQUANTIZE) for record in graph.records)


def _holds_bfloat16(network: Network) -> bool:
    return any(network.type_of(name).dtype.name == "bfloat16" for name in network.inputs + network.constants)


def _precision(graph: Graph, config: IBuilderConfig, network: Network) -> dict[str, Any]:
    """Layers of integers compute exactly and need no rule, and Q/DQ nodes alone decide what they quantize."""
    quantizes = config.get_flag(_Flag.INT8)
    explicit = _has_quantizers(graph)
    types = FLOATS | ({DataType.INT8: "int8"} if quantizes and not explicit else {})
    layers = {name: types[r.precision] for r in graph.records if r.precision in types for name in _node_names(r)}
    outputs = {}
    for record in graph.records:
        if wanted := {types[dtype] for dtype in record.output_types.values() if dtype in types}:
            outputs[record.name] = wanted.pop() if len(wanted) == 1 else "fp32"
    half, brain = config.get_flag(_Flag.FP16), config.get_flag(_Flag.BF16)
    return {
        "precision": "bf16" if brain and (not half or _holds_bfloat16(network)) else "fp16" if half else "fp32",
        "quantize": "int8" if quantizes else None,
        "tf32": config.get_flag(_Flag.TF32),
        "layer_precisions": layers,
        "layer_output_types": outputs,
    }


def _scales(graph: Graph, config: IBuilderConfig, network: Network) -> dict[str, Any]:
    """A range that is set by hand beats the calibrator's."""
    explicit = _has_quantizers(graph)
    source, scales = vars(config).get("int8_calibrator"), Calibration()
    if source is not None and config.get_flag(_Flag.INT8) and not explicit:
        profiles = [config._calibration_profile] if config._calibration_profile else config._profiles[:1]
        usual = {name: corners[1] for profile in profiles for name, corners in profile._shapes.items()}
        scales = find_scales(source, network, usual)
    for name, tensor in graph.tensors.items():
        if tensor._range and any(tensor._range):
            scales[name] = max(map(abs, tensor._range)) / 127
    if config.get_flag(_Flag.INT8) and not (scales or explicit):
        raise Error("INT8 needs scales, and the network has no Q/DQ layers; set int8_calibrator, or dynamic ranges")
    return {"calibration": scales or None}


def _placement(config: IBuilderConfig) -> dict[str, Any]:
    if e.DeviceType.DLA not in (config.default_device_type, *config._devices.values()):
        return {}
    devices = {"*": "gpu"} if config.default_device_type == e.DeviceType.GPU else {}
    for record, device in config._devices.items():
        devices |= dict.fromkeys(_node_names(record), device.name.lower())
    return {
        "dla": "orin",
        "dla_core": max(config.DLA_core, 0),
        "gpu_fallback": config.get_flag(_Flag.GPU_FALLBACK),
        "dla_standalone": config.engine_capability == e.EngineCapability.DLA_STANDALONE,
        "layer_devices": devices,
    }


class _Progress:
    """Tells a monitor of one phase at a time."""

    def __init__(self, monitor: IProgressMonitor) -> None:
        self._monitor, self._phase, self._done = monitor, "", 0

    def __call__(self, phase: str, done: int, total: int) -> None:
        if phase != self._phase or done < self._done:
            self.close()
            self._monitor.phase_start(phase, None, total)
            self._phase = phase
        for step in range(self._done, done):
            if not self._monitor.step_complete(phase, step):
                raise Error("the progress monitor cancelled the build", "cancelled")
        self._done = done

    def close(self) -> None:
        phase, self._phase, self._done = self._phase, "", 0
        if phase:
            self._monitor.phase_finish(phase)


def _tuning(config: IBuilderConfig, stack: contextlib.ExitStack) -> dict[str, Any]:
    monitor = vars(config).get("progress_monitor")
    cache = None if config.get_flag(_Flag.DISABLE_TIMING_CACHE) else config._timing_cache
    return {
        "optimization_level": min(config.builder_optimization_level, 5),
        "workspace_bytes": config._limits.get(e.MemoryPoolType.WORKSPACE),
        "timing_cache": cache and stack.enter_context(cache._file()),
        "progress": monitor and stack.enter_context(contextlib.closing(_Progress(monitor))),
    }
