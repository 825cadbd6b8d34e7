"""A network's tensors and layers, and the tensorkiln.Network beneath them.

A parsed layer is one node of that network. An added layer may change after it is added, so it becomes nodes only when
a type or an engine is wanted. Changing it then takes back its nodes, and all that were written after them.
"""

import contextlib
import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._arrays import DTYPE_NUMBERS, Shape, TensorInfo
from .._errors import Error
from .._network import Network, Node
from ._enums import LayerType, TensorFormat, TensorLocation
from ._logger import ILogger, Reporter, logged
from ._types import NUMPY, DataType, Dims, NoDims, dims_of, nearest_type
from ._version import versions


@dataclass(eq=False)
class Record:
    """What is known of a layer. ILayers are views of it, since scripts cast them by assigning to `__class__`."""

    type: LayerType
    name: str
    inputs: list["ITensor | None"]
    settings: dict[str, Any]
    write: Callable[["Writer"], None] | None = None  # None for a parsed layer
    node: int | None = None  # the first of its nodes, while it has any
    outputs: list["ITensor"] = field(default_factory=list)
    precision: DataType | None = None
    output_types: dict[int, DataType] = field(default_factory=dict)
    metadata: str = ""
    has_parts: bool = False  # nodes that give none of its outputs
    constants: dict[str, tuple[str, NDArray[Any]]] = field(default_factory=dict)  # by role: its name, and its source


class Graph:
    def __init__(self, logger: ILogger) -> None:
        self.logger = logger
        self.network = Network()
        self.records: list[Record] = []
        self.tensors: dict[str, ITensor] = {}
        self.inputs: list[ITensor] = []
        self.outputs: list[ITensor] = []
        self.weight_names: dict[int, tuple[str, NDArray[Any]]] = {}  # by address
        self.rewired = False  # Some parsed layer reads another tensor than it did in the file.
        self._written: list[Record] = []
        self._layer_names: set[str] = set()

    def tensor(self, name: str, producer: Record | None = None) -> "ITensor":
        if name not in self.tensors:
            self.tensors[name] = ITensor(self, name, producer)
        return self.tensors[name]

    def unused_name(self, wanted: str, earlier: str = "") -> str:
        """For a layer that gives up its earlier name. Rules and weights go by these names, so they must differ."""
        self._layer_names.discard(earlier)
        choices = itertools.chain([wanted], (f"{wanted}_{number}" for number in itertools.count(1)))
        self._layer_names.add(name := next(name for name in choices if name not in self._layer_names))
        return name

    def check_own(self, tensor: Any) -> "ITensor":
        if not isinstance(tensor, ITensor):
            raise TypeError(f"a {type(tensor).__name__} was given as a tensor; give an ITensor, as from get_output(0)")
        if tensor._graph is not self:
            raise Error(f"tensor {tensor.name!r} belongs to another network; use one of this network's")
        return tensor

    def take_back(self, record: Record | None = None) -> None:
        """Call it before a layer changes; without one, before anything else does that types depend on."""
        if record and (record.node is None or not record.write):
            return
        while self._written:
            last = self._written.pop()
            self._remove_nodes(last)
            if last is record:
                break

    def write(self, records: Iterable[Record | None]) -> None:
        """Gives nodes to these layers, and first to those that they read."""
        finished: dict[Record, bool] = {}
        path = [record for record in records if record][::-1]
        while path:
            record = path[-1]
            if finished.get(record) or (record.node is not None and (record.write or not self.rewired)):
                path.pop()
            elif record in finished:
                finished[path.pop()] = True
                self._write_one(record)
            else:
                finished[record] = False
                sources = [tensor._producer for tensor in record.inputs if tensor and tensor._producer]
                if any(finished.get(source) is False for source in sources):
                    raise Error(f"layer {record.name!r} depends on its own result; check the calls of set_input")
                path += sources

    def type_of(self, tensor: "ITensor") -> TensorInfo:
        self.write([tensor._producer])
        if tensor._type is None or not (tensor._producer and tensor._producer.write):
            tensor._type = self.network.type_of(tensor.name)
        return tensor._type

    def _write_one(self, record: Record) -> None:
        if not record.write:
            return
        record.node, record.has_parts = len(self.network), False
        try:
            record.write(Writer(self, record))
        except BaseException as error:
            self._remove_nodes(record)
            if isinstance(error, Error) and not str(error).startswith(("layer ", "node ")):
                raise Error(f"layer {record.name!r}: {error}", error.code) from None
            raise
        self._written.append(record)

    def _remove_nodes(self, record: Record) -> None:
        while record.node is not None and len(self.network) > record.node:
            self.network.remove(len(self.network) - 1)
        record.node = None
        for tensor in record.outputs:
            tensor._type = None


@versions(before_11="dynamic_range set_dynamic_range reset_dynamic_range")
class ITensor(Reporter):
    def __init__(self, graph: Graph, name: str, producer: Record | None) -> None:
        self._graph, self._logger, self._name, self._producer = graph, graph.logger, name, producer
        self._type: TensorInfo | None = None
        self._dtype: DataType | None = None  # as the script has set it
        self._range: tuple[float, float] | None = None
        self._debug = False
        self.allowed_formats = 1 << int(TensorFormat.LINEAR)
        self.location = TensorLocation.DEVICE
        self.broadcast_across_batch = False

    def __repr__(self) -> str:
        return f"<ITensor {self._name!r}>"

    @property
    def name(self) -> str:
        return self._name

    @name.setter
    def name(self, name: str) -> None:
        self._rename(name)

    @property
    def shape(self) -> Dims:
        info = self._get_type()
        return dims_of(info.shape) if info else NoDims()

    @shape.setter
    def shape(self, shape: Sequence[int]) -> None:
        earlier = self._declared_axes() or ()
        kept = earlier if len(earlier) == len(shape) else [None] * len(shape)
        self._declare([a if isinstance(a, str) and size < 0 else size for a, size in zip(kept, shape, strict=True)])

    @property
    def dtype(self) -> DataType:
        if self._dtype:
            return self._dtype
        info = self._get_type()
        return nearest_type(info.dtype) if info else DataType.FLOAT

    @dtype.setter
    def dtype(self, dtype: DataType) -> None:
        if self._producer:
            self._graph.take_back(self._producer)
        self._dtype = dtype

    @property
    def is_network_input(self) -> bool:
        return self in self._graph.inputs

    @property
    def is_network_output(self) -> bool:
        return self in self._graph.outputs

    @property
    def is_shape_tensor(self) -> bool:
        with contextlib.suppress(Error):  # A network that is unfinished has none yet.
            if self.is_network_input:
                self._graph.write(self._graph.records)
                return self._graph.network.decides_shapes(self._name)
        return False

    @property
    def is_execution_tensor(self) -> bool:
        return not self.is_shape_tensor

    @property
    def dynamic_range(self) -> tuple[float, float] | None:
        return self._range

    @dynamic_range.setter
    def dynamic_range(self, bounds: Sequence[float]) -> None:
        self._set_dynamic_range(*bounds)

    def set_dynamic_range(self, min: float, max: float) -> bool:
        return self._set_dynamic_range(min, max)

    def reset_dynamic_range(self) -> None:
        self._range = None

    def set_dimension_name(self, index: int, name: str) -> None:
        axes = list(self._declared_axes() or ())
        if isinstance(axes[index], str) or axes[index] == -1:
            axes[index] = name or -1
        self._declare(axes)

    def get_dimension_name(self, index: int) -> str | None:
        axis = (self._declared_axes() or ())[index]
        return axis if isinstance(axis, str) else None

    @logged(False)
    def _set_dynamic_range(self, low: float, high: float) -> bool:
        if not -np.inf < low <= high < np.inf:
            raise Error(f"the range of {self._name!r} is {low} to {high}; give two finite numbers in order")
        self._range = float(low), float(high)
        return True

    @logged(None)
    def _get_type(self) -> TensorInfo:
        if not self.is_network_input:
            return self._graph.type_of(self)
        dtype, axes = self._graph.network.input(self._graph.inputs.index(self))
        return TensorInfo(dtype, None if axes is None else tuple(-1 if isinstance(a, str) else a for a in axes))

    @logged(None)
    def _rename(self, name: str) -> None:
        graph = self._graph
        if not name or graph.tensors.get(name, self) is not self:
            raise Error(f"tensor {self._name!r} cannot be named {name!r}; choose a name that is not in use")
        unwritten = self._producer and self._producer.node is None
        with contextlib.suppress(Error) if unwritten else contextlib.nullcontext():
            graph.network.rename(self._name, name)
        graph.tensors[name] = graph.tensors.pop(self._name)
        self._name = name

    def _declared_axes(self) -> Sequence[int | str] | None:
        return self._graph.network.input(self._graph.inputs.index(self))[1] if self.is_network_input else self.shape

    @logged(None)
    def _declare(self, axes: Sequence[int | str]) -> None:
        if not self.is_network_input:
            raise Error(f"the shape of {self._name!r} follows from its layer; set that of a network input")
        self._graph.take_back()
        index, network = self._graph.inputs.index(self), self._graph.network
        network.set_input(index, self._name, network.input(index)[0], axes)


_serials = itertools.count()


class Writer:
    """Writes one layer as nodes. Values are the names of tensors."""

    def __init__(self, graph: Graph, record: Record) -> None:
        self._graph, self._record = graph, record
        self.opset = graph.network.opset

    def given(self, index: int) -> str | None:
        tensor = self._record.inputs[index] if index < len(self._record.inputs) else None
        return tensor.name if tensor else None

    def input(self, index: int = 0) -> str:
        if not (name := self.given(index)):
            raise Error(f"input {index} is missing; give it with set_input")
        return name

    def dtype(self, index: int = 0) -> np.dtype[Any]:
        return self._graph.type_of(self._graph.tensors[self.input(index)]).dtype

    def shape(self, index: int = 0) -> Shape:
        if (shape := self._graph.type_of(self._graph.tensors[self.input(index)]).shape) is None:
            raise Error(f"the rank of input {index} depends on the values of the network's inputs; make it fixed")
        return shape

    def rank(self, index: int = 0) -> int:
        return len(self.shape(index))

    def output_type(self) -> DataType | None:
        """As the script has set it, on the layer or on its tensor."""
        return self._record.output_types.get(0) or self._record.outputs[0]._dtype

    def node(self, op_type: str, *inputs: str, **attributes: Any) -> str:
        return self.nodes(op_type, 1, *inputs, **attributes)[0]

    def nodes(self, op_type: str, count: int, *inputs: str, **attributes: Any) -> list[str]:
        self._record.has_parts = True
        outputs = [f"{self._record.name}:{next(_serials)}" for _ in range(count)]
        self._graph.network.append(Node(op_type, inputs, outputs, attributes, inner_name(self._record)))
        return outputs

    def result(self, op_type: str, *inputs: str, index: int = 0, **attributes: Any) -> None:
        output = self._record.outputs[index].name
        self._graph.network.append(Node(op_type, inputs, [output], attributes, self._record.name))

    def result_as(self, value: str, dtype: DataType, index: int = 0) -> None:
        self.result("Cast", value, index=index, to=DTYPE_NUMBERS[NUMPY[dtype]])

    def cast(self, value: str, dtype: Any) -> str:
        return self.node("Cast", value, to=DTYPE_NUMBERS[np.dtype(dtype)])

    def literal(self, values: Any, dtype: Any = np.int64) -> str:
        return self.node("Constant", value=np.asarray(values, dtype))

    def like(self, number: float, value: str) -> str:
        return self.node("CastLike", self.literal(number, np.float64), value)

    def sizes(self, index: int, fallback: Any) -> str:
        """An int64 tensor: that input if it is given, and else the numbers."""
        if given := self.given(index):
            return self.cast(given, np.int64)
        if fallback is None:
            raise Error(f"it has no sizes; set them, or give them as input {index}")
        return self.literal(fallback)

    def weights(self, role: str, array: NDArray[Any], shape: Sequence[int]) -> str:
        """A constant of the network, which is copied only once however often the layer is written."""
        network, record = self._graph.network, self._record
        try:
            shaped = array.reshape(tuple(shape))
        except ValueError:
            raise Error(f"its {role.lower()} has {array.size} values, which do not fill shape {tuple(shape)}") from None
        chosen = self._graph.weight_names.get(array.ctypes.data)
        name = chosen[0] if chosen else f"{record.name} {role}"
        earlier_name, earlier = record.constants.get(role, ("", shaped))
        if earlier_name != name or earlier.ctypes.data != shaped.ctypes.data or earlier.shape != shaped.shape:
            record.constants[role] = network.set_constant(name, shaped), shaped
        return name


def inner_name(record: Record) -> str:
    """Of the nodes of an added layer that give none of its outputs."""
    return f"{record.name} (part)"


def axes_of(mask: int) -> list[int]:
    return [axis for axis in range(int(mask).bit_length()) if mask >> axis & 1]
