"""What the tests of precision, layer rules and the accuracy guard share."""

import copy
import json

import numpy as np
from onnx import TensorProto, helper, numpy_helper

import tensorkiln

# An engine that rounds everything.
NAIVE = {"layer_precisions": {"*": "fp16"}, "precision_constraints": "obey"}


def build(model, target, precision="fp16", **options):
    return tensorkiln.build(model, target=target, precision=precision, optimization_level=0, **options)


def groups(engine):
    return json.loads(engine.describe("json"))["groups"]


def products(engine):
    return [group for group in groups(engine) if group["operation"].startswith(("conv", "matmul", "attention"))]


def relative_error(got, want):
    error = np.linalg.norm(got.astype(np.float64) - want) / np.linalg.norm(want.astype(np.float64))
    return error if np.isfinite(error) else np.inf


def half_model(model, dtype=np.float16):
    """A copy with every float32 input, output and weight in 16 bits."""
    model = copy.deepcopy(model)
    for port in (*model.graph.input, *model.graph.output):
        if port.type.tensor_type.elem_type == TensorProto.FLOAT:
            port.type.tensor_type.elem_type = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    for weight in model.graph.initializer:
        if weight.data_type == TensorProto.FLOAT:
            weight.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(weight).astype(dtype), weight.name))
    return model
