"""Steps that work element by element."""

import math

import numpy as np

from .graph import broadcast, need
from .steps import floats, positive, step, tame


def activate(g, x):
    number = g.constant
    match g.randrange(9):
        case 0 | 1:
            return g.op(g.choice(["Relu", "Relu", "Neg", "Abs", "Identity"]), x, exact=True)
        case 2:
            return g.op(g.choice(["Sigmoid", "Tanh", "Erf", "HardSigmoid", "Sin", "Cos", "Softsign"]), x, size=1.0)
        case 3:
            return g.op(g.choice(["LeakyRelu", "Elu", "HardSwish", "Softplus", "Gelu"]), x)
        case 4:
            return g.op("Clip", x, number(-0.5, exact=True), g.choice([None, number(1, exact=True)]), exact=True)
        case 5:
            return g.binary("Mul", x, g.op("Sigmoid", x))
        case 6:
            return g.op(g.choice(["Sqrt", "Log", "Reciprocal"]), positive(g, x))
        case 7:
            return g.op("Exp", g.op("Tanh", x), size=2.0)
    if g.chance(0.5):
        root = g.choice([2**0.5, 2**0.5, 1.5])
        curve = g.op("Erf", g.op("Div", x, number(root)) if g.chance(0.5) else g.binary("Mul", x, number(1 / root)))
    else:
        size = 2 * x.size
        op, factors = ("Pow", [x, number(3)]) if g.chance(0.5) else ("Mul", [g.op("Mul", x, x, size=size**2), x])
        cube = g.binary(op, *factors, size=size**3)
        inner = g.binary("Add", x, g.binary("Mul", cube, number(g.choice([0.044715, 0.044715, 0.06]))))
        curve = g.op("Tanh", g.binary("Mul", inner, number((2 / math.pi) ** 0.5)), size=1.0)
    a, b, c = g.sample([x, g.binary("Add", curve, number(1)), number(g.choice([0.5, 0.5, 0.25]))], 3)
    return g.binary("Mul", g.binary("Mul", a, b), c)


def combine(g, x, y):
    match op := g.choice(["Add", "Add", "Add", "Sub", "Mul", "Mul", "Div", "Min", "Max"]):
        case "Div":
            return g.binary(op, x, positive(g, y), size=2 * x.size)
        case "Mul":
            return g.binary(op, x, y, size=1.5 * x.size * y.size)
        case "Add" | "Sub":
            return g.binary(op, x, y, size=math.hypot(x.size, y.size))
    return g.binary(op, x, y, exact=True)


@step(8)
def activation(g):
    activate(g, floats(g))


@step(12)
def arithmetic(g):
    x = floats(g)
    combine(g, *g.sample([x, tame(g, g.partner(x))], 2))


@step(0.3)
def long_expression(g):
    """More operations and operands than one kernel takes."""
    x = floats(g)
    others = [g.leaf(g.narrower(x.shape)) for _ in range(g.choice([2, 70]))]
    with g.hidden():
        for i in range(g.randint(40, 140)):
            x = g.binary(g.choice(["Min", "Max"]), g.op("Neg", x, exact=True), others[i % len(others)], exact=True)
    g.op("Identity", x, exact=True)


@step(2)
def from_constants(g):
    """Later steps fold what they make of it: at once if it is small, and when the engine is loaded if not."""
    activate(g, g.weight([g.fixed_dim() for _ in range(g.randint(0, 4))]))


@step(1)
def power(g):
    x, exponent = floats(g), g.choice([0, 1, 2, 2, 3, 0.5, -0.5, -1, 1.5])
    base = x if exponent in (0, 1, 2, 3) else positive(g, x)
    g.op("Pow", base, g.constant(exponent), size=(2 * x.size) ** max(exponent, 1))


def condition(g):
    x = g.pick(lambda x: x.exact and x.dtype is not np.bool_, None)
    op = g.choice(["Less", "LessOrEqual", "Greater", "GreaterOrEqual", "Equal"])
    mask = g.binary(op, x, g.partner(x, exact=True), dtype=np.bool_)
    if g.chance(0.3):
        mask = g.binary(g.choice(["And", "Or", "Xor"]), mask, g.partner(mask))
    return g.op("Not", mask) if g.chance(0.2) else mask


@step(3)
def where(g):
    mask = condition(g)
    a, b = g.partner(mask, np.float32), g.partner(mask, np.float32)
    g.op("Where", mask, a, b, shape=broadcast(mask.shape, a.shape, b.shape), dtype=np.float32, exact=True)


@step(2)
def convert(g):
    x = g.pick(lambda x: x.exact and x.size <= 64, None)
    if x.dtype is np.float32 and g.chance(0.3):
        x = g.op(g.choice(["Floor", "Ceil", "Round", "Sign"]), x, exact=True)
    with g.hidden():
        # Without the Identity nodes, ONNX Runtime drops a cast to an integer that comes before one to bool.
        for dtype in g.choices([np.float16, np.float64, np.int32, np.int64, np.bool_], k=g.randint(1, 2)):
            x = g.cast(g.op("Identity", x, exact=True), dtype)
    g.cast(x, g.choice([np.float32, np.float32, np.int64]))


@step(2)
def integer_arithmetic(g):
    x = g.pick(lambda x: x.size <= 16, np.int64)
    if g.chance(0.4):
        y = g.binary(g.choice(["Div", "Mod"]), x, g.ints(g.choice([1, 2, 3, -2])))
    else:
        other = g.partner(x)
        need(other.size <= 16)
        y = g.binary(g.choice(["Add", "Sub", "Mul", "Min", "Max"]), x, other, size=8 * x.size * other.size)
    if y.size <= 8 and g.chance(0.6):
        g.op("Cast", y, dtype=np.float32, exact=True, size=8 * y.size, to=1)
