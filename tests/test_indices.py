"""An index out of range fails the run, names its node, and leaves the context usable.

The farthest indices would fault if a kernel followed them, and 2^32 would pass for 0 if one cut it to 32 bits.
"""

from typing import NamedTuple

import numpy as np
import onnx
import pytest

import tensorkiln
from support import Random, assert_outputs_close, f32, i64, parse, run_onnxruntime, run_reference

LENGTH = 6
FAR = [2**31, 2**32, 2**40, 2**63 - 1, -(2**32), -(2**40), -(2**63)]


class Case(NamedTuple):
    """`i` indexes an axis of LENGTH elements. Each other input is a float tensor of the shape in `floats`."""

    body: str
    indices: list
    floats: dict[str, tuple]
    least: int = -LENGTH
    opset: int = 18
    weights: dict | None = None

    def model(self, index_type="int64", constant=None):
        ports = [f"float[{','.join(map(str, shape))}] {name}" for name, shape in self.floats.items()]
        weights = dict(self.weights or {})
        if constant is None:
            ports.append(f"{index_type}[{','.join(map(str, np.shape(self.indices)))}] i")
        else:
            weights["i"] = constant
        return parse(self.opset, f"({', '.join(ports)}) => (float[] y) {{ {self.body} }}", **weights)

    def inputs(self):
        return {name: Random(len(name)).floats(*shape) for name, shape in self.floats.items()}

    def spoiled(self, index):
        indices = i64(self.indices)
        indices.flat[-1] = index
        return indices


ROWS, COLUMNS, FEW = {"x": (LENGTH, 40)}, {"x": (2, LENGTH)}, [5, 0, 3]
PAIRS = [[1, 5], [0, 2]]
CASES = {
    "rows": Case("y = Gather(x, i)", FEW, ROWS),
    "columns": Case("y = Gather<axis=1>(x, i)", FEW, COLUMNS),
    "scalar": Case("y = Gather(x, i)", 2, ROWS),
    "embedding": Case("e = Gather(w, i) y = Add(e, x)", FEW, {"x": (40,)}, weights={"w": Random(0).floats(LENGTH, 40)}),
    "uniform_data": Case("e = Gather(w, i) y = Add(e, x)", FEW, {"x": (3,)}, weights={"w": f32([1] * LENGTH)}),
    "before_a_sum": Case("e = Gather(x, i) y = ReduceSum(e)", FEW, ROWS),
    "before_a_norm": Case("e = Gather(x, i) y = LayerNormalization(e, gain)", FEW, ROWS | {"gain": (40,)}),
    "before_a_product": Case("e = Gather(x, i) y = MatMul(e, right)", FEW, ROWS | {"right": (40, 8)}),
    "after_a_product": Case("p = MatMul(x, right) y = Gather(p, i)", FEW, ROWS | {"right": (40, 8)}),
    "in_an_epilogue": Case(
        "e = Gather(x, i) p = MatMul(left, right) y = Add(p, e)", FEW, ROWS | {"left": (3, 8), "right": (8, 40)}
    ),
    "elements": Case("y = GatherElements<axis=1>(x, i)", PAIRS, COLUMNS),
    "tuples": Case("y = GatherND(x, i)", PAIRS, COLUMNS),
    "batched_tuples": Case("y = GatherND<batch_dims=1>(x, i)", [[4], [1]], COLUMNS),
    "scatter_elements": Case("y = ScatterElements<axis=1>(x, i, new)", PAIRS, COLUMNS | {"new": (2, 2)}),
    "scatter_sum": Case('y = ScatterElements<axis=1, reduction="add">(x, i, new)', PAIRS, COLUMNS | {"new": (2, 2)}),
    "scatter_tuples": Case("y = ScatterND(x, i, new)", PAIRS, COLUMNS | {"new": (2,)}),
    "scatter_rows": Case("y = ScatterND(x, i, new)", [[4], [1]], ROWS | {"new": (2, 40)}),
    "cache": Case("y = TensorScatter(x, new, i)", [5, 1], {"x": (2, LENGTH, 4), "new": (2, 1, 4)}, 0, 24),
    "unpool": Case("y = MaxUnpool<kernel_shape=[2], strides=[2]>(x, i)", [[[1, 2, 5]]], {"x": (1, 1, 3)}, 0),
    "regions": Case(
        "y = RoiAlign(x, boxes, i)", FEW, {"x": (LENGTH, 2, 4, 4)}, weights={"boxes": f32([[0, 0, 2, 3]] * 3)}
    ),
    "loss": Case("y = NegativeLogLikelihoodLoss(x, i)", [5, 0], COLUMNS),
    "rotary": Case(
        "y = RotaryEmbedding(x, cosines, sine, i)",
        [FEW],
        {"x": (1, 2, 3, 8), "cosines": (LENGTH, 4), "sine": (LENGTH, 4)},
        opset=23,
    ),
}


def indexing_node(model):
    node = next(node for node in model.graph.node if "i" in node.input)
    return rf"node '{node.name}' \({node.op_type}\)"


@pytest.mark.parametrize("name", CASES)
def test_an_index_out_of_range_fails_only_its_own_run(name, target):
    case = CASES[name]
    model, good = case.model(), case.inputs() | {"i": i64(case.indices)}
    expected = (run_onnxruntime if case.opset == 18 else run_reference)(model, good)
    context = tensorkiln.build(model, target=target).context()
    for index in [LENGTH, case.least - 1, *FAR]:
        with pytest.raises(tensorkiln.Error, match=f"{indexing_node(model)}.*index out of range"):
            context.run(good | {"i": case.spoiled(index)})
        assert_outputs_close(context.run(good), expected)


@pytest.mark.parametrize("name", CASES)
def test_a_constant_index_out_of_range_is_reported_too(name, target):
    case = CASES[name]
    for index in (LENGTH, case.least - 1, -(2**63)):
        model = case.model(constant=case.spoiled(index))
        with pytest.raises(tensorkiln.Error, match=f"{indexing_node(model)}.*index"):
            tensorkiln.build(model, target=target).run(case.inputs())


@pytest.mark.parametrize("options", [{"precision": "fp16"}, {"reference": True}], ids=str)
@pytest.mark.parametrize("name", ["embedding", "in_an_epilogue", "scatter_sum"])
def test_narrow_indices_with_other_kernels(name, options, target):
    case = CASES[name]
    engine = tensorkiln.build(case.model("int32"), target="cpu" if "reference" in options else target, **options)
    for index in (LENGTH, 2**31 - 1, -(2**31)):
        with pytest.raises(tensorkiln.Error, match="index out of range"):
            engine.run(case.inputs() | {"i": case.spoiled(index).astype(np.int32)})


@pytest.mark.parametrize("body", ["y = Gather(x, i)", "y = ScatterElements(x, i, new)"])
def test_the_range_follows_a_dynamic_axis_down_to_nothing(body, target):
    model = parse(18, f"(float[N] x, int64[1] i, float[1] new) => (float[] y) {{ {body} }}")
    context = tensorkiln.build(model, target=target).context()
    for length in (5, 3, 0):
        inputs = {"x": Random(0).floats(length), "i": i64([length - 1]), "new": f32([7])}
        if length:
            assert_outputs_close(context.run(inputs), run_onnxruntime(model, inputs))
        with pytest.raises(tensorkiln.Error, match="out of range"):
            context.run(inputs | {"i": i64([length])})


def test_a_fault_in_an_early_trip_of_a_loop_is_not_lost(target):
    text = """(float[6] x, int64[3] i, int64 trips) => (float[] y) {
        y = Loop(trips, "") <body = body (int64 trip, bool going) => (bool again, float picked) {
            again = Identity(going)
            index = Gather(i, trip)
            picked = Gather(x, index) }> }"""
    engine = tensorkiln.build(parse(18, text), target=target)
    with pytest.raises(tensorkiln.Error, match="index out of range"):
        engine.run({"x": f32(range(6)), "i": i64([2**40, 1, 2]), "trips": i64(3)})


@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_a_wild_coordinate_spoils_no_other_sample(mode, padding, target):
    """Any coordinate is valid, so there is nothing to report."""
    body = f'y = GridSample<mode="{mode}", padding_mode="{padding}">(x, grid)'
    model = parse(20, f"(float[1,2,4,5] x, float[1,2,6,2] grid) => (float[] y) {{ {body} }}")
    inputs = {"x": Random(0).floats(1, 2, 4, 5), "grid": Random(1).between(-1, 1, 1, 2, 6, 2)}
    engine = tensorkiln.build(model, target=target)
    expected = engine.run(inputs)["y"][:, :, 0]
    inputs["grid"][0, 1] = f32([np.nan, np.inf, -np.inf, 3e38, -1e19, 2**31])[:, None]
    np.testing.assert_array_equal(engine.run(inputs)["y"][:, :, 0], expected)


def test_the_command_reports_it_and_writes_nothing(kiln, target, tmp_path):
    onnx.save(CASES["rows"].model(), tmp_path / "model.onnx")
    np.save(tmp_path / "i.npy", CASES["rows"].spoiled(LENGTH))
    flags = ["--random", f"--input=i={tmp_path / 'i.npy'}", f"--outputs={tmp_path / 'out'}", f"--target={target}"]
    assert "index out of range" in kiln("run", tmp_path / "model.onnx", *flags, status=1).stderr
    assert not (tmp_path / "out").exists()
