"""Names in a model are data. They stay so in JSON, paths, scripts and generated code; test_cli_reports.py has HTML."""

import json
import os
import subprocess

import pytest
from onnx.numpy_helper import from_array

import tensorkiln
from cases.blocks import model, node, sample, value
from cli_support import QUICK
from test_cuda_compile import compile_for

NOT_UTF_8 = "~~"  # stands for two bytes that the protobuf library would not write
ODD = f"../../a b\"\\'\n#error */ %s%n $(touch made) `touch made` </script>\x1b é{NOT_UTF_8}"
ODD_TEXT = ODD.removesuffix(NOT_UTF_8)


def named(prefix, batch=None):
    """Every name begins with `prefix`: those of the graph, nodes, tensors, weights and the batch axis."""
    nodes = [node("Conv", "x w", "c"), node("Erf", "c", "e"), node("Conv", "e w", "p"), node("Relu", "p", "y")]
    shape = (batch or f"{prefix}n", 4, 8, 8)
    made = model(nodes, [value("x", *shape)], [value("y", *shape)], [from_array(sample("w", 4, 4, 1, 1), "w")])
    graph = made.graph
    for part in (graph, *graph.node, *graph.input, *graph.output, *graph.initializer):
        part.name = prefix + part.name
    for names in (names for each in graph.node for names in (each.input, each.output)):
        names[:] = [prefix + name for name in names]
    return made.SerializeToString().replace(f"é{NOT_UTF_8}".encode(), "é".encode() + b"\xff\xc0")


def strings_in(data):
    if isinstance(data, dict):
        data = [*data, *data.values()]
    if isinstance(data, list):
        return [string for item in data for string in strings_in(item)]
    return [data] if isinstance(data, str) else []


TRTEXEC = ["trtexec", "--onnx=model.onnx", *QUICK]
COMMANDS = {
    "inspect": ["inspect", "model.onnx", "--json"],
    "weights": ["inspect", "model.onnx", "--listWeights", "--json"],
    "run": ["run", "model.onnx", "--random", "--outputs=out", "--json"],
    "bench": ["bench", "model.onnx", *QUICK, "--dumpProfile", "--exportTrace=trace.json", "--json"],
    "verify": ["verify", "model.onnx", "--fp16", "--tolerance=1e-9", "--reduce=out", "--json"],
    "partition": ["partition", "model.onnx", "--deny=Erf", "--minSize=1", "-o", "out", "--json"],
    "dla": ["inspect", "model.onnx", "--target=dla", "--allowGPUFallback", "--json"],
    "trtexec": [*TRTEXEC, "--exportOutput=o.json", "--exportProfile=p.json", "--exportLayerInfo=l.json"],
    "debug_tensors": [*TRTEXEC, f"--markDebug={ODD_TEXT}c", "--saveAllDebugTensors=numpy", "--exportOutput=o.json"],
    "raw_bindings": [*TRTEXEC, "--dumpRawBindingsToFile", "--exportOutput=o.json"],
}


@pytest.mark.parametrize("command", COMMANDS)
def test_reports_hold_names_whole_and_files_stay_in_their_folder(command, kiln, tmp_path):
    folder, arguments = tmp_path / "one" / "two" / "three", COMMANDS[command]
    folder.mkdir(parents=True)
    prefix = ODD_TEXT if command == "debug_tensors" else ODD
    (folder / "model.onnx").write_bytes(named(prefix, batch=1 if command == "dla" else None))
    done = kiln(*arguments, cwd=folder, status=int(command == "verify"), encoding="latin-1")
    reports = [path.read_bytes() for path in folder.rglob("*.json")]
    reports += [done.stdout.encode("latin-1")] if "--json" in arguments else []
    assert reports
    for report in reports:
        assert any(ODD_TEXT in string for string in strings_in(json.loads(report.decode()))), report
    assert {path.parent for path in tmp_path.rglob("*") if not path.is_dir()} <= {folder, folder / "out"}


def test_the_script_for_dla_passes_names_on_as_one_word(tmp_path):
    prefix = ODD_TEXT.replace("'", "").replace("*", "")  # A layer whose name has these gets another.
    tensorkiln.build(named(prefix, batch=1), target="dla", gpu_fallback=True).export_dla(tmp_path / "out")
    (tmp_path / "trtexec").write_text('#!/bin/sh\nprintf "%s\\0" "$@"\n')
    (tmp_path / "trtexec").chmod(0o755)
    environment = {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    words = subprocess.check_output(["sh", "out/trtexec.sh"], cwd=tmp_path, env=environment, text=True).split("\0")
    assert f"--layerDeviceTypes={prefix}n_e:GPU" in words
    assert not list(tmp_path.rglob("made"))


def test_generated_code_does_not_depend_on_names(tmp_path, monkeypatch):
    """The cache of kernels files each under a hash of its source."""
    kernels = []
    for number, prefix in enumerate(("", ODD)):
        cache = tmp_path / str(number)
        monkeypatch.setenv("KILN_CACHE_DIR", str(cache))
        compile_for(90, named(prefix))
        kernels.append({path.relative_to(cache): path.read_bytes() for path in cache.rglob("*") if path.is_file()})
    assert kernels[0] and kernels[0] == kernels[1]
