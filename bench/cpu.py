#!/usr/bin/env python3
"""Measure the CPU target against ONNX Runtime and OpenVINO, each with the same number of threads.

speed    Median times by the host's clock. The runtimes take turns in one process, so that all meet the same noise from
         the rest of the machine. A speed-up is a peer's time over TensorKiln's.
load     The time and the rise in peak memory to load a model and run it once, in a fresh process.
scaling  TensorKiln's time and scratch memory at batch 10, and at 4 times the sequence, over those at the usual shape.
int8     The speed of the model as ONNX Runtime's static quantizer leaves it, against that of TensorKiln's fp32.
         ONNX Runtime is timed with exact sums, and as it comes, when they saturate on processors without VNNI.

An error is the relative L2 distance of the last timed run from PyTorch in float32.
"""

import argparse
import importlib.util
import json
import statistics
import sys
import time
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import tensorkiln
from exported import EXPORTERS, MAIN_WORKLOADS, TOLERANCES, WORKLOADS, Arrays, Exported, relative_error, select
from jobs import Job, Results, Scheduler
from peers import onnxruntime
from run import export_job
from table import print_table

OURS, ONNX_RUNTIME, OPENVINO = "TensorKiln", "ONNX Runtime", "OpenVINO"
RUNS_IN_TURN = 3
PAUSE_SECONDS = 0.1  # lets the last runtime's threads stop spinning
# Two runtimes that round one value apart differ by whole steps from there on. So a quantized model is judged by its
# error over ONNX Runtime's, which may be this large.
INT8_ERROR_RATIO = 1.25
PEER_ERROR = f"{ONNX_RUNTIME}'s error"

Runner = Callable[[Arrays], Arrays]


def open_onnx_runtime(model: Path, threads: int, exact: bool = True) -> Runner:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.add_session_config_entry("session.x64quantprecision", str(int(exact)))
    session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    return lambda inputs: dict(zip(names, session.run(None, inputs), strict=True))


def open_openvino(model: Path, threads: int, example: Arrays) -> Runner:
    """It gets static shapes and shares its arrays with the caller, which is how it is fastest."""
    no_module: Any = None
    sys.modules["openvino_telemetry"] = no_module  # or importing OpenVINO would report to its makers
    openvino = importlib.import_module("openvino")
    core = openvino.Core()
    network = core.read_model(model)
    network.reshape({name: list(array.shape) for name, array in example.items()})
    settings = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": threads}
    request = core.compile_model(network, "CPU", settings).create_infer_request()
    return partial(request.infer, share_inputs=True, share_outputs=True)


def build(model: Path, threads: int, example: Arrays) -> tensorkiln.Engine:
    return tensorkiln.build(model, target="cpu", threads=threads, shapes={k: v.shape for k, v in example.items()})


def race(runs: Mapping[str, Callable[[], Arrays]], turns: int) -> tuple[dict[str, float], dict[str, Arrays]]:
    """Median milliseconds and last outputs. The first run of a turn wakes the threads, and is not counted."""
    times: dict[str, list[float]] = {name: [] for name in runs}
    outputs = {}
    for _ in range(turns):
        for name, run in runs.items():
            time.sleep(PAUSE_SECONDS)
            run()
            for _ in range(RUNS_IN_TURN):
                start = time.perf_counter()
                outputs[name] = run()
                times[name].append(1e3 * (time.perf_counter() - start))
    return {name: statistics.median(each) for name, each in times.items()}, outputs


def repeated(inputs: Arrays, count: int, axis: int = 0) -> Arrays:
    return {name: np.concatenate([array] * count, axis) for name, array in inputs.items()}


def batch_error(exported: Exported, outputs: Arrays, batch: int) -> float:
    return max(exported.error(0, {name: array[i : i + 1] for name, array in outputs.items()}) for i in range(batch))


def speed_job(exported: Exported, args: argparse.Namespace) -> Results:
    inputs = repeated(exported.inputs(0), args.batch)
    runners: dict[str, Runner] = {
        OURS: build(exported.model, args.threads, inputs).run,
        ONNX_RUNTIME: open_onnx_runtime(exported.model, args.threads),
    }
    if importlib.util.find_spec("openvino"):
        runners[OPENVINO] = open_openvino(exported.model, args.threads, inputs)
    times, outputs = race({name: partial(run, inputs) for name, run in runners.items()}, args.turns)
    yield {f"{name}, ms": each for name, each in times.items()}
    ours = times.pop(OURS)
    yield {f"Over {ONNX_RUNTIME}": times[ONNX_RUNTIME] / ours, "Over the faster": min(times.values()) / ours}
    yield {"Error": batch_error(exported, outputs[OURS], args.batch)}


def resident_mib(field: str) -> float:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) / 1024


def save_job(exported: Exported, engine: Path, threads: int) -> Results:
    build(exported.model, threads, exported.inputs(0)).save(engine)
    yield {}


def load_job(exported: Exported, engine: Path | None, threads: int) -> Results:
    """Without an engine, it measures ONNX Runtime."""
    inputs = exported.inputs(0)
    before, start = resident_mib("VmRSS"), time.perf_counter()
    run = tensorkiln.load(engine, threads=threads).run if engine else open_onnx_runtime(exported.model, threads)
    outputs = run(inputs)
    name = OURS if engine else ONNX_RUNTIME
    yield {f"{name}, ms": 1e3 * (time.perf_counter() - start), f"{name}, MiB": resident_mib("VmHWM") - before}
    if engine:
        engine.unlink()
        yield {"Error": exported.error(0, outputs)}


def scaling_job(exported: Exported, args: argparse.Namespace) -> Results:
    usual = exported.inputs(0)
    cases = {"usual": usual, "Batch x 10": repeated(usual, 10)}
    if "attention_mask" in usual:
        cases["Sequence x 4"] = repeated(usual, 4, axis=1)
    engines = {name: build(exported.model, args.threads, inputs) for name, inputs in cases.items()}
    times, outputs = race({name: partial(engines[name].run, cases[name]) for name in cases}, args.turns)
    scratch = {name: json.loads(engine.describe("json"))["scratch_bytes"] for name, engine in engines.items()}
    for name in list(cases)[1:]:
        yield {f"{name}: time": times[name] / times["usual"], f"{name}: memory": scratch[name] / scratch["usual"]}
    errors = [batch_error(exported, outputs["Batch x 10"], 10)]
    if "Sequence x 4" in cases:
        want = open_onnx_runtime(exported.model, args.threads)(cases["Sequence x 4"])
        errors += [relative_error(outputs["Sequence x 4"][name], want[name]) for name in want]
    yield {"Error": max(errors)}


def quantize(exported: Exported) -> Path:
    """Unsigned activations and weights that are signed and scaled by channel, calibrated on the timed sample."""
    from onnxruntime import quantization

    path = exported.folder.with_name(f"{exported.folder.name}.int8.onnx")
    if not path.exists():
        samples = iter([exported.inputs(0)])
        reader = type("Reader", (), {"get_next": lambda _: next(samples, None)})()
        unsigned = quantization.QuantType.QUInt8
        quantization.quantize_static(exported.model, path, reader, per_channel=True, activation_type=unsigned)
    return path


def int8_job(exported: Exported, args: argparse.Namespace) -> Results:
    inputs, model = repeated(exported.inputs(0), args.batch), quantize(exported)
    runners: dict[str, Runner] = {
        OURS: build(model, args.threads, inputs).run,
        f"{OURS} in fp32": build(exported.model, args.threads, inputs).run,
        ONNX_RUNTIME: open_onnx_runtime(model, args.threads),
        f"{ONNX_RUNTIME} as it comes": open_onnx_runtime(model, args.threads, exact=False),
    }
    times, outputs = race({name: partial(run, inputs) for name, run in runners.items()}, args.turns)
    yield {f"{name}, ms": each for name, each in times.items()}
    yield {f"Over {ONNX_RUNTIME}": times[ONNX_RUNTIME] / times[OURS]}
    for heading, name in ("Error", OURS), (PEER_ERROR, ONNX_RUNTIME):
        yield {heading: batch_error(exported, outputs[name], args.batch)}


def make_job(exported: Exported, args: argparse.Namespace, row: dict[str, Any]) -> Job:
    name = f"{exported.folder.name}.{args.measure}"
    if args.measure != "load":
        work = {"speed": speed_job, "scaling": scaling_job, "int8": int8_job}[args.measure]
        return Job(name, partial(work, exported, args), row)
    engine = args.exports / f"{exported.folder.name}.cpu.kiln"
    ours = Job(name, partial(load_job, exported, engine, args.threads), row)
    peer = Job(f"{name}.peer", partial(load_job, exported, None, args.threads), row)
    return Job(f"{name}.save", partial(save_job, exported, engine, args.threads), row, then=[ours, peer])


def report(rows: list[dict[str, Any]]) -> None:
    headings = sorted(
        dict.fromkeys(heading for row in rows for heading in row), key=lambda each: each in ("Error", PEER_ERROR)
    )
    speed_ups = [heading for heading in headings if heading.startswith("Over")]
    if speed_ups and len(rows) > 1:
        means = {h: statistics.geometric_mean(row[h] for row in rows if h in row) for h in speed_ups}
        rows = [*rows, {"Workload": "Geometric mean", **means}]
    forms = {"Workload": "", "Error": ".1e", PEER_ERROR: ".1e", **dict.fromkeys(speed_ups, ".2f")}
    print_table({heading: forms.get(heading, ".1f") for heading in headings}, rows)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add, usual = parser.add_argument, [*MAIN_WORKLOADS, "dfine"]
    add("measure", nargs="?", choices=["speed", "load", "scaling", "int8"], default="speed")
    add("--workloads", nargs="+", choices=WORKLOADS, default=usual, metavar="NAME", help=", ".join(WORKLOADS))
    add("--exporter", choices=EXPORTERS, default="legacy")
    add("--exports", type=Path, default=Path("build/workloads"), metavar="DIR", help="what it holds is used again")
    add("--threads", type=int, default=2, metavar="N")
    add("--batch", type=int, default=1, metavar="N", help="for speed and int8")
    add("--turns", type=int, default=5, metavar="N")
    args = parser.parse_args()
    logs = args.exports / "logs"
    logs.mkdir(parents=True, exist_ok=True)
    rows: list[dict[str, Any]] = []
    jobs = []
    for exported in select(args.exports, args.workloads, [args.exporter]):
        rows.append({"Workload": exported.workload})
        job = make_job(exported, args, rows[-1])
        if not exported.folder.exists():
            job = Job(f"{exported.folder.name}.export", partial(export_job, exported, args.threads), {}, then=[job])
        jobs.append(job)
    scheduler = Scheduler(1, logs)
    scheduler.run(jobs)
    report(rows)
    limits = [INT8_ERROR_RATIO * row[PEER_ERROR] if PEER_ERROR in row else TOLERANCES["fp32"] for row in rows]
    wrong = [(row, limit) for row, limit in zip(rows, limits, strict=True) if row.get("Error", 0) > limit]
    return scheduler.conclude([f"{row['Workload']}: the error is above {limit:.1e}" for row, limit in wrong])


if __name__ == "__main__":
    sys.exit(main())
