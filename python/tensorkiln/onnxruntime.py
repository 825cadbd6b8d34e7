"""Registers the execution provider with ONNX Runtime. docs/hosts/onnxruntime.md describes it."""

import os
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import onnxruntime

from . import _native
from ._errors import Error

__all__ = ["PROVIDER", "library_path", "session", "session_options"]

PROVIDER = "KilnExecutionProvider"
_lock = threading.Lock()


def library_path() -> Path:
    path = Path(_native.__file__).with_name("libkiln_onnxruntime.so")
    if not path.exists():
        raise Error(
            "TensorKiln was built without ONNX Runtime's headers, and so without the provider; "
            "run `make onnxruntime`, or install the package again with ONNXRUNTIME_ROOT set",
            "unsupported",
        )
    return path


def session_options(base: Any = None, /, **options: Any) -> Any:
    """Adds the provider to the `onnxruntime.SessionOptions` given, or to new ones. Give the session no `providers`.

    The keywords are the provider's options. Besides strings, `dims` takes a dict as `tensorkiln.build` does, the
    options of shapes a dict from input to shape, and `deny` a list.
    """
    with _lock:
        if not _devices():
            onnxruntime.register_execution_provider_library(PROVIDER, str(library_path()))
    base = base or onnxruntime.SessionOptions()
    base.add_provider_for_devices(_devices(), {name: _text(name, v) for name, v in options.items() if v is not None})
    return base


def session(model: str | os.PathLike[str] | bytes, base: Any = None, /, **options: Any) -> Any:
    """An `onnxruntime.InferenceSession` with `session_options`. If the provider fails, it does not retry without it."""
    return onnxruntime.InferenceSession(model, session_options(base, **options), enable_fallback=False)


def _devices() -> list[Any]:
    return [device for device in onnxruntime.get_ep_devices() if device.ep_name == PROVIDER]


def _text(name: str, value: Any) -> str:
    if isinstance(value, Mapping):
        mark, separator = ("=", ":") if name == "dims" else (":", "x")
        sizes = {key: given if isinstance(given, Sequence) else [given] for key, given in value.items()}
        return ",".join(f"{key}{mark}{separator.join(map(str, numbers))}" for key, numbers in sizes.items())
    if isinstance(value, list | tuple):
        return ",".join(value)
    return str(int(value) if isinstance(value, bool) else value)
