"""The steps that random graphs are made of. Each adds an operator or an idiom, on tensors that it draws."""

import math

import numpy as np
from onnx import helper, numpy_helper

from random_graph import ONE, Dim, Graph, broadcast, declare, need, product

INT64_MAX, INT64_MIN = 2**63 - 1, -(2**63)
STEPS = {}


def step(weight):
    def register(function):
        STEPS[function] = weight
        return function

    return register


def generate(seed, steps):
    """The graph of fewer steps is the start of the graph of more, so that a failure can be shrunk."""
    graph = Graph(seed)
    # Half of the graphs favour a few kinds of step, and so reach combinations that an even mix hardly ever does.
    favourites = graph.choices(list(STEPS), list(STEPS.values()), k=graph.choice([0, 0, 3, 6]))
    graph.step_weights = [weight + 100 * favourites.count(function) for function, weight in STEPS.items()]
    for _ in range(steps):
        take_step(graph)
    return graph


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


# ---- Elementwise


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
        cube = g.op("Pow", x, number(3)) if g.chance(0.5) else g.binary("Mul", g.op("Mul", x, x), x)
        inner = g.binary("Add", x, g.binary("Mul", cube, number(g.choice([0.044715, 0.044715, 0.06]))))
        curve = g.op("Tanh", g.binary("Mul", inner, number((2 / math.pi) ** 0.5)))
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
            table = g.op("Sqrt", g.cast(g.scalar_length(dim), np.float32), size=max(*dim, 1) ** 0.5)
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
            return g.op(op, g.op("Concat", a, b, axis=0)), x.map(function, y)
    index = g.choice([0, 1, -1])
    return g.op("Gather", g.op("Concat", a, b, axis=0), g.ints([index])), (x, y)[index]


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


@step(2)
def other_type(g):
    """Work in another type, on whole numbers so small that even float16 does not round the results."""
    x = g.pick(lambda x: x.exact and x.rank >= 2 and 0 < min(x.shape[-1]) <= max(x.shape[-1]) <= 64)
    dtype = g.choice([np.float16, np.float16, np.float64, np.int32, np.int64])
    with g.hidden():
        y = g.cast(g.op("Sign", x, exact=True), dtype)
        for _ in range(g.randint(1, 2)):
            y = g.choice([y, g.op("Abs", y), g.binary("Max", y, g.constant(0, dtype))])
        match g.randrange(3):
            case 0:
                y = matmul(g, y, swap_last(g, y), 1.0)
            case 1:
                y = reduced(g, g.choice(["ReduceSum", "ReduceMax"]), y, [y.rank - 1])
            case _:
                y = g.view("Concat", y, g.op("Neg", y), shape=replaced(y.shape, 0, 2 * y.shape[0]), axis=0)
        y = g.binary("Add", y, g.constant(1, dtype))
    g.op("Cast", y, dtype=np.float32, exact=True, size=max(x.shape[-1]), to=1)


# ---- Views and copies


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


# ---- Indexing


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


# ---- Reductions and norms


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


# It is large, so that a wrong one shows, and so that a row of equal values does not magnify their rounding errors.
EPSILON = 0.125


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


def batch_norm(g, x):
    channels = x.shape[1:2]
    scale, bias, mean = (g.weight(channels) for _ in range(3))
    variance = g.constant(g.data.uniform(0.5, 2, channels[0].fixed))
    return g.op("BatchNormalization", x, scale, bias, mean, variance, size=2 * x.size, epsilon=EPSILON)


def image(g, ranks=(3, 4, 4, 4, 4, 4, 4, 5)):
    def suits(x):
        return x.rank in ranks and x.shape[1].fixed and never_empty(product(x.shape[2:]))

    return floats(g, suits, [g.dim(), g.fixed_dim()] + [g.dim() for _ in range(g.choice(ranks) - 2)])


@step(2)
def channel_norm(g):
    x = image(g)
    channels = x.shape[1]
    if g.chance(0.4):
        batch_norm(g, x)
        return
    groups = g.choice([count for count in (1, 2, 3, 4) if channels.fixed % count == 0])
    op, options = g.choice([("InstanceNormalization", {}), ("GroupNormalization", {"num_groups": groups})])
    need(never_empty(x.shape[0]))
    g.op(op, x, g.weight([channels]), g.weight([channels]), size=2.0, epsilon=EPSILON, **options)


# ---- Matrix work


def matmul(g, a, b, size):
    return g.op("MatMul", a, b, shape=[*broadcast(a.shape[:-2], b.shape[:-2]), *a.shape[-2:-1], b.shape[-1]], size=size)


def swap_last(g, x):
    return g.transpose(x, [*range(x.rank - 2), x.rank - 1, x.rank - 2])


def linear(g, x, width):
    y = matmul(g, x, g.weight([x.shape[-1], width], max(*x.shape[-1], 1) ** -0.5), x.size)
    return g.binary("Add", y, g.weight([width]), size=x.size + 0.5) if g.chance(0.6) else y


@step(6)
def dense(g):
    x = floats(g, lambda x: x.rank and x.shape[-1].fixed, [g.dim() for _ in range(g.randint(1, 2))] + [g.fixed_dim()])
    for _ in range(g.choice([1, 1, 1, 2, 3])):
        y = linear(g, x, g.choice([g.fixed_dim(), x.shape[-1]]))
        if g.chance(0.3):
            y = g.binary("Mul", y, g.weight(g.choice([[], y.shape[-1:]])), size=1.5 * y.size)
        if g.chance(0.4):
            activate(g, tame(g, y))


@step(4)
def product_of_activations(g):
    a = floats(g, lambda x: x.rank >= 2)
    batch, depth, width = g.narrower(a.shape[:-2]), a.shape[-1], g.choice([g.dim(), a.shape[-2]])
    if g.chance(0.5):
        b = g.shaped([*batch, depth, width])
    else:
        b = swap_last(g, g.shaped([*batch, width, depth]))
    b = tame(g, b)
    if g.chance(0.2):
        a, b = swap_last(g, b), swap_last(g, a)
    matmul(g, a, b, a.size * b.size * max(*depth, 1))


@step(1)
def gemm(g):
    a, flip_a, flip_b = floats(g, lambda x: x.rank == 2, [g.dim(), g.dim()]), g.randrange(2), g.randrange(2)
    (rows, depth), width = a.shape[:: 1 - 2 * flip_a], g.dim()
    need(never_empty(depth))
    b, c = g.leaf([depth, width][:: 1 - 2 * flip_b]), g.leaf(g.choice([[], [width], [rows, ONE], [rows, width]]))
    scales = {"alpha": g.choice([1.0, 0.5]), "beta": g.choice([1.0, 0.0, 2.0])}
    g.op("Gemm", a, b, c, shape=[rows, width], size=a.size * max(depth), transA=flip_a, transB=flip_b, **scales)


def attention_operands(g):
    """Queries, keys and values, as [.., tokens, width]."""
    if g.chance(0.5):
        q = floats(g, lambda x: 2 <= x.rank <= 5 and never_empty(x.shape[-1]), [g.dim(), g.dim(), g.fixed_dim()])
        batch, length = g.choice([q.shape[:-2], g.narrower(q.shape[:-2])]), g.choice([q.shape[-2], g.dim()])
        k, v = g.shaped([*batch, length, q.shape[-1]]), g.shaped([*batch, length, g.choice([q.shape[-1], g.dim()])])
        return q, tame(g, k), tame(g, v)
    x = floats(g, lambda x: x.rank == 3 and x.shape[-1].fixed, [g.dim(), g.dim(), g.fixed_dim()])
    heads, width = Dim(g.randint(1, 3)), Dim(g.choice([2, 4, 8, 16, 24]))
    if g.chance(0.5):
        parts = [linear(g, x, heads * width) for _ in range(3)]
    else:
        packed, n = linear(g, x, 3 * heads * width), (heads * width).fixed
        parts = [sliced(g, packed, 2, i * n, (i + 1) * n) for i in range(3)]
    return [g.transpose(g.reshape(part, [*x.shape[:2], heads, width]), [0, 2, 1, 3]) for part in parts]


@step(5)
def attention(g):
    q, k, v = attention_operands(g)
    scale, place = max(q.shape[-1]) ** -0.5 / (q.size * k.size), g.choice(["q", "both", "scores", "divide"])
    k = swap_last(g, k)
    if place == "q":
        q = g.binary("Mul", q, g.constant(scale))
    elif place == "both":
        q, k = (g.binary("Mul", x, g.constant(scale**0.5)) for x in (q, k))
    scores = matmul(g, q, k, 1.0 if place in ("q", "both") else 1 / scale)
    if place == "scores":
        scores = g.binary("Mul", scores, g.constant(g.choice([scale, scale, -scale])), size=1.0)
    elif place == "divide":
        scores = g.op("Div", scores, g.constant(1 / scale), size=1.0)

    masking = g.choice(["none", "none", "bias", "add", "where"])
    if masking == "bias":
        scores = g.binary("Add", scores, g.leaf(g.narrower(scores.shape)))
    if masking in ("none", "bias"):
        weights = g.op("Softmax", scores, size=1.0, axis=g.choice([-1] * 7 + [-2]))
    else:
        mask, zero, never = g.leaf(g.narrower(scores.shape), np.bool_), g.constant(0), g.constant(-np.inf)
        guarded = g.chance(0.5)
        if not guarded:  # A row that is masked with the lowest float has equal weights, rather than NaNs.
            never = g.constant(np.finfo(np.float32).min)
        with g.hidden():
            if masking == "add":
                scores = g.binary("Add", scores, g.op("Where", mask, zero, never, dtype=np.float32))
            else:
                scores = g.op("Where", mask, scores, never, shape=scores.shape, dtype=np.float32)
            weights = g.op("Softmax", scores, size=1.0, axis=-1)
            if guarded:
                weights = g.op("Where", g.op("IsNaN", weights, dtype=np.bool_), zero, weights, dtype=np.float32)
    if g.chance(0.15):
        y = swap_last(g, matmul(g, swap_last(g, v), swap_last(g, weights), v.size))
    else:
        y = matmul(g, weights, v, v.size)
    if y.rank == 4 and g.chance(0.6):
        batch, heads, tokens, width = y.shape
        g.reshape(g.transpose(y, [0, 2, 1, 3]), [batch, tokens, [heads, width]])


# ---- Windows


def window(g, x, dilate=True):
    """Attributes that fit the image, and the lengths of the result."""
    spatial, same = x.shape[2:], g.chance(0.6)
    taps = [g.choice([1, 1, 3, 3, 5])] * len(spatial) if same else [g.randint(1, 4) for _ in spatial]
    strides = [g.choice([1, 1, 2])] * len(spatial) if same else [g.randint(1, 3) for _ in spatial]
    dilations = [g.choice([1, 1, 1, 2]) if dilate and not same else 1 for _ in spatial]
    pads = [count // 2 if same else g.randrange(count) for count in taps * 2]
    lengths = [
        (dim + pads[i] + pads[i + len(spatial)] - dilations[i] * (taps[i] - 1) - 1) // strides[i] + 1
        for i, dim in enumerate(spatial)
    ]
    need(all(map(never_empty, lengths)))
    return {"kernel_shape": taps, "strides": strides, "dilations": dilations, "pads": pads}, lengths


@step(10)
def conv(g):
    x = image(g)
    if g.chance(0.1):
        pads = [0, 0] + [g.randint(0, 1) for _ in x.shape[2:]]
        need(never_empty(x.shape[0]))
        x = g.view("Pad", x, g.ints(pads * 2), shape=[dim + 2 * n for dim, n in zip(x.shape, pads, strict=True)])
    channels, (options, lengths) = x.shape[1].fixed, window(g, x)
    groups = g.choice([1, 1, 1, channels, math.gcd(channels, 2)])
    filters = g.choice([Dim(channels), Dim(groups * g.randint(1, 2)) if groups > 2 else groups * g.fixed_dim()])
    shape = [filters, Dim(channels // groups), *map(Dim, options["kernel_shape"])]
    depth = product(shape[1:]).fixed
    weights, size = (g.weight(shape, depth**-0.5), x.size) if g.chance(0.92) else (g.input(shape), x.size * depth)
    bias = g.leaf([filters]) if g.chance(0.6) else None
    y = g.op("Conv", x, weights, bias, shape=[x.shape[0], filters, *lengths], size=size + 0.5, group=groups, **options)
    if g.chance(0.3):
        y = batch_norm(g, y)
    if y.shape == x.shape and g.chance(0.5):
        y = g.binary("Add", x, y)
    if g.chance(0.5):
        activate(g, tame(g, y))


@step(2)
def transposed_conv(g):
    x = image(g)
    groups, filters = math.gcd(x.shape[1].fixed, g.choice([1, 1, 2])), g.fixed_dim()
    taps, stride, padding = g.randint(1, 4), g.randint(1, 2), g.randint(0, 1)
    lengths, count = [(dim - 1) * stride + taps - 2 * padding for dim in x.shape[2:]], x.rank - 2
    need(all(map(never_empty, [x.shape[0], *lengths])))
    weights = g.weight([x.shape[1], filters] + [Dim(taps)] * count, (x.shape[1].fixed * taps**count) ** -0.5)
    options = {"group": groups, "strides": [stride] * count, "pads": [padding] * 2 * count}
    g.op("ConvTranspose", x, weights, shape=[x.shape[0], groups * filters, *lengths], **options)


@step(4)
def pool(g):
    x = image(g)
    if g.chance(0.3):
        need(never_empty(x.shape[0]))
        y = g.op(g.choice(["GlobalAveragePool", "GlobalMaxPool"]), x, shape=[*x.shape[:2]] + [ONE] * (x.rank - 2))
        if g.chance(0.5):
            g.binary("Mul", x, g.op("Sigmoid", y))
        return
    options, lengths = window(g, x, dilate=False)
    if g.chance(0.5):
        g.view("MaxPool", x, shape=[*x.shape[:2], *lengths], **options)
    else:
        # ONNX Runtime miscounts the padding that it includes, unless all sides have the same.
        included = g.chance(0.7) and len(set(options["pads"])) == 1
        g.op("AveragePool", x, shape=[*x.shape[:2], *lengths], count_include_pad=int(included), **options)


@step(2)
def resize(g):
    x = image(g, ranks=[4])
    need(never_empty(x.shape[0]))
    shape, scales = [*x.shape[:2], x.shape[2] * 2, x.shape[3] * 2], g.constant([1, 1, 2, 2], exact=True)
    if g.chance(0.5):
        g.view(
            "Resize", x, None, scales, shape=shape, coordinate_transformation_mode="asymmetric", nearest_mode="floor"
        )
    else:
        g.op("Resize", x, None, scales, shape=shape, mode="linear")


# ---- Sizes and paths that the data decides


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
