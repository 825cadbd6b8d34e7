"""The accuracy guard."""

import json

import numpy as np
import onnx
import pytest

import tensorkiln
from cli_support import assert_refused
from precision_support import NAIVE, build, half_model, products, relative_error
from support import Random, f32, i64, parse, run_onnxruntime

LAYERS = 24


def tower(special, tail="y = Identity(h24)", outputs="float[N,32] y", **more):
    """Layers with orthogonal weights. `special` multiplies or replaces the weights of some."""
    rng = Random(6)
    weights = {f"w{i}": f32(np.linalg.qr(rng.floats(32, 32))[0]) for i in range(LAYERS)}
    for layer, change in special.items():
        weights[f"w{layer}"] = f32(change if np.ndim(change) else change * weights[f"w{layer}"])
    body = " ".join(f"h{i + 1} = MatMul(h{i}, w{i})" for i in range(LAYERS))
    return parse(18, f"(float[N,32] h0) => ({outputs}) {{ {body} {tail} }}", **weights, **more)


def overflowing(gain=400):
    """No constant is out of the ordinary, but the result of MatMul_11 is `gain` squared times the input."""
    return tower({10: gain, 11: gain, 12: 1 / gain, 13: 1 / gain})


def cancelling():
    """MatMul_7 adds a large common part to all channels, which MatMul_8 takes off again."""
    common = np.full((32, 32), 1 / 32)
    return tower({7: np.eye(32) + 512 * common, 8: np.eye(32) - common})


SAMPLES = [{"h0": Random(seed).floats(size, 32)} for seed, size in ((1, 8), (2, 3))]
UNSEEN = {"h0": Random(3).floats(16, 32)}


def guarded(model, target, **options):
    log = []
    engine = build(model, target, **{"samples": SAMPLES} | options, log=lambda _, message: log.append(message))
    return engine, log


def widened(engine):
    return {group["nodes"][0]: group["reason"] for group in products(engine) if group["dtype"] == "float32"}


def error_of(engine, model, inputs=UNSEEN):
    return relative_error(engine.run(inputs)["y"], run_onnxruntime(model, inputs)["y"])


@pytest.mark.parametrize("max_error", [1e-2, None])
def test_an_overflow_that_no_analysis_can_see_is_repaired(max_error, target, tmp_path):
    model = overflowing()
    assert error_of(build(model, target), model) == np.inf
    engine, log = guarded(model, target, max_error=max_error)
    assert error_of(engine, model) < 1e-2
    assert list(widened(engine)) == ["MatMul_12"]  # of 24
    assert "the accuracy guard: a factor reaches" in widened(engine)["MatMul_12"]
    assert "Widened 1 of the 24 nodes" in log[-1] and "from overflow" in log[-1] and " ms, from " in log[-1]

    engine.save(tmp_path / "guarded.kiln")
    loaded = tensorkiln.load(tmp_path / "guarded.kiln")
    assert widened(loaded) == widened(engine)
    np.testing.assert_array_equal(loaded.run(UNSEEN)["y"], engine.run(UNSEEN)["y"])


def test_what_came_close_is_widened_only_without_a_limit(target):
    model = overflowing(gain=100)
    assert "close to the limit" in widened(guarded(model, target)[0])["MatMul_12"]
    engine, log = guarded(model, target, max_error=1e-2)
    assert not widened(engine)
    assert any("'MatMul_12' stays in float16" in message for message in log)


def test_lost_digits_are_traced_to_their_node(target):
    model = cancelling()
    assert error_of(build(model, target), model) > 1e-2
    engine, _ = guarded(model, target, max_error=5e-3)
    assert list(widened(engine)) == ["MatMul_8"]
    assert max(error_of(engine, model, sample) for sample in SAMPLES) <= 5e-3


def test_error_that_is_spread_evenly_takes_a_share_of_the_nodes():
    model = tower({})
    limit = 0.7 * max(error_of(build(model, "cpu"), model, sample) for sample in SAMPLES)
    engine, _ = guarded(model, "cpu", max_error=limit)
    assert max(error_of(engine, model, sample) for sample in SAMPLES) <= limit
    assert 8 <= len(widened(engine)) <= 15  # Half the variance is in half the nodes.


def test_of_two_ways_the_cheaper_is_taken():
    rng = Random(7)
    model = parse(
        18,
        "(float[N,32] h0) => (float[] y) { a = MatMul(h0, w0)  b = MatMul(a, w1)  y = MatMul(b, w2) }",
        w0=rng.dense(32, 32),
        w1=rng.dense(32, 512),
        w2=rng.dense(512, 512),
    )
    limit = 0.93 * max(error_of(build(model, "cpu"), model, sample) for sample in SAMPLES)
    assert list(widened(guarded(model, "cpu", max_error=limit)[0])) == ["MatMul_0"]


def test_an_overflow_inside_a_subgraph_is_found_by_search():
    rng = Random(8)
    model = parse(
        18,
        """(float[N,32] h0) => (float[N,32] y) {
            total = ReduceL1<keepdims=0>(h0)  c = Greater(total, zero)
            y = If(c) <then_branch = a () => (float[N,32] p) { u = MatMul(h0, w)  v = MatMul(u, w)  p = MatMul(v, s) },
                       else_branch = b () => (float[N,32] q) { q = Neg(h0) }> }""",
        w=300 * rng.dense(32, 32),
        s=rng.dense(32, 32),
        zero=f32(0),
    )
    engine, _ = guarded(model, "cpu")
    assert widened(engine) == {"p": "the accuracy guard: rounding it alone overflows"}
    assert error_of(engine, model) < 1e-2


def test_a_model_typed_in_float16_is_repaired_too(target):
    model, samples = overflowing(), [{"h0": SAMPLES[0]["h0"].astype(np.float16)}]
    engine, _ = guarded(half_model(model), target, precision="fp32", samples=samples, max_error=1e-2)
    assert list(widened(engine)) == ["MatMul_12"]
    assert relative_error(engine.run(samples[0])["y"], run_onnxruntime(model, SAMPLES[0])["y"]) < 1e-2


def test_near_ties_are_not_lost_accuracy():
    model = tower({}, "y, order = TopK(h24, k)", "float[] y, int64[] order", k=i64([32]))
    samples = [{"h0": Random(9).floats(200, 32)}]
    assert (build(model, "cpu").run(samples[0])["order"] != run_onnxruntime(model, samples[0])["order"]).any()
    assert not widened(guarded(model, "cpu", samples=samples, max_error=1e-2)[0])


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"max_error": 1e-5, "layer_precisions": {"MatMul_3": "fp16"}}, "1e-05 cannot be met: output 'y' is off by"),
        (NAIVE, "output 'y' overflows .* drop the layer rules"),
        ({"samples": []}, "no samples"),
        ({"samples": None, "max_error": 0.01}, "samples to measure it on"),
        ({"max_error": -1}, "above 0"),
        ({"samples": [{"x": f32(1)}]}, r"samples\[0\] must be a dict with an array for each of \['h0'\]"),
        ({"samples": [SAMPLES[0], {"h0": f32([[1, 2]])}]}, "sample 1: .*'h0'"),
    ],
)
def test_the_guard_refuses(options, words):
    with pytest.raises(tensorkiln.Error, match=words):
        guarded(overflowing(), "cpu", **options)


def test_the_guard_can_be_cancelled():
    def cancel(phase, *_):
        if phase == "Guarding accuracy":
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        guarded(overflowing(), "cpu", progress=cancel)


def test_the_command(kiln, target, tmp_path):
    model = overflowing()
    onnx.save(model, tmp_path / "m.onnx")
    (tmp_path / "samples").mkdir()
    for number, sample in enumerate(SAMPLES):
        np.save(tmp_path / "samples" / f"{number}.npy", sample["h0"])
    start = ["build", "m.onnx", "-o", "m.kiln", "--fp16", f"--target={target}"]
    assert_refused(kiln, tmp_path, [*start, "--maxError=0.01"], ["--samples"], status=2)
    assert_refused(kiln, tmp_path, [*start, "--samples=samples", "--maxError=0"], ["above 0"], status=2)
    assert_refused(kiln, tmp_path, [*start, "--samples=nowhere"], ["'nowhere'"])
    strict = ["--samples=samples", "--maxError=1e-5", "--layerPrecisions=MatMul_3:fp16"]
    assert_refused(kiln, tmp_path, [*start, *strict], ["cannot be met"])

    assert "MatMul_12 (MatMul): a factor reaches" in kiln(*start, "--samples=samples", cwd=tmp_path).stdout
    report = json.loads(kiln(*start, "--samples=samples", "--maxError=0.01", "--json", cwd=tmp_path).stdout)["guard"]
    assert [entry["node"] for entry in report["widened"]] == ["MatMul_12"]
    assert report["error_before"] is None and report["error"] < 0.01 and report["ms"] > 0
    assert error_of(tensorkiln.load(tmp_path / "m.kiln"), model) < 1e-2
