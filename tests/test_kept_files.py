"""Files that earlier releases wrote still give the right results, on both targets. See kept/make_engines.py."""

import json
import logging
import shutil
from pathlib import Path

import numpy as np
import pytest

import tensorkiln
from qdq import product_types
from support import FP16_TOLERANCE, FP32_TOLERANCE, assert_outputs_close
from test_tuning import branching_network

KEPT = Path(__file__).parent / "kept" / "format_1"
BF16_TOLERANCE, INT8_TOLERANCE = 3e-2, 5e-2

# Each engine's tolerance against float32, and the types that its products and convolutions must have.
ENGINES = {
    "fp32": (FP32_TOLERANCE, {"float32"}),
    "fp16": (FP16_TOLERANCE, {"float16"}),
    "bf16": (BF16_TOLERANCE, {"bfloat16"}),
    "int8_explicit": (FP16_TOLERANCE, {"int8"}),  # The reference rounds too, but a tie may fall the other way.
    "int8_calibrated": (INT8_TOLERANCE, {"int8"}),
    "int8_refittable": (INT8_TOLERANCE, {"int8"}),
    "profiles": (FP32_TOLERANCE, {"float32"}),
    "control_flow": (FP32_TOLERANCE, {"float32"}),
    "io_formats": (1e-3, {"float32"}),
    "layer_rules": (FP16_TOLERANCE, {"float32", "float16"}),
    "guarded": (FP16_TOLERANCE, {"float32", "float16"}),
    "dla": (FP16_TOLERANCE, {"float32"}),  # Its software model rounds around them.
    "refittable": (FP16_TOLERANCE, {"float16"}),
    "sm_90": (FP16_TOLERANCE, {"float16"}),
}


def samples(name):
    """Pairs of inputs and expected outputs."""
    found = {}
    with np.load(KEPT / f"{name}.npz") as arrays:
        for key in arrays:
            number, side, tensor = key.split("/")
            found.setdefault(number, {"input": {}, "output": {}})[side][tensor] = arrays[key]
    assert found
    return [(sample["input"], sample["output"]) for sample in found.values()]


def assert_gives(engine, name, tolerance):
    for inputs, outputs in samples(name):
        assert_outputs_close(engine.run(inputs), outputs, tolerance)


def load(name, **options):
    return tensorkiln.load(KEPT / f"{name}.kiln", **options)


def test_no_kept_engine_is_missing_or_untested():
    assert {path.stem for path in KEPT.glob("*.kiln")} == {*ENGINES, "stripped"}


@pytest.mark.parametrize("name", ENGINES)
def test_an_engine_gives_its_results_and_can_be_saved_again(name, target, tmp_path):
    tolerance, types = ENGINES[name]
    load(name, target=target).save(tmp_path / "again.kiln")
    for engine in load(name, target=target), tensorkiln.load(tmp_path / "again.kiln"):
        assert engine.target == target
        assert_gives(engine, name, tolerance)
        assert set(product_types(engine)) == types


def test_an_engine_for_dla_stays_one(target):
    assert "Orin's DLA" in load("dla", target=target).device_name


def test_profiles_hold(target):
    engine = load("profiles", target=target)
    ranges = [((1, 1), (1, 4), (1, 8)), ((2, 9), (3, 12), (4, 16)), ((1, 3), (6, 3), (6, 3))]
    assert [profile["ids"] for profile in engine.profiles] == ranges
    with pytest.raises(tensorkiln.Error, match="profile"):
        engine.run({"ids": np.zeros((5, 16), np.int64)})


@pytest.mark.parametrize(
    ("name", "tolerance"), [("refittable", FP16_TOLERANCE), ("int8_refittable", 0.1), ("stripped", FP32_TOLERANCE)]
)
def test_an_engine_takes_new_weights(name, tolerance, target):
    engine = load(name, target=target)
    assert engine.missing_weights == (["first", "second", "head"] if name == "stripped" else [])
    assert_gives(engine.refit(KEPT / "retrained.onnx"), "retrained", tolerance)


def test_an_engine_for_the_gpu_takes_the_cpu_where_there_is_none(kiln, tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    [(inputs, outputs)] = samples("sm_90")
    np.savez(tmp_path / "inputs.npz", **inputs)
    done = kiln("run", KEPT / "sm_90.kiln", "--inputs", tmp_path / "inputs.npz", "-o", tmp_path, "--json")
    assert json.loads(done.stdout)["target"] == "cpu" and "using the CPU" in done.stderr
    assert_outputs_close({"y": np.load(tmp_path / "output_0.npy")}, outputs, FP16_TOLERANCE)
    assert "no NVIDIA GPU" in kiln("run", KEPT / "sm_90.kiln", "--random", "--target=cuda", status=1).stderr


@pytest.mark.gpu
@pytest.mark.parametrize(("built_for", "run_on"), [("cuda", "cpu"), ("cpu", "cuda")])
@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", FP32_TOLERANCE), ("fp16", FP16_TOLERANCE)])
def test_a_new_engine_runs_on_the_other_target(built_for, run_on, precision, tolerance, tmp_path):
    tensorkiln.build(KEPT / "classifier.onnx", target=built_for, precision=precision).save(tmp_path / "e.kiln")
    assert tensorkiln.load(tmp_path / "e.kiln").target == built_for
    engine = tensorkiln.load(tmp_path / "e.kiln", target=run_on)
    assert engine.target == run_on
    assert_gives(engine, "fp32", tolerance)


def test_a_calibration_cache(target, caplog):
    [(inputs, outputs)] = samples("calibration")
    scales = tensorkiln.Calibration(KEPT / "calibration.cache")
    for name, array in (inputs | outputs).items():
        assert scales[name] == pytest.approx(np.abs(array).max() / 127, rel=1e-5)
    with caplog.at_level(logging.WARNING):
        engine = tensorkiln.build(KEPT / "classifier.onnx", target=target, quantize="int8", calibration=scales)
    assert (caplog.text, set(product_types(engine))) == ("", {"int8"})
    assert_gives(engine, "calibration", INT8_TOLERANCE)


def test_a_timing_cache(target, tmp_path):
    """Its choices may have gone stale, but they do no harm, and tuning another model leaves them in the file."""
    cache = Path(shutil.copy(KEPT / "timing.cache", tmp_path))
    options = {"target": target, "precision": "fp16", "timing_cache": cache, "optimization_level": 1}
    assert_gives(tensorkiln.build(KEPT / "classifier.onnx", **options), "fp32", FP16_TOLERANCE)
    if target == "cuda":
        tensorkiln.build(branching_network(), **options)
    assert set((KEPT / "timing.cache").read_text().splitlines()) <= set(cache.read_text().splitlines())
