"""The network of one region as it is written: names, types, sizes, and the memory order of inputs and outputs."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import fx

from .._arrays import DTYPE_NUMBERS, DTYPES
from .._network import Network, Node

_OPSET = 23
_NUMPY = {getattr(torch, dtype.name): dtype for dtype in DTYPES.values() if hasattr(torch, dtype.name)}
_SIZE_OPERATORS = {"Add": "Add", "Mul": "Mul", "FloorDiv": "Div", "CleanDiv": "Div", "Max": "Max", "Min": "Min"}
_SIZE_OPERATORS |= {"Mod": "Mod", "PythonMod": "Mod"}


class Untranslatable(Exception):
    """PyTorch must run the node, for the reason given."""


def require(condition: object, reason: str) -> None:
    if not condition:
        raise Untranslatable(reason)


def number(value: Any) -> float:
    """For an attribute, which cannot be computed."""
    require(isinstance(value, int | float), "it takes a number that is known only when it runs")
    return float(value)


def is_size(node: Any) -> bool:
    return isinstance(node.meta.get("val"), int | float | torch.SymInt | torch.SymFloat | torch.SymBool)


def tensors_of(node: Any) -> list[Any]:
    """The node's results as tracing saw them, without data."""
    value = node.meta.get("val")
    return [item for item in (value if isinstance(value, list | tuple) else [value]) if isinstance(item, torch.Tensor)]


def numpy_type(dtype: Any) -> np.dtype[Any]:
    require(dtype in _NUMPY, f"there is no type {dtype}")
    return _NUMPY[dtype]


def hint(size: Any) -> int:
    """A size's value in the call that was traced. Comparing the size itself would add a guard."""
    value = size.node.hint if isinstance(size, torch.SymInt) else size
    require(value is not None, "a size depends on the data")
    return int(value)


def memory_order(tensor: Any) -> list[int]:
    """The axes from the outermost in memory, if the elements lie without gaps; otherwise in their own order."""
    return dense_order(tensor) or list(range(tensor.ndim))


def dense_order(tensor: Any) -> list[int] | None:
    sizes, strides = [hint(size) for size in tensor.shape], [hint(stride) for stride in tensor.stride()]
    plain = list(range(tensor.ndim))
    orders = plain, sorted(plain, key=lambda axis: -strides[axis])
    return next((order for order in orders if is_dense(sizes, strides, order)), None)


def dense_strides(sizes: Sequence[int], order: Sequence[int]) -> list[int]:
    strides, step = [0] * len(sizes), 1
    for axis in reversed(order):
        strides[axis], step = step, step * max(sizes[axis], 1)
    return strides


def is_dense(sizes: Sequence[int], strides: Sequence[int], order: Sequence[int]) -> bool:
    return all(n == 1 or a == b for n, a, b in zip(sizes, strides, dense_strides(sizes, order), strict=True))


class Translation:
    """`symbols` gives the graph's input for each symbol, and `constant` the value of a node that is not an input."""

    def __init__(self, symbols: dict[Any, Any], constant: Callable[[Any], Any]) -> None:
        self.network = Network(_OPSET)
        self.inputs: list[Any] = []
        self.outputs: list[Any] = []
        self.names: dict[Any, Any] = {}
        self.node: Any = None  # that is being translated
        self._symbols, self._constant = symbols, constant
        self._axes: dict[Any, tuple[str, int]] = {}
        self._sizes: dict[Any, str] = {}
        self._count = 0

    @property
    def result(self) -> Any:
        return tensors_of(self.node)[0]

    def add_inputs(self, nodes: Sequence[Any]) -> None:
        for node in nodes:
            value = node.meta.get("val")
            require(isinstance(value, torch.Tensor) and value.layout == torch.strided, "it reads no dense tensor")
            order = memory_order(value)
            sizes = [_expression(value.shape[axis]) for axis in order]
            axes = [size if isinstance(size, int) else str(size) for size in sizes]
            name = self.network.add_input(node.name, numpy_type(value.dtype), axes)
            self._axes = {size: (name, axis) for axis, size in enumerate(sizes)} | self._axes
            self.names[node] = self.from_memory(name, value)
            self.inputs.append(node)

    def add_output(self, node: Any) -> None:
        self.network.mark_output(self.network.add("Identity", self.to_memory(node), output=f"{node.name}:out"))
        self.outputs.append(node)

    def to_memory(self, node: Any) -> str:
        """The node's tensor with its axes in memory order."""
        return self._transposed(self(node), memory_order(node.meta["val"]))

    def from_memory(self, name: str, tensor: Any) -> str:
        order = memory_order(tensor)
        return self._transposed(name, [order.index(axis) for axis in range(tensor.ndim)])

    def op(self, op_type: str, /, *inputs: str, **attributes: Any) -> str:
        """Names depend on the graph alone, so that the engine cache knows it again."""
        name = self._new_name()
        self.network.append(Node(op_type, inputs, [name], attributes))
        return name

    def __call__(self, value: Any, dtype: Any = None) -> str:
        """The tensor for a node or a number, converted to `dtype`. None is an input that is left out."""
        if value is None:
            return ""
        if not isinstance(value, fx.Node):
            require(isinstance(value, int | float), f"it takes a {type(value).__name__}")
            return self._array(torch.tensor(value, dtype=torch.float64 if isinstance(value, float) else None).to(dtype))
        if is_size(value):
            return self.cast(self.op("Squeeze", self.sizes([value])), dtype or torch.int64)
        if value not in self.names:
            self.names[value] = self._array(self._constant(value), value.name)
        return self.names[value] if dtype in (None, value.meta["val"].dtype) else self.cast(self.names[value], dtype)

    def cast(self, name: str, dtype: Any) -> str:
        return self.op("Cast", name, to=DTYPE_NUMBERS[numpy_type(dtype)])

    def sizes(self, sizes: Sequence[Any]) -> str:
        """A vector of int64, from integers that may be symbolic."""
        parts = [_expression(size) for size in sizes]
        if all(isinstance(part, int) for part in parts):
            return self._array(torch.tensor(parts, dtype=torch.int64))
        return self.op("Concat", *map(self._size, parts), axis=0)

    def reshaped(self, name: str, shape: Sequence[Any]) -> str:
        return self.op("Reshape", name, self.sizes(shape), allowzero=1)

    def _size(self, size: Any) -> str:
        if size not in self._sizes:
            self._sizes[size] = self._compute_size(size)
        return self._sizes[size]

    def _compute_size(self, size: Any) -> str:
        kind = type(size).__name__
        if isinstance(size, int) or size.is_Integer:
            return self.sizes([int(size)])
        if size in self._axes:
            name, axis = self._axes[size]
            return self.op("Shape", name, start=axis, end=axis + 1)
        if size in self._symbols:
            self.inputs.append(self._symbols[size])
            return self.network.add_input(str(size), np.int64, [1])
        if kind == "Pow" and size.exp.is_Integer and size.exp > 0:
            return functools.reduce(functools.partial(self.op, "Mul"), [self._size(size.base)] * int(size.exp))
        require(kind in _SIZE_OPERATORS, f"the size {size} cannot be computed")
        parts = [self._size(part) for part in size.args]
        if kind == "FloorDiv" and not size.args[0].is_nonnegative:  # Div rounds towards 0.
            parts[0] = self.op("Sub", parts[0], self.op("Mod", *parts))
        return functools.reduce(functools.partial(self.op, _SIZE_OPERATORS[kind]), parts)

    def _transposed(self, name: str, order: list[int]) -> str:
        return name if order == sorted(order) else self.op("Transpose", name, perm=order)

    def _array(self, tensor: Any, name: str = "") -> str:
        dtype = numpy_type(tensor.dtype)
        flat = torch.empty(tensor.numel(), dtype=tensor.dtype, device="cpu")
        flat.view(tensor.shape).copy_(tensor.detach())
        array = flat.view(torch.uint8).numpy().view(dtype).reshape(tensor.shape)
        return self.network.set_constant(name or self._new_name(), array)

    def _new_name(self) -> str:
        self._count += 1
        return f"{self.node.name if self.node else 'input'}:{self._count}"


def _expression(size: Any) -> Any:
    """An int, or a SymPy expression."""
    size = size.meta["val"] if isinstance(size, fx.Node) else size
    require(isinstance(size, int | torch.SymInt), "it takes a number that is known only when it runs")
    if isinstance(size, int):
        return size
    return int(size.node.expr) if size.node.expr.is_Integer else size.node.expr
