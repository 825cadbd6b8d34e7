"""The tuner, the timing cache and the cache of compiled kernels."""

import concurrent.futures
import json

import onnx
import pytest

import tensorkiln
from support import FP16_TOLERANCE, Random, assert_outputs_close, f32, parse
from test_cuda_compile import compile_for
from test_kernels import CASES

HEADING = "TensorKiln timing cache 1\n"
SMALL = CASES["map-relu"].model()


def branching_network():
    """Long enough to be worth tuning, with branches that can run side by side."""
    random, weights, body, last = Random(3), {}, "", "x"
    for i in range(24):
        weights[f"u{i}"] = f32(random.floats(64, 128, 3, 3) / 24)
        weights[f"v{i}"] = f32(random.floats(64, 128, 1, 1) / 8)
        body += f"a{i} = Conv<pads=[1,1,1,1]>({last}, u{i}) b{i} = Conv({last}, v{i}) "
        body += f"c{i} = Concat<axis=1>(a{i}, b{i}) r{i} = Relu(c{i}) "
        last = f"r{i}"
    return parse(18, f"(float[1,128,28,28] x) => (float[] {last}) {{ {body} }}", **weights)


def logged(build, *arguments, **options):
    messages = []
    engine = build(*arguments, log=lambda level, message: messages.append(message), **options)
    return engine, "\n".join(messages)


@pytest.mark.gpu
def test_a_timing_cache_gives_the_same_engine_without_tuning_again(tmp_path, monkeypatch):
    monkeypatch.setenv("KILN_CACHE_DIR", "")  # Other tests tune this network too, and may share a cache.
    model, cache, inputs = branching_network(), tmp_path / "timing", {"x": Random(4).floats(1, 128, 28, 28)}
    options = {"target": "cuda", "precision": "fp16", "timing_cache": cache, "optimization_level": 2}
    first, log = logged(tensorkiln.build, model, **options)
    assert "tuning took" in log
    assert "wrong result" not in log
    second, log = logged(tensorkiln.build, model, **options)
    assert "tuning" not in log
    first.save(tmp_path / "first")
    second.save(tmp_path / "second")
    assert (tmp_path / "first").read_bytes() == (tmp_path / "second").read_bytes()

    loaded, log = logged(tensorkiln.load, tmp_path / "first")
    assert "compiled" not in log
    assert json.loads(loaded.describe("json"))["groups"] == json.loads(first.describe("json"))["groups"]
    want = tensorkiln.build(model, target="cpu").run(inputs)
    for _ in range(20):
        assert_outputs_close(loaded.run(inputs), want, FP16_TOLERANCE)

    _, log = logged(tensorkiln.build, model, **{**options, "optimization_level": 3})
    assert "tuning took" in log


def test_compiled_kernels_are_kept_for_the_user_and_damage_is_only_a_miss(tmp_path, monkeypatch):
    monkeypatch.setenv("KILN_CACHE_DIR", str(tmp_path / "new" / "folder"))
    assert "compiled" in logged(compile_for, 90, SMALL)[1]
    assert "compiled" not in logged(compile_for, 90, SMALL)[1]
    assert "compiled" in logged(compile_for, 80, SMALL)[1]
    for entry in tmp_path.glob("new/folder/kernels/*"):
        data = entry.read_bytes()
        entry.write_bytes(data[:100] + bytes([data[100] ^ 1]) + data[101:])
    assert "compiled" in logged(compile_for, 90, SMALL)[1]
    assert "compiled" not in logged(compile_for, 90, SMALL)[1]


def test_a_cache_folder_that_cannot_be_written_is_no_error(tmp_path, monkeypatch):
    (tmp_path / "file").write_text("")
    monkeypatch.setenv("KILN_CACHE_DIR", str(tmp_path / "file" / "folder"))
    assert "compiled" in logged(compile_for, 90, SMALL)[1]


def test_a_missing_timing_cache_is_created(tmp_path):
    tensorkiln.build(SMALL, target="cpu", timing_cache=tmp_path / "timing")
    assert (tmp_path / "timing").read_text() == HEADING


@pytest.mark.parametrize("prefix", ["", "\ufeff"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_a_timing_cache_keeps_choices_for_other_models_and_later_releases(tmp_path, prefix, line_end):
    text = prefix + HEADING + "00000000000000ab 3 from-the-future 1 2 3 4 5 6 7 -8 more\n\n"
    (tmp_path / "timing").write_bytes(text.replace("\n", line_end).encode())
    tensorkiln.build(SMALL, target="cpu", timing_cache=tmp_path / "timing")
    assert b"from-the-future 1 2 3 4 5 6 7 -8" in (tmp_path / "timing").read_bytes()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("my notes\n", "is not a timing cache"),
        (HEADING + "00ab 3 product 1 2\n", "damaged at '00ab 3 product 1 2'"),
        (HEADING + "\0", "zero byte"),
    ],
)
def test_another_file_is_refused_and_left_alone(tmp_path, text, message):
    (tmp_path / "timing").write_text(text)
    with pytest.raises(tensorkiln.Error, match=message):
        tensorkiln.build(SMALL, target="cpu", timing_cache=tmp_path / "timing")
    assert (tmp_path / "timing").read_text() == text


def test_processes_can_share_the_caches(kiln, tmp_path, monkeypatch):
    compile_for(90, SMALL)
    monkeypatch.setenv("KILN_CACHE_DIR", str(tmp_path / "cache"))
    onnx.save(SMALL, tmp_path / "model.onnx")

    def build(number):
        engine = tmp_path / f"{number}.kiln"
        kiln("build", tmp_path / "model.onnx", "-o", engine, "--gpuArch=90", f"--timingCacheFile={tmp_path}/timing")
        return engine.read_bytes()

    with concurrent.futures.ThreadPoolExecutor(3) as pool:
        assert len(set(pool.map(build, range(4)))) == 1
    assert (tmp_path / "timing").read_text() == HEADING


def test_an_optimization_level_out_of_range_is_refused():
    with pytest.raises(tensorkiln.Error, match="optimization level cannot be 6; use 0 to 5"):
        tensorkiln.build(SMALL, target="cpu", optimization_level=6)


def test_tactic_sources_are_checked_and_change_nothing_on_the_cpu(kiln, tmp_path):
    onnx.save(SMALL, tmp_path / "model.onnx")
    plain = kiln("inspect", tmp_path / "model.onnx", "--target=cpu").stdout
    assert kiln("inspect", tmp_path / "model.onnx", "--target=cpu", "--tacticSources=-cudnn,+CUBLAS_LT").stdout == plain
    assert "write + or -" in kiln("inspect", tmp_path / "model.onnx", "--tacticSources=CUDNN", status=2).stderr
