"""Steps that multiply matrices."""

import numpy as np

from .elementwise import activate
from .graph import ONE, Dim, broadcast, need
from .reductions import reduced
from .steps import floats, never_empty, replaced, step, tame
from .views import sliced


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
    b = g.shaped([*batch, depth, width]) if g.chance(0.5) else swap_last(g, g.shaped([*batch, width, depth]))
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
