"""Engines for DLA: scales, arithmetic, placement, files, and what is written for NVIDIA's compiler."""

import json
import os
import re
import struct
import subprocess

import numpy as np
import onnx
import pytest

import tensorkiln
from cli_support import DIGITS, assert_refused
from dla_support import build, exported, model, placement, plan, rounded
from support import Random, assert_close, assert_outputs_close, f32, i64, run_onnxruntime

ZERO = np.int8(0)
CODES = f32(np.arange(-128, 128)).reshape(1, 1, 16, 16)


def steps(x, scale):
    """Rounds ties away from zero."""
    x = np.float64(x) / np.float64(scale)
    return np.clip(np.sign(x) * np.floor(np.abs(x) + 0.5 + 1e-6), -128, 127)


def half(x):
    return np.float64(np.float16(x))


def quantized_detector(head=""):
    """As trained for a GPU: Q/DQ only before convolutions, with scales in Constant nodes."""
    rng, weights, text = Random(2), {"zero": ZERO, "flat": i64([0, 0, -1]), "twice": f32([1, 1, 2, 2])}, []

    def conv(x, y, channels, filters, reach, taps=3, silu=True):
        w = weights[f"{y}_w"] = rng.conv(filters, channels, taps, taps) * 1.5
        weights[f"{y}_ws"], weights[f"{y}_wz"] = np.abs(w).max((1, 2, 3)) / 127, np.zeros(filters, np.int8)
        text.append(f"{y}_s = Constant<value = float {{{reach / 127:.9f}}}>() " + rounded(x, f"{y}_x", f"{y}_s"))
        text.append(rounded(f"{y}_w", f"{y}_k", f"{y}_ws", f"{y}_wz").replace("Linear(", "Linear<axis=0>("))
        text.append(f"{y + '_c' * silu} = Conv<pads={[taps // 2] * 4}>({y}_x, {y}_k)")
        text.append(f"{y}_g = Sigmoid({y}_c) {y} = Mul({y}_c, {y}_g)" * silu)

    conv("x", "a", 3, 8, 4)
    conv("a", "b", 8, 8, 6)
    text.append("sum = Add(a, b) pool = MaxPool<kernel_shape=[2,2], strides=[2,2]>(sum) up = Resize(pool, , twice)")
    text.append("both = Concat<axis=1>(sum, up)")
    conv("both", "c", 16, 8, 9)
    conv("c", "y", 8, 5, 9, taps=1, silu=False)
    return model(("batch", 3, 16, 16), " ".join(text) + head, "z" if head else "y", **weights)


def in_floats(made):
    for node in made.graph.node:
        if node.op_type.endswith("Linear"):
            node.CopyFrom(onnx.helper.make_node("Identity", node.input[:1], node.output))
    del made.graph.value_info[:]
    return made


DECODING = " r = Reshape(y, flat) e = Exp(r) z = Add(e, r)"
IMAGES = {"x": Random(3).floats(1, 3, 16, 16)}

# ---- Arithmetic


def test_fp16_rounds_weights_and_each_layer_but_not_sums(target):
    rng = Random(0)
    x, w, k = rng.floats(1, 64, 4, 4), rng.conv(8, 64, 1, 1), rng.floats(8, 1, 1)
    made = model(x.shape, "a = Conv(x, w) b = Mul(a, k) y = Add(b, a)", w=w, k=k)
    a = half(np.einsum("nchw,mc->nmhw", half(x), half(w[..., 0, 0])))
    got = build(made, target).run({"x": x})["y"]
    assert np.mean(got == half(half(a * half(k)) + a)) > 0.97  # A sum in another order may round the other way.


def test_int8_rounds_ties_away_from_zero(target):
    scale = f32(0.0137)
    made = model(
        CODES.shape,
        rounded("x", "a", "s") + "p = AveragePool<kernel_shape=[1,2]>(a) " + rounded("p", "y", "s"),
        s=scale,
        zero=ZERO,
    )
    got = build(made, target).run({"x": CODES * scale})["y"]
    np.testing.assert_array_equal(got, f32(steps(CODES[..., 1:] - 0.5, 1)) * scale)


def test_an_int8_convolution_has_a_weight_scale_for_each_channel(target):
    rng = Random(0)
    x, w, b = rng.floats(1, 16, 8, 8), rng.conv(4, 16, 1, 1) * f32([0.1, 0.3, 1, 1]).reshape(4, 1, 1, 1), rng.floats(4)
    body = rounded("x", "a", "s") + "c = Conv(a, w, b) " + rounded("c", "y", "t")
    s, t, ws = f32(0.03), f32(0.025), np.abs(w).max((1, 2, 3), keepdims=True) / 127
    sums = np.einsum("nchw,mc->nmhw", steps(x, s) * s, (np.round(w / ws) * ws)[..., 0, 0]) + b[:, None, None]
    got = build(model(x.shape, body, w=w, b=b, s=s, t=t, zero=ZERO), target).run({"x": x})["y"]
    np.testing.assert_array_equal(got, f32(steps(sums, t)) * t)


def test_the_operands_of_a_sum_share_the_larger_scale(target):
    body = rounded("x", "a", "fine") + "n = Abs(a) " + rounded("n", "b", "coarse") + "c = Sub(a, b) "
    made = model(CODES.shape, body + rounded("c", "y", "fine"), fine=f32(1), coarse=f32(4), zero=ZERO)
    got = build(made, target).run({"x": CODES})["y"]
    np.testing.assert_array_equal(got, steps(4 * (steps(CODES, 4) - steps(np.abs(CODES), 4)), 1))


def test_a_model_in_float16(target):
    w, x = np.float16(Random(0).conv(4, 3, 3, 3)), np.float16(IMAGES["x"])
    made = model(x.shape, "a = Conv(x, w) b = Erf(a) c = HardSwish(a) y = Add(b, c)", dtype="float16", w=w)
    got = build(made, target, gpu_fallback=True).run({"x": x})
    assert_outputs_close(got, run_onnxruntime(made, {"x": x}), 1e-2)


# ---- Scales


def test_a_model_trained_for_the_gpu_runs_in_int8(target):
    made = quantized_detector()
    engine = build(made, target)
    assert [name for name, precision in placement(engine).items() if precision != "int8"] == ["y"]
    scales = {name: round(127 * scale, 4) for name, scale in plan(engine)["scales"].items()}
    assert [scales[name] for name in ("x", "a", "a_g", "c")] == [4, 6, 1, 9]
    assert {scales[name] for name in ("sum", "pool", "up", "both")} == {9}
    assert scales["b"] == 9 and 6 < scales["a_c"] < 7
    assert_close(engine.run(IMAGES)["y"], run_onnxruntime(made, IMAGES)["y"], 0.06)


@pytest.mark.parametrize(("first", "last", "reach"), [("Relu", "Relu", 5), ("Relu", "Abs", 8), ("Neg", "Relu", 8)])
def test_the_term_of_a_sum_is_clipped_only_where_that_cannot_show(first, last, reach):
    body = f"r = {first}(x) " + rounded("r", "a", "s") + f"c = Conv(a, w) sum = Add(c, a) t = {last}(sum) "
    made = model(
        (1, 3, 4, 4), body + rounded("t", "y", "u"), w=Random(0).conv(3, 3, 1, 1), s=f32(3), u=f32(5), zero=ZERO
    )
    assert plan(build(made))["scales"]["c"] == pytest.approx(reach)


def test_concat_and_pooling_raise_scales_to_share_one():
    body = rounded("x", "a", "s") + rounded("x", "again", "t") + "r = Tanh(again) " + rounded("r", "b", "u")
    body += "p = MaxPool<kernel_shape=[1,1]>(b) y = Concat<axis=1>(a, p)"
    engine = build(model((1, 2, 4, 4), body, s=f32(0.5), t=f32(0.25), u=f32(0.01), zero=ZERO))
    assert plan(engine)["scales"] == dict.fromkeys("xrpy", 0.5)


@pytest.mark.parametrize(
    ("zero", "reach", "layer"),
    [(np.uint8(0), 255, "Relu"), (np.int8(-128), 255, "Relu"), (np.uint8(100), 155, "Identity")],
)
def test_asymmetric_quantizers_become_symmetric_and_keep_their_relu(zero, reach, layer):
    made, inputs = model(CODES.shape, rounded("x", "y", "s"), s=f32(1), zero=zero), {"x": CODES + 28}
    engine = build(made)
    assert (plan(engine)["scales"]["y"], plan(engine)["layers"][0]["operator"]) == (pytest.approx(reach / 127), layer)
    assert np.abs(engine.run(inputs)["y"] - run_onnxruntime(made, inputs)["y"]).max() <= reach / 127 / 2


def test_weights_stay_as_they_were_unless_their_quantizer_clips(tmp_path):
    w, inputs = Random(0).floats(2, 3, 1, 1), IMAGES
    for scale, kept in [(np.abs(w).max() / 127, True), (np.abs(w).max() / 200, False)]:
        made = model((1, 3, 16, 16), rounded("w", "k", "s") + "y = Conv(x, k)", w=w, s=f32(scale), zero=ZERO)
        written = exported(build(made), tmp_path)
        assert np.array_equal(onnx.numpy_helper.to_array(written.graph.initializer[0]), w) == kept
        assert_outputs_close(run_onnxruntime(written, inputs), run_onnxruntime(made, inputs), 0.01)


def test_a_quantizer_without_its_partner_is_a_violation():
    with pytest.raises(tensorkiln.Error, match="with its own DequantizeLinear"):
        build(model((1, 4), "y = QuantizeLinear(x, s, zero)", s=f32(1), zero=ZERO))


def test_a_calibration_gives_scales_and_fills_the_gaps_of_a_quantized_model(kiln, tmp_path):
    (tmp_path / "samples").mkdir()
    np.save(tmp_path / "samples" / "x.npy", IMAGES["x"])
    onnx.save(quantized_detector(), tmp_path / "m.onnx")
    flags = ["--target=dla", "--int8", "-o", tmp_path / "m.kiln"]
    assert "'y' has no scale; add --fp16" in kiln("build", tmp_path / "m.onnx", *flags, status=1).stderr
    kiln("build", tmp_path / "m.onnx", *flags, "--samples", tmp_path / "samples", "--calibMethod=minmax")
    engine = tensorkiln.load(tmp_path / "m.kiln", target="cpu")
    assert set(placement(engine).values()) == {"int8"}
    assert plan(engine)["scales"]["x"] == pytest.approx(4 / 127)
    assert_close(engine.run(IMAGES)["y"], run_onnxruntime(quantized_detector(), IMAGES)["y"], 0.06)


@pytest.mark.parametrize(
    ("options", "last"),
    [
        ({"precision": "fp16"}, "fp16"),
        ({"precision": "fp16", "layer_precisions": {"*": "int8"}}, "int8"),
        ({"precision": "fp16", "output_formats": "int8:chw32"}, "int8"),
        ({}, "int8"),
    ],
)
def test_a_calibration_does_not_clip_the_scores_unless_it_must(options, last):
    made = model(
        (1, 3, 4, 4), "a = Conv(x, w) b = Conv(a, w) y = Transpose<perm=[0,1,3,2]>(b)", w=Random(0).conv(3, 3, 1, 1)
    )
    engine = build(made, quantize="int8", calibration=dict.fromkeys("xaby", 0.01), **options)
    assert placement(engine) == {"a": "int8", "b": last, "y": last}


def test_a_tensor_takes_the_scale_of_the_relu_that_alone_reads_it():
    made = model((1, 3, 4, 4), "a = Abs(x) b = Relu(a) c = Relu(b) y = Sub(c, b)")
    engine = build(made, quantize="int8", calibration={"x": 1, "a": 2, "b": 3, "c": 4, "y": 5})
    assert plan(engine)["scales"] == {"x": 1, "a": 3, "b": 3, "c": 4, "y": 5}


# ---- Placement


def test_every_violation_is_listed_and_the_proposed_cut_builds(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(quantized_detector(DECODING), "model.onnx")
    with pytest.raises(tensorkiln.Error) as refusal:
        build("model.onnx")
    message = str(refusal.value)
    for words in ["2 of the 17 layers", "r (Reshape)", "e (Exp)", "--allowGPUFallback", '["x"], ["y"])']:
        assert words in message
    exec(re.search(r"onnx\.utils.*", message)[0])
    assert plan(build("cut.onnx"))["regions"] == 1


def test_fallback_crosses_only_for_convolutions(target, tmp_path):
    rng = Random(0)
    body = "a = Conv(x, w) b = Erf(a) c = Relu(b) d = Erf(c) e = Relu(d) f = Conv(e, w) y = Softplus(f)"
    made = model((1, 3, 16, 16), body, w=rng.conv(3, 3, 3, 3))
    engine = build(made, target, gpu_fallback=True)
    assert [layer["region"] for layer in plan(engine)["layers"]] == [0, None, None, None, 1, 1, None]
    assert plan(engine)["crossings"] == 3
    assert_outputs_close(engine.run(IMAGES), run_onnxruntime(made, IMAGES), 1e-2)
    assert_outputs_close(run_onnxruntime(exported(engine, tmp_path), IMAGES), run_onnxruntime(made, IMAGES))
    assert "--allowGPUFallback" in (tmp_path / "trtexec.sh").read_text()
    assert placement(build(made, gpu_fallback=True, layer_devices={"c": "dla", "a": "gpu"})).items() >= {
        ("c", "fp16"),
        ("a", "gpu"),
    }


def test_control_flow_and_data_dependent_sizes_fall_back(target):
    body = """a = Conv(x, w) same = Identity(a) total = ReduceSum<keepdims=0>(a) up = Greater(total, nought)
        y = If(up) <then_branch = yes() => (float[1,3,16,16] p) { p = Neg(same) },
                    else_branch = no() => (float[1,3,16,16] q) { q = Abs(same) }>
        found = NonZero(x) wide = Cast<to=1>(found) z = Relu(wide)"""
    made = model((1, 3, 16, 16), body, "y z", w=Random(0).conv(3, 3, 1, 1), nought=f32(0))
    engine = build(made, target, gpu_fallback=True)
    assert (placement(engine)["a"], placement(engine)["z"]) == ("fp16", "gpu")
    assert_outputs_close(engine.run(IMAGES), run_onnxruntime(made, IMAGES), 1e-2)


def test_a_core_holds_the_16_regions_with_most_work():
    body = " ".join(
        f"c{i} = Conv<pads={[int(i != 5)] * 4}>(t{i}, {'v' if i == 5 else 'w'}) t{i + 1} = Erf(c{i})" for i in range(17)
    )
    rng = Random(0)
    made = model((1, 2, 4, 4), "t0 = Erf(x) " + body, "t17", w=rng.conv(2, 2, 3, 3), v=rng.conv(2, 2, 1, 1))
    engine = build(made, gpu_fallback=True)
    assert (plan(engine)["regions"], placement(engine)["c5"]) == (16, "gpu")


def test_layer_rules():
    made, warnings = quantized_detector(), []
    engine = build(made, layer_precisions={"c*": "fp16", "sum": "fp32"}, log=lambda _, text: warnings.append(text))
    assert [name for name, kind in placement(engine).items() if kind == "fp16"] == ["sum", "c_c", "c_g", "c", "y"]
    assert any("layer 'sum' cannot run in fp32 on DLA" in text for text in warnings)
    with pytest.raises(tensorkiln.Error, match="layer 'sum' cannot run in fp32"):
        build(made, layer_precisions={"sum": "fp32"}, precision_constraints="obey")
    assert placement(build(made, layer_precisions={"sum": "fp32"}, gpu_fallback=True))["sum"] == "gpu"


def test_a_comparison_runs_on_dla_only_when_told(kiln, tmp_path):
    body = rounded("x", "a", "s") + "more = Greater(a, k) y = Cast<to=1>(more)"
    onnx.save(model(CODES.shape, body, s=f32(1), k=f32(3), zero=ZERO), tmp_path / "m.onnx")
    command = ["build", tmp_path / "m.onnx", "--target=dla", "-o", tmp_path / "m.kiln"]
    assert "only if told to" in kiln(*command, status=1).stderr
    kiln(*command, "--layerDeviceTypes=more:DLA", "--layerPrecisions=more:int8")
    engine = tensorkiln.load(tmp_path / "m.kiln")
    assert placement(engine) == {"more": "int8", "y": "fp16"}
    np.testing.assert_array_equal(engine.run({"x": CODES + 0.4})["y"], CODES > 3)


# ---- Shapes and files


def test_an_engine_takes_one_shape():
    made, warnings = quantized_detector(), []
    with pytest.raises(tensorkiln.Error, match="profile"):
        build(made, log=lambda _, text: warnings.append(text)).run({"x": np.zeros((2, 3, 16, 16), np.float32)})
    assert "'x' is fixed at 1x3x16x16" in warnings[0]
    assert build(made, dims={"batch": 2}).run({"x": np.zeros((2, 3, 16, 16), np.float32)})["y"].shape[0] == 2
    with pytest.raises(tensorkiln.Error, match="DLA runs one shape, but 'x' may be 2x3x16x16 or 1x3x16x16"):
        build(made, dims={"batch": (1, 2, 2)})


def test_an_engine_saves_and_loads(target, tmp_path):
    options = {"dla": "xavier", "dla_core": 1, "gpu_fallback": True, "layer_precisions": {"b_c": "fp16"}}
    engine = build(quantized_detector(DECODING), target, layer_devices={"pool": "gpu"}, **options)
    engine.save(tmp_path / "m.kiln")
    loaded = tensorkiln.load(tmp_path / "m.kiln")
    assert plan(loaded) == plan(engine) and (plan(loaded)["chip"], plan(loaded)["core"]) == ("xavier", 1)
    np.testing.assert_array_equal(loaded.run(IMAGES)["z"], engine.run(IMAGES)["z"])
    for line in [
        "software model",
        r"DLA 0 +int8 +Conv +a_c",
        r"DLA 0 +fp16 +Conv +b_c: a rule",
        "GPU +Exp +e: DLA has no",
    ]:
        assert re.search(line, loaded.describe())


def test_refitting_and_verifying(tmp_path):
    def conv(seed):
        return model((1, 3, 16, 16), "a = Conv(x, w) y = HardSwish(a)", w=Random(seed).conv(64, 3, 3, 3))

    build(conv(0)).save(tmp_path / "m.kiln", weights="stripped")
    engine = tensorkiln.load(tmp_path / "m.kiln").refit(conv(1))
    np.testing.assert_array_equal(engine.run(IMAGES)["y"], build(conv(1)).run(IMAGES)["y"])
    assert engine.verify(IMAGES) and not engine.verify(IMAGES, tolerance=1e-5)


@pytest.mark.parametrize(("chip", "width"), [("orin", 32), ("xavier", 24)])
def test_io_formats_wrap_the_software_model(target, tmp_path, chip, width):
    x = Random(0).floats(2, 3, 4, 20)
    body = rounded("x", "a", "s") + "c = Conv(a, w) " + rounded("c", "b", "s") + "y = Tanh(b)"
    made = model(("batch", 3, 4, 20), body, w=Random(1).conv(5, 3, 1, 1), s=f32(0.03), zero=ZERO)
    options = {"dla": chip, "dims": {"batch": 2}}
    build(made, target, input_formats="int8:dla_hwc4", output_formats="fp16:chw16", **options).save(tmp_path / "m.kiln")
    engine, packed = tensorkiln.load(tmp_path / "m.kiln"), np.zeros((2, 4, width, 4), np.int8)
    packed[:, :, :20, :3] = steps(x, f32(0.03)).transpose(0, 2, 3, 1)
    assert placement(engine) == {"c": "int8", "y": "fp16"}
    got, want = engine.run({"x": packed})["y"], build(made, target, **options).run({"x": x})["y"]
    np.testing.assert_array_equal(got[:, 0, :, :, :5].transpose(0, 3, 1, 2), want)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"input_formats": "fp16:hwc8"}, "input 'x' is fp16:hwc8, but DLA cannot read that"),
        ({"output_formats": "fp16:chw32"}, "output 'y' is fp16:chw32, but DLA cannot write that"),
        ({"input_formats": "fp16:dla_hwc4"}, "its convolution 'a_c' runs in int8"),
        ({"input_formats": "int8:dla_hwc4", "layer_precisions": {"a_c": "fp16"}}, "'a_c' runs in fp16"),
    ],
)
def test_other_io_formats_need_the_gpu(options, words):
    with pytest.raises(tensorkiln.Error, match=words):
        build(quantized_detector(), **options)
    assert plan(build(quantized_detector(), gpu_fallback=True, **options))["regions"] == 1


def test_ports_without_a_format_get_dlas_own_on_the_board(tmp_path):
    report = build(quantized_detector()).export_dla(tmp_path)
    assert "--inputIOFormats=int8:chw32 --outputIOFormats=fp16:chw16" in report
    assert "x: int8:chw32, in steps of 0.031496" in report


def test_an_unsigned_image_goes_straight_to_its_convolution():
    body = rounded("x", "a", "s") + "c = Conv(a, w) " + rounded("c", "y", "s")
    made = model((1, 3, 4, 16), body, w=Random(1).conv(5, 3, 1, 1), s=f32(0.03), zero=np.uint8(0))
    assert [layer["operator"] for layer in plan(build(made))["layers"]] == ["Relu", "Conv", "Relu"]
    engine = build(made, input_formats="int8:dla_hwc4")
    assert [layer["operator"] for layer in plan(engine)["layers"]] == ["Conv", "Relu"]


@pytest.mark.parametrize("formats", [{}, {"input_formats": "fp16:dla_linear", "output_formats": "fp16:chw16"}])
def test_verifying_names_the_layer_whose_range_is_too_small(target, formats):
    rng = Random(0)
    made = model((1, 3, 4, 32), "a = Conv(x, w) b = Conv(a, w) y = Conv(b, w)", w=rng.conv(3, 3, 1, 1))
    scales = {"x": 4 / 127, "a": 8 / 127, "b": 0.2 / 127}
    engine = build(made, target, quantize="int8", precision="fp16", calibration=scales, **formats)
    result = engine.verify({"x": rng.floats(1, 3, 4, 32).astype(engine.inputs["x"].dtype)})
    assert not result and len(result.details["tensors"]) == 3
    assert re.search(r"rises most\n .*'b' \(Conv\) in int8, with a range of 0.2 for values up to", result.text)


# ---- For NVIDIA's compiler

STANDALONE = ["--target=dla", "--buildDLAStandalone", "--int8", "--fp16"]


def test_standalone_writes_what_trtexec_needs(kiln, tmp_path):
    onnx.save(quantized_detector(), tmp_path / "m.onnx")
    flags = [*STANDALONE, "--precisionConstraints=prefer", "--layerPrecisions=c_c:fp16", "-o", tmp_path / "out"]
    formats = ["--inputIOFormats=int8:dla_hwc4", "--outputIOFormats=fp16:chw16"]
    flags += formats
    said = kiln("build", tmp_path / "m.onnx", *flags).stdout
    assert "not a DLA loadable, and nothing here was run on a DLA" in said
    assert (tmp_path / "out" / "README.txt").read_text() in said
    report = json.loads(kiln("build", tmp_path / "m.onnx", *flags, "--json").stdout)

    written = onnx.load(tmp_path / "out" / "model_noqdq.onnx")
    onnx.checker.check_model(written, full_check=True)
    assert not any("Linear" in node.op_type or node.op_type == "Constant" for node in written.graph.node)
    assert_outputs_close(run_onnxruntime(written, IMAGES), run_onnxruntime(in_floats(quantized_detector()), IMAGES))
    header, *lines = (tmp_path / "out" / "calibration.cache").read_text().splitlines()
    scales = {name: struct.unpack(">f", bytes.fromhex(bits))[0] for name, bits in (line.split(": ") for line in lines)}
    assert re.fullmatch(r"TRT-\d+-EntropyCalibration2", header) and scales == pytest.approx(report["dla"]["scales"])
    assert set(scales) == {"x"} | {node.output[0] for node in written.graph.node} - {"y"}

    (tmp_path / "trtexec").write_text('#!/bin/sh\nprintf "%s\\n" "$@"\n')
    (tmp_path / "trtexec").chmod(0o755)
    environment = {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    words = subprocess.check_output(["sh", tmp_path / "out" / "trtexec.sh"], env=environment, text=True).split()
    wanted = ["--onnx=model_noqdq.onnx", "--calib=calibration.cache", "--layerPrecisions=c_c:fp16,y:fp16"]
    assert set(words) >= {*wanted, *formats, "--useDLACore=0", *STANDALONE[1:]}


def test_the_written_files_build_the_same_engine(kiln, tmp_path):
    engine = build(quantized_detector())
    engine.export_dla(tmp_path)
    flags = ["--useDLACore=0", "--target=cpu", "--int8", "--fp16", "--calib", tmp_path / "calibration.cache"]
    kiln("build", tmp_path / "model_noqdq.onnx", *flags, "-o", tmp_path / "m.kiln")
    np.testing.assert_array_equal(tensorkiln.load(tmp_path / "m.kiln").run(IMAGES)["y"], engine.run(IMAGES)["y"])


@pytest.mark.parametrize(
    ("flags", "words", "status"),
    [
        (["--allowGPUFallback"], ["--allowGPUFallback", "--target=dla"], 2),
        (["--useDLACore=2"], ["--useDLACore"], 2),
        (["--target=dla", "--dlaChip=thor"], ["orin"], 2),
        (["--target=dla", "--layerDeviceTypes=y:CPU"], ["LAYER:GPU"], 2),
        ([*STANDALONE, "--allowGPUFallback"], ["--allowGPUFallback"], 2),
        (["--target=dla", "--bf16"], ["FP16 and INT8 only"], 1),
        (STANDALONE, ["e (Exp)", "extract_model"], 1),
    ],
)
def test_the_command_refuses(kiln, tmp_path, flags, words, status):
    onnx.save(quantized_detector(DECODING), tmp_path / "m.onnx")
    assert_refused(kiln, tmp_path, ["build", "m.onnx", "-o", "out", *flags], words, status)


def test_int8_needs_scales_and_exporting_needs_dla(kiln, tmp_path):
    arguments = ["build", DIGITS / "digits.onnx", "-o", "out", "--target=dla", "--int8"]
    assert_refused(kiln, tmp_path, arguments, ["--samples"])
    with pytest.raises(tensorkiln.Error, match="not built for DLA"):
        tensorkiln.build(DIGITS / "digits.onnx").export_dla(tmp_path)
