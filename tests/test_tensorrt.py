"""tensorkiln.tensorrt as 10.16: parsing, building, running and refitting."""

import ctypes
import gc
import io
import json
import re

import numpy as np
import onnx
import pytest

import tensorkiln
import tensorkiln.tensorrt as trt
from support import FP16_TOLERANCE, Random, assert_close, f32, i64, parse, run_onnxruntime
from tensorrt_support import Buffer, Build, Log, driver, infer
from test_tuning import HEADING, branching_network

pytestmark = pytest.mark.usefixtures("on_cpu")
everywhere = pytest.mark.usefixtures("on_target")

RANDOM = Random(0)
X, W = RANDOM.floats(2, 3, 8, 8), RANDOM.conv(4, 3, 3, 3)
TEXT = """(float[batch, 3, 8, 8] x) => (float[batch, 4] y) {
    c = Conv <kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1]> (x, w)
    r = Relu(c)
    p = Pow(r, two)
    y = ReduceMean <axes = [2, 3], keepdims = 0> (p)
}"""
MODEL = parse(17, TEXT, w=W, two=f32(2))
WANT = run_onnxruntime(MODEL, {"x": X})["y"]
RANGE = (1, 3, 8, 8), (2, 3, 8, 8), (4, 3, 8, 8)


def test_types_shapes_and_the_logger(capsys):
    dims = trt.Dims([-1, 3])
    dims[0] = np.int64(2)
    assert (dims == (2, 3), dims != (2, 3), str(dims), dims[1:], trt.volume(dims), trt.volume(())) == (
        True,
        False,
        "(2, 3)",
        (3,),
        6,
        1,
    )
    assert (trt.DimsHW(2, 5).w, trt.Dims3([1, 2, 3]), trt.Dims4()) == (5, (1, 2, 3), (0, 0, 0, 0))
    assert (f"{trt.float16}", int(trt.int64), trt.int4.itemsize, trt.bfloat16.itemsize) == ("DataType.HALF", 8, 0.5, 2)
    assert (trt.nptype(trt.bool), trt.float16 == 1) == (np.bool_, False)
    with pytest.raises(TypeError):
        trt.nptype(trt.bfloat16)
    packed = np.uint8([0xF1, 0x07])
    assert trt.Weights(trt.int4, packed.ctypes.data, 3).numpy().tolist() == [1, -1, 7]
    assert (trt.Weights(W).nbytes, trt.Weights().size) == (W.nbytes, 0)
    logger = trt.Logger()
    logger.log(trt.Logger.Severity.INFO, "quiet")
    logger.log(trt.Logger.WARNING, "loud")
    assert re.fullmatch(r"\[\d\d/\d\d/\d{4}-\d\d:\d\d:\d\d\] \[TRT\] \[W\] loud\n", capsys.readouterr().out)


def test_a_parsed_network_can_be_walked():
    network = Build(MODEL).network
    assert [layer.type.name for layer in network] == ["CONVOLUTION", "ACTIVATION", "ELEMENTWISE", "REDUCE"]
    x, conv, power = network.get_input(0), network[0], network.get_layer(2)
    assert (x.name, x.shape, x.dtype, x.is_network_input, x.get_dimension_name(0)) == (
        "x",
        (-1, 3, 8, 8),
        trt.float32,
        True,
        "batch",
    )
    assert (conv.name, conv.get_input(0), conv.get_output(0).shape) == ("Conv_0", x, (-1, 4, 4, 4))
    conv.__class__, power.__class__ = trt.IConvolutionLayer, trt.IElementWiseLayer
    assert (conv.stride_nd, conv.padding_nd, conv.bias.size, power.op) == (
        (2, 2),
        (1, 1),
        0,
        trt.ElementWiseOperation.POW,
    )
    np.testing.assert_array_equal(conv.kernel, W.ravel())
    with pytest.raises(AttributeError, match="comes from ONNX"):
        conv.stride_nd = (1, 1)
    assert (network.get_layer(4), network.get_input(1)) == (None, None)


@everywhere
def test_a_parsed_network_can_be_changed():
    build = Build(MODEL)
    network, x, y = build.network, build.network.get_input(0), build.network.get_output(0)
    x.shape, x.name, x.dtype = (2, 3, 8, 8), "half", trt.float16
    doubled = network.add_elementwise(x, x, trt.ElementWiseOperation.SUM)
    network[0].set_input(0, doubled.get_output(0))
    network.unmark_output(y)
    top = network.add_topk(y, trt.TopKOperation.MAX, 1, 1 << 1)
    for index, name in enumerate(["score", "label"]):
        top.get_output(index).name = name
        network.mark_output(top.get_output(index))
    top.get_output(0).dtype = trt.float16
    assert top.get_output(1).shape == (2, 1)
    outputs = infer(build.engine(), half=X.astype(np.float16))
    assert_close(outputs["score"], (4 * WANT).max(1, keepdims=True).astype(np.float16), FP16_TOLERANCE)
    assert_close(outputs["label"], WANT.argmax(1, keepdims=True).astype(np.int32))


def test_parser_errors_and_support(tmp_path):
    build = Build()
    assert not build.parser.parse(b"not a model")
    assert not build.parser.parse_from_file(tmp_path / "absent.onnx")
    strange = parse(17, TEXT.replace("Relu", "Strange"), w=W, two=f32(2)).SerializeToString()
    assert not build.parser.supports_model_v2(strange)
    parts = range(build.parser.num_subgraphs)
    assert [(build.parser.get_subgraph_nodes(i), build.parser.is_subgraph_supported(i)) for i in parts] == [
        ([0], True),
        ([1, 2, 3], False),  # Nothing is known of what the strange node gives.
    ]
    assert not build.parser.parse(parse(17, TEXT, w=W[:, :2], two=f32(2)).SerializeToString())
    errors = [build.parser.get_error(index) for index in range(build.parser.num_errors)]
    assert [(error.code().name, error.node(), error.node_operator()) for error in errors] == [
        ("MODEL_DESERIALIZE_FAILED", -1, ""),
        ("MODEL_DESERIALIZE_FAILED", -1, ""),
        ("UNSUPPORTED_NODE", 1, "Strange"),
        ("INVALID_NODE", 0, "Conv"),
    ]
    assert "absent.onnx" in str(errors[1])
    assert [build.parser.supports_operator(name) for name in ("Conv", "Constant", "Strange")] == [True, True, False]

    model = onnx.ModelProto.FromString(MODEL.SerializeToString())
    for node in model.graph.node:
        node.name = "same" if node.op_type != "Pow" else ""
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, size_threshold=0)
    assert build.parser.parse((tmp_path / "m.onnx").read_bytes(), path=str(tmp_path / "m.onnx"))
    assert [layer.name for layer in build.network] == ["same", "same_1", "node_of_p", "same_2"]
    assert not build.parser.parse(MODEL.SerializeToString())
    assert "the network is not empty" in build.log.take()


@everywhere
def test_running_by_name_with_profiles():
    build = Build(MODEL)
    build.profile(x=RANGE)
    build.profile(x=[(5, 3, 8, 8)] * 3)
    engine = build.engine()
    assert [engine.get_tensor_name(i) for i in range(engine.num_io_tensors)] == list(engine) == ["x", "y"]
    assert (engine.num_optimization_profiles, engine.get_tensor_profile_shape("x", 0)) == (2, list(RANGE))
    context = engine.create_execution_context()
    assert (context.infer_shapes(), context.get_tensor_shape("y"), context.get_max_output_size("y")) == (
        ["x"],
        (-1, 4),
        64,
    )
    for wrong, words in [((5, 3, 8, 8), "profile 0 takes"), ((2, 3, 8), "has shape"), ((-1, 3, 8, 8), "for each -1")]:
        assert not context.set_input_shape("x", wrong)
        assert words in build.log.take()
    assert not context.execute_async_v3(0)
    assert "set_input_shape" in build.log.take()
    assert context.set_input_shape("x", X.shape)
    assert (context.get_tensor_shape("y"), context.get_tensor_strides("x")) == ((2, 4), (192, 64, 8, 1))
    x, y = Buffer(X), Buffer(np.zeros_like(WANT))
    assert context.set_tensor_address("x", int(x))
    assert not context.execute_async_v3(0)
    assert "output 'y' has no memory" in build.log.take()
    assert not context.set_tensor_address("z", int(y))
    assert "its tensors are ['x', 'y']" in build.log.take()
    assert context.set_tensor_address("y", int(y))
    assert context.execute_async_v3(stream_handle=0)
    assert_close(y.read(), WANT)

    assert not context.set_optimization_profile_async(2, 0)
    assert context.set_optimization_profile_async(1, 0)
    assert context.set_input_shape("x", (5, 3, 8, 8))
    x, y = Buffer(X[[0, 1, 0, 1, 0]]), Buffer(np.zeros((5, 4), np.float32))
    assert context.get_tensor_shape("y") == (5, 4)
    assert not context.execute_v2([int(x)])
    del build, engine
    gc.collect()
    assert context.execute_v2([int(x), int(y)])
    assert_close(y.read(), WANT[[0, 1, 0, 1, 0]])


@everywhere
def test_sizes_that_depend_on_values_and_on_data():
    build = Build(parse(17, "(float[6] x, int64[2] size) => (float[a, b] y) { y = Reshape(x, size) }"))
    assert [build.network.get_input(i).is_shape_tensor for i in range(2)] == [False, True]
    build.network.get_input(1).dtype = trt.int32
    build.profile(size=[(2,)] * 3).set_shape_input("size", (1, -1), (2, -1), (6, -1))
    engine = build.engine()
    assert engine.get_tensor_location("size") == trt.TensorLocation.HOST
    assert engine.get_tensor_profile_values(0, "size") == [[1, -1], [2, -1], [6, -1]]
    context = engine.create_execution_context()
    assert context.infer_shapes() == ["size"]
    for rows in 3, 2:
        assert_close(infer(context, x=f32(range(6)), size=np.int32([rows, -1]))["y"], f32(range(6)).reshape(rows, -1))

    build = Build(parse(17, "(float[4] x) => (int64[1, n] y) { y = NonZero(x) }"))
    context = build.engine().create_execution_context()
    assert (context.get_tensor_shape("y"), context.get_max_output_size("y")) == ((1, -1), -1)
    for x in f32([0, 1, 0, 2]), f32([0] * 4), f32([1] * 4):
        assert_close(infer(context, x=x)["y"], i64(x.nonzero()))
    context.set_output_allocator("y", None)
    x, y = Buffer(f32([3, 0, 0, 3])), Buffer(i64([9] * 4))
    assert context.execute_v2([int(x), int(y)])
    assert (context.get_tensor_shape("y"), y.read().tolist()) == ((1, 2), [0, 3, 9, 9])


@everywhere
def test_lent_memory():
    build = Build(MODEL)
    build.profile(x=RANGE)
    engine = build.engine()
    context = engine.create_execution_context(trt.ExecutionContextAllocationStrategy.USER_MANAGED)
    context.set_input_shape("x", X.shape)
    assert (
        0 < context.update_device_memory_size_for_shapes() <= engine.device_memory_size_v2 == engine.device_memory_size
    )
    memory = Buffer(np.zeros(engine.device_memory_size + 256, np.uint8))
    context.device_memory = int(memory) + -int(memory) % 256
    assert_close(infer(context, x=X)["y"], WANT)
    assert memory.read().any()


@everywhere
def test_an_index_out_of_range_fails_a_synchronous_run():
    build = Build(parse(17, "(int64[1] i) => (float[1] y) { y = Gather(table, i) }", table=f32([1, 2])))
    index, y = Buffer(i64([2])), Buffer(f32([0]))
    assert not build.engine().create_execution_context().execute_v2([int(index), int(y)])
    assert "Gather_0" in build.log.take()


def test_profile_mistakes():
    build = Build(MODEL)
    for corners in [(2,), (1,), (3,)], [(1,), (1, 1), (1,)], [(-1,), (1,), (1,)]:
        with pytest.raises(RuntimeError, match="the profile of 'x' is inconsistent"):
            build.builder.create_optimization_profile().set_shape("x", *corners)
    build.profile(images=RANGE)
    assert "images" in build.refusal()


@pytest.mark.parametrize(
    ("flags", "network_flags", "summary"),
    [
        ([], 0, "fp32"),
        (["FP16"], 0, "fp16"),
        (["BF16"], 0, "bf16"),
        (["FP16", "BF16", "TF32"], 0, "fp16, with TF32"),
        ([], 2, "strongly typed"),
    ],
)
def test_flags_choose_the_precision(flags, network_flags, summary):
    build = Build(MODEL, network_flags)
    assert build.builder.create_builder_config().get_flag(trt.BuilderFlag.TF32)
    for flag in flags:
        build.config.set_flag(trt.BuilderFlag[flag])
    assert f"Precision   {summary}\n" in tensorkiln.load(build.serialized()).describe()
    assert build.log.take() == ""


def test_a_layer_precision_takes_effect():
    build = Build(MODEL)
    build.network[0].precision = trt.float16
    build.network[0].name = "renamed"
    build.network[1].precision = trt.int32
    build.config.set_flag(trt.BuilderFlag.OBEY_PRECISION_CONSTRAINTS)
    build.config.set_flag(trt.BuilderFlag.SPARSE_WEIGHTS)
    error = np.abs(infer(build.engine(), x=X)["y"] / WANT - 1).max()
    assert 1e-5 < error < 1e-2
    assert build.log.take() == "BuilderFlag.SPARSE_WEIGHTS has no effect: there are no sparse kernels"


def test_serialized_engines():
    build = Build(MODEL)
    with build.serialized() as serialized:
        content = bytes(serialized)
    assert serialized.nbytes == len(content) == memoryview(serialized).nbytes

    class Reader(io.BytesIO, trt.IStreamReader):
        pass

    stream = Reader()
    assert build.builder.build_serialized_network_to_stream(build.network, build.config, stream)
    stream.seek(0)
    runtime = trt.Runtime(build.log)
    for given in serialized, content, bytearray(content), np.frombuffer(content, np.uint8), stream:
        engine = runtime.deserialize_cuda_engine(given)
        assert bytes(engine.serialize()) == content
    assert_close(infer(engine, x=X)["y"], WANT)
    for damaged, words in [(content[:-1], "truncated"), (b"", "empty"), (b"ftrt" + bytes(99), "TensorRT")]:
        assert runtime.deserialize_cuda_engine(damaged) is None
        assert words in build.log.take()


def test_the_timing_cache():
    build, known = Build(MODEL), HEADING.encode() + b"00000000000000ab 3 product 1 2 3 4 5 6 7 8\n"
    cache = build.config.create_timing_cache(b"\x01\x02 TensorRT's own")
    assert "starting with an empty one" in build.log.take()
    assert cache.combine(build.config.create_timing_cache(known), False)
    assert build.config.set_timing_cache(cache, ignore_mismatch=False)
    build.serialized()
    assert bytes(build.config.get_timing_cache().serialize()) == known
    build.config.set_timing_cache(build.config.create_timing_cache(known + b"nonsense\n"), False)
    assert "is damaged at 'nonsense'" in build.refusal()


@pytest.mark.gpu
def test_tuning_fills_the_timing_cache(monkeypatch):
    monkeypatch.setenv("KILN_TENSORRT_TARGET", "cuda")
    build = Build(branching_network())
    build.config.set_flag(trt.BuilderFlag.FP16)
    build.config.builder_optimization_level = 2
    build.config.set_timing_cache(cache := build.config.create_timing_cache(b""), False)
    first = bytes(build.serialized())
    assert len(bytes(cache.serialize()).splitlines()) > 1
    assert bytes(build.serialized()) == first


def test_the_default_level_has_a_setting(monkeypatch):
    builder = trt.Builder(Log())
    assert builder.create_builder_config().builder_optimization_level == 3
    monkeypatch.setenv("KILN_TENSORRT_LEVEL", "0")
    assert builder.create_builder_config().builder_optimization_level == 0
    monkeypatch.setenv("KILN_TENSORRT_LEVEL", "fast")
    with pytest.raises(tensorkiln.Error, match="use 0 to 5"):
        builder.create_builder_config()


def test_a_progress_monitor_can_cancel():
    class Monitor(trt.IProgressMonitor):
        def __init__(self, goes_on):
            self.open, self.goes_on, self.steps = set(), goes_on, 0

        def phase_start(self, phase_name, parent_phase, num_steps):
            self.open.add(phase_name)

        def step_complete(self, phase_name, step):
            self.steps += phase_name in self.open
            return self.goes_on

        def phase_finish(self, phase_name):
            self.open.remove(phase_name)

    build = Build(MODEL)
    monitor = build.config.progress_monitor = Monitor(True)
    build.serialized()
    assert monitor.steps > 1 and not monitor.open
    monitor = build.config.progress_monitor = Monitor(False)
    assert "cancelled" in build.refusal()
    assert monitor.steps == 1 and not monitor.open


@everywhere
def test_the_inspector_the_profiler_and_debug_tensors(on_target):
    class Watcher(trt.IProfiler, trt.IDebugListener):
        def report_layer_time(self, layer_name, ms):
            times[layer_name] = ms

        def process_debug_tensor(self, addr, location, type, shape, name, stream):
            seen.append((name, type, shape, addr != 0))

    build, times, seen = Build(MODEL), {}, []
    assert build.network.mark_debug(build.network[1].get_output(0))
    engine = build.engine()
    inspector = engine.create_engine_inspector()
    whole = json.loads(inspector.get_engine_information(trt.LayerInformationFormat.JSON))
    assert (whole["Bindings"], len(whole["Layers"])) == (["x", "y"], engine.num_layers)
    assert json.loads(inspector.get_layer_information(0, trt.LayerInformationFormat.JSON)) == whole["Layers"][0]
    assert any("[ONNX Layer: Conv_0]" in layer["Metadata"] for layer in whole["Layers"])
    assert "Conv_0" in inspector.get_engine_information(trt.LayerInformationFormat.ONELINE)

    context = engine.create_execution_context()
    context.profiler = Watcher()
    context.set_debug_listener(context.profiler)
    assert_close(infer(context, x=X)["y"], WANT)
    assert set(times) == {layer["Name"] for layer in whole["Layers"]} and min(times.values()) > 0
    context.set_tensor_debug_state("r", False)
    infer(context, x=X)
    assert seen == [("r", trt.float32, (2, 4, 4, 4), True)]


@everywhere
def test_refitting_reaches_existing_contexts():
    build = Build(MODEL)
    build.config.set_flag(trt.BuilderFlag.REFIT)
    engine = build.engine()
    context, refitter = engine.create_execution_context(), trt.Refitter(engine, build.log)
    assert_close(infer(context, x=X)["y"], WANT)
    assert (refitter.get_all_weights(), refitter.get_weights_prototype("w").size) == (["w", "two"], W.size)
    assert not refitter.set_named_weights("v", W)
    assert not refitter.set_named_weights("w", W[0])
    assert "was given 27 values" in build.log.take()
    assert refitter.set_named_weights("w", trt.Weights(2 * W.ravel()))
    assert refitter.refit_cuda_engine()
    assert_close(infer(context, x=X)["y"], 4 * WANT)
    there = Buffer(3 * W)
    assert refitter.set_named_weights("w", trt.Weights(trt.float32, int(there), W.size), trt.TensorLocation.DEVICE)
    assert refitter.refit_cuda_engine_async(0)
    assert_close(infer(trt.Runtime(build.log).deserialize_cuda_engine(engine.serialize()), x=X)["y"], 9 * WANT)


def test_a_stripped_engine_takes_its_weights_from_onnx():
    model = parse(17, "(float[2, 64] x) => (float[2, 64] y) { y = MatMul(x, w) }", w=(w := RANDOM.dense(64, 64)))
    build = Build(model)
    build.config.set_flag(trt.BuilderFlag.STRIP_PLAN)
    assert build.serialized().nbytes < w.nbytes / 4
    engine = build.engine()
    context, refitter = engine.create_execution_context(), trt.Refitter(engine, Log())
    assert refitter.get_missing_weights() == ["w"]
    assert not refitter.refit_cuda_engine()
    assert trt.OnnxParserRefitter(refitter, build.log).refit_from_bytes(model.SerializeToString())
    assert refitter.refit_cuda_engine()
    assert_close(infer(context, x=w[:2])["y"], w[:2] @ w)


@pytest.mark.gpu
def test_streams_come_and_go_and_a_run_can_be_captured(monkeypatch):
    monkeypatch.setenv("KILN_TENSORRT_TARGET", "cuda")
    context, cuda = Build(MODEL).engine().create_execution_context(), driver()
    stream, graph, launcher = (ctypes.c_void_p() for _ in range(3))
    for rows in [0], [1, 0]:
        assert context.set_input_shape("x", X[rows].shape)
        x, y, captured = Buffer(X[rows]), *(Buffer(np.zeros(context.get_tensor_shape("y"), "f4")) for _ in range(2))
        assert context.set_tensor_address("x", int(x)) and context.set_tensor_address("y", int(y))
        assert not (cuda.cuCtxSynchronize() or cuda.cuStreamCreate(ctypes.byref(stream), 1))
        assert context.execute_async_v3(stream.value)
        assert_close(y.read(), WANT[rows])

        assert not cuda.cuStreamBeginCapture_v2(stream, 0)
        assert context.set_tensor_address("y", int(captured)) and context.execute_async_v3(stream.value)
        assert not cuda.cuStreamEndCapture(stream, ctypes.byref(graph))
        assert not captured.read().any()
        assert not cuda.cuGraphInstantiateWithFlags(ctypes.byref(launcher), graph, ctypes.c_ulonglong())
        assert not cuda.cuGraphLaunch(launcher, stream)
        assert_close(captured.read(), WANT[rows])
        assert not (cuda.cuGraphExecDestroy(launcher) or cuda.cuGraphDestroy(graph) or cuda.cuStreamDestroy_v2(stream))
