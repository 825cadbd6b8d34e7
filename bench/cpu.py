#!/usr/bin/env python3
"""Time the workloads on the CPU against ONNX Runtime: fp32, batch 1, the same number of threads.

The two take turns, so that both meet the same noise from the rest of the machine. Times are medians by the host's
clock. The error is that of TensorKiln's last timed run, against PyTorch.
"""

import argparse
import statistics
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import onnxruntime

import tensorkiln
from exported import EXPORTERS, MAIN_WORKLOADS, TOLERANCES, WORKLOADS, Exported, select
from jobs import Job, Results, Scheduler
from run import export_job
from table import print_table

COLUMNS = {"workload": "", "exporter": "", "error": ".1e", "ms": ".1f", "ONNX Runtime ms": ".1f", "ratio": ".2f"}
RUNS_IN_TURN = 3
PAUSE_SECONDS = 0.1  # lets the other side's threads stop spinning


def take_turn(run: Callable[[], Any]) -> tuple[list[float], Any]:
    """The first run of a turn wakes the threads and warms the caches, and is not counted."""
    time.sleep(PAUSE_SECONDS)
    outputs, milliseconds = run(), []
    for _ in range(RUNS_IN_TURN):
        start = time.perf_counter()
        outputs = run()
        milliseconds.append(1e3 * (time.perf_counter() - start))
    return milliseconds, outputs


def compare_job(exported: Exported, threads: int, turns: int) -> Results:
    inputs = exported.inputs(0)
    engine = tensorkiln.build(exported.model, target="cpu", threads=threads, shapes=exported.shapes())
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(exported.model, options, ["CPUExecutionProvider"])
    ours, theirs = [], []
    for _ in range(turns):
        milliseconds, outputs = take_turn(lambda: engine.run(inputs))
        ours += milliseconds
        theirs += take_turn(lambda: session.run(None, inputs))[0]
    median, peer = statistics.median(ours), statistics.median(theirs)
    yield {"error": exported.error(0, outputs), "ms": median, "ONNX Runtime ms": peer, "ratio": median / peer}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("--workloads", nargs="+", choices=WORKLOADS, default=MAIN_WORKLOADS, metavar="NAME", help=", ".join(WORKLOADS))
    add("--exporters", nargs="+", choices=EXPORTERS, default=["legacy"])
    add("--exports", type=Path, default=Path("build/workloads"), metavar="DIR", help="what it holds is used again")
    add("--threads", type=int, default=2, metavar="N")
    add("--turns", type=int, default=5, metavar="N")
    args = parser.parse_args()
    logs = args.exports / "logs"
    logs.mkdir(parents=True, exist_ok=True)
    rows: list[dict[str, Any]] = []
    jobs = []
    for exported in select(args.exports, args.workloads, args.exporters):
        name, row = exported.folder.name, {"workload": exported.workload, "exporter": exported.exporter}
        job = Job(f"{name}.cpu", partial(compare_job, exported, args.threads, args.turns), row)
        if not exported.folder.exists():
            job = Job(f"{name}.export", partial(export_job, exported, args.threads), row, then=[job])
        rows.append(row)
        jobs.append(job)
    scheduler = Scheduler(1, logs)
    scheduler.run(jobs)
    print_table(COLUMNS, rows)
    wrong = [row["workload"] for row in rows if row.get("error", 0) > TOLERANCES["fp32"]]
    return scheduler.conclude([f"{name}: the error is above {TOLERANCES['fp32']}" for name in wrong])


if __name__ == "__main__":
    sys.exit(main())
