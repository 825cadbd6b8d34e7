"""The execution provider in the real ONNX Runtime, against its CPU provider. Every test says which nodes are whose."""

import concurrent.futures
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest

from support import Random, f32, i64, parse
from tensorkiln.onnxruntime import PROVIDER, session

random = Random(0)


class Session:
    def __init__(self, model, target="cpu", verbose=False, **options):
        base = onnxruntime.SessionOptions()
        base.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
        base.log_severity_level = 1 if verbose else 2
        self.ours = session(model.SerializeToString(), base, target=target, **options)
        self.theirs = onnxruntime.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])
        parts = self.ours.get_provider_graph_assignment_info()
        parts = [(part.ep_name, sorted(node.op_type for node in part.get_nodes())) for part in parts]
        self.regions = sorted(types for owner, types in parts if owner == PROVIDER)
        self.left = sorted(name for owner, types in parts if owner != PROVIDER for name in types)

    def check(self, tolerance=1e-5, **inputs):
        results = self.ours.run(None, inputs)
        for result, expected in zip(results, self.theirs.run(None, inputs), strict=True):
            np.testing.assert_allclose(result, expected, rtol=tolerance, atol=tolerance, strict=True)
        return results


def dense():
    text = "(float[N,64] x) => (float[N,32] y) { p = MatMul(x, w)  y = Tanh(p) }"
    return parse(17, text, w=Random(1).dense(64, 32))


def with_strings():
    text = """(float[N,4] x) => (float[N,4] y) {
        scaled = Mul(x, ten)  n = Cast<to=7>(scaled)  side = Sin(x)
        text = Cast<to=8>(n)  longer = StringConcat(text, text)  back = Cast<to=1>(longer)
        root = Sqrt(back)  y = Add(root, side) }"""
    return parse(20, text, ten=f32(10))


def test_a_convolutional_network_runs_whole(target):
    model = onnx.load(Path(__file__).parents[2] / "examples/digits/digits.onnx")
    s = Session(model, target)
    assert len(s.regions) == 1 and "Conv" in s.regions[0] and not s.left
    (port,) = s.ours.get_inputs()
    for batch in (1, 5):
        s.check(1e-4, **{port.name: random.between(0, 1, batch, *port.shape[1:])})


def test_a_string_operator_in_the_middle_splits_the_model(target, capfd):
    s = Session(with_strings(), target, verbose=True)
    assert s.left == ["Cast", "Cast", "StringConcat"] and len(s.regions) == 2
    assert sorted(name for region in s.regions for name in region) == ["Add", "Cast", "Mul", "Sin", "Sqrt"]
    assert "node 'StringConcat_4' (StringConcat) is left out: 'text' holds strings" in capfd.readouterr().err
    for batch in (3, 0, 1):
        s.check(x=random.between(0, 9, batch, 4))


def test_deny_and_min_size():
    model = parse(17, "(float[3] x) => (float[3] y) { a = Sin(x)  b = Cos(a)  c = Exp(b)  y = Abs(c) }")
    s = Session(model, deny=["Ex*"], min_size=2)
    assert (s.regions, s.left) == ([["Cos", "Sin"]], ["Abs", "Exp"])
    s.check(x=random.floats(3))


def test_attributes_of_every_kind_and_inputs_left_out(target):
    text = """(float[T,1,3] x) => (float[1,1,4] h, float[T,1,3] y, float[T,1,5] z) {
        , h = RNN<hidden_size=4, activations=["LeakyRelu"], activation_alpha=[0.3]>(x, w, r)
        shape = Shape(x)  fill = ConstantOfShape<value=float[1] {2.5}>(shape)  c = Clip(x, , one)  e = Elu<alpha=0.5>(c)
        y = Add(e, fill)  z = Pad<mode="edge">(x, pads) }""".replace(", h =", '"", h =')
    weights = {"w": random.floats(1, 4, 3), "r": random.floats(1, 4, 4), "one": f32(1), "pads": i64([0, 0, 1] * 2)}
    s = Session(parse(17, text, **weights), target)
    assert len(s.regions) == 1 and not s.left
    s.check(x=random.floats(5, 1, 3))


def test_sizes_and_ranks_that_only_a_run_can_tell(target):
    text = """(float[N] x, int64[K] shape) => (int64[?,?] y) {
        r = Reshape(x, shape)  s = Sin(r)  p = Relu(s)  y = NonZero(p) }"""
    s = Session(parse(17, text), target, deny="Sin")
    assert (s.regions, s.left) == ([["NonZero", "Relu"], ["Reshape"]], ["Sin"])
    s.check(x=random.floats(12), shape=i64([3, 4]))
    s.check(x=random.floats(8), shape=i64([2, 2, 2]))
    s.check(x=f32([0]), shape=i64([1]))


def test_the_bodies_of_control_flow_run_in_engines():
    text = """(float[3] x, bool c) => (float[3] y) { a = Sin(x)
        b = If<then_branch = t () => (float[3] p) { p = Mul(a, w) },
               else_branch = e () => (float[3] q) { q = Exp(a) }>(c)
        y = Add(a, b) }"""
    s = Session(parse(17, text, w=random.floats(3)))
    assert (s.regions, s.left) == ([["Add"], ["Exp"], ["Mul"], ["Sin"]], ["If"])
    for condition in (True, False):
        s.check(x=random.floats(3), c=np.array(condition))


def test_packed_weights_and_one_that_the_caller_overrides():
    text = "(float[3,5] x, float[1] b) => (float[3,5] y) { w = DequantizeLinear(q, s)  p = Mul(x, w)  y = Add(p, b) }"
    s = Session(parse(21, text, q=random.ints(-8, 8, 3, 5).astype(ml_dtypes.int4), s=f32(0.5), b=f32([1])))
    assert s.regions == [["Add", "DequantizeLinear", "Mul"]]
    s.check(x=random.floats(3, 5))
    s.check(x=random.floats(3, 5), b=f32([7]))


def test_precision(target):
    x = random.floats(8, 64)
    exact, rounded = Session(dense(), target).check(x=x), Session(dense(), target, precision="bf16").check(3e-2, x=x)
    assert np.abs(exact[0] - rounded[0]).max() > 1e-4


@pytest.mark.parametrize(
    "profile",
    [{"dims": {"N": (1, 2, 4)}}, {"min_shapes": {"x": (1, 64)}, "opt_shapes": "x:2x64", "max_shapes": {"x": (4, 64)}}],
)
def test_a_profile_bounds_the_shapes(profile):
    s = Session(dense(), **profile)
    with pytest.raises(Exception, match="profile"):
        s.check(x=random.floats(5, 64))
    s.check(x=random.floats(4, 64))


def test_a_region_that_the_profile_does_not_reach_takes_every_shape(capfd):
    s = Session(with_strings(), opt_shapes={"x": (2, 4)})
    assert len(s.regions) == 2 and "the profile does not settle" in capfd.readouterr().err
    s.check(x=random.between(0, 9, 2, 4))


def test_the_engine_cache(tmp_path, target, capfd):
    for said in ("added the engine to", "found the engine in"):
        Session(with_strings(), target, verbose=True, engine_cache=tmp_path).check(x=random.between(0, 9, 2, 4))
        assert capfd.readouterr().err.count(said) == 2


def test_threads_share_a_session(target):
    s = Session(dense(), target)
    assert s.regions and not s.left
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda x: s.check(x=x), [random.floats(1 + i % 7, 64) for i in range(64)]))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"precison": "fp16"}, "no option 'precison'; use one of target,"),
        ({"precision": "half"}, "use one of fp32,fp16,bf16"),
        ({"threads": "many"}, "threads has 'many'; give a whole number"),
        ({"optimization_level": 9}, "use 0 to 5"),
        ({"min_size": 0}, "give 1 or more"),
        ({"dims": "N=1:2"}, "write it as in batch=1:4:8"),
        ({"dims": "N=4:2:1"}, "min <= opt <= max"),
        ({"dims": {"batch": 1}}, "names 'batch', but the model has no such axis"),
        ({"opt_shapes": {"z": (1, 64)}}, "names 'z', but the model has no such input"),
    ],
)
def test_a_wrong_option_is_an_error(options, message):
    with pytest.raises(Exception, match=message):
        Session(dense(), **options)
