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
from ._context import Context
from ._engine import Engine
from ._errors import Error, choice
from ._models import ModelProto, Path, model_arguments
from ._network import Network

Target = Literal["auto", "cpu", "cuda", "dla"]
DLAChip = Literal["orin", "xavier"]
LayerDevice = Literal["dla", "gpu"]
Precision = Literal["fp32", "fp16", "bf16"]
Constraints = Literal["prefer", "obey"]
LayerRules = Mapping[str, Precision | Sequence[Precision]]
Strategy = Literal["range", "optimal", "range+optimal", "implicit_batch"]
Log = Callable[[int, str], object]
Progress = Callable[[str, int, int], object]
ShapeRanges = Mapping[str, Sequence[int] | Sequence[Sequence[int] | None]]
AxisRanges = Mapping[str, int | Sequence[int]]

_Ranges = TypeVar("_Ranges", ShapeRanges, AxisRanges)
_PRECISION_DTYPES = (1, 10, 16)  # the kiln_dtype of each Precision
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


def build(
    model: Path | bytes | ModelProto | Network,
    *,
    target: Target = "auto",
    device: int = 0,
    threads: int | None = None,
    precision: Precision = "fp32",
    tf32: bool = False,
    strongly_typed: bool = False,
    layer_precisions: Mapping[str, Precision] | None = None,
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
    reference: bool = False,
    optimization_level: int | None = None,
    timing_cache: Path | None = None,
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
        tf32: Lets fp32 matrix work use TF32 tensor cores.
        strongly_typed: Rounds each node's results to their types in the model, and to no other.
        layer_precisions: By node name or operator type, which may hold "*": the precision that those nodes run in.
        layer_output_types: The same for their outputs: one type, or one for each.
        precision_constraints: Whether a rule that matches nothing is a warning, or under "obey" an error.
        samples: Inputs for the accuracy guard, which widens what overflows or comes close, and logs its report.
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
        reference: Rewrites and fuses nothing, and runs the CPU's plain kernels.
        optimization_level: How many GPU kernels to time: 0 for none, up to 5. By default 3.
        timing_cache: A file that remembers the fastest GPU kernels. It need not exist yet.
        gpu_arch: Such as 90, to compile with no GPU. The engine can be saved but not run.
        data_folder: Where the external data of a model in memory is.
        log: Called with a `logging` level and a message; by default they go to the logger "tensorkiln".
        progress: Called with a phase, the steps done and their total. An exception from it cancels the build.
    """
    options = _options(target, device, threads, log, progress)
    _set(options, _Option.PRECISION, choice("precision", precision, Precision))
    _set(options, _Option.TF32, tf32)
    _set(options, _Option.WORKSPACE_BYTES, workspace_bytes)
    _set(options, _Option.REFERENCE, reference)
    _set(options, _Option.GPU_ARCH, gpu_arch)
    _set(options, _Option.OPTIMIZATION_LEVEL, optimization_level)
    if timing_cache is not None:
        _native.options_set_timing_cache(options, os.fsencode(timing_cache))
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
    engine = Engine(_build(options, model, data_folder), device)
    if samples is not None:
        report = engine._guard(options, [samples] if isinstance(samples, Mapping) else list(samples), max_error or 0)
        (log or logging.getLogger("tensorkiln").log)(logging.INFO, report)
    return engine


def load(
    path: Path | bytes | memoryview,
    *,
    target: Target = "auto",
    device: int = 0,
    threads: int | None = None,
    ignore_engine_code: bool = False,
    log: Log | None = None,
    progress: Progress | None = None,
) -> Engine:
    """Opens an engine file or its bytes, or builds the ONNX model that `path` holds. The keywords are those of `build`.

    Compiled code in an engine file is as trusted as a shared library; `ignore_engine_code` compiles it afresh.
    """
    options = _options(target, device, threads, log, progress)
    _set(options, _Option.IGNORE_ENGINE_CODE, ignore_engine_code)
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


def _add_layer_rules(options: object, keywords: dict[str, LayerRules | None]) -> None:
    """The keywords are in the order of kiln_layer_setting."""
    for setting, (keyword, rules) in enumerate(keywords.items()):
        if not isinstance(rules, Mapping | None):
            raise Error(f"{keyword} is a {type(rules).__name__}; give a dict, such as {{'Softmax': 'fp32'}}")
        for pattern, given in (rules or {}).items():
            names: Sequence[Any] = given if isinstance(given, list | tuple) else [given]
            dtypes = tuple(_PRECISION_DTYPES[choice(f"{keyword}[{pattern!r}]", name, Precision)] for name in names)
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
