"""YOLO11n with one set of operators after another offloaded, against ONNX Runtime. `pytest -s` prints the figures."""

from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from tvm.relax.frontend.onnx import from_onnx
from tvm_support import compile_module, left_to_tvm, regions, run

import tensorkiln.tvm
from support import assert_close, run_onnxruntime

BASE = ["nn.conv2d", "add", "subtract", "multiply", "divide", "sigmoid", "nn.softmax", "nn.max_pool2d"]
MORE = ["concat", "split", "image.resize2d", "permute_dims", "reshape", "expand_dims"]
VARIANTS = {
    "base": (BASE, None),
    **{name: ([*BASE, name], None) for name in MORE},
    "all": (BASE + MORE, 4),
    "whole": ([*BASE, *MORE, "matmul", "strided_slice"], 1),
}


@pytest.fixture(scope="module")
def yolo(tmp_path_factory):
    """The benchmarks' export has a dynamic batch. TVM cannot fold its shape arithmetic, so ONNX Runtime does."""
    folder = tmp_path_factory.mktemp("yolo")
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(Path(__file__).parents[2] / "bench")
        patch.setenv("YOLO_CONFIG_DIR", str(folder))
        from export import export
        from exported import Exported

        export(exported := Exported(folder, "yolo11n", "legacy"))
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = str(folder / "fixed.onnx")
    options.add_free_dimension_override_by_name("batch", 1)
    onnxruntime.InferenceSession(exported.model, options, ["CPUExecutionProvider"])
    inputs = exported.inputs(0)
    want = run_onnxruntime(onnx.load(exported.model), inputs)["output0"]
    return from_onnx(onnx.load(folder / "fixed.onnx")), inputs["images"], want


@pytest.mark.parametrize("variant", VARIANTS)
def test_yolo11n(yolo, variant):
    (module, images, want), (operators, most_regions) = yolo, VARIANTS[variant]
    split = tensorkiln.tvm.partition(module, operators)
    assert left_to_tvm(split) == [name for name in left_to_tvm(module) if name not in operators]
    count = len(regions(split))
    tensorkiln.tvm.engines.clear()
    (got,) = run(compile_module(split), images)
    errors = []
    for part in (slice(0, 2), slice(2, 4), slice(4, None)):  # The boxes reach 640, and would hide the scores.
        assert_close(got[:, part], want[:, part])
        errors.append(np.linalg.norm(got[:, part] - want[:, part]) / np.linalg.norm(want[:, part]))
    print(f"\n{variant}: {count} regions, {len(left_to_tvm(split))} calls left, error {max(errors):.1e}")
    assert 0 < len(tensorkiln.tvm.engines) <= count <= (most_regions or count)  # Equal regions share an engine.
