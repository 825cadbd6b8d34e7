"""Layers that slide a window over images, or resample them."""

from typing import Any

import numpy as np

from .._errors import Error
from ._enums import (
    InterpolationMode,
    LayerType,
    PaddingMode,
    PoolingType,
    ResizeCoordinateTransformation,
    ResizeRoundMode,
    ResizeSelector,
    SampleMode,
)
from ._graph import Writer
from ._layer import ILayer, setting
from ._types import Dims, weights_array


def _for_each_axis(number: int) -> Any:
    return setting(lambda layer: Dims([number] * len(layer._window)), Dims)


class _Windowed(ILayer):
    stride_nd = stride = _for_each_axis(1)
    pre_padding = _for_each_axis(0)
    post_padding = _for_each_axis(0)
    padding_mode = setting(PaddingMode.EXPLICIT_ROUND_DOWN)

    @property
    def padding_nd(self) -> Any:
        return self.pre_padding

    @padding_nd.setter
    def padding_nd(self, padding: Any) -> None:
        self.pre_padding = self.post_padding = padding

    padding = padding_nd


def _placement(layer: _Windowed, extra: Any = 0) -> dict[str, Any]:
    if layer.padding_mode in (PaddingMode.SAME_UPPER, PaddingMode.SAME_LOWER):
        return {"strides": layer.stride_nd, "auto_pad": layer.padding_mode.name}
    return {"strides": layer.stride_nd, "pads": [*layer.pre_padding, *(np.array(layer.post_padding) + extra)]}


class _Filter(_Windowed):
    num_output_maps = setting()
    kernel_size_nd = kernel_size = _window = setting(convert=Dims)
    kernel = setting(convert=weights_array)
    bias = setting(convert=weights_array)
    dilation_nd = dilation = _for_each_axis(1)
    num_groups = setting(1)


def _write_filter(layer: _Filter, out: Writer, op_type: str, channels: tuple[int, int], extra_padding: Any) -> None:
    x = out.input()
    operands = [out.given(1) or out.weights("KERNEL", layer.kernel, (*channels, *layer.kernel_size_nd))]
    if out.given(2) or layer.bias.size:
        operands.append(out.given(2) or out.weights("BIAS", layer.bias, [layer.num_output_maps]))
    attributes = {"dilations": layer.dilation_nd, "group": layer.num_groups, **_placement(layer, extra_padding)}
    out.result(op_type, x, *(out.node("CastLike", operand, x) for operand in operands), **attributes)


class IConvolutionLayer(_Filter):
    _type = LayerType.CONVOLUTION

    def _write(self, out: Writer) -> None:
        extra = np.array(self.stride_nd) - 1 if self.padding_mode == PaddingMode.EXPLICIT_ROUND_UP else 0
        _write_filter(self, out, "Conv", (self.num_output_maps, -1), extra)


class IDeconvolutionLayer(_Filter):
    _type = LayerType.DECONVOLUTION

    def _write(self, out: Writer) -> None:
        _write_filter(self, out, "ConvTranspose", (-1, self.num_output_maps // max(self.num_groups, 1)), 0)


class IFullyConnectedLayer(ILayer):
    _type = LayerType.FULLY_CONNECTED
    num_output_channels = setting()
    kernel = setting(convert=weights_array)
    bias = setting(convert=weights_array)

    def _write(self, out: Writer) -> None:
        """The last three axes are the features."""
        batch, count, x = [0] * (out.rank() - 3), self.num_output_channels, out.input()
        kernel = out.node("CastLike", out.given(1) or out.weights("KERNEL", self.kernel, (count, -1)), x)
        kernel = out.node("Transpose", out.node("Reshape", kernel, out.literal([count, -1])))
        y = out.node("MatMul", out.node("Reshape", x, out.literal([*batch, -1])), kernel)
        if self.bias.size:
            y = out.node("Add", y, out.node("CastLike", out.weights("BIAS", self.bias, [count]), x))
        out.result("Reshape", y, out.literal([*batch, count, 1, 1]))


class IPoolingLayer(_Windowed):
    _type = LayerType.POOLING
    type = setting()
    window_size_nd = window_size = _window = setting(convert=Dims)
    blend_factor = setting(0.0)
    average_count_excludes_padding = setting(True)

    def _write(self, out: Writer) -> None:
        rounds_up = int(self.padding_mode == PaddingMode.EXPLICIT_ROUND_UP)
        x, largest = out.input(), {"kernel_shape": self.window_size_nd, "ceil_mode": rounds_up, **_placement(self)}
        average = {"count_include_pad": int(not self.average_count_excludes_padding), **largest}
        if self.type == PoolingType.MAX:
            out.result("MaxPool", x, **largest)
        elif self.type == PoolingType.AVERAGE:
            out.result("AveragePool", x, **average)
        else:
            first = out.node("Mul", out.node("MaxPool", x, **largest), out.like(1 - self.blend_factor, x))
            second = out.node("Mul", out.node("AveragePool", x, **average), out.like(self.blend_factor, x))
            out.result("Add", first, second)


class ILRNLayer(ILayer):
    _type = LayerType.LRN
    window_size, alpha, beta, k = setting(), setting(convert=float), setting(convert=float), setting(convert=float)

    def _write(self, out: Writer) -> None:
        out.result("LRN", out.input(), size=self.window_size, alpha=self.alpha, beta=self.beta, bias=self.k)


class IPaddingLayer(ILayer):
    _type = LayerType.PADDING
    pre_padding_nd = pre_padding = setting(convert=Dims)
    post_padding_nd = post_padding = setting(convert=Dims)

    def _write(self, out: Writer) -> None:
        others = [0] * (out.rank() - len(self.pre_padding_nd))
        out.result("Pad", out.input(), out.literal([*others, *self.pre_padding_nd, *others, *self.post_padding_nd]))


_ROUNDINGS = {
    ResizeRoundMode.HALF_UP: "round_prefer_ceil",
    ResizeRoundMode.HALF_DOWN: "round_prefer_floor",
    ResizeRoundMode.FLOOR: "floor",
    ResizeRoundMode.CEIL: "ceil",
}


class IResizeLayer(ILayer):
    _type = LayerType.RESIZE
    shape = setting(convert=Dims)
    scales = setting(convert=list)
    resize_mode = setting(InterpolationMode.NEAREST)
    coordinate_transformation = setting(ResizeCoordinateTransformation.ASYMMETRIC)
    selector_for_single_pixel = setting(ResizeSelector.FORMULA)
    nearest_rounding = setting(ResizeRoundMode.FLOOR)
    cubic_coeff = setting(-0.75, float)
    exclude_outside = setting(0, int)

    def _write(self, out: Writer) -> None:
        if out.opset < 11:
            raise Error(f"the parsed model has opset {out.opset}; export it with 11 or later to add a resize layer")
        coordinates = self.coordinate_transformation.name.lower()
        if coordinates == "half_pixel" and self.selector_for_single_pixel == ResizeSelector.UPPER:
            coordinates = "pytorch_half_pixel"
        if self.scales is not None and not out.given(1):
            target = [out.literal(self.scales, np.float32)]
        else:
            target = ["", out.sizes(1, self.shape)]
        out.result(
            "Resize",
            out.input(),
            "",
            *target,
            mode=self.resize_mode.name.lower(),
            coordinate_transformation_mode=coordinates,
            nearest_mode=_ROUNDINGS[self.nearest_rounding],
            cubic_coeff_a=self.cubic_coeff,
            exclude_outside=self.exclude_outside,
        )


class IGridSampleLayer(ILayer):
    _type = LayerType.GRID_SAMPLE
    interpolation_mode = setting(InterpolationMode.LINEAR)
    align_corners = setting(False)
    sample_mode = setting(SampleMode.FILL)

    def _write(self, out: Writer) -> None:
        paddings = {SampleMode.FILL: "zeros", SampleMode.CLAMP: "border", SampleMode.REFLECT: "reflection"}
        if self.sample_mode not in paddings:
            raise Error(f"its sample_mode is {self.sample_mode}; use FILL, CLAMP or REFLECT")
        mode, padding = self.interpolation_mode.name.lower(), paddings[self.sample_mode]
        aligned = int(self.align_corners)
        out.result("GridSample", out.input(), out.input(1), mode=mode, padding_mode=padding, align_corners=aligned)
