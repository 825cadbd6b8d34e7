"""Scales for 8 bits: measured on samples, set by hand, or read from TensorRT's cache."""

import os
import pathlib
import threading
from collections.abc import Iterator, Mapping
from typing import Any, Literal

from . import _native
from ._arrays import DTYPE_NUMBERS, HOST, Device, Importer, TensorInfo
from ._context import Arrays, check_names
from ._errors import Error, choice
from ._models import Path

Method = Literal["entropy", "minmax", "percentile"]


class Calibration(Mapping[str, float]):
    """A scale for each activation, by name: its range over 127, for FP8 too.

    It starts from the path or the bytes of a calibration cache in TensorRT's format, or from a dict of scales.
    """

    def __init__(self, source: "Path | bytes | memoryview | Mapping[str, float] | None" = None) -> None:
        self._handle = _native.calibration_create()
        self._scales: dict[str, float] | None = None
        if isinstance(source, str | os.PathLike):
            source = pathlib.Path(source).read_bytes()
        if isinstance(source, Mapping):
            for name, scale in source.items():
                self[name] = scale
        elif isinstance(source, bytes | bytearray | memoryview):
            _native.calibration_read(self._handle, bytes(source))
        elif source is not None:
            raise Error(f"the calibration is a {type(source).__name__}; give a cache's path or bytes, or a dict")

    def __setitem__(self, name: str, scale: float) -> None:
        _native.calibration_set(self._handle, name, scale)
        self._scales = None

    def __getitem__(self, name: str) -> float:
        return self._entries()[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries())

    def __len__(self) -> int:
        return len(self._entries())

    def __repr__(self) -> str:
        return f"<tensorkiln.Calibration of {len(self)} tensors>"

    def __bytes__(self) -> bytes:
        """The cache, in TensorRT's format."""
        return _native.calibration_write(self._handle)

    def save(self, path: Path) -> None:
        """Writes the cache whole or not at all."""
        staged = pathlib.Path(f"{os.fspath(path)}.{os.getpid()}.tmp")
        try:
            staged.write_bytes(bytes(self))
            staged.replace(path)
        finally:
            staged.unlink(missing_ok=True)

    def _entries(self) -> dict[str, float]:
        if self._scales is None:
            self._scales = dict(_native.calibration_entries(self._handle))
        return self._scales


class Calibrator:
    """Measures a model's activations batch by batch, in memory that does not grow. Made by `calibrator`."""

    def __init__(self, device: Device, inputs: Mapping[str, TensorInfo], options: object) -> None:
        self._handle = _native.calibrator_create(device.engine, options)
        self._importer, self._inputs = Importer(device, 0), list(inputs.items())
        self._lock = threading.Lock()

    @property
    def inputs(self) -> dict[str, TensorInfo]:
        return dict(self._inputs)

    def add(self, inputs: Arrays) -> None:
        """Runs one batch of any valid shape, from arrays on the host or the GPU."""
        check_names("input", inputs, self._inputs)
        views = []
        for name, info in self._inputs:
            if name not in inputs:
                raise Error(f"input {name!r} is missing; give all of {list(self.inputs)}")
            views.append(self._importer.view(inputs[name], f"input {name!r}", info.dtype, writable=False))
        if any(view.memory != HOST for view in views):
            self._importer.device.wait_for(0)
        tensors: list[Any] = [(DTYPE_NUMBERS[view.dtype], view.memory, view.shape, view.address) for view in views]
        with self._lock:
            _native.calibrator_add(self._handle, tensors)

    def calibration(self, method: Method = "entropy", *, percentile: float = 99.99) -> Calibration:
        """The scales for the batches so far."""
        result = Calibration()
        with self._lock:
            _native.calibrator_scales(self._handle, choice("method", method, Method), percentile, result._handle)
        return result
