"""What the tests of DLA share."""

import json

import onnx

import tensorkiln
from support import parse_unnamed


def model(shape, body, outputs="y", opset=17, dtype="float", **weights):
    """The input is x. Nodes go by their first output, and outputs have the types that ONNX infers."""
    ports = ", ".join(f"{dtype}[?] {name}" for name in outputs.split())
    made = parse_unnamed(opset, f"({dtype}{list(shape)} x) => ({ports}) {{ {body} }}".replace("'", ""), **weights)
    for port in made.graph.output:
        port.ClearField("type")
    return onnx.shape_inference.infer_shapes(made)


def rounded(source, result, scale, zero="zero"):
    """The text of a Q/DQ pair."""
    return (
        f"{result}_q = QuantizeLinear({source}, {scale}, {zero}) "
        f"{result} = DequantizeLinear({result}_q, {scale}, {zero}) "
    )


def build(made, target="cpu", **options):
    return tensorkiln.build(made, target=target, **{"dla": "orin"} | options)


def plan(engine):
    return json.loads(engine.describe("json"))["dla"]


def placement(engine):
    """For each layer, its precision on DLA or "gpu"."""
    return {layer["name"]: layer["precision"] or "gpu" for layer in plan(engine)["layers"]}


def exported(engine, folder):
    engine.export_dla(folder)
    written = onnx.load(folder / "model_noqdq.onnx")
    onnx.checker.check_model(written, full_check=True)
    return written
