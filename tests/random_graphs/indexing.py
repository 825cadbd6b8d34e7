"""Steps that follow or produce indices."""

import numpy as np

from .graph import ONE, Dim
from .steps import never_empty, replaced, step, with_axis


def indices_into(g, dim, shape):
    if all(d.fixed is not None for d in shape) and g.chance(0.5):
        return g.ints(g.data.randint(-min(dim), min(dim), [d.fixed for d in shape]))
    return g.input(shape, g.choice([np.int32, np.int64]), lambda run, dims: g.data.randint(-dim[run], dim[run], dims))


@step(4)
def gather(g):
    x, axis = with_axis(g, suits=never_empty)
    indices = indices_into(g, x.shape[axis], [g.dim() for _ in range(g.choice([0, 1, 1, 2]))])
    g.view("Gather", x, indices, shape=replaced(x.shape, axis, *indices.shape), axis=g.spell(axis, x.rank))


@step(2)
def regular_gather(g):
    """Indices that are made of ranges, and perhaps a sliding window of them."""
    x, axis = with_axis(g, suits=never_empty)
    dim, start, stride = x.shape[axis], g.choice([0, 0, 1]), g.choice([1, 1, 2])
    window = g.randint(1, min(*dim, 3))
    count = (dim - window + 1).map(lambda end: len(range(start, end, stride)))
    with g.hidden():
        end = g.op("Sub", g.scalar_length(dim), g.ints(window - 1))
        indices = g.op("Range", g.ints(start), end, g.ints(stride), shape=[count])
        if window > 1:
            taps = g.op("Range", g.ints(0), g.ints(window), g.ints(1), shape=[Dim(window)])
            indices = g.binary("Add", g.reshape(indices, [count, ONE]), taps)
        if g.chance(0.3):
            indices = g.op("Sub", g.ints(-1), indices, shape=indices.shape)
    g.view("Gather", x, indices, shape=replaced(x.shape, axis, *indices.shape), axis=axis)


@step(1)
def embedding(g):
    rows, shape = g.fixed_dim(), [g.dim(), g.dim()]
    table = g.weight([rows, g.fixed_dim()])
    g.view("Gather", table, indices_into(g, rows, shape), shape=[*shape, table.shape[1]])


@step(1)
def gather_elements(g):
    x, axis = with_axis(g, suits=never_empty)
    shape = replaced(x.shape, axis, g.dim())
    g.view("GatherElements", x, indices_into(g, x.shape[axis], shape), shape=shape, axis=axis)


@step(1)
def scatter_elements(g):
    x, axis = with_axis(g, np.float32, never_empty)
    reduction = g.choice(["none", "add", "max"])
    shape = replaced(x.shape, axis, ONE if reduction == "none" else Dim(3))
    indices = indices_into(g, x.shape[axis], shape)
    g.op("ScatterElements", x, indices, g.shaped(shape), axis=axis, reduction=reduction)


@step(2)
def order(g):
    x, axis = with_axis(g, np.float32, never_empty, exact=True)
    dim = x.shape[axis]
    if g.chance(0.5):
        op, shape = g.choice(["ArgMax", "ArgMin"]), replaced(x.shape, axis, ONE)
        positions = g.op(op, x, shape=shape, dtype=np.int64, size=max(dim), axis=axis, select_last_index=g.randrange(2))
    else:
        count = g.choice([dim, Dim(g.randint(1, min(dim)))])
        names, shape = (
            g.node("TopK", [x, g.length(count)], 2, axis=axis, largest=g.randrange(2)),
            replaced(x.shape, axis, count),
        )
        g.result(names[0], shape, exact=True, size=x.size)
        positions = g.result(names[1], shape, np.int64, size=max(dim))
    if g.chance(0.5):
        g.view("GatherElements", g.shaped(x.shape), positions, shape=shape, axis=axis)
