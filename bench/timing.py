"""Timing on a GPU: sustained milliseconds for each run by the device's clock, with the inputs already there."""

import itertools
import statistics
import time
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import torch

import tensorkiln
from exported import Arrays
from workloads import make_workload

ROUNDS, WARM_ROUNDS, RUNS_IN_ROUND = 30, 10, 10
ADDRESS_SETS = 32


def median_ms(launch: Callable[[], object], stream: Any) -> float:
    """Launches without a pause, so a host that cannot keep up shows in the result."""
    events = [torch.cuda.Event(enable_timing=True) for _ in range(ROUNDS + 1)]
    with torch.cuda.stream(stream):
        for event in events[:-1]:
            event.record()
            for _ in range(RUNS_IN_ROUND):
                launch()
        events[-1].record()
    stream.synchronize()
    rounds = [float(start.elapsed_time(end)) for start, end in itertools.pairwise(events[WARM_ROUNDS:])]
    return statistics.median(rounds) / RUNS_IN_ROUND


def capture(launch: Callable[[], object], stream: Any) -> Any:
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        for _ in range(3):
            launch()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=stream):
        launch()
    return graph


class Buffers:
    """A run's inputs and outputs on the GPU."""

    def __init__(self, inputs: Arrays, outputs: Arrays) -> None:
        self._inputs = {name: torch.from_numpy(array).cuda() for name, array in inputs.items()}
        self._outputs = {name: torch.from_numpy(array).cuda() for name, array in outputs.items()}
        # Described once: asking PyTorch to describe its tensors on each run can take as long as the run.
        self.arguments = [
            {name: SimpleNamespace(__cuda_array_interface__=t.__cuda_array_interface__) for name, t in tensors.items()}
            for tensors in (self._inputs, self._outputs)
        ]

    def clear(self) -> None:
        for tensor in self._outputs.values():
            tensor.zero_()
        torch.cuda.synchronize()

    def read(self) -> Arrays:
        return {name: tensor.cpu().numpy() for name, tensor in self._outputs.items()}


class EngineTimer:
    """Each method returns milliseconds, and outputs that the timed runs wrote, for the caller to check."""

    def __init__(self, engine: tensorkiln.Engine, inputs: Arrays, address_sets: int = ADDRESS_SETS) -> None:
        outputs = engine.run(inputs)
        self._stream = torch.cuda.Stream()
        self._context = engine.context(stream=self._stream)
        self._sets = [Buffers(inputs, outputs) for _ in range(address_sets)]
        torch.cuda.synchronize()

    def same_addresses(self) -> tuple[float, list[Arrays]]:
        return self._time(lambda: self._enqueue(self._sets[0]), self._sets[:1])

    def fresh_addresses(self) -> tuple[float, list[Arrays]]:
        turns = itertools.cycle(self._sets)
        return self._time(lambda: self._enqueue(next(turns)), self._sets)

    def captured(self) -> tuple[float, list[Arrays]]:
        graph = capture(lambda: self._enqueue(self._sets[0]), self._stream)
        return self._time(graph.replay, self._sets[:1])

    def _enqueue(self, buffers: Buffers) -> None:
        self._context.enqueue(*buffers.arguments)

    def _time(self, launch: Callable[[], object], written: list[Buffers]) -> tuple[float, list[Arrays]]:
        for buffers in written:
            buffers.clear()
        milliseconds = median_ms(launch, self._stream)
        self._context.wait()
        return milliseconds, [buffers.read() for buffers in written]


def first_run_costs_ms(engine: tensorkiln.Engine, inputs: Arrays, lengths: range) -> list[float]:
    """For each sequence length, how much longer the first run takes than later ones, by the host's clock."""
    context = engine.context()
    context.run(inputs)

    def run_ms(feeds: Arrays) -> float:
        start = time.perf_counter()
        context.run(feeds)
        return 1e3 * (time.perf_counter() - start)

    costs = []
    for length in lengths:
        shorter = {name: array[:, :length].copy() for name, array in inputs.items()}
        costs.append(run_ms(shorter) - statistics.median(run_ms(shorter) for _ in range(3)))
    return costs


class EagerTimer:
    """PyTorch at batch 1: fp16, channels last, replayed as one CUDA graph."""

    def __init__(self, name: str) -> None:
        torch.backends.cudnn.benchmark = True
        self._workload, self._stream = make_workload(name), torch.cuda.Stream()
        self._workload.module.to("cuda", torch.float16).to(memory_format=torch.channels_last)
        inputs = [x.to("cuda", torch.float16 if x.is_floating_point() else None) for x in self._workload.sample(1)]
        self._inputs = tuple(x.contiguous(memory_format=torch.channels_last) if x.ndim == 4 else x for x in inputs)
        self._workload.run(self._inputs)
        for layer in self._workload.module.modules():
            if hasattr(layer, "anchors"):  # a YOLO head: keep the anchors that it has just computed
                layer.dynamic = False
        self._graph = capture(lambda: self._workload.run(self._inputs), self._stream)

    def time(self) -> float:
        return median_ms(self._graph.replay, self._stream)
