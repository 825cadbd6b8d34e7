"""Each rewrite and each decision of the planner, with a case where it applies and a near miss where it must not.

A case is a model, and the kernels that it must become. Its results are checked against ONNX Runtime too.
"""

import json

import numpy as np
import pytest

import tensorkiln
from support import Random, assert_close, assert_outputs_close, f32, i64, parse, parse_nodes, run_onnxruntime

random = Random(0)
CONSTANTS = {
    **{name: f32(value) for name, value in {"zero": 0, "one": 1, "two": 2, "three": 3, "half": 0.5}.items()},
    **{name: f32(value) for name, value in {"root2": 2**0.5, "epsilon": 1e-5, "never": -np.inf}.items()},
    **{"cubic": f32(0.044715), "slope": f32((2 / np.pi) ** 0.5)},
    **{f"i{n}": i64([n]) for n in range(9)},
    **{f"s{n}": i64(n) for n in range(2)},
    "dense": random.dense(8, 8),
    "bias": random.floats(8),
    "filters": random.conv(8, 8, 3, 3),
    "by_channel": random.floats(8, 1, 1),
    "by_column": random.floats(6),
    "variance": random.between(0.5, 2, 8),
    "heads": i64([0, 2, 4]),
    "flat": i64([0, -1]),
    "rows": i64([3, 0, 2]),
}
MATRIX, IMAGE = "float[N, 8] x", "float[N, 8, 6, 6] x"
QKV = "float[N, 6, 8] q, float[N, 8, 6] k, float[N, 6, 8] v"
CONV = "c = Conv<pads = [1, 1, 1, 1]>(x, filters)"
CENTER = "m = ReduceMean<axes = [1]>(x) d = Sub(x, m)"
SPREAD = "p = Pow(d, two) v = ReduceMean<axes = [{axis}]>(p) e = Add(v, epsilon) s = Sqrt(e)"
POSITIONS = "shape = Shape(x) n = Gather(shape, s0) r = Range(s0, n, s1) p = Unsqueeze(r, i1)"
ERF = "a = Div(x, {}) e = Erf(a) b = Add(e, one) c = Mul(x, b) y = Mul(c, half)"
TANH = """p = Pow(x, three) a = Mul(p, {}) b = Add(x, a) c = Mul(b, slope) t = Tanh(c) d = Add(t, one)
          h = Mul(x, half) y = Mul(h, d)"""

# name: (inputs, nodes, kernels). The outputs are y, and z where there is one.
CASES = {
    "drop-identity": (MATRIX, "a = Add(zero, x) b = Mul(a, one) c = Sub(b, zero) y = Exp(c)", "exp"),
    "drop-identity/zero-first": (MATRIX, "a = Sub(zero, x) y = Exp(a)", "sub+exp"),
    "merge-powers-of-two": (MATRIX, "a = Mul(x, two) b = Div(a, two) y = Exp(b)", "exp"),
    "merge-powers-of-two/three": (MATRIX, "a = Mul(x, three) b = Div(a, three) y = Exp(b)", "mul+div+exp"),
    "merge-casts": (MATRIX, "a = Cast<to = 11>(x) b = Cast<to = 1>(a) y = Exp(b)", "exp"),
    "merge-casts/lossy": (MATRIX, "a = Cast<to = 6>(x) b = Cast<to = 1>(a) y = Exp(b)", "cast+cast+exp"),
    "decide-comparison": (MATRIX, f"{POSITIONS} c = GreaterOrEqual(p, s0) e = Exp(x) y = Where(c, e, x)", "exp"),
    "decide-comparison/first-row-differs": (
        MATRIX,
        f"{POSITIONS} c = Greater(p, s0) e = Exp(x) y = Where(c, e, x)",
        "less exp+select",
    ),
    "view-one-part": (MATRIX, "a = Exp(x) b = Sin(x) c = Concat<axis = 1>(a, b) y = Slice(c, i2, i8, i1)", "exp copy"),
    "view-one-part/both": (
        MATRIX,
        "a = Exp(x) b = Sin(x) c = Concat<axis = 1>(a, b) n = Add(i8, i1) y = Slice(c, i2, n, i1)",
        "exp sin copy",
    ),
    "merge-parts": (MATRIX, "a, b = Split<axis = 1>(x) c = Concat<axis = 1>(a, b) y = MatMul(c, dense)", "matmul"),
    "merge-parts/swapped": (
        MATRIX,
        "a, b = Split<axis = 1>(x) c = Concat<axis = 1>(b, a) y = MatMul(c, dense)",
        "copy copy matmul",
    ),
    "recognise-silu": (MATRIX, "s = Sigmoid(x) y = Mul(s, x)", "silu"),
    "recognise-silu/other-operand": (MATRIX, "n = Neg(x) s = Sigmoid(n) y = Mul(s, x)", "neg+sigmoid+mul"),
    "recognise-gelu": (MATRIX, ERF.format("root2"), "gelu"),
    "recognise-gelu/other-slope": (MATRIX, ERF.format("three"), "div+erf+add+mul+mul"),
    "recognise-gelu-tanh": (MATRIX, TANH.format("cubic"), "gelu_tanh"),
    "recognise-gelu-tanh/other-cubic": (MATRIX, TANH.format("half"), "mul+mul+mul+mul+add+mul+tanh+add+mul"),
    "recognise-norm": (MATRIX, f"{CENTER} {SPREAD.format(axis=1)} y = Div(d, s)", "norm"),
    "recognise-norm-over-dynamic-axis": (
        MATRIX,
        f"d = Identity(x) {SPREAD.format(axis=0)} r = Reciprocal(s) y = Mul(r, d)",
        "norm",
    ),
    "recognise-norm/mean-of-other-axis": (
        MATRIX,
        f"{CENTER} {SPREAD.format(axis=0)} y = Div(d, s)",
        "sum+mul sub+norm",
    ),
    "recognise-norm/other-dividend": (
        MATRIX,
        f"{CENTER} {SPREAD.format(axis=1)} y = Div(x, s)",
        "sum+mul sub+mul+sum+mul+add+sqrt div",
    ),
    "recognise-attention": (
        QKV,
        "s = MatMul(q, k) t = Div(s, three) p = Softmax(t) y = MatMul(p, v)",
        "copy attention",
    ),
    "recognise-attention-with-mask": (
        f"{QKV}, bool[6, 1] mask",
        "s = MatMul(q, k) t = Where(mask, s, never) p = Softmax(t) n = IsNaN(p) g = Where(n, zero, p) y = MatMul(g, v)",
        "select copy attention",
    ),
    "recognise-attention/other-axis": (
        QKV,
        "s = MatMul(q, k) p = Softmax<axis = 1>(s) y = MatMul(p, v)",
        "matmul softmax matmul",
    ),
    "recognise-attention/weights-are-output": (
        QKV,
        "s = MatMul(q, k) z = Softmax(s) y = MatMul(z, v)",
        "matmul softmax matmul",
    ),
    "recognise-attention/mild-mask": (
        f"{QKV}, bool[6] mask",
        "s = MatMul(q, k) t = Where(mask, s, zero) p = Softmax(t) y = MatMul(p, v)",
        "matmul+select softmax matmul",
    ),
    "scale-weights": (IMAGE, f"{CONV} y = Mul(c, by_channel)", "copy conv"),
    "scale-weights/by-column": (IMAGE, f"{CONV} y = Mul(c, by_column)", "copy conv+mul"),
    "scale-weights/conv-is-shared": (IMAGE, f"{CONV} y = Mul(c, by_channel) z = Relu(c)", "copy conv+mul+max"),
    "merge-biases": (IMAGE, f"{CONV} a = Add(c, by_channel) y = Add(a, three)", "copy conv+add"),
    "merge-biases/sum-is-output": (IMAGE, f"{CONV} z = Add(c, by_channel) y = Add(z, three)", "copy conv+add+add"),
    "batch-norm": (IMAGE, f"{CONV} y = BatchNormalization(c, bias, variance, bias, variance)", "copy conv+add"),
    "map-each-part": (
        MATRIX,
        "a = MatMul(x, dense) b = Softmax(x) c = Concat<axis = 1>(a, b) y = Exp(c)",
        "matmul+exp softmax+exp",
    ),
    "map-each-part/whole-is-output": (
        MATRIX,
        "a = MatMul(x, dense) b = Softmax(x) z = Concat<axis = 1>(a, b) y = Exp(z)",
        "matmul softmax exp",
    ),
    "hoist-above-view": (MATRIX, "a = MatMul(x, dense) b = Reshape(a, heads) y = Exp(b)", "matmul+exp"),
    "hoist-above-view/slice": (MATRIX, "a = MatMul(x, dense) b = Slice(a, i1, i4, i1) y = Exp(b)", "matmul exp"),
    "common-values": (MATRIX, "a = MatMul(x, dense) b = MatMul(x, dense) y = Mul(a, b)", "matmul+mul"),
    "common-values/other-axis": (
        MATRIX,
        "a = Softmax<axis = 0>(x) b = Softmax<axis = 1>(x) y = Mul(a, b)",
        "softmax softmax+mul",
    ),
    "dead-values": (MATRIX, "a = MatMul(x, dense) y = Exp(x)", "exp"),
    "constants": (MATRIX, "a = MatMul(dense, dense) b = Tanh(a) y = MatMul(x, b)", "matmul"),
    "epilogue": (IMAGE, f"{CONV} a = Add(c, x) y = Relu(a)", "copy conv+add+max"),
    "prologue": (MATRIX, "a = Exp(x) b = ReduceSum(a, i1) y = Log(b)", "exp+sum+log"),
    "gather-fuses": (MATRIX, "a = Gather<axis = 1>(x, rows) y = Exp(a)", "take+exp"),
    "gather-fuses/data-is-computed": (MATRIX, "a = Exp(x) y = Gather<axis = 1>(a, rows)", "exp take"),
    "transposes-are-free": (MATRIX, "t = Transpose(x) y = MatMul(x, t)", "matmul"),
    "transposes-are-free/rows-must-be-dense": (MATRIX, "t = Transpose(x) y = MatMul(t, x)", "copy matmul"),
    "flatten-chooses-the-layout": (IMAGE, f"{CONV} f = Reshape(c, flat) y = Softmax(f)", "copy conv softmax"),
}


def make_model(inputs, nodes):
    return parse_nodes(inputs, nodes, CONSTANTS)


def make_inputs(engine, batch):
    data = Random(batch)
    arrays = {name: data.floats(*(n if n > 0 else batch for n in info.shape)) for name, info in engine.inputs.items()}
    return {name: array > 0 if name == "mask" else array for name, array in arrays.items()}


def kernels_of(engine):
    return " ".join(group["operation"] for group in json.loads(engine.describe("json"))["groups"])


@pytest.mark.parametrize("name", CASES)
def test_kernels(name):
    inputs, nodes, kernels = CASES[name]
    assert kernels_of(tensorkiln.build(make_model(inputs, nodes), target="cpu", threads=1)) == kernels


@pytest.mark.parametrize("name", CASES)
def test_results(name, target):
    model = make_model(*CASES[name][:2])
    engine = tensorkiln.build(model, target=target)
    for batch in (1, 3):
        inputs = make_inputs(engine, batch)
        assert_outputs_close(engine.run(inputs), run_onnxruntime(model, inputs))


def test_a_norm_keeps_its_epsilon(target):
    text = "(float[2, 8] x) => (float[2, 8] y) { y = LayerNormalization <epsilon = 0.5> (x, scale) }"
    x = f32([[0] * 8, [0.5, -0.5] * 4])
    engine = tensorkiln.build(parse(17, text, scale=f32([1] * 8)), target=target)
    assert_close(engine.run({"x": x})["y"], x / f32(0.75**0.5))
