#!/usr/bin/env python3
"""Run Polygraphy and Ultralytics, unmodified, with TensorKiln as `tensorrt`, and check what they compute.

Both need a GPU. Each case is a process of its own, and a failure shows all that it printed.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np

from exported import TOLERANCES, Exported, relative_error

PINS = {"polygraphy": "0.49.26", "ultralytics": "8.4.25"}
ALIASED = [sys.executable, "-m", "tensorkiln.tensorrt"]
POLYGRAPHY = [*ALIASED, "-c", "import sys, polygraphy.tools; sys.exit(polygraphy.tools.main())"]

PRECISIONS = {"fp32": "--atol 1e-3 --rtol 1e-3", "fp16": "--fp16 --atol 0.1 --rtol 0.02"}
# The inputs; their min, opt and max; a shape to run, which is none of those; and the values of the random data.
PROFILES = {
    "resnet50": (["images"], ["1,3,224,224", "4,3,224,224", "8,3,224,224", "3,3,224,224"], ["0,1"]),
    "bert_base": (
        ["input_ids", "attention_mask", "token_type_ids"],
        ["1,8", "4,128", "8,384", "3,77"],
        ["0,30521", "0,1", "0,1"],
    ),
}
EXPORTS = {"plain": [], "half": ["half"], "dynamic": ["dynamic"], "half-dynamic": ["half", "dynamic"]}
LEAST_BOXES, LEAST_OVERLAP, LEAST_SHARE = 20, 0.9, 0.9


def polygraphy_arguments(model: Exported, precision: str) -> list[str]:
    names, shapes, ranges = PROFILES[model.workload]
    arguments = ["run", str(model.model), "--trt", "--onnxrt", *PRECISIONS[precision].split()]
    for flag, shape in zip(("trt-min", "trt-opt", "trt-max", "input"), shapes, strict=True):
        arguments += [f"--{flag}-shapes", *(f"{name}:[{shape}]" for name in names)]
    return [*arguments, "--val-range", *(f"{name}:[{values}]" for name, values in zip(names, ranges, strict=True))]


def save_detector(path: Path) -> None:
    """YOLO11n with the synthetic weights, as a checkpoint of Ultralytics."""
    import torch

    from workloads import make_workload

    model = make_workload("yolo11n").module
    model.model[-1].export = model.model[-1].dynamic = False
    torch.save({"model": model, "train_args": {}}, path)


def share_found(boxes: Any, among: Any) -> float:
    """Of the boxes that overlap one of the same class."""
    from torchvision.ops import box_iou

    alike = (box_iou(boxes.xyxy.float(), among.xyxy.float()) > LEAST_OVERLAP) & (boxes.cls[:, None] == among.cls)
    return float(alike.any(1).float().mean())


def check_ultralytics(case: str, folder: Path) -> bool:
    """Exports and predicts. TF32 is on by default, as in TensorRT, so every case has the tolerance of fp16."""
    import torch
    from ultralytics import YOLO

    from workloads import images

    torch.backends.cudnn.allow_tf32 = False
    save_detector(checkpoint := folder / f"yolo11n-{case}.pt")
    options = dict.fromkeys(EXPORTS[case], True)
    engine = YOLO(YOLO(checkpoint).export(format="engine", simplify=False, **options), task="detect")
    reference, module, passed = YOLO(checkpoint), YOLO(checkpoint).model.float().eval(), True
    for height, width in [(640, 640), (480, 608)] if "dynamic" in options else [(640, 640)]:
        pixels = (255 * images(1, 640)[0][..., :height, :width]).round() / 255
        want = module(pixels)[0].detach().numpy()
        picture = np.ascontiguousarray((255 * pixels[0]).round().byte().permute(1, 2, 0).numpy()[..., ::-1])

        # The threshold lies in the widest gap between scores that leaves enough boxes.
        scores = reference.predict(picture, conf=1e-4, verbose=False)[0].boxes.conf.cpu().numpy()[LEAST_BOXES - 1 : 60]
        gap = np.argmax(scores[:-1] / scores[1:])
        settings = {"conf": float(scores[gap : gap + 2].mean()), "verbose": False}
        wanted, found = (model.predict(picture, **settings)[0].boxes for model in (reference, engine))
        got = engine.predictor.model(pixels.to(engine.predictor.device)).cpu().numpy()

        errors = [relative_error(got[:, part], want[:, part]) for part in (slice(4), slice(4, None))]
        shares = share_found(wanted, found), share_found(found, wanted)
        print(
            f"RESULT {height}x{width}: raw error {errors[0]:.1e} in boxes and {errors[1]:.1e} in scores; "
            f"{len(found)} boxes for PyTorch's {len(wanted)}, of which {shares[0]:.0%} are found"
        )
        passed &= max(errors) <= TOLERANCES["fp16"] and len(wanted) >= LEAST_BOXES and min(shares) >= LEAST_SHARE
    return passed


def run(name: str, command: list[str], deadline: float) -> bool:
    started = time.monotonic()
    # Python prints every thread's stack on SIGABRT, and so shows where a case hangs.
    limited = ["timeout", "--signal=ABRT", "--kill-after=3", f"{max(deadline - started, 1):.0f}", *command]
    done = subprocess.run(limited, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace")
    marks = ("RESULT", "Minimum Required Tolerance", "Finished engine building", "] [W] ")
    lines = [line for line in done.stdout.splitlines() if done.returncode or any(mark in line for mark in marks)]
    verdict = f"FAILED with status {done.returncode}" if done.returncode else "passed"
    print("\n    ".join([f"{name}: {verdict} in {time.monotonic() - started:.0f} s", *lines]), flush=True)
    return not done.returncode


def check_polygraphy(model: Exported, deadline: float) -> bool:
    export = [sys.executable, __file__, f"--models={model.root}", f"--export={model.workload}"]
    if not model.folder.exists() and not run(f"export {model.workload}", export, deadline):
        return False
    cases = [(f"polygraphy {model.workload} {p}", POLYGRAPHY + polygraphy_arguments(model, p)) for p in PRECISIONS]
    with ThreadPoolExecutor() as pool:
        futures = [pool.submit(run, name, command, deadline) for name, command in cases]
    return all(future.result() for future in futures)


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", type=Path, help="a folder that keeps the exports; by default a temporary one")
    parser.add_argument("--seconds", type=float, default=110, help="after which the cases that still run are ended")
    parser.add_argument("--tune", action="store_true", help="tune all four of Ultralytics' engines, not just half")
    parser.add_argument("--export", choices=PROFILES, help="only export this model")
    parser.add_argument("--ultralytics", choices=EXPORTS, help="only this case, in a process that has `tensorrt`")
    args = parser.parse_args()
    deadline = time.monotonic() + args.seconds
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(YOLO_OFFLINE="true", YOLO_AUTOINSTALL="false", YOLO_CONFIG_DIR=folder)
        os.environ.update(PYTHONUNBUFFERED="1", PYTHONFAULTHANDLER="1", OMP_NUM_THREADS="2")
        if args.ultralytics:
            return check_ultralytics(args.ultralytics, Path(folder))
        if args.export:
            from export import export

            export(Exported(args.models, args.export, "legacy"))
            return True
        installed = {package.name.lower(): package.version for package in metadata.distributions()}
        for name, version in PINS.items():
            print(f"{name} {installed.get(name, 'is missing')}; this is written for {version}", flush=True)
        models = [Exported(args.models or Path(folder), workload, "legacy") for workload in PROFILES]
        with ThreadPoolExecutor(len(models) + len(EXPORTS)) as pool:
            cases = [pool.submit(check_polygraphy, model, deadline) for model in models]
            for case in EXPORTS:
                level = 3 if args.tune or case == "half" else 0
                command = ["env", f"KILN_TENSORRT_LEVEL={level}", *ALIASED, __file__, f"--ultralytics={case}"]
                cases.append(pool.submit(run, f"ultralytics {case}", command, deadline))
        passed = all(case.result() for case in cases)
    print("All passed" if passed else "Some FAILED")
    return passed


if __name__ == "__main__":
    sys.exit(not main())
