"""Steps that rearrange elements."""

import numpy as np

from .elementwise import activate
from .graph import ONE, Dim, broadcast, need, product
from .steps import never_empty, replaced, step, tame, with_axis

INT64_MAX, INT64_MIN = 2**63 - 1, -(2**63)


@step(6)
def transpose(g):
    x = g.pick(lambda x: x.rank >= 2, None)
    g.transpose(x, g.sample(range(x.rank), x.rank))


@step(7)
def reshape(g):
    x, axis = with_axis(g)
    match g.randrange(5):
        case 0 | 1:
            end = g.randint(axis + 1, x.rank)
            g.reshape(x, [*x.shape[:axis], list(x.shape[axis:end]), *x.shape[end:]])
        case 2 | 3:
            dim = x.shape[axis]
            fitting = [d for d in [*g.symbols, *map(Dim, (2, 3, 4))] if min(d) and not any(dim.map(int.__mod__, d))]
            factor = g.choice(fitting or [ONE])
            g.reshape(x, replaced(x.shape, axis, *g.sample([factor, dim // factor], 2)))
        case _:
            g.reshape(x, g.sample(x.shape, x.rank))


@step(3)
def squeeze(g):
    x = g.pick(dtype=None)
    if ONE in x.shape and g.chance(0.6):
        axis = x.shape.index(ONE)
        g.view("Squeeze", x, g.ints([g.spell(axis, x.rank)]), shape=replaced(x.shape, axis))
    else:
        axis = g.randint(0, x.rank)
        g.view("Unsqueeze", x, g.ints([g.spell(axis, x.rank + 1)]), shape=[*x.shape[:axis], ONE, *x.shape[axis:]])


def sliced(g, x, axis, start, end, stride=1):
    def length(n):
        # Going backwards, ONNX moves a start before the first element up to it, where Python gives nothing.
        return len(range(n)[max(start, -n) if stride < 0 else start : end : stride])

    bounds = [g.ints([number]) for number in (start, end, g.spell(axis, x.rank), stride)]
    return g.view("Slice", x, *bounds, shape=replaced(x.shape, axis, x.shape[axis].map(length)))


@step(5)
def slice_(g):
    x, axis = with_axis(g)
    if g.chance(0.2):
        end = g.choice(g.symbols)
        shape = replaced(x.shape, axis, x.shape[axis].map(min, end))
        y = g.view("Slice", x, g.ints([0]), g.length(end), g.ints([axis]), shape=shape)
    elif g.chance(0.25):
        y = sliced(g, x, axis, g.choice([-1, -2, 3, INT64_MAX]), g.choice([INT64_MIN, 0, -4]), g.choice([-1, -1, -2]))
    else:
        y = sliced(g, x, axis, g.choice([0, 0, 1, 2, -2]), g.choice([INT64_MAX, -1, 1, 4]), g.choice([1, 1, 1, 2, 3]))
    need(max(y.shape[axis]) > 0 or g.chance(0.1))


@step(3)
def split(g):
    x, axis = with_axis(g, suits=lambda dim: min(dim) >= 2)
    dim = x.shape[axis]
    if g.chance(0.5):
        parts, names = [(dim + 1) // 2, dim // 2], g.node("Split", [x], 2, axis=axis, num_outputs=2)
    else:
        first = Dim(g.randint(1, min(dim) - 1))
        parts = [first, dim - first]
        names = g.node("Split", [x, g.lengths(parts)], 2, axis=g.spell(axis, x.rank))
    halves = [
        g.result(n, replaced(x.shape, axis, d), x.dtype, x.exact, x.size) for n, d in zip(names, parts, strict=True)
    ]
    if g.chance(0.3):
        g.view("Concat", *g.sample(halves, 2), shape=x.shape, axis=axis)


@step(7)
def concat(g):
    x, axis = with_axis(g)
    others = replaced(x.shape, axis)
    found = [y for y in g.tensors if (y.dtype, y.rank, replaced(y.shape, axis)) == (x.dtype, x.rank, others)]
    parts = [x]
    for _ in range(g.choice([0, 1, 1, 1, 2, 3])):
        part = g.choice(found) if g.chance(0.6) else g.leaf(replaced(x.shape, axis, g.dim()), x.dtype)
        parts.append(activate(g, tame(g, part)) if x.dtype is np.float32 and g.chance(0.4) else part)
    g.shuffle(parts)
    shape = replaced(x.shape, axis, sum(part.shape[axis] for part in parts))
    g.view("Concat", *parts, shape=shape, axis=g.spell(axis, x.rank))


@step(2)
def expand(g):
    x = g.pick(dtype=None)
    dims = [g.dim()] * g.randint(0, 1) + [g.dim() if dim == ONE else g.choice([dim, ONE]) for dim in x.shape]
    g.view("Expand", x, g.lengths(dims), shape=broadcast(x.shape, dims))


@step(1)
def tile(g):
    x, axis = with_axis(g)
    repeats = replaced([ONE] * x.rank, axis, g.choice([Dim(2), Dim(3), *g.symbols]))
    g.view("Tile", x, g.lengths(repeats), shape=replaced(x.shape, axis, x.shape[axis] * repeats[axis]))


@step(2)
def pad(g):
    x = g.pick(lambda x: x.rank and never_empty(product(x.shape)))
    mode, pads = g.choice(["constant", "constant", "edge", "reflect"]), [[0] * x.rank, [0] * x.rank]
    for axis in g.subset(x.rank)[-2:]:
        for side in pads:
            side[axis] = g.randint(0, min(2, min(x.shape[axis]) - 1) if mode == "reflect" else 2)
    shape = [dim + before + after for dim, before, after in zip(x.shape, *pads, strict=True)]
    fill = g.choice([None, g.constant(1.5, exact=True)])
    g.view("Pad", x, g.ints(pads[0] + pads[1]), fill, shape=shape, mode=mode)


@step(1)
def triangle(g):
    x = g.pick(lambda x: x.rank >= 2)
    g.view("Trilu", x, g.ints(g.randint(-1, 1)), shape=x.shape, upper=g.randrange(2))
