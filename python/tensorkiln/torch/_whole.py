"""Operators that tracing would take apart, differently on each device, and that an engine is better given whole."""

import operator
from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional

_library = torch.library.Library("tensorkiln", "DEF")


def _define(schema: str, function: Callable[..., Any]) -> Callable[..., Any]:
    """An operator that is `function` wherever PyTorch runs it, but that tracing does not look into."""
    name = _library.define(schema)
    _library.impl(name, function, "CompositeExplicitAutograd")
    torch.library.register_fake(f"tensorkiln::{name}", function, lib=_library)
    whole = getattr(torch.ops.tensorkiln, name)

    def call(*arguments: Any, **keywords: Any) -> Any:
        return whole(*map(_autocast, arguments), **{key: _autocast(value) for key, value in keywords.items()})

    call.__name__ = name
    return call


def _autocast(value: Any) -> Any:
    if isinstance(value, torch.Tensor) and value.is_floating_point() and value.dtype != torch.float64:
        kind = value.device.type
        if torch.amp.is_autocast_available(kind) and torch.is_autocast_enabled(kind):
            return value.to(torch.get_autocast_dtype(kind))
    return value


_matmul = _define("matmul(Tensor input, Tensor other) -> Tensor", torch.matmul)
_WHOLE = {
    torch.matmul: _matmul,
    operator.matmul: _matmul,
    functional.linear: _define("linear(Tensor input, Tensor weight, Tensor? bias=None) -> Tensor", functional.linear),
    functional.scaled_dot_product_attention: _define(
        "attention(Tensor query, Tensor key, Tensor value, Tensor? attn_mask=None, float dropout_p=0.0, "
        "bool is_causal=False, *, float? scale=None, bool enable_gqa=False) -> Tensor",
        functional.scaled_dot_product_attention,
    ),
}


def keep_whole(module: Any) -> None:
    """Changes a graph as Dynamo captured it."""
    for node in module.graph.nodes:
        if node.op != "call_function" or node.target not in _WHOLE or "out" in node.kwargs:
            continue
        values = [source.meta.get("example_value") for source in node.all_input_nodes]
        dropout = node.args[4] if len(node.args) > 4 else node.kwargs.get("dropout_p")
        plain = all(isinstance(value, torch._subclasses.FakeTensor) for value in values)
        if plain and not dropout and not node.meta["example_value"].requires_grad:
            node.target = _WHOLE[node.target]
    module.recompile()
