#!/usr/bin/env python3
"""Measure a trained ResNet-50 in the software model of DLA, on the crops of real photos that quantized.py uses."""

import argparse
import json
import logging
from pathlib import Path
from typing import Any

import numpy as np

import tensorkiln
from exported import relative_error
from quantized import CONFIDENT, crops, our_run, their_model, their_run
from table import print_table
from trained import exported_folder


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--target", choices=["cuda", "cpu"], default="cpu")
    parser.add_argument("--exports", type=Path, default=Path("build/trained"), metavar="DIR")
    args = parser.parse_args()
    logging.getLogger().setLevel(logging.ERROR)
    folder, samples = exported_folder("resnet50", args.exports), list(crops(66, seed=1))
    model = folder / "model.onnx"
    exact = their_run(model)
    tests = [(crop, exact(crop)[0]) for crop in crops(220, seed=2)]
    tests = [(crop, logits) for crop, logits in tests if 1 / np.exp(logits - logits.max()).sum() >= CONFIDENT]
    want = np.array([logits for _, logits in tests])
    calibrator = tensorkiln.calibrator(model, target=args.target)
    for sample in samples:
        calibrator.add(sample)
    builds: dict[str, dict[str, Any]] = {
        "FP16": {"model": model},
        "INT8, calibrated": {"model": model, "quantize": "int8", "calibration": calibrator.calibration()},
        "INT8, from ONNX Runtime's Q/DQ": {"model": their_model(folder, samples, "Percentile", symmetric=False)},
    }
    rows = []
    for name, options in builds.items():
        engine = tensorkiln.build(target=args.target, dla="orin", precision="fp16", **options)
        layers = [layer["precision"] for layer in json.loads(engine.describe("json"))["dla"]["layers"]]
        got = np.concatenate([our_run(engine)(crop) for crop, _ in tests])
        accuracy = {"kept": np.mean(got.argmax(1) == want.argmax(1)), "error": relative_error(got, want)}
        rows.append({"engine": name, "int8": layers.count("int8"), "fp16": layers.count("fp16"), **accuracy})
    print(f"fp32 is confident on {len(tests)} crops")
    print_table({"engine": "", "int8": "", "fp16": "", "kept": ".1%", "error": ".3f"}, rows)


if __name__ == "__main__":
    main()
