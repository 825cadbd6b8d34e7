"""Each pattern against TVM's own code for its operator, and near misses that must stay with TVM."""

import numpy as np
import pytest
from tvm import relax
from tvm.relax import op
from tvm.relax.op import nn
from tvm_support import assert_matches_tvm, emit, left_to_tvm, module_of, regions

import tensorkiln.tvm
from support import Random

random = Random(0)
X, Y = random.floats(2, 4, 6, 7), random.floats(4, 1, 7)
UNIT, INTS = random.between(0.1, 0.9, 3, 5), random.ints(-9, 9, 3, 5)
LINE, VOLUME = random.floats(2, 4, 9), random.floats(1, 4, 4, 6, 5)


def weights(*shape):
    return relax.const(random.between(0.5, 1.5, *shape) * random.choice(np.float32([-1, 1]), shape))


def each(names, *operands, of=op):
    return [getattr(of, name)(*operands) for name in names.split()]


def resize(x, size, method, mapping, rounding="", **more):
    modes = {"method": method, "coordinate_transformation_mode": mapping, "rounding_method": rounding}
    return op.image.resize2d(x, size, **modes, **more)


def batch_norm(x, axis, size, **more):
    variance = relax.const(random.between(0.5, 2, size))
    return nn.batch_norm(x, weights(size), weights(size), weights(size), variance, axis, **more)[0]


CASES = {
    "unary": (
        lambda x: [
            *each("abs acos asin asinh atan atanh cos cosh erf exp log negative rsqrt sigmoid sin sinh sqrt", x),
            *each("square tan tanh", x),
            op.acosh(x + relax.const(1.0)),
        ],
        UNIT,
    ),
    "activations": (
        lambda x: [
            *each("ceil floor sign", x),
            *each("gelu gelu_tanh log_softmax relu silu softmax", x, of=nn),
            nn.softmax(x, 1),
            nn.leakyrelu(x, 0.2),
            nn.prelu(x, weights(4)),
            op.clip(x, -0.5, 1),
            op.astype(x, "int32"),
        ],
        X,
    ),
    "binary": (lambda x, y: [*each("add divide maximum minimum multiply subtract", x, y), op.power(x * x, y)], X, Y),
    "constant first": (lambda x: each("divide subtract", weights(7), x), X),
    "integers": (lambda x: [op.divide(x, relax.const(4, "int64")), op.clip(x, -2, 3), op.sum(x, 0)], INTS),
    "logic": (
        lambda x, y: [
            *each("equal greater greater_equal less less_equal not_equal", x, y),
            *each("logical_and logical_or", op.less(x, y), op.less(op.negative(x), y)),
            op.where(op.logical_not(op.less(x, y)), x, y),
        ],
        INTS,
        INTS[1],
    ),
    "matmul": (lambda x: [op.matmul(x, weights(7, 3)), op.matmul(weights(5, 6), x), op.matmul(x, weights(7))], X),
    "wider product": (lambda x, y: op.matmul(x, y, "int32"), INTS.astype(np.int8) * 9, INTS.T.astype(np.int8) * 9),
    "convolutions": (
        lambda x, line, volume: [
            nn.conv2d(x, weights(6, 2, 3, 2), (2, 1), (0, 1, 2, 3), (1, 2), groups=2),
            nn.conv2d(x, weights(3, 2, 7, 5), padding=1, data_layout="NHWC", kernel_layout="HWIO"),
            nn.conv2d_transpose(x, weights(4, 3, 3, 2), (2, 3), (1, 0, 0, 1), (1, 2)),
            nn.conv1d(line, weights(3, 4, 3), 2, (1, 2)),
            nn.conv1d_transpose(line, weights(4, 3, 3), 2, 1),
            nn.conv3d(volume, weights(3, 4, 2, 3, 2), padding=1),
            nn.conv3d_transpose(volume, weights(4, 2, 2, 2, 2), 2),
        ],
        X,
        LINE,
        VOLUME,
    ),
    "pools": (
        lambda x, line, volume: [
            nn.max_pool2d(x, (3, 2), (2, 2), (1, 0, 1, 1)),
            nn.max_pool2d(x, 3, 2, ceil_mode=True, layout="NHWC"),
            nn.avg_pool2d(x, 3, 2, 1),
            nn.avg_pool2d(x, 3, 2, 1, ceil_mode=True, count_include_pad=True),
            nn.adaptive_avg_pool2d(x, 1),
            nn.adaptive_avg_pool2d(x, (2, 3), layout="NHWC"),
            *each("avg_pool1d max_pool1d adaptive_avg_pool1d", line, 3, of=nn),
            *each("avg_pool3d max_pool3d", volume, 2, of=nn),
            nn.adaptive_avg_pool3d(volume, 1),
        ],
        X,
        LINE,
        VOLUME,
    ),
    "resize": (
        lambda x: [
            resize(x, (12, 21), "nearest_neighbor", "asymmetric", "floor"),
            resize(x, (12, 21), "nearest_neighbor", "half_pixel", "round"),
            resize(x, (9, 4), "nearest_neighbor", "asymmetric", "ceil"),
            resize(x, (9, 4), "linear", "half_pixel"),
            resize(x, (9, 4), "linear", "align_corners", layout="NHWC"),
            resize(x, (9, 11), "cubic", "pytorch_half_pixel"),
        ],
        X,
    ),
    "reductions": (lambda x: [*each("max mean min prod sum", x, [1, -1]), op.mean(x), op.sum(x, 2, True)], X),
    "norms": (
        lambda x: [
            nn.layer_norm(x, weights(6, 7), weights(6, 7), [2, 3]),
            nn.rms_norm(x, weights(7), -1),
            nn.group_norm(x, weights(4), weights(4), 2, 1, [2, 3]),
            batch_norm(x, 1, 4, training=False),
            batch_norm(x, 3, 7, training=False, center=False, scale=False),
        ],
        X,
    ),
    "views": (
        lambda x, y: [
            op.reshape(x, (8, -1)),
            op.flatten(x),
            nn.batch_flatten(x),
            op.squeeze(y),
            op.expand_dims(y, [0, -1]),
            op.broadcast_to(y, (2, 4, 3, 7)),
            op.permute_dims(x),
            op.permute_dims(x, [0, -1, 1, 2]),
            op.strided_slice(x, [1, 3], [1, -2], [99, 0], [2, -2]),
            op.strided_slice(x, [2], [-4], [-1]),
        ],
        X,
        Y,
    ),
    "parts": (
        lambda x: [
            op.concat([x, x * x], -1),
            op.stack([x, x * x], 2),
            emit(op.split(x, 3, 2))[2],
            emit(op.split(x, [1, 5], 3))[1],
        ],
        X,
    ),
    "take": (
        lambda x, i: [op.take(x, i, 2, "wrap"), op.take(x, i, -1, "clip"), op.take(i, relax.const(1), 0)],
        X,
        INTS,
    ),
    "pad": (
        lambda x: [
            nn.pad(x, [0, 0, 0, 0, 1, 2, 3, 0], m, 1.5) for m in ("constant", "reflect", "replicate", "circular")
        ],
        X,
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_operators_match_tvm(case):
    body, *inputs = CASES[case]
    module = module_of(body, *inputs)
    split = tensorkiln.tvm.partition(module)
    assert_matches_tvm(module, inputs, region_count=len(regions(split)))


def test_every_pattern_has_a_case():
    used = {name for case in CASES.values() for name in left_to_tvm(module_of(*case))}
    assert used == set(tensorkiln.tvm.OPERATORS)


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        (lambda x: resize(x, (9, 4), "nearest_neighbor", "asymmetric", "round"), "ties to even"),
        (lambda x: resize(x, (9, 4), "linear", "tf_half_pixel_for_nn"), "maps by tf_half_pixel_for_nn"),
        (lambda x: nn.adaptive_avg_pool2d(x, 4), "windows differ"),
        (lambda x: nn.layer_norm(x, weights(4), weights(4), 1), "not the last"),
        (lambda x: batch_norm(x, 1, 4, training=True), "training"),
        (lambda x: op.take(x, relax.const([9]), 1, "nan"), "mode is nan"),
        (lambda x: op.astype(x, "int4"), "does not take int4"),
    ],
)
def test_near_misses_stay_with_tvm(body, reason, caplog):
    caplog.set_level("INFO", "tensorkiln")
    assert not regions(tensorkiln.tvm.partition(module_of(body, X)))
    assert reason in caplog.text
