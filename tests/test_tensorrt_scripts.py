"""Whole scripts that import `tensorrt`, run unchanged through the alias, in each version that it presents."""

import json
import re
from pathlib import Path

import numpy as np
import onnx
import pytest

import tensorkiln
from support import FP16_TOLERANCE, Random, assert_close, assert_outputs_close, f32, i64, parse, run_onnxruntime
from tensorrt_support import run_aliased

SCRIPTS = Path(__file__).parent / "tensorrt_scripts"
RANDOM = Random(0)


def small_dfine():
    """As in a trained D-FINE, the squares of what a norm reads overflow float16."""
    return parse(
        17,
        """(float[batch, 3, 32, 32] pixel_values) => (float[batch, 16, 5] logits, float[batch, 16, 4] pred_boxes) {
            image = Conv <strides = [8, 8]> (pixel_values, stem)
            active = Relu(image)
            rows = Reshape(active, flat)
            tokens = Transpose <perm = [0, 2, 1]> (rows)
            large = MatMul(tokens, project)
            memory = LayerNormalization(large, scale, bias)
            keys = Transpose <perm = [0, 2, 1]> (memory)
            scores = MatMul(memory, keys)
            weights = Softmax(scores)
            mixed = MatMul(weights, memory)
            sum = Add(memory, mixed)
            queries = LayerNormalization(sum, scale, bias)
            logits = MatMul(queries, classes)
            corners = MatMul(queries, boxes)
            pred_boxes = Sigmoid(corners)
        }""",
        stem=RANDOM.conv(16, 3, 8, 8),
        flat=i64([0, 16, -1]),
        project=RANDOM.dense(16, 16) * 2000,
        scale=RANDOM.between(0.3, 0.6, 16),
        bias=RANDOM.floats(16, scale=0.1),
        classes=RANDOM.dense(16, 5),
        boxes=RANDOM.dense(16, 4),
    )


def small_flux():
    """Text and image tokens are joined, and so are their positions, which then turn them."""
    return parse(
        17,
        """(float[batch, image_tokens, 16] hidden_states, float[batch, 6, 32] encoder_hidden_states,
            float[image_tokens, 3] img_ids, float[6, 3] txt_ids) => (float[batch, tokens, 32] latent) {
            image = MatMul(hidden_states, embed)
            tokens = Concat <axis = 1> (encoder_hidden_states, image)
            ids = Concat <axis = 0> (txt_ids, img_ids)
            angles = MatMul(ids, frequencies)
            turn = Cos(angles)
            turned = Mul(tokens, turn)
            latent = MatMul(turned, out)
        }""",
        embed=RANDOM.dense(16, 32),
        frequencies=RANDOM.dense(3, 32),
        out=RANDOM.dense(32, 32),
    )


def test_dfine_with_pinned_normalizations(on_target, tmp_path):
    onnx.save(model := small_dfine(), tmp_path / "dfine.onnx")
    command = SCRIPTS / "build_dfine.py", tmp_path / "dfine.onnx", tmp_path / "dfine.engine"
    assert run_aliased(*command) == "Pinned 2 layers\n"
    engine = tensorkiln.load(tmp_path / "dfine.engine")
    assert engine.target == on_target
    assert engine.profiles == [{"pixel_values": ((1, 3, 32, 32),) * 3}]
    groups = json.loads(engine.describe("json"))["groups"]
    norms = [group for group in groups if "norm" in group["operation"].lower()]
    assert [group["dtype"] for group in norms] == ["float32"] * 2
    assert all("rule 'LayerNormalization_" in group["reason"] for group in norms)
    assert "float16" in {group["dtype"] for group in groups}
    inputs = {"pixel_values": RANDOM.floats(1, 3, 32, 32)}
    assert_outputs_close(engine.run(inputs), run_onnxruntime(model, inputs), FP16_TOLERANCE)

    assert re.search(
        r"Pinned 0 layers\n.*\[TRT\] \[W\] .* before the model was parsed", run_aliased(*command, "--pin-before-parse")
    )


def test_flux_with_inconsistent_profiles(on_target, tmp_path):
    model = small_flux()
    inputs = {
        "hidden_states": RANDOM.floats(2, 37, 16),
        "encoder_hidden_states": RANDOM.floats(2, 6, 32),
        "img_ids": RANDOM.floats(37, 3),
        "txt_ids": RANDOM.floats(6, 3),
    }
    want = run_onnxruntime(model, inputs)
    onnx.save(model, tmp_path / "flux.onnx", save_as_external_data=True, location="flux.data", size_threshold=0)
    command = SCRIPTS / "build_flux.py", tmp_path / "flux.onnx", tmp_path / "flux.engine"
    explanation = run_aliased(*command, status=1)
    assert (
        "axis 1 of 'hidden_states' (image_tokens) and axis 0 of 'img_ids' (image_tokens) must be equal" in explanation
    )
    assert "profile.set_shape('img_ids', (1, 3), (77, 3), (128, 3))" in explanation
    assert not (tmp_path / "flux.engine").exists()

    assert run_aliased(*command, "--corrected") == ""
    (tmp_path / "flux.data").unlink()
    assert_outputs_close(tensorkiln.load(tmp_path / "flux.engine").run(inputs), want, FP16_TOLERANCE)


def test_a_script_for_version_8(on_target, tmp_path):
    model = parse(
        13,
        """(int64[n] ids) => (float[n, 4] rows, int64[n] best) {
            rows = Gather(table, ids)
            best = ArgMax <axis = 1, keepdims = 0> (rows)
        }""",
        table=(table := RANDOM.floats(9, 4)),
    )
    onnx.save(model, tmp_path / "lookup.onnx")
    run_aliased(SCRIPTS / "version_8.py", cwd=tmp_path, KILN_TENSORRT_VERSION="8.6")
    outputs = np.load(tmp_path / "outputs.npz")
    assert_close(outputs["rows"], table[[8, 0, 3, 3, 5]])
    assert_close(outputs["best"], table[[8, 0, 3, 3, 5]].argmax(1).astype(np.int32))
    assert_close(outputs["scores"], f32([[[[10]], [[-2]]]]))
    refusal = run_aliased(SCRIPTS / "version_8.py", cwd=tmp_path, status=1)
    assert "TensorRT 10.16 has no Builder.max_batch_size; set KILN_TENSORRT_VERSION=8.6" in refusal


PROBE = """
import json, subprocess, sys
import tensorrt as trt
from tensorrt_support import Build
build = Build(flags=1)
layer = build.network.add_identity(build.network.add_input("x", trt.float32, (2,)))
build.network.mark_output(layer.get_output(0))
engine = build.engine()
context = engine.create_execution_context()
members = [(engine, "num_bindings"), (build.builder, "platform_has_fast_fp16"), (layer, "precision"),
           (context, "set_debug_listener"), (context, "execute_v2"), (trt.BuilderFlag, "STRICT_TYPES")]
child = subprocess.check_output([sys.executable, "-c", "import tensorrt; print(tensorrt.__version__)"], text=True)
print(json.dumps([trt.__version__, child.strip(), sys.argv[1:], [int(hasattr(*member)) for member in members],
                  "strongly typed" in engine._engine.describe(), sorted({"onnx", "torch"} & set(sys.modules))]))
"""


@pytest.mark.usefixtures("on_cpu")
@pytest.mark.parametrize(
    ("setting", "version", "members", "strong"),
    [
        ("", "10.16.0", [0, 1, 1, 1, 1, 1], False),
        ("8.6", "8.6.1", [1, 1, 1, 0, 1, 1], False),
        ("11", "11.1.0", [0, 0, 0, 1, 1, 1], True),
    ],
)
def test_the_version_and_the_members_agree(setting, version, members, strong):
    found = json.loads(run_aliased("-c", PROBE, "-h", "a b", KILN_TENSORRT_VERSION=setting))
    assert found == [version, version, ["-h", "a b"], members, strong, []]


def test_mistakes_in_the_command():
    assert "usage: python -m tensorkiln.tensorrt" in run_aliased(status=2)
    assert "use 8.6, 10.16 or 11" in run_aliased("-c", "", status=1, KILN_TENSORRT_VERSION="10.1")
    assert "nothing.py" in run_aliased("nothing.py", status=2)
