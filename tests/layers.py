"""Runs a small model at several sizes from one engine, and compares it with a second opinion."""

import numpy as np
import onnx

import tensorkiln
from formula import formula
from support import Random, assert_close, run_onnxruntime


def draw(random, port, lengths, given):
    """`given` is None, a (low, high) range, the elements, or a function from the named lengths to them."""
    tensor = port.type.tensor_type
    dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
    shape = [lengths[axis.dim_param] if axis.dim_param else axis.dim_value for axis in tensor.shape.dim]
    if callable(given):
        return np.asarray(given(**lengths), dtype)
    if given is not None and not isinstance(given, tuple):
        return np.asarray(given, dtype)
    if dtype.kind == "f":
        return np.asarray(random.between(*given, *shape) if given else random.floats(*shape), dtype)
    low, high = given or (np.iinfo(dtype).min, np.iinfo(dtype).max + 1)
    return random.ints(low, high, *shape).astype(dtype)


def layer(inputs, body, opset=21, **values):
    """A formula in which the inputs whose names start with "w" are weights, and "ms." is ONNX Runtime's domain."""
    model = formula(inputs, body.replace("ms.", "com.microsoft."), opset)
    domains = sorted({node.domain for node in model.graph.node} - {""})
    model.opset_import.extend(onnx.helper.make_opsetid(domain, 1) for domain in domains)
    random = Random(1)
    for port in [port for port in model.graph.input if port.name.startswith("w")]:
        weight = draw(random, port, {}, values.get(port.name))
        model.graph.initializer.append(onnx.numpy_helper.from_array(weight, port.name))
        model.graph.input.remove(port)
    return model


def check(target, inputs, body, sizes, opset=21, oracle=run_onnxruntime, steps=0, **values):
    """Each of `sizes` gives the lengths of the axes named n, m and k. Integers may be off by `steps`."""
    model = layer(inputs, body, opset, **values)
    engine = tensorkiln.build(model, target=target)
    random = Random(0)
    for size in sizes:
        lengths = dict(zip("nmk", size, strict=False))
        feeds = {port.name: draw(random, port, lengths, values.get(port.name)) for port in model.graph.input}
        results = engine.run(feeds)
        for name, want in oracle(model, feeds).items():
            got, label = results[name], f"{name} at {lengths}"
            if steps and want.dtype.kind in "iu":
                assert (got.dtype, got.shape) == (want.dtype, want.shape), label
                np.testing.assert_allclose(got.astype(np.int64), want.astype(np.int64), 0, steps, err_msg=label)
            else:
                assert_close(got, want, label=label)
