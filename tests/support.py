"""What tests share: small models from text, seeded data, second opinions and the rule for comparing outputs."""

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

FP32_TOLERANCE = 1e-4
FP16_TOLERANCE = 1e-2


def parse_unnamed(*arguments, **weights):
    """The nodes have no names, so each goes by that of its first output."""
    model = parse(*arguments, **weights)
    for node in model.graph.node:
        node.name = ""
    return model


def f32(value):
    return np.asarray(value, np.float32)


def i64(value):
    return np.asarray(value, np.int64)


class Random(np.random.RandomState):
    """RandomState's stream is frozen, so the data survives NumPy upgrades."""

    def floats(self, *shape, scale=1.0):
        return f32(self.standard_normal(shape) * scale)

    def between(self, low, high, *shape):
        return f32(self.uniform(low, high, shape))

    def ints(self, low, high, *shape):
        return self.randint(low, high, shape, dtype=np.int64)

    def dense(self, inputs, outputs):
        return self.floats(inputs, outputs, scale=inputs**-0.5)

    def conv(self, *shape):
        return self.floats(*shape, scale=np.prod(shape[1:]) ** -0.5)


def parse(opset, text, **initializers):
    """A model from a graph in ONNX's text syntax, such as "(float[N] x) => (float[N] y) { y = Add(x, w) }".

    Nodes are named after their operator and place: Add_0.
    """
    ir_version = max(4, helper.find_min_ir_version_for([helper.make_opsetid("", opset)]))
    model = onnx.parser.parse_model(f'<ir_version: {ir_version}, opset_import: ["" : {opset}]> main {text}')
    model.graph.initializer.extend(numpy_helper.from_array(value, name) for name, value in initializers.items())
    for index, node in enumerate(model.graph.node):
        node.name = f"{node.op_type}_{index}"
    return model


def parse_nodes(inputs, nodes, constants):
    """A model with those of the constants that it names. Its outputs are y, and z where there is one."""
    model = parse(17, f"({inputs}) => (float y) {{ {nodes} }}", **{k: v for k, v in constants.items() if k in nodes})
    made = {name for node in model.graph.node for name in node.output}
    del model.graph.output[:]
    model.graph.output.extend(onnx.helper.make_empty_tensor_value_info(name) for name in "yz" if name in made)
    return model


def _by_name(model, outputs):
    return {port.name: output for port, output in zip(model.graph.output, outputs, strict=True)}


def run_onnxruntime(model, inputs):
    """Outputs by name. Graph optimizations are off: they have bugs of their own."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    return _by_name(model, session.run(None, inputs))


def run_reference(model, inputs):
    """Outputs by name, from `onnx.reference`."""
    with np.errstate(all="ignore"):
        return _by_name(model, map(np.asarray, ReferenceEvaluator(model).run(None, inputs)))


def assert_close(got, want, tolerance=FP32_TOLERANCE, label="the output"):
    """Shapes, types, integers, infinities and NaNs must be equal, and other floats within a relative L2 error."""
    got, want = np.asarray(got), np.asarray(want)
    assert (got.dtype, got.shape) == (want.dtype, want.shape), label
    if "float" not in want.dtype.name:
        np.testing.assert_array_equal(got, want, label)
        return
    got, want = got.astype(np.float64), want.astype(np.float64)
    finite = np.isfinite(want)
    np.testing.assert_array_equal(got[~finite], want[~finite], label)
    error, size = np.linalg.norm(got[finite] - want[finite]), np.linalg.norm(want[finite])
    assert error <= tolerance * size, f"{label} has relative error {error / (size or 1):.2g}, above {tolerance}"


def assert_outputs_close(got, want, tolerance=FP32_TOLERANCE):
    assert list(got) == list(want)
    for name in want:
        assert_close(got[name], want[name], tolerance, f"output {name!r}")
