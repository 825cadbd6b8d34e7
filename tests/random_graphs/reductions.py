"""Steps that reduce and normalise."""

import numpy as np

from .elementwise import combine
from .graph import ONE, need, product
from .steps import floats, never_empty, step, tame, with_axis

# It is large, so that a wrong one shows, and so that a row of equal values does not magnify their rounding errors.
EPSILON = 0.125


def reduced(g, op, x, axes, keep=True, **options):
    shape = [ONE if axis in axes else dim for axis, dim in enumerate(x.shape) if keep or axis not in axes]
    return g.op(op, x, g.ints([g.spell(axis, x.rank) for axis in axes]), shape=shape, keepdims=int(keep), **options)


def some_axes(g, x):
    return g.subset(x.rank) if g.chance(0.5) else list(range(g.choice([x.rank - 1, g.randrange(x.rank)]), x.rank))


@step(6)
def reduce(g):
    x = floats(g, lambda x: x.rank)
    axes, keep = some_axes(g, x), g.chance(0.6)
    count = product(x.shape[axis] for axis in axes)
    op = g.choice(["Sum", "SumSquare", "L1", "L2"] + ["Mean", "Mean", "Max", "Min", "LogSumExp"] * never_empty(count))
    size = x.size * max(*count, 1) * (x.size if op == "SumSquare" else 1) if op[0] in "SL" else x.size
    y = reduced(g, "Reduce" + op, x, axes, keep, exact=op in ("Max", "Min"), size=size)
    if keep and g.chance(0.4):
        combine(g, x, tame(g, y))


@step(1)
def running_sum(g):
    x, axis = with_axis(g, np.float32)
    size = x.size * max(*x.shape[axis], 1)
    g.op("CumSum", x, g.ints(axis), size=size, exclusive=g.randrange(2), reverse=g.randrange(2))


@step(3)
def softmax(g):
    x, axis = with_axis(g, np.float32)
    x = tame(g, x)
    if g.chance(0.7) or not never_empty(x.shape[axis]):
        g.op(g.choice(["Softmax", "Softmax", "LogSoftmax"]), x, axis=g.spell(axis, x.rank))
        return
    e = g.op("Exp", g.op("Sub", x, reduced(g, "ReduceMax", x, [axis])))
    g.op("Div", e, reduced(g, "ReduceSum", e, [axis]), size=1.0)


@step(4)
def spelled_norm(g):
    x = floats(g, lambda x: x.rank)
    axes = some_axes(g, x)
    need(all(never_empty(x.shape[axis]) for axis in axes))
    if g.chance(0.6):
        x = g.op("Sub", x, reduced(g, "ReduceMean", x, axes if g.chance(0.85) else axes[-1:]))
    squares = g.op("Pow", x, g.constant(2)) if g.chance(0.5) else g.op("Mul", x, x)
    deviation = g.op("Sqrt", g.binary("Add", reduced(g, "ReduceMean", squares, axes), g.constant(EPSILON)))
    if g.chance(0.5):
        y = g.op("Div", x, deviation, size=1.0)
    else:
        inverse = g.op("Reciprocal", deviation) if g.chance(0.5) else g.binary("Div", g.constant(1), deviation)
        y = g.binary("Mul", x, inverse, size=1.0)
    if g.chance(0.6):
        g.binary("Add", g.binary("Mul", y, g.leaf(x.shape[-1:])), g.leaf(x.shape[-1:]), size=2.0)


@step(2)
def layer_norm(g):
    x, axis = with_axis(g, np.float32)
    shape = x.shape[axis:]
    need(0 < min(product(shape)) <= max(product(shape)) <= 2048)  # ONNX Runtime's sums drift over longer rows.
    bias = g.leaf(shape) if g.chance(0.7) else None
    g.op("LayerNormalization", tame(g, x), g.leaf(shape), bias, size=2.0, axis=axis, epsilon=EPSILON)
