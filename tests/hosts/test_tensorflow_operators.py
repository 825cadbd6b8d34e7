"""Each translation against TensorFlow's own op, at a batch size that no sample has, and near misses."""

import numpy as np
import pytest
import tensorflow as tf
from tensorflow_support import assert_matches, convert

import tensorkiln.tensorflow
from support import Random

raw, nn = tf.raw_ops, tf.nn
random = Random(0)
X, UNIT = random.floats(3, 7, 8, 4), random.between(0.1, 0.9, 3, 5)
INTS, VOLUME = random.ints(-9, 9, 3, 5).astype(np.int32), random.floats(3, 4, 5, 6, 2)
KERNEL, CUBE, MATRIX = random.floats(3, 2, 4, 6), random.floats(2, 3, 2, 2, 3), random.floats(5, 5)
CHANNELS = [random.between(0.5, 2, 4) for _ in range(4)]
NORM = dict(zip(["scale", "offset", "mean", "variance"], CHANNELS, strict=True))
MARGINS = [[0, 0], [1, 2], [3, 0], [0, 0]]


def each(types, **operands):
    return [getattr(raw, name)(**operands) for name in types.split()]


def transposed(x, height, width, strides, padding):
    return nn.conv2d_transpose(x, KERNEL.transpose(0, 1, 3, 2), [tf.shape(x)[0], height, width, 6], strides, padding)


CASES = {
    "unary": (
        lambda x: each("Acos Asin Atan Cos Cosh Erf Erfc Exp Log Reciprocal Rsqrt Sin Sinh Sqrt Square Tan", x=x),
        UNIT,
    ),
    "activations": (
        lambda x: [
            *each("Abs Ceil Floor Neg Round Sigmoid Sign Tanh", x=x),
            *each("Elu LeakyRelu Relu Relu6 Selu Softplus Softsign", features=4 * x),
            *each("LogSoftmax Softmax", logits=x[:, 0, 0]),
            tf.cast(4 * x, tf.int32),
        ],
        X,
    ),
    "binary": (
        lambda x: [
            *each("Add AddV2 Maximum Minimum Mul Pow RealDiv SquaredDifference Sub", x=x, y=UNIT[1, ::-1]),
            tf.add_n([x, x * x, x]),
        ],
        UNIT,
    ),
    "integers": (
        lambda x: [
            *each("Equal FloorDiv FloorMod Greater GreaterEqual Less LessEqual NotEqual", x=x, y=[4, -4, 3, -1, 2]),
            *each("LogicalAnd LogicalOr", x=x > 0, y=x < 4),
            tf.where(~(x > 0), x, 7),
        ],
        INTS,
    ),
    "norms": (
        lambda x: [
            nn.bias_add(x, CHANNELS[0]),
            nn.bias_add(tf.transpose(x, [0, 3, 1, 2]), CHANNELS[0], "NCHW"),
            *(y[0] for y in each("FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3", x=x, **NORM, is_training=False)),
        ],
        X,
    ),
    "products": (
        lambda x, images: [
            tf.matmul(x, MATRIX, transpose_b=True),
            tf.matmul(x, x, transpose_a=True),
            *each("BatchMatMul BatchMatMulV2", x=images, y=images, adj_x=True),
            tf.einsum("bhwc,bhvc->bwv", images, images),
        ],
        UNIT,
        X,
    ),
    "reductions": (
        lambda x: [
            *each("Max Mean Min Prod Sum", input=x, axis=[1, -1]),
            *each("ArgMax ArgMin", input=x, dimension=2),
            tf.reduce_mean(x),
            tf.reduce_sum(x, [], keepdims=True),
        ],
        X,
    ),
    "convolutions": (
        lambda x, volume: [
            nn.conv2d(x, KERNEL, 2, "SAME"),
            nn.conv2d(x, KERNEL, 1, "SAME", dilations=(2, 3)),
            nn.conv2d(x, KERNEL[:, :, :2], (1, 2), "VALID"),
            nn.conv2d(x, KERNEL, 1, MARGINS),
            nn.depthwise_conv2d(x, KERNEL, [1, 2, 2, 1], "SAME"),
            nn.depthwise_conv2d(x, KERNEL, [1, 1, 1, 1], "SAME", dilations=[2, 3]),
            nn.conv3d(volume, CUBE, [1, 1, 2, 1, 1], "SAME"),
            transposed(x, 14, 24, (2, 3), "SAME"),
            transposed(x, 13, 15, 2, "SAME"),
            transposed(x, 16, 17, 2, "VALID"),
            transposed(x, 12, 13, 2, MARGINS),
        ],
        X,
        VOLUME,
    ),
    "pools": (
        lambda x, volume: [
            *(pool(x, 3, 2, padding) for pool in (nn.avg_pool2d, nn.max_pool2d) for padding in ("SAME", "VALID")),
            *(pool(volume, 2, 2, "SAME") for pool in (nn.avg_pool3d, nn.max_pool3d)),
        ],
        X,
        VOLUME,
    ),
    "resize": (
        lambda x: [
            y
            for mode in ({}, {"align_corners": True}, {"half_pixel_centers": True})
            for y in each("ResizeBilinear ResizeNearestNeighbor", images=x, size=[13, 4], **mode)
        ],
        X,
    ),
    "views": (
        lambda x: [
            tf.reshape(x, [tf.shape(x)[0] * 7, -1]),
            tf.squeeze(tf.expand_dims(x, -2), 3),
            nn.space_to_depth(x[:, 1:], 2),
            nn.depth_to_space(x, 2),
            tf.tile(x, [1, 2, 1, 3]),
            tf.broadcast_to(x[:, :1], tf.shape(x)),
            tf.fill(tf.shape(x)[:2], 1.5),
            tf.range(tf.shape(x)[0]),
        ],
        X,
    ),
    "slices": (
        lambda x: [
            x[:, -2, 1:-1:2],
            x[..., ::-1],
            x[:, None, ..., 5:1:-2, None, 0],
            x[:, : tf.shape(x)[0]],
            tf.slice(x, [0, 1, 2, 0], [-1, 3, -1, 2]),
            tf.gather(x, [[3, 0], [1, 1]], axis=2),
        ],
        X,
    ),
    "parts": (
        lambda x: [
            tf.concat([x, -x], -1),
            tf.stack([x, -x], -2),
            *tf.unstack(x, axis=3),
            *tf.split(x, 2, 2),
            *tf.split(x, [1, -1, 2], -3),
        ],
        X,
    ),
    "pads": (lambda x: [tf.pad(x, MARGINS), tf.pad(x, MARGINS, constant_values=2), tf.pad(x, MARGINS, "REFLECT")], X),
}


@pytest.mark.parametrize("case", CASES)
def test_ops_match_tensorflow(case):
    body, *inputs = CASES[case]
    converted = convert(body, [[x[:1] for x in inputs], [np.concatenate([x, x]) for x in inputs]])
    assert (len(converted.segments), converted.left_out) == (1, {})
    assert_matches(converted, body, *inputs)


def test_every_translation_has_a_case():
    def graph_of(body, *inputs):
        specs = (tf.TensorSpec([None, *x.shape[1:]], x.dtype) for x in inputs)
        return tf.function(body).get_concrete_function(*specs).graph

    graphs = [graph_of(*case) for case in CASES.values()]
    assert not set(tensorkiln.tensorflow.OPERATORS) - {op.type for graph in graphs for op in graph.get_operations()}


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        (lambda x: tf.pad(x, MARGINS, "SYMMETRIC"), "SYMMETRIC"),
        (lambda x: raw.FusedBatchNormV3(x=x, **NORM)[0], "training mode"),
        (lambda x: raw.FusedBatchNormV3(x=x, **NORM, is_training=False)[1], "outputs for training"),
        (lambda x: nn.max_pool2d(x, [1, 1, 1, 2], [1, 1, 1, 2], "VALID"), "span batches or channels"),
        (lambda x: tf.gather(x, tf.argmax(x[:, :, 0], 1), batch_dims=1), "batch_dims"),
        (lambda x: tf.reduce_sum(x, tf.shape(x)[0] - 2), "is not a constant"),
        (lambda x: x // 0.3, "not integers"),
        (lambda x: tf.abs(tf.cast(x, tf.complex64)), "complex64"),
    ],
)
def test_near_misses_stay_with_tensorflow(body, reason):
    converted = convert(body, [X])
    assert reason in str(converted)
    np.testing.assert_allclose(converted(X), body(tf.constant(X)), rtol=1e-5, atol=1e-6)
