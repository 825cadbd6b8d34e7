"""The backend of `torch.compile(model, backend="kiln")`. docs/hosts/torch.md describes it."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch._dynamo.backends.common import aot_autograd

from .._errors import Error
from ._frozen import FrozenGraph
from ._operators import decompositions
from ._settings import Placement, Settings
from ._whole import keep_whole

__all__ = ["Placement", "backend"]


def backend(
    graph: Any, examples: Sequence[Any], *, options: Mapping[str, Any] | None = None, mode: str | None = None
) -> Callable[..., Any]:
    """Compiles a graph that PyTorch has captured. Engines are built when it first runs, from its weights then."""
    settings = Settings.of(options or {}, mode)
    tensors = [value for value in (*examples, *graph.parameters()) if isinstance(value, torch.Tensor)]
    if torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors):
        problem = "TensorKiln computes no gradients; call the model under torch.no_grad() or torch.inference_mode()"
        if not settings.fallback:
            raise Error(problem, "unsupported")
        warnings.warn(f"{problem}. Until then PyTorch runs it", stacklevel=1)
        return graph.forward  # type: ignore[no-any-return]

    made: list[tuple[FrozenGraph, Any]] = []

    def compile_aten(aten: Any, _: Sequence[Any]) -> FrozenGraph:
        facts = torch._guards.TracingContext.get().fw_metadata
        weights = [index for index in facts.static_input_indices if not facts.input_info[index].mutates_data]
        made.append((FrozenGraph(aten, weights, settings), facts))
        return made[-1][0]

    keep_whole(graph)
    wrapped: Callable[..., Any] = aot_autograd(fw_compiler=compile_aten, decompositions=decompositions())(
        graph, examples
    )
    if len(made) == 1 and _needs_no_wrapper(graph, examples, made[0][1]):
        frozen = made[0][0]
        return lambda *arguments: frozen(arguments)
    return wrapped


def _needs_no_wrapper(graph: Any, examples: Sequence[Any], facts: Any) -> bool:
    """AOTAutograd's wrappers restore the effects that tracing took out. Without any, they only slow each call."""
    plain = all(type(value) in (torch.Tensor, torch.nn.Parameter) for value in examples)
    same_inputs = len(facts.input_info) == len(examples) and not graph.graph.find_nodes(op="get_attr")
    plain &= not any(hasattr(output, "attrs") for output in facts.subclass_fw_graph_out_meta)  # no tensor subclasses
    new_outputs = all(
        output.output_type.name in ("non_alias", "unsafe_view_alias") and not output.requires_grad
        for output in facts.output_info
    )
    effects = facts.num_mutated_inp_runtime_indices or facts.tokens or facts.grad_enabled_mutation is not None
    return plain and same_inputs and new_outputs and not effects and not torch._C._is_any_autocast_enabled()


# The package's entry point does this too, but only once the package is installed.
if "kiln" not in torch.compiler.list_backends():
    torch._dynamo.register_backend(backend, name="kiln")
