"""A frozen TensorFlow graph, seen without its identities, control edges and arithmetic on constants."""

import functools
import itertools
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import tensorflow as tf
from tensorflow.python.eager import context
from tensorflow.python.eager.execute import execute
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

from .._errors import Error

Tensors = dict[str, Any]  # by a tensor's name in the graph

_FORWARDING = {"Identity", "IdentityN", "PreventGradient", "Snapshot", "StopGradient"}
_XLA_MARKS = ("_XlaMustCompile", "_noinline")


def _nodes(definition: tf.compat.v1.GraphDef) -> list[Any]:
    return [*definition.node, *(node for body in definition.library.function for node in body.node_def)]


def _rename_functions(definition: tf.compat.v1.GraphDef) -> None:
    """A process has one table of functions, where these names may stand for other code."""
    suffix = f"_{uuid.uuid4().hex}"
    signatures = [body.signature for body in definition.library.function]
    renamed = {signature.name: signature.name + suffix for signature in signatures}
    for node in _nodes(definition):
        node.op = renamed.get(node.op, node.op)
        for value in node.attr.values():
            signatures += [value.func] if value.HasField("func") else value.list.func
    for named in signatures:
        named.name = renamed.get(named.name, named.name)


def import_function(definition: tf.compat.v1.GraphDef, inputs: Sequence[str], outputs: Sequence[str]) -> Any:
    _rename_functions(definition)
    whole = tf.compat.v1.wrap_function(lambda: tf.graph_util.import_graph_def(definition, name=""), [])
    return whole.prune(*([whole.graph.get_tensor_by_name(name) for name in names] for names in (inputs, outputs)))


def freeze(function: Any) -> Any:
    """Makes variables constants and inlines calls, even those marked for XLA, as Keras's grouped convolutions are."""
    inline = functools.partial(convert_variables_to_constants_v2, lower_control_flow=False, aggressive_inlining=True)
    try:
        frozen = inline(function)
    except (ValueError, tf.errors.OpError) as error:
        raise Error(f"the function cannot be frozen; convert one that only reads its variables: {error}") from error
    definition = frozen.graph.as_graph_def()
    nodes = _nodes(definition)
    marked = any(_XLA_MARKS[0] in node.attr and node.attr[_XLA_MARKS[0]].b for node in definition.node)
    if not marked or any(node.op.startswith("Xla") for node in nodes):
        return frozen
    for item, mark in itertools.product((*nodes, *definition.library.function), _XLA_MARKS):
        item.attr.pop(mark, None)
    return inline(import_function(definition, names(frozen.inputs), names(frozen.outputs)))


def names(tensors: Iterable[Any]) -> list[str]:
    return [tensor.name for tensor in tensors]


def source(tensor: Any) -> Any:
    while tensor.op.type in _FORWARDING:
        tensor = tensor.op.inputs[tensor.value_index]
    return tensor


def operands(op: Any) -> list[Any]:
    return [source(tensor) for tensor in op.inputs]


def _is_grouped(op: Any) -> bool:
    if op.type != "Conv2D":
        return False
    image, filters = (x.shape.with_rank(4) for x in op.inputs)
    return bool(image[op.get_attr("data_format").index(b"C")] != filters[2])


def _unfusable(tensor: Any) -> Any:
    """Without oneDNN, TensorFlow fuses a grouped convolution with its bias into a kernel that refuses groups."""
    attributes = {"_grappler_do_not_remove": tf.compat.v1.AttrValue(b=True)}
    return tensor.graph.create_op("Identity", [tensor], [tensor.dtype], attrs=attributes).outputs[0]


class Graph:
    """A frozen function, whose inputs and outputs are flat.

    Attributes:
        ops: Those that compute from the inputs or have effects, by name, in an order in which they can run.
        constants: The values of the other tensors that they read.
    """

    def __init__(self, function: Any) -> None:
        self.function = function
        self.outputs = [source(tensor) for tensor in function.outputs]
        self.ops: dict[str, Any] = {}
        varying = {tensor.op.name for tensor in function.inputs}
        for op in function.graph.get_operations():
            if op.type in ("Merge", "Switch"):
                raise Error(f"node {op.name!r} is TensorFlow 1's control flow; export the model with TensorFlow 2")
            if op.type in _FORWARDING or op.type in ("NoOp", "Placeholder"):
                continue
            opaque = any(tensor.dtype in (tf.resource, tf.variant) for tensor in op.outputs)
            opaque |= any("func" in attr.type for attr in op.op_def.attr)
            if opaque or op.op_def.is_stateful or any(tensor.op.name in varying for tensor in operands(op)):
                varying.add(op.name)
                self.ops[op.name] = op
        read = itertools.chain(self.outputs, *map(operands, self.ops.values()))
        fixed = {tensor.name: tensor for tensor in read if tensor.op.name not in varying}
        self.constants: Tensors = {}
        for tensor in fixed.values():
            self._fold(tensor)
        self.constants = {name: self.constants[name] for name in fixed}

    def _fold(self, tensor: Any) -> Any:
        """Op by op and eagerly: as a function, the weights would go through TensorFlow's optimizer, which is slow."""
        if tensor.name not in self.constants:
            op = tensor.op
            if op.type == "Const":
                results = [tf.constant(tf.make_ndarray(op.get_attr("value")), tensor.dtype)]
            else:
                inputs = [self._fold(operand) for operand in operands(op)]
                attributes = tuple(x for attr in op.op_def.attr for x in (attr.name, op.get_attr(attr.name)))
                results = execute(op.type.encode(), len(op.outputs), inputs, attributes, context.context())
            self.constants.update(zip(names(op.outputs), results, strict=True))
        return self.constants[tensor.name]

    def edges(self) -> Iterator[tuple[str, str]]:
        """Data flows along them, except that a chain through the ops with effects keeps those in order."""
        for name, op in self.ops.items():
            yield from ((tensor.op.name, name) for tensor in operands(op) if tensor.op.name in self.ops)
        yield from itertools.pairwise(name for name, op in self.ops.items() if op.op_def.is_stateful)

    def boundary(self, nodes: Sequence[str]) -> tuple[list[Any], list[Any]]:
        """The tensors that enter the nodes, but for constants, and those that leave them."""
        inside = set(nodes)
        read = (tensor for name in nodes for tensor in operands(self.ops[name]))
        inputs = {x.name: x for x in read if x.op.name not in inside and x.name not in self.constants}
        outside = (operands(op) for name, op in self.ops.items() if name not in inside)
        outputs = {x.name: x for x in itertools.chain(self.outputs, *outside) if x.op.name in inside}
        return list(inputs.values()), list(outputs.values())

    def import_library(self) -> None:
        """Lets ops that call functions, such as loops, be replayed in the graph that is being traced."""
        tf.graph_util.import_graph_def(tf.compat.v1.GraphDef(library=self.function.graph.as_graph_def().library))

    def replay(self, nodes: Iterable[str], known: Mapping[str, Any]) -> Tensors:
        """Adds copies of the nodes to the graph that is being traced, and gives their results."""
        made: Tensors = {}
        for op in (self.ops[name] for name in nodes):
            inputs = [made[x] if x in made else known[x] for x in names(operands(op))]
            attributes = {key: value for key, value in op.node_def.attr.items() if not key.startswith("_")}
            dtypes = [tensor.dtype for tensor in op.outputs]
            copy = tf.compat.v1.get_default_graph().create_op(op.type, inputs, dtypes, name=op.name, attrs=attributes)
            for original, tensor in zip(op.outputs, copy.outputs, strict=True):
                tensor.set_shape(original.shape)
                made[original.name] = _unfusable(tensor) if _is_grouped(op) else tensor
        return made
