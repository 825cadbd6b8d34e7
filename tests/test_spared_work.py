"""The rewrites that shrink matrix work: for rows that nothing reads, and for pixels that only repeat others.

A case is a model, and the shapes that its products must have. Its results are checked against ONNX Runtime too.
"""

import json

import numpy as np
import pytest

import tensorkiln
from support import FP16_TOLERANCE, FP32_TOLERANCE, Random, assert_outputs_close, f32, i64, parse_nodes, run_onnxruntime

random = Random(0)
CONSTANTS = {
    **{f"i{n}": i64([n]) for n in (0, 1, 2, 3, 12, 48)},
    **{"first": i64(0), "last": i64(-1), "few": i64([7, -1, 0]), "many": i64(np.arange(9) % 5 * 2)},
    **{"heads": i64([0, -1, 2, 16]), "joined": i64([0, -1, 32]), "wide": i64([1, 1, 32])},
    **{f"w{n}": random.dense(32, 32) for n in range(4)},
    **{"gain": random.floats(32), "places": random.floats(12, 32), "mask": random.floats(12, 12)},
    **{"twice": f32([1, 1, 2, 2]), "uneven": f32([1, 1, 3, 2]), "partly": f32([1, 1, 1.5, 1.5])},
    **{"mix": random.conv(16, 72, 1, 1), "patch": random.conv(16, 72, 3, 3)},
}
TOKENS, ANY_TOKENS = "float[N, 12, 32] x", "float[N, S, 32] x"
MLP = "n = LayerNormalization({0}, gain) a = MatMul(n, w0) r = Relu(a) b = MatMul(r, w1) h = Add({0}, b)"
ATTEND = """q0 = MatMul(x, w2) q1 = Reshape(q0, heads) q = Transpose<perm = [0, 2, 1, 3]>(q1)
            k1 = Reshape(x, heads) k = Transpose<perm = [0, 2, 3, 1]>(k1) v = Transpose<perm = [0, 2, 1, 3]>(k1)
            s0 = MatMul(q, k) s = Add(s0, mask) p = Softmax(s) o0 = MatMul(p, v)
            o1 = Transpose<perm = [0, 2, 1, 3]>(o0) o = Reshape(o1, joined) t = Add(o, x)"""
BEST = "m = ReduceMax<axes = [2]>(x) top, at = TopK<axis = 1>(m, i3) each = Expand(at, wide)"
PYRAMID = "float[N, 64, 4, 6] coarse, float[N, 8, {}, {}] fine"
ENLARGE = 'u = Resize<coordinate_transformation_mode = "asymmetric", nearest_mode = "floor">(coarse, , {})'

# name: (inputs, nodes, the shape of each product without its first axis). The outputs are y, and z where there is one.
CASES = {
    "class-token": (TOKENS, f"{MLP.format('x')} y = Gather<axis = 1>(h, first)", ["1, 32", "1, 32"]),
    "last-token": (ANY_TOKENS, f"{MLP.format('x')} y = Gather<axis = 1>(h, last)", ["1, 32", "1, 32"]),
    "slice": (TOKENS, "a = MatMul(x, w0) b = Add(a, places) y = Slice(b, i1, i3, i1)", ["2, 32"]),
    "slice/all-but-one": (TOKENS, "a = MatMul(x, w0) y = Slice(a, i1, i12, i1)", ["11, 32"]),
    "slice/nearly-all": ("float[N, 48, 32] x", "a = MatMul(x, w0) y = Slice(a, i1, i48, i1)", ["48, 32"]),
    "slice/of-joined-columns": (
        TOKENS,
        "a = MatMul(x, w0) c = Concat<axis = 2>(a, x) s = Softmax(c) y = Slice(s, i1, i3, i1)",
        ["2, 32"],
    ),
    "slice/of-joined-rows": (
        TOKENS,
        "a = MatMul(x, w0) c = Concat<axis = 1>(a, x) s = Softmax(c) y = Slice(s, i1, i3, i1)",
        ["12, 32"],
    ),
    "slice/with-gaps": (TOKENS, "a = MatMul(x, w0) y = Slice(a, i0, i12, i1, i3)", ["12, 32"]),
    "slice/of-columns": (TOKENS, "a = MatMul(x, w0) y = Slice(a, i0, i3, i2)", ["12, 32"]),
    "slice/all-rows-are-read-too": (TOKENS, "a = MatMul(x, w0) y = Gather<axis = 1>(a, first) z = Exp(a)", ["12, 32"]),
    "slice/stops-at-another-reader": (
        TOKENS,
        f"{MLP.format('x')} y = Gather<axis = 1>(h, first) z = Exp(r)",
        ["12, 32", "1, 32"],
    ),
    "slice/rows-are-mixed": (
        TOKENS,
        "a = MatMul(x, w0) s = Softmax<axis = 1>(a) y = Gather<axis = 1>(s, first)",
        ["12, 32"],
    ),
    "slice/rows-are-columns-too": (
        "float[N, 32, 32] x",
        "a = MatMul(x, w0) t = Transpose<perm = [0, 2, 1]>(a) s = Add(a, t) y = Gather<axis = 1>(s, first)",
        ["32, 32"],
    ),
    "slice/second-factor": (
        "float[N, 32, 32] x",
        "a = MatMul(x, w0) s = MatMul(a, a) y = Gather<axis = 1>(s, first)",
        ["32, 32", "1, 32"],
    ),
    "attention": (
        TOKENS,
        f"{ATTEND} {MLP.format('t')} y = Gather<axis = 1>(h, last)",
        ["1, 32", "2, 1, 16", "1, 32", "1, 32"],
    ),
    "gather": (TOKENS, f"{MLP.format('x')} g = Add(h, places) y = Gather<axis = 1>(g, few)", ["3, 32", "3, 32"]),
    "gather/most-rows": (TOKENS, "a = MatMul(x, w0) y = Gather<axis = 1>(a, many)", ["12, 32"]),
    "best-rows": (TOKENS, f"{BEST} {MLP.format('x')} y = GatherElements<axis = 1>(h, each)", ["3, 32", "3, 32"]),
    "best-rows/for-each-column": (
        TOKENS,
        "top, at = TopK<axis = 1>(x, i3) a = MatMul(x, w0) y = GatherElements<axis = 1>(a, at)",
        ["12, 32"],
    ),
    "pyramid": (
        PYRAMID.format(8, 12),
        f"{ENLARGE.format('twice')} c = Concat<axis = 1>(u, fine) d = Conv(c, mix) y = Relu(d)",
        ["16, 4, 6", "16, 8, 12"],
    ),
    "pyramid/fine-first": (
        PYRAMID.format(12, 12),
        f"{ENLARGE.format('uneven')} c = Concat<axis = 1>(fine, u) y = Conv(c, mix)",
        ["16, 4, 6", "16, 12, 12"],
    ),
    "pyramid/no-whole-factor": (
        PYRAMID.format(6, 9),
        f"{ENLARGE.format('partly')} c = Concat<axis = 1>(u, fine) y = Conv(c, mix)",
        ["16, 6, 9"],
    ),
    "pyramid/patches": (
        PYRAMID.format(8, 12),
        f"{ENLARGE.format('twice')} c = Concat<axis = 1>(u, fine) y = Conv<pads = [1, 1, 1, 1]>(c, patch)",
        ["16, 8, 12"],
    ),
    "pyramid/strided": (
        PYRAMID.format(8, 12),
        f"{ENLARGE.format('twice')} c = Concat<axis = 1>(u, fine) y = Conv<strides = [2, 3]>(c, mix)",
        ["16, 4, 4"],
    ),
}


def make_model(inputs, nodes):
    return parse_nodes(inputs, nodes, CONSTANTS)


def products_of(engine):
    groups = json.loads(engine.describe("json"))["groups"]
    return [group for group in groups if group["operation"].startswith(("matmul", "attention", "conv"))]


@pytest.mark.parametrize("name", CASES)
def test_shapes(name):
    inputs, nodes, shapes = CASES[name]
    products = products_of(tensorkiln.build(make_model(inputs, nodes), target="cpu", threads=1))
    assert [group["shape"] for group in products] == [f"[N, {shape}]" for shape in shapes]


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize("name", CASES)
def test_results(name, precision, target):
    model = make_model(*CASES[name][:2])
    engine = tensorkiln.build(model, target=target, precision=precision, optimization_level=0)
    for size in (1, 3):
        data = Random(size)
        inputs = {key: data.floats(*(n if n > 0 else size for n in port.shape)) for key, port in engine.inputs.items()}
        tolerance = FP32_TOLERANCE if precision == "fp32" else FP16_TOLERANCE
        assert_outputs_close(engine.run(inputs), run_onnxruntime(model, inputs), tolerance)


def test_products_keep_their_names():
    model = make_model(*CASES["class-token"][:2])
    for node in model.graph.node:
        node.name = f"makes_{node.output[0]}"
    first, second = (set(group["nodes"]) for group in products_of(tensorkiln.build(model, target="cpu")))
    assert first == {"makes_a", "makes_r"}
    assert second >= {"makes_b", "makes_h"}
