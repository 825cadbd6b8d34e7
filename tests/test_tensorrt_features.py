"""tensorkiln.tensorrt on calibration, IO formats, DLA and plugins."""

import json

import numpy as np
import pytest

import tensorkiln
import tensorkiln.tensorrt as trt
from support import FP16_TOLERANCE, Random, assert_close, f32, parse, run_onnxruntime
from tensorrt_support import Buffer, Build, infer, run_aliased

pytestmark = pytest.mark.usefixtures("on_cpu")
everywhere = pytest.mark.usefixtures("on_target")
INT8_TOLERANCE = 3e-2

RANDOM = Random(0)
TEXT = """(float[batch, 3, 6, 8] x) => (float[batch, 18, 4, 6] y) {
    c = Conv(x, w)
    r = Relu(c)
    y = Conv(r, v)
}"""
WEIGHTS = {"w": RANDOM.conv(16, 3, 3, 3), "v": RANDOM.conv(18, 16, 1, 1)}
MODEL = parse(17, TEXT, **WEIGHTS)
BATCHES = RANDOM.between(-1, 1, 3, 2, 3, 6, 8)
X = BATCHES[0]
WANT = run_onnxruntime(MODEL, {"x": X})["y"]
RANGE = (1, 3, 6, 8), X.shape, (4, 3, 6, 8)


def calibrator(base, batches=BATCHES, cache=None):
    class Calibrator(base):
        def __init__(self):
            base.__init__(self)
            self.batches, self.cache = iter(batches), cache

        def get_batch(self, names):
            assert names == ["x"]
            self.buffer = next(map(Buffer, self.batches), None)
            return self.buffer and [int(self.buffer)]

        def read_calibration_cache(self):
            return self.cache

        def write_calibration_cache(self, cache):
            self.cache = cache.tobytes()

        def get_quantile(self):
            return 0.75

    return Calibrator()


def quantizing(source=None):
    build = Build(MODEL)
    build.config.set_flag(trt.BuilderFlag.INT8)
    build.config.int8_calibrator = source
    build.profile(x=RANGE)
    return build


def convolution_types(engine):
    return [group["dtype"] for group in engine._description["groups"] if "conv" in group["operation"]]


@everywhere
def test_a_calibrator_and_its_cache():
    source = calibrator(trt.IInt8MinMaxCalibrator)
    engine = quantizing(source).engine()
    assert convolution_types(engine) == ["int8"] * 2
    assert_close(got := infer(engine, x=X)["y"], WANT, INT8_TOLERANCE)
    assert tensorkiln.Calibration(source.cache)["x"] == pytest.approx(np.abs(BATCHES).max() / 127)
    again = quantizing(calibrator(trt.IInt8EntropyCalibrator2, [], source.cache))
    np.testing.assert_array_equal(infer(again.engine(), x=X)["y"], got)


def test_the_calibration_profile_and_the_method():
    build = quantizing(source := calibrator(trt.IInt8LegacyCalibrator, [BATCHES.reshape(6, 3, 6, 8)]))
    profile = build.builder.create_optimization_profile()
    profile.set_shape("x", *[(6, 3, 6, 8)] * 3)
    build.config.set_calibration_profile(profile)
    build.network.get_input(0).dtype = trt.float16  # The batches stay float32.
    build.serialized()
    assert tensorkiln.Calibration(source.cache)["x"] * 127 == pytest.approx(
        np.quantile(np.abs(BATCHES), 0.75), rel=0.01
    )


def test_int8_without_scales():
    assert "set int8_calibrator, or dynamic ranges" in quantizing().refusal()
    assert "gave no batch" in quantizing(calibrator(trt.IInt8EntropyCalibrator2, [])).refusal()
    build = quantizing(calibrator(trt.IInt8EntropyCalibrator2))
    build.config._profiles.clear()
    assert "set_calibration_profile" in build.refusal()


def test_dynamic_ranges_a_pinned_layer_and_an_int8_input():
    build = quantizing()
    x, last = build.network.get_input(0), build.network[2]
    assert not x.set_dynamic_range(1, -1)
    x.dynamic_range, x.dtype = (-1, 0.5), trt.int8
    assert last.get_input(0).set_dynamic_range(-3, 3)
    assert convolution_types(build.engine()) == ["int8"] * 2
    last.precision = trt.float32
    engine = build.engine()
    assert convolution_types(engine) == ["int8", "float32"]
    assert_close(infer(engine, x=np.int8((X * 127).round()))["y"], WANT, INT8_TOLERANCE)


def test_quantizers_need_no_calibrator():
    build = Build()
    scale = build.network.add_constant((), f32(0.25)).get_output(0)
    codes = build.network.add_quantize(build.network.add_input("x", trt.float32, X.shape), scale)
    codes.precision = trt.int8
    build.network.mark_output(y := build.network.add_dequantize(codes.get_output(0), scale).get_output(0))
    build.config.set_flag(trt.BuilderFlag.INT8)
    assert_close(infer(build.engine(), x=X)[y.name], (X * 4).round() / 4)


@everywhere
@pytest.mark.parametrize(("layout", "lanes"), [("HWC", 1), ("HWC8", 8), ("CHW16", 16), ("DLA_LINEAR", 1)])
def test_formats_are_addressed_by_their_strides(layout, lanes):
    build = Build(MODEL)
    build.profile(x=RANGE)
    for tensor in build.network.get_input(0), build.network.get_output(0):
        tensor.dtype, tensor.allowed_formats = trt.float16, 1 << int(trt.TensorFormat[layout])
    engine = build.engine()
    context = engine.create_execution_context()
    assert (engine.get_tensor_shape("y"), engine.get_tensor_profile_shape("x", 0)) == ((-1, 18, 4, 6), list(RANGE))
    assert (engine.get_tensor_format("x").name, engine.get_tensor_components_per_element("x")) == (layout, lanes)
    assert engine.get_tensor_vectorized_dim("x") == (1 if lanes > 1 else -1)
    assert context.set_input_shape("x", X.shape)

    def places(name):
        n, c, h, w = np.indices(context.get_tensor_shape(name))
        return np.tensordot(context.get_tensor_strides(name), [n, c // lanes, h, w], 1) * lanes + c % lanes

    packed = np.zeros(places("x").max() + 64, np.float16)
    packed[places("x")] = X
    x, y = Buffer(packed), Buffer(np.zeros(context.get_max_output_size("y") // 2, np.float16))
    assert context.execute_v2([int(x), int(y)])
    assert_close(y.read()[places("y")], WANT.astype(np.float16), FP16_TOLERANCE)


def test_dla():
    model = parse(17, TEXT.replace("batch", "2").replace("Relu", "Erf"), **WEIGHTS)
    build = Build(model)
    config = build.config
    config.set_flag(trt.BuilderFlag.FP16)
    config.default_device_type, config.DLA_core = trt.DeviceType.DLA, 1
    assert [config.can_run_on_DLA(layer) for layer in build.network] == [True, False, True]
    assert "Erf_1" in build.refusal()
    config.set_flag(trt.BuilderFlag.GPU_FALLBACK)
    config.set_device_type(build.network[2], trt.DeviceType.GPU)
    engine = build.engine()
    plan = json.loads(engine._engine.describe("json"))["dla"]
    assert (plan["core"], [layer["device"] for layer in plan["layers"]]) == (1, ["dla", "gpu", "gpu"])
    assert_close(infer(engine, x=X)["y"], run_onnxruntime(model, {"x": X})["y"], FP16_TOLERANCE)


def test_a_stock_plugin_after_a_model():
    build, registry = Build(), trt.get_plugin_registry()
    assert trt.init_libnvinfer_plugins(build.log, "")
    assert all(registry.get_plugin_creator(creator.name, "1") == creator for creator in registry.plugin_creator_list)
    assert registry.get_plugin_creator("Nothing_TRT", "1") is None
    fields = trt.PluginFieldCollection([trt.PluginField("max_output_boxes", np.int32([3]), trt.PluginFieldType.INT32)])
    fields.append(trt.PluginField("score_threshold", f32([0.2]), trt.PluginFieldType.FLOAT32))
    plugin = registry.get_plugin_creator("EfficientNMS_TRT", "1").create_plugin("nms", fields)
    inputs = [
        build.network.add_input(*port)
        for port in [("boxes", trt.float32, (1, 4, 4)), ("scores", trt.float32, (1, 4, 1))]
    ]
    layer = build.network.add_plugin_v2(inputs, plugin)
    assert layer.num_outputs == 4
    for index, name in enumerate(["count", "kept", "confidence", "classes"]):
        layer.get_output(index).name = name
        build.network.mark_output(layer.get_output(index))
    boxes = f32([[[0, 0, 9, 9], [0, 0, 9, 8], [20, 20, 30, 30], [40, 40, 50, 50]]])
    outputs = infer(build.engine(), boxes=boxes, scores=f32([[[0.5], [0.75], [0.25], [0.1]]]))
    assert (outputs["count"].item(), outputs["confidence"].tolist()) == (2, [[0.75, 0.25, 0]])


OPENS_A_PLUGIN = """
import ctypes, sys
import tensorrt as trt
registry = trt.get_plugin_registry()
print(registry.load_library("absent.so"), registry.get_creator("Frames", "1", "com.example"))
ctypes.CDLL(sys.argv[1])
trt.init_libnvinfer_plugins(None, "")
fields = [trt.PluginField("window", [4]), trt.PluginField("hop", [2])]
plugin = registry.get_creator("Frames", "1", "com.example").create_plugin("frames", fields, trt.TensorRTPhase.BUILD)
network = trt.Builder(trt.Logger()).create_network()
print(network.add_plugin_v3([network.add_input("x", trt.float32, (-1, 10))], [], plugin).get_output(0).shape)
"""


def test_a_library_that_a_script_opens(build_folder):
    printed = run_aliased("-c", OPENS_A_PLUGIN, build_folder / "tests" / "c" / "libframes.so")
    assert "absent.so" in printed and printed.endswith("None None\n(-1, 4)\n")
