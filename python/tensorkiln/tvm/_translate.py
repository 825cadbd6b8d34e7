"""From a region, or a single call, to a network."""

import functools
import logging
from collections.abc import Iterator
from typing import Any

import numpy as np
import tvm
from tvm import relax

from .._errors import Error
from .._writer import require
from ._operators import RULES, dtype_of
from ._sizes import SizeWriter, fixed

Scope = dict[Any, Any]  # by variable: a value as the rules take it, or a composite function


def _shape(tensor: Any) -> list[Any]:
    require(isinstance(tensor.ty.shape, relax.ShapeExpr), "a tensor's shape is unknown; give it one with match_cast")
    return list(tensor.ty.shape)


def _fields(expr: Any) -> list[Any]:
    """Stand-ins for the fields of a tuple, which have their types."""
    return [relax.Var("field", field) for field in expr.ty.fields]


def _leaves(expr: Any, value: Any) -> Iterator[tuple[Any, Any]]:
    if isinstance(expr.ty, relax.TupleType):
        for field, part in zip(_fields(expr), value, strict=True):
            yield from _leaves(field, part)
    else:
        yield expr, value


class Translator(SizeWriter):
    """Inputs are named for their place among the arguments: "in.2", or "in.2.0" in a tuple. Outputs are "out.K".

    Attributes:
        bounded: For each input, the sizes that a profile bounds: its shape, or the values of a shape input.
    """

    def __init__(self) -> None:
        super().__init__()
        self.bounded: dict[str, list[Any]] = {}
        self._shape_arguments: dict[str, list[Any]] = {}
        self._constants: dict[Any, str] = {}

    def region(self, function: relax.Function) -> None:
        arguments = [self._declare(parameter, f"in.{index}") for index, parameter in enumerate(function.params)]
        self.symbol = self._symbol_from_arguments
        result = self._function(function, arguments)
        for index, (_, x) in enumerate(_leaves(function.body, result)):
            self.output(x, f"out.{index}")

    def trial(self, call: relax.Call) -> None:
        """Raises an Error unless the call can be part of a region."""

        def operand(expr: Any, name: str) -> Any:
            if isinstance(expr, relax.Tuple):
                return [operand(field, f"{name}.{index}") for index, field in enumerate(expr.fields)]
            return expr if tvm.ir.is_prim_expr(expr) else self._declare(expr, name)

        self.symbol = functools.cache(
            lambda _: self.network.add_input(f"size{len(self.network.inputs)}", np.int64, [1])
        )
        results = _fields(call) if isinstance(call.ty, relax.TupleType) else [call]
        shapes = [fixed(_shape(tensor)) for tensor in results]
        result = self._call(call, [operand(expr, f"in.{index}") for index, expr in enumerate(call.args)])
        for (tensor, x), shape in zip(_leaves(call, result), shapes, strict=True):
            self.check(x, dtype_of(tensor), shape)

    def _declare(self, expr: Any, name: str) -> Any:
        if isinstance(expr.ty, relax.TupleType):
            return [self._declare(field, f"{name}.{index}") for index, field in enumerate(_fields(expr))]
        if isinstance(expr.ty, relax.ShapeType):
            require(expr.ty.values is not None, "a shape is unknown; give it symbolic sizes with match_cast")
            self._shape_arguments[name] = list(expr.ty.values)
            return self._shape_arguments[name]
        require(isinstance(expr.ty, relax.TensorType), f"an argument is a {expr.ty}, and no tensor")
        self.bounded[name] = shape = _shape(expr)
        axes = [size if size >= 0 else str(symbolic) for size, symbolic in zip(fixed(shape), shape, strict=True)]
        return self.network.add_input(name, dtype_of(expr), axes)

    def _symbol_from_arguments(self, symbol: Any) -> str:
        """A tensor's axis is preferred, so that a shape becomes an input only if nothing else tells the size."""
        for name, sizes in (self.bounded | self._shape_arguments).items():
            for axis, size in enumerate(sizes):
                if not size.same_as(symbol):
                    continue
                if name not in self._shape_arguments:
                    return self.add("Shape", name, start=axis, end=axis + 1)
                if name not in self.bounded:
                    self.bounded[self.network.add_input(name, np.int64, [len(sizes)])] = sizes
                return self.add("Gather", name, self.ints([axis]))
        raise Error(f"no argument of the region gives the size {symbol}; pass it as a shape", "unsupported")

    def _function(self, function: relax.Function, arguments: list[Any]) -> Any:
        scope: Scope = dict(zip(function.params, arguments, strict=True))
        for block in function.body.blocks:
            for binding in block.bindings:
                scope[binding.var] = self._expr(binding.value, scope)
        return self._expr(function.body.body, scope)

    def _expr(self, expr: Any, scope: Scope) -> Any:
        if tvm.ir.is_prim_expr(expr) or isinstance(expr, relax.Function):
            return expr
        if isinstance(expr.ty, relax.ShapeType):
            return list(expr.ty.values)
        if isinstance(expr, relax.Var):
            return scope[expr]
        if isinstance(expr, tvm.ir.GenericConst):  # By value, and never by RunCodegen's names, which miss some.
            if expr not in self._constants:
                self._constants[expr] = self.constant(expr.value.numpy())
            return self._constants[expr]
        if isinstance(expr, relax.Tuple):
            return [self._expr(field, scope) for field in expr.fields]
        if isinstance(expr, relax.TupleGetItem):
            return self._expr(expr.tuple_value, scope)[expr.index]
        require(isinstance(expr, relax.Call), f"a region cannot hold a {type(expr).__name__}")
        arguments = [self._expr(argument, scope) for argument in expr.args]
        if isinstance(expr.op, tvm.ir.Op):
            return self._call(expr, arguments)
        return self._composite(self._expr(expr.op, scope), expr, arguments)

    def _composite(self, function: relax.Function, call: relax.Call, arguments: list[Any]) -> Any:
        """It has symbols of its own, which stand for sizes in the types of the caller's arguments."""
        outer = self.symbol
        meanings: dict[Any, Any] = {}
        for parameter, argument, value in zip(function.params, call.args, arguments, strict=True):
            for (inside, _), (outside, _) in zip(_leaves(parameter, value), _leaves(argument, value), strict=True):
                meanings |= dict(zip(_sizes(inside), _sizes(outside), strict=True))

        def symbol(own: Any) -> str:
            self.symbol = outer
            written = self.sizes([meanings[own]]) if own in meanings else outer(own)
            self.symbol = symbol
            return written

        self.symbol = symbol
        result = self._function(function, arguments)
        self.symbol = outer
        return result

    def _call(self, call: relax.Call, arguments: list[Any]) -> Any:
        name = call.op.name.removeprefix("relax.")
        require(name in RULES, f"{call.op.name} is not in tensorkiln.tvm.OPERATORS; leave it out of the patterns")
        return RULES[name](self, call, *arguments)


def _sizes(expr: Any) -> list[Any]:
    return list(expr.ty.values) if isinstance(expr.ty, relax.ShapeType) else _shape(expr)


def is_supported(call: relax.Call) -> bool:
    try:
        Translator().trial(call)
    except Error as error:
        logging.getLogger("tensorkiln").info("%s is left to TVM: %s", call.op.name, error)
        return False
    return True
