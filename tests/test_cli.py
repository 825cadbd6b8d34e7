"""The command's main paths: help, build, run, bench and inspect."""

import json
import os
import pty
import re
import subprocess

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper
from onnx.reference import ReferenceEvaluator

from cli_support import DIGITS, QUICK, difference_model, first_output, identity_model, save_array, save_model

ROOT = DIGITS.parents[1]
MODEL = DIGITS / "digits.onnx"
COMMANDS = ["build", "run", "bench", "inspect", "verify", "calibrate", "refit", "partition", "serve"]


def input_shapes(kiln, *arguments):
    return [each["shape"] for each in json.loads(kiln("bench", *arguments, *QUICK, "--json").stdout)["inputs"]]


def test_version_is_the_headers(kiln):
    version = re.search(r'#define KILN_VERSION "(.+)"', (ROOT / "include" / "kiln.h").read_text())[1]
    assert kiln("--version").stdout == f"kiln {version}\n"


def test_overview_lists_the_commands(kiln):
    assert re.findall(r"^  (\w+) ", kiln("--help").stdout, re.MULTILINE) == [
        *COMMANDS,
        "trtexec",
        "completion",
        "manual",
    ]
    assert kiln(status=2).stderr == kiln("--help").stdout


def test_the_manual_and_the_help_have_the_same_flags(kiln):
    helps = "".join(kiln(command, "--help").stdout for command in COMMANDS)
    listed = set(re.findall(r"^  (?:-\w, )?(--\w+)", helps, re.MULTILINE))
    manual = (ROOT / "docs" / "cli.md").read_text().partition("## Coming from trtexec")[0]
    manual += "".join((ROOT / "docs" / page).read_text() for page in ["verify.md", "partition.md", "hosts/ray.md"])
    assert set(re.findall(r"--[a-z]\w+", manual)) == listed | {"--version"}


def test_demo_reads_a_seven(kiln, tmp_path, target):
    engine = tmp_path / "digits.kiln"
    assert f"for {target} (" in kiln("build", MODEL, "-o", engine, "--target", target).stdout
    done = kiln("run", engine, "--input", DIGITS / "seven.png", f"--labels={DIGITS / 'labels.txt'}")
    heading, *classes = done.stdout.splitlines()
    assert heading == "scores: float32 1x10"
    assert len(classes) == 5
    assert classes[0].split()[1:] == ["7", "seven"]
    assert f"ran on {target}" in done.stderr


@pytest.mark.parametrize(
    ("flags", "least", "most"), [([], 0, 1e-5), (["--fp16"], 1e-5, 1e-2), (["--bf16"], 1e-4, 5e-2)]
)
def test_an_engine_matches_the_reference_at_its_precision(kiln, tmp_path, target, flags, least, most):
    kiln("build", MODEL, "-o", tmp_path / "digits.kiln", f"--target={target}", *flags)
    images = np.random.default_rng(0).random((3, 1, 8, 8), np.float32)
    [expected] = ReferenceEvaluator(str(MODEL)).run(None, {"image": images})
    scores = first_output(kiln, tmp_path, tmp_path / "digits.kiln", "-i", save_array(tmp_path / "in.npy", images))
    assert least <= np.linalg.norm(scores - expected) / np.linalg.norm(expected) < most


def test_build_reports_json(kiln, tmp_path):
    engine = tmp_path / 'a "quoted" näme.kiln'
    report = json.loads(kiln("build", MODEL, "--saveEngine", engine, "--target=cpu", "--json").stdout)
    assert (report["engine"], report["target"], report["bytes"]) == (str(engine), "cpu", engine.stat().st_size)
    assert list(tmp_path.iterdir()) == [engine]


def test_build_flags_on_an_engine_draw_a_warning(kiln, tmp_path):
    kiln("build", MODEL, "-o", tmp_path / "digits.kiln")
    assert "--fp16 has no effect" in kiln("inspect", tmp_path / "digits.kiln", "--fp16").stderr


def test_inspect_names_the_inputs_and_outputs(kiln):
    text = kiln("inspect", MODEL).stdout
    assert "image" in text
    assert "scores" in text
    report = json.loads(kiln("inspect", MODEL, "--json").stdout)
    assert [each["name"] for each in report["inputs"] + report["outputs"]] == ["image", "scores"]


def test_bench_reports_ordered_statistics(kiln, target):
    flags = ["--iterations=25", "--duration=0", "--warmUp=0", "--dumpProfile", "--json", f"--target={target}"]
    report = json.loads(kiln("bench", MODEL, *flags).stdout)
    latency = report["latency_ms"]
    ordered = [latency[key] for key in ["min", "median", "p90", "p95", "p99", "max"]]
    assert ordered == sorted(ordered)
    assert 0 < latency["min"] <= latency["mean"] <= latency["max"]
    assert report["iterations"] == 25
    assert report["profile"]
    assert ("to_device_ms" in report) == (target == "cuda")


def test_made_up_indices_stay_inside_their_table(kiln, tmp_path):
    nodes = [helper.make_node("Gather", ["table", "ids"], ["y"])]
    inputs, weights = {"ids": (TensorProto.INT64, [200])}, {"table": np.arange(5, dtype=np.float32)}
    model = save_model(tmp_path / "lookup.onnx", nodes, inputs, {"y": TensorProto.FLOAT}, weights)
    assert set(first_output(kiln, tmp_path, model, "--random")) == {0, 1, 2, 3, 4}


@pytest.mark.parametrize(
    ("flags", "batch"),
    [
        ([], 1),
        (["--shapes=left:5x3,right:5x3"], 5),
        (["--shapes", "*:5x3"], 5),
        (["--shapes='left':5X3,right:[5, 3]"], 5),
        (["--dim", "batch=1:4:8"], 4),
        (["--dim=batch=1:4:8", "--shapes=*:7x3"], 7),
        (["--minShapes=left:1x3", "--optShapes=left:6x3", "--maxShapes=left:9x3"], 6),
        (["--profile=0", "--dim=batch=1:2:3", "--profile=1", "--dim=batch=4:6:8", "--useProfile=1"], 6),
        (["--example=*:2x3", "--example=*:7x3", "--profileStrategy=optimal", "--useProfile=1"], 7),
    ],
)
def test_shape_flags(kiln, tmp_path, flags, batch):
    assert input_shapes(kiln, difference_model(tmp_path), *flags) == [[batch, 3]] * 2


def test_names_may_hold_colons(kiln, tmp_path):
    model = difference_model(tmp_path, ["a:0", "b:0"])
    assert input_shapes(kiln, model, "--shapes=a:0:2x3,'b:0':2x3") == [[2, 3]] * 2


def test_profiles_from_sample_files(kiln, tmp_path):
    (tmp_path / "samples").mkdir()
    for length in (2, 9, 4):
        np.save(tmp_path / "samples" / f"{length}.npy", np.zeros(length, np.float32))
    engine = tmp_path / "model.kiln"
    kiln("build", identity_model(tmp_path, ["n"]), "-o", engine, "--shapesFrom", tmp_path / "samples")
    statuses = [kiln("run", engine, "--random", f"--shapes=x:{n}", status=None).returncode for n in (1, 2, 9, 10)]
    assert statuses == [1, 0, 0, 1]


def test_shapes_give_the_values_of_a_shape_input(kiln, tmp_path):
    one = onnx.numpy_helper.from_array(np.ones(1, np.float32))
    nodes = [helper.make_node("ConstantOfShape", ["size"], ["y"], value=one)]
    model = save_model(tmp_path / "fill.onnx", nodes, {"size": (TensorProto.INT64, [2])}, {"y": TensorProto.FLOAT})
    assert first_output(kiln, tmp_path, model, "--random", "--shapes=size:2x5").tolist() == [[1] * 5] * 2


def read_until_closed(terminal):
    shown = b""
    try:
        while piece := os.read(terminal, 4096):
            shown += piece
    except OSError:  # how Linux reports the end of a terminal
        pass
    return shown


def test_progress_is_drawn_on_a_terminal_only(kiln, build_folder, tmp_path):
    arguments = ["build", MODEL, "-o", tmp_path / "digits.kiln", "--target=cpu"]
    assert kiln(*arguments).stderr == ""
    ours, theirs = pty.openpty()
    with subprocess.Popen([build_folder / "kiln", *arguments], stderr=theirs, env={**os.environ, "TERM": "xterm"}):
        os.close(theirs)
        shown = read_until_closed(ours)
    os.close(ours)
    assert re.search(rb"\d+% \[[#.]+\]", shown)
    assert shown.endswith(b"\r\033[K")
