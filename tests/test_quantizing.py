"""From a float model and its scales to one with Q/DQ nodes."""

import logging

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import tensorkiln
from precision_support import half_model, products, relative_error
from support import Random, assert_close, f32, parse, run_onnxruntime, run_reference


def quantize(model, samples, target="cpu", dtype="int8", **options):
    scales = tensorkiln.calibrate(model, samples, method="minmax", quantize=dtype or "int8", target=target)
    return tensorkiln.build(model, target=target, quantize=dtype, calibration=scales, optimization_level=0, **options)


@pytest.fixture
def exported(tmp_path):
    def export(engine):
        engine.export(tmp_path / "exported.onnx")
        onnx.checker.check_model(tmp_path / "exported.onnx", full_check=True)
        return onnx.load(tmp_path / "exported.onnx")

    return export


def quantized_inputs(model):
    """For each node that reads any, which of its inputs are dequantized."""
    results = {node.output[0] for node in model.graph.node if node.op_type == "DequantizeLinear"}
    found = {node.name: [k for k, name in enumerate(node.input) if name in results] for node in model.graph.node}
    return {name: inputs for name, inputs in found.items() if inputs}


def residual_network(seed=0):
    random = Random(seed)
    text = """(float[n, 16, 8, 8] x) => (float[n, 16] y) {
        a = Conv<pads=[1,1,1,1]>(x, w0) b = BatchNormalization(a, one, bias, bias, one) skip = Relu(b)
        c = Conv<pads=[1,1,1,1]>(skip, w1, bias) sum = Add(c, skip) d = Relu(sum)
        e = GlobalAveragePool(d) f = Flatten(e) y = Gemm<transB=1>(f, w2, bias) }"""
    weights = {"w0": random.conv(16, 16, 3, 3), "w1": random.conv(16, 16, 3, 3), "w2": random.dense(16, 16)}
    return parse(17, text, **weights, one=random.between(0.5, 2, 16), bias=random.floats(16, scale=0.1))


def attention():
    text = """(float[8, 32] x) => (float[8, 32] y) {
        q = MatMul(x, wq) k = MatMul(x, wk) t = Transpose(k) s = MatMul(q, t) p = Softmax(s) a = MatMul(p, x)
        o = MatMul(a, wq) y = Add(o, x) }"""
    return parse(17, text, wq=Random(1).dense(32, 32) / 2, wk=Random(2).dense(32, 32) / 2)


IMAGES, TOKENS = {"x": Random(3).floats(4, 16, 8, 8)}, {"x": Random(4).floats(8, 32)}


@pytest.mark.parametrize("precision", ["fp32", "fp16", "bf16"])
@pytest.mark.parametrize(("dtype", "limit"), [("int8", 0.02), ("fp8", 0.05)])
def test_a_quantized_engine_is_close_and_survives_saving(target, tmp_path, dtype, limit, precision):
    engine = quantize(residual_network(), IMAGES, target, dtype, precision=precision)
    got = engine.run(IMAGES)["y"]
    assert 1e-3 < relative_error(got, run_onnxruntime(residual_network(), IMAGES)["y"]) < limit
    assert dtype == "fp8" or {group["dtype"] for group in products(engine)} == {"int8"}
    sizes = {}
    for weights in ("compact", "exact"):
        engine.save(tmp_path / weights, weights=weights)
        np.testing.assert_array_equal(tensorkiln.load(tmp_path / weights).run(IMAGES)["y"], got)
        sizes[weights] = (tmp_path / weights).stat().st_size
    assert sizes["compact"] < sizes["exact"] - 2 * 2 * 16 * 16 * 9


def test_a_skip_path_travels_in_8_bits_through_one_quantizer(exported):
    engine = quantize(residual_network(), IMAGES)
    model = exported(engine)
    assert quantized_inputs(model) == {"Conv_0": [0, 1], "Conv_3": [0, 1], "Add_4": [1], "Gemm_8": [0, 1]}
    assert [node.input[0] for node in model.graph.node if node.op_type == "QuantizeLinear"] == ["x", "skip", "f"]
    assert not {"w0", "w1", "w2"} & {weight.name for weight in model.graph.initializer}
    assert_close(engine.run(IMAGES)["y"], run_onnxruntime(model, IMAGES)["y"], 2e-3)


def test_attention_and_a_residual_stream_stay_wide_unless_a_rule_asks(exported):
    projections = {name: [0, 1] for name in ("MatMul_0", "MatMul_1", "MatMul_6")}
    assert quantized_inputs(exported(quantize(attention(), TOKENS))) == projections
    asked = quantize(attention(), TOKENS, layer_precisions={"MatMul_3": "int8"})
    assert quantized_inputs(exported(asked)) == projections | {"MatMul_3": [0, 1]}


def test_positions_angles_and_coordinates_are_not_quantized(exported):
    text = """(float[2, 8] x, int64[2, 8] places, float[2, 3] points) => (float[2, 8] y) {
        p = Cast<to=1>(places) a = MatMul(p, w) angles = MatMul(x, v) b = Sin(angles) c = MatMul(points, u)
        d = Sum(a, b, c) y = MatMul(d, w) }"""
    random = Random(18)
    model = parse(17, text, w=random.dense(8, 8), v=random.dense(8, 8), u=random.dense(3, 8))
    sample = {"x": random.floats(2, 8), "places": random.ints(0, 5000, 2, 8), "points": random.floats(2, 3)}
    assert list(quantized_inputs(exported(quantize(model, sample)))) == ["MatMul_6"]


@pytest.mark.parametrize(
    ("options", "names"),
    [
        ({"layer_precisions": {"Conv_0": "fp32"}}, "Conv_3 Add_4 Gemm_8"),
        ({"layer_precisions": {"Conv": "fp16"}}, "Gemm_8"),
        ({"layer_precisions": {"Add": "fp32"}}, "Conv_0 Conv_3 Gemm_8"),
        ({"layer_precisions": {"*": "fp16", "Conv_0": "int8"}}, "Conv_0"),
        ({"dtype": None, "layer_precisions": {"Gemm": "fp8"}}, "Gemm_8"),
        ({"dtype": None, "layer_output_types": {"Relu_5": "int8"}}, "GlobalAveragePool_6"),
    ],
)
def test_layer_rules_choose_what_is_quantized(target, exported, options, names):
    engine = quantize(residual_network(), IMAGES, target, **options)
    assert list(quantized_inputs(exported(engine))) == names.split()
    assert relative_error(engine.run(IMAGES)["y"], run_onnxruntime(residual_network(), IMAGES)["y"]) < 2**-4


@pytest.mark.parametrize(
    ("x", "node", "shape", "axis"),
    [
        ((1, 16, 3, 3), "y = Conv(x, w)", (5, 16, 2, 2), 0),
        ((1, 16, 3, 3), "y = ConvTranspose(x, w)", (16, 5, 2, 2), 1),
        ((3, 16), "y = Gemm(x, w)", (16, 5), 1),
        ((16, 3), "y = Gemm<transA=1, transB=1>(x, w)", (5, 16), 0),
        ((2, 3, 16), "y = MatMul(x, w)", (2, 16, 5), 2),
        ((3, 16), "v = Transpose(w) u = Identity(v) y = MatMul(x, u)", (5, 16), 0),
    ],
)
@pytest.mark.parametrize(("dtype", "largest"), [("int8", 127), ("fp8", 448)])
def test_weights_have_a_scale_for_each_output(exported, x, node, shape, axis, dtype, largest):
    sizes = f32([1e-6, 1, 0, 30, 1e4]).reshape([-1 if k == axis else 1 for k in range(len(shape))])
    w, sample = Random(5).floats(*shape) * sizes, {"x": Random(6).floats(*x)}
    model = parse(17, f"(float{list(x)} x) => (float[{','.join('?' * len(x))}] y) {{ {node} }}", w=w)
    graph = exported(quantize(model, sample, dtype=dtype)).graph
    weights = {weight.name: numpy_helper.to_array(weight) for weight in graph.initializer}
    [dequantize] = (each for each in graph.node if each.op_type == "DequantizeLinear" and each.input[0] in weights)
    codes, scales, zeros = (weights[name] for name in dequantize.input)
    rows = np.moveaxis(w, axis, 0).reshape(5, -1)
    np.testing.assert_allclose(np.delete(scales, 2), np.delete(abs(rows).max(1) / largest, 2), 1e-6)
    steps = rows / scales[:, None]
    want = np.rint(steps).astype(np.int8) if dtype == "int8" else steps.astype(ml_dtypes.float8_e4m3fn)
    np.testing.assert_array_equal(np.moveaxis(codes, dequantize.attribute[0].i, 0).reshape(5, -1), want, strict=True)
    assert not zeros.astype(int).any()
    headroom = 4 if dtype == "fp8" else 1
    assert weights["x_scale"] == pytest.approx(headroom * abs(sample["x"]).max() / largest)


@pytest.mark.parametrize("half", [np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize("dtype", ["int8", "fp8"])
def test_a_model_in_16_bits_is_quantized_too(target, exported, half, dtype):
    model, sample = half_model(attention(), half), {"x": TOKENS["x"].astype(half)}
    engine = quantize(model, sample, target, dtype)
    assert len(quantized_inputs(exported(engine))) == 3
    assert relative_error(engine.run(sample)["y"], run_onnxruntime(attention(), TOKENS)["y"]) < 0.03


def test_a_quantized_model_needs_no_scales_and_takes_none(exported):
    engine, messages = quantize(residual_network(), IMAGES), []
    model = exported(engine)
    for scales in (None, {"x": 1}):
        options = {"quantize": "int8", "calibration": scales, "log": lambda *message: messages.append(message)}
        again = tensorkiln.build(model, target="cpu", **options)
        np.testing.assert_array_equal(again.run(IMAGES)["y"], engine.run(IMAGES)["y"])
    [warning] = (text for level, text in messages if level == logging.WARNING)
    assert "quantized already" in warning


def test_a_weight_that_is_not_finite_is_refused():
    model = parse(17, "(float[1, 8] x) => (float[1, 1] y) { y = MatMul(x, w) }", w=f32([[1], [np.nan]] * 4))
    with pytest.raises(tensorkiln.Error, match="weight 'w' holds infinity or NaN"):
        tensorkiln.build(model, quantize="int8", calibration={"x": 1})


# ---- Channels

UNEVEN = f32([100, *[1] * 15])


def uneven_model(kind):
    """One channel of `a` is a hundred times the others, and matters as much as they do."""
    random = Random(7)
    if kind == "MatMul":
        text = "(float[n, 5, 16] x) => (float[n, 5, 8] y) { a = Mul(x, gain) y = MatMul(a, w) }"
        return parse(17, text, gain=UNEVEN, w=random.dense(16, 8) / UNEVEN[:, None]), (5, 16)
    groups = {"Conv": 1, "grouped": 2, "depthwise": 16}[kind]
    w = random.conv(16, 16 // groups, 3, 3) / np.repeat(UNEVEN.reshape(groups, -1), 16 // groups, 0)[..., None, None]
    text = f"""(float[n, 16, 10, 10] x) => (float[n, 16, 3, 3] y) {{
        b = Mul(x, gain) a = MaxPool<kernel_shape=[2, 2], strides=[2, 2]>(b) y = Conv<group={groups}>(a, w) }}"""
    return parse(17, text, gain=UNEVEN[:, None, None], w=w), (16, 10, 10)


@pytest.mark.parametrize("kind", ["MatMul", "Conv", "grouped", "depthwise"])
def test_uneven_channels_are_balanced(target, tmp_path, exported, kind):
    model, shape = uneven_model(kind)
    sample = {"x": Random(8).floats(32, *shape)}
    want, scales = run_onnxruntime(model, sample)["y"], tensorkiln.calibrate(model, sample, target=target)
    options = {"target": target, "quantize": "int8", "optimization_level": 0}
    engine = tensorkiln.build(model, calibration=scales, **options)
    got = engine.run(sample)["y"]
    assert relative_error(got, want) < 0.04
    assert relative_error(tensorkiln.build(model, calibration=bytes(scales), **options).run(sample)["y"], want) > 0.3
    assert_close(got, run_onnxruntime(exported(engine), sample)["y"], 2e-3)
    engine.save(tmp_path / "model.kiln", weights="stripped")
    np.testing.assert_array_equal(tensorkiln.load(tmp_path / "model.kiln").refit(model).run(sample)["y"], got)


@pytest.mark.parametrize("bias", ["", ", b"])
def test_the_bias_takes_back_what_rounded_weights_shift(bias):
    text = f"(float[n, 64, 4, 4] x) => (float[n, 8, 2, 2] y) {{ y = Conv(x, w{bias}) }}"
    model = parse(17, text, w=Random(9).conv(8, 64, 3, 3), b=Random(10).floats(8))
    sample = {"x": Random(11).between(4, 5, 64, 64, 4, 4)}
    want, scales = run_onnxruntime(model, sample)["y"], tensorkiln.calibrate(model, sample, method="minmax")
    engines = (tensorkiln.build(model, quantize="int8", calibration=each) for each in (scales, bytes(scales)))
    corrected, plain = (abs((engine.run(sample)["y"] - want).mean((0, 2, 3))).max() for engine in engines)
    assert corrected < plain / 10


# ---- The accuracy guard


@pytest.mark.parametrize(("precision", "limit", "wide"), [("fp32", 0.05, "float32"), ("fp16", 0.05, "float16")])
def test_the_guard_widens_only_the_layer_that_suffers(target, exported, tmp_path, precision, limit, wide):
    random = Random(12)
    text = """(float[8, 16] x) => (float[8, 16] y) {
        a = MatMul(x, w0) b = Mul(a, gain) c = MatMul(b, w1) d = Tanh(c) y = MatMul(d, w2) }"""
    weights = {"w0": random.dense(16, 16), "w1": random.dense(16, 16) / UNEVEN[:, None], "w2": random.dense(16, 16)}
    model, sample = parse(17, text, gain=UNEVEN, **weights), {"x": random.floats(8, 16)}
    options = {"target": target, "quantize": "int8", "precision": precision, "optimization_level": 0}
    assert not tensorkiln.build(model, samples=iter([sample]), **options).verify(sample)

    engine = tensorkiln.build(model, samples=iter([sample]), max_error=limit, **options)
    assert [group["dtype"] for group in products(engine)] == ["int8", wide, "int8"]
    assert list(quantized_inputs(exported(engine))) == ["MatMul_0", "MatMul_4"]
    assert relative_error(engine.run(sample)["y"], run_onnxruntime(model, sample)["y"]) <= limit
    engine.save(tmp_path / "model.kiln")
    assert [group["dtype"] for group in products(tensorkiln.load(tmp_path / "model.kiln"))] == ["int8", wide, "int8"]

    strict = tensorkiln.build(model, samples=[sample], max_error=1e-5, **options)
    assert {group["dtype"] for group in products(strict)} == {"float32"}


def test_verify_names_the_layer_to_pin():
    model, shape = uneven_model("MatMul")
    sample = {"x": Random(13).floats(2, *shape)}
    assert "--layerPrecisions=MatMul_1:fp32" in str(quantize(model, sample).verify(sample))


# ---- Exporting raises the opset

OLD_NODES = [
    (9, "y = Slice<starts=[1], ends=[3], axes=[2]>(c)"),
    (9, "y, i = TopK<k=2>(c)"),
    (8, "y = Upsample<scales=[1.0, 1.0, 2.0, 1.5]>(c)"),
    (9, 'y = Upsample<mode="linear">(c, scales)'),
    (10, "y = Resize(c, scales)"),
    (10, "y = Clip<max=0.5>(c)"),
    (10, "y = Pad<pads=[0, 0, 1, 0, 0, 0, 0, 2], value=3.0>(c)"),
    (11, "y = Dropout<ratio=0.3>(c)"),
    (11, "s = Squeeze<axes=[0]>(c) r = ReduceSum<axes=[1]>(s) y = Unsqueeze<axes=[0]>(r)"),
    (11, "y, z = Split<axis=1, split=[3, 13]>(c)"),
    (12, "s = Softmax(c) y = LogSoftmax<axis=3>(s)"),
    (17, "m = ReduceMean<axes=[2]>(c) y, z = Split<axis=1>(m)"),
    (
        11,
        """y = If(yes) <then_branch = t () => (float[?, ?, ?, ?] u) { u = ReduceSum<axes=[2]>(c) },
                        else_branch = e () => (float[?, ?, ?, ?] v) { v = Softmax<axis=2>(c) }>""",
    ),
]


@pytest.mark.parametrize(("dtype", "needed"), [("int8", 13), ("fp8", 19)])
@pytest.mark.parametrize(("opset", "nodes"), OLD_NODES)
def test_an_export_means_the_same_in_its_newer_opset(exported, opset, nodes, dtype, needed):
    text = f"(float[1, 16, 4, 4] x) => (float[?, ?, ?, ?] y) {{ c = Conv(x, w) {nodes} }}"
    model = parse(opset, text, w=Random(14).conv(16, 16, 1, 1), scales=f32([1, 1, 2, 1.5]), yes=np.array(False))
    sample = {"x": Random(15).floats(1, 16, 4, 4)}
    engine = quantize(model, sample, dtype=dtype, layer_precisions={"Conv": dtype})
    result = exported(engine)
    assert result.opset_import[0].version == max(opset, needed)
    assert_close(run_onnxruntime(result, sample)["y"], engine.run(sample)["y"])


def test_the_opset_of_a_function_is_raised_with_the_model(exported):
    model = onnx.parser.parse_model("""<ir_version: 8, opset_import: ["" : 17, "local" : 1]>
        main (float[2, 8] x) => (float[2, 1] y) { a = MatMul(x, w) y = local.Mean(a) }
        <domain: "local", opset_import: ["" : 17]> Mean (u) => (v) { v = ReduceMean<axes=[1]>(u) }""")
    model.graph.initializer.append(numpy_helper.from_array(Random(16).dense(8, 4), "w"))
    sample = {"x": Random(17).floats(2, 8)}
    engine = quantize(model, sample, dtype="fp8")
    assert_close(run_reference(exported(engine), sample)["y"], engine.run(sample)["y"])
