"""What all layers share."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, ClassVar

from .._errors import Error
from ._enums import LayerType
from ._graph import Graph, ITensor, Record, Writer
from ._logger import Reporter, logged
from ._types import DataType
from ._version import versions


@versions(before_11="precision precision_is_set reset_precision set_output_type output_type_is_set reset_output_type")
class ILayer(Reporter):
    # Tools take whatever a layer has and ILayer lacks for a setting, so what is private has a value here.
    _type: ClassVar[LayerType] = LayerType.IDENTITY
    _window: Any = None
    _state: tuple[Graph, Record] = None  # type: ignore[assignment]

    def __init__(self, graph: Graph, record: Record) -> None:
        self._state = graph, record

    _graph = property(lambda self: self._state[0])
    _record = property(lambda self: self._state[1])
    _logger = property(lambda self: self._graph.logger)

    def __setattr__(self, name: str, value: Any) -> None:
        if not any(name in vars(cls) for cls in type(self).__mro__):
            raise AttributeError(f"{type(self).__name__} has no setting {name!r}")
        super().__setattr__(name, value)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name!r}>"

    def _write(self, out: Writer) -> None:
        raise NotImplementedError

    @property
    def type(self) -> Any:
        return self._record.type

    @property
    def name(self) -> str:
        return str(self._record.name)

    @name.setter
    def name(self, name: str) -> None:
        name = self._graph.unused_name(name or self.name, self.name)
        self._graph.take_back(self._record)
        self._record.name = name

    @property
    def metadata(self) -> str:
        return str(self._record.metadata)

    @metadata.setter
    def metadata(self, metadata: str) -> None:
        self._record.metadata = metadata

    @property
    def num_inputs(self) -> int:
        return len(self._record.inputs)

    @property
    def num_outputs(self) -> int:
        return len(self._record.outputs)

    def get_input(self, index: int) -> ITensor | None:
        return self._record.inputs[index] if 0 <= index < self.num_inputs else None

    def get_output(self, index: int) -> ITensor | None:
        return self._record.outputs[index] if 0 <= index < self.num_outputs else None

    @logged(None)
    def set_input(self, index: int, tensor: ITensor) -> None:
        graph, record = self._state
        if index < 0:
            raise Error(f"layer {record.name!r} has no input {index}; count from 0")
        inputs = record.inputs + [None] * (index + 1 - len(record.inputs))
        inputs[index] = graph.check_own(tensor)
        graph.take_back(record if record.write else None)
        record.inputs = inputs
        if not record.write:
            graph.rewired = True
            assert record.node is not None
            names = [tensor.name if tensor else "" for tensor in inputs]
            graph.network.replace(record.node, dataclasses.replace(graph.network.node(record.node), inputs=names))

    @property
    def precision(self) -> DataType:
        return self._record.precision or DataType.FLOAT

    @precision.setter
    def precision(self, precision: DataType) -> None:
        self._record.precision = precision

    @property
    def precision_is_set(self) -> bool:
        return self._record.precision is not None

    def reset_precision(self) -> None:
        self._record.precision = None

    def get_output_type(self, index: int) -> DataType:
        return self._state[1].output_types.get(index) or self._state[1].outputs[index].dtype

    def output_type_is_set(self, index: int) -> bool:
        return index in self._record.output_types

    def set_output_type(self, index: int, dtype: DataType) -> None:
        self._graph.take_back(self._record)
        self._record.output_types[range(self.num_outputs)[index]] = dtype

    def reset_output_type(self, index: int) -> None:
        self._graph.take_back(self._record)
        self._record.output_types.pop(index, None)


class _Setting:
    def __init__(self, default: Any, convert: Callable[[Any], Any] | None) -> None:
        self._default, self._convert = default, convert

    def __set_name__(self, owner: type, name: str) -> None:
        vars(self).setdefault("_name", name)  # A second name is an older spelling.

    _name: str

    def __get__(self, layer: ILayer | None, owner: type) -> Any:
        if layer is None:
            return self
        record = layer._record
        if self._name in record.settings:
            value = record.settings[self._name]
            return value() if isinstance(value, functools.partial) else value
        if not record.write:
            raise AttributeError(f"layer {record.name!r} comes from ONNX, and does not show {self._name}")
        return self._default(layer) if callable(self._default) else self._default

    def __set__(self, layer: ILayer, value: Any) -> None:
        record = layer._record
        if not record.write:
            raise AttributeError(f"layer {record.name!r} comes from ONNX; change {self._name} in the model")
        layer._graph.take_back(record)
        record.settings[self._name] = self._convert(value) if self._convert else value


def setting(default: Any = None, convert: Callable[[Any], Any] | None = None) -> Any:
    """An attribute of a layer. `default` may be a function of the layer."""
    return _Setting(default, convert)
