"""Steps that compute with the lengths of axes."""

import math

import numpy as np
from onnx import numpy_helper

from .elementwise import combine
from .graph import ONE, Dim, need
from .steps import replaced, step, tame, with_axis


@step(2)
def from_shape(g):
    """Position tables, masks and scales, which depend on shapes alone."""
    x, axis = with_axis(g, np.float32)
    dim = x.shape[axis]
    match g.randrange(3):
        case 0:
            table = g.op("Range", g.ints(0), g.scalar_length(dim), g.ints(1), shape=[dim], size=max(*dim, 1))
            table = g.reshape(tame(g, g.cast(table, np.float32)), [dim] + [ONE] * (x.rank - 1 - axis))
        case 1:
            value = numpy_helper.from_array(np.float32([g.choice([0, 1, 1.5])]))
            table = g.op(
                "ConstantOfShape", g.lengths(x.shape), shape=x.shape, dtype=np.float32, exact=True, value=value
            )
        case _:
            length = g.cast(g.scalar_length(dim), np.float32, size=max(*dim, 1))
            table = g.op("Sqrt", length, size=length.size**0.5)
    combine(g, tame(g, x), tame(g, table))


def size_expression(g, depth):
    """A vector of one int64 that is computed from lengths, and its value in each run."""
    if not depth:
        dim = g.choice([*g.symbols, Dim(g.randint(-3, 5))])
        return g.length(dim) if min(dim) >= 0 else g.ints([dim.fixed]), dim
    (a, x), (b, y) = size_expression(g, depth - 1), size_expression(g, g.randrange(depth))
    match g.randrange(7):
        case 0 | 1:
            op, function = g.choice([("Add", int.__add__), ("Sub", int.__sub__), ("Mul", int.__mul__), ("Min", min)])
            dtype = g.choice([np.int64, np.int64, np.int32, np.float32])
            return g.cast(g.op(op, g.cast(a, dtype), g.cast(b, dtype)), np.int64), x.map(function, y)
        case 2:
            need(0 not in y)
            op, function = g.choice([("Div", lambda p, q: int(p / q)), ("Mod", int.__mod__)])
            return g.op(op, a, b), x.map(function, y)
        case 3:
            need(0 not in y)
            op, function = g.choice([("Floor", math.floor), ("Ceil", math.ceil), ("Identity", int)])
            quotient = g.op("Div", g.cast(a, np.float32), g.cast(b, np.float32))
            return g.cast(g.op(op, quotient), np.int64), x.map(lambda p, q: function(p / q), y)
        case 4:
            op, function = g.choice([("Less", int.__lt__), ("GreaterOrEqual", int.__ge__), ("Equal", int.__eq__)])
            test, chosen = g.op(op, a, b, dtype=np.bool_), x.map(lambda p, q: abs(q) if function(p, q) else -p, y)
            return g.op("Where", test, g.op("Abs", b), g.op("Neg", a), dtype=np.int64), chosen
        case 5:
            op, function = g.choice([("ReduceSum", int.__add__), ("ReduceProd", int.__mul__), ("ReduceMax", max)])
            return g.op(op, g.op("Concat", a, b, shape=[Dim(2)], axis=0), shape=[ONE]), x.map(function, y)
    index = g.choice([0, 1, -1])
    pair = g.op("Concat", a, b, shape=[Dim(2)], axis=0)
    return g.op("Gather", pair, g.ints([index]), shape=[ONE]), (x, y)[index]


@step(3)
def shape_arithmetic(g):
    x, axis = with_axis(g)
    with g.hidden():
        end, value = size_expression(g, g.randint(1, 3))
    need(max(map(abs, value)) < 1000)
    g.op("Identity", end, size=max(*map(abs, value), 1))
    length = x.shape[axis].map(lambda n, stop: len(range(n)[:stop]), value)
    need(max(length) > 0)
    g.view("Slice", x, g.ints([0]), end, g.ints([axis]), shape=replaced(x.shape, axis, length))


@step(1)
def position_mask(g):
    x, axis = with_axis(g, np.float32)
    other = g.choice([dim for dim in x.shape[axis + 1 :][-1:] if axis == x.rank - 2] or [ONE])
    with g.hidden():
        rows, columns = (
            g.op("Range", g.ints(0), g.scalar_length(d), g.ints(1), shape=[d]) for d in (x.shape[axis], other)
        )
        rows = g.reshape(rows, [x.shape[axis]] + [ONE] * (x.rank - 1 - axis))
        limit = g.binary("Add", columns, g.choice([g.ints(0), g.ints(-1), g.scalar_length(g.choice(x.shape))]))
        mask = g.binary(g.choice(["Less", "LessOrEqual", "Greater", "GreaterOrEqual"]), rows, limit, dtype=np.bool_)
    g.op("Where", mask, x, g.constant(-1, exact=True), shape=x.shape, dtype=np.float32, exact=True)
