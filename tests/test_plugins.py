"""Custom operators: the example, and those of c/odd_plugin.c. The build makes both libraries."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from onnx import helper, numpy_helper

import tensorkiln
from cli_support import assert_refused, first_output, save_array
from support import Random, assert_close, f32, i64, parse
from test_cuda_compile import compile_for

ROOT = Path(__file__).parents[1]

# Our kernels come before, after and beside each plugin, and one plugin feeds another.
AMONG_KERNELS = """(float[N, 64] x) => (float[] y, float[] peak) {
    product = MatMul(x, first)
    signal = Tanh(product)
    rms, peak = com.example.Frames<window = 8, hop = 4>(signal)
    coarse = com.example.Frames<window = 1>(rms)
    beside = MatMul(x, second)
    both = Add(coarse, beside)
    y = MatMul(both, third)
}"""


@pytest.fixture(scope="module")
def example(build_folder):
    return build_folder / "tests" / "c" / "libframes.so"


@pytest.fixture(scope="module", autouse=True)
def plugins(example):
    tensorkiln.load_plugin(example)
    tensorkiln.load_plugin(example.with_name("libodd_plugin.so"))


def custom(text, **weights):
    model = parse(17, text, **weights)
    model.opset_import.extend([helper.make_opsetid("com.example", 1), helper.make_opsetid("test", 3)])
    return model


def frames(x, window, hop):
    cut = sliding_window_view(x, window, axis=1)[:, ::hop]
    return np.sqrt(np.mean(cut * cut, -1)), np.abs(cut).max(-1)


def layers(seed=1):
    random = Random(seed)
    return {"first": random.dense(64, 256), "second": random.dense(64, 63), "third": random.dense(63, 32)}


def assert_among_kernels(got, x, weights, tolerance=1e-4):
    rms, peak = frames(np.tanh(x @ weights["first"]), 8, 4)
    assert_close(got["y"], (rms + x @ weights["second"]) @ weights["third"], tolerance)
    assert_close(got["peak"], peak, tolerance)


def test_the_example_takes_every_shape(target):
    text = "(float[N, T] x) => (float[] rms, float[] peak) { rms, peak = com.example.Frames<window = 5, hop = 3>(x) }"
    engine = tensorkiln.build(custom(text), target=target)
    for rows, samples in (1, 5), (3, 100), (300, 7), (0, 9), (3, 100):
        x = Random(rows).floats(rows, samples)
        for got, wanted in zip(engine.run({"x": x}).values(), frames(x, 5, 3), strict=True):
            assert_close(got, wanted)
    words = "at least as many as the window, but they are 4 and 5"
    with pytest.raises(tensorkiln.Error, match=words):
        engine.run({"x": np.zeros((1, 4), np.float32)})
    with pytest.raises(tensorkiln.Error, match=words):
        tensorkiln.build(custom(text), target=target, dims={"N": 1, "T": (4, 8, 16)})


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-4), ("fp16", 1e-2)])
def test_among_other_kernels_saved_refitted_and_verified(target, precision, tolerance, tmp_path):
    model = custom(AMONG_KERNELS, **layers())
    tensorkiln.build(model, target=target, precision=precision, dims={"N": (1, 64, 4096)}).save(tmp_path / "e.kiln")
    engine = tensorkiln.load(tmp_path / "e.kiln")
    assert engine.outputs["peak"].shape == (-1, 63)
    for seed, rows in enumerate([64, 64, 1, 4096, 4096, 4096, 64]):  # New data shows a kernel that starts too early.
        x = Random(seed).floats(rows, 64)
        assert_among_kernels(engine.run({"x": x}), x, layers(), tolerance)
    assert_among_kernels(engine.refit(layers(2)).run({"x": x}), x, layers(2), tolerance)
    assert engine.verify({"x": x})
    groups = json.loads(engine.describe("json"))["groups"]
    assert [group["operation"] for group in groups if group["tactic"] == "plugin"] == ["Frames", "Frames"]
    assert "Frames" in engine.context().time_groups({"x": x}, count=3)


def test_operands_are_dense_and_of_the_models_types(target):
    text = """(float16[2, 3, 4, 5] x, int64[N] i) => (float16[] a, float[] b, int64[] c, float16[] d, int64[] e) {
        convolved = Conv(x, w)
        turned = Transpose<perm = [0, 3, 1, 2]>(x)
        shape = Shape(i)
        a, b, c, unused, d, e = test.Given(convolved, , constant, shape, x, turned, i)
    }""".replace(", ,", ', "",')
    w, constant = np.eye(3, dtype=np.float16)[::-1].reshape(3, 3, 1, 1), np.ones((2, 2), np.float32)
    x = Random(1).floats(2, 3, 4, 5).astype(np.float16)
    for options in {"target": target}, {"target": target, "precision": "fp16"}, {"reference": True}:
        engine = tensorkiln.build(custom(text, w=w, constant=constant), **options)
        for i in i64([7, 8]), i64([]):
            wanted = x[:, ::-1], constant, i64(i.shape), x.transpose(0, 3, 1, 2), i
            for got, each in zip(engine.run({"x": x, "i": i}).values(), wanted, strict=True):
                assert_close(got, each, 0)


@pytest.mark.parametrize(
    "count",
    ["count = Identity(n)", "count = Constant<value_ints = [3]>()", "t = Cast<to = 1>(n) count = Cast<to = 7>(t)"],
)
def test_a_shape_from_values(target, count):
    text = f"(float[N] x, int64[1] n) => (float[] y) {{ {count} r = test.Repeat(x, count) y = Neg(r) }}"
    engine = tensorkiln.build(custom(text), target=target)
    for length, n in (5, 3), (1000, 2), (5, 0):
        x = Random(n).floats(length)
        assert_close(engine.run({"x": x, "n": i64([n])})["y"], -np.tile(x, (3 if "Constant" in count else n, 1)), 0)


def test_in_a_loop_and_after_a_size_from_the_data(target):
    text = """(float[N] x) => (float[] y) {
        keep = Greater(x, zero)
        kept = Compress(x, keep)
        y = Loop(trips, "", kept) <body = step (int64 i, bool go, float[] v) => (bool on, float[] w) {
            on = Identity(go)
            copied = Given(v)
            w = Add(copied, v)
        }>
    }"""
    engine = tensorkiln.build(custom(text, zero=f32(0), trips=i64(40)), target=target)
    for x in Random(1).floats(20), Random(2).floats(33), -np.ones(3, np.float32):
        assert_close(engine.run({"x": x})["y"], x[x > 0] * f32(2.0**40), 0)


def test_every_kind_of_attribute_is_saved_with_the_engine(tmp_path):
    model = custom('() => (float y) { y = test.Sum<ints = [1, 20], floats = 0.5, strings = ["ab", "c"]>() }')
    table = numpy_helper.from_array(np.full(1000, 2, np.float32))
    model.graph.node[0].attribute.append(helper.make_attribute("table", table))
    tensorkiln.build(model, target="cpu").save(tmp_path / "e.kiln", weights="stripped")
    assert tensorkiln.load(tmp_path / "e.kiln").run({})["y"] == 3 + 21 + 0.5 + 3 + 2000


def faulty(fault):
    return custom(f"(float[N] x) => (float[] y) {{ t = Neg(x) f = test.Faulty<fault = {fault}>(t) y = Neg(f) }}")


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (faulty(1), r"node 'Faulty_1' \(Faulty\): its plugin gives output 0 no valid type"),
        (faulty(2), "asks for arithmetic 99"),
        (faulty(3), "values of input 3, which is left out"),
        (faulty(4), "must be 0 or more, but it is -1"),
        (faulty(6), r"\(Faulty\): the length must be fixed; fix it"),
        (custom("(float[2] x) => (float[] y) { y = test.OnlyCuda(x) }"), "no CPU implementation.*--target=cuda"),
        (custom("(float[2] x) => (float[] y) { y = test.Repeat(x) }"), "needs at least 2"),
        (custom("(float[2] x) => (float[] y) { z, y = test.Fickle(x) }"), "names output 1"),
        (custom("(float[2, 2] x) => (float[] y) { y = com.example.Frames(x) }"), "set both attributes"),
        (custom("(float[2, 2] x) => (float[] y) { y = test.Frames(x) }"), "operator: test.Frames.*--plugins"),
    ],
    ids=lambda value: "" if isinstance(value, onnx.ModelProto) else value,
)
def test_refusals(model, message):
    with pytest.raises(tensorkiln.Error, match=message):
        tensorkiln.build(model, target="cpu")


def test_a_failed_run_leaves_the_context_usable(target):
    context = tensorkiln.build(faulty(7), target=target).context()
    for _ in range(2):
        with pytest.raises(tensorkiln.Error, match=r"node 'Faulty_1' \(Faulty\): it takes 4 numbers at most"):
            context.run({"x": np.ones(5, np.float32)})
        assert_close(context.run({"x": f32([1, 2])})["y"], f32([1, 2]))


def test_the_cuda_side_compiles():
    assert "plugin" in compile_for(90, custom(AMONG_KERNELS, **layers()), dims={"N": 4}).describe()
    assert "plugin" in compile_for(90, faulty(0)).describe()
    with pytest.raises(tensorkiln.Error, match="could not compile a 'nonsense' kernel"):
        compile_for(90, faulty(5))
    with pytest.raises(tensorkiln.Error, match=r"no CUDA implementation.*--target=cpu"):
        compile_for(90, custom("() => (float y) { y = test.Sum() }"))


@pytest.mark.gpu
def test_a_plugin_that_waits_is_refused():
    context = tensorkiln.build(faulty(8), target="cuda").context()
    for _ in range(2):
        with pytest.raises(tensorkiln.Error, match="cannot be captured in a CUDA graph"):
            context.run({"x": np.ones(5, np.float32)})


@pytest.mark.gpu
@pytest.mark.parametrize("node", ["com.example.Frames<window = 1>", "test.Given", "test.Fickle"])
def test_the_callers_addresses_may_change(node):
    torch = pytest.importorskip("torch")
    text = f"(float[4, 9] x) => (float[] y, float[] z) {{ y = {node}(x) z = Neg(y) }}"
    context = tensorkiln.build(custom(text), target="cuda").context()
    sets = [[torch.rand(4, 9, device="cuda") for _ in range(3)] for _ in range(4)]
    for x, y, z in sets * 2:
        x.uniform_(1, 2)
        context.run({"x": x}, {"y": y, "z": z})
        assert_close(y.cpu(), x.cpu())
        assert_close(z.cpu(), -x.cpu())


@pytest.mark.gpu
def test_in_the_callers_cuda_graph():
    torch = pytest.importorskip("torch")
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    context = tensorkiln.build(custom(AMONG_KERNELS, **layers()), target="cuda").context(stream=stream)
    inputs = {"x": torch.zeros(2048, 64, device="cuda")}
    outputs = {"y": torch.zeros(2048, 32, device="cuda"), "peak": torch.zeros(2048, 63, device="cuda")}
    context.run(inputs, outputs)
    with torch.cuda.graph(graph, stream=stream):
        context.enqueue(inputs, outputs)
    for seed in range(3):
        x = Random(seed).floats(2048, 64)
        inputs["x"].copy_(torch.from_numpy(x))
        graph.replay()
        assert_among_kernels({name: value.cpu().numpy() for name, value in outputs.items()}, x, layers())


def test_the_command_loads_a_plugin_only_when_told(kiln, target, example, tmp_path):
    subprocess.run([sys.executable, ROOT / "examples/plugin/model.py", "m.onnx"], cwd=tmp_path, check=True)
    shutil.copy(example, tmp_path)
    kiln("build", "m.onnx", "-o", "m.kiln", "--plugins=libframes.so", "--target", target, cwd=tmp_path)
    assert b"libframes" not in (tmp_path / "m.kiln").read_bytes()
    x = Random(1).floats(2, 64)
    run = ["--input", save_array(tmp_path / "x.npy", x)]
    rms, peak = frames(x, 16, 8)
    assert_close(first_output(kiln, tmp_path, tmp_path / "m.kiln", *run, *["--plugins", example] * 2), peak / rms)
    for file in "m.kiln", "m.onnx":
        assert_refused(kiln, tmp_path, ["run", file, *run], ["com.example.Frames", "--plugins"])
    for libraries, words in [
        (["missing.so"], "cannot load it"),
        (["m.onnx"], "give the path of a shared library"),
        ([example.with_name("libnvtx_profiler.so")], "does not export kiln_plugin_entry"),
        ([example, "libframes.so"], "'Frames' is in a plugin that is already loaded"),
    ]:
        flags = [f"--plugins={library}" for library in libraries]
        assert_refused(kiln, tmp_path, ["inspect", "m.kiln", *flags], [f"plugin '{libraries[-1]}'", words])


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_the_manuals_commands(build_folder, tmp_path):
    script = re.search(r"```sh\n(.*?)```", (ROOT / "docs/plugins.md").read_text(), re.DOTALL)[1]
    for name in "include", "examples":
        (tmp_path / name).symlink_to(ROOT / name)
    script = script.replace("\nkiln ", f"\n{build_folder}/kiln ").replace("\npython ", f"\n{sys.executable} ")
    done = subprocess.run(["sh", "-ec", script], cwd=tmp_path, check=True, capture_output=True, text=True)
    assert "within" in done.stdout.lower() or "passed" in done.stdout.lower()

    (tmp_path / "theirs.c").write_text("void getCreators(void) {}")
    subprocess.run(["cc", "-shared", "-fPIC", "theirs.c", "-o", "theirs.so"], cwd=tmp_path, check=True)
    with pytest.raises(tensorkiln.Error, match="a plugin for TensorRT"):
        tensorkiln.load_plugin(tmp_path / "theirs.so")
