"""Steps whose sizes or paths the data decides."""

import numpy as np
from onnx import helper

from .elementwise import activate, combine
from .graph import ONE, Dim, declare, need
from .matrices import linear
from .steps import floats, never_empty, replaced, step, take_step, tame, with_axis


@step(2)
def compress(g):
    x, axis = with_axis(g)
    mask = g.input([x.shape[axis]], np.bool_)
    count = Dim(int(values.sum()) for values in g.feeds[mask.name])
    with g.hidden():
        found = g.op("NonZero", mask, shape=[ONE, count], dtype=np.int64)
        rows = g.view("Squeeze", found, g.ints([0]), shape=[count])
    g.view("Gather", x, rows, shape=replaced(x.shape, axis, count), axis=axis)


def alike(g, x):
    """A few operators whose result has the shape of `x`."""
    y = combine(g, x, tame(g, g.shaped(x.shape))) if g.chance(0.6) else x
    if y.rank and y.shape[-1].fixed and g.chance(0.4):
        y = linear(g, tame(g, y), y.shape[-1])
    return activate(g, tame(g, y))


def nested_steps(g):
    """A float tensor that a few steps of any kind make."""
    first = len(g.tensors)
    for _ in range(g.randint(1, 3)):
        take_step(g)
    made = [x for x in g.tensors[first:] if x.dtype is np.float32 and x.name not in g.feeds]
    need(made)
    return made[-1]


def as_rank(g, x, rank):
    shape = [ONE] * (rank - x.rank) + list(x.shape)
    return x if x.rank == rank else g.reshape(x, [shape[: len(shape) - rank + 1], *shape[len(shape) - rank + 1 :]])


@step(2)
def branch(g):
    x, symbol, free = floats(g), g.choice(g.symbols), g.chance(0.5)
    need(g.depth < 2 and (x.rank or not free))
    taken = symbol.map(lambda length: int(length < 4))
    with g.hidden():
        if g.chance(0.5):
            test = g.op("Less", g.scalar_length(symbol), g.ints(4), dtype=np.bool_)
        else:
            test = g.input([], np.bool_, lambda run, _: taken[run])
    bodies, results = {}, []
    for name in ("then_branch", "else_branch"):
        with g.body() as nodes:
            results.append(as_rank(g, nested_steps(g), x.rank) if free else alike(g, x))
        bodies[name] = helper.make_graph(nodes, name, [], [declare(results[-1])])
    pairs = zip(*(y.shape for y in results), strict=True)
    shape = [taken.map(lambda first, a, b: a if first else b, *pair) for pair in pairs]
    g.op("If", test, shape=shape, dtype=np.float32, size=max(y.size for y in results), **bodies)


@step(2)
def loop(g):
    """It carries a tensor that changes and one that grows, and records a third."""
    x, trips = floats(g, lambda x: x.rank), g.choice([Dim(2), *g.symbols])
    need(g.depth < 2 and never_empty(trips) and max(trips) <= 5)
    with g.body() as nodes:
        with g.hidden():
            trip, running = g.result(g.name(), [], np.int64), g.result(g.name(), [], np.bool_)
            grown = g.result(g.name(), x.shape)
        state = g.result(g.name(), x.shape, size=x.size)
        ports = [trip, running, state, grown]
        changed = g.binary("Mul", g.op("Tanh", alike(g, state)), g.constant(0.5), size=1.0)
        recorded = nested_steps(g)
        if stops_early := g.chance(0.3):
            running = g.op("Less", trip, g.ints(1), dtype=np.bool_)
        results = [g.op("Identity", running), changed, g.op("Concat", grown, state, axis=0), g.op("Neg", recorded)]
    body = helper.make_graph(nodes, "body", list(map(declare, ports)), list(map(declare, results)))
    names = g.node("Loop", [g.scalar_length(trips), g.constant(True, np.bool_), x, x], 3, body=body)
    trips = trips.map(min, 2) if stops_early else trips
    g.result(names[2], [trips, *recorded.shape], size=recorded.size)
    g.result(names[1], replaced(x.shape, 0, x.shape[0] * (trips + 1)), size=x.size)
    g.result(names[0], x.shape)
