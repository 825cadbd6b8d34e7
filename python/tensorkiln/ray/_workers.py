"""Opening an engine in a worker."""

import inspect
import os
import sys
from collections.abc import Sequence
from typing import Any

from .._build import build, load
from .._engine import Engine
from .._errors import Error
from .._models import Path
from .._plugins import load_plugin

_ENGINE_SIGNATURE = b"\x89KILN"


def open_engine(model: Any, plugins: Sequence[Path] = (), **options: Any) -> Engine:
    """Loads an engine or builds an ONNX model, from a path, from bytes or from an `ObjectRef` to bytes."""
    ray = sys.modules.get("ray")
    if ray and ray.is_initialized():
        if isinstance(model, ray.ObjectRef):
            model = ray.get(model)
        context = ray.get_runtime_context()
        if context.worker.mode == ray.WORKER_MODE:
            # Ray's resources are only counts: nothing else keeps workers off each other's cores and GPUs.
            given = context.get_assigned_resources()
            options.setdefault("threads", max(1, int(given.get("CPU", 1))))
            options.setdefault("target", "cuda" if given.get("GPU") else "cpu")
    for plugin in plugins:
        load_plugin(plugin)
    if not _is_engine(model):
        return build(model, **options)
    for name in options:
        if name not in inspect.signature(load).parameters:
            raise Error(f"{name} is no option for an engine that is already built; leave it out, or give the ONNX file")
    return load(model, **options)


def _is_engine(model: Any) -> bool:
    if isinstance(model, str | os.PathLike):
        try:
            with open(model, "rb") as file:
                model = file.read(len(_ENGINE_SIGNATURE))
        except OSError as error:
            raise Error(
                f"cannot read {os.fspath(model)!r} on this worker: {error.strerror}; "
                "give an absolute path that every node has, or the file's bytes",
                "file_error",
            ) from None
    return isinstance(model, bytes) and model.startswith(_ENGINE_SIGNATURE)
