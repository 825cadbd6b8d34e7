"""From a segment, or a single op, to a network."""

from collections.abc import Sequence
from typing import Any

from .._errors import Error
from .._network import Network
from .._writer import Writer, require
from ._graph import Graph, operands, source
from ._operators import RULES, dtype_of, sizes_of


class Translator(Writer):
    """A network's inputs and outputs have the names of the graph's tensors."""

    def __init__(self, graph: Graph, inputs: Sequence[Any]) -> None:
        super().__init__()
        self._graph = graph
        self._written = {x.name: self.network.add_input(x.name, dtype_of(x), sizes_of(x)) for x in inputs}

    def static(self, tensor: Any) -> Any:
        """The values of an operand that must be a constant, as Python numbers."""
        name = source(tensor).name
        require(name in self._graph.constants, f"its operand {name!r} is not a constant")
        return self._graph.constants[name].numpy().tolist()

    def op(self, op: Any) -> list[str]:
        result = RULES[op.type](self, op, *map(self._tensor, operands(op)))
        results = [result] if isinstance(result, str) else result
        self._written.update(zip((tensor.name for tensor in op.outputs), results, strict=False))
        return results

    def finish(self, outputs: Sequence[Any]) -> Network:
        for tensor in outputs:
            self.output(self._written[tensor.name], tensor.name)
        return self.network

    def _tensor(self, tensor: Any) -> str:
        if tensor.name not in self._written:
            self._written[tensor.name] = self.constant(self._graph.constants[tensor.name], dtype_of(tensor))
        return self._written[tensor.name]


def why_not(graph: Graph, op: Any) -> str | None:
    """The reason to leave an op to TensorFlow, if there is one."""
    try:
        require(op.type in RULES, f"there is no translation of {op.type}")
        inputs = {x.name: x for x in operands(op) if x.name not in graph.constants}
        translator = Translator(graph, list(inputs.values()))
        results = translator.op(op)
        require(not any(x.consumers() for x in op.outputs[len(results) :]), "its outputs for training are used")
        for tensor, x in zip(op.outputs, results, strict=False):
            translator.check(x, dtype_of(tensor), sizes_of(tensor))
    except Error as error:
        return str(error)
    return None
