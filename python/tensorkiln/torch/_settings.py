"""What the caller of `torch.compile` asks for, and what is reported back."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from .._engine import Engine
from .._errors import Error

_OWN = ("fallback", "deny", "min_size", "report")
_OF_BUILD = (
    "precision",
    "tf32",
    "strongly_typed",
    "layer_precisions",
    "optimization_level",
    "workspace_bytes",
    "threads",
    "timing_cache",
    "engine_cache",
    "log",
)
_MODES: dict[str | None, dict[str, int]] = {
    None: {},
    "reduce-overhead": {},  # An engine is a CUDA graph already.
    "max-autotune": {"optimization_level": 5},
    "max-autotune-no-cudagraphs": {"optimization_level": 5},
}


@dataclass(frozen=True)
class Placement:
    """Where one captured graph runs."""

    engines: list[Engine]
    left_out: dict[str, str]  # why PyTorch runs each node that it does, apart from views and arithmetic on sizes


@dataclass(frozen=True)
class Settings:
    build: Mapping[str, Any]
    fallback: bool = True
    deny: Sequence[str] = ()
    min_size: int = 1
    report: Callable[[Placement], object] | None = None

    @classmethod
    def of(cls, options: Mapping[str, Any], mode: str | None) -> "Settings":
        for name in options:
            if name not in _OWN + _OF_BUILD:
                raise Error(f"the backend has no option {name!r}; use one of {', '.join(_OWN + _OF_BUILD)}")
        if mode not in _MODES:
            raise Error(f"mode={mode!r} is unknown; use one of {', '.join(map(repr, _MODES))}")
        if isinstance(options.get("deny"), str):
            raise Error(f"deny is a string; give a list, such as [{options['deny']!r}]")
        build = _MODES[mode] | {name: options[name] for name in _OF_BUILD if name in options}
        return cls(build, **{name: options[name] for name in _OWN if name in options})
