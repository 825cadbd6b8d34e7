"""Verifying, from Python and from the command: the verdict, the culprit, the fix and the reduced model."""

import json
import shlex

import numpy as np
import onnx
import pytest

import tensorkiln
from cases.half_precision import fp16_layernorm_decomposed
from cli_support import DIGITS, assert_refused
from support import Random, f32, i64, parse_unnamed, run_onnxruntime


def overflowing(blocks=1):
    """Harmless weights, and inputs that make one product in each block exceed 65504."""
    rng = Random(2)
    lines, weights = [], {}
    for i in range(blocks):
        lines += [
            f"a{i} = MatMul(h{i}, u{i})  t{i} = Tanh(a{i})  b{i} = MatMul(t{i}, v{i})",
            f"large{i} = Mul(b{i}, gain)  down{i} = MatMul(large{i}, w{i})  h{i + 1} = Div(down{i}, gain)",
        ]
        weights |= {f"{name}{i}": rng.dense(16, 16) for name in "uvw"}
    header = "(float[N,16] h0, float[1] gain) => (float[N,16] y)"
    return parse_unnamed(
        17, f"{header} {{ {' '.join(lines)} y = MatMul(h{blocks}, out) }}", out=rng.dense(16, 16), **weights
    )


def sample(gain=1e6):
    return {"h0": Random(3).floats(5, 16), "gain": f32([gain])}


def save_sample(folder, inputs, outputs=()):
    folder.mkdir(parents=True)
    for name, array in inputs.items():
        np.save(folder / f"{name}.npy", array)
    for number, array in enumerate(outputs):
        np.save(folder / f"output_{number}.npy", array)
    return folder


def save(model, folder):
    onnx.save(model, folder / "model.onnx")
    return folder / "model.onnx"


def measures(got, want, tolerance=None):
    """Of an engine that passes `got` through, against `want` as its saved output."""
    kind = onnx.helper.tensor_dtype_to_string(onnx.helper.np_dtype_to_tensor_dtype(got.dtype)).split(".")[1].lower()
    model = parse_unnamed(17, f"({kind}[N] x) => ({kind}[N] y) {{ y = Identity(x) }}")
    return tensorkiln.build(model, target="cpu").verify({"x": got}, {"y": want}, tolerance=tolerance)


# ---- Measures


def test_measures_are_numpys():
    want = Random(0).floats(2000)
    got = want + Random(1).floats(2000, scale=0.01)
    output = measures(got, want).details["outputs"][0]
    got, want = got.astype(np.float64), want.astype(np.float64)
    assert output["relative_l2"] == pytest.approx(np.linalg.norm(got - want) / np.linalg.norm(want))
    assert output["largest_error"] == pytest.approx(np.abs(got - want).max())
    assert output["cosine"] == pytest.approx(got @ want / np.linalg.norm(got) / np.linalg.norm(want))


@pytest.mark.parametrize(
    ("got", "want", "passes", "words"),
    [
        (f32([1, np.nan, -np.inf]), f32([1, np.nan, -np.inf]), True, "ok"),
        (f32([1, np.nan]), f32([1, 2]), False, "1        0  FAILS"),
        (f32([1, 2]), f32([1, np.nan]), False, "1        0  FAILS"),
        (f32([1, np.inf]), f32([1, -np.inf]), False, "0        1  FAILS"),
        (f32([2, -3e38]), f32([1, -3e38]), False, "1.00e+00"),  # A mask's marker hides nothing.
        (f32([1, -2e38]), f32([1, -3e38]), False, "3.33e-01"),
        (f32([0, 0]), f32([0, 0]), True, "1.000000"),
        (f32([0, 1]), f32([0, 0]), False, "7.07e-01"),
        (f32([]), f32([]), True, "ok"),
        (f32([1, 2]), f32([1, 2, 3]), False, "its shape is 2, not 3"),
        (i64([2**62 + 1, 7]), i64([2**62, 7]), False, "1 of its elements differ"),
        (np.uint8([200] * 9 + [201]), np.uint8([200] * 10), True, "ok"),
        (np.arange(1000) < 500, np.arange(1000) < 501, True, "ok"),
        (np.arange(1000) < 500, np.arange(1000) < 600, False, "100 of its elements differ"),
    ],
)
def test_special_values(got, want, passes, words):
    result = measures(got, want, tolerance=0.01)
    assert bool(result) == passes
    assert words in result.text


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-4), ("fp16", 1e-2), ("bf16", 3e-2)])
def test_a_sound_engine_passes(target, precision, tolerance):
    result = tensorkiln.build(overflowing(), target=target, precision=precision).verify(sample(gain=2))
    assert result
    assert result.details["tolerance"] == tolerance
    assert (result.details["outputs"][0]["relative_l2"] > 1e-5) == (precision != "fp32")
    assert "culprit" not in result.details


# ---- The culprit and the fix


def test_an_overflow_is_blamed_where_it_is_made(target):
    result = tensorkiln.build(overflowing(), target=target, precision="fp16").verify([sample(2), sample(), sample(3)])
    assert not result
    assert [each["passed"] for each in result.details["samples"]] == [True, False, True]
    culprit = result.details["culprit"]
    assert (culprit["node"], culprit["op_type"], culprit["kind"]) == ("large0", "Mul", "node")
    assert culprit["range"]["infinities"] > 0
    assert culprit["reference_range"]["max"] > 65504
    assert [each["name"] for each in culprit["inputs"]] == ["b0", "gain"]
    assert "'large0' (Mul) makes the error" in result.text


@pytest.mark.parametrize("blocks", [1, 3])
def test_the_printed_flag_fixes_the_engine(kiln, target, tmp_path, blocks):
    flags = [save(overflowing(blocks), tmp_path), "--fp16", f"--target={target}", "--json"]
    flags += ["--inputs", save_sample(tmp_path / "sample", sample())]
    report = json.loads(kiln("verify", *flags, status=1).stdout)
    assert report["culprit"]["node"] == "large0"
    fixed = json.loads(kiln("verify", *flags, report["fix"]["flag"]).stdout)
    assert fixed["passed"]
    assert 1e-5 < report["fix"]["error"] <= 1e-2  # The other layers are still narrow.
    assert not any(f"{name}0:" in report["fix"]["flag"] for name in ["=a", ",a", "=t", ",t"])


@pytest.mark.parametrize("name", ["a, b", "it's $(one):two", " x*", "'a', b"])
def test_the_flag_survives_a_shell_whatever_the_name(kiln, tmp_path, name):
    model = overflowing()
    next(node for node in model.graph.node if node.output[0] == "down0").name = name
    flags = [save(model, tmp_path), "--fp16", "--inputs", save_sample(tmp_path / "sample", sample())]
    (line,) = [line for line in kiln("verify", *flags, status=1).stdout.splitlines() if line.startswith("Fix")]
    _, flag = shlex.split(line)
    kiln("verify", *flags, flag, "--precisionConstraints=obey")


def test_strong_typing_is_blamed_for_a_models_own_overflow(target):
    model = parse_unnamed(17, "(float16[4] x) => (float16[4] y) { square = Mul(x, x)  y = Sqrt(square) }")
    result = tensorkiln.build(model, target=target, strongly_typed=True).verify({"x": np.float16([1, 2, 3, 400])})
    assert result.details["culprit"]["node"] == "square"
    assert result.details["fix"]["advice"].startswith("Build without --stronglyTyped")


def test_the_reference_of_a_16_bit_model_is_float32(target):
    """Each of the hundred steps is too small for float16 to take."""
    steps = " ".join(f"h{i + 1} = Add(h{i}, step)" for i in range(100))
    body = f"{steps}  both = Concat<axis=0>(h100, h0)  y = MatMul(both, w)"
    signature = "(float16[1,2] h0, float16[1,2] step) => (float16[2,2] y)"
    model = parse_unnamed(17, f"{signature} {{ {body} }}", w=np.eye(2, dtype=np.float16))
    inputs = {"h0": np.float16([[4096, 4096]]), "step": np.float16([[1, 1]])}
    assert tensorkiln.build(model, target=target).verify(inputs, tolerance=1e-3)
    result = tensorkiln.build(model, target=target, strongly_typed=True).verify(inputs)
    assert result.details["outputs"][0]["largest_error"] == 100


def test_a_norm_forced_to_fp16_is_named(kiln, target, tmp_path):
    case = fp16_layernorm_decomposed(Random(0))
    flags = [save(case.model, tmp_path), "--fp16", f"--target={target}", "--json"]
    flags += ["--inputs", save_sample(tmp_path / "sample", {"x": Random(1).floats(2, 16, 48)})]
    kiln("verify", *flags)
    flags += ["--layerPrecisions=*:fp16", "--precisionConstraints=obey"]
    report = json.loads(kiln("verify", *flags, status=1).stdout)
    assert (report["culprit"]["name"], report["culprit"]["op_type"]) == ("squared", "Pow")
    assert report["fix"]["flag"] == "--layerPrecisions=LayerNormalization:fp32"
    kiln("verify", *flags, report["fix"]["flag"])


def test_a_node_that_only_magnifies_an_error_is_not_blamed(target):
    """The first product is off by only 1e-4, and the subtraction that makes that large is exact."""
    rng = Random(4)
    w = rng.dense(32, 32)
    model = parse_unnamed(
        17,
        """(float[8,32] x, float[8,32] estimate) => (float[8,32] y) {
            product = MatMul(x, w)
            rows = Softmax<axis=-1>(product)
            residue = Sub(rows, estimate)
            y = MatMul(residue, v)
        }""",
        w=w,
        v=rng.dense(32, 32),
    )
    x = rng.floats(8, 32)
    rows = np.exp(x @ w) / np.exp(x @ w).sum(axis=-1, keepdims=True)
    result = tensorkiln.build(model, target=target, precision="fp16").verify({"x": x, "estimate": f32(rows * 0.997)})
    errors = {tensor["name"]: tensor["error"] for tensor in result.details["tensors"]}
    assert errors["product"] < 1e-2 < errors["y"]
    assert result.details["culprit"]["node"] == "product"
    assert result.details["fix"]["flag"] == "--layerPrecisions=product:fp32"


def test_an_error_that_builds_up_is_left_to_the_guard(target):
    lines = " ".join(f"m{i} = MatMul(h{i}, w{i}) h{i + 1} = Neg(m{i})" for i in range(12))
    turns = {f"w{i}": f32(np.linalg.qr(Random(i).floats(32, 32))[0]) for i in range(12)}
    model = parse_unnamed(17, f"(float[64,32] h0) => (float[64,32] h12) {{ {lines} }}", **turns)
    result = tensorkiln.build(model, target=target, precision="fp16").verify(
        {"h0": Random(20).floats(64, 32)}, tolerance=6e-4
    )
    assert result.details["culprit"]["kind"] == "diffuse"
    assert result.details["fix"]["flag"] == "--maxError=0.0006"


def test_no_flag_is_offered_where_float32_fails_too(target):
    model = parse_unnamed(17, "(float[8,512] x) => (float[8,8] y) { y = MatMul(x, w) }", w=Random(0).dense(512, 8))
    result = tensorkiln.build(model, target=target).verify({"x": Random(1).floats(8, 512)}, tolerance=1e-9)
    assert result.details["culprit"]["node"] == "y"
    assert result.details["fix"]["flag"] is None
    assert "float32 fails too" in result.text


def test_a_model_that_is_compiled_at_its_first_run_can_be_diagnosed(target, tmp_path):
    body = "h = MatMul(x, w)  large = Mul(h, gain)  out = MatMul(large, w)  y = Unsqueeze(out, axes)"
    signature = "(float[4,16] x, float[1] gain, int64[1] axes) => (float[A,B,C] y)"
    model = parse_unnamed(17, f"{signature} {{ {body} }}", w=Random(0).dense(16, 16))
    inputs = {"x": Random(1).floats(4, 16), "gain": f32([1e6]), "axes": i64([1])}
    result = tensorkiln.build(model, target=target, precision="fp16").verify(inputs, reduce=tmp_path / "small")
    assert result.details["culprit"]["node"] == "large"
    assert result.details["reduced_nodes"] == 2


def test_control_flow_and_sequences_can_be_looked_past(target):
    rng = Random(5)
    model = parse_unnamed(
        17,
        """(float[4,16] x, float[1] gain, bool flag) => (float[2,16] y) {
            h = MatMul(x, u)
            parts = If(flag) <
                then_branch = first () => (seq(float[2,16]) a) { a = SplitToSequence(h, two) },
                else_branch = second () => (seq(float[2,16]) b) { n = Neg(h)  b = SplitToSequence(n, two) }>
            part = SequenceAt(parts, one)
            again = MatMul(part, u)
            large = Mul(again, gain)
            y = MatMul(large, u)
        }""",
        u=rng.dense(16, 16),
        two=i64(2),
        one=i64(1),
    )
    inputs = {"x": rng.floats(4, 16), "gain": f32([1e6]), "flag": np.array(False)}
    result = tensorkiln.build(model, target=target, precision="fp16").verify(inputs)
    assert result.details["culprit"]["node"] == "large"


# ---- Near-ties

CHOICES = {
    "TopK": "best, picked = TopK(scores, k)  y = Gather(payload, picked)",
    "ArgMax": "rows = Reshape(scores, pairs)  picked = ArgMax<axis=1,keepdims=0>(rows)  y = Gather(payload, picked)",
    "NonMaxSuppression": """
        by_class = Reshape(scores, one_class)
        kept = NonMaxSuppression(boxes, by_class, k, overlap)
        picked = Gather<axis=1>(kept, two)
        y = Gather(payload, picked)""",
}


def choosing(choice, gain):
    """Scores in pairs that are closer than float16 can tell, each of which picks something quite different."""
    rng = Random(6)
    x = np.repeat(rng.floats(100, 32), 2, axis=0) + rng.floats(200, 32, scale=1e-4)
    corners = np.repeat(np.arange(100), 2)[None, :, None] * 2 + f32([0, 0, 1, 1])
    model = parse_unnamed(
        17,
        f"""(float[200,32] x, float[1] gain) => (float[K,4] y) {{
            hidden = MatMul(x, u)
            large = Mul(hidden, gain)
            wide = MatMul(large, w)
            scores = ReduceMax<axes=[1],keepdims=0>(wide)
            {CHOICES[choice]}
        }}""",
        u=rng.dense(32, 32),
        w=rng.dense(32, 8),
        payload=rng.floats(200, 4),
        k=i64([40]),
        pairs=i64([100, 2]),
        one_class=i64([1, 1, 200]),
        boxes=f32(corners),
        overlap=f32([0.5]),
        two=i64(2),
    )
    return model, {"x": f32(x), "gain": f32([gain])}


@pytest.mark.parametrize("choice", CHOICES)
def test_near_ties_are_not_lost_accuracy(target, choice):
    model, inputs = choosing(choice, gain=1)
    engine = tensorkiln.build(model, target=target, precision="fp16")
    want = tensorkiln.build(model, reference=True).run(inputs)
    assert np.abs(engine.run(inputs)["y"] - want["y"]).max() > 0.5
    for result in engine.verify(inputs), engine.verify(inputs, want):
        assert result
        assert 0 < result.details["samples"][0]["choices"]["score_error"] < 2e-3
        assert "near-ties" in result.text
    assert not engine.verify(inputs, {"y": want["y"] + 1})


@pytest.mark.parametrize("choice", CHOICES)
def test_a_choice_by_wrong_scores_is_lost_accuracy(target, choice):
    model, inputs = choosing(choice, gain=1e-7)  # The scores' factors sink into float16's subnormals.
    result = tensorkiln.build(model, target=target, precision="fp16").verify(inputs)
    assert not result
    assert result.details["samples"][0]["choices"]["score_error"] > 1e-2
    assert result.details["culprit"]["node"] == "large"
    assert result.details["fix"]["error"] <= 1e-2


# ---- Reducing


def test_the_reduced_model_is_small_valid_and_still_fails(kiln, target, tmp_path):
    flags = ["--fp16", f"--target={target}"]
    inputs, folder = save_sample(tmp_path / "sample", sample()), tmp_path / "new" / "small"
    done = kiln("verify", save(overflowing(3), tmp_path), *flags, "--inputs", inputs, "--reduce", folder, status=1)
    assert "Reduced     to 2 nodes" in done.stdout
    model = onnx.load(folder / "model.onnx")
    onnx.checker.check_model(model, full_check=True)
    assert {node.output[0] for node in model.graph.node} == {"large0", "down0"}
    tensors = [onnx.load_tensor(folder / f"input_{k}.pb") for k in range(len(model.graph.input))]
    outputs = run_onnxruntime(model, {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in tensors})
    assert all(np.isfinite(output).all() for output in outputs.values())
    kiln("verify", folder / "model.onnx", *flags, "--inputs", folder, status=1)
    kiln("verify", folder / "model.onnx", f"--target={target}", "--inputs", folder)


def test_reducing_overwrites_nothing(tmp_path):
    (tmp_path / "model.onnx").write_text("mine")
    with pytest.raises(tensorkiln.Error, match="not empty"):
        tensorkiln.build(overflowing(), target="cpu", precision="fp16").verify(sample(), reduce=tmp_path)
    assert (tmp_path / "model.onnx").read_text() == "mine"


# ---- The command


def test_samples_with_and_without_saved_outputs(kiln, target, tmp_path):
    model = overflowing()
    want = run_onnxruntime(model, sample(2))["y"]
    save_sample(tmp_path / "samples" / "a", sample(2), [want])
    save_sample(tmp_path / "samples" / "b", sample(3))
    kiln("build", save(model, tmp_path), "-o", tmp_path / "model.kiln", f"--target={target}")
    flags = [tmp_path / "model.kiln", "--samples", tmp_path / "samples"]
    report = json.loads(kiln("verify", *flags, "--json").stdout)
    assert [each["against"] for each in report["samples"]] == ["saved", "reference"]

    save_sample(tmp_path / "samples" / "stale", sample(2), [want * 1.01])
    text = kiln("verify", *flags, "--reduce", tmp_path / "small", status=1).stdout
    assert not (tmp_path / "small").exists()
    assert "FAILED on 1 of 3 samples" in text
    assert "The reference itself is 9.90e-03 from the saved outputs of" in text
    assert "makes the error" not in text


def test_outputs_of_run_can_be_expected(kiln, tmp_path):
    flags = [DIGITS / "digits.onnx", "--input", DIGITS / "seven.png"]
    kiln("run", *flags, "--outputs", tmp_path)
    assert "saved outputs" in kiln("verify", *flags, "--expected", tmp_path, "--fp16").stdout
    kiln("verify", *flags, "--expected", tmp_path, "--bf16", "--tolerance=1e-6", status=1)


def test_inputs_are_made_up_and_nothing_is_reduced_on_success(kiln, tmp_path):
    done = kiln("verify", DIGITS / "digits.onnx", "--reduce", tmp_path / "small")
    assert "is made up" in done.stderr
    assert "passed on 1 sample" in done.stdout
    assert not (tmp_path / "small").exists()


@pytest.mark.parametrize(
    ("flags", "status", "words"),
    [
        (["--tolerance=0"], 2, ["--tolerance", "between 0 and 1"]),
        (["--tolerance=5"], 2, ["--tolerance"]),
        (["--samples=sample", "--inputs=sample"], 2, ["--samples", "--inputs"]),
        (["--samples=nowhere"], 1, ["nowhere"]),
        (["--inputs=sample", "--expected=nowhere"], 1, ["no folder 'nowhere'"]),
        (["--inputs=sample", "--expected=sample"], 1, ["nothing for output 'y'", "y.npy"]),
        (["--inputs=sample", "--reduce=sample"], 1, ["not empty"]),
        (["--inputs=sample", "--html=model.onnx"], 1, ["would overwrite"]),
        (["--inputs=sample", "--html=nowhere/page.html"], 1, ["no folder 'nowhere'"]),
        (["--inputs=sample", "--shapes=h0:2x16"], 1, ["sample 'sample'", "5x16"]),
    ],
)
def test_refusals(kiln, tmp_path, flags, status, words):
    save_sample(tmp_path / "sample", sample(2))
    save(overflowing(), tmp_path)
    assert_refused(kiln, tmp_path, ["verify", "model.onnx", *flags], words, status)


@pytest.mark.parametrize(
    ("arguments", "options", "words"),
    [
        ([[]], {}, "no samples"),
        ([np.zeros(3)], {}, "give a dict"),
        ([{"h0": np.zeros((1, 16), np.float32)}], {}, "'gain' is missing"),
        ([sample() | {"gain": np.ones(1)}], {}, "float64"),
        ([sample(), [{}, {}]], {}, "1 samples and 2 sets"),
        ([sample(), {"z": 1}], {}, "no output named 'z'"),
        ([sample()], {"tolerance": -1}, "tolerance is -1"),
        ([sample()], {"tolerance": 0}, "tolerance is 0"),
    ],
)
def test_python_refusals(arguments, options, words):
    with pytest.raises(tensorkiln.Error, match=words):
        tensorkiln.build(overflowing(), target="cpu").verify(*arguments, **options)
