#!/usr/bin/env python3
"""Time tuned engines on the GPU, and their builds, one case after another.

A case is WORKLOAD:BATCH[:TOKENS][+int8|+fp8]. It runs in fp16, or FLUX in bf16, and with a suffix its matrix work runs
in 8 bits, calibrated on the export's second sample. Its first build has empty caches and the default level.
The outputs of the timed runs are checked against PyTorch in fp32: within 1e-2 in fp16, 3e-2 in bf16 and 0.1 in 8 bits.
In yolov5s_qat one flipped rounding spreads, so it is held to 0.2 here, and layer by layer in quantized_layers.py.
"""

import argparse
import functools
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch

import tensorkiln
from exported import TOLERANCES, Arrays, Exported, relative_error
from table import print_table
from timing import EngineTimer
from workloads import make_workload

SMALL = ["resnet50:1", "mobilenet_v3:1", "yolo11n:1", "dfine:1", "bert_base:1:128", "vit_b16:1"]
LARGE = ["resnet50:32", "yolo11n:32", "bert_base:32:128", "vit_b16:32", "flux_block:1:4096"]
QUANTIZED = ["resnet50:32+int8", "yolov5s:32", "yolov5s_qat:32", "flux_block:1:4096+fp8"]
LIMITS = TOLERANCES | {"int8": 0.1, "fp8": 0.1, "yolov5s_qat": 0.2}
COLUMNS = {
    "case": "",
    "kernels": "",
    "ms": ".3f",
    "gain from 8 bits": ".2f",
    "level 5 ms": ".3f",
    "1 to 32 ms": ".3f",
    "unguarded ms": ".3f",
    "error": ".1e",
    "cold build s": ".1f",
    "warm build s": ".1f",
    "level 5 build s": ".1f",
    "load s": ".1f",
}
Check = Callable[[Arrays], float]


def repeated_sample(exported: Exported, batch: int) -> tuple[Arrays, Check]:
    """The rows of a batch are independent, so the export's three rows are repeated to fill it."""
    if batch == 1:
        return exported.inputs(0), lambda got: exported.error(0, got)
    if any(array.shape[1:] != exported.inputs(0)[name].shape[1:] for name, array in exported.inputs(1).items()):
        raise ValueError("give the token count too, as in bert_base:32:128")
    rows = np.arange(batch) % 3

    def check(got: Arrays) -> float:
        starts = [*range(0, batch - 2, 3), batch - 3]
        places = ([start + (row - start) % 3 for row in range(3)] for start in starts)
        return max(exported.error(1, {name: array[place] for name, array in got.items()}) for place in places)

    return {name: array[rows] for name, array in exported.inputs(1).items()}, check


@functools.cache
def fresh_sample(name: str, *sizes: int) -> tuple[Arrays, Check]:
    workload = make_workload(name)
    inputs = workload.sample(*sizes)
    workload.module.cuda()
    outputs = [y.cpu().numpy() for y in workload.run(tuple(x.cuda() for x in inputs))]
    want = dict(zip(workload.output_names, outputs, strict=True))
    arrays = {name: x.numpy() for name, x in zip(workload.input_names, inputs, strict=True)}
    return arrays, lambda got: max(relative_error(got[name], want[name]) for name in want)


def measure(case: str, row: dict[str, Any], args: argparse.Namespace, folder: Path) -> None:
    sized, _, quantize = case.partition("+")
    name, *numbers = sized.split(":")
    sizes, exported = list(map(int, numbers)), Exported(args.exports, name, "legacy")
    inputs, check = fresh_sample(name, *sizes) if sizes[1:] else repeated_sample(exported, sizes[0])
    precision: Any = "bf16" if name.startswith("flux") else "fp16"
    shapes: Any = {name: array.shape for name, array in inputs.items()}
    limit = LIMITS.get(name) or LIMITS[quantize or precision]
    settings: dict[str, Any] = {"target": "cuda", "precision": precision, "shapes": shapes, "cudnn": args.cudnn}
    if quantize:
        kind: Any = quantize
        settings["quantize"] = kind
        settings["calibration"] = tensorkiln.calibrate(exported.model, [exported.inputs(1)], quantize=kind)
    os.environ["KILN_CACHE_DIR"] = str(folder / "cache")

    def build(heading: str | None, **options: Any) -> tensorkiln.Engine:
        start = time.monotonic()
        engine = tensorkiln.build(exported.model, **settings | options)
        if heading:
            engine.save(folder / "engine.kiln")
            row[heading] = time.monotonic() - start
        return engine

    def time_engine(heading: str, engine: tensorkiln.Engine) -> None:
        row[heading], written = EngineTimer(engine, inputs, address_sets=1).same_addresses()
        row["error"] = max(row.get("error", 0), check(written[0]))
        if row["error"] > limit:
            raise ValueError(f"the error is above {limit}")

    build("cold build s")
    build("warm build s")
    messages: list[str] = []
    start = time.monotonic()
    engine = tensorkiln.load(folder / "engine.kiln", log=lambda _, message: messages.append(message))
    row["load s"] = time.monotonic() - start
    if any(message.startswith("compiled") for message in messages):
        raise ValueError("loading the engine compiled kernels")
    row["kernels"] = sum(not group["per_shape"] for group in json.loads(engine.describe("json"))["groups"])
    time_engine("ms", engine)
    if args.groups:
        (args.groups / f"{case}.txt").write_text(engine.context().time_groups(inputs, count=10))
    if case in args.profiles:
        ranges = {name: ((1, *shape[1:]), shape, shape) for name, shape in shapes.items()}
        time_engine("1 to 32 ms", build(None, shapes=ranges))
    if case in args.unguarded:
        time_engine("unguarded ms", build(None, layer_precisions={"*": "fp16"}, precision_constraints="obey"))
    if case in args.level_5:
        time_engine("level 5 ms", build("level 5 build s", optimization_level=5))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*", default=SMALL + LARGE + QUANTIZED)
    parser.add_argument("--level-5", nargs="*", default=SMALL, metavar="CASE", help="also build these at level 5")
    parser.add_argument("--profiles", nargs="*", default=LARGE[:4], metavar="CASE", help="and these for batches from 1")
    parser.add_argument("--unguarded", nargs="*", default=[], metavar="CASE", help="and these with all forced to fp16")
    parser.add_argument("--cudnn", action="store_true", help="let cuDNN's attention compete")
    parser.add_argument("--exports", type=Path, default=Path("build/workloads"), metavar="DIR")
    parser.add_argument("--groups", type=Path, metavar="DIR", help="receives the time of each fused group")
    args = parser.parse_args()
    if args.groups:
        args.groups.mkdir(parents=True, exist_ok=True)
    names = sorted({case.split(":")[0] for case in args.cases})
    if not all(Exported(args.exports, name, "legacy").folder.exists() for name in names):
        export = ["--exporters=legacy", f"--exports={args.exports}", "--precisions"]
        subprocess.run([sys.executable, Path(__file__).with_name("run.py"), *export, "--workloads", *names], check=True)

    rows: list[dict[str, Any]] = [{"case": case} for case in args.cases]
    failed = False
    for row in rows:
        with tempfile.TemporaryDirectory() as folder:
            try:
                measure(row["case"], row, args, Path(folder))
            except (ValueError, tensorkiln.Error) as error:
                failed = True
                print(f"{row['case']}: {error}", file=sys.stderr)
        plain = row["case"].partition("+")[0].replace("_qat", "")
        for other in rows:
            if other["case"] == plain != row["case"] and "ms" in other and "ms" in row:
                row["gain from 8 bits"] = other["ms"] / row["ms"]
        print(row, file=sys.stderr)
    print(torch.cuda.get_device_name())
    print_table(COLUMNS, rows)
    return failed


if __name__ == "__main__":
    sys.exit(main())
