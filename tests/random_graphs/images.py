"""Steps on images: convolution, pooling, resizing and the norms of channels."""

import math

from .elementwise import activate
from .graph import ONE, Dim, need, product
from .reductions import EPSILON
from .steps import floats, never_empty, step, tame


def image(g, ranks=(3, 4, 4, 4, 4, 4, 4, 5)):
    def suits(x):
        return x.rank in ranks and x.shape[1].fixed and never_empty(product(x.shape[2:]))

    return floats(g, suits, [g.dim(), g.fixed_dim()] + [g.dim() for _ in range(g.choice(ranks) - 2)])


def batch_norm(g, x):
    channels = x.shape[1:2]
    scale, bias, mean = (g.weight(channels) for _ in range(3))
    variance = g.constant(g.data.uniform(0.5, 2, channels[0].fixed))
    return g.op("BatchNormalization", x, scale, bias, mean, variance, size=2 * x.size, epsilon=EPSILON)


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
    x = tame(g, x)  # ONNX Runtime loses digits where the mean is far larger than the spread.
    g.op(op, x, g.weight([channels]), g.weight([channels]), size=2.0, epsilon=EPSILON, **options)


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
