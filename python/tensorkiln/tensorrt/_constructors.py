"""The add_* methods of a network. A layer's mistakes show when a type is asked for, or at the build."""

from collections.abc import Sequence
from typing import Any, TypeVar

from . import _enums as e
from . import _layers_data as data
from . import _layers_math as math
from . import _layers_window as window
from ._graph import Graph, ITensor, Record
from ._layer import ILayer
from ._layers_data import IScatterLayer
from ._layers_window import ILRNLayer
from ._logger import Reporter
from ._plugins import IPluginV2, IPluginV2Layer
from ._types import DataType

_Layer = TypeVar("_Layer", bound=ILayer)
_Sizes = Sequence[int]


class Constructors(Reporter):
    _graph: Graph

    def _add(self, kind: type[_Layer], inputs: Sequence[ITensor], output_count: int = 1, /, **settings: Any) -> _Layer:
        graph = self._graph
        name = graph.unused_name(f"(Unnamed Layer* {len(graph.records)}) [{kind.__name__[1:].removesuffix('Layer')}]")
        record = Record(kind._type, name, [graph.check_own(tensor) for tensor in inputs], {})
        record.write = kind(graph, record)._write
        layer = kind(graph, record)
        for key, value in settings.items():
            setattr(layer, key, value)
        ends = ["_output", *(f"_output_{index}" for index in range(1, output_count))]
        record.outputs = [graph.tensor(name + end, record) for end in ends]
        graph.records.append(record)
        return layer

    def add_constant(self, shape: _Sizes, weights: Any) -> data.IConstantLayer:
        return self._add(data.IConstantLayer, [], shape=shape, weights=weights)

    def add_convolution_nd(
        self, input: ITensor, num_output_maps: int, kernel_shape: _Sizes, kernel: Any, bias: Any = None
    ) -> window.IConvolutionLayer:
        sizes = {"num_output_maps": num_output_maps, "kernel_size_nd": kernel_shape}
        return self._add(window.IConvolutionLayer, [input], kernel=kernel, bias=bias, **sizes)

    def add_deconvolution_nd(
        self, input: ITensor, num_output_maps: int, kernel_shape: _Sizes, kernel: Any, bias: Any = None
    ) -> window.IDeconvolutionLayer:
        sizes = {"num_output_maps": num_output_maps, "kernel_size_nd": kernel_shape}
        return self._add(window.IDeconvolutionLayer, [input], kernel=kernel, bias=bias, **sizes)

    def add_fully_connected(
        self, input: ITensor, num_outputs: int, kernel: Any, bias: Any = None
    ) -> window.IFullyConnectedLayer:
        return self._add(
            window.IFullyConnectedLayer, [input], num_output_channels=num_outputs, kernel=kernel, bias=bias
        )

    def add_pooling_nd(self, input: ITensor, type: e.PoolingType, window_size: _Sizes) -> window.IPoolingLayer:
        return self._add(window.IPoolingLayer, [input], type=type, window_size_nd=window_size)

    def add_padding_nd(self, input: ITensor, pre_padding: _Sizes, post_padding: _Sizes) -> window.IPaddingLayer:
        return self._add(window.IPaddingLayer, [input], pre_padding_nd=pre_padding, post_padding_nd=post_padding)

    add_convolution, add_deconvolution = add_convolution_nd, add_deconvolution_nd
    add_pooling, add_padding = add_pooling_nd, add_padding_nd

    def add_resize(self, input: ITensor) -> window.IResizeLayer:
        return self._add(window.IResizeLayer, [input])

    def add_grid_sample(self, input: ITensor, grid: ITensor) -> window.IGridSampleLayer:
        return self._add(window.IGridSampleLayer, [input, grid])

    def add_lrn(self, input: ITensor, window: int, alpha: float, beta: float, k: float) -> ILRNLayer:
        return self._add(ILRNLayer, [input], window_size=window, alpha=alpha, beta=beta, k=k)

    def add_activation(self, input: ITensor, type: e.ActivationType) -> math.IActivationLayer:
        return self._add(math.IActivationLayer, [input], type=type)

    def add_parametric_relu(self, input: ITensor, slopes: ITensor) -> math.IParametricReLULayer:
        return self._add(math.IParametricReLULayer, [input, slopes])

    def add_elementwise(self, input1: ITensor, input2: ITensor, op: e.ElementWiseOperation) -> math.IElementWiseLayer:
        return self._add(math.IElementWiseLayer, [input1, input2], op=op)

    def add_unary(self, input: ITensor, op: e.UnaryOperation) -> math.IUnaryLayer:
        return self._add(math.IUnaryLayer, [input], op=op)

    def add_select(self, condition: ITensor, then_input: ITensor, else_input: ITensor) -> math.ISelectLayer:
        return self._add(math.ISelectLayer, [condition, then_input, else_input])

    def add_scale(
        self, input: ITensor, mode: e.ScaleMode, shift: Any = None, scale: Any = None, power: Any = None
    ) -> math.IScaleLayer:
        return self._add(math.IScaleLayer, [input], mode=mode, shift=shift, scale=scale, power=power)

    def add_scale_nd(
        self, input: ITensor, mode: e.ScaleMode, shift: Any, scale: Any, power: Any, channel_axis: int
    ) -> math.IScaleLayer:
        layer = self.add_scale(input, mode, shift, scale, power)
        layer.channel_axis = channel_axis
        return layer

    def add_softmax(self, input: ITensor) -> math.ISoftMaxLayer:
        return self._add(math.ISoftMaxLayer, [input])

    def add_reduce(self, input: ITensor, op: e.ReduceOperation, axes: int, keep_dims: bool) -> math.IReduceLayer:
        return self._add(math.IReduceLayer, [input], op=op, axes=axes, keep_dims=keep_dims)

    def add_cumulative(
        self, input: ITensor, axis: ITensor, op: e.CumulativeOperation, exclusive: bool, reverse: bool
    ) -> math.ICumulativeLayer:
        return self._add(math.ICumulativeLayer, [input, axis], op=op, exclusive=exclusive, reverse=reverse)

    def add_topk(
        self, input: ITensor, op: e.TopKOperation, k: int, axes: int, indices_type: DataType = DataType.INT32
    ) -> math.ITopKLayer:
        return self._add(math.ITopKLayer, [input], 2, op=op, k=k, axes=axes, indices_type=indices_type)

    def add_normalization(
        self, input: ITensor, scale: ITensor, bias: ITensor, axesMask: int
    ) -> math.INormalizationLayer:
        return self._add(math.INormalizationLayer, [input, scale, bias], axes=axesMask)

    def add_matrix_multiply(
        self, input0: ITensor, op0: e.MatrixOperation, input1: ITensor, op1: e.MatrixOperation
    ) -> math.IMatrixMultiplyLayer:
        return self._add(math.IMatrixMultiplyLayer, [input0, input1], op0=op0, op1=op1)

    def add_einsum(self, inputs: Sequence[ITensor], equation: str) -> math.IEinsumLayer:
        return self._add(math.IEinsumLayer, inputs, equation=equation)

    def add_quantize(
        self, input: ITensor, scale: ITensor, output_type: DataType = DataType.INT8
    ) -> math.IQuantizeLayer:
        return self._add(math.IQuantizeLayer, [input, scale], to_type=output_type)

    def add_dequantize(
        self, input: ITensor, scale: ITensor, output_type: DataType = DataType.FLOAT
    ) -> math.IDequantizeLayer:
        return self._add(math.IDequantizeLayer, [input, scale], to_type=output_type)

    def add_fill(self, shape: _Sizes, op: e.FillOperation, output_type: DataType | None = None) -> data.IFillLayer:
        return self._add(data.IFillLayer, [], shape=shape, operation=op, to_type=output_type)

    def add_identity(self, input: ITensor) -> data.IIdentityLayer:
        return self._add(data.IIdentityLayer, [input])

    def add_cast(self, input: ITensor, to_type: DataType) -> data.ICastLayer:
        return self._add(data.ICastLayer, [input], to_type=to_type)

    def add_shape(self, input: ITensor) -> data.IShapeLayer:
        return self._add(data.IShapeLayer, [input])

    def add_shuffle(self, input: ITensor) -> data.IShuffleLayer:
        return self._add(data.IShuffleLayer, [input])

    def add_squeeze(self, input: ITensor, axes: ITensor) -> data.ISqueezeLayer:
        return self._add(data.ISqueezeLayer, [input, axes])

    def add_unsqueeze(self, input: ITensor, axes: ITensor) -> data.IUnsqueezeLayer:
        return self._add(data.IUnsqueezeLayer, [input, axes])

    def add_concatenation(self, inputs: Sequence[ITensor]) -> data.IConcatenationLayer:
        return self._add(data.IConcatenationLayer, inputs)

    def add_slice(self, input: ITensor, start: _Sizes, shape: _Sizes, stride: _Sizes) -> data.ISliceLayer:
        return self._add(data.ISliceLayer, [input], start=start, shape=shape, stride=stride)

    def add_gather(self, input: ITensor, indices: ITensor, axis: int) -> data.IGatherLayer:
        return self._add(data.IGatherLayer, [input, indices], axis=axis)

    def add_gather_v2(self, input: ITensor, indices: ITensor, mode: e.GatherMode) -> data.IGatherLayer:
        return self._add(data.IGatherLayer, [input, indices], mode=mode)

    def add_scatter(self, data: ITensor, indices: ITensor, updates: ITensor, mode: e.ScatterMode) -> IScatterLayer:
        return self._add(IScatterLayer, [data, indices, updates], mode=mode)

    def add_one_hot(self, indices: ITensor, values: ITensor, depth: ITensor, axis: int) -> data.IOneHotLayer:
        return self._add(data.IOneHotLayer, [indices, values, depth], axis=axis)

    def add_non_zero(self, input: ITensor, indices_type: DataType = DataType.INT32) -> data.INonZeroLayer:
        return self._add(data.INonZeroLayer, [input], indices_type=indices_type)

    def add_plugin_v2(self, inputs: Sequence[ITensor], plugin: IPluginV2) -> IPluginV2Layer:
        count = plugin._output_count(self._graph, [self._graph.check_own(tensor) for tensor in inputs])
        return self._add(IPluginV2Layer, inputs, count, plugin=plugin)

    def add_plugin_v3(
        self, inputs: Sequence[ITensor], shape_inputs: Sequence[ITensor], plugin: IPluginV2
    ) -> IPluginV2Layer:
        return self.add_plugin_v2([*inputs, *shape_inputs], plugin)
