"""The GPU's candidates that the small cases of test_kernels.py never pick, and the instructions of other GPUs."""

import functools
import json

import pytest

import tensorkiln
from support import FP16_TOLERANCE, assert_outputs_close, f32, i64
from test_kernels import CASES, Case, check

pytestmark = pytest.mark.gpu
BF16_TOLERANCE = 3e-2
TF32_TOLERANCE = 2e-3


def scaled(*shape, fan_in):
    return lambda random: f32(random.floats(*shape) / fan_in**0.5)


def layers(rows, depth, columns):
    """The second product has the first one store its result in 16 bits."""
    weights = {"w": scaled(depth, columns, fan_in=depth), "b": scaled(columns, fan_in=1)}
    return Case(
        "p = MatMul(x, w) q = Add(p, b) g = Gelu(q) y = MatMul(g, v)",
        {"x": ("M", depth)},
        {**weights, "v": scaled(columns, 72, fan_in=columns)},
        {"M": (rows, rows // 3)},
    )


def convolutions(channels, filters, side, stride):
    return Case(
        f"c = Conv<pads=[1,1,1,1], strides=[{stride},{stride}]>(x, w) s = Sigmoid(c) a = Mul(c, s)"
        " d = Conv<pads=[2,2,2,2], group=" + str(filters) + ">(a, v) y = Conv(d, u)",
        {"x": ("N", channels, side, side + 2)},
        {
            "w": scaled(filters, channels, 3, 3, fan_in=9 * channels),
            "v": scaled(filters, 1, 5, 5, fan_in=25),
            "u": scaled(40, filters, 1, 1, fan_in=filters),
        },
        {"N": (5, 2)},
    )


def attention(length, head, biased):
    scores = "b = Add(s, bias)" if biased else "b = Identity(s)"
    inputs = dict.fromkeys("qkv", (3, 24, "S", head))
    return Case(
        f"t = Transpose<perm=[0,1,3,2]>(k) p = MatMul(q, t) s = Mul(p, scale) {scores} w = Softmax(b) y = MatMul(w, v)",
        {**inputs, "bias": (3, 1, 1, "S")} if biased else inputs,
        {"scale": f32(2 / head**0.5)},
        {"S": (length, 77)},
    )


def rotary():
    return Case(
        "n = RMSNormalization(x, gain) p = Reshape(n, pairs) a, b = Split<axis=-1, num_outputs=2>(p) m = Neg(b)"
        " c = Concat<axis=-1>(m, a) r = Reshape(c, whole) u = Mul(n, cos) v = Mul(r, sin) y = Add(u, v)",
        {"x": (2, "S", 6, 64), "cos": ("S", 1, 64), "sin": ("S", 1, 64)},
        {"gain": scaled(64, fan_in=1), "pairs": i64([2, -1, 6, 32, 2]), "whole": i64([2, -1, 6, 64])},
        {"S": (6000, 5)},
    )


def rotary_halves():
    """Two kinds of tokens are normalised apart, then joined, and heads come before tokens."""
    return Case(
        "m = RMSNormalization(x, gain) n = RMSNormalization(z, other) j = Concat<axis=1>(m, n)"
        " t = Transpose<perm=[0,2,1,3]>(j) a, b = Split<axis=-1, num_outputs=2>(t) c = Neg(b)"
        " r = Concat<axis=-1>(c, a) u = Mul(t, cos) v = Mul(r, sin) y = Add(u, v)",
        {"x": ("N", 7, 3, 80), "z": ("N", 26, 3, 80), "cos": (33, 80), "sin": (33, 80)},
        {"gain": scaled(80, fan_in=1), "other": scaled(80, fan_in=1)},
        {"N": (40, 3)},
    )


def stem(taps, stride):
    return Case(
        f"c = Conv<pads=[2,3,2,3], strides=[{stride},{stride}]>(x, w) r = Relu(c) y = Conv(r, u)",
        {"x": ("N", 3, 151, 160)},
        {"w": scaled(32, 3, taps, taps, fan_in=3 * taps**2), "u": scaled(8, 32, 1, 1, fan_in=32)},
        {"N": (14, 1)},
    )


def many_norms():
    return Case(
        "n = LayerNormalization(x, gain, shift) y = MatMul(n, w)",
        {"x": ("M", 264)},
        {"gain": scaled(264, fan_in=1), "shift": scaled(264, fan_in=1), "w": scaled(264, 8, fan_in=264)},
        {"M": (9001, 3)},
    )


def siblings():
    """The second has no bias, and the third no activation, so only the first two merge."""
    weights = {name: scaled(filters, 32, 3, 3, fan_in=288) for name, filters in (("u", 32), ("v", 48), ("w", 16))}
    return Case(
        "a = Conv(x, u, b) c = Relu(a) d = Conv(x, v) e = Relu(d) f = Conv(x, w) g = Conv(c, p) h = Conv(e, q)"
        " y = Sum(f, g, h)",
        {"x": ("N", 32, 30, 33)},
        {
            **weights,
            "b": scaled(32, fan_in=1),
            "p": scaled(16, 32, 1, 1, fan_in=32),
            "q": scaled(16, 48, 1, 1, fan_in=48),
        },
        {"N": (6, 1)},
    )


def deformable():
    """Four heads become part of the batch. Three levels of one tensor are sampled, also outside their edges."""
    levels = " ".join(f"m{i} = Reshape(v{i}, shape{i}) s{i} = GridSample(m{i}, g{i})" for i in range(3))
    shapes = {f"shape{i}": i64([-1, 16, height, width]) for i, (height, width) in enumerate([(8, 12), (4, 6), (2, 3)])}
    return Case(
        "t = Transpose<perm=[0,2,3,1]>(x) v = Reshape(t, merged) grid = Reshape(g, each) shares = Reshape(s, one)"
        f" v0, v1, v2 = Split<axis=2>(v, pixels) g0, g1, g2 = Split<axis=2>(grid, points) {levels}"
        " c = Concat<axis=3>(s0, s1, s2) p = Mul(c, shares) y = ReduceSum<keepdims=0>(p, last)",
        {"x": ("N", 126, 4, 16), "g": ("N", 4, 50, 7, 2), "s": ("N", 4, 50, 7)},
        {
            **shapes,
            "merged": i64([-1, 16, 126]),
            "each": i64([-1, 50, 7, 2]),
            "one": i64([-1, 1, 50, 7]),
            "pixels": i64([96, 24, 6]),
            "points": i64([2, 3, 2]),
            "last": i64([3]),
        },
        {"N": (24, 3)},
    )


LARGE = {
    "wide-product": layers(4300, 328, 608),
    "deep-product": layers(150, 2056, 200),
    "im2col": convolutions(64, 128, 54, 1),
    "strided-chunks": convolutions(24, 72, 45, 2),
    "attention-64": attention(397, 64, biased=True),
    "attention-128": attention(530, 128, biased=False),
    "rotary": rotary(),
    "rotary-halves": rotary_halves(),
    "many-norms": many_norms(),
    "siblings": siblings(),
    "deformable": deformable(),
    "stem-7": stem(7, 2),
    "stem-3": stem(3, 1),
    "pixels-of-32-bytes": convolutions(48, 40, 45, 1),
    "pixels-of-64-bytes": convolutions(32, 64, 45, 2),
}


@functools.cache
def expected(name):
    case = LARGE[name]
    engine = tensorkiln.build(case.model(), target="cpu")
    return [engine.run(case.feed(sizes)) for sizes in case.shapes()]


def check_large(name, tolerance, **options):
    case = LARGE[name]
    dims = {axis: (min(sizes), sizes[0], max(sizes)) for axis, sizes in case.sizes.items()}
    engine = tensorkiln.build(case.model(), target="cuda", dims=dims, **options)
    for sizes, want in zip(case.shapes(), expected(name), strict=True):
        assert_outputs_close(engine.run(case.feed(sizes)), want, tolerance)


@pytest.mark.parametrize("name", LARGE)
@pytest.mark.parametrize("candidate", [0, 1, 2, 3, 4, 5, 9, 14, 21])
def test_candidate(name, candidate, monkeypatch):
    monkeypatch.setenv("KILN_CANDIDATE", str(candidate))
    if candidate % 2:
        check_large(name, BF16_TOLERANCE, precision="bf16")
    else:
        check_large(name, FP16_TOLERANCE, precision="fp16")


@pytest.mark.parametrize("name", LARGE)
@pytest.mark.parametrize("isa", ["native", "sm_80"])
@pytest.mark.parametrize(
    ("options", "tolerance"),
    [({}, 1e-5), ({"tf32": True}, TF32_TOLERANCE), ({"precision": "fp16"}, FP16_TOLERANCE)],
    ids=["fp32", "tf32", "fp16"],
)
def test_arithmetic(name, isa, options, tolerance, monkeypatch):
    monkeypatch.setenv("KILN_CUDA_ISA", isa)
    check_large(name, tolerance, optimization_level=0, **options)


@pytest.mark.parametrize("name", [name for name in CASES if name.startswith(("matmul", "conv"))][::3])
def test_small_cases_without_wgmma(name, monkeypatch):
    monkeypatch.setenv("KILN_CUDA_ISA", "sm_80")
    check(name, True, FP16_TOLERANCE, target="cuda", precision="fp16")


@pytest.mark.parametrize(("head", "precision"), [(64, "fp16"), (128, "bf16")])
def test_attention_by_cudnn(head, precision, monkeypatch, tmp_path):
    """The product after it has it store 16 bits. Other shapes than the opt one fall to our own kernel."""
    case = attention(384, head, biased=False)
    case.body = case.body.replace("y = MatMul(w, v)", "o = MatMul(w, v) y = MatMul(o, out)")
    case.weights["out"] = scaled(head, 8, fan_in=head)
    options = {"precision": precision, "dims": {"S": (77, 384, 384)}, "cudnn": True}
    monkeypatch.setenv("KILN_CANDIDATE", "1")
    tensorkiln.build(case.model(), target="cuda", **options).save(tmp_path / "forced.kiln")
    monkeypatch.delenv("KILN_CANDIDATE")
    loaded = tensorkiln.load(tmp_path / "forced.kiln")
    assert "cudnn" in {group["tactic"] for group in json.loads(loaded.describe("json"))["groups"]}
    reference = tensorkiln.build(case.model(), target="cpu")
    for engine in loaded, tensorkiln.build(case.model(), target="cuda", **options):
        for sizes in case.shapes():
            tolerance = FP16_TOLERANCE if precision == "fp16" else BF16_TOLERANCE
            assert_outputs_close(engine.run(case.feed(sizes)), reference.run(case.feed(sizes)), tolerance)
