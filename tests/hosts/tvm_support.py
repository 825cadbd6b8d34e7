"""Makes Relax modules, tells where their operators were placed, and runs them."""

import numpy as np
import tvm
from tvm import relax

import tensorkiln.tvm
from support import assert_close


def module_of(body, *inputs):
    """`main` is `body` on variables. An input is an array, or a shape for float32, which may have symbolic sizes."""
    types = [(x.shape, x.dtype.name) if isinstance(x, np.ndarray) else (x, "float32") for x in inputs]
    variables = [relax.Var(f"x{index}", relax.TensorType(*type_)) for index, type_ in enumerate(types)]
    builder = relax.BlockBuilder()
    with builder.function("main", variables):
        with builder.dataflow():
            result = body(*variables)
            result = builder.emit_output(relax.Tuple(result) if isinstance(result, list) else result)
        builder.emit_func_output(result)
    return builder.get()


def emit(expr):
    """Binds a value that is used twice."""
    return relax.BlockBuilder.current().emit(expr)


def regions(module):
    return [function for function in module.functions.values() if "Codegen" in function.attrs]


def left_to_tvm(module):
    calls = (binding.value for block in module["main"].body.blocks for binding in block.bindings)
    operators = (call.op for call in calls if isinstance(call, relax.Call) and isinstance(call.op, tvm.ir.Op))
    return sorted(operator.name.removeprefix("relax.") for operator in operators)


def compile_module(module, **options):
    return tvm.compile(relax.transform.RunCodegen({"kiln": {"target": "cpu"} | options})(module), "llvm")


def run(executable, *inputs):
    """A list of the outputs."""

    def flat(result):
        return [result.numpy()] if hasattr(result, "numpy") else [x for part in result for x in flat(part)]

    return flat(relax.VirtualMachine(executable, tvm.cpu())["main"](*map(tvm.runtime.tensor, inputs)))


def assert_matches_tvm(module, *runs, operators=tensorkiln.tvm.OPERATORS, region_count=1, left=(), **options):
    """Each of `runs` is a list of inputs."""
    split = tensorkiln.tvm.partition(module, operators)
    assert (len(regions(split)), left_to_tvm(split)) == (region_count, sorted(left))
    ours, theirs = compile_module(split, **options), tvm.compile(module, "llvm")
    for inputs in runs:
        tensorkiln.tvm.engines.clear()
        for got, want in zip(run(ours, *inputs), run(theirs, *inputs), strict=True):
            assert_close(got, want)
        assert len(tensorkiln.tvm.engines) == region_count
