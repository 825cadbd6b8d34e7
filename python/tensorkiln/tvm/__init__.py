"""A backend for TVM's Relax. Importing it registers the patterns "kiln.*", the code generator and the runtime.

>>> executable = tvm.compile(tensorkiln.tvm.offload(module, precision="fp16"), "llvm")
"""

from collections.abc import Iterable
from typing import Any

import tvm
import tvm_ffi
from tvm import relax
from tvm.relax.backend.pattern_registry import register_patterns

from .._errors import Error
from . import _codegen, _runtime
from ._operators import RULES
from ._runtime import engines
from ._translate import is_supported

__all__ = ["OPERATORS", "engines", "offload", "partition", "patterns"]

OPERATORS = tuple(sorted(RULES))
_CONSTANTS = "const_name_to_constant"


def _entry(name: str) -> tuple[object, ...]:
    if name not in RULES:
        raise Error(f"there is no pattern for {name!r}; use names from tensorkiln.tvm.OPERATORS, such as 'nn.conv2d'")
    # TVM's matcher reorders the operands of these, and so needs them spelled out.
    operands = [relax.dpl.wildcard(), relax.dpl.wildcard()] if name in ("add", "divide", "multiply") else []
    pattern = relax.dpl.is_op(f"relax.{name}")(*operands, varg_default_wildcard=not operands)
    return f"kiln.{name}", pattern, {}, lambda match: is_supported(match.matched_expr)


def patterns(operators: Iterable[str] = OPERATORS) -> list[relax.transform.FusionPattern]:
    """The table for FuseOpsByPattern. A pattern matches a call only if it lowers, with its types and attributes."""
    names = [operators] if isinstance(operators, str) else operators
    return [relax.transform.FusionPattern(*_entry(name)) for name in names]


def partition(module: tvm.IRModule, operators: Iterable[str] = OPERATORS) -> tvm.IRModule:
    """Gathers calls of these operators in `main` into regions for RunCodegen. Bind the weights first."""
    fused = relax.transform.FuseOpsByPattern(patterns(operators))(module)
    return relax.transform.MergeCompositeFunctions()(fused)


def offload(module: tvm.IRModule, operators: Iterable[str] = OPERATORS, **options: Any) -> tvm.IRModule:
    """`partition`, then RunCodegen with these keywords of `tensorkiln.build`."""
    module = partition(module, operators)
    backends = {str(function.attrs.get("Codegen", "kiln")) for function in module.functions.values()}
    generated = relax.transform.RunCodegen({"kiln": options})(module)
    if backends == {"kiln"} and _CONSTANTS not in (module.attrs or {}):
        return generated.without_attr(_CONSTANTS)  # The engines hold them, and an export would store them again.
    return generated


register_patterns([_entry(name) for name in OPERATORS])
tvm_ffi.register_global_func("relax.ext.kiln", _codegen.generate, override=True)
tvm_ffi.register_global_func(_runtime.NAME, _runtime.run, override=True)
