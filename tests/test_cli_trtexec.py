"""kiln trtexec: its flags, and the log and files that scripts parse."""

import json
import math
import os
import re
import statistics
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper
from onnx.reference import ReferenceEvaluator

from cli_support import DIGITS, QUICK, difference_model, identity_model, save_array, save_model, snapshot

MODEL = DIGITS / "digits.onnx"
ONNX = f"--onnx={MODEL}"
MANUAL = (DIGITS.parents[1] / "docs" / "trtexec.md").read_text()
BANNER = "TensorRT.trtexec [TensorRT v101600] [b0] # "
IMAGES = np.random.default_rng(0).random((3, 1, 8, 8), np.float32)
PHASES = {"Latency": "latencyMs", "H2D Latency": "h2dMs", "GPU Compute Time": "computeMs", "D2H Latency": "d2hMs"}


@pytest.fixture
def trtexec(kiln, tmp_path):
    """Runs briefly in `tmp_path`, and checks that the verdict and the exit status agree."""

    def run(*flags, passes=True, release=""):
        given = {flag.partition("=")[0] for flag in flags}
        flags = [*flags, *(flag for flag in QUICK if flag.partition("=")[0] not in given)]
        environment = os.environ | {"KILN_TENSORRT_VERSION": release}
        done = kiln("trtexec", *flags, status=0 if passes else 1, cwd=tmp_path, env=environment)
        assert done.stdout.splitlines()[-1].startswith("&&&& PASSED " if passes else "&&&& FAILED ")
        return done

    return run


@pytest.fixture
def export(trtexec, tmp_path):
    def run(kind, *flags, **options):
        trtexec(f"--export{kind}=export.json", *flags, **options)
        return json.loads((tmp_path / "export.json").read_text())

    return run


@pytest.fixture
def described(kiln, trtexec, tmp_path):
    """Builds, and gives what `kiln inspect` says of the engine."""

    def run(*flags):
        trtexec(*flags, "--saveEngine=built.kiln", "--skipInference")
        return json.loads(kiln("inspect", tmp_path / "built.kiln", "--json").stdout)

    return run


def values(outputs):
    return {each["name"]: np.reshape(each["values"], [*map(int, each["dimensions"].split("x"))]) for each in outputs}


def raw(folder, name, array):
    array.tofile(folder / name)
    return name


# ---- The manual's table


def table(title):
    """The flags of a section, each with the text beside it."""
    section = MANUAL.partition(f"### {title}\n")[2].partition("\n#")[0]
    rows = re.findall(r"^\| (`.*?) \| (.*) \|$", section, re.MULTILINE)
    return {flag: text.replace("`", "") for flags, text in rows for flag in re.findall(r"--\w+", flags)}


def test_the_manual_sorts_the_flags_as_the_command_does(kiln):
    parts = re.split(r"^(?:Accepted, with|Refused).*", kiln("trtexec", "--help").stdout, flags=re.MULTILINE)
    for part, title in zip(parts, ["Implemented", "Accepted with a notice", "Refused"], strict=True):
        listed = re.findall(r"^  (?:-\w, |(--\w+), )?(--\w+)", part, re.MULTILINE)
        assert {name for names in listed for name in names if name} == set(table(title))


def test_every_implemented_flag_is_used_by_a_test():
    used = set(re.findall(r"--\w+", Path(__file__).read_text()))
    assert {flag for flag in table("Implemented") if not flag.startswith("--export")} <= used


def test_idle_flags_give_their_reason_and_change_nothing(trtexec, tmp_path):
    trtexec(ONNX, "--target=cpu", "--saveEngine=plain.kiln")
    for flag, reason in table("Accepted with a notice").items():
        done = trtexec(ONNX, "--target=cpu", "--saveEngine=other.kiln", flag)
        assert f"[W] {flag} has no effect here. {reason}\n" in done.stderr
        assert (tmp_path / "other.kiln").read_bytes() == (tmp_path / "plain.kiln").read_bytes()


def test_refused_flags_give_their_reason(trtexec):
    for flag, reason in table("Refused").items():
        assert f"[E] {flag} is refused. {reason}\n" in trtexec(ONNX, f"{flag}=1", passes=False).stderr


# ---- The log


def test_a_link_named_trtexec_is_the_command(build_folder, tmp_path):
    (tmp_path / "trtexec").symlink_to(build_folder / "kiln")
    line = ["./trtexec", ONNX, "--saveEngine=e", *QUICK]
    done = subprocess.run(line, cwd=tmp_path, capture_output=True, text=True, check=True)
    first, *middle, last = done.stdout.splitlines()
    assert (first, last) == (f"&&&& RUNNING {BANNER}{' '.join(line)}", f"&&&& PASSED {BANNER}{' '.join(line)}")
    assert "This is TensorKiln" in middle[0]
    for lines, levels in (middle, "I"), (done.stderr.splitlines(), "W"):
        assert all(re.match(rf"\[\d\d/\d\d/\d{{4}}-\d\d:\d\d:\d\d\] \[{levels}\] ", each) for each in lines)
    assert re.search(r"Engine built in \S+ sec\.", done.stdout)
    size = float(re.search(r"Created engine with size: (\S+) MiB", done.stdout)[1])
    assert size == pytest.approx((tmp_path / "e").stat().st_size / 2**20, rel=1e-5)


def test_help_has_no_verdict_and_no_arguments_pass(kiln):
    asked, bare = kiln("trtexec", ONNX, "--help").stdout, kiln("trtexec").stdout
    assert "--saveEngine" in asked and "PASSED" not in asked
    assert "--saveEngine" in bare and bare.splitlines()[-1].startswith("&&&& PASSED")


def test_the_librarys_messages_are_marked(trtexec):
    assert "[I] [TRT] prepared" in trtexec(ONNX, "--verbose", "--device=0", "--cpuThreads=1").stdout


@pytest.mark.parametrize("streams", [1, 2])
def test_the_summary_follows_from_the_exported_times(trtexec, tmp_path, target, streams):
    flags = ["--iterations=50", "--avgRuns=20", "--percentile=0,50,99.5", f"--infStreams={streams}", "--warmUp=5"]
    log = trtexec(ONNX, f"--target={target}", "--exportTimes=times.json", *flags).stdout
    times = json.loads((tmp_path / "times.json").read_text())
    assert len(times) == 50 * streams
    for query in times:
        moments = [query[f"{end}{phase}Ms"] for phase in ("H2d", "Compute", "D2h") for end in ("start", "end")]
        assert moments == sorted(moments) and query["startEnqMs"] < query["endEnqMs"] and query["computeMs"] > 0
        assert query["latencyMs"] == pytest.approx(query["h2dMs"] + query["computeMs"] + query["d2hMs"])
    summary = dict(re.findall(r"\[I\] ([\w ]+): (.*)", log.partition("=== Performance summary ===")[2]))
    titles = ["Throughput", "Latency", "Enqueue Time", *list(PHASES)[1:]]
    assert list(summary) == [*titles, "Total Host Walltime", "Total GPU Compute Time"]
    for title, key in PHASES.items():
        each, n = sorted(query[key] for query in times), len(times)
        want = {"min": each[0], "max": each[-1], "mean": statistics.mean(each), "median": statistics.median(each)}
        want |= {f"percentile({p}%)": each[max(n - 1 - math.floor((1 - p / 100) * n), 0)] for p in (0, 50, 99.5)}
        got = {name: float(value) for name, value in re.findall(r"(\S+) = (\S+) ms", summary[title])}
        assert list(got) == list(want) and got == pytest.approx(want, rel=1e-5)
    seconds = (max(query["endD2hMs"] for query in times) - times[0]["startH2dMs"]) / 1e3
    assert float(summary["Throughput"].removesuffix(" qps")) == pytest.approx(len(times) / seconds, rel=1e-4)
    assert f"Timing trace has {len(times)} queries over {summary['Total Host Walltime']}" in log
    assert re.search(r"Warmup completed \d+ queries over 5 ms", log)
    averages = re.findall(r"Average on 20 runs - GPU latency: (\S+) ms - Host latency: \S+ ms \(enqueue \S+ ms\)", log)
    assert len(averages) == len(times) // 20
    assert float(averages[0]) == pytest.approx(statistics.mean(query["computeMs"] for query in times[:20]), rel=1e-5)


@pytest.mark.parametrize(
    ("release", "flags", "banner", "copies"),
    [
        ("8.6", ["--streams=1"], "v8601] #", True),
        ("10.16", ["--noDataTransfers"], "v101600] [b0] #", False),
        ("11", [], "v110100] [b0] #", False),
        ("11", ["--includeDataTransfers"], "v110100] [b0] #", True),
    ],
)
def test_the_release_decides_the_banner_and_the_transfers(trtexec, tmp_path, target, release, flags, banner, copies):
    assert banner in trtexec(ONNX, f"--target={target}", "--exportTimes=t", *flags, release=release).stdout
    assert any(query["h2dMs"] + query["d2hMs"] for query in json.loads((tmp_path / "t").read_text())) == copies


def test_queries_wait_for_the_idle_time(export):
    first, second, _ = export("Times", ONNX, "--idleTime=20", "--sleepTime=1")
    assert second["startH2dMs"] - first["endD2hMs"] >= 20


def test_an_endless_run_does_not_end(kiln):
    with pytest.raises(subprocess.TimeoutExpired):
        kiln("trtexec", ONNX, "--duration=-1", "--warmUp=0", "--idleTime=10", timeout=0.5)


# ---- Inputs and outputs


def test_a_saved_engine_gives_the_models_outputs(trtexec, tmp_path, target):
    ranges = ["--minShapes=image:1x1x8x8", "--optShapes=image:2x1x8x8", "--maxShapes=image:4x1x8x8"]
    assert (
        "Performance"
        not in trtexec(ONNX, *ranges, f"--target={target}", "--noTF32", "--saveEngine=e", "--buildOnly").stdout
    )
    flags = ["--shapes=image:3x1x8x8", f"--loadInputs='image':{raw(tmp_path, 'c:in.bin', IMAGES)}", "--dumpOutput"]
    log = trtexec(
        "--loadEngine=e", "--ignoreEngineCode", *flags, "--exportOutput=out.json", "--dumpRawBindingsToFile"
    ).stdout
    (want,) = ReferenceEvaluator(str(MODEL)).run(None, {"image": IMAGES})
    printed = re.search(r"Output Tensors:\n.* scores: \(3x10\)\n.*\[I\] (.*)", log)[1]
    for got in (
        values(json.loads((tmp_path / "out.json").read_text()))["scores"],
        np.fromfile(tmp_path / "scores.output.3.10.fp32.raw", np.float32).reshape(3, 10),
        np.array(printed.split(), float).reshape(3, 10),
    ):
        np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-4)
    assert (tmp_path / "image.input.3.1.8.8.fp32.raw").read_bytes() == IMAGES.tobytes()
    assert re.search(r"Loaded engine with size: \S+ MiB\n.*Engine deserialized in \S+ sec", log)


def test_an_exact_name_beats_a_pattern(export, tmp_path):
    model = difference_model(tmp_path, ("x:0", "x:1"))
    save_array(tmp_path / "five.npy", np.full((2, 3), 5.0))
    files = f"--loadInputs=x:0:five.npy,x*:{raw(tmp_path, 'ones', np.ones((2, 3), np.float32))}"
    assert values(export("Output", f"--onnx={model}", "--shapes=x*:2x3", files))["gap"].tolist() == [[4] * 3] * 2


def test_half_of_a_double_file_is_read_with_a_warning(trtexec, tmp_path):
    model, file = identity_model(tmp_path, [2]), raw(tmp_path, "x", np.float32([1, 2, 3, 4]))
    done = trtexec(f"--onnx={model}", f"--loadInputs=x:{file}", "--dumpOutput")
    assert "[I] 1 2\n" in done.stdout and "Its first half is read" in done.stderr


@pytest.mark.parametrize(
    ("array", "want"), [(np.float32([np.nan, -np.inf, 1.5]), [None, None, 1.5]), (np.int64([2**62 + 1]), [2**62 + 1])]
)
def test_exported_outputs_are_valid_and_exact(export, tmp_path, array, want):
    model = identity_model(tmp_path, array.shape, helper.np_dtype_to_tensor_dtype(array.dtype))
    assert export("Output", f"--onnx={model}", f"--loadInputs=x:{raw(tmp_path, 'x', array)}")[0]["values"] == want


def test_random_token_ids_stay_in_range(export, tmp_path):
    nodes, weights = [helper.make_node("Gather", ["table", "ids"], ["y"])], {"table": np.arange(7, dtype=np.float32)}
    model = save_model(tmp_path / "m", nodes, {"ids": (TensorProto.INT64, [500])}, {"y": TensorProto.FLOAT}, weights)
    assert set(export("Output", f"--onnx={model}")[0]["values"]) == set(range(7))


@pytest.mark.parametrize(("kernel", "shape"), [(1, "1x1x1x1"), (3, "1x1x256x256")])
def test_open_axes_become_one_if_the_model_takes_that(trtexec, tmp_path, kernel, shape):
    nodes, weights = [helper.make_node("Conv", ["x", "w"], ["y"])], {"w": np.ones((1, 1, kernel, kernel), np.float32)}
    inputs = {"x": (TensorProto.FLOAT, ["n", 1, "h", "w"])}
    model = save_model(tmp_path / "m", nodes, inputs, {"y": TensorProto.FLOAT}, weights)
    assert f"Automatically overriding shape to: {shape}\n" in trtexec(f"--onnx={model}").stderr


@pytest.mark.parametrize(
    ("algorithm", "loss"), [("l0", 0.25), ("l1", 0.625), ("l2", 1.0625), ("lInf", 2), ("cos", 1 - 9 / 122.5**0.5)]
)
def test_accuracy_is_judged_by_the_loss(trtexec, tmp_path, algorithm, loss):
    got, want = np.float32([1, 1, 2, 2]), np.float32([1, -1, 2, 2.5])
    same = [f"--loadInputs=x:{raw(tmp_path, 'got', got)}", "--loadRefOutputs=y:got"]
    flags = ["--refPair=0", *same, "--refPair=1", same[0], f"--loadRefOutputs=y:{raw(tmp_path, 'want', want)}"]
    flags += [f"--onnx={identity_model(tmp_path, [4])}", f"--accuracyAlgorithm={algorithm}", "--atol=0.3", "--rtol=0.1"]
    log = trtexec(*flags, f"--accuracyThreshold={loss * 1.01}").stdout
    assert [*map(float, re.findall(r"loss = (\S+),", log))] == pytest.approx([0, loss], rel=1e-5)
    assert "failed for 1 output" in trtexec(*flags, f"--accuracyThreshold={loss * 0.99}", passes=False).stderr
    raw(tmp_path, "want", np.float32([np.nan] * 3 + [2]))
    trtexec(*flags, "--accuracyThreshold=0.5", passes=False)


def test_debug_tensors_hold_what_the_model_computes(trtexec, tmp_path, target):
    nodes = [helper.make_node(*each) for each in (("Neg", "x", ["/a:0"]), ("Relu", ["/a:0"], "b"), ("Exp", "b", "y"))]
    model = save_model(tmp_path / "m", nodes, {"x": (TensorProto.FLOAT, [3])}, {"y": TensorProto.FLOAT})
    flags = [f"--onnx={model}", f"--target={target}", f"--loadInputs=x:{raw(tmp_path, 'x', np.float32([1, -2, -5]))}"]
    saving = ["--saveDebugTensors=b:b.bin", "--markDebug=y,/a:0", "--saveAllDebugTensors=summary,numpy,string,raw"]
    assert trtexec(*flags, *saving).stdout.count("Output binding") == 1
    assert np.fromfile(tmp_path / "b.bin", np.float32).tolist() == [0, 2, 5]
    stem = str(tmp_path / "0001__a_0")
    for got in np.load(f"{stem}.npy"), np.loadtxt(f"{stem}.str"), np.fromfile(f"{stem}.raw", np.float32):
        assert got.tolist() == [-1, 2, 5]
    summary = json.loads((tmp_path / "tensor_summary.json").read_text())[1]
    assert [summary[key] for key in ("name", "shape", "min", "max", "mean")] == ["/a:0", [3], -1, 5, 2]


def test_raw_files_are_packed_and_values_are_not(trtexec, tmp_path, target):
    model, x = identity_model(tmp_path, ["n", 3, 2, 2]), np.arange(12, dtype=np.float16).reshape(1, 3, 2, 2)
    hwc8, chw2 = np.zeros((1, 2, 2, 8), np.float16), np.zeros((1, 4, 2, 2), np.float16)
    hwc8[..., :3], chw2[:, :3] = x.transpose(0, 2, 3, 1), x
    chw2 = chw2.reshape(2, 2, 2, 2).transpose(0, 2, 3, 1)
    flags = [f"--onnx={model}", f"--target={target}", "--inputIOFormats=fp16:hwc8", "--outputIOFormats=fp16:chw2"]
    flags += ["--exportOutput=o", "--dumpRawBindingsToFile", "--accuracyThreshold=1e-9"]
    for given, wanted in (raw(tmp_path, "x", hwc8), raw(tmp_path, "y", chw2)), [save_array(tmp_path / "x.npy", x)] * 2:
        done = trtexec(*flags, f"--loadInputs=x:{given}", f"--loadRefOutputs=y:{wanted}", "--saveDebugTensors=y:plain")
        assert "overriding shape to: 1x3x2x2" in done.stderr and "y with dimensions 1x3x2x2" in done.stdout
        np.testing.assert_array_equal(values(json.loads((tmp_path / "o").read_text()))["y"], x)
        assert (tmp_path / "y.output.1.3.2.2.fp16.raw").read_bytes() == chw2.tobytes()
        assert (tmp_path / "plain").read_bytes() == x.astype(np.float32).tobytes()


@pytest.mark.parametrize("dtype", [TensorProto.FLOAT, TensorProto.UINT8])
def test_bytes_reach_the_model_unscaled(export, tmp_path, dtype):
    model, pixels = identity_model(tmp_path, [1, 3, 1, 2], dtype), raw(tmp_path, "x", np.uint8([1, 2, 3, 4, 5, 255]))
    outputs = export("Output", f"--onnx={model}", "--inputIOFormats=uint8:hwc", f"--loadInputs=x:{pixels}")
    assert outputs[0]["values"] == [1, 4, 2, 5, 3, 255]


# ---- DLA


def test_a_full_line_for_a_standalone_loadable(kiln, trtexec, tmp_path):
    random = np.random.default_rng(0)
    nodes = [
        helper.make_node("Conv", ["images", "stem"], ["a"], "/model.0/conv/Conv", pads=[1] * 4),
        helper.make_node("Sigmoid", ["a"], ["b"], "/model.0/act/Sigmoid"),
        helper.make_node("Mul", ["a", "b"], ["c"], "/model.0/act/Mul"),
        helper.make_node("Conv", ["c", "head"], ["s8"], "/model.24/m.0/Conv"),
    ]
    shapes = {"stem": (16, 3, 3, 3), "head": (18, 16, 1, 1)}
    weights = {name: random.standard_normal(shape, np.float32) / 4 for name, shape in shapes.items()}
    inputs = {"images": (TensorProto.FLOAT, ["batch", 3, 32, 32])}
    model = save_model(tmp_path / "yolo.onnx", nodes, inputs, {"s8": TensorProto.FLOAT}, weights)
    (tmp_path / "samples").mkdir()
    images = save_array(tmp_path / "samples" / "images.npy", random.random((1, 3, 32, 32), np.float32))
    kiln("calibrate", model, "--samples", images.parent, "-o", tmp_path / "qat2ptq.cache")
    line = """--minShapes=images:1x3x32x32 --maxShapes=images:1x3x32x32 --optShapes=images:1x3x32x32
        --shapes=images:1x3x32x32 --onnx=yolo.onnx --useDLACore=1 --buildDLAStandalone --saveEngine=yolo.bin
        --inputIOFormats=int8:dla_hwc4 --outputIOFormats=fp16:chw16 --int8 --fp16 --calib=qat2ptq.cache
        --precisionConstraints=obey --layerPrecisions=/model.24/m.0/Conv:fp16"""
    done = trtexec(*line.split())
    assert "'yolo.bin' is a folder, and not a DLA loadable" in done.stderr and "Performance" not in done.stdout

    folder = tmp_path / "yolo.bin"
    onnx.checker.check_model(folder / "model_noqdq.onnx", full_check=True)
    assert (folder / "layer_precisions.txt").read_text() == "/model.24/m.0/Conv:fp16\n"
    script = (folder / "trtexec.sh").read_text()
    for flag in "--useDLACore=1", "--buildDLAStandalone", "--int8", "int8:dla_hwc4", "fp16:chw16":
        assert flag in script

    # Without that flag the same line runs, in the software model.
    line = line.replace("--buildDLAStandalone --saveEngine=yolo.bin", f"--loadInputs=images:{images} --exportOutput=o")
    assert "and not of a DLA" in trtexec(*line.split()).stderr
    (want,) = ReferenceEvaluator(str(model)).run(None, {"images": np.load(images)})
    error = np.linalg.norm(values(json.loads((tmp_path / "o").read_text()))["s8"] - want) / np.linalg.norm(want)
    assert 1e-3 < error < 0.05


# ---- Building


@pytest.mark.parametrize(
    ("flags", "native"),
    [
        ("", "--tf32"),
        ("--noTF32 --bf16 --timingCacheFile=", "--bf16"),
        ("--fp16=0 --bf16", "--tf32 --fp16"),
        ("--stronglyTyped --fp16 --noBuilderCache --noCompilationCache", "--tf32 --stronglyTyped"),
        ("--memPoolSize=tacticSharedMem:48K,workspace:4096MiB", "--tf32 --memPoolSize=workspace:4G"),
        ("--workspace=16 --heuristic", "--tf32 --memPoolSize=workspace:16M --builderOptimizationLevel=0"),
        ("--fp16 --layerPrecisions=*:fp32", "--tf32 --fp16"),
        (
            "--fp16 --precisionConstraints=obey --layerPrecisions=/1/*:fp32,z:fp32,a:int32 --layerOutputTypes=*mm:fp16",
            "--tf32 --fp16 --layerPrecisions=/1/*:fp32,z:fp32 --layerOutputTypes=*mm:fp16",
        ),
        ("--shapes=image:2x1x8x8", "--tf32 --shapes=image:2x1x8x8"),
        (
            "--minShapes=image:1x1x8x8 --maxShapes=image:4x1x8x8 --shapes=image:2x1x8x8",
            "--tf32 --minShapes=image:1x1x8x8 --maxShapes=image:4x1x8x8",
        ),
        ("--int8 --calib=cache", "--tf32 --int8 --calib=cache"),
        ("--best --calib=cache", "--tf32 --int8 --fp16 --calib=cache"),
        ("--fp8 --bf16 --calib=cache", "--tf32 --fp8 --bf16 --calib=cache"),
        ("--fp8", "--tf32"),
        (
            "--inputIOFormats=fp16:hwc8+chw2 --outputIOFormats=chw",
            "--tf32 --inputIOFormats=fp16:hwc8 --outputIOFormats=chw",
        ),
        ("--useDLACore=-1 --allowGPUFallback", "--tf32"),
        (
            "--useDLACore=0 --allowGPUFallback --layerDeviceTypes=*mm:GPU --dlaChip=xavier --layerPrecisions=*mm:fp32",
            "--tf32 --fp16 --useDLACore=0 --allowGPUFallback --dlaChip=xavier --layerDeviceTypes=*mm:GPU "
            "--layerPrecisions=*mm:fp32",
        ),
        ("--fp16 --refit", "--tf32 --fp16 --refit"),
        ("--stripWeights", "--tf32 --stripWeights"),
        ("--stripAllWeights", "--tf32 --stripWeights"),
    ],
)
def test_the_engine_is_that_of_the_native_flags(kiln, trtexec, tmp_path, flags, native):
    if "--calib" in flags:
        kiln("calibrate", MODEL, "--samples", save_array(tmp_path / "x.npy", IMAGES).parent, "-o", tmp_path / "cache")
    trtexec(ONNX, "--target=cpu", "--saveEngine=got", *flags.split())
    kiln("build", MODEL, "--target=cpu", "-o", "want", *native.split(), cwd=tmp_path)
    assert (tmp_path / "got").read_bytes() == (tmp_path / "want").read_bytes()


def test_int8_without_scales_is_timed_with_a_warning(kiln, trtexec, tmp_path, target):
    assert "timing" in trtexec(ONNX, "--int8", f"--target={target}", "--saveEngine=e").stderr
    done = kiln("inspect", tmp_path / "e", "--json")
    assert "timing" in done.stderr and "int8" in {group["dtype"] for group in json.loads(done.stdout)["groups"]}


def test_a_timing_cache_is_made_but_a_foreign_one_is_left_alone(trtexec, tmp_path):
    (tmp_path / "foreign").write_bytes(b"\1\0\0\0")
    assert "is left alone" in trtexec(ONNX, "--timingCacheFile=foreign").stderr
    assert (tmp_path / "foreign").read_bytes() == b"\1\0\0\0"
    for _ in range(2):
        assert "is left alone" not in trtexec(ONNX, "--timingCacheFile=own").stderr
        assert (tmp_path / "own").read_text().startswith("TensorKiln timing cache")


def test_the_environment_can_choose_the_target(trtexec, monkeypatch):
    monkeypatch.setenv("KILN_TENSORRT_TARGET", "tpu")
    assert "--target=tpu" in trtexec(ONNX, passes=False).stderr
    assert "Selected Device: cpu" in trtexec(ONNX, "--target=cpu").stdout


def test_plugins_serve_building_and_loading(trtexec, build_folder, tmp_path):
    library = build_folder / "tests" / "c" / "libframes.so"
    text = "main (float[1, 8] x) => (float[1, 2] y) { y, peak = com.example.Frames<window = 4, hop = 4>(x) }"
    onnx.save(
        onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 17, "com.example" : 1]> {text}'), tmp_path / "m"
    )
    trtexec("--onnx=m", f"--plugins={library}", "--saveEngine=e", "--saveDebugTensors=peak:peak")
    assert "Frames" in trtexec("--loadEngine=e", passes=False).stderr
    for flag in "--staticPlugins", "--dynamicPlugins":
        assert "y with dimensions 1x2" in trtexec("--loadEngine=e", f"{flag}={library}").stdout


def test_an_input_without_a_range_is_built_for_its_shape(described, tmp_path):
    nodes = [helper.make_node("Concat", ["a", "b"], ["y"], axis=0)]
    inputs = {"a": (TensorProto.FLOAT, ["m"]), "b": (TensorProto.FLOAT, ["n"])}
    model = save_model(tmp_path / "m", nodes, inputs, {"y": TensorProto.FLOAT})
    (profile,) = described(f"--onnx={model}", "--minShapes=a:1", "--maxShapes=a:8", "--shapes=a:2,b:5")["profiles"]
    assert profile == {"a": {"min": [1], "opt": [8], "max": [8]}, "b": {"min": [5], "opt": [5], "max": [5]}}


def test_profiles_are_listed_and_chosen(trtexec):
    first, second = ["--profile=0", "--optShapes=image:1x1x8x8"], ["--profile=1", "--minShapes=image:2x1x8x8"]
    log = trtexec(
        ONNX, *second, "--maxShapes=image:6x1x8x8", *first, "--useProfile=1", "--dumpOptimizationProfile"
    ).stdout
    assert "Model input image (profile 1): min=2x1x8x8, opt=6x1x8x8, max=6x1x8x8" in log
    assert "Output binding for scores with dimensions 6x10" in log


def test_an_engine_for_an_absent_gpu_is_saved_and_not_run(kiln, trtexec, tmp_path):
    flags = [
        f"--onnx={identity_model(tmp_path, [4])}",
        "--gpuArch=90",
        "--builderOptimizationLevel=1",
        "--tacticSources=+CUDNN",
        "--saveEngine=e",
    ]
    done = kiln("trtexec", *flags, cwd=tmp_path, status=None)
    if "NVRTC" in done.stderr:
        pytest.skip("needs NVRTC")
    assert done.returncode == 0 and "Selected Device: cuda" in done.stdout and "Skipped inference" in done.stdout


def test_an_engines_version_and_loading_time(kiln, trtexec):
    log = trtexec(ONNX, "--saveEngine=e", "--timeDeserialize").stdout
    assert re.search(r"Average deserialization time = \S+ milliseconds", log) and "Performance" not in log
    version = kiln("--version").stdout.split()[1]
    assert f"created with TensorKiln version {version}\n" in trtexec("--loadEngine=e", "--getPlanVersionOnly").stdout


def test_weights_come_from_the_model_that_is_named(trtexec, export, tmp_path):
    other = onnx.load(MODEL)
    bias = next(each for each in other.graph.initializer if each.name == "5.bias")
    bias.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(bias) + 1, bias.name))
    onnx.save(other, tmp_path / "other.onnx")
    want = values(export("Output", ONNX, "--noTF32", "--weightless", "--saveEngine=e"))["scores"]
    assert "5.weight: float32 10x512, missing" in trtexec("--loadEngine=e", "--dumpRefit", passes=False).stdout
    np.testing.assert_array_equal(values(export("Output", "--loadEngine=e", ONNX))["scores"], want)
    refitted = export("Output", "--loadEngine=e", "--refitFromOnnx=other.onnx")
    np.testing.assert_allclose(values(refitted)["scores"], want + 1, atol=1e-5)
    assert re.search(r"Engine refitted in \S+ ms", trtexec(ONNX, "--timeRefit").stdout)


# ---- Layers


def test_the_profile_has_the_layers_of_the_layer_information(trtexec, tmp_path, target):
    flags = ["--iterations=20", "--dumpProfile", "--dumpLayerInfo", "--exportProfile=p", "--exportLayerInfo=l"]
    log = trtexec(ONNX, f"--target={target}", *flags).stdout
    (count, *rows), info = (json.loads((tmp_path / name).read_text()) for name in "pl")
    assert count == {"count": 20}
    assert info == {"Layers": [row["name"] for row in rows], "Bindings": ["image", "scores"]}
    assert any("/1/1.0/Conv + /1/1.2/Relu" in name for name in info["Layers"])
    assert "\n".join(["Layers:", *info["Layers"], "", "Bindings:", "image", "scores"]) in log
    assert sum(row["percentage"] for row in rows) == pytest.approx(100)
    assert all(row["timeMs"] == pytest.approx(20 * row["averageMs"]) and row["medianMs"] > 0 for row in rows)
    printed = re.findall(r"\[I\](?: +[\d.]+){4}   (.*)", log.partition("=== Profile (20 iterations ) ===")[2])
    assert printed == [*info["Layers"], "Total"]


def test_detailed_layers_are_linked_by_their_tensors(export):
    layers = export("LayerInfo", ONNX, "--target=cpu", "--profilingVerbosity=detailed")["Layers"]
    names = [[tensor["Name"] for layer in layers for tensor in layer[side]] for side in ("Inputs", "Outputs")]
    assert [*names[0], "scores"] == ["image", *names[1]]
    assert layers[-1]["Outputs"] == [
        {"Name": "scores", "Location": "Device", "Dimensions": [-1, 10], "Format/Datatype": "Float"}
    ]
    assert (layers[-1]["LayerType"], layers[-1]["Metadata"]) == ("matmul", "[ONNX Layer: /5/Gemm]")


def test_release_11_describes_inputs_and_outputs(export):
    ranges = ["--minShapes=image:1x1x8x8", "--maxShapes=image:4x1x8x8"]
    info = export("LayerInfo", ONNX, *ranges, "--nvtxMode=verbose", "--inputIOFormats=hwc8", release="11")
    image, scores = info["I/O Tensors"]
    assert (image["IOMode"], image["DataType"], image["Dimensions"]) == ("Input", "Float", [-1, 1, 8, 8])
    assert [image["ProfileInfo"][0][key][0] for key in ("MinShape", "OptShape", "MaxShape")] == [1, 4, 4]
    assert (image["ProfileInfo"][0]["MinShape"], image["ProfileInfo"][0]["Format"]) == ([1, 1, 8, 8], "hwc8")
    assert (scores["Name"], scores["IOMode"], scores["IsShapeInferenceIO"]) == ("scores", "Output", False)
    assert info["Layers"][-1]["Outputs"][0]["Datatype"] == "Float"


def test_odd_names_survive_and_stay_distinct(export, tmp_path):
    name = 'a "b", \\ \n [é]'
    nodes = [helper.make_node("MatMul", [left, "x"], [result], name) for left, result in ("xa", "ay")]
    model = save_model(tmp_path / "m", nodes, {"x": (TensorProto.FLOAT, [8, 8])}, {"y": TensorProto.FLOAT})
    first, second = export("LayerInfo", f"--onnx={model}", "--target=cpu")["Layers"]
    assert first == name and second.startswith(name) and second != first


# ---- Failures


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("ONNX --fp61=1", "Unknown option: --fp61 1 (did you mean --fp16?)"),
        ("ONNX --FP16", "Unknown option: --FP16"),
        ("ONNX 5", "write each value as --name=value"),
        ("ONNX --iterations", "--iterations needs a value"),
        ("ONNX --fp16 --fp16", "--fp16 is given twice"),
        ("--fp16", "Model missing"),
        ("--onnx=gone.onnx", "Engine set up failed"),
        ("--loadEngine=plan", "it is a TensorRT plan"),
        ("--loadEngine=plan --getPlanVersionOnly", "it is a TensorRT plan"),
        ("--loadEngine=yolo.engine", "as Ultralytics writes"),
        ("--loadEngine=plan --saveEngine=e", "exclude each other"),
        ("--onnx=plan --saveEngine=plan", "would overwrite 'plan'"),
        ("ONNX --refitFromOnnx=plan --exportTimes=plan", "would overwrite 'plan'"),
        ("ONNX --saveEngine=e --exportTimes=gone/times.json", "there is no folder"),
        ("ONNX --saveEngine=e --percentile=101", "from 0 to 100"),
        ("ONNX --saveEngine=e --duration=-0.5", "or -1 for no end"),
        ("ONNX --saveEngine=e --profilingVerbosity=all", "use one of"),
        ("ONNX --memPoolSize=heap:1", "the pools are"),
        ("ONNX --memPoolSize=workspace:1X", "'1X' is not a size"),
        ("ONNX --shapes=x:1x1x8x8", "no input named 'x'"),
        ("ONNX --profile=1 --optShapes=image:1x1x8x8", "profile 0 has no shapes"),
        ("ONNX --loadInputs=plan", "write NAME:FILE"),
        ("ONNX --loadInputs=x:plan", 'Cannot find input tensor with name "x"'),
        ("ONNX --loadInputs=image:plan", "has 8 bytes, but 'image' is float32 1x1x8x8, which takes 256"),
        ("ONNX --loadInputs=image:a --loadInputs=image:b", "start each pair with --refPair"),
        ("ONNX --loadRefOutputs=scores:plan", "add --accuracyThreshold"),
        ("ONNX --int8 --fp8", "exclude each other"),
        ("ONNX --best --stronglyTyped", "exclude each other"),
        ("ONNX --int8 --calib=gone.cache", "cannot read 'gone.cache'"),
        ("ONNX --saveEngine=e --markDebug=nowhere", "'nowhere'"),
        ("ONNX --saveAllDebugTensors=numpy", "add --markDebug"),
        ("--loadEngine=plan --saveDebugTensors=a:b", "an engine keeps no debug tensors"),
        ("ONNX --buildDLAStandalone", "add --useDLACore=0"),
        ("ONNX --useDLACore=0 --buildDLAStandalone --saveEngine=plan", "writes a folder here, and no loadable"),
        ("ONNX --useDLACore=0 --buildDLAStandalone --allowGPUFallback --saveEngine=e", "exclude each other"),
        ("ONNX --timeDeserialize", "add --saveEngine"),
    ],
)
def test_a_failure_says_why_and_writes_nothing(trtexec, tmp_path, flags, message):
    (tmp_path / "plan").write_bytes(b"ftrt\0\0\0\0")
    (tmp_path / "yolo.engine").write_bytes(b'\x0b\0\0\0{"task": 1}ftrt')
    before = snapshot(tmp_path)
    assert message in trtexec(*[ONNX if flag == "ONNX" else flag for flag in flags.split()], passes=False).stderr
    assert snapshot(tmp_path) == before


def test_an_unknown_release_is_refused(trtexec):
    assert "use 8.6, 10.16 or 11" in trtexec(ONNX, release="9", passes=False).stderr
