"""Runs a region for TVM's virtual machine, on its tensors and with no copy."""

import ctypes
import json
from typing import Any

import numpy as np
import tvm_ffi

from .._build import load
from .._engine import Engine

NAME = "tensorkiln.tvm.run"

# The engines that have run, under labels that hold a hash of each. One that is removed is loaded again when needed.
engines: dict[str, Engine] = {}


def run(label: str, file: ctypes.c_void_p, *arguments: Any) -> None:
    """The region's arguments come first, and then the outputs, which TVM has allocated."""
    engine = engines.get(label)
    if engine is None:
        _, size, options = json.loads(label)
        engine = engines[label] = load(ctypes.string_at(file, size), **options)
    names = engine.outputs
    outputs = dict(zip(names, arguments[-len(names) :], strict=True))
    device = arguments[-1].device
    if device.type != "cpu":
        device.sync()  # TVM's tensors do not order their work before the stream of whoever imports them.
    engine.run({name: _argument(arguments, name) for name in engine.inputs}, outputs)


def _argument(value: Any, name: str) -> Any:
    for index in name.split(".")[1:]:
        value = value[int(index)]
    return np.array(value, np.int64) if isinstance(value, tvm_ffi.Shape) else value
