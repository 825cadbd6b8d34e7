"""Models put together field by field, for files that ONNX's text syntax cannot spell."""

import hashlib
from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import ModelProto, NodeProto, TensorProto, ValueInfoProto, helper
from onnx.numpy_helper import from_array


def sample(label: str, *shape: int) -> np.ndarray:
    """Return multiples of 1/64 in [-2, 2) that depend only on the arguments."""
    digest = hashlib.shake_128(label.encode()).digest(int(np.prod(shape)))
    return (np.frombuffer(digest, np.int8).astype(np.float32) / 64).reshape(shape)


def value(name: str, *shape: int) -> ValueInfoProto:
    return helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)


def node(op: str, inputs: str, output: str, **attributes: Any) -> NodeProto:
    """Make a node named after its output; `inputs` is separated by spaces."""
    return helper.make_node(op, inputs.split(), [output], f"n_{output}", **attributes)


def model(
    nodes: Sequence[NodeProto],
    inputs: Sequence[ValueInfoProto],
    outputs: Sequence[ValueInfoProto],
    weights: Sequence[TensorProto] = (),
    *,
    opset: int = 17,
    ir_version: int = 8,
) -> ModelProto:
    return helper.make_model(
        helper.make_graph(nodes, "main", inputs, outputs, weights),
        ir_version=ir_version,
        opset_imports=[helper.make_opsetid("", opset)],
        producer_name="tensorkiln-cases",
    )


def external(name: str, array: np.ndarray, location: str, offset: int = 0) -> TensorProto:
    tensor = TensorProto(name=name, data_type=TensorProto.FLOAT, dims=array.shape)
    tensor.data_location = TensorProto.EXTERNAL
    entries = {"location": location, "offset": offset, "length": array.nbytes}
    for key, text in entries.items():
        tensor.external_data.add(key=key, value=str(text))
    return tensor


X, W, B = sample("x", 3, 32), sample("w", 32, 16), sample("b", 16)
Y = np.maximum(X @ W + B, 0)


def dense(w: TensorProto | None = None, b: TensorProto | None = None) -> ModelProto:
    """Return the sound model that most cases alter: Y = relu(X @ W + B)."""
    return model(
        [node("MatMul", "x w", "h"), node("Add", "h b", "s"), node("Relu", "s", "y")],
        [value("x", *X.shape)],
        [value("y", *Y.shape)],
        [
            from_array(W, "w") if w is None else w,
            from_array(B, "b") if b is None else b,
        ],
    )
