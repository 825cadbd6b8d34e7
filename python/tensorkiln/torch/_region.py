"""Runs one region's engine on PyTorch's own memory and stream. What can be is worked out once for each shape."""

import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from .. import _native
from .._arrays import DEVICE, DTYPE_NUMBERS, HOST
from .._build import build
from .._network import Network
from ._translation import Translation, dense_strides, hint, is_dense, is_size, memory_order, numpy_type

_MOST_PLANS = 1024


class _Input(NamedTuple):
    dtype: int
    memory: int
    shape: tuple[int, ...]  # in memory order
    copy_order: list[int] | None  # for a tensor whose elements do not lie as the engine reads them
    number: Any  # for an integer: the array that holds it


class _Plan(NamedTuple):
    inputs: list[_Input]
    outputs: list[tuple[list[int], list[int], Any, int]]  # sizes, strides, type and bytes


class Region:
    def __init__(self, translation: Translation, device: Any, options: Mapping[str, Any]) -> None:
        self.inputs, self.outputs = translation.inputs, translation.outputs
        self._device, self._gpu = device, device.index if device.type == "cuda" else None
        self._orders = [[0] if is_size(node) else memory_order(node.meta["val"]) for node in self.inputs]
        self.engine = build(
            translation.network,
            target="cpu" if self._gpu is None else "cuda",
            device=self._gpu or 0,
            examples=[self._example(translation.network)],
            strategy="open",
            **{"threads": torch.get_num_threads(), **options},
        )
        self._context = _native.context_create(self.engine._handle)
        self._lock = threading.Lock()
        self._plans: dict[tuple[Any, ...], _Plan] = {}
        self._stream: Any = None
        self._stream_handle: int | None = None

    def as_function(self) -> Callable[..., list[Any]]:
        def engine(*arguments: Any) -> list[Any]:
            with self._lock:
                return self._run(arguments)

        return engine

    def _run(self, arguments: Sequence[Any]) -> list[Any]:
        key = tuple([value if type(value) is int else (value.shape, value.stride()) for value in arguments])
        plan = self._plans.get(key) or self._plan(key, arguments)
        context, outputs = self._context, []
        if self._gpu is not None and torch._C._cuda_getCurrentRawStream(self._gpu) != self._stream_handle:
            self._change_stream()
        _copies = self._set_inputs(plan.inputs, arguments)
        for index, (sizes, strides, dtype, size_bytes) in enumerate(plan.outputs):
            output = torch.empty_strided(sizes, strides, dtype=dtype, device=self._device)
            _native.context_set_output(context, index, output.data_ptr(), size_bytes, DEVICE)
            outputs.append(output)
        _native.context_enqueue(context)
        if self._gpu is None:
            _native.context_wait(context)
        return outputs

    def _change_stream(self) -> None:
        """Runs share their scratch memory, so they must follow one another on any streams. A capture runs nothing."""
        stream = torch.cuda.current_stream(self._device)
        if self._stream is not None and not torch.cuda.is_current_stream_capturing():
            stream.wait_stream(self._stream)
        _native.context_set_stream(self._context, stream.cuda_stream)
        self._stream, self._stream_handle = stream, stream.cuda_stream

    def _set_inputs(self, inputs: list[_Input], arguments: Sequence[Any]) -> list[Any]:
        """Returns the copies that it made, which must live until the run is enqueued."""
        copies = []
        for index, (dtype, memory, shape, copy_order, number) in enumerate(inputs):
            value = arguments[index] if number is None else number
            if copy_order is not None:
                value = value.permute(copy_order).contiguous()
                copies.append(value)
            _native.context_set_input(self._context, index, dtype, memory, shape, value.data_ptr())
        return copies

    def _plan(self, key: tuple[Any, ...], arguments: Sequence[Any]) -> _Plan:
        if len(self._plans) == _MOST_PLANS:
            self._plans.clear()
        plan = _Plan([_describe(value, order) for value, order in zip(arguments, self._orders, strict=True)], [])
        _copies = self._set_inputs(plan.inputs, arguments)
        _native.context_bind(self._context)
        for index, node in enumerate(self.outputs):
            order, dtype = memory_order(node.meta["val"]), node.meta["val"].dtype
            stored = _native.context_output(self._context, index)[2] or ()
            shape = [stored[order.index(axis)] for axis in range(len(order))]
            plan.outputs.append((shape, dense_strides(shape, order), dtype, int(np.prod(shape)) * dtype.itemsize))
        self._plans[key] = plan
        return plan

    def _example(self, network: Network) -> dict[str, list[int]]:
        """The sizes that were traced. An integer that decides shapes goes by its value."""
        example = {}
        for name, node, order in zip(network.inputs, self.inputs, self._orders, strict=True):
            if is_size(node):
                example[name] = [hint(node.meta["val"]) if network.decides_shapes(name) else 1]
            elif order:
                example[name] = [hint(node.meta["val"].shape[axis]) for axis in order]
        return example


def _describe(value: Any, order: list[int]) -> _Input:
    number = None
    if isinstance(value, int):
        value = number = torch.tensor([value], device="cpu")
    copy_order = None if is_dense(value.shape, value.stride(), order) else order
    dtype, memory = DTYPE_NUMBERS[numpy_type(value.dtype)], HOST if value.is_cpu else DEVICE
    return _Input(dtype, memory, tuple(value.shape[axis] for axis in order), copy_order, number)
