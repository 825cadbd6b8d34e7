#!/usr/bin/env python3
"""Export the workloads, check them against PyTorch, time them on the GPU, and print one table.

Each engine is checked at two shapes, with batch 1 and 3. Errors are relative L2, and must be within 1e-4 in fp32,
1e-2 in fp16 and 3e-2 in bf16. Times are for fp16 at batch 1, and the outputs of the timed runs are checked too.
Engines are built side by side, and so without tuning; speed.py times tuned ones.
"""

import argparse
import json
import os
import statistics
import sys
import time
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import tensorkiln
from exported import DETECTORS, EXPORTERS, MAIN_WORKLOADS, TOLERANCES, WORKLOADS, Arrays, Exported, select
from jobs import ALONE, Job, Results, Scheduler
from table import print_table

COLUMNS = {
    "workload": "",
    "exporter": "",
    "fp32 error": ".1e",
    "fp16 error": ".1e",
    "bf16 error": ".1e",
    "build s": ".1f",
    "groups": "",
    "on host": "",
    "fp32 products": "",
    "ms": ".3f",
    "fresh ms": ".3f",
    "captured ms": ".3f",
    "timed error": ".1e",
    "eager ms": ".3f",
    "new length ms": "",
}
LIMITS = {f"{precision} error": limit for precision, limit in TOLERANCES.items()} | {"timed error": TOLERANCES["fp16"]}
NEW_LENGTHS = range(41, 128, 13)


def export_job(exported: Exported, threads: int) -> Results:
    import torch

    from export import export

    torch.set_num_threads(threads)
    export(exported)
    yield {}


def engine_job(exported: Exported, precision: Any, args: argparse.Namespace) -> Results:
    import torch

    torch.set_num_threads(args.threads)
    start = time.monotonic()
    engine = tensorkiln.build(
        exported.model, target=args.target, precision=precision, shapes=exported.shapes(), optimization_level=0
    )
    if precision == args.precisions[-1]:
        yield {"build s": time.monotonic() - start, **group_counts(engine)}
    errors = [exported.error(sample, engine.run(exported.inputs(sample))) for sample in (0, 1)]
    yield {f"{precision} error": max(errors)}
    if precision == "fp16" and not args.no_timing:
        yield from time_engine(exported, engine, args.groups)


def group_counts(engine: tensorkiln.Engine) -> dict[str, int]:
    """Groups that run once for each shape are not counted."""
    facts = json.loads(engine.describe("json"))
    groups = [group for group in facts["groups"] if not group["per_shape"]]
    products = [group for group in groups if group["operation"].startswith(("conv", "matmul", "attention"))]
    wide = sum(group["dtype"] == "float32" for group in products)
    return {"groups": len(groups), "on host": len(facts["host_steps"]), "fp32 products": wide}


def time_engine(exported: Exported, engine: tensorkiln.Engine, groups_folder: Path | None) -> Results:
    from timing import EngineTimer, first_run_costs_ms

    inputs = exported.inputs(0)
    timer = EngineTimer(engine, inputs) if engine.target == "cuda" else None
    yield ALONE
    if groups_folder:
        (groups_folder / f"{exported.folder.name}.txt").write_text(engine.context().time_groups(inputs, count=20))
    if exported.workload == "bert_base":
        costs = first_run_costs_ms(engine, inputs, NEW_LENGTHS)
        yield {"new length ms": f"+{statistics.median(costs):.1f}, at most +{max(costs):.1f}"}
    if not timer:
        yield {"ms": np.median(engine.context().time(inputs, count=5))}
        return
    distinct: list[Arrays] = []
    methods = {"ms": timer.same_addresses, "fresh ms": timer.fresh_addresses, "captured ms": timer.captured}
    worst = 0.0
    for heading, method in methods.items():
        milliseconds, written = method()
        for outputs in written:
            if not any(all(np.array_equal(outputs[name], seen[name]) for name in seen) for seen in distinct):
                distinct.append(outputs)
                worst = max(worst, exported.error(0, outputs))
        yield {heading: milliseconds, "timed error": worst}


def eager_job(workload: str, threads: int) -> Results:
    import torch

    from timing import EagerTimer

    torch.set_num_threads(threads)
    timer = EagerTimer(workload)
    yield ALONE
    yield {"eager ms": timer.time()}


def jobs_for(exported: Exported, row: dict[str, Any], args: argparse.Namespace) -> list[Job]:
    name = exported.folder.name
    jobs = [Job(f"{name}.{p}", partial(engine_job, exported, p, args), row) for p in args.precisions]
    if not exported.folder.exists():
        jobs = [Job(f"{name}.export", partial(export_job, exported, args.threads), row, then=jobs)]
    if args.eager and exported.workload in MAIN_WORKLOADS and exported.exporter == args.exporters[0]:
        jobs.append(Job(f"{name}.eager", partial(eager_job, exported.workload, args.threads), row))
    return jobs


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add(
        "--workloads",
        nargs="+",
        choices=WORKLOADS + DETECTORS,
        default=WORKLOADS,
        metavar="NAME",
        help=", ".join(WORKLOADS),
    )
    add("--exporters", nargs="+", choices=EXPORTERS, default=EXPORTERS)
    add("--precisions", nargs="*", choices=TOLERANCES, default=["fp32", "fp16"], help="none: only export")
    add("--target", choices=["cuda", "cpu"], default="cuda")
    add("--exports", type=Path, default=Path("build/workloads"), metavar="DIR", help="what it holds is used again")
    add("--groups", type=Path, metavar="DIR", help="receives the time of each fused group, a file for each model")
    add("--eager", action="store_true", help="also time the first five workloads in PyTorch")
    add("--no-timing", action="store_true")
    add("--jobs", type=int, default=len(os.sched_getaffinity(0)), metavar="N", help="processes side by side")
    add("--threads", type=int, default=2, metavar="N", help="PyTorch's threads in each process")
    add("--seconds", type=float, default=3600, help="give up on exports, builds and checks after this long")
    return parser.parse_args()


def main() -> int:
    args = parse_arguments()
    logs = args.exports / "logs"
    for folder in filter(None, (logs, args.groups)):
        folder.mkdir(parents=True, exist_ok=True)
    models = select(args.exports, args.workloads, args.exporters)
    rows: list[dict[str, Any]] = [{"workload": model.workload, "exporter": model.exporter} for model in models]
    jobs = [job for model, row in zip(models, rows, strict=True) for job in jobs_for(model, row, args)]
    scheduler = Scheduler(args.jobs, logs, preload=["torch"])
    scheduler.run(jobs, args.seconds, seconds_alone=20 if args.target == "cuda" else 300)

    print_table(COLUMNS, rows)
    return scheduler.conclude(
        [
            f"{model.folder.name}: the {heading} is above {limit}"
            for model, row in zip(models, rows, strict=True)
            for heading, limit in LIMITS.items()
            if row.get(heading, 0) > limit
        ]
    )


if __name__ == "__main__":
    sys.exit(main())
