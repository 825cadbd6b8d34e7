"""Compares an engine with the fp32 reference or with saved outputs."""

import json
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from . import _native
from ._arrays import DTYPE_NUMBERS, HOST, Importer, TensorInfo, View
from ._context import Arrays, Signature, check_names
from ._errors import Error

Samples = Arrays | Iterable[Arrays]
_TEXT, _JSON = range(2)


@dataclass(frozen=True)
class Verification:
    """What `Engine.verify` found. It is true if every sample passed, and prints as `kiln verify` does."""

    text: str
    details: dict[str, Any] = field(repr=False)  # as `kiln verify --json` gives them

    def __bool__(self) -> bool:
        return bool(self.details["passed"])

    def __repr__(self) -> str:
        return self.text


def _as_list(samples: Samples) -> list[Arrays]:
    return [samples] if isinstance(samples, Mapping) or hasattr(samples, "shape") else list(samples)  # type: ignore[list-item]


def _views(importer: Importer, kind: str, arrays: Arrays, ports: list[tuple[str, TensorInfo]]) -> list[View]:
    check_names(kind, arrays, ports)
    views = []
    for name, info in ports:
        if name not in arrays:
            raise Error(f"{kind} {name!r} is missing; give all of {list(dict(ports))}")
        views.append(importer.view(arrays[name], f"{kind} {name!r}", info.dtype, writable=False))
        if views[-1].memory != HOST:
            raise Error(f"{kind} {name!r} is on the GPU; verifying needs it in host memory")
    return views


def _native_tensors(views: list[View]) -> list[tuple[int, tuple[int, ...], int]]:
    return [(DTYPE_NUMBERS[view.dtype], view.shape, view.address) for view in views]


def verify(
    signature: Signature,
    samples: Samples,
    expected: Samples | None,
    tolerance: float | None,
    reduce: str | os.PathLike[str] | None,
) -> Verification:
    inputs = _as_list(samples)
    outputs = None if expected is None else _as_list(expected)
    if not inputs:
        raise Error("there are no samples; give a dict from input names to arrays, or a list of them")
    if outputs is not None and len(outputs) != len(inputs):
        raise Error(f"there are {len(inputs)} samples and {len(outputs)} sets of expected outputs; give one for each")
    if tolerance == 0:
        raise Error("the tolerance is 0; use a relative error below 1, such as 0.01")

    verifier = _native.verifier_create(signature.device.engine, tolerance or 0)
    importer = Importer(signature.device, 0)
    passed = True
    for number, sample in enumerate(inputs):
        given = _views(importer, "input", sample, signature.inputs)
        saved = None if outputs is None else _views(importer, "output", outputs[number], signature.outputs)
        passed &= _native.verifier_check(
            verifier, f"sample {number}", _native_tensors(given), None if saved is None else _native_tensors(saved)
        )
    if not passed:
        _native.verifier_diagnose(verifier)
        if reduce is not None:
            _native.verifier_reduce(verifier, os.fsencode(reduce))
    return Verification(
        _native.verifier_describe(verifier, _TEXT), json.loads(_native.verifier_describe(verifier, _JSON))
    )
