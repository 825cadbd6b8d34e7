"""What `kiln serve` and `tensorkiln.ray` do before Ray is needed."""

import os
import sys

import numpy as np
import onnx
import pytest

import tensorkiln
from cli_support import DIGITS
from support import assert_close, f32, parse
from tensorkiln.ray import Predictor
from tensorkiln.ray._command import gpu_share

DOUBLE = parse(17, "(float[n,s] x) => (float[n,s] y) { y = Add(x, x) }")
X = f32(np.arange(22).reshape(11, 2))


@pytest.mark.parametrize("python", [sys.executable, "/no/such/python"], ids=["no Ray", "no Python"])
def test_the_command_says_what_to_install(kiln, tmp_path, python):
    # -S leaves out the installed packages, among which Ray may be.
    (tmp_path / "python").write_text(f'#!/bin/sh\nexec {python} -S "$@"\n')
    (tmp_path / "python").chmod(0o755)
    environment = os.environ | {"KILN_PYTHON": str(tmp_path / "python"), "PYTHONPATH": ""}
    done = kiln("serve", DIGITS / "digits.onnx", status=1, env=environment)
    assert "pip install '.[ray]'" in done.stderr and "KILN_PYTHON" in done.stderr


@pytest.mark.parametrize(
    "flag",
    ["--port=65536", "--replicas=0", "--maxBatch=0", "--maxDelay=-1", "--maxRequestSize=0", "--host=", "--device=1"],
)
def test_the_command_names_a_bad_flag(kiln, flag):
    assert flag.partition("=")[0] in kiln("serve", DIGITS / "digits.onnx", flag, status=2).stderr


def test_replicas_share_gpus_so_that_all_fit():
    assert [gpu_share(*counts) for counts in [(1, 0), (2, 4), (3, 2), (6, 1)]] == [0, 1, 0.5, 0.1666]


@pytest.mark.parametrize("rows", [None, (1, 2, 4), (4, 4, 4), (16, 16, 32)])
def test_a_predictor_fits_any_batch_to_the_profile(target, rows):
    predictor = Predictor(DOUBLE, target=target, dims={"n": rows, "s": 2} if rows else ())
    result = predictor({"x": X, "id": np.arange(11)})
    assert list(result) == ["id", "y"] and result["id"].tolist() == list(range(11))
    assert_close(result["y"], 2 * X)


def test_a_predictor_fits_a_fixed_batch_size():
    model = parse(17, "(float[3,2] x) => (float[3,2] y) { y = Add(x, x) }")
    result = Predictor(model, target="cpu", columns={"x": "pixels"}, keep=["pixels"])({"pixels": X, "id": X})
    assert list(result) == ["pixels", "y"]
    assert_close(result["y"], 2 * X)


@pytest.mark.parametrize("lengths", [[2, 3, 2, 1], [2, 2]])
def test_a_predictor_takes_a_column_of_arrays(lengths):
    column = np.empty(len(lengths), object)
    column[:] = [f32(np.arange(length) + row) for row, length in enumerate(lengths)]
    result = Predictor(DOUBLE, target="cpu")({"x": column})["y"]
    assert [row.tolist() for row in result] == [(2 * row).tolist() for row in column]


def test_a_predictor_opens_models_and_engines_from_paths_and_bytes(tmp_path):
    onnx.save(DOUBLE, tmp_path / "model")
    tensorkiln.build(DOUBLE, target="cpu").save(tmp_path / "engine")
    for path in (tmp_path / "model", tmp_path / "engine"):
        for model in (path, path.read_bytes()):
            assert_close(Predictor(model, target="cpu")({"x": X})["y"], 2 * X)
    with pytest.raises(tensorkiln.Error, match="precision is no option for an engine that is already built"):
        Predictor(tmp_path / "engine", precision="fp16")
    with pytest.raises(tensorkiln.Error, match="an absolute path that every node has"):
        Predictor(tmp_path / "absent")


@pytest.mark.parametrize(
    ("model", "batch", "message"),
    [
        (DOUBLE, {"z": X}, "the dataset has no column 'x'"),
        (DOUBLE, {"x": X, "y": X}, "output 'y' would replace the column"),
        (DOUBLE, {"x": X.astype(np.float64)}, "input 'x' has type float32, but was given float64"),
        (parse(17, "(float[n,2] x) => (float[2,n] y) { y = Transpose(x) }"), {"x": X}, "output 'y' has shape"),
    ],
    ids=["missing", "clash", "type", "no rows"],
)
def test_a_predictor_names_what_is_wrong(model, batch, message):
    with pytest.raises(tensorkiln.Error, match=message):
        Predictor(model, target="cpu")(batch)
