#!/usr/bin/env python3
"""Measure how CPU time and peak memory grow with the number of nodes, for graphs of several forms.

Each model is built and saved. Then its engine is loaded and run once, or for a GPU, described. Tensors are tiny, so
that only the graph's size counts. Each figure is the least of three runs, as a busy machine only adds to it. The exit
status is 1 if anything grows at more than twice the rate of the graph.
"""

import argparse
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from onnx import GraphProto, ModelProto, TensorProto, helper, numpy_helper

MOST_EXCESS = 2
RUNS = 3


class Graph:
    def __init__(self, *shape: int | str) -> None:
        self.model = helper.make_model(
            GraphProto(name="main"), ir_version=8, opset_imports=[helper.make_opsetid("", 17)]
        )
        self.proto, self.random = self.model.graph, np.random.default_rng(0)
        self.input("x", *shape)

    def input(self, name: str, *shape: int | str) -> str:
        self.proto.input.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, shape))
        return name

    def node(self, op_type: str, *inputs: str, domain: str = "", **attributes: Any) -> str:
        name = f"n{len(self.proto.node)}"
        node = self.proto.node.add(op_type=op_type, domain=domain, input=inputs, output=[name])
        node.attribute.extend(helper.make_attribute(*each) for each in attributes.items())
        return name

    def constant(self, array: np.ndarray) -> str:
        name = f"w{len(self.proto.initializer)}"
        self.proto.initializer.append(numpy_helper.from_array(array, name))
        return name

    def weight(self, *shape: int) -> str:
        return self.constant(self.random.uniform(-0.2, 0.2, shape).astype(np.float32))

    def finish(self, *outputs: str) -> ModelProto:
        for name in outputs:
            self.proto.output.add(name=name)
        return self.model


def _maps(g: Graph, x: str, count: int) -> str:
    for i in range(count):
        x = g.node(("Tanh", "Neg", "Sigmoid", "Sin")[i % 4], x)
    return x


def chain(nodes: int) -> ModelProto:
    g = Graph(1, 8)
    return g.finish(_maps(g, "x", nodes))


def side_chain(nodes: int) -> ModelProto:
    """The chain ends in the epilogue of a product that comes before it."""
    g = Graph(1, 8)
    product = g.node("MatMul", "x", g.weight(8, 8))
    return g.finish(g.node("Add", product, _maps(g, "x", nodes)))


def fan_out(nodes: int) -> ModelProto:
    g = Graph(1, 8)
    x = g.node("Tanh", "x")
    parts = [g.node("Relu", g.node("Add", x, g.weight(8))) for _ in range(nodes // 2)]
    return g.finish(g.node("Softmax", g.node("Concat", *parts, axis=1)))


def fan_in(nodes: int) -> ModelProto:
    """Every branch is alive until the last one is done."""
    g = Graph(1, 8)
    parts = [g.node("MatMul", "x", g.weight(8, 8)) for _ in range(nodes // 3)]
    x = "x"
    for part in reversed(parts):
        x = g.node("Softmax", g.node("Add", x, part))
    return g.finish(x)


def residual(nodes: int) -> ModelProto:
    g, x = Graph(1, 4, 4, 4), "x"
    for _ in range(nodes // 5):
        y = g.node("Relu", g.node("Conv", x, g.weight(4, 4, 3, 3), g.weight(4), pads=[1] * 4))
        x = g.node("Tanh", g.node("Add", x, g.node("Conv", y, g.weight(4, 4, 1, 1), g.weight(4))))
    return g.finish(x)


def quantized(nodes: int) -> ModelProto:
    g, x = Graph(1, 16, 4, 4), "x"
    zero = g.constant(np.array(0, np.int8))
    for _ in range(nodes // 5):
        scale = g.constant(np.array(g.random.uniform(0.01, 0.02), np.float32))
        weight = g.node("DequantizeLinear", g.constant(g.random.integers(-9, 9, (16, 16, 1, 1), np.int8)), scale)
        x = g.node("DequantizeLinear", g.node("QuantizeLinear", x, scale, zero), scale, zero)
        x = g.node("Relu", g.node("Conv", x, weight))
    return g.finish(x)


def transformer(nodes: int) -> ModelProto:
    """With a dynamic axis."""
    g, x = Graph(1, "tokens", 8), "x"
    heads, merged = g.constant(np.array([1, -1, 2, 4])), g.constant(np.array([1, -1, 8]))
    for _ in range(nodes // 17):
        y = g.node("LayerNormalization", x, g.weight(8), g.weight(8))
        q, k, v = (
            g.node("Transpose", g.node("Reshape", g.node("MatMul", y, g.weight(8, 8)), heads), perm=order)
            for order in ([0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3])
        )
        y = g.node("MatMul", g.node("Softmax", g.node("MatMul", q, k)), v)
        y = g.node("Reshape", g.node("Transpose", y, perm=[0, 2, 1, 3]), merged)
        x = g.node("Add", x, g.node("MatMul", y, g.weight(8, 8)))
    return g.finish(x)


def outputs(nodes: int) -> ModelProto:
    g = Graph(1, 8)
    return g.finish(*(g.node("Relu", g.node("Add", "x", g.weight(8))) for _ in range(nodes // 2)))


def inputs(nodes: int) -> ModelProto:
    g, x = Graph(1, 8), "x"
    for i in range(nodes // 2):
        x = g.node("Tanh", g.node("Add", x, g.input(f"x{i}", 1, 8)))
    return g.finish(x)


def functions(nodes: int) -> ModelProto:
    """Each call is of a function of its own, as when every module of a model is exported as one."""
    g, x = Graph(1, 8), "x"
    g.model.opset_import.add(domain="local", version=1)
    body = [helper.make_node("Softmax", ["a"], ["b"]), helper.make_node("Sin", ["b"], ["c"])]
    for i in range(nodes // 3):
        g.model.functions.append(helper.make_function("local", f"f{i}", ["a"], ["c"], body, g.model.opset_import[:1]))
        x = g.node(f"f{i}", x, domain="local")
    return g.finish(x)


def branches(nodes: int) -> ModelProto:
    g, x = Graph(1, 8), "x"
    positive = g.node("Greater", g.node("ReduceSum", x, keepdims=0), g.weight())
    for _ in range(nodes // 4):
        bodies = {
            key: GraphProto(name=key, node=[helper.make_node(op_type, [x], ["y"])], output=[{"name": "y"}])
            for key, op_type in (("then_branch", "Sin"), ("else_branch", "Cos"))
        }
        x = g.node("Tanh", g.node("If", positive, **bodies))
    return g.finish(x)


def joins(nodes: int) -> ModelProto:
    """A result that grows by one part at a time, as in an unrolled loop."""
    g, x = Graph(1, 1), "x"
    for _ in range(nodes // 2):
        x = g.node("Concat", x, g.node("Add", "x", g.weight(1)), axis=1)
    return g.finish(x)


def counts(nodes: int) -> ModelProto:
    """Every fourth node has a data-dependent size. Their cost is quadratic, and their number is limited."""
    g, x = Graph(1, 8), "x"
    for _ in range(nodes // 4):
        x = g.node("Add", x, g.node("ReduceSum", g.node("Cast", g.node("NonZero", x), to=TensorProto.FLOAT)))
    return g.finish(x)


LINEAR = [chain, side_chain, fan_out, fan_in, residual, quantized, transformer]
LINEAR += [outputs, inputs, functions, branches, joins]
FORMS: dict[str, Callable[[int], ModelProto]] = {form.__name__: form for form in (*LINEAR, counts)}


def measure_once(*command: str | Path) -> tuple[float, float]:
    """CPU seconds and peak MiB. GNU time forks the command, which would otherwise inherit this process's peak."""
    with tempfile.NamedTemporaryFile("r") as report:
        timed = ["/usr/bin/time", "-o", report.name, "-f", "%U %S %M", *command]
        done = subprocess.run(timed, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
        if done.returncode:
            sys.exit(f"{' '.join(map(str, command))} failed:\n{done.stderr}")
        user, system, kibibytes = map(float, report.read().split())
    return user + system, kibibytes / 1024


def measure(*command: str | Path) -> tuple[float, float]:
    seconds, mebibytes = zip(*(measure_once(*command) for _ in range(RUNS)), strict=True)
    return min(seconds), min(mebibytes)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("forms", nargs="*", help=f"of {', '.join(FORMS)}; by default all but counts")
    parser.add_argument("--nodes", type=int, nargs=2, default=[20_000, 200_000], metavar=("FEW", "MANY"))
    parser.add_argument("--kiln", type=Path, default=Path(__file__).parents[1] / "build" / "kiln")
    parser.add_argument("--gpu-arch", help="compile for this GPU, such as 90, and do not run")
    given = parser.parse_args()
    few, many = given.nodes
    device = [f"--gpuArch={given.gpu_arch}"] if given.gpu_arch else ["--target=cpu", "--threads=1"]
    use = ["inspect", "--json"] if given.gpu_arch else ["run", "--random"]
    print(f"| Form | Build, CPU s | Build, MiB | Load and {use[0]}, CPU s | Load and {use[0]}, MiB |")
    print("|---|--:|--:|--:|--:|")
    linear = True
    with tempfile.TemporaryDirectory() as folder:
        model, engine = Path(folder, "model.onnx"), Path(folder, "model.kiln")
        for form in given.forms or [form.__name__ for form in LINEAR]:
            found = []
            for nodes in given.nodes:
                model.write_bytes(FORMS[form](nodes).SerializeToString())
                built = measure(given.kiln, "build", model, "-o", engine, *device)
                found.append((*built, *measure(given.kiln, *use, engine, *device)))
            pairs = list(zip(*found, (2, 0, 2, 0), strict=True))
            linear &= all(large * few <= MOST_EXCESS * small * many for small, large, _ in pairs)
            cells = (f"{small:.{digits}f} → {large:.{digits}f}" for small, large, digits in pairs)
            print(f"| {form} | {' | '.join(cells)} |", flush=True)
    return 0 if linear else 1


if __name__ == "__main__":
    sys.exit(main())
