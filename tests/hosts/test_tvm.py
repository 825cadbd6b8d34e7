"""Regions inside TVM: their constants, tuples and symbolic sizes, options, and exported libraries."""

import os
import subprocess
import sys

import numpy as np
import pytest
import tvm
from pages import run_page
from tvm import relax
from tvm.relax import op
from tvm.relax.backend.pattern_registry import get_patterns_with_prefix
from tvm_support import assert_matches_tvm, compile_module, emit, left_to_tvm, module_of, regions, run

import tensorkiln.tvm
from support import FP16_TOLERANCE, Random, assert_close

random = Random(0)
X = random.floats(4, 6)
W = random.floats(4, 6)
BUT_TANH = set(tensorkiln.tvm.OPERATORS) - {"tanh"}


def dense(weights):
    return module_of(lambda x: op.nn.relu(op.matmul(x, relax.const(weights))), X)


@pytest.mark.parametrize("order", ["cx", "xc", "cxd", "cxc", "xcx"])
def test_constants_as_concat_operands(order):
    def body(x):
        parts = {"x": emit(op.exp(x)), "c": relax.const(W), "d": relax.const(-2 * W[:, :1])}
        return op.concat([parts[letter] for letter in order], 1)

    assert_matches_tvm(module_of(body, X), [X])
    assert_matches_tvm(module_of(body, X), [X], operators=["concat"], left=["exp"])


def test_a_constant_shared_between_regions_and_with_tvm():
    shared = relax.const(W)
    module = module_of(lambda x: op.concat([shared, shared - op.tanh(x * shared), op.tanh(shared)]), X)
    assert_matches_tvm(module, [X], operators=BUT_TANH, region_count=2, left=["tanh", "tanh"])


def test_a_region_with_several_outputs():
    def body(x):
        y = emit(op.exp(x))
        return [op.tanh(y), op.sum(y, 1), y]

    assert_matches_tvm(module_of(body, X), [X], operators=BUT_TANH, left=["tanh"])


@pytest.mark.parametrize(
    ("operators", "left"),
    [
        (["split"], ["concat", "exp", "tanh"]),
        (["split", "exp"], ["concat", "tanh"]),
        (["concat", "exp"], ["split", "tanh"]),
        (["split", "exp", "concat"], ["tanh"]),
    ],
)
def test_tuples_leave_and_enter_regions(operators, left):
    def body(x):
        parts = emit(op.split(x, [1, 3], 1))
        return [op.concat([op.exp(parts[2]), parts[0]], 1), op.tanh(parts[1])]

    assert_matches_tvm(module_of(body, X), [X], operators=operators, left=left)


def test_a_whole_tuple_as_result_and_as_operand():
    assert_matches_tvm(module_of(lambda x: op.split(op.exp(x), 3, 1), X), [X])
    module = module_of(lambda x: op.concat(emit(op.split(x, 3, 1)), 0), X)
    assert_matches_tvm(module, [X])
    assert_matches_tvm(module, [X], operators=["concat"], left=["split"])


def symbolic_module():
    """The second region can tell n and m only from the shapes that TVM passes it."""
    n, m = tvm.tirx.Var("n", "int64"), tvm.tirx.Var("m", "int64")

    def body(x):
        rows = op.tanh(op.reshape(op.reshape(op.exp(x), [m, n, 6]), [n * m * 2, 3]))
        return op.mean(op.reshape(rows, [n, 2, m * 3]), 1)

    return module_of(body, [n, m, 6])


@pytest.mark.parametrize("options", [{}, {"dims": {"n": (1, 2, 5), "m": (2, 3, 4)}}])
def test_symbolic_sizes(options):
    runs = [[random.floats(n, m, 6)] for n, m in [(1, 2), (5, 3), (2, 4)]]
    assert_matches_tvm(symbolic_module(), *runs, operators=BUT_TANH, region_count=2, left=["tanh"], **options)


def test_a_shape_outside_the_profile_is_an_error():
    executable = compile_module(tensorkiln.tvm.partition(symbolic_module(), BUT_TANH), dims={"n": (1, 2, 5), "m": 3})
    with pytest.raises(RuntimeError, match="outside every profile"):
        run(executable, random.floats(6, 3, 6))


def test_the_registered_table_serves_tvms_own_passes():
    module = module_of(lambda x: op.cumsum(op.nn.relu(x + relax.const(W)), 1), X)
    module = relax.transform.FuseOpsByPattern(get_patterns_with_prefix("kiln"), annotate_codegen=True)(module)
    assert (len(regions(module)), left_to_tvm(module)) == (2, ["cumsum"])
    assert_close(run(compile_module(module), X)[0], np.maximum(X + W, 0).cumsum(1))


def test_modules_whose_regions_have_one_name_keep_their_own_engines():
    first, second = (compile_module(tensorkiln.tvm.partition(dense(weights))) for weights in (W.T, -W.T))
    assert_close(run(first, X)[0], np.maximum(X @ W.T, 0))
    assert_close(run(second, X)[0], np.maximum(X @ -W.T, 0))


def test_options_reach_the_build(tmp_path, caplog):
    caplog.set_level("INFO", "tensorkiln")
    for found in (0, 1):
        module = tensorkiln.tvm.offload(dense(W.T), target="cpu", precision="fp16", engine_cache=tmp_path)
        (got,) = run(tvm.compile(module, "llvm"), X)
        assert caplog.text.count("found the engine in the cache") == found
    assert_close(got, np.maximum(X @ W.T, 0), FP16_TOLERANCE)
    assert not np.allclose(got, np.maximum(X @ W.T, 0), rtol=1e-5, atol=0)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"fp16": True}, "no option 'fp16'.*precision"),
        ({"precision": "half"}, "region 'fused.*precision='half' is unknown"),
        ({"dims": {"n": 2}}, "no range for the size 'm'"),
        ({"dims": {"n": (1, 2)}}, r"dims\['n'\] is \[1, 2\]"),
        ({"dims": 3}, "dims is 3"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(RuntimeError, match=message):
        compile_module(tensorkiln.tvm.partition(symbolic_module(), BUT_TANH), **options)


def test_an_unknown_operator():
    with pytest.raises(tensorkiln.Error, match="no pattern for 'conv2d'"):
        tensorkiln.tvm.patterns(["conv2d"])


def test_an_exported_library_runs_in_another_process(tmp_path, build_folder):
    weights = random.floats(6, 100_000)
    tvm.compile(tensorkiln.tvm.offload(dense(weights), target="cpu"), "llvm").export_library(str(tmp_path / "model.so"))
    assert 1 < (tmp_path / "model.so").stat().st_size / weights.nbytes < 1.1
    np.save(tmp_path / "x.npy", X)
    script = """if True:
        import numpy, tvm.relax
        main = tvm.relax.VirtualMachine(tvm.runtime.load_module("./model.so"), tvm.cpu())["main"]
        x = tvm.runtime.tensor(numpy.load("x.npy"))
        try:
            main(x)
        except RuntimeError as error:
            print(error)
        import tensorkiln.tvm
        numpy.save("y.npy", main(x).numpy())
    """
    environment = os.environ | {"PYTHONPATH": str(build_folder / "python")}
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "import tensorkiln.tvm before running it" in done.stdout
    assert_close(np.load(tmp_path / "y.npy"), np.maximum(X @ weights, 0))


def test_the_page(tmp_path, monkeypatch, capsys):
    tensorkiln.tvm.engines.clear()
    run_page("tvm", tmp_path, monkeypatch)
    assert capsys.readouterr().out == "(3, 10) 1\n(5, 10)\n"
    assert len(tensorkiln.tvm.engines) > 1
