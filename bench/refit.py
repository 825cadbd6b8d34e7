#!/usr/bin/env python3
"""Time a refit of every weight of a model, from another ONNX file and by name, and compare it with a fresh build.

The new weights are the model's own, each number changed by up to a tenth. A time runs until the first result is there.
The fresh build shares a timing cache with the first, so both have the same kernels, and must agree bit for bit.
"""

import argparse
import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper

import tensorkiln
from exported import Arrays, Exported

REPEATS = 5


def write_changed(source: Path, path: Path) -> Arrays:
    model, random, weights = onnx.load(source), np.random.default_rng(0), {}
    for tensor in model.graph.initializer:
        if tensor.data_type == onnx.TensorProto.FLOAT:
            old = numpy_helper.to_array(tensor)
            weights[tensor.name] = np.asarray(old * random.uniform(0.9, 1.1, old.shape), np.float32)
            tensor.CopyFrom(numpy_helper.from_array(weights[tensor.name], tensor.name))
    onnx.save(model, path)
    return weights


def equal(first: Arrays, second: Arrays) -> bool:
    return all(np.array_equal(first[name], second[name]) for name in first)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, help="as bench/run.py exports it: build/workloads/resnet50.legacy")
    parser.add_argument("--target", default="auto", choices=["auto", "cpu", "cuda"])
    parser.add_argument("--precision", default="fp32", choices=["fp32", "fp16", "bf16"])
    given = parser.parse_args()
    exported = Exported(given.folder.parent, *given.folder.name.rsplit(".", 1))
    inputs, passed = exported.inputs(0), True
    with tempfile.TemporaryDirectory() as folder:
        changed = Path(folder, "changed.onnx")
        weights = write_changed(exported.model, changed)
        options: dict[str, Any] = {"target": given.target, "precision": given.precision, "shapes": exported.shapes()}
        options["timing_cache"] = Path(folder, "timings")
        engine = tensorkiln.build(exported.model, **options)
        sources: dict[str, Path | Arrays] = {"from ONNX": changed, "by name": weights}
        results = {}
        for label, source in sources.items():
            seconds = []
            for _ in range(REPEATS):
                start = time.perf_counter()
                refitted = engine.refit(source)
                outputs = refitted.run(inputs)
                seconds.append(time.perf_counter() - start)
                del refitted
            results[label] = seconds, outputs
        fresh, before = tensorkiln.build(changed, **options).run(inputs), engine.run(inputs)
    for label, (seconds, outputs) in results.items():
        right = equal(outputs, fresh) and not equal(outputs, before)
        passed &= right
        print(
            f"{exported.workload}, {given.precision}, {engine.device_name}, {label}: first {seconds[0]:.3f} s, "
            f"median {statistics.median(seconds):.3f} s; {'equal to' if right else 'NOT'} a fresh build"
        )
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
