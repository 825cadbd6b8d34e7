"""Measuring scales, and TensorRT's calibration cache."""

import json
import logging
import os
import struct
import subprocess
import sys

import numpy as np
import onnx
import pytest
from PIL import Image

import tensorkiln
from cli_support import DIGITS, QUICK, assert_refused, first_output, save_array
from precision_support import relative_error
from support import Random, parse

MODEL = DIGITS / "digits.onnx"
CACHE = (
    "TRT-8600-EntropyCalibration2\nimages: 3c00f9f4\n(Unnamed Layer* 3) [Shuffle]_output: 3f800000\nx:0 é😀: 3c010204\n"
)
SCALES = {"images": 0.00787209, "(Unnamed Layer* 3) [Shuffle]_output": 1, "x:0 é😀": 1 / 127}


def negation():
    return parse(17, "(float[n] x) => (float[n] y) { y = Neg(x) }")


def range_of(batches, method, target="cpu", **options):
    samples = ({"x": np.float32(batch)} for batch in batches)
    return 127 * tensorkiln.calibrate(negation(), samples, method=method, target=target, **options)["y"]


def entropy_range(x):
    """The method of NVIDIA's open toolkit, as it is described."""
    counts, edges = np.histogram(abs(x), 2048, (0, abs(x).max()))
    counts[0] = counts[1]
    divergences = []
    for cut in range(128, 2049):
        p, level = counts[:cut].astype(float), np.arange(cut) * 128 // cut
        q = (np.bincount(level, p) / np.maximum(np.bincount(level, p > 0), 1))[level] * (p > 0)
        p[-1] += counts[cut:].sum()
        with np.errstate(all="ignore"):
            divergences.append(np.sum(p / p.sum() * np.log(p / p.sum() * q.sum() / q), where=p > 0))
    return edges[128 + np.argmin(divergences)]


def test_each_method_has_its_range(target):
    x = Random(0).laplace(size=400_000)
    x[:3] = 60, -45, 50
    batches = np.split(x[::-1], 8)  # The range grows late.
    assert range_of(batches, "minmax", target) == pytest.approx(60)
    for percentile in (99, 99.99, 100):
        found = range_of(batches, "percentile", target, percentile=percentile)
        assert found == pytest.approx(np.percentile(abs(x), percentile), rel=5e-3)
    assert range_of(batches, "entropy", target) == pytest.approx(entropy_range(x), rel=0.1)


@pytest.mark.parametrize("method", ["entropy", "percentile"])
def test_the_order_and_the_batching_of_samples_do_not_matter(method):
    x = Random(1).floats(5000) ** 3
    rising = np.split(x[np.argsort(abs(x))], 50)
    assert range_of([x], method) == range_of(rising, method) == range_of([[], *rising[::-1]], method)


def test_entropy_clips_only_outliers():
    random = Random(2)
    spikes = np.concatenate([np.repeat(random.between(0, 1, 30), 10_000), random.between(0, 10, 30_000)])
    for x in (spikes, random.floats(300), 5 + random.between(0, 1, 10_000)):
        assert np.mean(abs(x) > range_of([x], "entropy") * (1 + 1e-6)) <= 1e-3


def test_infinities_are_passed_over_and_zeros_get_no_scale():
    assert range_of([[-np.inf, 2, np.inf]], "minmax") == pytest.approx(2)
    assert not tensorkiln.calibrate(negation(), {"x": np.zeros(4, np.float32)})


def test_a_bad_batch_adds_nothing():
    calibrator = tensorkiln.calibrator(negation(), target="cpu")
    with pytest.raises(tensorkiln.Error, match="no samples"):
        calibrator.calibration()
    calibrator.add({"x": [1, -3]})
    for batch, words in [({"x": [100, np.nan]}, "'x' holds NaN"), ({"x": [[100]]}, "has shape"), ({}, "missing")]:
        with pytest.raises(tensorkiln.Error, match=words):
            calibrator.add(batch)
    assert dict(calibrator.calibration("minmax")) == pytest.approx({"x": 3 / 127, "y": 3 / 127})
    with pytest.raises(tensorkiln.Error, match="percentile cannot be"):
        calibrator.calibration("percentile", percentile=0.9999)


@pytest.mark.gpu
def test_batches_may_be_on_the_gpu():
    torch = pytest.importorskip("torch")
    scales = tensorkiln.calibrate(negation(), [{"x": torch.arange(128.0, device="cuda")}], method="minmax")
    assert dict(scales) == {"x": 1, "y": 1}


def test_int8_measures_every_activation_and_fp8_only_factors():
    text = """(float[2, 4] x, int64[2] ids) => (float[2, 4] y) {
        c = Neg(w) a = Relu(x) b = MatMul(a, c) next = Add(ids, ids) d = Gather(b, next) y = Tanh(d) }"""
    model, sample = parse(17, text, w=Random(3).dense(4, 4)), {"x": Random(4).floats(2, 4), "ids": [0, 0]}
    assert list(tensorkiln.calibrate(model, sample)) == ["x", "a", "b", "d", "y"]
    assert list(tensorkiln.calibrate(model, sample, quantize="fp8")) == ["x", "a", "y"]


# ---- The cache


@pytest.mark.parametrize(
    "saved",
    [
        CACHE.encode(),
        CACHE.encode("utf-8-sig"),
        CACHE.replace("\n", "\r\n").encode("utf-16"),
        b"\xfe\xff" + CACHE.encode("utf-16-be"),
        CACHE.replace("\n", "\r\r\n").encode(),
        CACHE.replace("\n", "\r").encode(),
        ("\n" + CACHE.replace("\n", " \t\n\n")).encode(),
        CACHE.replace("3c00f9f4", "3C00F9F4").replace(": 3f8", ":0x3f8").rstrip().encode(),
        CACHE.encode() + b"\0",
        CACHE.partition("\n")[2].encode(),
    ],
    ids=range(10),
)
def test_a_cache_is_read_as_people_save_it(saved):
    calibration = tensorkiln.Calibration(saved)
    assert dict(calibration) == pytest.approx(SCALES)
    assert bytes(calibration) == CACHE.encode()


def test_a_cache_keeps_its_header_and_its_odd_scales(tmp_path):
    calibration = tensorkiln.Calibration(b"TRT-100300-MinMaxCalibration\na: 0\nb: 7f800000\nc: 3f800000\nc: 800000\n")
    calibration["d"] = 0.5
    calibration.save(tmp_path / "cache")
    want = "TRT-100300-MinMaxCalibration\na: 00000000\nb: 7f800000\nc: 00800000\nd: 3f000000\n"
    assert (tmp_path / "cache").read_text() == want
    assert tensorkiln.Calibration(tmp_path / "cache") == calibration


@pytest.mark.parametrize(
    ("saved", "words"),
    [
        (b"", "no scales"),
        (b"TRT-8600-EntropyCalibration2\n", "no scales"),
        (b"a: 3f800000\r\n\r\nb: 0.0078\r\n", "line 3 .* 'b: 0.0078', has no scale"),
        (b"a: 3f8000000", "has no scale"),
        (b"a 3f800000", "is no entry"),
        (b"a: bf800000", "negative"),
        (b"\x08\x07\x00\x12", "not text"),
        ({"a": 0}, "scale of 'a' cannot be 0"),
        ({"a": np.nan}, "cannot be nan"),
    ],
)
def test_a_bad_cache_is_refused(saved, words):
    with pytest.raises(tensorkiln.Error, match=words):
        tensorkiln.Calibration(saved)


def test_entries_that_match_nothing_and_layers_without_scales_are_reported():
    model = parse(
        17, "(float[2, 8] x) => (float[2, 8] y) { a = MatMul(x, w) y = MatMul(a, w) }", w=np.eye(8, dtype="f")
    )
    messages = []
    cache = b"x: 3c010204\na: 7f800000\nold: 3c010204\n"
    tensorkiln.build(model, target="cpu", quantize="int8", calibration=cache, log=lambda *m: messages.append(m))
    stranger, unscaled = (text for level, text in messages if level == logging.WARNING)
    assert "1 of the calibration's 3 entries matches no tensor: 'old'" in stranger
    assert "'MatMul_1' stays in floating point" in unscaled
    with pytest.raises(tensorkiln.Error, match="of another model: none of 'old'"):
        tensorkiln.build(model, quantize="int8", calibration={"old": 1})


# ---- The command


@pytest.fixture
def photos(tmp_path):
    (tmp_path / "photos").mkdir()
    seven = Image.open(DIGITS / "seven.png")
    for angle in range(-12, 13, 4):
        seven.rotate(angle).save(tmp_path / "photos" / f"{angle}.png")
    return tmp_path / "photos"


@pytest.mark.parametrize("flag", ["--int8", "--fp8"])
def test_samples_a_cache_and_an_export_give_one_engine(kiln, tmp_path, photos, target, flag):
    cache, exported, engine = (tmp_path / name for name in ("model.cache", "quantized.onnx", "model.kiln"))
    common, seven = [flag, f"--target={target}"], ["-i", DIGITS / "seven.png"]
    done = kiln("calibrate", MODEL, f"--samples={photos}", "-o", cache, *common, "--json")
    report = json.loads(done.stdout)
    assert report["samples"] == 7
    header, *lines = cache.read_text().splitlines()
    assert header == ("TRT-8600-MinMaxCalibration" if flag == "--fp8" else "TRT-8600-EntropyCalibration2")
    scales = {line[:-10]: struct.unpack(">f", bytes.fromhex(line[-8:]))[0] for line in lines}
    assert scales == pytest.approx(report["scales"], rel=1e-5)

    kiln("build", MODEL, "-o", engine, f"--samples={photos}", *common)
    kiln("calibrate", MODEL, f"--calib={cache}", f"--saveOnnx={exported}", *common)
    onnx.checker.check_model(exported, full_check=True)
    got = first_output(kiln, tmp_path, engine, *seven)
    assert got.argmax() == 7
    assert 1e-4 < relative_error(got, first_output(kiln, tmp_path, MODEL, *seven)) < 0.1
    for other in ([MODEL, f"--calib={cache}", *common], [exported, *common]):
        assert relative_error(first_output(kiln, tmp_path, *other, *seven), got) < 1e-3
    kiln("verify", MODEL, f"--samples={photos}", *common)


def test_without_scales_only_timing_is_allowed(kiln, tmp_path):
    for command in (["build", "-o", "model.kiln"], ["run", "--random"], ["verify"]):
        assert_refused(kiln, tmp_path, [*command, MODEL, "--int8"], ["--samples=DIR", "--calib=FILE"])
    assert "good for timing only" in kiln("bench", MODEL, "--int8", *QUICK).stderr
    tensorkiln.build(MODEL, target="cpu", quantize="int8", calibration=False).save(tmp_path / "model.kiln")
    done = kiln("inspect", tmp_path / "model.kiln")
    assert "good for timing only" in done.stderr
    assert "made up" in done.stdout


@pytest.mark.parametrize(
    ("flags", "words", "status"),
    [
        ("calibrate -o c", "--samples=DIR", 2),
        ("calibrate --samples=photos", "--saveOnnx", 2),
        ("calibrate --samples=photos -o c --saveOnnx=c", "the cache goes", 2),
        ("calibrate --samples=photos -o c --int8 --fp8", "--fp8", 2),
        ("calibrate --samples=photos -o c --calibPercentile=0.99", "--calibPercentile", 2),
        ("calibrate --samples=photos -o c --calibPercentile=99 --calibMethod=minmax", "needs --calibMethod", 2),
        ("calibrate --samples=photos -o missing/c", "missing/c", 1),
        ("calibrate --samples=nan.npy -o c", "nan.npy: input 'image' holds NaN", 1),
        ("calibrate --calib=other.cache -o c", "of another model", 1),
        ("build -o e --int8 --calib=missing", "missing", 1),
        ("build -o e --int8 --calib=nan.npy", "nan.npy: the calibration cache is not text", 1),
        ("build -o e --samples=photos --calibMethod=minmax", "needs --samples and --int8", 2),
    ],
)
def test_wrong_flags_are_refused(kiln, tmp_path, photos, flags, words, status):
    save_array(tmp_path / "nan.npy", np.full((1, 1, 8, 8), np.nan, np.float32))
    (tmp_path / "other.cache").write_text(CACHE, "utf-8")
    assert_refused(kiln, tmp_path, [*flags.split(), MODEL], [words], status)


# A process starts with the peak of its parent, so a small one must stand between this one and the command.
PEAK = """import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"""


def test_memory_does_not_grow_with_the_samples(build_folder, tmp_path):
    model = parse(17, "(float[n, 64] x) => (float[n, 64] y) { y = MatMul(x, w) }", w=Random(5).dense(64, 64))
    onnx.save(model, tmp_path / "model.onnx")
    sample, peaks = save_array(tmp_path / "sample.npy", Random(6).floats(8192, 64)), []
    for count in (2, 40):
        (folder := tmp_path / str(count)).mkdir()
        for number in range(count):
            (folder / f"{number}.npy").hardlink_to(sample)
        flags = ["--int8", "--target=cpu", f"--samples={folder}", "-o", folder / "model.kiln"]
        command = [sys.executable, "-c", PEAK, build_folder / "kiln", "build", tmp_path / "model.onnx", *flags]
        done = subprocess.run(command, env=os.environ | {"ASAN_OPTIONS": "quarantine_size_mb=0"}, capture_output=True)
        assert done.returncode == 0
        peaks.append(1024 * int(done.stdout.split()[-1]))
    assert peaks[1] - peaks[0] < 10 * sample.stat().st_size
