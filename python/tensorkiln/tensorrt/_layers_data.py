"""Layers that make, convert, move or pick elements."""

import numpy as np

from .._errors import Error
from ._enums import FillOperation, GatherMode, LayerType, SampleMode, ScatterMode
from ._graph import Writer
from ._layer import ILayer, setting
from ._layers_math import alike, default_axis
from ._types import INDEX, NUMPY, DataType, Dims, Permutation, weights_array


def _element(out: Writer, vector: str, index: int) -> str:
    return out.node("Gather", vector, out.literal(index))


def _along(out: Writer, vector: str, axis: int, rank: int) -> str:
    """The vector in the shape that broadcasts along that axis."""
    return out.node("Reshape", vector, out.literal([-1] + [1] * (rank - 1 - axis)))


class IConstantLayer(ILayer):
    _type = LayerType.CONSTANT
    shape, weights = setting(convert=Dims), setting(convert=weights_array)

    def _write(self, out: Writer) -> None:
        out.result("Identity", out.weights("CONSTANT", self.weights, self.shape))


class IFillLayer(ILayer):
    _type = LayerType.FILL
    shape, operation, to_type = setting(convert=Dims), setting(), setting()
    alpha, beta = setting(0), setting(1)

    def _write(self, out: Writer) -> None:
        rank = out.shape(0)[0] if out.given(0) else len(self.shape)
        dtype = out.output_type() or self.to_type or DataType.FLOAT
        working = np.float32 if "float" in NUMPY[dtype].name else np.int64
        alpha, beta = (
            out.cast(out.given(index) or out.literal(number, type(number)), working)
            for index, number in ((1, self.alpha), (2, self.beta))
        )
        sizes = out.sizes(0, self.shape)
        if self.operation == FillOperation.LINSPACE:
            y, steps = alpha, out.node("Expand", beta, out.literal([rank]))
            for axis in range(rank):
                places = out.cast(
                    out.node("Range", out.literal(0), _element(out, sizes, axis), out.literal(1)), working
                )
                y = out.node("Add", y, _along(out, out.node("Mul", places, _element(out, steps, axis)), axis, rank))
        else:
            uniform = self.operation == FillOperation.RANDOM_UNIFORM
            y = out.node("RandomUniformLike" if uniform else "RandomNormalLike", out.node("ConstantOfShape", sizes))
            y = out.node("Add", out.node("Mul", y, out.node("Sub", beta, alpha) if uniform else beta), alpha)
        out.result_as(y, dtype)


class IIdentityLayer(ILayer):
    _type = LayerType.IDENTITY

    def _write(self, out: Writer) -> None:
        """Before there was a cast layer, scripts converted by giving this one an output type."""
        if dtype := out.output_type():
            out.result_as(out.input(), dtype)
        else:
            out.result("Identity", out.input())


class ICastLayer(ILayer):
    _type = LayerType.CAST
    to_type = setting()

    def _write(self, out: Writer) -> None:
        out.result_as(out.input(), self.to_type)


class IShapeLayer(ILayer):
    _type = LayerType.SHAPE

    def _write(self, out: Writer) -> None:
        out.result_as(out.node("Shape", out.input()), INDEX)


class IShuffleLayer(ILayer):
    _type = LayerType.SHUFFLE
    first_transpose, second_transpose = setting(convert=Permutation), setting(convert=Permutation)
    reshape_dims, zero_is_placeholder = setting(convert=Dims), setting(True)

    def _write(self, out: Writer) -> None:
        y = out.input()
        rank = out.rank() if self.first_transpose or self.second_transpose else 0
        if self.first_transpose:
            y = out.node("Transpose", y, perm=self.first_transpose[:rank])
        if out.given(1) or self.reshape_dims is not None:
            rank = out.shape(1)[0] if out.given(1) else len(self.reshape_dims)
            y = out.node("Reshape", y, out.sizes(1, self.reshape_dims), allowzero=int(not self.zero_is_placeholder))
        if self.second_transpose:
            y = out.node("Transpose", y, perm=self.second_transpose[:rank])
        out.result("Identity", y)


class ISqueezeLayer(ILayer):
    _type = LayerType.SQUEEZE

    def _write(self, out: Writer) -> None:
        out.result("Squeeze", out.input(), out.input(1))


class IUnsqueezeLayer(ILayer):
    _type = LayerType.UNSQUEEZE

    def _write(self, out: Writer) -> None:
        out.result("Unsqueeze", out.input(), out.input(1))


class IConcatenationLayer(ILayer):
    _type = LayerType.CONCATENATION
    axis = setting(default_axis)

    def _write(self, out: Writer) -> None:
        axis = self.axis
        out.result("Concat", *alike(out, *range(self.num_inputs)), axis=axis)


class ISliceLayer(ILayer):
    _type = LayerType.SLICE
    start, shape, stride, axes = (setting(convert=Dims) for _ in range(4))
    mode = setting(SampleMode.STRICT_BOUNDS)

    def _write(self, out: Writer) -> None:
        if out.given(5):
            raise Error("its axes are a tensor; set them as `axes`")
        shape = out.shape()
        if any(not -len(shape) <= axis < len(shape) for axis in self.axes or ()):
            raise Error(f"its axes are {self.axes}; use those of a tensor of rank {len(shape)}")
        axes = [axis % len(shape) for axis in self.axes or range(len(shape))]
        for index, numbers in enumerate((self.start, self.shape, self.stride), 1):
            if not out.given(index) and len(numbers) != len(axes):
                raise Error(f"it was given {numbers} for {len(axes)} axes; give a number for each")
        strict = self.mode == SampleMode.STRICT_BOUNDS
        if strict and not any(map(out.given, (1, 2, 3))):
            for axis, first, count, step in zip(axes, self.start, self.shape, self.stride, strict=True):
                ends = first, first + (count - 1) * step
                if count and (min(ends) < 0 or 0 <= shape[axis] <= max(ends)):
                    raise Error(
                        f"it reads {ends[0]} to {ends[1]} of axis {axis} of {shape}; stay inside, or set a mode"
                    )

        start, size, stride = out.sizes(1, self.start), out.sizes(2, self.shape), out.sizes(3, self.stride)
        if strict and not out.given(3) and min(self.stride, default=0) > 0:
            end = out.node("Add", start, out.node("Mul", size, stride))
            out.result("Slice", out.input(), start, end, out.literal(axes), stride)
            return
        y = out.input()
        for place, axis in enumerate(axes):
            steps = out.node("Range", out.literal(0), _element(out, size, place), out.literal(1))
            wanted = out.node("Add", out.node("Mul", steps, _element(out, stride, place)), _element(out, start, place))
            y = _sample(out, self.mode, y, wanted, axis, len(shape))
        out.result("Identity", y)


def _sample(out: Writer, mode: SampleMode, x: str, wanted: str, axis: int, rank: int) -> str:
    """Takes positions along an axis, which may lie outside it."""
    length = _element(out, out.node("Shape", x), axis)
    taken, last = wanted, out.node("Sub", length, out.literal(1))
    if mode == SampleMode.WRAP:
        taken = out.node("Mod", wanted, length)
    elif mode == SampleMode.REFLECT:
        phase = out.node("Mod", wanted, out.node("Max", out.node("Add", last, last), out.literal(1)))
        taken = out.node("Sub", last, out.node("Abs", out.node("Sub", last, phase)))
    elif mode != SampleMode.STRICT_BOUNDS:
        taken = out.node("Min", out.node("Max", wanted, out.literal(0)), last)
    y = out.node("Gather", x, taken, axis=axis)
    if mode != SampleMode.FILL:
        return y
    filler = out.node("CastLike", out.given(4) or out.literal(0), x)
    return out.node("Where", _along(out, out.node("Equal", wanted, taken), axis, rank), y, filler)


class IGatherLayer(ILayer):
    _type = LayerType.GATHER
    axis, mode, num_elementwise_dims = setting(0), setting(GatherMode.DEFAULT), setting(0)

    def _write(self, out: Writer) -> None:
        data, indices, shared = out.input(), out.input(1), self.num_elementwise_dims
        if self.mode == GatherMode.ELEMENT:
            out.result("GatherElements", data, indices, axis=self.axis)
        elif self.mode == GatherMode.ND:
            out.result("GatherND", data, indices, batch_dims=shared)
        elif not shared:
            out.result("Gather", data, indices, axis=self.axis)
        elif shared == self.axis:
            out.result("GatherND", data, out.node("Unsqueeze", indices, axes=[-1]), batch_dims=shared)
        else:
            raise Error(f"num_elementwise_dims is {shared} and the axis {self.axis}; transpose so that they are equal")


class IScatterLayer(ILayer):
    _type = LayerType.SCATTER
    axis, mode = setting(0), setting()

    def _write(self, out: Writer) -> None:
        data, updates = alike(out, 0, 2)
        if self.mode == ScatterMode.ND:
            out.result("ScatterND", data, out.input(1), updates)
        else:
            out.result("ScatterElements", data, out.input(1), updates, axis=self.axis)


class IOneHotLayer(ILayer):
    _type = LayerType.ONE_HOT
    axis = setting()

    def _write(self, out: Writer) -> None:
        out.result("OneHot", out.input(), out.input(2), out.input(1), axis=self.axis)


class INonZeroLayer(ILayer):
    _type = LayerType.NON_ZERO
    indices_type = setting(DataType.INT32)

    def _write(self, out: Writer) -> None:
        out.result_as(out.node("NonZero", out.input()), self.indices_type)
