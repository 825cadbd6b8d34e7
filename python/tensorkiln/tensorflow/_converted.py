"""A converted function, and its folder on disk."""

import graphlib
import json
import os
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import tensorflow as tf
from google.protobuf import json_format, message  # type: ignore[import-untyped, unused-ignore]
from tensorflow.core.protobuf import struct_pb2
from tensorflow.python.saved_model import nested_structure_coder

from .. import _build, _models
from .._errors import Error
from ._graph import Graph, import_function, names
from ._segment import Segment


class Signature:
    """How arguments map to the graph's inputs, and its outputs to a result.

    Attributes:
        keywords: The name of each input that the caller gives.
        result: The structure of the result, with the number of an output at each leaf.
        resources: The rest of the inputs, such as lookup tables.
    """

    def __init__(
        self, keywords: Sequence[str], result: Any, resources: Sequence[Any] = (), owner: object = None
    ) -> None:
        self.keywords, self.result, self.resources = list(keywords), result, list(resources)
        self._owner = owner  # A resource dies with the model that made it.

    def bind(self, graph: Graph, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> list[Any]:
        given = tf.nest.flatten(list(arguments))
        rest = self.keywords[len(given) :]
        if len(given) > len(self.keywords) or set(keywords) != set(rest):
            raise Error(f"the inputs are {self.keywords}, not {len(given)} by place and {list(keywords)} by name")
        tensors = []
        for name, value, port in zip(
            self.keywords, given + [keywords[k] for k in rest], graph.function.inputs, strict=False
        ):
            try:
                tensor = tf.convert_to_tensor(value, dtype_hint=port.dtype)
            except (TypeError, ValueError) as error:
                raise Error(f"input {name!r} is a {type(value).__name__}; give a tensor or an array") from error
            if tensor.dtype != port.dtype or not port.shape.is_compatible_with(tensor.shape):
                wanted, got = (f"{x.dtype.name} {x.shape}" for x in (port, tensor))
                raise Error(f"input {name!r} is {got}, but the function was traced for {wanted}; give that")
            tensors.append(tensor)
        return tensors


class Converted:
    """What `convert` gives. Call it as the original, eagerly or inside a `tf.function`. It prints as a summary.

    Attributes:
        segments: What runs in engines, in an order in which it can.
        left_out: By op name, why it stays with TensorFlow.
    """

    def __init__(self, graph: Graph, signature: Signature, segments: list[Segment], left_out: dict[str, str]) -> None:
        self.segments, self.left_out = segments, left_out
        self._graph, self._signature = graph, signature
        specs = [tf.TensorSpec(x.shape, x.dtype) for x in graph.function.inputs[: len(signature.keywords)]]
        self._function = tf.function(self._trace, autograph=False).get_concrete_function(*specs)

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        outputs = self._function(*self._signature.bind(self._graph, arguments, keywords))
        return tf.nest.map_structure(lambda index: None if index is None else outputs[index], self._signature.result)

    def __repr__(self) -> str:
        total = len(self._graph.ops)
        lines = [f"{total - len(self.left_out)} of {total} ops run in TensorKiln"]
        lines += [f"segment {index}: {segment}" for index, segment in enumerate(self.segments)]
        lines += [f"left out {name!r}: {reason}" for name, reason in self.left_out.items()]
        return "\n".join(lines)

    def save(self, folder: _models.Path) -> None:
        """Writes the frozen graph and the engines, all or none, into a new or empty folder, for `load`."""
        if self._signature.resources or any(
            op.type.endswith(("PyFunc", "PyFuncStateless")) for op in self._graph.ops.values()
        ):
            raise Error("the function uses a table or Python code of this process; convert it anew, with engine_cache")
        function = self._graph.function
        index = {
            "inputs": names(function.inputs),
            "outputs": names(function.outputs),
            "keywords": self._signature.keywords,
            "result": json_format.MessageToDict(nested_structure_coder.encode_structure(self._signature.result)),
            "segments": [segment.nodes for segment in self.segments],
            "left_out": self.left_out,
        }
        try:
            with tempfile.TemporaryDirectory(dir=Path(folder).absolute().parent) as beside:
                (draft := Path(beside, "converted")).mkdir()
                (draft / "converted.json").write_text(json.dumps(index))
                (draft / "graph.pb").write_bytes(function.graph.as_graph_def(add_shapes=True).SerializeToString())
                for number, segment in enumerate(self.segments):
                    segment.engine.save(draft / f"segment_{number}.kiln")
                draft.rename(folder)
        except OSError as error:
            reason = f"cannot write {os.fspath(folder)!r}: {error.strerror}"
            raise Error(f"{reason}; give a new or empty folder in one that exists", "file_error") from None

    def _trace(self, *inputs: Any) -> list[Any]:
        graph = self._graph
        graph.import_library()
        given = zip(names(graph.function.inputs), [*inputs, *self._signature.resources], strict=True)
        known = graph.constants | dict(given)
        steps: dict[str, Segment | str] = {name: name for name in graph.ops}
        steps |= {name: segment for segment in self.segments for name in segment.nodes}
        order: graphlib.TopologicalSorter[Segment | str] = graphlib.TopologicalSorter(dict.fromkeys(steps.values(), ()))
        for earlier, later in graph.edges():
            if steps[earlier] != steps[later]:
                order.add(steps[later], steps[earlier])
        for step in order.static_order():
            known |= graph.replay([step], known) if isinstance(step, str) else step._trace(known)
        return [known[name] for name in names(graph.outputs)]


def load(folder: _models.Path, **options: Any) -> Converted:
    """Opens what `Converted.save` wrote. The keywords are those of `tensorkiln.load`."""
    try:
        index = json.loads(Path(folder, "converted.json").read_text())
        definition = tf.compat.v1.GraphDef.FromString(Path(folder, "graph.pb").read_bytes())
        graph = Graph(import_function(definition, index["inputs"], index["outputs"]))
        result = nested_structure_coder.decode_proto(
            json_format.ParseDict(index["result"], struct_pb2.StructuredValue())
        )
        segments = [
            Segment(graph, nodes, _build.load(Path(folder, f"segment_{number}.kiln"), **options))
            for number, nodes in enumerate(index["segments"])
        ]
        return Converted(graph, Signature(index["keywords"], result), segments, index["left_out"])
    except (OSError, ValueError, KeyError, message.DecodeError, json_format.ParseError) as error:
        raise Error(
            f"cannot load {os.fspath(folder)!r}: {error}; give a folder that `save` wrote", "file_error"
        ) from error
