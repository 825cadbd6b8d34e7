"""Dynamic batching: requests that arrive together run as one."""

import asyncio
import contextlib
import logging
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

from .._arrays import Shape
from .._engine import Engine
from .metrics import Metrics
from .protocol import Tensors
from .rows import RowLimits, count_rows, join_rows, part_rows

# Shapes cannot show that a model keeps its rows apart, so the first batches also run request by request.
_CHECKED_BATCHES = 3
# Kernels differ with the batch size. This relative L2 error is above what that does to bf16.
_SAME_RESULT = 2e-2


@dataclass(eq=False)
class _Job:
    inputs: Tensors
    rows: int
    kind: list[Shape]  # Jobs of one kind can be joined.
    ranges: list[range]  # of the rows in a batch with this job; empty if it runs alone
    arrival: float
    result: "asyncio.Future[Tensors]"


class Batcher:
    """Runs one batch at a time, on a thread of its own, so that the event loop can gather the next."""

    def __init__(self, engine: Engine, max_batch: int, max_delay_seconds: float, metrics: Metrics) -> None:
        self._engine, self._limits, self._metrics = engine, RowLimits(engine), metrics
        self._max_batch, self._max_delay = max_batch, max_delay_seconds
        ports = [*engine.inputs.values(), *engine.outputs.values()]
        self._joins = all(info.shape and info.shape[0] < 0 for info in ports)
        self._checks_left = _CHECKED_BATCHES
        self._waiting: list[_Job] = []
        self._arrived = asyncio.Event()
        self._worker: asyncio.Task[None] | None = None
        self._thread = ThreadPoolExecutor(1, "tensorkiln")

    async def run(self, inputs: Tensors) -> Tensors:
        """What `Engine.run` would return or raise for these inputs alone."""
        rows = count_rows(inputs) or 0
        ranges = self._limits.ranges(inputs) if self._joins else []
        # A request outside the profiles must not pass merely because it has company.
        if not any(rows in each for each in ranges):
            ranges = []
        ranges = [range(each.start, min(each.stop, self._max_batch + 1)) for each in ranges]
        kind = [array.shape[1:] for array in inputs.values()]
        job = _Job(inputs, rows, kind, ranges, time.monotonic(), asyncio.get_running_loop().create_future())
        self._waiting.append(job)
        self._arrived.set()
        if self._worker is None or self._worker.done():
            self._worker = asyncio.create_task(self._work())
        return await job.result

    async def _work(self) -> None:
        while waiting := [job for job in self._waiting if not job.result.cancelled()]:
            self._waiting = waiting
            batch, is_full = self._gather()
            patience = batch[0].arrival + self._max_delay - time.monotonic()
            if not is_full and patience > 0:
                self._arrived.clear()
                with contextlib.suppress(asyncio.TimeoutError):
                    await asyncio.wait_for(self._arrived.wait(), patience)
                continue
            self._waiting = [job for job in waiting if job not in batch]
            for job in batch:
                self._metrics.observe("queue_seconds", time.monotonic() - job.arrival)
            results = await asyncio.get_running_loop().run_in_executor(self._thread, self._run_batch, batch)
            for job, result in zip(batch, results, strict=True):
                if job.result.cancelled():
                    continue
                if isinstance(result, Exception):
                    job.result.set_exception(result)
                else:
                    job.result.set_result(result)

    def _gather(self) -> tuple[list[_Job], bool]:
        """The oldest job with those that can join it, and whether waiting for more would be in vain."""
        first = self._waiting[0]
        most = max((each.stop - 1 for each in first.ranges), default=0) if self._joins else 0
        jobs, rows, fitting = [first], first.rows, 1
        for job in self._waiting[1:]:
            if job.ranges and job.kind == first.kind and rows + job.rows <= most:
                jobs.append(job)
                rows += job.rows
                if any(rows in each for each in first.ranges):  # There may be gaps between profiles.
                    fitting = len(jobs)
        return jobs[:fitting], rows >= most

    def _run_batch(self, batch: list[_Job]) -> list[Tensors | Exception]:
        sizes = [job.rows for job in batch]
        joined = self._attempt([job.inputs for job in batch])
        if len(batch) == 1:
            return [joined]
        if isinstance(joined, Exception):  # Only those that fail alone are to blame.
            return self._run_each(batch)
        for name, array in joined.items():
            if len(array) != sum(sizes):
                self._stop_joining(f"output {name!r} does not have one row for each row of the inputs")
                return self._run_each(batch)
        parts = part_rows(joined, sizes)
        if not self._checks_left:
            return [*parts]
        results = self._run_each(batch)
        for part, alone in zip(parts, results, strict=True):
            if not isinstance(alone, Exception) and (changed := _first_difference(part, alone)) is not None:
                self._stop_joining(f"output {changed!r} of a request changes with the others in its batch")
                break
        # Copies of one request, as a warm-up sends, would hide a mean or a maximum over the batch.
        if any(not np.array_equal(array, batch[-1].inputs[name]) for name, array in batch[0].inputs.items()):
            self._checks_left -= 1
        return results

    def _run_each(self, batch: list[_Job]) -> list[Tensors | Exception]:
        return [self._attempt([job.inputs]) for job in batch]

    def _attempt(self, requests: list[Tensors]) -> Tensors | Exception:
        start = time.monotonic()
        try:
            inputs = join_rows(requests)
            outputs = self._engine.run(inputs)
        except Exception as error:
            return error
        self._metrics.observe("run_seconds", time.monotonic() - start)
        self._metrics.observe("batch_requests", len(requests))
        return outputs

    def _stop_joining(self, reason: str) -> None:
        self._joins = False
        logging.getLogger("tensorkiln").warning("%s, so requests run one by one from now on", reason)


def _first_difference(got: Tensors, want: Tensors) -> str | None:
    for name in want:
        if got[name].shape != want[name].shape:
            return name
        a, b = got[name].astype(np.float64), want[name].astype(np.float64)
        finite = np.isfinite(b)
        if not np.array_equal(a[~finite], b[~finite], equal_nan=True):
            return name
        if not np.linalg.norm(a[finite] - b[finite]) <= _SAME_RESULT * np.linalg.norm(b[finite]):
            return name
    return None
