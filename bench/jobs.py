"""Jobs in processes of their own, so that a crash or a hang costs one cell of a table and no more.

A job is a generator function. It yields dicts of results, which survive its failure. Once it yields ALONE it sleeps
until all other work is over, and then has the machine to itself.
"""

import math
import multiprocessing
import os
import signal
import sys
import time
import traceback
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any

Results = Iterator[dict[str, Any] | None]
ALONE = None


@dataclass
class Job:
    name: str
    work: Callable[[], Results]
    results: dict[str, Any]  # updated in place, and may be shared with other jobs
    then: Sequence["Job"] = field(default_factory=list)  # started if this one succeeds


def _serve(work: Callable[[], Results], pipe: Connection, log: Path) -> None:
    with log.open("w") as file:
        os.dup2(file.fileno(), sys.stdout.fileno())
        os.dup2(file.fileno(), sys.stderr.fileno())
    try:
        for results in work():
            pipe.send(("alone", None) if results is ALONE else ("results", results))
            if results is ALONE:
                pipe.recv()
        pipe.send(("done", None))
    except Exception as error:
        traceback.print_exc()
        pipe.send(("failed", f"{type(error).__name__}: {error}"))


class Scheduler:
    """Slow modules in `preload` are imported once, before jobs are forked. Importing them must not start CUDA."""

    def __init__(self, width: int, log_folder: Path, preload: Sequence[str] = ()) -> None:
        self._context = multiprocessing.get_context("forkserver")
        self._context.set_forkserver_preload(list(preload))
        self._width, self._log_folder = width, log_folder
        self._started = time.monotonic()
        self._queue: deque[Job] = deque()
        self._running: dict[Connection, tuple[Job, BaseProcess]] = {}
        self._sleeping: dict[Connection, tuple[Job, BaseProcess]] = {}
        self._failures: dict[str, str] = {}

    def run(self, jobs: Sequence[Job], seconds: float = math.inf, seconds_alone: float = math.inf) -> None:
        """Gives the jobs `seconds` side by side, and then each one that asked `seconds_alone`."""
        self._queue.extend(jobs)
        self._drain(seconds)
        for pipe in list(self._sleeping):
            self._running[pipe] = self._sleeping.pop(pipe)
            if self._running[pipe][1].is_alive():
                pipe.send(None)
            self._drain(seconds_alone)

    def conclude(self, other_problems: Sequence[str] = ()) -> int:
        """Prints what went wrong, and returns the exit status."""
        problems = [*(f"{name}: {failure[:400]}" for name, failure in self._failures.items()), *other_problems]
        if problems:
            print("", *problems, f"Each job's output is in {self._log_folder}.", sep="\n")
        return 1 if problems else 0

    def _drain(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while (self._queue or self._running) and time.monotonic() < deadline:
            while self._queue and len(self._running) < self._width:
                self._start(self._queue.popleft())
            ready = wait(list(self._running), 0.5)
            for pipe in [pipe for pipe in self._running if pipe in ready]:
                self._receive(pipe)
        for pipe in list(self._running):
            self._finish(pipe, "ran out of time")
        while self._queue:
            self._failures[self._queue.popleft().name] = "was not started in time"

    def _start(self, job: Job) -> None:
        ours, theirs = self._context.Pipe()
        log = self._log_folder / f"{job.name}.log"
        process = self._context.Process(target=_serve, args=(job.work, theirs, log), daemon=True)
        process.start()
        theirs.close()
        self._running[ours] = job, process

    def _receive(self, pipe: Connection) -> None:
        job, process = self._running[pipe]
        try:
            kind, content = pipe.recv()
        except (EOFError, ConnectionError):
            process.join()
            status = process.exitcode or 0
            kind, content = "failed", f"crashed: {signal.strsignal(-status) if status < 0 else status}"
        if kind == "results":
            job.results.update(content)
        elif kind == "alone":
            self._sleeping[pipe] = self._running.pop(pipe)
            self._tell(job, "ready")
        else:
            self._finish(pipe, content)

    def _finish(self, pipe: Connection, failure: str | None) -> None:
        job, process = self._running.pop(pipe)
        process.join(0 if failure else 2)
        process.kill()
        process.join()
        if failure:
            self._failures[job.name] = failure
        else:
            self._queue.extendleft(reversed(job.then))
        self._tell(job, "failed" if failure else "done")

    def _tell(self, job: Job, state: str) -> None:
        print(f"{time.monotonic() - self._started:5.0f} s  {job.name} {state}", file=sys.stderr, flush=True)
