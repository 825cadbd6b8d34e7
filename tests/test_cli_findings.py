"""The fuzzers' findings. They go through the command, so that a sanitized build sees them too."""

import numpy as np
import onnx
import pytest

from cli_support import assert_refused, first_output
from formula import formula
from fuzz.findings import MODELS
from support import assert_close


@pytest.mark.parametrize("name", MODELS)
def test_a_model_gives_its_result_or_is_refused(name, kiln, tmp_path):
    model, outcome, fp16 = MODELS[name]
    onnx.save(model, tmp_path / "model.onnx")
    ones = {}
    for port in model.graph.input:
        tensor = port.type.tensor_type
        shape = [axis.dim_value if axis.HasField("dim_value") else 1 for axis in tensor.shape.dim]
        ones[port.name] = np.ones(shape, onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type))
    np.savez(tmp_path / "ones.npz", **ones)
    flags = ["--target=cpu", "--inputs", tmp_path / "ones.npz", *["--fp16"] * fp16]
    if isinstance(outcome, str):
        assert_refused(kiln, tmp_path, ["run", "model.onnx", *flags], [outcome])
    else:
        assert_close(first_output(kiln, tmp_path, tmp_path / "model.onnx", *flags), outcome)


def test_an_engine_for_dla_refuses_other_shapes_without_a_profile(kiln, tmp_path):
    onnx.save(formula("float[n,3,4,4] x", "y = Relu(x)"), tmp_path / "model.onnx")
    flags = ["--target=dla", "--fp16", "--example=x:2x3x4x4", "--profileStrategy=open"]
    kiln("build", "model.onnx", "-o", "model.kiln", *flags, cwd=tmp_path)
    run = ["run", "model.kiln", "--random"]
    assert "2x3x4x4" in kiln(*run, "--shapes=x:2x3x4x4", cwd=tmp_path).stdout
    assert_refused(kiln, tmp_path, [*run, "--shapes=x:1x3x4x4"], ["'x' is 2x3x4x4, but was given 1x3x4x4"])


def test_a_workspace_limit_is_not_checked_at_a_default_shape_that_nothing_could_hold(kiln, tmp_path):
    onnx.save(formula("float[64,a,b,c,d,e,f,g] x", "s = Softmax(x); y = Add(s, x)"), tmp_path / "model.onnx")
    twos = np.full((64, *[1] * 7), 2, np.float32)
    np.savez(tmp_path / "twos.npz", x=twos)
    flags = ["--target=cpu", "--threads=1", "--inputs", tmp_path / "twos.npz"]
    assert_close(first_output(kiln, tmp_path, tmp_path / "model.onnx", *flags, "--memPoolSize=workspace:1M"), twos + 1)
    assert_refused(kiln, tmp_path, ["run", "model.onnx", *flags, "--memPoolSize=workspace:1K"], ["at this shape"])


HUGE_DEFAULTS = {
    "norm": (f"float[{2**40 - 1},c,h,h] x, float[c] s", "y = GroupNormalization<num_groups=2>(x, s, s)"),
    "map": ("float[a,b,c,d,e,f,g,h,i,j,k,l] x", "y = Relu(x)"),
    "rows": ("float[a,b,c,d,e,f,g,h,i,j,k,l] x", "y = Softmax<axis=3>(x)"),
    "product": (f"float[{2**40 - 1},c,h,w,64] x, float[64,64] k", "y = MatMul(x, k)"),
    "pool": (f"float[{2**50},16,h,w] x", "y = MaxPool<kernel_shape=[3,3]>(x)"),
}


@pytest.mark.parametrize("flag", ["--target=cpu", "--gpuArch=90"])
@pytest.mark.parametrize("name", HUGE_DEFAULTS)
def test_a_default_shape_of_more_elements_than_64_bits_count_is_built(name, flag, kiln, tmp_path):
    onnx.save(formula(*HUGE_DEFAULTS[name]), tmp_path / "model.onnx")
    done = kiln("build", "model.onnx", "-o", "model.kiln", flag, cwd=tmp_path, status=None)
    if "which compiles the GPU's kernels, was not found" in done.stderr:
        pytest.skip("needs NVRTC")
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("flag", ["--target=cpu", "--gpuArch=90"])
def test_a_tensor_that_is_too_large_at_every_shape_is_refused(flag, kiln, tmp_path):
    model = formula("float[1024,1] x, float[n] z", f"p = Pad(z, [0, {2**50}]); s = Add(x, p); y = Softmax(s)")
    onnx.save(model, tmp_path / "model.onnx")
    assert_refused(kiln, tmp_path, ["build", "model.onnx", "-o", "model.kiln", flag], ["every dynamic axis at 1"])


def test_a_model_with_a_huge_default_shape_runs_at_a_real_one(target, kiln, tmp_path):
    onnx.save(formula(*HUGE_DEFAULTS["rows"]), tmp_path / "model.onnx")
    kiln("build", "model.onnx", "-o", "model.kiln", f"--target={target}", cwd=tmp_path)
    x = np.random.default_rng(0).standard_normal((2, 1, 3, 5, 1, 1, 2, 1, 1, 1, 1, 3), np.float32)
    np.savez(tmp_path / "x.npz", x=x)
    got = first_output(kiln, tmp_path, tmp_path / "model.kiln", f"--target={target}", "--inputs", tmp_path / "x.npz")
    assert_close(got, np.exp(x) / np.exp(x).sum(3, keepdims=True))


@pytest.mark.parametrize("flags", [["--fp16"], ["--int8"], ["--fp8"], ["--fp16", "--useDLACore=0"]], ids=" ".join)
def test_a_node_that_lists_no_outputs_changes_nothing(flags, kiln, tmp_path):
    model, results = formula("float[1,16,4,4] x", "y = Conv(x, w)"), []
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones((16, 16, 1, 1), np.float32), "w"))
    np.savez(tmp_path / "x.npz", x=np.full((1, 16, 4, 4), 0.05, np.float32))
    for _ in range(2):
        onnx.save(model, tmp_path / "model.onnx")
        kiln("trtexec", "--onnx=model.onnx", "--saveEngine=e", "--skipInference", "--target=cpu", *flags, cwd=tmp_path)
        results.append(first_output(kiln, tmp_path, tmp_path / "e", "--target=cpu", "--inputs", tmp_path / "x.npz"))
        model.graph.node.insert(0, onnx.helper.make_node("Conv", ["x", "w"], []))
    assert results[0].all()
    np.testing.assert_array_equal(*results)
