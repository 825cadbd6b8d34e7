"""From keywords to options, and from options to an engine."""

import enum
import functools
import logging
import operator
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal, TypeVar

import numpy as np

from . import _native
from ._arrays import HOST, Shape
from ._calibration import Calibration, Calibrator, Method
from ._context import Context
from ._engine import Engine
from ._errors import Error, choice
from ._formats import INPUT, OUTPUT, TYPES, Formats, Normalization, set_formats, set_normalization
from ._models import ModelProto, Path, model_arguments
from ._network import Network

Target = Literal["auto", "cpu", "cuda", "dla"]
DLAChip = Literal["orin", "xavier"]
LayerDevice = Literal["dla", "gpu"]
Precision = Literal["fp32", "fp16", "bf16"]
Quantized = Literal["int8", "fp8"]
LayerType = Literal["fp32", "fp16", "bf16", "int8", "fp8"]
Constraints = Literal["prefer", "obey"]
LayerRules = Mapping[str, LayerType | Sequence[LayerType]]
Strategy = Literal["range", "optimal", "range+optimal", "implicit_batch", "open"]
Log = Callable[[int, str], object]
Progress = Callable[[str, int, int], object]
ShapeRanges = Mapping[str, Sequence[int] | Sequence[Sequence[int] | None]]
AxisRanges = Mapping[str, int | Sequence[int]]

_Ranges = TypeVar("_Ranges", ShapeRanges, AxisRanges)
_LAYER_ON_DLA = 2  # kiln_layer_setting
_LOG_LEVELS = {1: logging.WARNING, 2: logging.INFO, 3: logging.DEBUG}


class _Option(enum.IntEnum):
    """kiln_option."""

    TARGET = 1
    DEVICE = 2
    THREADS = 3
    PRECISION = 4
    TF32 = 5
    WORKSPACE_BYTES = 6
    REFERENCE = 7
    GPU_ARCH = 8
    IGNORE_ENGINE_CODE = 9
    OPTIMIZATION_LEVEL = 10
    STRONGLY_TYPED = 11
    OBEY_RULES = 12
    DLA = 13
    DLA_CORE = 14
    GPU_FALLBACK = 15
    DLA_STANDALONE = 16
    QUANTIZATION = 17
    INVENT_SCALES = 18
    CUDNN = 19
    MEMORY_LIMIT_BYTES = 20


def build(
    model: Path | bytes | ModelProto | Network,
    *,
    target: Target = "auto",
    device: int = 0,
    threads: int | None = None,
    precision: Precision = "fp32",
    quantize: Quantized | None = None,
    calibration: Path | bytes | Mapping[str, float] | Literal[False] | None = None,
    input_formats: Formats | None = None,
    output_formats: Formats | None = None,
    normalization: Normalization | Mapping[str, Normalization] | None = None,
    tf32: bool = False,
    strongly_typed: bool = False,
    layer_precisions: Mapping[str, LayerType] | None = None,
    layer_output_types: LayerRules | None = None,
    precision_constraints: Constraints = "prefer",
    samples: Iterable[Mapping[str, Any]] | None = None,
    max_error: float | None = None,
    shapes: ShapeRanges | Sequence[ShapeRanges] = (),
    dims: AxisRanges | Sequence[AxisRanges] = (),
    examples: Iterable[Mapping[str, Any]] | Context = (),
    strategy: Strategy = "range",
    dla: DLAChip | None = None,
    dla_core: int = 0,
    gpu_fallback: bool = False,
    layer_devices: Mapping[str, LayerDevice] | None = None,
    dla_standalone: bool = False,
    workspace_bytes: int | None = None,
    memory_limit_bytes: int | None = None,
    reference: bool = False,
    optimization_level: int | None = None,
    cudnn: bool = False,
    timing_cache: Path | None = None,
    engine_cache: Path | None = None,
    gpu_arch: int | None = None,
    data_folder: Path | None = None,
    log: Log | None = None,
    progress: Progress | None = None,
) -> Engine:
    """Compiles an ONNX model, given as a path, as bytes, as an `onnx.ModelProto` or as a `Network`.

    Args:
        target: "auto" is "cuda" where a GPU answers, and otherwise "cpu". "dla" is "auto" with `dla="orin"`.
        device: The GPU's ordinal.
        threads: CPU threads; by default, all that the process may use.
        precision: "fp16" and "bf16" store weights and activations in 16 bits. Inputs and outputs keep their types.
        quantize: Runs matrix work in 8 bits, and the rest in `precision`. A model without Q/DQ nodes needs scales.
        calibration: The scales: from `calibrate`, or a cache's path or bytes, or a dict. By default they are measured
            on `samples`. False makes them up, which is good for timing only.
        input_formats: Such as "fp16:hwc8": one for all inputs, a list with one for each, or a dict by name.
        output_formats: The same for outputs. See `Engine.pack` and `Engine.unpack`.
        normalization: What to do to the inputs that a format makes uint8, or to each by name. By default, only a cast.
        tf32: Lets fp32 matrix work use TF32 tensor cores.
        strongly_typed: Rounds each node's results to their types in the model, and to no other.
        layer_precisions: By node name or operator type, which may hold "*": the precision that those nodes run in.
        layer_output_types: The same for their outputs: one type, or one for each.
        precision_constraints: Whether a rule that matches nothing is a warning, or under "obey" an error.
        samples: Inputs for the accuracy guard, which widens what overflows or comes close, and logs its report.
            If they are calibrated on, the guard runs only with `max_error`.
        max_error: Has the guard bring each output's relative L2 error within this, or fail.
        shapes: By input name, one shape or (min, opt, max), where None follows from the rest. A list of such dicts
            makes several profiles. With no `shapes`, `dims` or `examples`, every valid shape is accepted.
        dims: The same by axis name: one size or (min, opt, max).
        examples: Dicts from input name to an array or a shape, or a context for the shapes that it has met.
        strategy: How the examples become profiles.
        dla: Checks the model against this chip's DLA, and runs it on `target` in a software model of its arithmetic.
        dla_core: 0 or 1.
        gpu_fallback: Leaves to the GPU what DLA cannot run, instead of failing.
        layer_devices: By node name or operator type: "dla" or "gpu".
        dla_standalone: Holds the model to the rules of a standalone loadable.
        workspace_bytes: The most temporary memory for any one kernel.
        memory_limit_bytes: The most host memory that building may allocate. Mapped files do not count.
        reference: Rewrites and fuses nothing, and runs the CPU's plain kernels.
        optimization_level: How many GPU kernels to time: 0 for none, up to 5. By default 3.
        cudnn: Lets cuDNN's attention compete with TensorKiln's own.
        timing_cache: A file that remembers the fastest GPU kernels. It need not exist yet.
        engine_cache: A folder of earlier builds. One that matches this build gives it its kernels, as loading does.
        gpu_arch: Such as 90, to compile with no GPU. The engine can be saved but not run.
        data_folder: Where the external data of a model in memory is.
        log: Called with a `logging` level and a message; by default they go to the logger "tensorkiln".
        progress: Called with a phase, the steps done and their total. An exception from it cancels the build.
    """
    options = _options(target, device, threads, log, progress)
    _set(options, _Option.PRECISION, choice("precision", precision, Precision))
    _set(options, _Option.TF32, tf32)
    _set(options, _Option.WORKSPACE_BYTES, workspace_bytes)
    _set(options, _Option.MEMORY_LIMIT_BYTES, memory_limit_bytes)
    _set(options, _Option.REFERENCE, reference)
    _set(options, _Option.GPU_ARCH, gpu_arch)
    _set(options, _Option.OPTIMIZATION_LEVEL, optimization_level)
    _set(options, _Option.CUDNN, cudnn)
    if timing_cache is not None:
        _native.options_set_timing_cache(options, os.fsencode(timing_cache))
    if engine_cache is not None:
        _native.options_set_engine_cache(options, os.fsencode(engine_cache))
    _set(options, _Option.STRONGLY_TYPED, strongly_typed)
    _set(options, _Option.OBEY_RULES, choice("precision_constraints", precision_constraints, Constraints))
    _add_layer_rules(options, {"layer_precisions": layer_precisions, "layer_output_types": layer_output_types})
    _set_dla(
        options, dla or ("orin" if target == "dla" else None), dla_core, gpu_fallback, dla_standalone, layer_devices
    )
    _set_shapes(options, shapes)
    _set_dims(options, dims)
    _set_examples(options, examples, functools.cache(lambda: _shape_inputs(model, data_folder)))
    _native.options_set_strategy(options, choice("strategy", strategy, Strategy))
    if max_error is not None and (samples is None or not max_error > 0):
        raise Error(f"max_error is {max_error!r}; give a relative error above 0, and samples to measure it on")
    set_formats(options, INPUT, "input_formats", input_formats)
    set_formats(options, OUTPUT, "output_formats", output_formats)
    set_normalization(options, normalization)
    _set(options, _Option.QUANTIZATION, quantize and _type_number("quantize", quantize, Quantized))
    _set(options, _Option.INVENT_SCALES, calibration is False)
    samples = [samples] if isinstance(samples, Mapping) else samples
    needs_scales = _mentions_8_bits([quantize, layer_precisions, layer_output_types, input_formats, output_formats])
    if needs_scales and calibration is None and samples is not None:
        samples = list(samples) if max_error else samples  # The guard reads them again.
        measure = functools.partial(calibrate, device=device, threads=threads, data_folder=data_folder)
        calibration = measure(model, samples, quantize=quantize or "int8", target="auto" if gpu_arch else target)
        samples = samples if max_error else None
    if calibration is not None and calibration is not False:
        scales = calibration if isinstance(calibration, Calibration) else Calibration(calibration)
        _native.options_set_calibration(options, scales._handle)
    engine = Engine(_build(options, model, data_folder), device)
    if samples is not None:
        report = engine._guard(options, list(samples), max_error or 0)
        (log or logging.getLogger("tensorkiln").log)(logging.INFO, report)
    return engine


def calibrator(
    model: Path | bytes | ModelProto | Network,
    *,
    quantize: Quantized = "int8",
    target: Target = "auto",
    device: int = 0,
    threads: int | None = None,
    data_folder: Path | None = None,
) -> Calibrator:
    """A calibrator to feed batches to. For "fp8" it measures only the activations that weights multiply."""
    options = _options(target, device, threads, lambda *_: None, None)
    _set(options, _Option.OPTIMIZATION_LEVEL, 0)
    _set(options, _Option.REFERENCE, target == "cpu")  # It gives only the model and the device.
    engine = Engine(_build(options, model, data_folder), device)
    _set(options, _Option.QUANTIZATION, _type_number("quantize", quantize, Quantized))
    return Calibrator(engine._signature.device, engine.inputs, options)


def calibrate(
    model: Path | bytes | ModelProto | Network,
    samples: Iterable[Mapping[str, Any]],
    *,
    method: Method | None = None,
    percentile: float = 99.99,
    quantize: Quantized = "int8",
    target: Target = "auto",
    device: int = 0,
    threads: int | None = None,
    data_folder: Path | None = None,
) -> Calibration:
    """Measures scales on dicts of inputs, one at a time. The default method is "entropy", or "minmax" for FP8."""
    method = method or ("minmax" if quantize == "fp8" else "entropy")
    choice("method", method, Method)
    made = calibrator(model, quantize=quantize, target=target, device=device, threads=threads, data_folder=data_folder)
    for sample in [samples] if isinstance(samples, Mapping) else samples:
        made.add(sample)
    return made.calibration(method, percentile=percentile)


def load(
    path: Path | bytes | memoryview,
    *,
    target: Target = "auto",
    device: int = 0,
    threads: int | None = None,
    ignore_engine_code: bool = False,
    memory_limit_bytes: int | None = None,
    log: Log | None = None,
    progress: Progress | None = None,
) -> Engine:
    """Opens an engine file or its bytes, or builds the ONNX model that `path` holds. The keywords are those of `build`.

    Compiled code in an engine file is as trusted as a shared library; `ignore_engine_code` compiles it afresh.
    """
    options = _options(target, device, threads, log, progress)
    _set(options, _Option.IGNORE_ENGINE_CODE, ignore_engine_code)
    _set(options, _Option.MEMORY_LIMIT_BYTES, memory_limit_bytes)
    if isinstance(path, str | os.PathLike):
        return Engine(_native.engine_load(options, os.fsencode(path)), device)
    content = np.frombuffer(path, np.uint8)
    return Engine(_native.engine_load_from_memory(options, content.ctypes.data, content.size), device)


def _build(options: object, model: Path | bytes | ModelProto | Network, data_folder: Path | None) -> object:
    if isinstance(model, Network):
        return _native.engine_build_from_network(options, model._handle)
    is_file, arguments = model_arguments(model, data_folder)
    if is_file:
        return _native.engine_build(options, *arguments)
    return _native.engine_build_from_memory(options, *arguments)


def _options(target: Target, device: int, threads: int | None, log: Log | None, progress: Progress | None) -> object:
    write = log or logging.getLogger("tensorkiln").log
    options = _native.options_create(lambda level, message: write(_LOG_LEVELS[level], message), progress)
    _set(options, _Option.TARGET, choice("target", "auto" if target == "dla" else target, Target))
    _set(options, _Option.DEVICE, device)
    _set(options, _Option.THREADS, threads)
    return options


def _set(options: object, option: _Option, value: int | None) -> None:
    if value is not None:
        _native.options_set(options, option, value)


def _type_number(keyword: str, name: str, allowed: Any) -> int:
    choice(keyword, name, allowed)
    return TYPES[name]


def _mentions_8_bits(setting: object) -> bool:
    if isinstance(setting, str):
        return setting.partition(":")[0] in ("int8", "fp8")
    values = setting.values() if isinstance(setting, Mapping) else setting if isinstance(setting, Sequence) else ()
    return any(map(_mentions_8_bits, values))


def _add_layer_rules(options: object, keywords: dict[str, LayerRules | None]) -> None:
    """The keywords are in the order of kiln_layer_setting."""
    for setting, (keyword, rules) in enumerate(keywords.items()):
        if not isinstance(rules, Mapping | None):
            raise Error(f"{keyword} is a {type(rules).__name__}; give a dict, such as {{'Softmax': 'fp32'}}")
        for pattern, given in (rules or {}).items():
            names: Sequence[Any] = given if isinstance(given, list | tuple) else [given]
            dtypes = tuple(_type_number(f"{keyword}[{pattern!r}]", name, LayerType) for name in names)
            _native.options_add_layer_rule(options, setting, pattern, dtypes)


def _set_dla(
    options: object,
    chip: DLAChip | None,
    core: int,
    fallback: bool,
    standalone: bool,
    devices: Mapping[str, LayerDevice] | None,
) -> None:
    if chip is None:
        if core or fallback or standalone or devices:
            raise Error("dla_core, gpu_fallback, dla_standalone and layer_devices are for DLA; add target='dla'")
        return
    _set(options, _Option.DLA, 1 + choice("dla", chip, DLAChip))
    _set(options, _Option.DLA_CORE, core)
    _set(options, _Option.GPU_FALLBACK, fallback)
    _set(options, _Option.DLA_STANDALONE, standalone)
    if not isinstance(devices, Mapping | None):
        raise Error(f"layer_devices is a {type(devices).__name__}; give a dict, such as {{'Softmax': 'gpu'}}")
    for pattern, device in (devices or {}).items():
        setting = _LAYER_ON_DLA + choice(f"layer_devices[{pattern!r}]", device, LayerDevice)
        _native.options_add_layer_rule(options, setting, pattern, ())


def _profiles(given: _Ranges | Sequence[_Ranges]) -> Sequence[_Ranges]:
    return [given] if isinstance(given, Mapping) else given


def _integers(values: Any) -> Shape | None:
    try:
        return tuple(map(operator.index, values))
    except TypeError:
        return None


def _corners(name: str, given: Any) -> list[Shape | None]:
    if (shape := _integers(given)) is not None:
        return [shape] * 3
    if isinstance(given, Sequence) and len(given) == 3 and all(c is None or _integers(c) is not None for c in given):
        return [_integers(corner) for corner in given]
    raise Error(f"shapes[{name!r}] is {given!r}; give one shape, such as (1, 3), or three: ((1, 3), (4, 3), (8, 3))")


def _set_shapes(options: object, shapes: ShapeRanges | Sequence[ShapeRanges]) -> None:
    for profile, ranges in enumerate(_profiles(shapes)):
        for name, given in ranges.items():
            for bound, corner in enumerate(_corners(name, given)):
                if corner is not None:
                    _native.options_set_shape(options, profile, name, bound, corner)


def _set_dims(options: object, dims: AxisRanges | Sequence[AxisRanges]) -> None:
    for profile, ranges in enumerate(_profiles(dims)):
        for name, given in ranges.items():
            bounds = _integers([given] * 3) or _integers(given)
            if bounds is None or len(bounds) != 3:
                raise Error(f"dims[{name!r}] is {given!r}; give one size, or (min, opt, max)")
            _native.options_set_axis(options, profile, name, bounds)


def _shape_inputs(model: Path | bytes | ModelProto | Network, data_folder: Path | None) -> set[str]:
    """The inputs whose values decide shapes. A reference engine is the quickest to build."""
    options = _options("cpu", 0, 1, lambda *_: None, None)
    _set(options, _Option.REFERENCE, True)
    engine = _build(options, model, data_folder)
    ports = (_native.engine_input(engine, index) for index in range(len(Engine(engine, 0).inputs)))
    return {name for name, (_, memory, _, _) in ports if memory == HOST}


def _example_numbers(name: str, given: Any, shape_inputs: Callable[[], set[str]]) -> Shape | None:
    if not hasattr(given, "shape"):
        return _integers(given)
    could_be_sizes = len(given.shape) <= 1 and any(kind in str(given.dtype) for kind in ("int", "bool"))
    if could_be_sizes and name in shape_inputs():
        return _integers(given.reshape(-1).tolist())
    return _integers(given.shape)


def _set_examples(
    options: object, examples: Iterable[Mapping[str, Any]] | Context, shape_inputs: Callable[[], set[str]]
) -> None:
    if isinstance(examples, Context):
        examples._export_shapes(options)
        return
    for number, example in enumerate(examples):
        if not isinstance(example, Mapping):
            raise Error("examples must be a list of dicts, each from input names to arrays or shapes")
        for name, given in example.items():
            shape = _example_numbers(name, given, shape_inputs)
            if shape is None:
                raise Error(f"examples[{number}][{name!r}] is {given!r}; give an array or a shape")
            _native.options_set_example(options, number, name, shape)
