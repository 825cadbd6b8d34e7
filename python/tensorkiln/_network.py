"""Networks: models that are made or changed in code."""

import itertools
import numbers
import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from . import _native
from ._arrays import DTYPE_NUMBERS, DTYPES, HOST, UNKNOWN, TensorInfo, View, host_array
from ._errors import Error
from ._models import ModelProto, Path, model_arguments

Axes = tuple[int | str, ...]

_INPUTS, _OUTPUTS, _CONSTANTS, _NODES = range(4)  # kiln_network_list
_OPAQUE, _FLOAT, _INT, _STRING, _TENSOR, _GRAPH, _FLOATS, _INTS, _STRINGS = range(9)  # kiln_holds


@dataclass(frozen=True)
class Node:
    """An ONNX operator on named tensors. An input or output that is left out is "".

    An attribute is a number, a string, a list of those, an array, or a Network for a subgraph. A subgraph that is read
    back shows as None, which `Network.replace` takes to mean that it stays.
    """

    op_type: str
    inputs: Sequence[str]
    outputs: Sequence[str]
    attributes: Mapping[str, Any] = field(default_factory=dict)
    name: str = ""
    domain: str = ""


class Network:
    """An ONNX graph that can be walked and changed, and that `build` takes as it takes a file.

    Nodes may come in any order, and a name need not be defined until the network is checked or built.
    """

    def __init__(self, opset: int = 21) -> None:
        self._handle = _native.network_create(opset)

    @classmethod
    def read(cls, model: Path | bytes | ModelProto, *, data_folder: Path | None = None) -> "Network":
        """Takes what `build` takes. Weights in files are mapped, so leave the files unchanged."""
        is_file, arguments = model_arguments(model, data_folder)
        return cls._of(_native.network_read(*arguments) if is_file else _native.network_read_from_memory(*arguments))

    def copy(self) -> "Network":
        """The two share the data of their constants, and change independently."""
        return self._of(_native.network_copy(self._handle))

    __copy__ = copy

    def __len__(self) -> int:
        """The number of nodes."""
        return _native.network_count(self._handle, _NODES)

    def __repr__(self) -> str:
        return f"<tensorkiln.Network of {len(self)} nodes: {self.inputs} -> {self.outputs}>"

    @property
    def opset(self) -> int:
        return _native.network_opset(self._handle)

    @property
    def inputs(self) -> list[str]:
        return self._names(_INPUTS)

    @property
    def outputs(self) -> list[str]:
        return self._names(_OUTPUTS)

    @property
    def constants(self) -> list[str]:
        return self._names(_CONSTANTS)

    @property
    def nodes(self) -> list[Node]:
        return [self.node(index) for index in range(len(self))]

    def check(self) -> None:
        """Raises what a build would, whatever its options: for names, operators, attributes, types and fixed sizes."""
        _native.network_check(self._handle)

    def add_input(self, name: str, dtype: DTypeLike, shape: Sequence[int | str]) -> str:
        """A dynamic axis is -1, or its name."""
        return self.set_input(len(self.inputs), name, dtype, shape)

    def set_input(self, index: int, name: str, dtype: DTypeLike, shape: Sequence[int | str]) -> str:
        """Declares an input anew. Nodes that read its earlier name are not changed."""
        sizes = tuple(-1 if isinstance(axis, str) else operator.index(axis) for axis in shape)
        names = tuple(axis if isinstance(axis, str) else "" for axis in shape)
        _native.network_set_input(self._handle, index, name, _number(np.dtype(dtype), name), sizes, names)
        return name

    def input(self, index: int) -> tuple[np.dtype[Any], Axes | None]:
        """The type and shape of an input as `set_input` takes them. The shape is None if its rank is open."""
        (dtype, _, shape, _), names = _native.network_input(self._handle, index)
        axes = (name if name and size < 0 else size for size, name in zip(shape or (), names, strict=True))
        return DTYPES.get(dtype, UNKNOWN), None if shape is None else tuple(axes)

    def set_constant(self, name: str, value: ArrayLike) -> str:
        """Adds a copy of the array, or replaces the constant of that name."""
        array = np.asarray(value, order="C")
        _native.network_set_constant(self._handle, name, _host_tensor(array, name))
        return name

    def constant(self, name: str) -> NDArray[Any]:
        """A copy of its values."""
        tensor = _native.network_tensor(self._handle, name)
        if not tensor[3] and name not in self.constants:
            raise Error(f"tensor {name!r} is not a constant; `constants` lists those that are")
        return _array(tensor)

    def add(self, op_type: str, /, *inputs: str, output: str | None = None, name: str = "", **attributes: Any) -> str:
        """Adds a node of ai.onnx with one output, and returns the output's name. `append` takes any node."""
        output = output or f"{op_type}:{next(_serials)}"
        self.append(Node(op_type, inputs, [output], attributes, name))
        return output

    def append(self, node: Node) -> None:
        self.replace(len(self), node)

    def node(self, index: int) -> Node:
        op_type, inputs, outputs, attributes, name, domain = _native.network_get_node(self._handle, index)
        return Node(op_type, inputs, outputs, {key: _read(*held) for key, *held in attributes}, name, domain)

    def replace(self, index: int, node: Node) -> None:
        for names in (node.inputs, node.outputs):
            if isinstance(names, str) or not all(isinstance(name, str) for name in names):
                raise Error(f"a {node.op_type} node was given {names!r} as tensors; give a list of their names")
        values = {k: np.asarray(v, order="C") if isinstance(v, np.ndarray) else v for k, v in node.attributes.items()}
        attributes = tuple((key, *_attribute(key, value)) for key, value in values.items())
        parts = node.op_type, tuple(node.inputs), tuple(node.outputs), attributes, node.name, node.domain
        _native.network_set_node(self._handle, index, parts)

    def remove(self, index: int) -> None:
        """Later nodes move up by one."""
        _native.network_remove_node(self._handle, index)

    def mark_output(self, name: str) -> None:
        _native.network_mark_output(self._handle, name, True)

    def unmark_output(self, name: str) -> None:
        _native.network_mark_output(self._handle, name, False)

    def rename(self, name: str, new_name: str) -> None:
        """Renames a tensor wherever it is defined or read."""
        _native.network_rename(self._handle, name, new_name)

    def type_of(self, name: str) -> TensorInfo:
        """Only the nodes that lead to the tensor have to be valid."""
        dtype, _, shape, _ = _native.network_tensor(self._handle, name)
        return TensorInfo(DTYPES.get(dtype, UNKNOWN), shape)

    def decides_shapes(self, name: str) -> bool:
        """Whether it is an input whose values decide shapes, so that a profile bounds those."""
        return _native.network_tensor(self._handle, name)[1] == HOST

    @classmethod
    def _of(cls, handle: object) -> "Network":
        network = cls.__new__(cls)
        network._handle = handle
        return network

    def _names(self, kind: int) -> list[str]:
        return [_native.network_name(self._handle, kind, i) for i in range(_native.network_count(self._handle, kind))]


# Shared by all networks, so that the names in a subgraph hide none around it.
_serials = itertools.count()


def _number(dtype: np.dtype[Any], name: str) -> int:
    if dtype not in DTYPE_NUMBERS:
        raise Error(f"{name!r} has type {dtype}, which TensorKiln lacks; use a type of number")
    return DTYPE_NUMBERS[dtype]


def _host_tensor(array: NDArray[Any], name: str) -> tuple[int, tuple[int, ...], int]:
    return _number(array.dtype, name), array.shape, array.ctypes.data


def _array(tensor: Any) -> NDArray[Any]:
    dtype, _, shape, address = tensor
    return host_array(View(address, HOST, DTYPES[dtype], shape, None)).copy()


def _attribute(name: str, value: Any) -> tuple[int, Any]:
    if value is None:
        return _OPAQUE, None
    if isinstance(value, Network):
        return _GRAPH, value._handle
    if isinstance(value, np.ndarray):
        return _TENSOR, _host_tensor(value, name)
    single = not isinstance(value, list | tuple)
    items = (value,) if single else tuple(value)
    for kind, one, many in ((numbers.Integral, _INT, _INTS), (numbers.Real, _FLOAT, _FLOATS), (str, _STRING, _STRINGS)):
        if all(isinstance(item, kind) for item in items):
            return one if single else many, items
    raise Error(f"attribute {name!r} is {value!r}; give a number, a string, a list of those, an array or a Network")


def _read(holds: int, value: Any) -> Any:
    if holds == _TENSOR:
        return _array(value)
    return None if holds == _OPAQUE else list(value) if holds >= _FLOATS else value[0]
