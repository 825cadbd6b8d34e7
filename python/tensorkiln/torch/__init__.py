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

    def compile_aten(aten: Any, _: Sequence[Any]) -> FrozenGraph:
        facts = torch._guards.TracingContext.get().fw_metadata
        weights = [index for index in facts.static_input_indices if not facts.input_info[index].mutates_data]
        return FrozenGraph(aten, weights, settings)

    keep_whole(graph)
    return aot_autograd(fw_compiler=compile_aten, decompositions=decompositions())(graph, examples)  # type: ignore[no-any-return]


# The package's entry point does this too, but only once the package is installed.
if "kiln" not in torch.compiler.list_backends():
    torch._dynamo.register_backend(backend, name="kiln")
