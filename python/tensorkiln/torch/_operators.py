"""From ATen's operators to ONNX's. PyTorch decomposes most of the others into these."""

import functools
import operator
from typing import Any

import torch

from . import _arithmetic, _layers, _movement
from ._translation import Translation, numpy_type, require, tensors_of

_CONVERTERS = _arithmetic.CONVERTERS | _layers.CONVERTERS | _movement.CONVERTERS


def _name(target: Any) -> str:
    return str(getattr(target, "overloadpacket", target)).removeprefix("aten.")


@functools.cache
def decompositions() -> dict[Any, Any]:
    table = torch._decomp.core_aten_decompositions()
    return {target: rule for target, rule in table.items() if _name(target) not in _CONVERTERS}


def translate(t: Translation, node: Any) -> None:
    """A converter takes the operator's arguments in the order of its schema, and gives a name for each result."""
    t.node = node
    if node.target is operator.getitem:
        results, index = t.names[node.args[0]], node.args[1]
        require(index < len(results) or not node.users, f"its result {index} is used")
        t.names[node] = results[index] if node.users else ""
        return
    converter = _CONVERTERS.get(str(node.target).removeprefix("aten.")) or _CONVERTERS.get(_name(node.target))
    require(converter, f"{node.target} has no translation")
    for tensor in tensors_of(node):
        numpy_type(tensor.dtype)
    given = dict(zip((argument.name for argument in node.target._schema.arguments), node.args, strict=False))
    given |= node.kwargs
    assert converter
    t.names[node] = converter(t, *(given.get(a.name, a.default_value) for a in node.target._schema.arguments))
