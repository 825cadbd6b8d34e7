"""The models of cases/, through the Python package and through the command."""

import dataclasses
import re

import numpy as np
import onnx
import pytest

import tensorkiln
from cases import CASE_NAMES, make_case
from cases.bad_files import BAD_FILES, write_bad_file
from support import assert_outputs_close


def check_in_one_context(case, target, folder):
    """Goes through the data sets twice, so that each shape is met new and met again."""
    context = tensorkiln.build(case.write(folder), target=target, **case.keywords).context()
    for inputs, expected in 2 * list(zip(case.data_sets, case.expected, strict=True)):
        assert_outputs_close(context.run(inputs), expected, case.tolerance)


@pytest.mark.parametrize("name", CASE_NAMES)
def test_case(name, target, tmp_path):
    case = make_case(name)
    check_in_one_context(case, target, tmp_path / "as_given")
    if case.profile:
        check_in_one_context(dataclasses.replace(case, profile={}), target, tmp_path / "any_shape")


@pytest.mark.parametrize("name", CASE_NAMES)
def test_case_through_an_engine_file(name, target, kiln, tmp_path):
    case, engine = make_case(name), tmp_path / "model.kiln"
    kiln("build", case.write(tmp_path), "-o", engine, f"--target={target}", *case.flags)
    for number, (inputs, expected) in enumerate(zip(case.data_sets, case.expected, strict=True)):
        folder = tmp_path / f"data_set_{number}"
        folder.mkdir()
        for index, input_name in enumerate(case.input_names):
            onnx.save_tensor(onnx.numpy_helper.from_array(inputs[input_name]), folder / f"input_{index}.pb")
        kiln("run", engine, f"--inputs={folder}", f"--outputs={folder / 'out'}")
        got = {output: np.load(folder / "out" / f"output_{index}.npy") for index, output in enumerate(expected)}
        assert_outputs_close(got, expected, case.tolerance)


@pytest.mark.parametrize("name", BAD_FILES)
def test_bad_file_is_refused_with_its_cause(name, target, kiln, tmp_path):
    model, out = write_bad_file(name, tmp_path), tmp_path / "out"
    out.mkdir()
    message = kiln("build", model, "-o", out / "model.kiln", f"--target={target}", status=1, timeout=30).stderr
    assert re.search(BAD_FILES[name][1], message.replace(str(tmp_path), ""), re.IGNORECASE), message
    assert not list(out.iterdir())
