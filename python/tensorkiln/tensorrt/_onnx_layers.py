"""How ONNX nodes look as layers."""

from functools import partial
from typing import Any

import numpy as np

from .._errors import Error
from .._network import Network, Node
from ._enums import LayerType, PaddingMode, PoolingType
from ._graph import Graph, Record
from ._layers_math import ACTIVATIONS, BINARY, REDUCTIONS, UNARY
from ._types import Dims

_OPERATORS = {
    LayerType.ACTIVATION: "Celu HardSwish Mish Shrink Swish BiasGelu FastGelu QuickGelu",
    LayerType.ATTENTION_OUTPUT: "Attention MultiHeadAttention GroupQueryAttention",
    LayerType.CAST: "Cast CastLike",
    LayerType.CONCATENATION: "Concat",
    LayerType.CONDITIONAL_OUTPUT: "If",
    LayerType.CONSTANT: "Constant",
    LayerType.CONVOLUTION: "Conv ConvInteger QLinearConv",
    LayerType.CUMULATIVE: "CumSum CumProd",
    LayerType.DECONVOLUTION: "ConvTranspose",
    LayerType.DEQUANTIZE: "DequantizeLinear",
    LayerType.DYNAMIC_QUANTIZE: "DynamicQuantizeLinear",
    LayerType.EINSUM: "Einsum",
    LayerType.ELEMENTWISE: "Sum Mean Mod GreaterOrEqual LessOrEqual",
    LayerType.FILL: "ConstantOfShape Range RandomNormal RandomNormalLike RandomUniform RandomUniformLike",
    LayerType.GATHER: "Gather GatherElements GatherND",
    LayerType.GRID_SAMPLE: "GridSample",
    LayerType.IDENTITY: "Identity Dropout",
    LayerType.LOOP_OUTPUT: "Loop Scan LSTM GRU RNN",
    LayerType.LRN: "LRN",
    LayerType.MATRIX_MULTIPLY: "MatMul Gemm MatMulInteger QLinearMatMul",
    LayerType.NMS: "NonMaxSuppression",
    LayerType.NON_ZERO: "NonZero",
    LayerType.NORMALIZATION: "LayerNormalization InstanceNormalization GroupNormalization RMSNormalization "
    "SimplifiedLayerNormalization SkipLayerNormalization SkipSimplifiedLayerNormalization GroupNorm",
    LayerType.ONE_HOT: "OneHot",
    LayerType.PARAMETRIC_RELU: "PRelu",
    LayerType.POOLING: "MaxPool AveragePool LpPool",
    LayerType.QUANTIZE: "QuantizeLinear",
    LayerType.REDUCE: "GlobalAveragePool GlobalMaxPool ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceSumSquare",
    LayerType.RESIZE: "Resize Upsample",
    LayerType.REVERSE_SEQUENCE: "ReverseSequence",
    LayerType.ROTARY_EMBEDDING: "RotaryEmbedding",
    LayerType.SCALE: "BatchNormalization",
    LayerType.SCATTER: "Scatter ScatterElements ScatterND",
    LayerType.SELECT: "Where Trilu",
    LayerType.SHAPE: "Shape Size",
    LayerType.SHUFFLE: "Reshape Transpose Flatten DepthToSpace SpaceToDepth",
    LayerType.SLICE: "Slice Split Expand Tile Pad",
    LayerType.SOFTMAX: "Softmax LogSoftmax",
    LayerType.SQUEEZE: "Squeeze",
    LayerType.TOPK: "TopK ArgMax ArgMin",
    LayerType.UNSQUEEZE: "Unsqueeze",
}
# By operator: the type of layer, and the settings that the operator alone decides. Any other shows as a plugin.
_KINDS: dict[str, tuple[LayerType, dict[str, Any]]] = {
    **{name: (kind, {}) for kind, names in _OPERATORS.items() for name in names.split()},
    **{names[0]: (LayerType.ACTIVATION, {"type": kind}) for kind, names in ACTIVATIONS.items()},
    **{name: (LayerType.ELEMENTWISE, {"op": op}) for op, name in BINARY.items()},
    **{name: (LayerType.UNARY, {"op": op}) for op, name in UNARY.items()},
    **{name: (LayerType.REDUCE, {"op": op}) for op, name in REDUCTIONS.items()},
    "MaxPool": (LayerType.POOLING, {"type": PoolingType.MAX}),
    "AveragePool": (LayerType.POOLING, {"type": PoolingType.AVERAGE}),
}
_SETTINGS = "alpha", "beta", "epsilon", "equation", "axis"  # attributes whose names are those of settings


def _window_settings(network: Network, node: Node) -> dict[str, Any]:
    given, settings = node.attributes, dict[str, Any]()
    window = Dims(given.get("kernel_shape", ()))
    if node.op_type in ("Conv", "ConvTranspose") and (shape := network.type_of(node.inputs[1]).shape):
        window = Dims(shape[2:])
        settings["num_output_maps"] = shape[0] if node.op_type == "Conv" else shape[1] * given.get("group", 1)
    if not (count := len(window)):
        return {}
    rounding = "EXPLICIT_ROUND_UP" if given.get("ceil_mode") else "EXPLICIT_ROUND_DOWN"
    pads = given.get("pads", [0] * 2 * count)
    return settings | {
        "padding_mode": PaddingMode.__members__.get(given.get("auto_pad", ""), PaddingMode[rounding]),
        "kernel_size_nd": window,
        "window_size_nd": window,
        "stride_nd": Dims(given.get("strides", [1] * count)),
        "dilation_nd": Dims(given.get("dilations", [1] * count)),
        "pre_padding": Dims(pads[:count]),
        "post_padding": Dims(pads[count:]),
        "num_groups": given.get("group", 1),
    }


def _weights(graph: Graph, record: Record, index: int) -> Any:
    """Empty, as in TensorRT, where they are absent or computed."""
    tensor = record.inputs[index] if index < len(record.inputs) else None
    try:
        return graph.network.constant(tensor.name if tensor else "").ravel()
    except Error:
        return np.empty(0, np.float32)


def adopt(graph: Graph, network: Network) -> None:
    """Makes a network that has passed its check the contents of an empty graph."""
    graph.network = network
    graph.inputs = [graph.tensor(name) for name in network.inputs]
    for index, node in enumerate(network.nodes):
        kind, fixed = _KINDS.get(node.op_type, (LayerType.PLUGIN_V2, {}))
        settings = {name: node.attributes[name] for name in _SETTINGS if name in node.attributes}
        name = graph.unused_name(node.name or f"node_of_{next(filter(None, node.outputs), index)}")
        inputs = [graph.tensor(tensor) if tensor else None for tensor in node.inputs]
        record = Record(kind, name, inputs, fixed | settings | _window_settings(network, node), node=index)
        record.outputs = [graph.tensor(tensor, record) for tensor in node.outputs if tensor]
        if node.op_type in ("Conv", "ConvTranspose"):
            record.settings |= {
                "kernel": partial(_weights, graph, record, 1),
                "bias": partial(_weights, graph, record, 2),
            }
        graph.records.append(record)
    graph.outputs = [graph.tensor(name) for name in dict.fromkeys(network.outputs)]
