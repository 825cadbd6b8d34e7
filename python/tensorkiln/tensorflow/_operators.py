"""TensorFlow's ops as ONNX operators. A rule takes the translator, the op and its operands, and gives the results."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from .._writer import INT64_MAX, require

if TYPE_CHECKING:
    from ._translate import Translator

Rule = Callable[..., str | list[str]]
RULES: dict[str, Rule] = {}


def dtype_of(tensor: Any) -> np.dtype[Any]:
    dtype = tensor.dtype
    require(dtype.is_floating or dtype.is_integer or dtype.is_bool, f"{tensor.name!r} holds {dtype.name}")
    return np.dtype(str(dtype.name))


def sizes_of(tensor: Any) -> list[int]:
    """-1 stands for an unknown size."""
    require(tensor.shape.rank is not None, f"the rank of {tensor.name!r} is unknown")
    return [-1 if size is None else size for size in tensor.shape.as_list()]


def _rule(*types: str) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        RULES.update(dict.fromkeys(types, rule))
        return rule

    return register


def _rank(op: Any, operand: int = 0) -> int:
    return len(sizes_of(op.inputs[operand]))


def _number(w: Translator, op: Any, value: float) -> str:
    return w.constant(value, dtype_of(op.outputs[0]))


def _long(w: Translator, x: str) -> str:
    return w.cast(x, np.int64)


# ---- Elementwise


def _direct(op_type: str, w: Translator, op: Any, *operands: str) -> str:
    return w.add(op_type, *operands)


_SAME_NAME = (
    "Abs Acos Add Asin Atan Ceil Cos Cosh Elu Equal Erf Exp Floor Greater Less Log LogSoftmax Mul Neg Pow Reciprocal "
    "Relu Round Selu Sigmoid Sign Sin Sinh Softmax Softplus Softsign Sqrt Sub Tan Tanh"
)
_OTHER_NAME = {
    "AddV2": "Add",
    "GreaterEqual": "GreaterOrEqual",
    "LessEqual": "LessOrEqual",
    "LogicalAnd": "And",
    "LogicalNot": "Not",
    "LogicalOr": "Or",
    "Maximum": "Max",
    "Minimum": "Min",
    "RealDiv": "Div",
    "SelectV2": "Where",
}
for _type, _op_type in ({name: name for name in _SAME_NAME.split()} | _OTHER_NAME).items():
    RULES[_type] = functools.partial(_direct, _op_type)

RULES.update(
    AddN=lambda w, op, *terms: functools.reduce(functools.partial(w.add, "Add"), terms),
    Cast=lambda w, op, x: w.cast(x, dtype_of(op.outputs[0])),
    Erfc=lambda w, op, x: w.add("Sub", _number(w, op, 1), w.add("Erf", x)),
    LeakyRelu=lambda w, op, x: w.add("LeakyRelu", x, alpha=op.get_attr("alpha")),
    NotEqual=lambda w, op, a, b: w.add("Not", w.add("Equal", a, b)),
    Relu6=lambda w, op, x: w.add("Clip", x, _number(w, op, 0), _number(w, op, 6)),
    Rsqrt=lambda w, op, x: w.rsqrt(x),
    Square=lambda w, op, x: w.add("Mul", x, x),
    SquaredDifference=lambda w, op, a, b: w.add("Mul", *[w.add("Sub", a, b)] * 2),
)


@_rule("FloorDiv", "FloorMod")
def _floor_divide(w: Translator, op: Any, a: str, b: str) -> str:
    require(op.outputs[0].dtype.is_integer, "its operands are not integers")
    return w.floor_divide(a, b) if op.type == "FloorDiv" else w.add("Mod", a, b)


def _per_channel(w: Translator, op: Any, vector: str) -> str:
    return w.along(vector, 1, _rank(op)) if op.get_attr("data_format").startswith(b"NC") else vector


@_rule("BiasAdd")
def _bias(w: Translator, op: Any, x: str, bias: str) -> str:
    return w.add("Add", x, _per_channel(w, op, bias))


@_rule("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3")
def _batch_norm(w: Translator, op: Any, x: str, gamma: str, beta: str, mean: str, variance: str) -> str:
    require(not op.get_attr("is_training"), "it is in training mode")
    scale = w.add("Mul", gamma, w.rsqrt(w.add("Add", variance, w.constant(op.get_attr("epsilon"), np.float32))))
    y = w.add("Mul", w.add("Sub", w.cast(x, np.float32), _per_channel(w, op, mean)), _per_channel(w, op, scale))
    return w.cast(w.add("Add", y, _per_channel(w, op, beta)), dtype_of(op.outputs[0]))


# ---- Products and reductions


@_rule("MatMul", "BatchMatMul", "BatchMatMulV2")
def _matmul(w: Translator, op: Any, *factors: str) -> str:
    flags, operands = ("transpose_a", "transpose_b") if op.type == "MatMul" else ("adj_x", "adj_y"), list(factors)
    for index, flag in enumerate(flags):
        if op.get_attr(flag):
            *batch, rows, columns = range(_rank(op, index))
            operands[index] = w.add("Transpose", operands[index], perm=[*batch, columns, rows])
    return w.add("MatMul", *operands)


RULES["Einsum"] = lambda w, op, *operands: w.add("Einsum", *operands, equation=op.get_attr("equation").decode())


@_rule("Max", "Mean", "Min", "Prod", "Sum")
def _reduce(w: Translator, op: Any, x: str, _axes: str) -> str:
    axes = w.ints(np.ravel(w.static(op.inputs[1])))
    return w.add(f"Reduce{op.type}", x, axes, keepdims=int(op.get_attr("keep_dims")), noop_with_empty_axes=1)


@_rule("ArgMax", "ArgMin")
def _arg(w: Translator, op: Any, x: str, _axis: str) -> str:
    return w.cast(w.add(op.type, x, axis=w.static(op.inputs[1]), keepdims=0), dtype_of(op.outputs[0]))


# ---- Windows


class _Window:
    """An op's layout, and its attributes for the spatial axes."""

    def __init__(self, op: Any) -> None:
        self._op = op
        self.layout: str = op.get_attr("data_format").decode()
        self.axes = self.layout.replace("N", "").replace("C", "")
        self.first = "NC" + self.axes

    def spatial(self, values: list[int]) -> list[int]:
        return [values[self.layout.index(axis)] for axis in self.axes]

    def attribute(self, name: str) -> list[int]:
        values = self._op.get_attr(name)
        require(all(values[self.layout.index(axis)] == 1 for axis in "NC"), f"its {name} span batches or channels")
        return self.spatial(values)

    def padding(self) -> dict[str, Any]:
        kind = self._op.get_attr("padding")
        if kind != b"EXPLICIT":
            return {"auto_pad": "SAME_UPPER" if kind == b"SAME" else "VALID"}
        pads = self._op.get_attr("explicit_paddings")
        return {"pads": self.spatial(pads[::2]) + self.spatial(pads[1::2])}

    def apply(self, w: Translator, op_type: str, x: str, *more: str, **attributes: Any) -> str:
        y = w.add(
            op_type, w.relayout(x, self.layout, self.first), *more, strides=self.attribute("strides"), **attributes
        )
        return w.relayout(y, self.first, self.layout)


@_rule("Conv2D", "Conv3D", "DepthwiseConv2dNative")
def _convolve(w: Translator, op: Any, x: str, kernel: str) -> str:
    window, (*extent, inputs, _) = _Window(op), sizes_of(op.inputs[1])
    channels = sizes_of(op.inputs[0])[window.layout.index("C")]
    require(min(*extent, inputs, channels) > 0, "its channels or the size of its filter are unknown")
    if op.type == "DepthwiseConv2dNative":
        kernel, inputs = w.add("Reshape", kernel, w.ints([*extent, 1, -1])), 1
    kernel = w.relayout(kernel, window.axes + "IO", "OI" + window.axes)
    dilations = window.attribute("dilations")
    return window.apply(w, "Conv", x, kernel, group=channels // inputs, dilations=dilations, **window.padding())


@_rule("Conv2DBackpropInput")
def _convolve_transposed(w: Translator, op: Any, _shape: str, kernel: str, x: str) -> str:
    window = _Window(op)
    have, want = (np.array(window.spatial(sizes_of(tensor))) for tensor in (op.inputs[2], op.outputs[0]))
    extent, dilations = np.array(sizes_of(op.inputs[1])[:2]), window.attribute("dilations")
    require(min(*have, *want, *extent) > 0, "its height or width is unknown")
    excess = (have - 1) * window.attribute("strides") + (extent - 1) * dilations + 1 - want
    same = op.get_attr("padding") == b"SAME"
    before = np.array(window.padding().get("pads", np.maximum(excess, 0) // 2 * same)[:2])
    after = excess - before
    pads = {"pads": [*before, *np.maximum(after, 0)], "output_padding": [*np.maximum(-after, 0)]}
    return window.apply(w, "ConvTranspose", x, w.relayout(kernel, "HWOI", "IOHW"), dilations=dilations, **pads)


@_rule("AvgPool", "AvgPool3D", "MaxPool", "MaxPool3D")
def _pool(w: Translator, op: Any, x: str) -> str:
    window, op_type = _Window(op), "MaxPool" if op.type.startswith("Max") else "AveragePool"
    return window.apply(w, op_type, x, kernel_shape=window.attribute("ksize"), **window.padding())


@_rule("ResizeBilinear", "ResizeNearestNeighbor")
def _resize(w: Translator, op: Any, x: str, size: str) -> str:
    mapping = "align_corners" if op.get_attr("align_corners") else "asymmetric"
    mapping = "half_pixel" if op.get_attr("half_pixel_centers") else mapping
    modes = {
        "mode": "linear" if op.type == "ResizeBilinear" else "nearest",
        "nearest_mode": "floor" if mapping == "asymmetric" else "round_prefer_ceil",
        "coordinate_transformation_mode": mapping,
    }
    x = w.relayout(w.cast(x, dtype_of(op.outputs[0])), "NHWC", "NCHW")
    return w.relayout(w.add("Resize", x, "", "", _long(w, size), axes=[2, 3], **modes), "NCHW", "NHWC")


@_rule("DepthToSpace", "SpaceToDepth")
def _shuffle(w: Translator, op: Any, x: str) -> str:
    layout = op.get_attr("data_format").decode()
    return w.relayout(
        w.add(op.type, w.relayout(x, layout, "NCHW"), blocksize=op.get_attr("block_size")), "NCHW", layout
    )


@_rule("BatchToSpaceND", "SpaceToBatchND")
def _blocks(w: Translator, op: Any, x: str, _block: str, margins: str) -> str:
    """TensorFlow wraps dilated convolutions in these two."""
    block = w.static(op.inputs[1])
    count, rank = len(block), _rank(op)
    pads, axes = _pads(w, margins), w.ints(range(1, count + 1))
    to_batch = op.type == "SpaceToBatchND"
    x = w.add("Pad", x, pads, "", axes) if to_batch else x
    batch, space, rest = (w.add("Shape", x, start=a, end=b) for a, b in ((0, 1), (1, count + 1), (count + 1, rank)))
    factors, volume = w.ints(block), w.ints([np.prod(block)])
    # From (batch, size / block, block, ..., rest) to (block, ..., batch, size / block, ..., rest).
    order = [*range(2, 2 * count + 1, 2), 0, *range(1, 2 * count, 2), *range(2 * count + 1, rank + count)]
    if to_batch:
        tiles = w.add("Div", space, factors)
        pairs = w.add("Reshape", w.stack([tiles, factors], 1), w.ints([-1]))
        split, joined = [batch, pairs], [w.add("Mul", batch, volume), tiles]
    else:
        batch, order = w.add("Div", batch, volume), np.argsort(order).tolist()
        split, joined = [factors, batch, space], [batch, w.add("Mul", space, factors)]
    x = w.add("Transpose", w.add("Reshape", x, w.add("Concat", *split, rest, axis=0), allowzero=1), perm=order)
    x = w.add("Reshape", x, w.add("Concat", *joined, rest, axis=0), allowzero=1)
    return x if to_batch else w.add("Pad", x, w.add("Neg", pads), "", axes)


# ---- Moving data

RULES.update(
    BroadcastTo=lambda w, op, x, shape: w.add("Expand", x, _long(w, shape)),
    ConcatV2=lambda w, op, *parts: w.add("Concat", *parts[:-1], axis=w.static(op.inputs[-1])),
    ExpandDims=lambda w, op, x, _: w.add("Unsqueeze", x, w.ints(np.ravel(w.static(op.inputs[1])))),
    Fill=lambda w, op, shape, value: w.add("Expand", value, _long(w, shape)),
    Pack=lambda w, op, *parts: w.stack(parts, op.get_attr("axis")),
    Range=lambda w, op, *bounds: w.add("Range", *bounds),
    Reshape=lambda w, op, x, shape: w.add("Reshape", x, _long(w, shape), allowzero=1),
    Shape=lambda w, op, x: w.cast(w.add("Shape", x), dtype_of(op.outputs[0])),
    Tile=lambda w, op, x, repeats: w.add("Tile", x, _long(w, repeats)),
    Transpose=lambda w, op, x, _: w.add("Transpose", x, perm=[a % _rank(op) for a in w.static(op.inputs[1])]),
)


@_rule("Squeeze")
def _squeeze(w: Translator, op: Any, x: str) -> str:
    sizes, axes = sizes_of(op.inputs[0]), op.get_attr("squeeze_dims")
    require(axes or -1 not in sizes, "which axes it removes depends on the shape")
    axes = axes or [axis for axis, size in enumerate(sizes) if size == 1]
    return w.add("Squeeze", x, w.ints(axes)) if axes else x


@_rule("Unpack")
def _unpack(w: Translator, op: Any, x: str) -> list[str]:
    return [w.add("Gather", x, w.constant(i, np.int64), axis=op.get_attr("axis")) for i in range(len(op.outputs))]


@_rule("Split")
def _split(w: Translator, op: Any, _axis: str, x: str) -> list[str]:
    return w.add_many("Split", len(op.outputs), x, axis=w.static(op.inputs[0]), num_outputs=len(op.outputs))


@_rule("SplitV")
def _split_unevenly(w: Translator, op: Any, x: str, _sizes: str, _axis: str) -> list[str]:
    sizes, axis = np.array(w.static(op.inputs[1])), w.static(op.inputs[2])
    rest = w.add("Sub", w.add("Gather", w.add("Shape", x), w.ints([axis])), w.ints([sizes[sizes >= 0].sum()]))
    return w.add_many("Split", len(sizes), x, w.add("Where", w.constant(sizes < 0), rest, w.ints(sizes)), axis=axis)


@_rule("GatherV2")
def _gather(w: Translator, op: Any, x: str, indices: str, _axis: str) -> str:
    require(not op.get_attr("batch_dims"), "it has batch_dims")
    return w.add("Gather", x, indices, axis=int(np.ravel(w.static(op.inputs[2]))[0]))


def _pads(w: Translator, pairs: str) -> str:
    return w.add("Reshape", w.add("Transpose", _long(w, pairs)), w.ints([-1]))


@_rule("MirrorPad", "Pad", "PadV2")
def _pad(w: Translator, op: Any, x: str, pairs: str, *value: str) -> str:
    mirrors = op.type == "MirrorPad"
    require(not mirrors or op.get_attr("mode") == b"REFLECT", "its mode is SYMMETRIC")
    return w.add("Pad", x, _pads(w, pairs), *value, mode="reflect" if mirrors else "constant")


@_rule("Slice")
def _slice(w: Translator, op: Any, x: str, begin: str, size: str) -> str:
    begin, size = _long(w, begin), _long(w, size)
    end = w.add("Where", w.add("Equal", size, w.ints([-1])), w.add("Shape", x), w.add("Add", begin, size))
    return w.add("Slice", x, begin, end)


@_rule("StridedSlice")
def _strided_slice(w: Translator, op: Any, x: str, begin: str, end: str, _strides: str) -> str:
    steps, axis = w.static(op.inputs[3]), 0
    begin, end = _long(w, begin), _long(w, end)

    def masked(mask: str, index: int) -> bool:
        return bool(op.get_attr(f"{mask}_mask") >> index & 1)

    for index, step in enumerate(steps):
        if masked("ellipsis", index):
            named = sum(not masked("new_axis", other) for other in range(len(steps)) if other != index)
            axis += _rank(op) - named
        elif masked("new_axis", index):
            x, axis = w.add("Unsqueeze", x, w.ints([axis])), axis + 1
        elif masked("shrink_axis", index):
            x = w.add("Gather", x, w.add("Gather", begin, w.constant(index, np.int64)), axis=axis)
        else:
            first, last = (0, INT64_MAX) if step > 0 else (-1, -INT64_MAX - 1)
            start = w.ints([first]) if masked("begin", index) else w.add("Gather", begin, w.ints([index]))
            stop = w.ints([last]) if masked("end", index) else w.add("Gather", end, w.ints([index]))
            x, axis = w.add("Slice", x, start, stop, w.ints([axis]), w.ints([step])), axis + 1
    return x
