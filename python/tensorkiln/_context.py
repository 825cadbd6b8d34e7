"""Execution contexts: what changes from run to run."""

import threading
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from . import _native
from ._arrays import DEVICE, DTYPE_NUMBERS, DTYPES, HOST, Device, Importer, TensorInfo, View
from ._errors import Error, choice

Arrays = Mapping[str, Any]
Format = Literal["text", "json"]
TimingFormat = Literal["text", "json", "trace"]


@dataclass(frozen=True)
class Signature:
    """What a context needs of its engine. Ports are in the model's order, where an output's name may repeat."""

    device: Device
    inputs: list[tuple[str, TensorInfo]]
    outputs: list[tuple[str, TensorInfo]]


@dataclass
class _Run:
    """Keeps a run's memory alive."""

    memory: int  # of the outputs that the caller did not give
    views: list[View]
    given: dict[str, View]
    results: dict[str, Any] = field(default_factory=dict)


def _stream_handle(stream: Any) -> int:
    if isinstance(stream, int):
        return stream
    if hasattr(stream, "__cuda_stream__"):
        return int(stream.__cuda_stream__()[1])
    for attribute in ("cuda_stream", "ptr"):  # PyTorch and CuPy
        if hasattr(stream, attribute):
            return int(getattr(stream, attribute))
    raise Error(f"stream is a {type(stream).__name__}; give a PyTorch or CuPy stream, or a cudaStream_t as an integer")


def check_names(kind: str, given: Arrays, ports: list[tuple[str, TensorInfo]]) -> None:
    names = [name for name, _ in ports]
    if not isinstance(given, Mapping):
        raise Error(f"{kind}s is a {type(given).__name__}; give a dict from the names {names} to arrays")
    for name in given:
        if name not in names:
            raise Error(f"the model has no {kind} named {name!r}; its {kind}s are {names}")


class Context:
    """The state of one run at a time, made by `Engine.context`. Threads that share one take turns."""

    def __init__(self, signature: Signature, stream: Any, profile: int | None) -> None:
        self._handle = _native.context_create(signature.device.engine)
        self._signature = signature
        self._lock = threading.Lock()
        self._pending: _Run | None = None
        self._has_stream = stream is not None
        self._importer = Importer(signature.device, 0 if stream is None else _stream_handle(stream))
        if self._has_stream:
            _native.context_set_stream(self._handle, self._importer.stream)
        if profile is not None:
            _native.context_set_profile(self._handle, profile)

    def run(self, inputs: Arrays, outputs: Arrays | None = None) -> dict[str, Any]:
        """Runs to completion and returns every output by name.

        Arrays in `outputs` are written in place. The others are new: NumPy arrays, or DeviceArrays if any array that
        was given is on the GPU.
        """
        with self._lock:
            self._enqueue(inputs, outputs)
            return self._wait()

    def enqueue(self, inputs: Arrays, outputs: Arrays | None = None) -> None:
        """Starts a run on the stream. Leave the arrays alive and unchanged until the stream has passed it."""
        with self._lock:
            self._enqueue(inputs, outputs)

    def wait(self) -> dict[str, Any]:
        """Completes the run that was enqueued last, and returns its outputs."""
        with self._lock:
            return self._wait()

    def bind(self, inputs: Arrays) -> dict[str, TensorInfo]:
        """Prepares for the shapes of `inputs` without running, and returns the types of the outputs."""
        with self._lock:
            self._bind(inputs, {})
            return {name: self._output(i)[0] for i, (name, _) in enumerate(self._signature.outputs)}

    def time(self, inputs: Arrays, outputs: Arrays | None = None, *, count: int = 100) -> NDArray[np.float64]:
        """Runs `count` times back to back, and returns the milliseconds of each run."""
        milliseconds = np.empty(max(count, 0))
        with self._lock:
            _run = self._prepare(inputs, outputs or {})
            _native.context_time(self._handle, count, milliseconds.ctypes.data)
        return milliseconds

    def time_groups(self, inputs: Arrays, *, count: int = 100, format: TimingFormat = "text") -> str:
        """Times each fused group alone over `count` runs, and describes the result. Perfetto opens a "trace"."""
        with self._lock:
            _run = self._prepare(inputs, {})
            return _native.context_time_groups(self._handle, count, choice("format", format, TimingFormat))

    def _export_shapes(self, options: object) -> None:
        with self._lock:
            _native.context_export_shapes(self._handle, options)

    def _output(self, index: int) -> tuple[TensorInfo, int, int]:
        dtype, memory, shape, address = _native.context_output(self._handle, index)
        return TensorInfo(DTYPES[dtype], shape), memory, address

    def _release_pending(self) -> None:
        """Runs on the caller's device arrays may pile up on the stream. Any other needs memory that only we hold."""
        run, self._pending = self._pending, None
        if run and (len(run.given) < len(dict(self._signature.outputs)) or any(v.memory == HOST for v in run.views)):
            _native.context_wait(self._handle)

    def _set_inputs(self, inputs: Arrays) -> list[View]:
        views = []
        for index, (name, info) in enumerate(self._signature.inputs):
            if name not in inputs:
                raise Error(f"input {name!r} is missing; give all of {list(dict(self._signature.inputs))}")
            view = self._importer.view(inputs[name], f"input {name!r}", info.dtype, writable=False)
            dtype = DTYPE_NUMBERS[view.dtype]
            _native.context_set_input(self._handle, index, dtype, view.memory, view.shape, view.address)
            views.append(view)
        return views

    def _bind(self, inputs: Arrays, outputs: Arrays) -> _Run:
        check_names("input", inputs, self._signature.inputs)
        check_names("output", outputs, self._signature.outputs)
        self._release_pending()
        views = self._set_inputs(inputs)
        given = {
            name: self._importer.view(outputs[name], f"output {name!r}", info.dtype, writable=True)
            for name, info in self._signature.outputs
            if name in outputs
        }
        _check_overlap(given, views)
        views += given.values()
        memory = DEVICE if any(view.memory == DEVICE for view in views) else HOST
        if memory == DEVICE and not self._has_stream:
            # The owners of device arrays can order their work only before a stream that they know.
            _native.context_set_stream(self._handle, self._importer.stream)
            self._has_stream = True
        unplaced = dict(given)
        for index, (name, _) in enumerate(self._signature.outputs):
            self._set_output(index, unplaced.pop(name, None), memory)
        _native.context_bind(self._handle)
        return _Run(memory, views, given)

    def _set_output(self, index: int, view: View | None, memory: int) -> None:
        place = (view.address, view.nbytes, view.memory) if view else (0, 0, memory)
        _native.context_set_output(self._handle, index, *place)

    def _prepare(self, inputs: Arrays, outputs: Arrays) -> _Run:
        """Binds, and gives each output the place where the caller will get it, if its size is known."""
        run = self._bind(inputs, outputs)
        for index, (name, _) in enumerate(self._signature.outputs):
            info = self._output(index)[0]
            if name in run.given:
                _check_output(name, run.given[name], info)
                run.results[name] = outputs[name]
            elif name not in run.results and info.shape is not None and -1 not in info.shape:
                run.results[name], view = self._signature.device.empty(info.dtype, info.shape, run.memory)
                self._set_output(index, view, run.memory)
        return run

    def _enqueue(self, inputs: Arrays, outputs: Arrays | None) -> None:
        run = self._prepare(inputs, {} if outputs is None else outputs)
        _native.context_enqueue(self._handle)
        self._pending = run

    def _wait(self) -> dict[str, Any]:
        run, self._pending = self._pending, None
        if run is None:
            raise Error("there is no run to wait for; call enqueue first")
        _native.context_wait(self._handle)
        for index, (name, _) in enumerate(self._signature.outputs):
            if name not in run.results:
                info, memory, address = self._output(index)
                source = View(address, memory, info.dtype, info.shape or (), self._handle)
                run.results[name] = self._signature.device.copy(source, run.memory)
        return {name: run.results[name] for name, _ in self._signature.outputs}


def _check_output(name: str, view: View, info: TensorInfo) -> None:
    if info.shape is None or -1 in info.shape:
        raise Error(f"the shape of output {name!r} depends on the data; leave it out of `outputs`")
    if (view.dtype, view.shape) != (info.dtype, info.shape):
        raise Error(
            f"output {name!r} is {info.dtype}{list(info.shape)} for these inputs, "
            f"but the array for it is {view.dtype}{list(view.shape)}"
        )


def _check_overlap(outputs: dict[str, View], inputs: list[View]) -> None:
    spans = [(view.address, view.address + view.nbytes) for view in inputs] if outputs else []
    for name, view in outputs.items():
        start, end = view.address, view.address + view.nbytes
        for other_start, other_end in spans:
            if start < other_end and other_start < end and start < end and other_start < other_end:
                raise Error(f"output {name!r} shares memory with an input or another output; give it its own array")
        spans.append((start, end))
