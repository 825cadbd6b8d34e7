"""Layers that compute: on each element, along axes, and on matrices."""

from typing import Any

import numpy as np

from .._arrays import DTYPE_NUMBERS
from .._errors import Error
from ._enums import (
    ActivationType,
    ElementWiseOperation,
    LayerType,
    MatrixOperation,
    ReduceOperation,
    ScaleMode,
    TopKOperation,
    UnaryOperation,
)
from ._graph import Writer, axes_of
from ._layer import ILayer, setting
from ._types import NUMPY, DataType, weights_array

# The ONNX operator of each, and for an activation the attributes that its alpha and beta are.
ACTIVATIONS = {
    ActivationType.RELU: ("Relu",),
    ActivationType.SIGMOID: ("Sigmoid",),
    ActivationType.TANH: ("Tanh",),
    ActivationType.LEAKY_RELU: ("LeakyRelu", "alpha"),
    ActivationType.ELU: ("Elu", "alpha"),
    ActivationType.SELU: ("Selu", "alpha", "gamma"),
    ActivationType.SOFTSIGN: ("Softsign",),
    ActivationType.SOFTPLUS: ("Softplus",),
    ActivationType.CLIP: ("Clip",),
    ActivationType.HARD_SIGMOID: ("HardSigmoid", "alpha", "beta"),
    ActivationType.THRESHOLDED_RELU: ("ThresholdedRelu", "alpha"),
    ActivationType.GELU_ERF: ("Gelu",),
}
_SPELLINGS = {"SUM": "Add", "PROD": "Mul", "RECIP": "Reciprocal", "ISINF": "IsInf", "ISNAN": "IsNaN"}
BINARY = {op: _SPELLINGS.get(op.name, op.name.title()) for op in ElementWiseOperation}
UNARY = {op: _SPELLINGS.get(op.name, op.name.title()) for op in UnaryOperation}
REDUCTIONS = {op: "Reduce" + op.name.title().replace("Avg", "Mean") for op in ReduceOperation}


def alike(out: Writer, *indices: int) -> list[str]:
    """Inputs in one type: the widest of theirs, and a float if any is."""
    widest = max((out.dtype(index) for index in indices), key=lambda dtype: ("float" in dtype.name, dtype.itemsize))
    differ = [out.dtype(index) != widest for index in indices]
    return [out.cast(out.input(i), widest) if cast else out.input(i) for i, cast in zip(indices, differ, strict=True)]


def default_axis(layer: ILayer) -> int:
    """That of the channels of an image."""
    return max(len(layer._record.inputs[0].shape) - 3, 0)


def _one_axis(mask: int) -> int:
    if len(axes := axes_of(mask)) != 1:
        raise Error(f"its axes are the mask {mask:#b}; set exactly one bit, as in 1 << axis")
    return axes[0]


class IActivationLayer(ILayer):
    _type = LayerType.ACTIVATION
    type = setting()
    alpha, beta = setting(convert=float), setting(convert=float)  # None takes ONNX's default

    def _write(self, out: Writer) -> None:
        x, numbers = out.input(), (self.alpha, self.beta)
        if self.type == ActivationType.CLIP:
            out.result("Clip", x, *("" if bound is None else out.like(bound, x) for bound in numbers))
        elif self.type == ActivationType.GELU_TANH:
            out.result("Gelu", x, approximate="tanh")
        elif self.type in (ActivationType.SOFTPLUS, ActivationType.SCALED_TANH):
            alpha, beta = (out.like(1 if number is None else number, x) for number in numbers)
            op_type = "Softplus" if self.type == ActivationType.SOFTPLUS else "Tanh"
            out.result("Mul", out.node(op_type, out.node("Mul", x, beta)), alpha)
        else:
            op_type, *names = ACTIVATIONS[self.type]
            out.result(
                op_type, x, **{k: number for k, number in zip(names, numbers, strict=False) if number is not None}
            )


class IParametricReLULayer(ILayer):
    _type = LayerType.PARAMETRIC_RELU

    def _write(self, out: Writer) -> None:
        out.result("PRelu", *alike(out, 0, 1))


class IElementWiseLayer(ILayer):
    _type = LayerType.ELEMENTWISE
    op = setting()

    def _write(self, out: Writer) -> None:
        floats = any("float" in out.dtype(index).name for index in (0, 1))
        a, b = alike(out, 0, 1)
        if self.op != ElementWiseOperation.FLOOR_DIV:
            out.result(BINARY[self.op], a, b)
        elif floats:
            out.result("Floor", out.node("Div", a, b))
        else:
            out.result("Div", out.node("Sub", a, out.node("Mod", a, b)), b)


class IUnaryLayer(ILayer):
    _type = LayerType.UNARY
    op = setting()

    def _write(self, out: Writer) -> None:
        out.result(UNARY[self.op], out.input())


class ISelectLayer(ILayer):
    _type = LayerType.SELECT

    def _write(self, out: Writer) -> None:
        out.result("Where", out.input(), *alike(out, 1, 2))


class IScaleLayer(ILayer):
    _type = LayerType.SCALE
    mode = setting()
    shift, scale, power = (setting(convert=weights_array) for _ in range(3))
    channel_axis = setting(default_axis)

    def _write(self, out: Writer) -> None:
        x = y = out.input()
        sizes, shape = out.shape()[self.channel_axis :], list[int]()
        if self.mode != ScaleMode.UNIFORM:
            shape = [*sizes] if self.mode == ScaleMode.ELEMENTWISE else [*sizes[:1]] + [1] * len(sizes[1:])
        for op_type, role, array in (
            ("Mul", "SCALE", self.scale),
            ("Add", "SHIFT", self.shift),
            ("Pow", "POWER", self.power),
        ):
            if array.size and (role != "POWER" or (array != 1).any()):
                y = out.node(op_type, y, out.node("CastLike", out.weights(role, array, shape), x))
        out.result("Identity", y)


class ISoftMaxLayer(ILayer):
    _type = LayerType.SOFTMAX
    axes = setting(lambda layer: 1 << default_axis(layer))

    def _write(self, out: Writer) -> None:
        axis = _one_axis(self.axes)
        if out.opset >= 13:
            out.result("Softmax", out.input(), axis=axis)
            return
        swap = list(range(max(out.rank(), axis + 1)))  # Earlier opsets take every axis from the given one on.
        swap[axis], swap[-1] = swap[-1], axis
        y = out.node("Softmax", out.node("Transpose", out.input(), perm=swap), axis=-1)
        out.result("Transpose", y, perm=swap)


class IReduceLayer(ILayer):
    _type = LayerType.REDUCE
    op, axes, keep_dims = setting(), setting(), setting()

    def _write(self, out: Writer) -> None:
        if not self.axes:
            raise Error("its mask of axes is 0; set a bit for each axis, as in 1 << axis")
        out.result(REDUCTIONS[self.op], out.input(), axes=axes_of(self.axes), keepdims=int(self.keep_dims))


class ICumulativeLayer(ILayer):
    _type = LayerType.CUMULATIVE
    op, exclusive, reverse = setting(), setting(convert=int), setting(convert=int)

    def _write(self, out: Writer) -> None:
        out.result("CumSum", out.input(), out.input(1), exclusive=self.exclusive, reverse=self.reverse)


class ITopKLayer(ILayer):
    _type = LayerType.TOPK
    op, k, axes, indices_type = setting(), setting(), setting(), setting(DataType.INT32)

    def _write(self, out: Writer) -> None:
        count = out.node("Reshape", out.sizes(1, self.k), out.literal([1]))
        largest = int(self.op == TopKOperation.MAX)
        values, indices = out.nodes("TopK", 2, out.input(), count, axis=_one_axis(self.axes), largest=largest)
        out.result("Identity", values)
        out.result_as(indices, self.indices_type, index=1)


class INormalizationLayer(ILayer):
    _type = LayerType.NORMALIZATION
    axes, epsilon, num_groups = setting(), setting(1e-5), setting(1)

    @property
    def compute_precision(self) -> DataType:
        return DataType.FLOAT

    @compute_precision.setter
    def compute_precision(self, _: DataType) -> None:
        """Statistics are always taken in float32."""

    def _write(self, out: Writer) -> None:
        groups, axes = self.num_groups, axes_of(self.axes)
        by_group = groups > 1 and out.shape(1)[1:2] == (groups,)
        x, scale, bias = (out.cast(out.input(index), np.float32) for index in range(3))
        if groups > 1:
            x, axes = out.node("Reshape", x, out.literal([0, groups, -1])), [2]
        if by_group:
            scale, bias = (out.node("Reshape", each, out.literal([1, groups, 1])) for each in (scale, bias))

        def ungroup(value: str) -> str:
            return out.node("Reshape", value, out.node("Shape", out.input())) if groups > 1 else value

        centred = out.node("Sub", x, out.node("ReduceMean", x, axes=axes))
        variance = out.node("ReduceMean", out.node("Mul", centred, centred), axes=axes)
        y = out.node("Div", centred, out.node("Sqrt", out.node("Add", variance, out.like(self.epsilon, x))))
        y = out.node("Add", out.node("Mul", y if by_group else ungroup(y), scale), bias)
        out.result("CastLike", ungroup(y) if by_group else y, out.input())


class IMatrixMultiplyLayer(ILayer):
    _type = LayerType.MATRIX_MULTIPLY
    op0, op1 = setting(), setting()

    def _write(self, out: Writer) -> None:
        ranks, factors, added = (out.rank(0), out.rank(1)), alike(out, 0, 1), []
        for index, op in enumerate((self.op0, self.op1)):
            if op == MatrixOperation.TRANSPOSE:
                order = list(range(ranks[index]))
                factors[index] = out.node("Transpose", factors[index], perm=order[:-2] + order[:-3:-1])
            elif op == MatrixOperation.VECTOR:
                added.append(index - 2)
                factors[index] = out.node("Unsqueeze", factors[index], axes=[index - 2])
        if added:
            out.result("Squeeze", out.node("MatMul", *factors), axes=added)
        else:
            out.result("MatMul", *factors)


class IEinsumLayer(ILayer):
    _type = LayerType.EINSUM
    equation = setting()

    def _write(self, out: Writer) -> None:
        out.result("Einsum", *alike(out, *range(self.num_inputs)), equation=self.equation)


def _quantization(layer: Any, out: Writer) -> tuple[str, dict[str, Any]]:
    """The scale and the attributes. The zero point, as input 2, can only be 0."""
    if np.prod(out.shape(1)) == 1:
        return out.node("Reshape", out.input(1), out.literal([])), {}
    if out.rank(1) == 1:
        return out.input(1), {"axis": layer.axis}
    sizes = list(zip(out.shape(), out.shape(1), strict=False))
    axis = next((axis for axis, (size, blocks) in enumerate(sizes) if size != blocks), 0)
    return out.input(1), {"axis": axis, "block_size": sizes[axis][0] // sizes[axis][1]}


class IQuantizeLayer(ILayer):
    _type = LayerType.QUANTIZE
    axis, to_type = setting(-1), setting(DataType.INT8)

    def _write(self, out: Writer) -> None:
        scale, attributes = _quantization(self, out)
        dtype = DTYPE_NUMBERS[NUMPY[out.output_type() or self.to_type]]
        out.result("QuantizeLinear", out.input(), scale, output_dtype=dtype, **attributes)


class IDequantizeLayer(ILayer):
    _type = LayerType.DEQUANTIZE
    axis, to_type = setting(-1), setting(DataType.FLOAT)

    def _write(self, out: Writer) -> None:
        scale, attributes = _quantization(self, out)
        out.result("DequantizeLinear", out.input(), out.cast(scale, NUMPY[self.to_type]), **attributes)
