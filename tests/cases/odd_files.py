"""Odd but ordinary files that must work. Expected outputs come from NumPy.

onnx.checker rejects unsorted_nodes, stale_value_info and external_symlink, but ONNX Runtime runs them, so users expect
them to work.
"""

import numpy as np
from onnx import ModelProto, TensorProto, helper
from onnx.numpy_helper import from_array

from .blocks import B, W, X, Y, dense, external, model, node, sample, value
from .case import Case


def positional_case(result: ModelProto, pairs, **options) -> Case:
    """Each pair is a list of inputs and a list of expected outputs."""
    weights = {tensor.name for tensor in result.graph.initializer}
    inputs = [port.name for port in result.graph.input if port.name not in weights]
    outputs = [port.name for port in result.graph.output]
    data_sets = [dict(zip(inputs, given, strict=True)) for given, _ in pairs]
    return Case(result, data_sets, expected=[dict(zip(outputs, want, strict=True)) for _, want in pairs], **options)


def dense_case(result: ModelProto, **options) -> Case:
    return positional_case(result, [([X], [Y])], **options)


def unsorted_nodes(_rng) -> Case:
    """Nodes are listed last to first, not in topological order."""
    result = dense()
    result.graph.node.reverse()
    return dense_case(result)


def unnamed_nodes(_rng) -> Case:
    """No node has a name."""
    result = dense()
    for item in result.graph.node:
        item.ClearField("name")
    return dense_case(result)


def odd_names(_rng) -> Case:
    """Names hold Korean, spaces, colons, quotes, HTML, slashes and percent signs."""
    names = {
        "x": "입력 이미지:0",
        "w": 'layer "1"/it\'s a weight',
        "b": "<b>bias</b> &amp; co",
        "h": "a\\b, c=d */ 100%d",
        "s": " 입력 이미지:0 ",  # differs from the input only by its outer spaces
        "y": '출력 <scores> "top":0',
    }
    result = dense()
    graph = result.graph
    for named in (*graph.input, *graph.output, *graph.initializer):
        named.name = names[named.name]
    for item in graph.node:
        item.input[:] = [names[name] for name in item.input]
        item.output[:] = [names[name] for name in item.output]
        item.name = f"노드 {item.output[0]}"
    return dense_case(result)


def typed_fields(_rng) -> Case:
    """Weights are in float_data, int64_data and int32_data (int32, int8, float16)."""
    i32 = np.arange(-8, 8, dtype=np.int32)
    i8 = (sample("i8", 16) * 64).astype(np.int8)
    f16 = B.astype(np.float16)
    arrays = {"w": W, "i32": i32, "i8": i8, "f16": f16, "dims": np.array([-1, 8], "i8")}
    weights = [
        helper.make_tensor(name, helper.np_dtype_to_tensor_dtype(a.dtype), a.shape, a) for name, a in arrays.items()
    ]
    casts = [node("Cast", n, f"{n}f", to=TensorProto.FLOAT) for n in ("i32", "i8", "f16")]
    nodes = [
        *casts,
        node("MatMul", "x w", "h"),
        node("Sum", "h i32f i8f f16f", "s"),
        node("Reshape", "s dims", "y"),
    ]
    y = (X @ W + i32 + i8 + f16).astype(np.float32).reshape(-1, 8)
    result = model(nodes, [value("x", *X.shape)], [value("y", *y.shape)], weights)
    return positional_case(result, [([X], [y])])


def external_unaligned(_rng) -> Case:
    """Two float32 tensors share an external file, both at odd offsets."""
    content = b"\xff" + W.tobytes() + b"\xff\xff" + B.tobytes()
    w = external("w", W, "weights.data", 1)
    b = external("b", B, "weights.data", W.nbytes + 3)
    return dense_case(dense(w, b), files={"weights.data": content})


def external_symlink(_rng) -> Case:
    """Model and weights are both links into ../../blobs, as in a Hugging Face cache."""
    result = dense(external("w", W, "model.onnx_data"))
    return dense_case(result, files={"model.onnx_data": W.tobytes()}, linked=True)


def minus_one_dims(_rng) -> Case:
    """Two independent dynamic dimensions are each written as dim_value -1."""
    result = dense()
    result.graph.input[0].CopyFrom(value("x", -1, -1, 32))
    result.graph.output[0].CopyFrom(value("y", -1, -1, 16))
    inputs = [sample("first", 2, 3, 32), sample("second", 5, 1, 32)]
    return positional_case(result, [([x], [np.maximum(x @ W + B, 0)]) for x in inputs])


def old_opset(opset: int) -> Case:
    scales = [1.0, 1.0, 2.0, 2.0]
    weights = [from_array(sample("gain", 2, 1, 1), "gain")]
    if opset < 9:
        upsample = node("Upsample", "padded", "large", scales=scales)
    else:
        upsample = node("Upsample", "padded scales", "large")
        weights.append(from_array(np.array(scales, np.float32), "scales"))
    nodes = [
        node("Mul", "x gain", "scaled"),
        node("Clip", "scaled", "clipped", min=-1.0, max=1.5),
        node("Slice", "clipped", "part", starts=[1], ends=[3], axes=[2]),
        node("Pad", "part", "padded", pads=[0, 0, 0, 1, 0, 0, 0, 0], value=0.5),
        upsample,
        node("Softmax", "large", "soft", axis=1),  # over all axes from 1 on
        node("Squeeze", "soft", "y", axes=[0]),
    ]
    x = sample("image", 1, 2, 4, 4)
    part = np.clip(x * sample("gain", 2, 1, 1), -1, 1.5)[0, :, 1:3]
    padded = np.pad(part, [(0, 0), (0, 0), (1, 0)], constant_values=0.5)
    powers = np.exp(padded.repeat(2, 1).repeat(2, 2).astype(np.float64))
    y = (powers / powers.sum()).astype(np.float32)
    inputs = [value("x", *x.shape), *(value(w.name, *w.dims) for w in weights)]
    outputs = [value("y", *y.shape)]
    result = model(nodes, inputs, outputs, weights, opset=opset, ir_version=3)
    return positional_case(result, [([x], [y])])


def opset_7(_rng) -> Case:
    """Opset 7, IR 3: weights double as inputs; Clip, Slice, Pad use attributes."""
    return old_opset(7)


def opset_9(_rng) -> Case:
    """Opset 9, IR 3: as opset_7, but Upsample takes its scales as an input."""
    return old_opset(9)


def stale_value_info(_rng) -> Case:
    """value_info keeps an old batch size, a wrong rank and a deleted tensor."""
    result = dense()
    stale = [value("h", 1, 16), value("s", 1, 16, 1, 1), value("deleted", 7)]
    result.graph.value_info.extend(stale)
    return dense_case(result)


def unused_inputs(_rng) -> Case:
    """One input and one weight feed nothing; another input feeds only a dead node."""
    result = dense()
    result.graph.input.insert(0, value("ignored", 2))
    result.graph.input.append(value("mask", 5))
    result.graph.node.append(node("Neg", "mask", "dead"))
    result.graph.initializer.append(from_array(B, "spare"))
    return positional_case(result, [([sample("ignored", 2), X, sample("mask", 5)], [Y])])


def long_chain(_rng) -> Case:
    """20,000 nodes in a row: punishes recursive and quadratic graph passes."""
    count, step = 20_000, np.array([1, 2, -3, 5], np.float32) / 64
    x = y = sample("chain", 4)
    nodes = []
    for i in range(0, count, 2):
        nodes.append(node("Add", f"t{i} step", f"t{i + 1}"))
        nodes.append(node("Abs", f"t{i + 1}", f"t{i + 2}"))
        y = np.abs(y + step)  # exact in float32
    weights = [from_array(step, "step")]
    result = model(nodes, [value("t0", 4)], [value(f"t{count}", 4)], weights)
    return positional_case(result, [([x], [y])])


CASES = [
    unsorted_nodes,
    unnamed_nodes,
    odd_names,
    typed_fields,
    external_unaligned,
    external_symlink,
    minus_one_dims,
    opset_7,
    opset_9,
    stale_value_info,
    unused_inputs,
    long_chain,
]
