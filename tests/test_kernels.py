"""Every kind of kernel against the reference engine, on each target: odd sizes, empty tensors, epilogues, static and
dynamic shapes, and 16-bit precision. On the CPU the table also runs under each instruction set."""

import functools
from dataclasses import dataclass, field

import numpy as np
import pytest

import tensorkiln
from support import FP16_TOLERANCE, Random, assert_outputs_close, f32, i64, parse

# fp32 sums in another order, with nothing else to differ.
TOLERANCE = 1e-5
ONNX_TYPES = {"float32": "float", "int64": "int64", "int32": "int32", "bool": "bool", "uint8": "uint8"}


@dataclass
class Case:
    """`body` computes y, and any other `outputs`. An input is a shape, for normal floats, or a function of the random
    stream and the sizes. An axis named by a letter takes each of its `sizes` in turn; the first is the static one."""

    body: str
    inputs: dict
    weights: dict = field(default_factory=dict)
    sizes: dict = field(default_factory=dict)
    outputs: str = "y"

    def shapes(self):
        return [dict(zip(self.sizes, values, strict=True)) for values in zip(*self.sizes.values(), strict=True)] or [{}]

    def feed(self, sizes):
        random, arrays = Random(1), {}
        for name, given in self.inputs.items():
            make, shape = given if given and callable(given[0]) else (normal, given)
            arrays[name] = make(random, [sizes.get(axis, axis) for axis in shape])
        return arrays

    def model(self, sizes=None):
        """With the named axes fixed at `sizes`, or left dynamic."""
        ports = []
        for name, array in self.feed(self.shapes()[0]).items():
            given = self.inputs[name]
            shape = given[1] if given and callable(given[0]) else given
            dims = ",".join(str((sizes or {}).get(axis, axis)) for axis in shape)
            ports.append(f"{ONNX_TYPES[array.dtype.name]}[{dims}] {name}")
        random, weights = Random(2), {}
        for name, given in self.weights.items():
            weights[name] = given(random) if callable(given) else given
        outputs = ", ".join(f"float[] {name}" for name in self.outputs.split())
        return parse(23, f"({', '.join(ports)}) => ({outputs}) {{ {self.body} }}", **weights)


def normal(random, shape):
    return random.floats(*shape)


def far_from_zero(random, shape):
    return f32(random.floats(*shape) + 30)


def near_one(random, shape):
    return random.between(0.9, 1.1, *shape)


def mostly_true(random, shape):
    return random.between(0, 1, *shape) < 0.8


def indices_below(limit):
    return lambda random, shape: random.ints(-limit, limit, *shape)


def floats(*shape):
    return lambda random: random.floats(*shape)


def dense(inputs, outputs):
    return lambda random: random.dense(inputs, outputs)


def filters(*shape):
    return lambda random: random.conv(*shape)


def attributes(**values):
    return f"<{', '.join(f'{name} = {value}' for name, value in values.items())}>" if values else ""


# Each turns t into y.
EPILOGUES = {
    "none": "y = Identity(t)",
    "relu": "y = Relu(t)",
    "gelu": "y = Gelu(t)",
    "gelu_tanh": 'y = Gelu<approximate = "tanh">(t)',
    "silu": "s = Sigmoid(t) y = Mul(t, s)",
    "hardswish": "y = HardSwish(t)",
    "leaky": "y = LeakyRelu<alpha = 0.1>(t)",
    "tanh": "y = Tanh(t)",
    "mish": "y = Mish(t)",
}
CASES = {}


def add_matmuls():
    # The first factor's shape, N, and the epilogue.
    for shape, n, epilogue in [
        ((1, 1), 1, "none"),
        ((1, 2048), 1000, "none"),
        (("M", 3), 2, "relu"),
        (("M", 64), 64, "gelu"),
        (("M", 33), 65, "silu"),
        (("M", 100), 1, "tanh"),
        ((128, 768), 256, "gelu_tanh"),
        ((197, 328), 136, "hardswish"),
        ((49, 1031), 24, "leaky"),
        ((700, 16), 40, "mish"),
        (("M", 5, 24), 72, "relu"),
        ((2, "M", 3, 40), 17, "none"),
        ((4, 0), 5, "relu"),
    ]:
        k = shape[-1]
        CASES[f"linear-{'x'.join(map(str, shape))}x{n}-{epilogue}"] = Case(
            f"p = MatMul(x, w) t = Add(p, b) {EPILOGUES[epilogue]}",
            {"x": shape},
            {"w": dense(k, n) if k else np.zeros((0, n), np.float32), "b": floats(n)},
            {"M": (7, 1, 130, 0)} if "M" in shape else {},
        )
    sizes = {"M": (13, 64, 1, 5, 0), "K": (27, 64, 400, 0, 3), "N": (19, 128, 3, 4, 2)}
    for name, a, b in [
        ("plain", ("M", "K"), ("K", "N")),
        ("batched", (2, 3, "M", "K"), (2, 3, "K", "N")),
        ("shared_second", (3, "M", "K"), ("K", "N")),
        ("shared_first", ("M", "K"), (3, "K", "N")),
        ("crossed_batches", (2, 1, "M", "K"), (1, 3, "K", "N")),
        ("grouped_heads", (2, 3, "M", "K"), (2, 1, "K", "N")),
        ("vector_first", ("K",), (2, "K", "N")),
        ("vector_second", (2, "M", "K"), ("K",)),
    ]:
        CASES[f"matmul-{name}"] = Case("y = MatMul(a, b)", {"a": a, "b": b}, {}, sizes)
    for first in 0, 1:
        for second in 0, 1:
            CASES[f"gemm-transposed-{first}{second}"] = Case(
                f"y = Gemm<transA = {first}, transB = {second}, alpha = 0.5, beta = 2.0>(a, b, c)",
                {"a": ("K", "M") if first else ("M", "K"), "b": ("N", "K") if second else ("K", "N"), "c": ("M", 1)},
                sizes=sizes,
            )
    rows = {"M": (37, 1, 96)}
    w = {"w": dense(48, 96)}
    CASES["gemm-transposed_weights"] = Case("y = Gemm<transB = 1>(x, w)", {"x": ("M", 96)}, w, rows)
    CASES["matmul-constant_first"] = Case("y = MatMul(w, x)", {"x": (2, 96, "M")}, w, rows)
    CASES["matmul-constant_batch"] = Case("y = MatMul(x, w)", {"x": (2, 3, "M", 20)}, {"w": floats(3, 20, 9)}, rows)
    CASES["matmul-residual"] = Case("t = MatMul(x, w) y = Add(t, r)", {"x": ("M", 48), "r": ("M", 96)}, w, rows)
    CASES["matmul-two_outputs"] = Case("t = MatMul(x, w) y = Relu(t)", {"x": ("M", 48)}, w, rows, "y t")
    CASES["matmul-transposed_output"] = Case("t = MatMul(x, w) y = Transpose(t)", {"x": ("M", 48)}, w, rows)
    CASES["matmul-shared_weights"] = Case(
        "t = MatMul(x, w) u = Transpose(w) y = MatMul(t, u) z = MatMul(y, w)", {"x": ("M", 48)}, w, rows, "y z"
    )
    CASES["matmul-gated"] = Case(
        "t = MatMul(x, w) a, b = Split<axis = 1, num_outputs = 2>(t) g = Gelu(a) y = Mul(g, b)",
        {"x": ("M", 48)},
        w,
        rows,
    )
    CASES["matmul-sliced_input"] = Case(
        "s = Slice(x, from, to, axis) y = MatMul(s, w)",
        {"x": ("M", 53)},
        w | {"from": i64([3]), "to": i64([51]), "axis": i64([1])},
        rows,
    )
    CASES["matmul-split_heads"] = Case(
        "t = MatMul(x, w) h = Reshape(t, heads) y = Transpose<perm = [0, 2, 1, 3]>(h)",
        {"x": (2, "M", 48)},
        w | {"heads": i64([0, 0, 4, 24])},
        rows,
    )


IMAGES = {"B": (1, 3, 0), "H": (15, 9, 8), "W": (18, 31, 8)}


def add_conv(name, channels, outputs, taps, epilogue="relu", spatial=("H", "W"), op="Conv", **given):
    groups = given.get("group", 1)
    shape = (outputs, channels // groups) if op == "Conv" else (channels, outputs // groups)
    CASES[f"conv-{name}"] = Case(
        f"t = {op}{attributes(**given)}(x, w, b) {EPILOGUES[epilogue]}",
        {"x": ("B", channels, *spatial)},
        {"w": filters(*shape, *taps), "b": floats(outputs)},
        IMAGES,
    )


def add_convs():
    same = {"pads": [1, 1, 1, 1]}
    add_conv("pointwise", 64, 96, (1, 1), "silu")
    add_conv("pointwise_odd", 13, 7, (1, 1), "hardswish")
    add_conv("pointwise_strided", 32, 40, (1, 1), strides=[2, 2])
    add_conv("pointwise_deep", 520, 136, (1, 1), spatial=(7, 7))
    add_conv("one_pixel", 72, 24, (1, 1), spatial=(1, 1))
    add_conv("3x3", 32, 32, (3, 3), **same)
    add_conv("3x3_wide", 64, 80, (3, 3), "silu", **same)
    add_conv("3x3_large_image", 48, 32, (3, 3), spatial=(37, 42), **same)
    add_conv("3x3_deep", 136, 40, (3, 3), spatial=(7, 7), **same)
    add_conv("3x3_odd", 11, 19, (3, 3), "leaky", **same)
    add_conv("3x3_unpadded", 40, 48, (3, 3), "none")
    add_conv("3x3_strided", 16, 32, (3, 3), strides=[2, 2], **same)
    add_conv("3x3_dilated", 16, 24, (3, 3), dilations=[2, 3], pads=[2, 3, 2, 3])
    add_conv("uneven_pads", 8, 8, (2, 4), "tanh", pads=[0, 3, 2, 1], strides=[1, 3])
    add_conv("pads_beyond_the_taps", 32, 32, (3, 3), pads=[4, 5, 4, 3])
    add_conv("same_upper", 8, 16, (3, 3), auto_pad='"SAME_UPPER"', strides=[2, 2])
    add_conv("1x7", 24, 24, (1, 7), pads=[0, 3, 0, 3])
    add_conv("7x1", 24, 24, (7, 1), pads=[3, 0, 3, 0])
    add_conv("stem_7x7", 3, 64, (7, 7), strides=[2, 2], pads=[3, 3, 3, 3])
    add_conv("stem_3x3", 3, 16, (3, 3), "silu", strides=[2, 2], **same)
    add_conv("stem_grey", 1, 6, (5, 5), "tanh")
    add_conv("stem_dilated", 4, 10, (3, 3), dilations=[2, 2])
    add_conv("stem_pointwise", 3, 8, (1, 1))
    add_conv("patches", 3, 48, (16, 16), "none", spatial=(32, 48), strides=[16, 16])
    add_conv("one_filter", 24, 1, (3, 3), "none", **same)
    add_conv("two_groups", 32, 48, (3, 3), group=2, **same)
    add_conv("narrow_groups", 32, 32, (3, 3), group=8, **same)
    add_conv("odd_groups", 15, 21, (1, 1), group=3)
    add_conv("depthwise_3x3", 32, 32, (3, 3), "hardswish", group=32, **same)
    add_conv("depthwise_5x5_strided", 72, 72, (5, 5), group=72, strides=[2, 2], pads=[2, 2, 2, 2])
    add_conv("depthwise_7x7", 200, 200, (7, 7), "gelu", spatial=(7, 7), group=200, pads=[3, 3, 3, 3])
    add_conv("depthwise_odd", 13, 13, (3, 3), group=13, dilations=[2, 2], **same)
    add_conv("depthwise_image", 3, 3, (3, 3), "none", group=3, **same)
    add_conv("depthwise_doubled", 8, 16, (3, 3), group=8, **same)
    add_conv("1d", 20, 24, (5,), "gelu", spatial=("W",), pads=[2, 2])
    add_conv("1d_audio", 1, 32, (10,), spatial=(400,), strides=[5])
    add_conv("1d_depthwise", 24, 24, (4,), "silu", spatial=("W",), group=24, pads=[3, 0])
    add_conv("3d", 8, 12, (3, 3, 3), spatial=(4, "H", 6), pads=[1] * 6, strides=[1, 2, 1])
    add_conv("3d_stem", 3, 16, (2, 3, 3), spatial=(4, 7, "W"))
    add_conv("3d_depthwise", 16, 16, (3, 3, 3), spatial=(3, 5, "W"), group=16, pads=[1] * 6)
    transposed = functools.partial(add_conv, op="ConvTranspose")
    transposed("transposed_2x2", 32, 16, (2, 2), strides=[2, 2])
    transposed("transposed_4x4", 16, 3, (4, 4), "tanh", strides=[2, 2], **same)
    transposed("transposed_3x3", 9, 10, (3, 3), strides=[2, 3], output_padding=[1, 2], dilations=[2, 1], **same)
    transposed("transposed_unstrided", 8, 8, (3, 3))
    transposed("transposed_groups", 12, 8, (3, 3), group=2, strides=[2, 2])
    transposed("transposed_depthwise", 16, 16, (4, 4), group=16, strides=[2, 2], **same)
    transposed("transposed_1d", 16, 8, (8,), "leaky", spatial=("W",), strides=[4], pads=[2, 2])

    def add(name, body, inputs=None, **weights):
        CASES[f"conv-{name}"] = Case(body, {"x": ("B", 16, "H", "W")} | (inputs or {}), weights, IMAGES)

    padded = "Conv<pads = [1, 1, 1, 1]>"
    add("weights_as_input", f"y = {padded}(x, w)", {"w": (10, 16, 3, 3)})
    add("depthwise_weights_as_input", "y = Conv<group = 16>(x, w)", {"w": (16, 1, 3, 3)})
    add(
        "bottleneck",
        f"a = Conv(x, u) b = Relu(a) c = {padded}(b, v) d = Relu(c) e = Conv(d, w) f = Add(e, x) y = Relu(f)",
        u=filters(32, 16, 1, 1),
        v=filters(32, 32, 3, 3),
        w=filters(16, 32, 1, 1),
    )
    add(
        "split_and_concat",
        f"t = Conv(x, u) a, b = Split<axis = 1, num_outputs = 2>(t) c = {padded}(b, v) "
        "d = Concat<axis = 1>(a, b, c) y = Conv(d, w)",
        u=filters(24, 16, 1, 1),
        v=filters(10, 12, 3, 3),
        w=filters(8, 34, 1, 1),
    )
    add(
        "squeeze_and_excite",
        "t = Conv(x, u) m = GlobalAveragePool(t) e = Conv(m, v) g = HardSigmoid(e) s = Mul(t, g) y = Conv(s, w)",
        u=filters(40, 16, 1, 1),
        v=filters(40, 40, 1, 1),
        w=filters(8, 40, 1, 1),
    )


def add_pools():
    for op in "MaxPool", "AveragePool":
        for name, channels, spatial, given in [
            ("3x3_strided", 64, ("H", "W"), {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1, 1, 1, 1]}),
            ("2x2_ceil", 20, ("H", "W"), {"kernel_shape": [2, 2], "strides": [2, 2], "ceil_mode": 1}),
            ("5x5", 136, ("H", "W"), {"kernel_shape": [5, 5], "pads": [2, 2, 2, 2]}),
            ("dilated", 7, ("H", "W"), {"kernel_shape": [3, 2], "dilations": [2, 3]}),
            ("image", 3, ("H", "W"), {"kernel_shape": [3, 3], "pads": [1, 0, 0, 1]}),
            ("one_channel", 1, ("H", "W"), {"kernel_shape": [3, 3], "pads": [1, 1, 1, 1]}),
            ("1d", 9, ("W",), {"kernel_shape": [4], "strides": [3]}),
            ("3d", 8, (5, "H", 4), {"kernel_shape": [2, 3, 2], "strides": [2, 1, 2]}),
        ]:
            body = f"t = {op}{attributes(**given)}(x) y = Tanh(t)"
            CASES[f"pool-{op}-{name}"] = Case(body, {"x": ("B", channels, *spatial)}, {}, IMAGES)
    for op in "GlobalAveragePool", "GlobalMaxPool":
        CASES[f"pool-{op}"] = Case(f"y = {op}(x)", {"x": ("B", 10, "H", "W")}, {}, IMAGES)
        CASES[f"pool-{op}-channels_last"] = Case(
            f"t = Conv(x, w) y = {op}(t)", {"x": ("B", 8, "H", "W")}, {"w": filters(72, 8, 1, 1)}, IMAGES
        )


def add_attention():
    sizes = {"B": (2, 1, 1, 0), "Q": (37, 1, 130, 3), "S": (45, 300, 130, 3)}

    def add(name, depth, body="y = Attention(q, k, v)", heads=(2, 2), value_depth=None, weights=None, **inputs):
        shapes = {
            "q": ("B", heads[0], "Q", depth),
            "k": ("B", heads[1], "S", depth),
            "v": ("B", heads[1], "S", value_depth or depth),
        }
        CASES[f"attention-{name}"] = Case(body, shapes | inputs, weights or {}, sizes)

    for depth in 20, 32, 40, 64, 80, 128, 256, 512:
        add(f"head_{depth}", depth, heads=(2, 2) if depth <= 128 else (1, 1))
    add("narrow_keys", 32, value_depth=64)
    add("odd_heads", 7, value_depth=11)
    add("grouped_heads", 64, heads=(6, 2))
    add("causal", 64, "y = Attention<is_causal = 1>(q, k, v)")
    add("sharp", 32, "y = Attention<scale = 1.0>(q, k, v)")
    masked = "y = Attention(q, k, v, mask)"
    add("bias", 64, masked, mask=("B", 2, "Q", "S"))
    add("shared_bias", 32, masked, mask=("Q", "S"))
    add("bool_mask", 64, masked, mask=(mostly_true, ("B", 1, "Q", "S")))
    scores = "kt = Transpose<perm = [0, 1, 3, 2]>(k) s = MatMul(q, kt) scaled = Mul(s, scale) "
    weigh = "p = Softmax(masked) y = MatMul(p, v)"
    constants = {"scale": f32(0.125), "zero": f32(0), "lowest": np.finfo(np.float32).min.reshape(())}
    add(
        "padding_mask",
        64,
        f"{scores} bias = Where(keep, zero, lowest) masked = Add(scaled, bias) {weigh}",
        weights=constants,
        keep=(mostly_true, ("B", 1, 1, "S")),
    )
    add(
        "transposed_bias",
        32,
        f"{scores} bias = Transpose(b) masked = Add(scaled, bias) {weigh}",
        weights={"scale": f32(0.125)},
        b=("S", "Q"),
    )
    CASES["attention-projected"] = Case(
        "t = MatMul(x, w) q, k, v = Split<axis = 2, num_outputs = 3>(t) "
        "a = Attention<q_num_heads = 3, kv_num_heads = 3>(q, k, v) y = Add(a, x)",
        {"x": ("B", "Q", 96)},
        {"w": dense(96, 288)},
        sizes,
    )


def add_row_work():
    # The shape, and the axes.
    layouts = {
        "rows": (("B", 5, 777), [2]),
        "short_rows": (("B", 301, 3), [2]),
        "long_rows": (("B", 20011), [1]),
        "columns": (("B", 130, 37), [1]),
        "long_columns": ((3001, "B", 9), [0]),
        "few_columns": (("B", 100, 2), [1]),
        "apart": ((6, "B", 10, 7), [0, 2]),
        "ends": ((6, "B", 10, 21), [0, 3]),
        "everything": ((70, "B", 90), [0, 1, 2]),
    }
    batches = {"B": (2, 1, 5, 0)}
    for name, (shape, axes) in layouts.items():
        x, weights = {"x": shape}, {"axes": i64(axes)}
        CASES[f"reduce-sum-{name}"] = Case("a = Abs(x) y = ReduceSum<keepdims = 0>(a, axes)", x, weights, batches)
        CASES[f"reduce-max-{name}"] = Case("y = ReduceMax(x, axes)", x, weights, batches)
        if len(axes) == 1:
            CASES[f"softmax-{name}"] = Case(f"y = Softmax<axis = {axes[0]}>(x)", x, {}, batches)
    lengths = {"B": (3, 1, 2), "L": (50, 1000, 1)}
    for op in "ReduceMin", "ReduceMean", "ReduceProd", "ReduceL2", "ReduceLogSumExp":
        for axis in 1, 2:
            CASES[f"reduce-{op}-{axis}"] = Case(
                f"y = {op}(x, axes)", {"x": (near_one, ("B", 24, "L"))}, {"axes": i64([axis])}, lengths
            )
    CASES["reduce-nothing"] = Case("y = ReduceSum(x, axes)", {"x": (3, "L", 20)}, {"axes": i64([1])}, {"L": (0, 4)})
    CASES["reduce-product_of_two"] = Case(
        "p = Mul(a, b) t = ReduceSum(p, axes) y = Tanh(t)",
        {"a": ("B", 9, "L"), "b": (9, 1)},
        {"axes": i64([1])},
        lengths,
    )
    CASES["softmax-log"] = Case("y = LogSoftmax(x)", {"x": ("B", 9, "L")}, {}, lengths)
    CASES["softmax-large_scores"] = Case("t = Mul(x, k) y = Softmax(t)", {"x": ("B", "L")}, {"k": f32(64)}, lengths)
    for width in 5, 64, 768, 1001, 5000:
        x, affine = {"x": ("B", 7, width)}, {"g": floats(width), "b": floats(width)}
        CASES[f"norm-layer-{width}"] = Case("y = LayerNormalization(x, g, b)", x, affine, batches)
        CASES[f"norm-rms-{width}"] = Case("y = RMSNormalization(x, g)", x, {"g": floats(width)}, batches)
    affine = {"g": floats(96), "b": floats(96)}
    CASES["norm-layer-offset"] = Case(
        "y = LayerNormalization(x, g, b)", {"x": (far_from_zero, ("B", 96))}, affine, batches
    )
    CASES["norm-layer-residual"] = Case(
        "t = Add(x, r) y = LayerNormalization(t, g, b)", {"x": ("B", 9, 96), "r": (9, 96)}, affine, batches, "y t"
    )
    CASES["norm-layer-transposed"] = Case(
        "t = Transpose<perm = [0, 2, 1]>(x) y = LayerNormalization(t, g, b)", {"x": ("B", 96, 35)}, affine, batches
    )
    for name, op in [
        ("instance", "InstanceNormalization"),
        ("group", "GroupNormalization<num_groups = 3>"),
        ("narrow_group", "GroupNormalization<num_groups = 24>"),
    ]:
        CASES[f"norm-{name}"] = Case(f"y = {op}(x, g, b)", {"x": ("B", 96, "H", "W")}, affine, IMAGES)
        CASES[f"norm-{name}-channels_last"] = Case(
            f"c = Conv(x, u) t = {op}(c, g, b) s = Sigmoid(t) a = Mul(t, s) y = Conv(a, v)",
            {"x": ("B", 8, "H", "W")},
            affine | {"u": filters(96, 8, 1, 1), "v": filters(8, 96, 1, 1)},
            IMAGES | {"H": (33, 5, 8)},
        )


def add_maps():
    def add(name, body, inputs=None, **weights):
        CASES[f"map-{name}"] = Case(body, {"x": ("B", 12, "H", "W")} | (inputs or {}), weights, IMAGES)

    for name, epilogue in EPILOGUES.items():
        add(name, f"t = Mul(x, k) {epilogue}", k=f32(3))
    add("broadcasts", "p = Mul(x, a) s = Sub(p, b) y = Max(s, c)", {"a": (12, 1, 1), "b": ("H", 1), "c": ("W",)})
    add("where", "y = Where(keep, x, other)", {"keep": (mostly_true, ("H", "W")), "other": (12, 1, 1)})
    add("integers", "t = Mul(x, k) i = Cast<to = 6>(t) m = Mod(i, n) y = Cast<to = 1>(m)", k=f32(64), n=np.int32([7]))
    add("to_channels_last", "y = Transpose<perm = [0, 2, 3, 1]>(x)")
    add("reversed_axes", "t = Transpose(x) y = Exp(t)")
    add("depth_to_space", "y = DepthToSpace<blocksize = 2>(x)")
    add("concat", "t = Erf(x) y = Concat<axis = 3>(x, t, x)")
    add(
        "strided_slice",
        "y = Slice(x, from, to, axes, steps)",
        **{"from": i64([1, -1]), "to": i64([99, -99]), "axes": i64([2, 3]), "steps": i64([2, -3])},
    )
    for mode in "constant", "reflect", "edge":
        add(f"pad-{mode}", f'y = Pad<mode = "{mode}">(x, pads)', pads=i64([0, 0, 1, 3, 0, 0, 2, 0]))
    for mode in "nearest", "linear", "cubic":
        resize, scales = f'Resize<mode = "{mode}">', f32([1, 1, 2, 2])
        add(f"resize-{mode}", f'y = {resize}(x, "", scales)', scales=scales)
        add(
            f"resize-{mode}-channels_last",
            f'c = Conv(x, u) r = {resize}(c, "", scales) y = Conv(r, v)',
            scales=scales,
            u=filters(24, 12, 1, 1),
            v=filters(8, 24, 1, 1),
        )
    add("grid_sample", "y = GridSample(x, grid)", {"grid": ("B", 30, 4, 2)})
    add("gather_last_axis", "y = Gather<axis = 3>(x, i)", {"i": (indices_below(8), (21,))})
    add("gather_elements", "y = GatherElements<axis = 1>(x, i)", {"i": (indices_below(12), ("B", 5, "H", "W"))})
    CASES["map-embedding"] = Case(
        "e = Gather(table, ids) y = LayerNormalization(e, g)",
        {"ids": (indices_below(50), ("B", "W"))},
        {"table": floats(50, 72), "g": floats(72)},
        IMAGES,
    )


add_matmuls()
add_convs()
add_pools()
add_attention()
add_row_work()
add_maps()


@functools.cache
def expected(name):
    case = CASES[name]
    reference = tensorkiln.build(case.model(), target="cpu", reference=True)
    return [reference.run(case.feed(sizes)) for sizes in case.shapes()]


def check(name, dynamic, tolerance=TOLERANCE, **options):
    case = CASES[name]
    shapes = case.shapes() if dynamic else case.shapes()[:1]
    engine = tensorkiln.build(case.model(None if dynamic else shapes[0]), **options)
    for sizes, want in zip(shapes, expected(name), strict=False):
        assert_outputs_close(engine.run(case.feed(sizes)), want, tolerance)


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("shapes", ["static", "dynamic"])
@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_kernel(target, name, shapes, precision):
    tolerance = TOLERANCE if precision == "fp32" else FP16_TOLERANCE
    check(name, shapes == "dynamic", tolerance, target=target, precision=precision)


@pytest.mark.parametrize("isa", ["portable", "avx2", "avx512", "neon"])
def test_instruction_set(isa, monkeypatch):
    monkeypatch.setenv("KILN_CPU_ISA", isa)
    try:
        tensorkiln.build(CASES["map-relu"].model(), target="cpu")
    except tensorkiln.Error as error:
        if "no instruction set of this processor" not in str(error):
            raise
        pytest.skip(f"this processor has no {isa}")
    for name in CASES:
        try:
            check(name, dynamic=True, target="cpu")
        except AssertionError as error:
            raise AssertionError(f"{name}: {error}") from error


def test_results_do_not_depend_on_the_thread_count():
    for name, case in CASES.items():
        model, inputs = case.model(), case.feed(case.shapes()[0])
        one, five = (tensorkiln.build(model, target="cpu", threads=count).run(inputs) for count in (1, 5))
        for output in one:
            np.testing.assert_array_equal(five[output], one[output], name)


def test_a_workspace_limit_gives_up_winograd_before_it_gives_up_vectors():
    case = CASES["conv-3x3_large_image"]
    sizes = case.shapes()[0]
    engine = tensorkiln.build(case.model(sizes), target="cpu", threads=1, workspace_bytes=200_000)
    assert "reference" not in engine.describe()
    assert_outputs_close(engine.run(case.feed(sizes)), expected("conv-3x3_large_image")[0], TOLERANCE)
