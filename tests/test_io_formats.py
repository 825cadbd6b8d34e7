"""IO formats, against the offsets that TensorRT documents for each layout."""

import json

import ml_dtypes
import numpy as np
import onnx
import pytest
from PIL import Image

import tensorkiln
from cli_support import QUICK, assert_refused, first_output, save_array
from precision_support import groups, half_model, products
from support import Random, assert_close, parse, parse_unnamed, run_onnxruntime

TYPES = {"fp32": np.float32, "fp16": np.float16, "bf16": ml_dtypes.bfloat16, "int8": np.int8, "uint8": np.uint8}
TYPES["fp8"] = ml_dtypes.float8_e4m3fn
FORMATS = "fp16:chw fp16:chw2 int8:chw4 fp16:chw16 int8:chw32 fp32:hwc uint8:hwc bf16:hwc8 fp8:hwc16 int8:dla_linear"
FORMATS = [*FORMATS.split(), "fp16:dla_linear", "fp32:dhwc", "fp16:dhwc8", "int8:cdhw32"]
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def up(size, multiple):
    return -(-size // multiple) * multiple


def laid_out(x, layout, row_bytes=64):
    """The flat buffer. A depth is a part of the height, in every layout that has one."""
    x = x.reshape(*x.shape[:2], -1, x.shape[-1])
    batch, channels, height, width = x.shape
    n, c, h, w = np.indices(x.shape)
    vector = int("".join(filter(str.isdigit, layout)) or 1)
    if layout == "dla_linear":
        row = up(width, 64 // x.itemsize)
        offsets, size = ((n * channels + c) * height + h) * row + w, channels * height * row
    elif layout == "dla_hwc4":
        k = 1 if channels == 1 else 4
        row = up(width, row_bytes // (k * x.itemsize))
        offsets, size = ((n * height + h) * row + w) * k + c, height * row * k
    else:
        padded = up(channels, vector)
        size = padded * height * width
        blocked = (((n * (padded // vector) + c // vector) * height + h) * width + w) * vector + c % vector
        offsets = ((n * height + h) * width + w) * padded + c if "hwc" in layout else blocked
    flat = np.zeros(batch * size, x.dtype)
    flat[offsets] = x
    return flat


def doubling(shape, opset=17):
    return parse(opset, f"(float[{shape}] x) => (float[{shape}] y) {{ y = Add(x, x) }}")


def convolution():
    text = "(float[batch, 3, 12, 10] x) => (float[batch, 16, 12, 10] y) { c = Conv<pads=[1,1,1,1]>(x, w) y = Relu(c) }"
    return parse(17, text, w=Random(0).conv(16, 3, 3, 3))


def small_numbers(*shape):
    """Every type holds these and their doubles."""
    return Random(1).ints(0, 8, *shape).astype(np.float32)


def unit_scales(text):
    return dict.fromkeys("xy", 448 / 127 if "fp8" in text else 1.0) if "8:" in text and "uint" not in text else None


@pytest.mark.parametrize("channels", [5, 32])
@pytest.mark.parametrize("text", FORMATS)
def test_a_layout_has_its_documented_offsets(target, text, channels):
    name, layout = text.split(":")
    shape = (2, channels, 2, 3, 7) if "dhw" in layout else (2, channels, 3, 7)
    x, dtype = small_numbers(*shape), TYPES[name]
    model = doubling(", ".join(["batch", *map(str, shape[1:])]))
    options = {"target": target, "calibration": unit_scales(text), "optimization_level": 0}
    engine = tensorkiln.build(model, input_formats=text, output_formats=text, **options)

    packed = engine.pack({"x": x})
    assert packed["x"].tobytes() == laid_out(x.astype(dtype), layout).tobytes()
    assert (-1, *packed["x"].shape[1:]) == engine.inputs["x"].shape == engine.outputs["y"].shape
    packed["x"][laid_out(np.ones(shape, dtype), layout).reshape(packed["x"].shape) == 0] = 7  # Padding is ignored.
    outputs = engine.run(packed)
    assert outputs["y"].tobytes() == laid_out((2 * x).astype(dtype), layout).tobytes()
    np.testing.assert_array_equal(engine.unpack(outputs)["y"], 2 * x, strict=True)


@pytest.mark.parametrize(("name", "channels"), [("int8", 1), ("int8", 3), ("fp16", 3), ("fp16", 4)])
def test_dla_hwc4_pads_pixels_and_rows(target, name, channels):
    x, text = small_numbers(2, channels, 3, 19), f"{name}:dla_hwc4"
    model = doubling(f"2, {channels}, 3, 19")
    engine = tensorkiln.build(model, target=target, input_formats=text, calibration=unit_scales(text))
    packed = engine.pack({"x": x})
    assert packed["x"].tobytes() == laid_out(x.astype(TYPES[name]), "dla_hwc4").tobytes()
    np.testing.assert_array_equal(engine.run(packed)["y"], 2 * x)


@pytest.mark.parametrize("opset", [9, 10, 21])
def test_any_opset_and_dynamic_image_sizes(target, opset):
    engine = tensorkiln.build(doubling("n, 3, h, w", opset), target=target, input_formats="chw4", output_formats="chw2")
    for shape in [(1, 3, 4, 5), (2, 3, 1, 9), (0, 3, 2, 2)]:
        x = small_numbers(*shape)
        np.testing.assert_array_equal(engine.unpack(engine.run(engine.pack({"x": x})))["y"], 2 * x, strict=True)


def test_int8_is_scaled_rounded_and_clamped(target):
    scales = {"x": 0.5, "y": 0.25}
    engine = tensorkiln.build(
        doubling("5"), target=target, input_formats="int8:chw", output_formats="int8:chw", calibration=scales
    )
    assert (engine.input_formats["x"].scale, engine.output_formats["y"].scale) == (0.5, 0.25)
    packed = engine.pack({"x": np.float32([0.25, 0.75, -3, 20, -1e9])})
    assert packed["x"].tolist() == [0, 2, -6, 40, -128]
    assert engine.unpack(engine.run(packed))["y"].tolist() == [0, 2, -6, 31.75, -32]


def test_a_quantized_model_gives_its_own_scales():
    text = """(float[4] x) => (float[4] y) {
        q = QuantizeLinear(x, s, z) d = DequantizeLinear(q, s, z) r = Relu(d)
        p = QuantizeLinear(r, t, z) y = DequantizeLinear(p, t, z) }"""
    model = parse(17, text, s=np.float32(0.1), t=np.float32(0.3), z=np.int8(0))
    engine = tensorkiln.build(model, target="cpu", input_formats="int8:chw", output_formats="int8:chw")
    assert (engine.input_formats["x"].scale, engine.output_formats["y"].scale) == (np.float32(0.1), np.float32(0.3))
    assert engine.run({"x": np.int8([-5, 3, 60, 127])})["y"].tolist() == [0, 1, 20, 42]


@pytest.mark.parametrize("half", [False, True])
def test_pixels_are_normalized_in_the_engine(target, half):
    pixels = Random(2).ints(0, 256, 2, 12, 10, 3).astype(np.uint8)
    x = ((pixels / 255 - MEAN) / STD).astype(np.float32).transpose(0, 3, 1, 2).copy()
    normalization = tensorkiln.Normalization(MEAN, STD)
    model = half_model(convolution()) if half else convolution()
    engine = tensorkiln.build(
        model, target=target, input_formats="uint8:hwc", output_formats="fp32:chw", normalization=normalization
    )
    assert_close(engine.run({"x": pixels})["y"], run_onnxruntime(convolution(), {"x": x})["y"], 2e-3 if half else 1e-5)
    np.testing.assert_array_equal(engine.pack({"x": x.astype(np.float16) if half else x})["x"], pixels)
    assert len(groups(engine)) <= 2


def test_a_model_with_its_channels_last_is_normalized_along_them():
    normalization = tensorkiln.Normalization(mean=(1, 2, 3), scale=1)
    engine = tensorkiln.build(doubling("1, 2, 2, 3"), input_formats="uint8:chw", normalization=normalization)
    assert engine.run({"x": np.full((1, 2, 2, 3), 10, np.uint8)})["y"][0, 1, 1].tolist() == [18, 16, 14]


def test_an_output_without_padding_is_written_by_the_last_layer(target):
    options = {"target": target, "precision": "fp16", "optimization_level": 0}
    engine = tensorkiln.build(convolution(), output_formats="fp16:hwc8", **options)
    assert groups(engine)[-1] == products(engine)[0]


def test_an_int8_input_goes_straight_into_an_int8_layer(target):
    x = Random(3).floats(2, 3, 12, 10)
    options = {"target": target, "quantize": "int8", "samples": [{"x": x}], "optimization_level": 0}
    plain = tensorkiln.build(convolution(), **options)
    engine = tensorkiln.build(convolution(), input_formats="int8:hwc", **options)
    assert_close(engine.run(engine.pack({"x": x}))["y"], plain.run({"x": x})["y"], 1e-5)
    assert [group["dtype"] for group in products(engine)] == ["int8"]
    assert not any("quantize" in group["operation"] for group in groups(engine))


def test_profiles_take_the_models_shapes():
    model, shapes = doubling("n, 3, h, w"), ((1, 3, 2, 4), (2, 3, 4, 6), (4, 3, 8, 8))
    engine = tensorkiln.build(model, target="cpu", input_formats="chw4", shapes={"*": shapes})
    assert engine.profiles == [{"x": ((1, 1, 2, 4, 4), (2, 1, 4, 6, 4), (4, 1, 8, 8, 4))}]
    context = engine.context()
    context.run(engine.pack({"x": small_numbers(3, 3, 5, 7)}))
    assert tensorkiln.build(model, target="cpu", examples=context).profiles == [{"x": ((3, 3, 5, 7),) * 3}]
    with pytest.raises(tensorkiln.Error, match=r"declares \[n, 3, h, w\], which fixes axis 1"):
        tensorkiln.build(model, input_formats="hwc", shapes={"x": (1, 4, 4, 3)})


def several():
    return parse_unnamed(
        17,
        """(float[2, 3, 4] a, int64[2] ids, bool go) => (float[2, 3, 4] y, float[2, 3, 4] z) {
            y = Gather(a, ids)
            z = If(go) <then_branch = t () => (float[2, 3, 4] u) { u = Add(a, y) },
                        else_branch = e () => (float[2, 3, 4] v) { v = Neg(a) }> }""",
    )


@pytest.mark.parametrize(
    ("formats", "types"),
    [
        ("fp16:hwc", "float16 int64 bool"),
        (["bf16:chw2", "int32:chw", "chw"], "bfloat16 int32 bool"),
        ({"ids": "int32:chw", "*": "fp16:chw"}, "float16 int32 bool"),
    ],
)
def test_formats_are_for_all_or_in_order_or_by_name(target, tmp_path, formats, types):
    options = {"layer_precisions": {"y": "fp32"}, "precision_constraints": "obey", "optimization_level": 0}
    built = tensorkiln.build(several(), target=target, input_formats=formats, output_formats={"y": "hwc8"}, **options)
    built.save(tmp_path / "model.kiln")
    engine = tensorkiln.load(tmp_path / "model.kiln")
    assert [info.dtype.name for info in engine.inputs.values()] == types.split()
    assert (engine.input_formats, engine.output_formats) == (built.input_formats, built.output_formats)
    inputs = {"a": small_numbers(2, 3, 4), "ids": np.int64([1, 0]), "go": np.array(True)}
    outputs = engine.unpack(engine.run(engine.pack(inputs)))
    np.testing.assert_array_equal(outputs["z"], inputs["a"] + outputs["y"])
    np.testing.assert_array_equal(outputs["y"], inputs["a"][::-1])


def test_a_refit_and_the_guard_keep_the_formats(tmp_path):
    x, other = Random(4).floats(1, 3, 12, 10), convolution()
    other.graph.initializer[0].CopyFrom(onnx.numpy_helper.from_array(Random(5).conv(16, 3, 3, 3), "w"))
    options = {"input_formats": "hwc8", "output_formats": "chw32", "samples": [{"x": x}], "max_error": 1e-5}
    tensorkiln.build(convolution(), target="cpu", precision="fp16", **options).save(tmp_path / "a", weights="stripped")
    engine = tensorkiln.load(tmp_path / "a").refit(other)
    assert_close(engine.unpack(engine.run(engine.pack({"x": x})))["y"], run_onnxruntime(other, {"x": x})["y"], 1e-5)


@pytest.mark.parametrize(
    ("shape", "options", "words"),
    [
        ("2, 3", {"input_formats": "fp16:chw16"}, r"input 'x' \(float32 2x3\) cannot be fp16:chw16: it has too few"),
        ("1, c, 2, 2", {"output_formats": "hwc8"}, "pads the channels"),
        ("1, 3, 2, w", {"input_formats": "dla_linear"}, "pads the width"),
        ("1, 2, 2, 2", {"input_formats": "dla_hwc4"}, "1, 3 or 4 channels"),
        ("1, 3, 2, 2", {"output_formats": "dla_hwc4"}, "is for inputs"),
        ("2", {"input_formats": "int8:chw"}, "has no scale"),
        ("2", {"input_formats": "int32:chw"}, "floats convert to"),
        ("2", {"input_formats": ["chw", "chw"]}, "2 formats for the model's 1 input"),
        ("2", {"output_formats": {"x": "chw"}}, "matches no output; the model has 'y'"),
        ("2", {"input_formats": "fp16:nchw"}, "TYPE:LAYOUT"),
        ("2", {"normalization": {"x": tensorkiln.Normalization()}}, "only if it is converted from uint8"),
        ("2", {"input_formats": "uint8:chw", "normalization": tensorkiln.Normalization(MEAN)}, "for 3 channels"),
        ("2", {"input_formats": "uint8:chw", "normalization": tensorkiln.Normalization(std=0)}, "finite"),
    ],
)
def test_a_format_that_does_not_suit_is_refused(shape, options, words):
    with pytest.raises(tensorkiln.Error, match=words):
        tensorkiln.build(doubling(shape), **options)


def test_packing_checks_its_arrays():
    engine = tensorkiln.build(doubling("n, 3, 2, 2"), input_formats="fp16:hwc", output_formats="chw4")
    with pytest.raises(tensorkiln.Error, match=r"is \?x3x2x2 in the model, but was given 1x2x2x3"):
        engine.pack({"x": small_numbers(1, 2, 2, 3)})
    with pytest.raises(tensorkiln.Error, match="float32 in the model, but was given float64"):
        engine.pack({"x": np.zeros((1, 3, 2, 2))})
    with pytest.raises(tensorkiln.Error, match=r"\?x1x2x2x4 when it is packed"):
        engine.unpack({"y": small_numbers(1, 3, 2, 2)})


# ---- The command


@pytest.fixture
def model_file(tmp_path):
    onnx.save(convolution(), tmp_path / "model.onnx")
    return tmp_path / "model.onnx"


def test_run_bench_and_verify_speak_of_the_models_tensors(kiln, tmp_path, model_file, target):
    x, engine, sample = Random(6).floats(2, 3, 12, 10), tmp_path / "model.kiln", tmp_path / "sample"
    want = run_onnxruntime(convolution(), {"x": x})["y"]
    sample.mkdir()
    save_array(sample / "input_0.npy", x)
    save_array(sample / "output_0.npy", want)
    flags = ["--inputIOFormats=int8:dla_hwc4", "--outputIOFormats=fp16:chw16+chw32", "--calibMethod=minmax"]
    kiln("build", model_file, "-o", engine, f"--target={target}", f"--samples={sample}", *flags)

    got = first_output(kiln, tmp_path, engine, f"--inputs={sample}")
    assert_close(got, want, 2e-2)
    packed = save_array(tmp_path / "packed.npy", tensorkiln.load(engine).pack({"x": x})["x"])
    np.testing.assert_array_equal(first_output(kiln, tmp_path, engine, "-i", packed), got)
    kiln("verify", engine, f"--samples={sample}", "--tolerance=0.02")
    timed = json.loads(kiln("bench", engine, "--shapes=x:5x3x12x10", "--json", *QUICK).stdout)
    assert timed["inputs"][0]["shape"] == [5, 12, 16, 4]
    [port] = json.loads(kiln("inspect", engine, "--json").stdout)["inputs"]
    assert (port["layout"], port["model_shape"]) == ("dla_hwc4", [-1, 3, 12, 10])
    assert port["scale"] == pytest.approx(abs(x).max() / 127)
    assert "which is fp16:chw16 of float32 ?x16x12x10" in kiln("inspect", engine).stdout
    wrong = save_array(tmp_path / "wrong.npy", x[0])
    assert_refused(kiln, tmp_path, ["run", engine, "-i", wrong], ["float32 ?x3x12x10", "int8 ?x12x16x4"])


def test_image_flags_are_built_into_a_uint8_input(kiln, tmp_path, model_file):
    Image.fromarray(Random(7).ints(0, 256, 30, 20, 3).astype(np.uint8)).save(tmp_path / "photo.png")
    photo, flags = f"--input={tmp_path / 'photo.png'}", ["--mean=0.485,0.456,0.406", "--std=0.229,0.224,0.225"]
    want = first_output(kiln, tmp_path, model_file, photo, *flags)
    kiln("build", model_file, "-o", tmp_path / "model.kiln", "--inputIOFormats=x=uint8:hwc", "--dim=batch=1:4", *flags)
    assert_close(first_output(kiln, tmp_path, tmp_path / "model.kiln", photo), want, 1e-5)
    assert_close(first_output(kiln, tmp_path, model_file, photo, "--inputIOFormats=uint8:hwc", *flags), want, 1e-5)


@pytest.mark.parametrize(
    ("text", "words"), [("fp64:chw", "not a type"), ("fp16", "not a layout"), ("", "not a layout")]
)
def test_a_misspelled_format_is_wrong_usage(kiln, tmp_path, model_file, text, words):
    arguments = ["build", model_file, "-o", "model.kiln", f"--inputIOFormats={text}"]
    assert_refused(kiln, tmp_path, arguments, ["--inputIOFormats", words] if text else ["--inputIOFormats"], status=2)
