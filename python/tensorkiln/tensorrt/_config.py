"""What a script sets before it builds."""

from collections.abc import Sequence
from typing import Any

from .._arrays import Shape
from . import _enums as e
from . import _platform
from ._graph import Record
from ._layer import ILayer
from ._logger import Flags, Reporter, Scoped
from ._timing_cache import ITimingCache
from ._types import Dims
from ._version import versions


class IOptimizationProfile(Scoped):
    def __init__(self) -> None:
        self._shapes: dict[str, tuple[Shape, ...]] = {}
        self._values: dict[str, tuple[Shape, ...]] = {}
        self.extra_memory_target = 1.0

    def set_shape(self, input: str, min: Sequence[int], opt: Sequence[int], max: Sequence[int]) -> None:
        self._shapes[input] = _corners(input, (min, opt, max), "0 <= ")

    def set_shape_input(self, input: str, min: Sequence[int], opt: Sequence[int], max: Sequence[int]) -> None:
        self._values[input] = _corners(input, (min, opt, max), "")

    def get_shape(self, input: str) -> list[Dims]:
        return [Dims(corner) for corner in self._shapes.get(input, ())]

    def get_shape_input(self, input: str) -> list[list[int]]:
        return [list(corner) for corner in self._values.get(input, ())]


def _corners(name: str, given: Sequence[Sequence[int]], floor: str) -> tuple[Shape, ...]:
    corners = tuple(tuple(Dims(corner)) for corner in given)
    in_order = all(low <= usual <= high and (low >= 0 or not floor) for low, usual, high in zip(*corners, strict=False))
    if not in_order or len(set(map(len, corners))) > 1:
        raise RuntimeError(
            f"the profile of {name!r} is inconsistent: min, opt and max are {', '.join(map(str, corners))}; give them "
            f"one rank, with {floor}min <= opt <= max in every axis"
        )
    return corners


class IProgressMonitor:
    def phase_start(self, phase_name: str, parent_phase: str | None, num_steps: int) -> None:
        pass

    def step_complete(self, phase_name: str, step: int) -> bool:
        """False cancels the build."""
        return True

    def phase_finish(self, phase_name: str) -> None:
        pass


@versions(
    only_8="max_workspace_size min_timing_iterations",
    before_11="int8_calibrator set_calibration_profile get_calibration_profile quantization_flags "
    "set_quantization_flag clear_quantization_flag get_quantization_flag",
    from_10="progress_monitor runtime_platform tiling_optimization_level",
)
class IBuilderConfig(Flags, Reporter):
    default_device_type = e.DeviceType.GPU
    DLA_core = -1
    engine_capability = e.EngineCapability.STANDARD
    int8_calibrator: Any = None
    progress_monitor: IProgressMonitor | None = None

    # These are kept, and change nothing.
    avg_timing_iterations = min_timing_iterations = 1
    hardware_compatibility_level = e.HardwareCompatibilityLevel.NONE
    max_aux_streams = -1
    profile_stream = quantization_flags = 0
    profiling_verbosity = e.ProfilingVerbosity.LAYER_NAMES_ONLY
    runtime_platform = e.RuntimePlatform.SAME_AS_BUILD
    tiling_optimization_level = e.TilingOptimizationLevel.NONE
    plugins_to_serialize: Sequence[str] = ()

    def __init__(self, builder: Any) -> None:
        self._builder = builder
        self.reset()

    def reset(self) -> None:
        builder = self._builder
        vars(self).clear()
        self._builder, self._logger, self.flags = builder, builder.logger, 1 << int(e.BuilderFlag.TF32)
        self._on_dla: dict[object, set[str]] = {}
        self.builder_optimization_level = _platform.default_level()
        self._limits: dict[e.MemoryPoolType, int] = {}
        self._profiles: list[IOptimizationProfile] = []
        self._calibration_profile: IOptimizationProfile | None = None
        self._devices: dict[Record, e.DeviceType] = {}
        self._features: set[e.PreviewFeature] = set()
        self._timing_cache: ITimingCache | None = None
        self._tactic_sources = 0

    @property
    def max_workspace_size(self) -> int:
        return self.get_memory_pool_limit(e.MemoryPoolType.WORKSPACE)

    @max_workspace_size.setter
    def max_workspace_size(self, size: int) -> None:
        self.set_memory_pool_limit(e.MemoryPoolType.WORKSPACE, size)

    def set_memory_pool_limit(self, pool: e.MemoryPoolType, pool_size: int) -> None:
        self._limits[pool] = int(pool_size)

    def get_memory_pool_limit(self, pool: e.MemoryPoolType) -> int:
        return self._limits[pool] if pool in self._limits else _platform.memory_bytes()

    @property
    def num_optimization_profiles(self) -> int:
        return len(self._profiles)

    def add_optimization_profile(self, profile: IOptimizationProfile) -> int:
        self._profiles.append(profile)
        return len(self._profiles) - 1

    def set_calibration_profile(self, profile: IOptimizationProfile) -> bool:
        self._calibration_profile = profile
        return True

    def get_calibration_profile(self) -> IOptimizationProfile | None:
        return self._calibration_profile

    def create_timing_cache(self, serialized_timing_cache: Any) -> ITimingCache:
        return ITimingCache(self._logger, serialized_timing_cache)

    def set_timing_cache(self, cache: ITimingCache, ignore_mismatch: bool) -> bool:
        """Choices are kept by the kind of device, so there is no mismatch."""
        self._timing_cache = cache
        return True

    def get_timing_cache(self) -> ITimingCache | None:
        return self._timing_cache

    def set_device_type(self, layer: ILayer, device_type: e.DeviceType) -> None:
        self._devices[layer._record] = device_type

    def get_device_type(self, layer: ILayer) -> e.DeviceType:
        return self._devices.get(layer._record, self.default_device_type)

    def is_device_type_set(self, layer: ILayer) -> bool:
        return layer._record in self._devices

    def reset_device_type(self, layer: ILayer) -> None:
        self._devices.pop(layer._record, None)

    def can_run_on_DLA(self, layer: ILayer) -> bool:
        """The first call for a network builds it, so set the precision flags and the profile before."""
        graph = layer._graph
        if (key := (graph, self.flags, len(graph.records), len(self._profiles))) not in self._on_dla:
            self._on_dla[key] = self._builder._layers_for_dla(graph, self) or set()
        return layer.name in self._on_dla[key]

    def set_tactic_sources(self, tactic_sources: int) -> bool:
        self._tactic_sources = tactic_sources
        return True

    def get_tactic_sources(self) -> int:
        return self._tactic_sources

    def set_preview_feature(self, feature: e.PreviewFeature, enable: bool) -> None:
        (self._features.add if enable else self._features.discard)(feature)

    def get_preview_feature(self, feature: e.PreviewFeature) -> bool:
        return feature in self._features

    def set_quantization_flag(self, flag: e.QuantizationFlag) -> None:
        self.quantization_flags |= 1 << int(flag)

    def clear_quantization_flag(self, flag: e.QuantizationFlag) -> None:
        self.quantization_flags &= ~(1 << int(flag))

    def get_quantization_flag(self, flag: e.QuantizationFlag) -> bool:
        return bool(self.quantization_flags >> int(flag) & 1)
