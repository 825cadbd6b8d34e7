"""Sharing a GPU with PyTorch: its tensors, its streams and its CUDA graphs."""

import gc
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

import tensorkiln
from support import (
    FP16_TOLERANCE,
    FP32_TOLERANCE,
    Random,
    assert_close,
    assert_outputs_close,
    i64,
    parse,
    run_onnxruntime,
)

pytestmark = pytest.mark.gpu

DELAY_CYCLES = 50_000_000  # some 30 ms: what does not wait for the stream goes first


def make_model():
    """The caller's memory is read by a convolution and an epilogue, and written by a matmul and a reduction."""
    random = Random(0)
    return parse(
        17,
        """(float[N,8,6,6] x) => (float[N,16] logits, float[N,16] probabilities) {
            convolved = Conv<pads=[1,1,1,1]>(x, w_conv)
            residual = Add(convolved, x)
            activated = Relu(residual)
            flat = Flatten(activated)
            logits = MatMul(flat, w_dense)
            probabilities = Softmax(logits)
        }""",
        w_conv=random.conv(8, 8, 3, 3),
        w_dense=random.dense(288, 16),
    )


MODEL = make_model()


@pytest.fixture(scope="module")
def torch():
    return pytest.importorskip("torch")


@pytest.fixture(scope="module", params=["fp32", "fp16"])
def precision(request):
    return request.param


@pytest.fixture(scope="module")
def engine(precision):
    return tensorkiln.build(MODEL, target="cuda", precision=precision, dims={"N": (1, 2, 8)})


@pytest.fixture
def check(precision):
    def compare(outputs, x):
        got = {name: value.cpu() if hasattr(value, "cpu") else value for name, value in outputs.items()}
        tolerance = FP16_TOLERANCE if precision == "fp16" else FP32_TOLERANCE
        assert_outputs_close(got, run_onnxruntime(MODEL, {"x": x}), tolerance)

    return compare


def sample(seed, batch=2):
    return Random(seed).floats(batch, 8, 6, 6)


def blank_outputs(torch, batch=2):
    return {name: torch.zeros(batch, 16, device="cuda") for name in ("logits", "probabilities")}


def test_device_inputs_give_device_outputs(torch, engine, check):
    outputs = engine.run({"x": torch.from_numpy(sample(1)).cuda()})
    assert all(isinstance(value, tensorkiln.DeviceArray) for value in outputs.values())
    check(outputs, sample(1))


def test_an_output_is_shared_without_a_copy_and_outlives_its_engine(torch):
    engine = tensorkiln.build(MODEL, target="cuda")
    array = engine.run({"x": torch.from_numpy(sample(1)).cuda()})["logits"]
    shared, address = torch.from_dlpack(array), array.__cuda_array_interface__["data"][0]
    assert shared.data_ptr() == torch.as_tensor(array, device="cuda").data_ptr() == address
    del engine, array
    gc.collect()
    assert_close(shared.cpu(), run_onnxruntime(MODEL, {"x": sample(1)})["logits"])


def test_the_cuda_array_interface_is_read(torch, engine, check):
    x = torch.from_numpy(sample(1)).cuda()
    check(engine.run({"x": SimpleNamespace(__cuda_array_interface__=x.__cuda_array_interface__)}), sample(1))


def test_host_and_device_arrays_mix(torch, engine, check):
    context = engine.context()
    for seed in range(3):
        check(context.run({"x": sample(seed)}, blank_outputs(torch)), sample(seed))
        on_host = {"logits": np.empty((2, 16), np.float32)}
        check(context.run({"x": torch.from_numpy(sample(seed)).cuda()}, on_host), sample(seed))
        check(context.run({"x": torch.from_numpy(sample(seed)).pin_memory()}), sample(seed))


def test_a_run_waits_for_the_stream_that_makes_its_input(torch, engine, check):
    source, x = torch.from_numpy(sample(1)).cuda(), torch.zeros(2, 8, 6, 6, device="cuda")
    engine.run({"x": x})
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(DELAY_CYCLES)
        x.copy_(source)
        check(engine.run({"x": x}), sample(1))


def test_a_run_takes_its_place_on_the_callers_stream(torch, engine, check):
    stream, outputs = torch.cuda.Stream(), blank_outputs(torch)
    source, x = torch.from_numpy(sample(1)).cuda(), torch.zeros(2, 8, 6, 6, device="cuda")
    context = engine.context(stream=stream)
    context.run({"x": x}, outputs)
    with torch.cuda.stream(stream):
        torch.cuda._sleep(DELAY_CYCLES)
        x.copy_(source)
        context.enqueue({"x": x}, outputs)
        copies = {name: value.clone() for name, value in outputs.items()}
    stream.synchronize()
    check(copies, sample(1))


def test_runs_in_flight_each_keep_their_own_addresses_and_shape(torch, engine, check):
    stream = torch.cuda.Stream()
    context = engine.context(stream=stream)
    samples = [sample(seed, batch=2 if seed % 4 else 3) for seed in range(24)]
    runs = [({"x": torch.from_numpy(x).cuda()}, blank_outputs(torch, len(x))) for x in samples]
    for inputs, _ in runs[:2]:
        context.run(inputs)
    with torch.cuda.stream(stream):
        torch.cuda._sleep(DELAY_CYCLES)
        for inputs, outputs in runs:
            context.enqueue(inputs, outputs)
    context.wait()
    for x, (_, outputs) in zip(samples, runs, strict=True):
        check(outputs, x)


def test_buffers_need_only_the_alignment_of_their_elements(torch, engine, check):
    context = engine.context()
    for offset in (4, 1, 2, 3, 4):
        x = torch.zeros(offset + 576, device="cuda")[offset:].view(2, 8, 6, 6).copy_(torch.from_numpy(sample(offset)))
        guarded = {name: torch.full((offset + 32 + 8,), 7.0, device="cuda") for name in engine.outputs}
        outputs = {name: memory[offset : offset + 32].view(2, 16) for name, memory in guarded.items()}
        check(context.run({"x": x}, outputs), sample(offset))
        for memory in guarded.values():
            assert memory[:offset].tolist() + memory[offset + 32 :].tolist() == [7] * (offset + 8)


def test_a_captured_run_replays_on_new_data(torch, engine, check):
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    context, x, outputs = engine.context(stream=stream), torch.zeros(2, 8, 6, 6, device="cuda"), blank_outputs(torch)
    half = torch.zeros_like(x)
    context.run({"x": x}, outputs)
    with torch.cuda.graph(graph, stream=stream):
        torch.add(half, half, out=x)
        context.enqueue({"x": x}, outputs)
        copies = {name: value.clone() for name, value in outputs.items()}
    for seed in range(3):
        half.copy_(torch.from_numpy(sample(seed) / 2))
        graph.replay()
        torch.cuda.synchronize()
        check(copies, sample(seed))
        larger = sample(seed, batch=4 + 2 * seed)  # the graph must survive the context's other work
        check(context.run({"x": torch.from_numpy(larger).cuda()}), larger)


def test_each_thread_runs_on_a_stream_of_its_own(torch, engine, check):
    start = threading.Barrier(8)

    def work(thread):
        stream = torch.cuda.Stream()
        start.wait()
        context = engine.context(stream=stream)
        samples = [sample(100 * thread + step, batch=1 + (thread + step) % 4) for step in range(10)]
        with torch.cuda.stream(stream):
            return [(context.run({"x": torch.from_numpy(x).cuda()}), x) for x in samples]

    with ThreadPoolExecutor(8) as pool:
        for results in list(pool.map(work, range(8))):
            for outputs, x in results:
                check(outputs, x)


@pytest.mark.parametrize("target", ["cuda", "cpu"])
def test_an_engine_file_opens_on_either_target(engine, check, target, tmp_path):
    engine.save(tmp_path / "model.kiln")
    loaded = tensorkiln.load(tmp_path / "model.kiln", target=target)
    assert loaded.target == target
    check(loaded.run({"x": sample(1, batch=3)}), sample(1, batch=3))


def test_a_data_dependent_output_stays_on_the_device(torch):
    engine = tensorkiln.build(parse(17, "(float[N] x) => (int64[1,K] y) { y = NonZero(x) }"), target="cuda")
    for values, places in (([0.0, 2.0, 3.0], [1, 2]), ([0.0], [])):
        y = engine.run({"x": torch.tensor(values, device="cuda")})["y"]
        assert_close(torch.from_dlpack(y).cpu(), i64([places]))


def test_device_arrays_that_cannot_be_used_are_refused(torch):
    x = torch.from_numpy(sample(1)).cuda()
    with pytest.raises(tensorkiln.Error, match="not contiguous"):
        tensorkiln.build(MODEL, target="cuda").run({"x": x.transpose(2, 3)})
    with pytest.raises(tensorkiln.Error, match="runs on the CPU"):
        tensorkiln.build(MODEL, target="cpu").run({"x": x})
