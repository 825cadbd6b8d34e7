#!/usr/bin/env python3
"""Make a FLUX of full depth by repeating flux_block's blocks, then time building it, and run it.

The 19 double and 38 single blocks each get weights of their own in the file: 24 GB in bfloat16. The engine file is as
large again. The result is checked only for being finite.
"""

import argparse
import subprocess
import sys
import time
from pathlib import Path
from typing import Any, BinaryIO

import ml_dtypes
import numpy as np
import onnx
from onnx import helper, numpy_helper

import tensorkiln

DOUBLE, SINGLE = "/model/transformer_blocks.0/", "/model/single_transformer_blocks.{}/"
LARGE = 4096


def repeat(graph: Any, prefix: str, streams: dict[str, str], copies: int) -> None:
    """Puts copies of a block after it. `streams` leads from each input of the block to the output that continues it."""
    nodes = [node for node in graph.node if node.name.startswith(prefix)]
    others = [node for node in graph.node if not node.name.startswith(prefix)]
    read = {name for node in nodes for name in node.input}
    weights = [weight for weight in graph.initializer if weight.name in read]
    own = {name for node in nodes for name in node.output} | {weight.name for weight in weights}
    tag = prefix.strip("/").split("/")[-1]
    latest = dict(streams)
    for copy in range(1, copies + 1):
        names = {name: f"{name}@{tag}.{copy}" for name in own} | latest
        for node in nodes:
            twin = graph.node.add()
            twin.CopyFrom(node)
            twin.name = f"{node.name}@{copy}"
            twin.input[:] = [names.get(name, name) for name in node.input]
            twin.output[:] = [names[name] for name in node.output]
        for weight in weights:
            twin = graph.initializer.add()
            twin.CopyFrom(weight)
            twin.name = names[weight.name]
        latest = {source: names[result] for source, result in streams.items()}
    ends = {result: latest[source] for source, result in streams.items()}
    for node in others:
        node.input[:] = [ends.get(name, name) for name in node.input]


def deepen(graph: Any, double_blocks: int, single_blocks: int) -> None:
    inputs = {node.name: list(node.input) for node in graph.node}
    embedded = [inputs[f"{DOUBLE}{norm}/norm/LayerNormalization"][0] for norm in ("norm1_context", "norm1")]
    first, second = (inputs[SINGLE.format(block) + "Concat"] for block in (0, 1))
    repeat(graph, SINGLE.format(0), dict(zip(first, second, strict=True)), single_blocks - 2)
    repeat(graph, DOUBLE, dict(zip(embedded, first, strict=True)), double_blocks - 1)


def write_weights(graph: Any, source_folder: Path, file: BinaryIO, location: str) -> None:
    """Each large weight is stored in bfloat16, behind a cast."""
    narrowed: dict[str, bytes] = {}
    for weight in graph.initializer:
        if weight.data_location != onnx.TensorProto.EXTERNAL:
            continue
        key = str(weight.external_data)
        if np.prod(weight.dims) <= LARGE:
            weight.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(weight, str(source_folder)), weight.name))
            continue
        if key not in narrowed:
            narrowed[key] = numpy_helper.to_array(weight, str(source_folder)).astype(ml_dtypes.bfloat16).tobytes()
        name = weight.name
        weight.CopyFrom(onnx.TensorProto(name=f"{name}.bf16", dims=weight.dims, data_type=onnx.TensorProto.BFLOAT16))
        weight.data_location = onnx.TensorProto.EXTERNAL
        for field, value in {"location": location, "offset": file.tell(), "length": len(narrowed[key])}.items():
            weight.external_data.add(key=field, value=str(value))
        file.write(narrowed[key])
        graph.node.append(helper.make_node("Cast", [weight.name], [name], to=onnx.TensorProto.FLOAT))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", type=Path, help="flux_block, from the legacy exporter")
    parser.add_argument("folder", type=Path, help="receives the model and the engine")
    parser.add_argument("--blocks", type=int, nargs=2, default=(19, 38), metavar=("DOUBLE", "SINGLE"))
    parser.add_argument("--tokens", type=int, default=4096)
    parser.add_argument("--kiln", default="build/kiln")
    args = parser.parse_args()
    args.folder.mkdir(parents=True, exist_ok=True)
    model = onnx.load(args.model, load_external_data=False)
    for tensor in (attribute.t for node in model.graph.node for attribute in node.attribute):
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor, str(args.model.parent))))
    deepen(model.graph, *args.blocks)
    with (args.folder / "weights").open("wb") as file:
        write_weights(model.graph, args.model.parent, file, "weights")
        print(f"{len(model.graph.node)} nodes, {file.tell() / 1e9:.1f} GB of weights", flush=True)
    (args.folder / "model.onnx").write_bytes(model.SerializeToString())

    flags = ["--bf16", "--dim=batch=1", f"--dim=image_tokens={args.tokens}"]
    subprocess.run(
        [args.kiln, "build", args.folder / "model.onnx", "-o", args.folder / "engine.kiln", *flags], check=True
    )
    start = time.monotonic()
    engine = tensorkiln.load(args.folder / "engine.kiln")
    print(f"Loaded in {time.monotonic() - start:.1f} s", flush=True)
    sizes, random = {"batch": 1, "image_tokens": args.tokens}, np.random.default_rng(0)
    inputs = {
        port.name: random.random([sizes.get(d.dim_param, d.dim_value) for d in port.type.tensor_type.shape.dim], "f4")
        for port in model.graph.input
    }
    finite = all(np.isfinite(output).all() for output in engine.run(inputs).values())
    milliseconds = np.median(engine.context().time(inputs, count=5))
    print(f"A run takes {milliseconds:.1f} ms, and its result is {'finite' if finite else 'NOT finite'}")
    return not finite


if __name__ == "__main__":
    sys.exit(main())
