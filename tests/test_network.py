"""tensorkiln.Network: making a model in code, and changing one that was read."""

from dataclasses import replace

import ml_dtypes
import numpy as np
import onnx
import pytest

import tensorkiln
from support import Random, assert_close, f32, i64, parse, run_onnxruntime
from tensorkiln import Error, Network, Node, TensorInfo

RANDOM = Random(0)
X, W = RANDOM.floats(2, 3, 8, 8), RANDOM.conv(4, 3, 3, 3)
MODEL = parse(
    17,
    """(float[batch, 3, 8, 8] x) => (float[batch, 4] y) {
        c = Conv <pads = [1, 1, 1, 1]> (x, w)
        r = LeakyRelu <alpha = 0.25> (c)
        y = ReduceMean <axes = [2, 3], keepdims = 0> (r)
    }""",
    w=W,
)
WANT = run_onnxruntime(MODEL, {"x": X})["y"]
BRANCHING = """(bool c, float[2] x) => (float[2] y) {
    y = If (c) <then_branch = a () => (float[2] t) { t = Neg(x) }, else_branch = b () => (float[2] e) { e = Abs(x) }>
}"""


def run(network, target="cpu", **inputs):
    return tensorkiln.build(network, target=target).run(inputs)


def test_a_network_equals_its_file(target, tmp_path):
    network = Network(opset=17)
    x = network.add_input("x", np.float32, ["batch", 3, 8, 8])
    y = network.add("Conv", x, network.set_constant("w", W), pads=[1, 1, 1, 1])
    y = network.add("LeakyRelu", y, alpha=0.25, name="leaky")
    network.mark_output(network.add("ReduceMean", y, axes=[2, 3], keepdims=False, output="y"))
    rules = {"layer_precisions": {"leaky": "fp32"}, "precision_constraints": "obey"}
    engine = tensorkiln.build(network, target=target, dims={"batch": (1, 2, 4)}, **rules)
    del network
    engine.save(tmp_path / "a.kiln")
    assert_close(tensorkiln.load((tmp_path / "a.kiln").read_bytes()).run({"x": X})["y"], WANT)
    assert_close(engine.refit({"w": 2 * W}).run({"x": X})["y"], 2 * WANT)


def test_a_node_that_lists_no_outputs_changes_nothing():
    network, results = Network.read(MODEL), []
    calibration = tensorkiln.calibrate(MODEL, [{"x": X}], quantize="int8")
    for _ in range(2):
        engine = tensorkiln.build(network, target="cpu", quantize="int8", calibration=calibration)
        results.append(engine.run({"x": X})["y"])
        network.append(Node("Conv", ["x", "w"], []))
    np.testing.assert_array_equal(*results)


def test_a_file_can_be_walked(tmp_path):
    onnx.save(
        onnx.ModelProto.FromString(MODEL.SerializeToString()),
        tmp_path / "m.onnx",
        save_as_external_data=True,
        size_threshold=0,
    )
    network = Network.read(tmp_path / "m.onnx")
    assert (network.opset, network.inputs, network.outputs, network.constants) == (17, ["x"], ["y"], ["w"])
    assert network.input(0) == (np.float32, ("batch", 3, 8, 8))
    assert network.nodes[1:] == [
        Node("LeakyRelu", ("c",), ("r",), {"alpha": 0.25}, "LeakyRelu_1"),
        Node("ReduceMean", ("r",), ("y",), {"axes": [2, 3], "keepdims": 0}, "ReduceMean_2"),
    ]
    assert network.type_of("c") == TensorInfo(np.dtype(np.float32), (-1, 4, 8, 8))
    np.testing.assert_array_equal(network.constant("w"), W)


def test_a_file_can_be_changed_at_both_ends():
    network = Network.read(MODEL)
    original = network.copy()
    network.rename("x", "scaled")
    network.set_input(0, "pixels", np.uint8, [2, 3, 8, 8])
    network.add("Cast", "pixels", to=onnx.TensorProto.FLOAT, output="scaled")
    network.unmark_output("y")
    network.mark_output(network.add("ArgMax", "y", axis=1, keepdims=0, output="label"))
    network.mark_output("r")
    network.mark_output("r")
    network.replace(1, replace(network.node(1), attributes={"alpha": 1.0}))
    assert network.type_of("label") == TensorInfo(np.dtype(np.int64), (2,))
    outputs = run(network, pixels=RANDOM.randint(0, 255, X.shape).astype(np.uint8))
    assert list(outputs) == ["label", "r"]
    assert outputs["r"].min() < -100
    assert_close(outputs["label"], outputs["r"].mean((2, 3)).argmax(1))
    assert_close(run(original, x=X)["y"], WANT)


def test_a_type_follows_its_tensor_to_a_new_name():
    network = Network.read(MODEL)
    before = network.type_of("c")
    network.rename("c", "d")
    assert network.type_of("d") == before
    with pytest.raises(Error, match="no tensor 'c'"):
        network.type_of("c")


def test_an_unsupported_node_can_be_replaced():
    model = onnx.ModelProto.FromString(MODEL.SerializeToString())
    model.graph.node[1].op_type = "Strange"
    network = Network.read(model)
    with pytest.raises(Error, match="unsupported operator: Strange"):
        network.check()
    assert network.type_of("c").shape == (-1, 4, 8, 8)
    network.remove(1)
    network.add("LeakyRelu", "c", alpha=0.25, output="r")
    assert_close(run(network, x=X)["y"], WANT)


def test_subgraphs_are_renamed_into_kept_and_made():
    network = Network.read(parse(17, BRANCHING))
    network.rename("x", "data")
    branch = Network(17)
    branch.mark_output(branch.add("Mul", "data", branch.set_constant("ten", f32(10))))
    assert network.node(0).attributes == {"then_branch": None, "else_branch": None}
    network.replace(0, replace(network.node(0), attributes={"then_branch": None, "else_branch": branch}))
    del branch
    assert run(network, c=True, data=[1, -2])["y"].tolist() == [-1, 2]
    assert run(network, c=False, data=[1, -2])["y"].tolist() == [10, -20]
    with pytest.raises(Error, match="another opset"):
        network.add("If", "c", then_branch=Network(18))


def test_attributes_and_constants_come_back():
    values = {"f": 0.5, "i": -3, "s": "é", "fs": [1.0, 2.5], "is": [], "ss": ["a", ""]}
    tensor = np.arange(6).astype(ml_dtypes.bfloat16).reshape(2, 3).T
    network = Network()
    network.append(Node("Any", ["", "a"], ["b", "c"], {**values, "t": tensor}, "n", "some.domain"))
    node = network.node(0)
    np.testing.assert_array_equal(node.attributes.pop("t"), tensor, strict=True)
    assert node == Node("Any", ("", "a"), ("b", "c"), values, "n", "some.domain")
    for value in (f32(1), np.zeros((0, 2), np.int8), tensor):
        np.testing.assert_array_equal(network.constant(network.set_constant("k", value)), value, strict=True)
    assert network.constants == ["k"]


def test_inputs_that_decide_shapes_or_ranks():
    network = Network()
    x, size, axes = (network.add_input(*port) for port in [("x", "f4", [6]), ("size", "i8", [2]), ("axes", "i8", [1])])
    y = network.add("Reshape", x, size)
    assert [network.decides_shapes(name) for name in (x, size, axes)] == [False, True, False]
    z = network.add("Unsqueeze", y, axes)
    assert (network.type_of(y).shape, network.type_of(z).shape) == ((-1, -1), None)
    network.mark_output(z)
    assert run(network, x=f32(range(6)), size=i64([2, 3]), axes=i64([1]))[z].shape == (2, 1, 3)


def answer(network, name):
    try:
        return network.type_of(name), network.decides_shapes(name)
    except Error as error:
        return str(error)


@pytest.mark.parametrize(
    "change",
    [
        lambda n: n.add("Concat", "r", n.set_constant("k", f32(np.ones((2, 4)))), axis=0, output="z"),
        lambda n: n.add("MatMul", "r", "other", output="z"),
        lambda n: n.add("Concat", "r", n.set_constant("k", f32(np.ones((3, 1)))), axis=1, output="z"),
        lambda n: n.add("Reshape", "r", "size", output="z"),
        lambda n: n.add("ReduceSum", "r", "size", keepdims=0, output="z"),
        lambda n: n.add("SequenceConstruct", "r", output="z"),
        lambda n: n.append(Node("Gelu", ["r"], ["z"], domain="com.microsoft")),
        lambda n: [n.add("Neg", "later", output="z"), n.add("Abs", "r", output="later")],
        lambda n: n.add("Clip", "r", "nothing", output="z"),
        lambda n: n.add("Transpose", "x", output="r"),
        lambda n: n.add("Softmax", "r", axis=2, output="z"),
        lambda n: n.add("Unknown", "r", output="z"),
        lambda n: n.set_constant("r", f32(1)),
        lambda n: n.set_constant("w", f32(np.ones((5, 1, 4)))),
        lambda n: n.set_input(0, "x", "f4", [7, 4]),
        lambda n: n.replace(0, Node("Transpose", ["x"], ["r"])),
        lambda n: [n.remove(0), n.add("Shape", "x", output="r")],
        lambda n: [n.rename("r", "z"), n.add("Transpose", "z", output="r")],
    ],
)
def test_types_after_a_change_are_those_of_a_fresh_copy(change):
    """A network goes on from its last lowering where it can, and a copy has none."""
    network = Network()
    for port in [("x", "f4", ["n", 4]), ("other", "f4", ["k", "m"]), ("size", "i8", [2])]:
        network.add_input(*port)
    network.add("Add", "x", network.set_constant("w", f32(range(4))), output="r")
    network.add("Neg", "other", output="s")
    assert network.type_of("r").shape == (-1, 4)
    change(network)
    fresh = network.copy()
    for name in ("r", "s", "z", "x", "size"):
        assert answer(network, name) == answer(fresh, name)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda n: n.unmark_output("y"), "has no outputs"),
        (lambda n: n.mark_output("nothing"), "output 'nothing', which is not defined"),
        (lambda n: n.remove(0), "reads 'c', which is not defined"),
        (lambda n: n.add("Relu", "x", output="c"), "'c' is defined twice"),
        (lambda n: n.replace(0, Node("Relu", ["y"], ["c"])), "has a cycle"),
        (lambda n: n.add("Softmax", "y", axis=2, name="soft"), "node 'soft' .Softmax.: axis 2"),
        (lambda n: n.rename("c", "r"), "which is in use"),
        (lambda n: n.rename("nothing", "z"), "no tensor 'nothing'"),
        (lambda n: n.type_of("nothing"), "no tensor 'nothing'"),
        (lambda n: n.constant("c"), "not a constant"),
        (lambda n: n.add_input("z", "f4", [-2]), "length -2"),
        (lambda n: n.add_input("z", str, [1]), "which TensorKiln lacks"),
        (lambda n: n.add("Relu", "x", a={}), "attribute 'a' is {}"),
        (lambda n: n.add("Add", "x", f32(1)), "give a list of their names"),
        (lambda n: n.node(3), "there is no node 3"),
    ],
)
def test_mistakes_are_explained(change, message):
    network = Network.read(MODEL)
    with pytest.raises(Error, match=message):
        change(network)
        tensorkiln.build(network, target="cpu")
