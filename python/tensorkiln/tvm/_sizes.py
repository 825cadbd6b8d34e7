"""Relax's symbolic sizes, as numbers and as tensors of a network."""

import operator
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import tvm
from tvm import tirx

from .._errors import Error
from .._writer import Writer, require

_ARITHMETIC: dict[type, tuple[str, Callable[[int, int], int]]] = {
    tirx.Add: ("Add", operator.add),
    tirx.Sub: ("Sub", operator.sub),
    tirx.Mul: ("Mul", operator.mul),
    tirx.FloorDiv: ("", operator.floordiv),
    tirx.FloorMod: ("Mod", operator.mod),
    tirx.Min: ("Min", min),
    tirx.Max: ("Max", max),
}


def fixed(sizes: Iterable[Any]) -> list[int]:
    """-1 stands for a symbolic size."""
    return [int(size) if isinstance(size, int | tirx.IntImm) else -1 for size in sizes]


def evaluate(size: Any, symbols: Mapping[str, int]) -> int:
    if isinstance(size, tirx.IntImm):
        return int(size)
    if isinstance(size, tvm.ir.Var):
        if size.name not in symbols:
            raise Error(f"dims has no range for the size {size.name!r}; give one for every symbolic size, or no dims")
        return symbols[size.name]
    require(type(size) in _ARITHMETIC, f"the size {size} cannot be computed")
    return _ARITHMETIC[type(size)][1](evaluate(size.a, symbols), evaluate(size.b, symbols))


class SizeWriter(Writer):
    """`symbol` writes a symbolic size of the current scope, as a tensor of one element."""

    symbol: Callable[[Any], str]

    def sizes(self, sizes: Iterable[Any]) -> str:
        parts = [self._size(size) for size in sizes]
        return self.add("Concat", *parts, axis=0) if parts else self.ints([])

    def _size(self, size: Any) -> str:
        if isinstance(size, int | tirx.IntImm):
            return self.ints([int(size)])
        if isinstance(size, tvm.ir.Var):
            return self.symbol(size)
        require(type(size) in _ARITHMETIC, f"the size {size} cannot be computed")
        op_type, a, b = _ARITHMETIC[type(size)][0], self._size(size.a), self._size(size.b)
        return self.add(op_type, a, b) if op_type else self.floor_divide(a, b)
