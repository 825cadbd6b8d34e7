"""Relax operators as ONNX ones. A rule takes the writer, the call and its arguments, and gives the result.

A tensor is its name and a tuple is a list. Sizes and numbers stay as Relax has them.
"""

import functools
import itertools
import re
from collections.abc import Callable
from typing import Any

import numpy as np
from tvm import tirx

from .._writer import INT64_MAX, require
from ._sizes import SizeWriter, fixed

Rule = Callable[..., str | list[str]]
RULES: dict[str, Rule] = {}


def dtype_of(tensor: Any) -> np.dtype[Any]:
    name = str(tensor.ty.dtype)
    require(
        re.fullmatch(r"bool|u?int(8|16|32|64)|b?float(16|32|64)", name), f"TensorKiln does not take {name} from TVM"
    )
    return np.dtype(name)


def _rule(*names: str) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        RULES.update(dict.fromkeys(names, rule))
        return rule

    return register


def _rank(call: Any) -> int:
    return int(call.args[0].ty.ndim)


def _widen(w: SizeWriter, call: Any, *operands: str) -> list[str]:
    """With `out_dtype`, a product is computed in that type."""
    dtype = dtype_of(call)
    return [x if dtype_of(arg) == dtype else w.cast(x, dtype) for x, arg in zip(operands, call.args, strict=True)]


# ---- Elementwise


def _direct(op_type: str, w: SizeWriter, call: Any, *operands: str) -> str:
    return w.add(op_type, *operands)


_SAME_NAME = (
    "abs acos acosh add asin asinh atan atanh ceil cos cosh equal erf exp floor greater less log sigmoid sign sin sinh "
    "sqrt tan tanh where"
)
_OTHER_NAME = {
    "divide": "Div",
    "greater_equal": "GreaterOrEqual",
    "less_equal": "LessOrEqual",
    "logical_and": "And",
    "logical_not": "Not",
    "logical_or": "Or",
    "maximum": "Max",
    "minimum": "Min",
    "multiply": "Mul",
    "negative": "Neg",
    "nn.gelu": "Gelu",
    "nn.relu": "Relu",
    "power": "Pow",
    "subtract": "Sub",
}
for _name, _op_type in ({name: name.title() for name in _SAME_NAME.split()} | _OTHER_NAME).items():
    RULES[_name] = functools.partial(_direct, _op_type)

RULES |= {
    "astype": lambda w, call, x: w.cast(x, dtype_of(call)),
    "nn.gelu_tanh": lambda w, call, x: w.add("Gelu", x, approximate="tanh"),
    "nn.leakyrelu": lambda w, call, x: w.add("LeakyRelu", x, alpha=call.attrs.alpha),
    "nn.log_softmax": lambda w, call, x: w.add("LogSoftmax", x, axis=call.attrs.axis),
    "nn.prelu": lambda w, call, x, slope: w.add("PRelu", x, w.along(slope, call.attrs.axis, _rank(call))),
    "nn.silu": lambda w, call, x: w.add("Mul", x, w.add("Sigmoid", x)),
    "nn.softmax": lambda w, call, x: w.add("Softmax", x, axis=call.attrs.axis),
    "not_equal": lambda w, call, a, b: w.add("Not", w.add("Equal", a, b)),
    "rsqrt": lambda w, call, x: w.rsqrt(x),
    "square": lambda w, call, x: w.add("Mul", x, x),
}


@_rule("clip")
def _clip(w: SizeWriter, call: Any, x: str, *bounds: Any) -> str:
    require(all(isinstance(bound, tirx.IntImm | tirx.FloatImm) for bound in bounds), "the bounds are not constants")
    dtype, values = dtype_of(call), [bound.value for bound in bounds]
    if dtype.kind in "iu":
        values = [min(max(value, np.iinfo(dtype).min), np.iinfo(dtype).max) for value in values]
    with np.errstate(over="ignore"):
        low, high = (w.constant(value, dtype) for value in values)
    return w.add("Max", w.add("Min", x, high), low)


# ---- Products and windows


@_rule("matmul")
def _matmul(w: SizeWriter, call: Any, a: str, b: str) -> str:
    return w.add("MatMul", *_widen(w, call, a, b))


def _spatial(call: Any) -> str:
    return "DHW"[5 - _rank(call) :] if 3 <= _rank(call) <= 5 else ""


def _window(attrs: Any) -> dict[str, list[int]]:
    return {"strides": fixed(attrs.strides), "pads": fixed(attrs.padding), "dilations": fixed(attrs.dilation)}


@_rule(*(f"nn.conv{rank}d{kind}" for rank in (1, 2, 3) for kind in ("", "_transpose")))
def _convolve(w: SizeWriter, call: Any, x: str, kernel: str) -> str:
    attrs, axes, transposed = call.attrs, _spatial(call), call.op.name.endswith("_transpose")
    x, kernel = _widen(w, call, x, kernel)
    x = w.relayout(x, attrs.data_layout, "NC" + axes)
    kernel = w.relayout(kernel, attrs.kernel_layout, ("IO" if transposed else "OI") + axes)
    window = _window(attrs) | ({"output_padding": fixed(attrs.output_padding)} if transposed else {})
    y = w.add("ConvTranspose" if transposed else "Conv", x, kernel, group=attrs.groups, **window)
    return w.relayout(y, "NC" + axes, attrs.out_layout)


@_rule(*(f"nn.{kind}_pool{rank}d" for rank in (1, 2, 3) for kind in ("avg", "max")))
def _pool(w: SizeWriter, call: Any, x: str) -> str:
    attrs, layout = call.attrs, "NC" + _spatial(call)
    window = _window(attrs) | {"kernel_shape": fixed(attrs.pool_size), "ceil_mode": int(attrs.ceil_mode)}
    x = w.relayout(x, attrs.layout, layout)
    if "max" in call.op.name:
        y = w.add("MaxPool", x, **window)
    else:
        y = w.add("AveragePool", x, count_include_pad=int(attrs.count_include_pad), **window)
    return w.relayout(y, layout, attrs.out_layout)


@_rule(*(f"nn.adaptive_avg_pool{rank}d" for rank in (1, 2, 3)))
def _adaptive_pool(w: SizeWriter, call: Any, x: str) -> str:
    attrs, axes = call.attrs, _spatial(call)
    x = w.relayout(x, attrs.layout, "NC" + axes)
    sizes = fixed(call.args[0].ty.shape[attrs.layout.index(axis)] for axis in axes)
    counts = sizes if attrs.output_size is None else fixed(attrs.output_size)
    if set(counts) == {1}:
        y = w.add("GlobalAveragePool", x)
    else:
        pairs = list(zip(sizes, counts, strict=True))
        require(all(size > 0 and size % count == 0 for size, count in pairs), "the windows differ in size")
        window = [size // count for size, count in pairs]
        y = w.add("AveragePool", x, kernel_shape=window, strides=window)
    return w.relayout(y, "NC" + axes, attrs.out_layout)


@_rule("image.resize2d")
def _resize(w: SizeWriter, call: Any, x: str, size: Any) -> str:
    attrs = call.attrs
    mapping = str(attrs.coordinate_transformation_mode)
    require(mapping in ("align_corners", "asymmetric", "half_pixel", "pytorch_half_pixel"), f"it maps by {mapping}")
    if attrs.method == "nearest_neighbor":
        # ONNX has no "round", which takes ties to even. Enlarging by a whole factor about pixel centres has no ties.
        rounding = attrs.rounding_method or ("round" if mapping == "align_corners" else "floor")
        sizes = fixed(call.args[0].ty.shape[attrs.layout.index(axis)] for axis in "HW")
        whole = all(0 < old <= new and new % old == 0 for old, new in zip(sizes, fixed(size), strict=True))
        require(rounding != "round" or (whole and mapping == "half_pixel"), "it rounds ties to even")
        method = {"mode": "nearest", "nearest_mode": "round_prefer_floor" if rounding == "round" else rounding}
    else:
        require(dtype_of(call.args[0]).kind not in "iub", "it interpolates integers")
        method = {"mode": attrs.method, "cubic_coeff_a": attrs.cubic_alpha, "exclude_outside": attrs.cubic_exclude}
    x = w.relayout(x, attrs.layout, "NCHW")
    y = w.add("Resize", x, "", "", w.sizes(size), axes=[2, 3], coordinate_transformation_mode=mapping, **method)
    return w.relayout(y, "NCHW", attrs.layout)


# ---- Reductions and norms


@_rule("max", "mean", "min", "prod", "sum")
def _reduce(w: SizeWriter, call: Any, x: str) -> str:
    axes = w.ints(range(_rank(call)) if call.attrs.axis is None else call.attrs.axis)
    op_type = "Reduce" + call.op.name.removeprefix("relax.").title()
    return w.add(op_type, x, axes, keepdims=int(call.attrs.keepdims), noop_with_empty_axes=1)


@_rule("nn.layer_norm", "nn.rms_norm")
def _norm(w: SizeWriter, call: Any, x: str, *weights: str) -> str:
    attrs, rank = call.attrs, _rank(call)
    axes = [axis % rank for axis in attrs.axes]
    require(axes == list(range(rank - len(axes), rank)), "its axes are not the last ones")
    centred = len(weights) == 2
    require(not centred or (attrs.center and attrs.scale), "it has no scale or no centre")
    op_type = "LayerNormalization" if centred else "RMSNormalization"
    return w.add(op_type, x, *weights, axis=-len(axes), epsilon=attrs.epsilon)


@_rule("nn.group_norm")
def _group_norm(w: SizeWriter, call: Any, *operands: str) -> str:
    attrs, rank = call.attrs, _rank(call)
    require(
        [axis % rank for axis in (attrs.channel_axis, *attrs.axes)] == list(range(1, rank)), "channels are not first"
    )
    require(attrs.center and attrs.scale, "it has no scale or no centre")
    return w.add("GroupNormalization", *operands, num_groups=attrs.num_groups, epsilon=attrs.epsilon)


@_rule("nn.batch_norm")
def _batch_norm(w: SizeWriter, call: Any, x: str, gamma: str, beta: str, mean: str, variance: str) -> list[str]:
    attrs = call.attrs
    require(not attrs.training, "it is in training mode")
    along = functools.partial(w.along, axis=attrs.axis, rank=_rank(call))
    scale = w.rsqrt(w.add("Add", variance, w.constant(attrs.epsilon, dtype_of(call.args[4]))))
    y = w.add("Mul", w.add("Sub", x, along(mean)), along(w.add("Mul", scale, gamma) if attrs.scale else scale))
    return [w.add("Add", y, along(beta)) if attrs.center else y, mean, variance]


# ---- Moving data

RULES |= {
    "broadcast_to": lambda w, call, x, shape: w.add("Expand", x, w.sizes(shape)),
    "expand_dims": lambda w, call, x: w.add("Unsqueeze", x, w.ints(call.attrs.axis)),
    "stack": lambda w, call, parts: w.stack(parts, call.attrs.axis or 0),
}


@_rule("flatten", "nn.batch_flatten", "reshape", "squeeze")
def _reshape(w: SizeWriter, call: Any, x: str, *_: Any) -> str:
    """A single symbolic size is left to follow from the rest, so the engine need not be told it."""
    sizes = fixed(call.ty.shape)
    follows = sizes.count(-1) == 1 and 0 not in sizes
    return w.add("Reshape", x, w.sizes(sizes if follows else call.ty.shape), allowzero=int(not follows))


@_rule("permute_dims")
def _permute(w: SizeWriter, call: Any, x: str) -> str:
    axes = call.attrs.axes
    return w.add("Transpose", x, **({"perm": [axis % _rank(call) for axis in axes]} if axes else {}))


@_rule("concat")
def _concat(w: SizeWriter, call: Any, parts: list[str]) -> str:
    require(call.attrs.axis is not None, "it has no axis")
    return w.add("Concat", *parts, axis=call.attrs.axis)


@_rule("split")
def _split(w: SizeWriter, call: Any, x: str) -> list[str]:
    axis, cuts = call.attrs.axis, call.attrs.indices_or_sections
    if isinstance(cuts, tirx.IntImm):
        return w.add_many("Split", int(cuts), x, axis=axis, num_outputs=int(cuts))
    spans = itertools.pairwise([0, *cuts, INT64_MAX])
    return [w.add("Slice", x, w.sizes([start]), w.sizes([end]), w.ints([axis])) for start, end in spans]


@_rule("strided_slice")
def _slice(w: SizeWriter, call: Any, x: str, axes: Any, starts: Any, ends: Any, *steps: Any) -> str:
    return w.add("Slice", x, *(w.sizes(sizes) for sizes in (starts, ends, axes, *steps)))


@_rule("take")
def _take(w: SizeWriter, call: Any, x: str, indices: Any) -> str:
    axis, mode = call.attrs.axis, call.attrs.mode
    require(isinstance(indices, str), "its index is no tensor")
    require(mode in ("clip", "fast", "wrap"), f"its mode is {mode}")
    indices = w.cast(indices, np.int64)
    size = w.add("Gather", w.add("Shape", x), w.constant(axis or 0, np.int64))
    if mode == "wrap":
        indices = w.add("Mod", indices, size)
    elif mode == "clip":
        indices = w.add("Clip", indices, w.constant(0, np.int64), w.add("Sub", size, w.constant(1, np.int64)))
    return w.add("Gather", x, indices, axis=axis or 0)


@_rule("nn.pad")
def _pad(w: SizeWriter, call: Any, x: str) -> str:
    attrs, widths = call.attrs, fixed(call.attrs.pad_width)
    mode = {"circular": "wrap", "replicate": "edge"}.get(attrs.pad_mode, str(attrs.pad_mode))
    return w.add("Pad", x, w.ints(widths[::2] + widths[1::2]), w.constant(attrs.pad_value, dtype_of(call)), mode=mode)
