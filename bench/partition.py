"""Splits a model by seeded random allow lists, runs the parts in order, and compares them with the whole.

Regions run in TensorKiln and the other parts in ONNX Runtime. Even seeds allow operator types, odd ones nodes.
"""

import argparse
import random
import sys
from pathlib import Path
from typing import Any

import numpy as np
import onnx

import tensorkiln
from peers import onnxruntime

Tensors = dict[str, Any]


def run_in_host(model: bytes, inputs: Tensors) -> Tensors:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
    return dict(zip((port.name for port in session.get_outputs()), session.run(None, inputs), strict=True))


def run_parts(partition: tensorkiln.Partition, inputs: Tensors) -> Tensors:
    known = dict(inputs)
    for part in partition.parts:
        model, given = part.serialize(), {name: known[name] for name in part.inputs}
        onnx.checker.check_model(model)
        known |= tensorkiln.build(model, target="cpu").run(given) if part.is_region else run_in_host(model, given)
    return known


def in_order_of_place(outputs: Tensors) -> Tensors:
    """Rounding can swap two of D-FINE's queries whose scores nearly tie. The same ones must still be chosen."""
    if "topk_indices" not in outputs:
        return outputs
    order = np.argsort(outputs["topk_indices"])
    images = np.arange(len(order))[:, None]
    return outputs | {name: outputs[name][images, order] for name in ("topk_indices", "logits", "boxes")}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("inputs", type=Path, help="a folder with NAME.npy for each input")
    parser.add_argument("--seeds", type=int, default=50)
    parser.add_argument("--tolerance", type=float, default=1e-3, help="relative L2 error")
    arguments = parser.parse_args()
    model = onnx.load(arguments.model)
    inputs = {file.stem: np.load(file) for file in arguments.inputs.glob("*.npy")}
    whole = in_order_of_place(tensorkiln.build(model, target="cpu").run(inputs))
    passed = True
    for seed in range(arguments.seeds):
        rng = random.Random(seed)
        share, min_size = rng.uniform(0.5, 0.98), rng.choice([1, 1, 3, 10])
        names = sorted({node.name if seed % 2 else node.op_type for node in model.graph.node})
        partition = tensorkiln.partition(model, allow=[n for n in names if rng.random() < share], min_size=min_size)
        got = in_order_of_place(run_parts(partition, inputs))
        error = max(np.linalg.norm(got[name] - want) / np.linalg.norm(want) for name, want in whole.items())
        passed &= bool(error <= arguments.tolerance)
        print(f"seed {seed}: {len(partition.regions)} regions, {len(partition.left_out)} left out, error {error:.1e}")
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
