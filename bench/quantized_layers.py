#!/usr/bin/env python3
"""Check a Q/DQ model layer by layer, since end to end one flipped rounding spreads.

Every convolution with a dequantized input must run in 8 bits. Fed the input that ONNX Runtime gives it in float32, and
followed by its SiLU and the next quantization, it must then be within one step of ONNX Runtime's result.
"""

import argparse
import json
import sys
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

import tensorkiln
from exported import Arrays, Exported
from peers import onnxruntime


def run_plainly(model: onnx.ModelProto, inputs: Arrays) -> Arrays:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    return dict(zip((port.name for port in model.graph.output), session.run(None, inputs), strict=True))


def observe(model: onnx.ModelProto, names: list[str], inputs: Arrays) -> Arrays:
    watched = onnx.ModelProto()
    watched.CopyFrom(model)
    del watched.graph.output[:]
    watched.graph.output.extend(helper.make_empty_tensor_value_info(name) for name in dict.fromkeys(names))
    return run_plainly(watched, inputs)


def take_apart(model: onnx.ModelProto, inputs: Arrays) -> tuple[onnx.ModelProto, Arrays]:
    """A model in which each quantized convolution has an input and an output of its own, and those inputs."""
    nodes = list(model.graph.node)
    maker = {name: node for node in nodes for name in node.output}
    reader = {(node.op_type, name): node for node in nodes for name in node.input}
    layers = [node for node in nodes if node.op_type == "Conv" and maker[node.input[0]].op_type == "DequantizeLinear"]
    steps = [maker[layer.input[0]].input[0] for layer in layers]
    gated = [("Sigmoid", layer.output[0]) in reader for layer in layers]
    ends = [
        reader["Mul", y].output[0] if gate else y for (y,), gate in zip((n.output for n in layers), gated, strict=True)
    ]
    seen = observe(model, steps + ends, inputs)

    needed, cut = set(ends), set(steps)
    kept: list[onnx.NodeProto] = []
    for node in reversed(nodes):
        if needed & set(node.output) - cut:
            kept.insert(0, node)
            needed.update(node.input)
    weights = [weight for weight in model.graph.initializer if weight.name in needed]
    weights.append(numpy_helper.from_array(np.array(0, np.int8), "zero"))
    for end in ends:
        following = reader.get(("QuantizeLinear", end))
        scale = following.input[1] if following else f"{end}.scale"
        if not following:
            weights.append(numpy_helper.from_array(np.array(np.abs(seen[end]).max() / 127, np.float32), scale))
        elif scale not in needed:
            kept.insert(0, maker[scale])
            needed.add(scale)
        kept.append(helper.make_node("QuantizeLinear", [end, scale, "zero"], [f"{end}.steps"]))
    feeds = {name: seen[name] for name in steps}
    ports = [helper.make_tensor_value_info(name, onnx.TensorProto.INT8, x.shape) for name, x in feeds.items()]
    outputs = [helper.make_empty_tensor_value_info(f"{end}.steps") for end in ends]
    graph = helper.make_graph(kept, "layers", ports, outputs, weights)
    return helper.make_model(graph, ir_version=model.ir_version, opset_imports=model.opset_import), feeds


def count_in_8_bits(engine: tensorkiln.Engine, names: set[str]) -> int:
    groups: list[dict[str, Any]] = json.loads(engine.describe("json"))["groups"]
    narrow = [
        group for group in groups if group["operation"].startswith("conv") and group["dtype"] in ("int8", "uint8")
    ]
    return len(names & {node for group in narrow for node in group["nodes"]})


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--target", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument(
        "--exports", type=Path, default=Path("build/workloads"), metavar="DIR", help="as run.py fills it"
    )
    args = parser.parse_args()
    exported = Exported(args.exports, "yolov5s_qat", "legacy")
    inputs = exported.inputs(0)
    layers, feeds = take_apart(onnx.load(exported.model), inputs)
    names = {node.name for node in layers.graph.node if node.op_type == "Conv"}
    options: dict[str, Any] = {"target": args.target, "precision": "fp16", "optimization_level": 0}
    whole = tensorkiln.build(exported.model, shapes={name: x.shape for name, x in inputs.items()}, **options)
    apart = tensorkiln.build(layers, **options)
    counts = [count_in_8_bits(engine, names) for engine in (whole, apart)]
    print(f"Of {len(names)} quantized convolutions, {counts[0]} run in 8 bits, and {counts[1]} when taken apart")

    got, want = apart.run(feeds), run_plainly(layers, feeds)
    gaps = np.concatenate([np.abs(got[name].astype(np.int16) - want[name]).ravel() for name in want])
    print(f"The largest difference is {gaps.max()} step, and {np.mean(gaps > 0):.4%} of the numbers differ")
    return int(gaps.max() > 1 or min(counts) < len(names))


if __name__ == "__main__":
    sys.exit(main())
