"""Sequences and optionals as a model's inputs and outputs, for `tensorkiln.backend`.

An engine takes and gives tensors only. So a copy of the model gets nodes that pack tensors into each such input and
unpack each such output, once a probing run has told which outputs are present and how long they are.
"""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import onnx
from onnx import helper

from ._engine import Engine
from ._errors import Error

Build = Callable[[onnx.ModelProto], Engine]


def _kind(declared: onnx.TypeProto) -> str | None:
    kind = declared.WhichOneof("value")
    return kind if kind in ("sequence_type", "optional_type") else None


def are_used(model: onnx.ModelProto) -> bool:
    return any(_kind(port.type) for port in (*model.graph.input, *model.graph.output))


def tensor_port(name: str, value: Any) -> onnx.ValueInfoProto:
    array = np.asarray(value)
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)


class _Flattened:
    """A copy of a model, whose inputs are tensors, and from which any tensor can be fetched."""

    def __init__(self, model: onnx.ModelProto, inputs: Mapping[str, Any], build: Build) -> None:
        self.model, self.build = onnx.ModelProto(), build
        self.model.CopyFrom(model)
        self.graph = self.model.graph
        self.feeds = dict(inputs)
        if not any(opset.domain in ("", "ai.onnx") for opset in model.opset_import):
            self.model.opset_import.append(helper.make_opsetid("", 18))
        self.graph.ClearField("input")
        self.graph.ClearField("node")
        for port in model.graph.input:
            if not _kind(port.type):
                self.graph.input.append(port)
            elif port.name not in inputs:
                raise Error(
                    f"input {port.name!r} is missing; give a list for a sequence, or None for an empty optional"
                )
            else:
                self.pack(port.name, port.type, self.feeds.pop(port.name))
        self.graph.node.extend(model.graph.node)

    def add(self, op_type: str, inputs: list[str], output: str, **attributes: Any) -> str:
        self.graph.node.append(helper.make_node(op_type, inputs, [output], **attributes))
        return output

    def pack(self, name: str, declared: onnx.TypeProto, value: Any) -> str:
        if _kind(declared) == "optional_type":
            element = declared.optional_type.elem_type
            if value is None:
                return self.add("Optional", [], name, type=element)
            return self.add("Optional", [self.pack(f"{name}#element", element, value)], name)
        if _kind(declared) == "sequence_type":
            element = declared.sequence_type.elem_type
            if len(value) == 0:
                return self.add("SequenceEmpty", [], name, dtype=element.tensor_type.elem_type)
            items = [self.pack(f"{name}#{index}", element, item) for index, item in enumerate(value)]
            return self.add("SequenceConstruct", items, name)
        self.graph.input.append(tensor_port(name, value))
        self.feeds[name] = value
        return name

    def fetch(self, names: list[str]) -> dict[str, Any]:
        self.graph.ClearField("output")
        self.graph.output.extend(map(helper.make_empty_tensor_value_info, names))
        return self.build(self.model).run(self.feeds)

    def probe(self, op_type: str, name: str) -> int:
        probed = self.add(op_type, [name], f"{name}#{op_type}")
        return int(self.fetch([probed])[probed])

    def unpack(self, name: str, declared: onnx.TypeProto) -> str | list[str] | None:
        """The names of the tensors that make up an output."""
        if _kind(declared) == "optional_type":
            if not self.probe("OptionalHasElement", name):
                return None
            element = self.add("OptionalGetElement", [name], f"{name}#OptionalGetElement")
            return self.unpack(element, declared.optional_type.elem_type)
        if _kind(declared) == "sequence_type":
            return [self.item(name, index) for index in range(self.probe("SequenceLength", name))]
        return name

    def item(self, name: str, index: int) -> str:
        position = helper.make_tensor(f"{name}#position{index}", onnx.TensorProto.INT64, [], [index])
        self.graph.initializer.append(position)
        return self.add("SequenceAt", [name, position.name], f"{name}#item{index}")


def run(model: onnx.ModelProto, inputs: Mapping[str, Any], build: Build) -> dict[str, Any]:
    """A sequence is a list of arrays, and an empty optional is None."""
    flattened = _Flattened(model, inputs, build)
    parts = {port.name: flattened.unpack(port.name, port.type) for port in model.graph.output}
    names = [name for part in parts.values() for name in ([part] if isinstance(part, str) else part or [])]
    tensors = flattened.fetch(names) if names else {}
    return {
        output: [tensors[name] for name in part] if isinstance(part, list) else part and tensors[part]
        for output, part in parts.items()
    }
