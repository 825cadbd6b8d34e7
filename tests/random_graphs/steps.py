"""What steps share. A step adds an operator or an idiom to a graph, on tensors that it draws."""

import math

STEPS = {}


def step(weight):
    def register(function):
        STEPS[function] = weight
        return function

    return register


def take_step(g):
    while not g.attempt(g.choices(list(STEPS), g.step_weights)[0]):
        pass


def replaced(shape, axis, *dims):
    return [*shape[:axis], *dims, *shape[axis + 1 :]]


def tame(g, x):
    """Scales a tensor that has grown back to about 1."""
    if x.size <= 4:
        return x
    return g.op("Mul", x, g.constant(2.0 ** -round(math.log2(x.size))), exact=True, size=1.0)


def floats(g, suits=lambda x: True, otherwise=None):
    return tame(g, g.pick(suits, otherwise=otherwise))


def with_axis(g, dtype=None, suits=lambda dim: True, exact=False):
    x = g.pick(lambda x: x.exact >= exact and any(map(suits, x.shape)), dtype)
    return x, g.choice([axis for axis in range(x.rank) if suits(x.shape[axis])])


def never_empty(dim):
    return min(dim) > 0


def positive(g, x):
    return g.binary("Add", g.op("Abs", x, exact=True), g.constant(0.5))
