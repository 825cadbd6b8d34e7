"""What the tests of the command share. They do not use the Python package, so they can test a sanitized build."""

from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper

DIGITS = Path(__file__).parents[1] / "examples" / "digits"
QUICK = ["--warmUp=0", "--duration=0", "--iterations=3"]


def save_model(path, nodes, inputs, outputs, weights=None):
    """`inputs` maps each name to (element type, shape), and `outputs` to an element type."""
    graph = helper.make_graph(
        nodes,
        "test",
        [helper.make_tensor_value_info(name, *spec) for name, spec in inputs.items()],
        [helper.make_tensor_value_info(name, dtype, None) for name, dtype in outputs.items()],
        [onnx.numpy_helper.from_array(array, name) for name, array in (weights or {}).items()],
    )
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)]), path)
    return path


def identity_model(folder, shape, dtype=TensorProto.FLOAT):
    nodes = [helper.make_node("Identity", ["x"], ["y"])]
    return save_model(folder / "identity.onnx", nodes, {"x": (dtype, shape)}, {"y": dtype})


def difference_model(folder, names=("left", "right")):
    """Gives left - right, of shape batch x 3, and that sum."""
    nodes = [helper.make_node("Sub", names, ["gap"], "subtract"), helper.make_node("ReduceSum", ["gap"], ["total"])]
    inputs = dict.fromkeys(names, (TensorProto.FLOAT, ["batch", 3]))
    return save_model(folder / "difference.onnx", nodes, inputs, dict.fromkeys(["gap", "total"], TensorProto.FLOAT))


def save_array(path, array):
    np.save(path, array)
    return path


def first_output(kiln, folder, model, *flags):
    kiln("run", model, "--outputs", folder / "out", *flags)
    return np.load(folder / "out" / "output_0.npy")


def snapshot(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def assert_refused(kiln, folder, arguments, words, status=1, **options):
    """There is one message, it holds all the `words`, and nothing under `folder` has changed."""
    before = snapshot(folder)
    done = kiln(*arguments, status=status, cwd=folder, **options)
    assert done.stdout == ""
    assert done.stderr.count("kiln: error: ") == 1
    for word in words:
        assert word in done.stderr
    assert snapshot(folder) == before
