"""What --fp16 and --bf16 round and what they leave, and models that are typed in 16 bits."""

import json
import logging

import ml_dtypes
import numpy as np
import pytest

import tensorkiln
from precision_support import NAIVE, build, groups, half_model, products, relative_error
from support import FP16_TOLERANCE, Random, assert_outputs_close, f32, i64, parse, run_onnxruntime

rng = Random(4)
X = rng.floats(6, 32)
WEIGHTS = {"w": rng.dense(32, 32), "w_out": rng.dense(32, 32), "epsilon": f32(1e-5), "one": f32(1), "two": f32(2)}
WEIGHTS |= {"last": i64([-1]), "average": np.full((32, 1), 1 / 32, np.float32), "minus_half": f32(-0.5)}
WEIGHTS |= {"uneven": rng.between(0.02, 0.04, 32, 32), "tiny": f32(1e-12)}

# From h to `unit`. None of these is recognised as a norm, and the size of h shows only in the input.
NORMS = {
    "difference of means": """m = ReduceMean(h, last)  s = Mul(h, h)  ms = ReduceMean(s, last)  mm = Mul(m, m)
        v = Sub(ms, mm)  p = Add(v, epsilon)  r = Pow(p, minus_half)  c = Sub(h, m)  unit = Mul(c, r)""",
    "epsilon outside": "s = Pow(h, two)  v = ReduceMean(s, last)  d = Sqrt(v)  p = Add(d, epsilon)  unit = Div(h, p)",
    "clamped length": "v = ReduceSumSquare(h, last)  d = Sqrt(v)  p = Max(d, tiny)  unit = Div(h, p)",
    "mean by a product": "s = Mul(h, h)  v = MatMul(s, average)  d = Sqrt(v)  unit = Div(h, d)",
    "divisive, with weights": "s = Mul(h, h)  v = MatMul(s, uneven)  p = Add(v, one)  d = Sqrt(p)  unit = Div(h, d)",
}


def norm_model(name):
    body = f"h = MatMul(x, w)  {NORMS[name]}  y = MatMul(unit, w_out)"
    return parse(18, f"(float[6,32] x) => (float[6,32] y) {{ {body} }}", **used(body))


def used(body):
    words = set(body.replace("(", " ").replace(")", " ").replace(",", " ").split())
    return {name: value for name, value in WEIGHTS.items() if name in words}


@pytest.mark.parametrize("name", NORMS)
def test_a_norm_that_nobody_recognised_is_safe(name, target):
    model, inputs = norm_model(name), {"x": 1000 * X}
    want, engine = run_onnxruntime(model, inputs), build(model, target)
    assert_outputs_close(engine.run(inputs), want, FP16_TOLERANCE)
    assert [products(engine)[end]["dtype"] for end in (0, -1)] == ["float16", "float16"]
    assert relative_error(build(model, target, **NAIVE).run(inputs)["y"], want["y"]) > 0.5


@pytest.mark.parametrize("name", NORMS)
def test_the_same_norm_is_safe_in_a_model_typed_in_float16(name, target):
    model, x = norm_model(name), (1000 * X).astype(np.float16)
    engine = build(half_model(model), target, precision="fp32")
    got = engine.run({"x": x})["y"]
    assert got.dtype == np.float16
    assert relative_error(got, run_onnxruntime(model, {"x": f32(x)})["y"]) < FP16_TOLERANCE
    assert [products(engine)[end]["dtype"] for end in (0, -1)] == ["float16", "float16"]


# name: the graph, its inputs and weights, and words from the reason why its last product stays wide
HAZARDS = {
    "large weight": (
        "(float[6,32] x) => (float[] y) { y = MatMul(x, w) }",
        {"x": X},
        {"w": WEIGHTS["w"] * np.where(np.arange(32) == 31, 1e6, 1).astype(np.float32)},
        "too large",
    ),
    "tiny weight, huge scale": (
        "(float[6,32] x) => (float[] y) { h = MatMul(x, w)  y = Mul(h, s) }",
        {"x": X},
        {"w": WEIGHTS["w"] * f32(1e-7), "s": f32(1e7)},
        "too small",
    ),
    "small divisor in one channel": (
        "(float[6,32] x) => (float[] y) { h = Div(x, d)  y = MatMul(h, w) }",
        {"x": X},
        {"w": WEIGHTS["w"], "d": f32([1e-6] + 31 * [1])},
        "too large",
    ),
    "sentinel": (
        "(float[6,32] x, bool[6,1] valid) => (float[] y) { h = Where(valid, x, big)  y = MatMul(h, w) }",
        {"x": X, "valid": np.arange(6)[:, None] > 0},
        {"w": WEIGHTS["w"], "big": f32(1e8)},
        "too large",
    ),
    "exponential": (
        "(float[6,32] x) => (float[] y) { h = Exp(x)  y = MatMul(h, w) }",
        {"x": 8 * X},
        {"w": WEIGHTS["w"]},
        "exponential",
    ),
    "index from strides": (
        "(int64[6,8] p) => (int64[] y) { f = Cast<to=1>(p)  h = MatMul(f, w)  y = Cast<to=7>(h) }",
        {"p": rng.ints(2049, 9000, 6, 8)},
        {"w": f32(rng.ints(1, 90, 8, 2))},
        "integers",
    ),
    "counts": (
        "(int64[6,32] n) => (float[] y) { f = Cast<to=1>(n)  y = MatMul(f, w) }",
        {"n": rng.ints(0, 10**6, 6, 32)},
        {"w": WEIGHTS["w"]},
        "integers",
    ),
    "fourier features": (
        "(float[6,32] x) => (float[] y) { h = MatMul(x, w)  y = Sin(h) }",
        {"x": X},
        {"w": 200 * WEIGHTS["w"]},
        "angles",
    ),
    "projected points": (
        "(float[6,4] p) => (float[] y) { h = MatMul(p, a)  i = MatMul(h, b)  y = Floor(i) }",
        {"p": f32(rng.ints(2049, 4000, 6, 4))},
        {"a": f32(rng.ints(1, 5, 4, 4)), "b": f32(rng.ints(1, 5, 4, 3))},
        "coordinates",
    ),
}


@pytest.mark.parametrize("name", HAZARDS)
def test_a_hazard_keeps_its_product_wide(name, target):
    text, inputs, weights, reason = HAZARDS[name]
    model = parse(18, text, **weights)
    engine = build(model, target)
    assert_outputs_close(engine.run(inputs), run_onnxruntime(model, inputs), 1e-3)
    assert products(engine)[-1]["dtype"] == "float32"
    assert reason in products(engine)[-1]["reason"]


@pytest.mark.parametrize("name", ["index from strides", "fourier features", "projected points"])
def test_bfloat16_minds_uses_too(name, target):
    text, inputs, weights, _ = HAZARDS[name]
    model = parse(18, text, **weights)
    assert_outputs_close(build(model, target, precision="bf16").run(inputs), run_onnxruntime(model, inputs), 1e-3)


@pytest.mark.parametrize("name", ["large weight", "sentinel", "exponential"])
def test_bfloat16_has_the_range(name, target):
    text, inputs, weights, _ = HAZARDS[name]
    model = parse(18, text, **weights)
    engine = build(model, target, precision="bf16")
    assert_outputs_close(engine.run(inputs), run_onnxruntime(model, inputs), 3e-2)
    assert products(engine)[-1]["dtype"] == "bfloat16"


# From h to g, where rounding is harmless.
NEAR_MISSES = {
    "gate": "s = Sigmoid(h)  a = Mul(h, s)  g = Mul(a, x)",
    "elu": "g = Elu(h)",
    "elu by hand": "e = Exp(h)  m = Sub(e, one)  up = Greater(h, tiny)  g = Where(up, h, m)",
    "softplus": "g = Softplus(h)",
    "softmax by hand": "m = ReduceMax(h, last)  d = Sub(h, m)  g = Exp(d)",
    "mask": "f = Cast<to=1>(mask)  g = Mul(x, f)",
    "fraction": "b = Div(h, epsilon)  f = Floor(b)  r = Sub(b, f)  t = Mul(r, tiny)  g = Add(t, h)",
}


@pytest.mark.parametrize("name", NEAR_MISSES)
def test_a_near_miss_is_rounded(name, target):
    body = f"a0 = MatMul(x, uneven)  h = MatMul(a0, w)  {NEAR_MISSES[name]}  y = MatMul(g, w_out)"
    model = parse(18, f"(float[6,32] x, int64[6,1] mask) => (float[6,32] y) {{ {body} }}", **used(body))
    inputs = {"x": X, "mask": i64([[1], [1], [0], [1], [0], [1]])}
    engine = build(model, target)
    assert_outputs_close(engine.run(inputs), run_onnxruntime(model, inputs), FP16_TOLERANCE)
    assert products(engine)[-1]["dtype"] == "float16"


def test_a_factor_shared_with_a_wide_product_is_stored_wide(target):
    model = parse(
        18,
        "(float[6,32] x) => (float[] a, float[] b) { h = MatMul(x, w)  a = MatMul(h, w_out)  b = MatMul(h, big) }",
        w=f32(np.diag(np.full(32, 1 + 2**-10)) + np.eye(32, k=1) * 2**-6),
        w_out=WEIGHTS["w_out"],
        big=1e6 * WEIGHTS["w"],
    )
    inputs = {"x": f32(X.astype(np.float16))}  # so the first product is exact
    assert relative_error(build(model, target).run(inputs)["b"], run_onnxruntime(model, inputs)["b"]) < 1e-5


def attention(value_scale):
    return parse(
        18,
        """(float[2,20,32] x, float[20,20] mask) => (float[2,20,32] y) {
            q = MatMul(x, w_q)  k = MatMul(x, w_k)  h = MatMul(x, w_v)  v = Mul(h, s)
            kt = Transpose<perm=[0,2,1]>(k)  dots = MatMul(q, kt)  scaled = Mul(dots, scale)  scores = Add(scaled, mask)
            p = Softmax(scores)  nan = IsNaN(p)  weights = Where(nan, zero, p)  y = MatMul(weights, v)
        }""",
        **{name: Random(len(name) + ord(name[-1])).dense(32, 32) for name in ("w_q", "w_k", "w_v")},
        s=f32(value_scale),
        scale=f32(0.2),
        zero=f32(0),
    )


ATTENTION_INPUTS = {"x": rng.floats(2, 20, 32), "mask": f32(np.where(np.tri(20, k=-1), 0, -np.inf))}


def test_attention_with_values_out_of_range_stays_wide(target):
    model = attention(1e6)
    engine = build(model, target)
    assert_outputs_close(engine.run(ATTENTION_INPUTS), run_onnxruntime(model, ATTENTION_INPUTS), FP16_TOLERANCE)
    assert products(engine)[-1]["dtype"] == "float32"
    assert any("attention" in group["operation"] for group in groups(engine)) == (target == "cpu")


# ---- Models in 16 bits


@pytest.mark.parametrize(
    ("dtype", "options", "factors", "tolerance"),
    [
        (np.float16, {"precision": "fp32"}, "float16", 1e-2),
        (np.float16, {"precision": "bf16"}, "bfloat16", 3e-2),
        (np.float16, {"precision": "fp32", "strongly_typed": True}, "float16", 1e-2),
        (np.float16, {"precision": "fp32", "layer_precisions": {"*": "fp32"}}, "float32", 2e-3),
        (ml_dtypes.bfloat16, {"precision": "bf16"}, "bfloat16", 3e-2),
        (ml_dtypes.bfloat16, {"precision": "fp16"}, "float16", 3e-2),
        (ml_dtypes.bfloat16, {"precision": "fp32", "strongly_typed": True}, "bfloat16", 3e-2),
    ],
)
def test_a_model_typed_in_16_bits(dtype, options, factors, tolerance, target):
    model = attention(3)
    engine = build(half_model(model, dtype), target, **options)
    got = engine.run({name: value.astype(dtype) for name, value in ATTENTION_INPUTS.items()})["y"]
    assert got.dtype == dtype
    assert relative_error(got, run_onnxruntime(model, ATTENTION_INPUTS)["y"]) < tolerance
    assert {group["dtype"] for group in products(engine)} == {factors}
    assert "attention" in products(engine)[-1]["operation"] or (target, factors) == ("cuda", "float32")


def test_strong_typing_rounds_after_every_node(target):
    model = parse(
        18,
        """(float16[64] x, float[64] wide) => (float16[64] y, float16[64] back, float[64] z) {
            a = Add(x, big)  y = Sub(a, big)
            s = Mul(x, x)  back = Sqrt(s)
            b = Add(wide, big32)  z = Sub(b, big32)
        }""",
        big=np.array(1024, np.float16),
        big32=f32(1024),
    )
    wide = f32(np.linspace(0.1, 400, 64))
    inputs, big = {"x": wide.astype(np.float16), "wide": wide}, np.float16(1024)
    got = build(model, target, precision="fp32", strongly_typed=True).run(inputs)
    np.testing.assert_array_equal(got["y"], (inputs["x"] + big) - big)
    np.testing.assert_array_equal(np.isinf(got["back"]), wide > 256)
    np.testing.assert_array_equal(got["z"], (wide + 1024) - 1024)
    np.testing.assert_allclose(build(model, target, precision="fp32").run(inputs)["back"], inputs["x"], rtol=1e-3)


def test_strong_typing_overrides_a_precision_with_a_warning(target, caplog):
    engine = build(norm_model("clamped length"), target, strongly_typed=True)
    assert "fp16 has no effect with strong typing" in caplog.text
    assert {group["dtype"] for group in groups(engine)} == {"float32"}
    assert json.loads(engine.describe("json"))["precision"] == "fp32"


def test_a_cast_in_the_model_still_rounds(target):
    model = parse(18, "(float[6,32] x) => (float[] y) { h = Cast<to=10>(x)  n = Neg(h)  y = Cast<to=1>(n) }")
    np.testing.assert_array_equal(build(model, target).run({"x": X})["y"], -f32(X.astype(np.float16)))


@pytest.mark.parametrize(
    ("dtype", "precision", "warns"),
    [(ml_dtypes.bfloat16, "fp16", True), (ml_dtypes.bfloat16, "bf16", False), (np.float16, "fp16", False)],
)
def test_fp16_on_a_bfloat16_model_warns(dtype, precision, warns, caplog):
    tensorkiln.build(half_model(attention(1), dtype), target="cpu", precision=precision)
    warnings = [record.message for record in caplog.records if record.levelno == logging.WARNING]
    assert ["narrows its range" in message and "--bf16" in message for message in warnings] == [True] * warns
