"""The add_* layers of tensorkiln.tensorrt, against NumPy, or ONNX Runtime where a window slides."""

import math

import numpy as np
import pytest

import tensorkiln.tensorrt as trt
from support import FP16_TOLERANCE, Random, assert_close, f32, i64, parse, run_onnxruntime
from tensorrt_support import Build, infer

pytestmark = pytest.mark.usefixtures("on_cpu")

RANDOM = Random(0)
X, OTHER = RANDOM.floats(2, 4, 5, 6), RANDOM.floats(2, 4, 5, 6)
W, BIAS, GRID = RANDOM.conv(6, 2, 3, 2), RANDOM.floats(6), RANDOM.between(-1.2, 1.2, 2, 3, 3, 2)
CHANNEL = RANDOM.between(1, 2, 1, 4, 1, 1)
WHOLE = np.int32([-7, -1, 0, 7])
erf = np.vectorize(math.erf)


class Sketch:
    """`sketch.softmax(x, axes=1)` is add_softmax with that setting. Arrays in a tensor's place become constants."""

    def __init__(self, network):
        self.network = network

    def constant(self, value):
        value = np.asarray(value)
        return self.network.add_constant(value.shape, value).get_output(0)

    def __getattr__(self, name):
        def add(*arguments, inputs=(), **settings):
            layer = getattr(self.network, f"add_{name}")(*arguments)
            for key, value in settings.items():
                setattr(layer, key, value)
            for index, tensor in dict(inputs).items():
                layer.set_input(index, tensor)
            return layer.get_output(0)

        return add


def onnx_op(text, **constants):
    return run_onnxruntime(
        parse(19, f"(float[2, 4, 5, 6] x) => (float[a, b, c, d] y) {{ y = {text} }}", **constants), {"x": X}
    )["y"]


def normalized(x, axes):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + 1e-5)


def softmax(x, axis):
    return np.exp(x) / np.exp(x).sum(axis, keepdims=True)


def padded(mode, **options):
    return np.pad(X, [(0, 0), (0, 0), (2, 1), (0, 3)], mode, **options)


def sliced(mode, **options):
    return lambda s, x: s.slice(x, (0, 0, -2, 0), (2, 4, 8, 9), (1,) * 4, mode=trt.SampleMode[mode], **options)


def activation(name, **settings):
    return lambda s, x: s.activation(x, trt.ActivationType[name], **settings)


def binary(name, a=None, b=OTHER):
    return lambda s, x: s.elementwise(x if a is None else s.constant(a), s.constant(b), trt.ElementWiseOperation[name])


def product(first, other, second):
    return lambda s, x: s.matrix_multiply(x, trt.MatrixOperation[first], s.constant(other), trt.MatrixOperation[second])


GROUPED = normalized(X.reshape(2, 2, -1), 2)
CASES = {
    "convolution": (
        lambda s, x: s.convolution_nd(
            x, 6, (3, 2), W, trt.Weights(BIAS), stride_nd=(2, 1), padding_nd=(1, 0), dilation_nd=(1, 2), num_groups=2
        ),
        onnx_op("Conv <strides = [2, 1], pads = [1, 0, 1, 0], dilations = [1, 2], group = 2> (x, w, b)", w=W, b=BIAS),
    ),
    "convolution by a tensor": (
        lambda s, x: s.convolution_nd(
            x,
            6,
            (3, 2),
            trt.Weights(),
            num_groups=2,
            padding_mode=trt.PaddingMode.SAME_LOWER,
            inputs={1: s.constant(W)},
        ),
        onnx_op('Conv <auto_pad = "SAME_LOWER", group = 2> (x, w)', w=W),
    ),
    "deconvolution": (
        lambda s, x: s.deconvolution_nd(
            x, 6, (3, 2), W.ravel(), BIAS, stride_nd=(2, 2), post_padding=(1, 0), num_groups=2
        ),
        onnx_op(
            "ConvTranspose <strides = [2, 2], pads = [0, 0, 1, 0], group = 2> (x, w, b)",
            w=W.reshape(4, 3, 3, 2),
            b=BIAS,
        ),
    ),
    "max pool": (
        lambda s, x: s.pooling_nd(
            x, trt.PoolingType.MAX, (2, 2), stride_nd=(2, 2), padding_mode=trt.PaddingMode.EXPLICIT_ROUND_UP
        ),
        onnx_op("MaxPool <kernel_shape = [2, 2], strides = [2, 2], ceil_mode = 1> (x)"),
    ),
    "average pool": (
        lambda s, x: s.pooling_nd(x, trt.PoolingType.AVERAGE, (3, 3), padding_nd=(1, 1)),
        onnx_op("AveragePool <kernel_shape = [3, 3], pads = [1, 1, 1, 1]> (x)"),
    ),
    "blended pool": (
        lambda s, x: s.pooling_nd(x, trt.PoolingType.MAX_AVERAGE_BLEND, (5, 6), blend_factor=0.25),
        0.75 * X.max((2, 3), keepdims=True) + 0.25 * X.mean((2, 3), keepdims=True),
    ),
    "lrn": (
        lambda s, x: s.lrn(x, 3, 0.5, 0.75, 2),
        onnx_op("LRN <size = 3, alpha = 0.5, beta = 0.75, bias = 2.0> (x)"),
    ),
    "padding": (lambda s, x: s.padding_nd(x, (2, -1), (1, 3)), padded("constant")[..., 1:]),
    "nearest resize": (lambda s, x: s.resize(x, scales=[1, 1, 2, 2]), X.repeat(2, 2).repeat(2, 3)),
    "linear resize": (
        lambda s, x: s.resize(
            x,
            shape=(2, 4, 7, 4),
            resize_mode=trt.InterpolationMode.LINEAR,
            coordinate_transformation=trt.ResizeCoordinateTransformation.HALF_PIXEL,
        ),
        onnx_op('Resize <mode = "linear"> (x, , , sizes)', sizes=i64([2, 4, 7, 4])),
    ),
    "grid sample": (
        lambda s, x: s.grid_sample(x, s.constant(GRID), sample_mode=trt.SampleMode.CLAMP),
        onnx_op('GridSample <padding_mode = "border"> (x, grid)', grid=GRID),
    ),
    "relu": (activation("RELU"), np.maximum(X, 0)),
    "leaky relu": (activation("LEAKY_RELU", alpha=2), np.where(X > 0, X, 2 * X)),
    "selu": (activation("SELU", alpha=2, beta=3), 3 * np.where(X > 0, X, 2 * np.expm1(X))),
    "clip": (activation("CLIP", alpha=0, beta=0.5), X.clip(0, 0.5)),
    "softplus": (activation("SOFTPLUS", alpha=2, beta=3), 2 * np.log1p(np.exp(3 * X))),
    "scaled tanh": (activation("SCALED_TANH", alpha=2, beta=3), 2 * np.tanh(3 * X)),
    "hard sigmoid": (activation("HARD_SIGMOID", alpha=1, beta=0.25), (X + 0.25).clip(0, 1)),
    "gelu": (activation("GELU_ERF"), f32(X * (1 + erf(X / 2**0.5)) / 2)),
    "prelu": (lambda s, x: s.parametric_relu(x, s.constant(CHANNEL)), np.where(X > 0, X, CHANNEL * X)),
    "sum with a half": (binary("SUM", b=np.float16([[[[2]]]])), X + 2),
    "less": (binary("LESS"), X < OTHER),
    "floor of floats": (binary("FLOOR_DIV"), X // OTHER),
    "floor of integers": (binary("FLOOR_DIV", WHOLE, i64([2, 2, -2, -2])), WHOLE // i64([2, 2, -2, -2])),
    "reciprocal": (lambda s, x: s.unary(x, trt.UnaryOperation.RECIP), 1 / X),
    "select": (lambda s, x: s.select(s.constant(X > 0), x, s.constant(OTHER)), np.where(X > 0, X, OTHER)),
    "channel scale": (
        lambda s, x: s.scale(x, trt.ScaleMode.CHANNEL, BIAS[:4], CHANNEL, f32([2] * 4)),
        (X * CHANNEL + BIAS[:4, None, None]) ** 2,
    ),
    "uniform scale": (lambda s, x: s.scale(x, trt.ScaleMode.UNIFORM, f32([3])), X + 3),
    "elementwise scale": (
        lambda s, x: s.scale_nd(x, trt.ScaleMode.ELEMENTWISE, None, OTHER[0, 0], None, 2),
        X * OTHER[0, 0],
    ),
    "softmax of channels": (lambda s, x: s.softmax(x), softmax(X, 1)),
    "softmax": (lambda s, x: s.softmax(x, axes=1 << 3), softmax(X, 3)),
    "mean": (lambda s, x: s.reduce(x, trt.ReduceOperation.AVG, 0b1010, False), X.mean((1, 3))),
    "cumulative": (
        lambda s, x: s.cumulative(x, s.constant(np.int32(2)), trt.CumulativeOperation.SUM, False, False),
        X.cumsum(2),
    ),
    "least two": (lambda s, x: s.topk(x, trt.TopKOperation.MIN, 2, 1 << 2), np.sort(X, 2)[:, :, :2]),
    "layer norm": (
        lambda s, x: s.normalization(x, s.constant(OTHER[:1, :1, :1]), s.constant(CHANNEL), 1 << 3),
        normalized(X, 3) * OTHER[0, 0, 0] + CHANNEL,
    ),
    "group norm": (
        lambda s, x: s.normalization(x, s.constant(CHANNEL[:, :2]), s.constant(CHANNEL[:, 2:]), 0b1100, num_groups=2),
        (GROUPED * CHANNEL[:, :2, 0] + CHANNEL[:, 2:, 0]).reshape(X.shape),
    ),
    "group norm by channel": (
        lambda s, x: s.normalization(x, s.constant(CHANNEL), s.constant(CHANNEL), 0b1100, num_groups=2),
        (GROUPED.reshape(X.shape) + 1) * CHANNEL,
    ),
    "product": (product("NONE", OTHER, "TRANSPOSE"), X @ OTHER.swapaxes(2, 3)),
    "product with a vector": (
        product("TRANSPOSE", OTHER[..., 0], "VECTOR"),
        np.einsum("abij,abi->abj", X, OTHER[..., 0]),
    ),
    "einsum": (lambda s, x: s.einsum([x, s.constant(BIAS)], "abcd,d->ca"), np.einsum("abcd,d->ca", X, BIAS)),
    "quantize": (
        lambda s, x: s.dequantize(s.quantize(x, scale := s.constant(f32([1 / 64]))), scale),
        (X * 64).round().clip(-128, 127) / 64,
    ),
    "quantize by channel": (
        lambda s, x: s.dequantize(s.quantize(x, scale := s.constant(CHANNEL.ravel()), axis=1), scale, axis=1),
        (X / CHANNEL).round() * CHANNEL,
    ),
    "cast": (lambda s, x: s.cast(x, trt.int32), X.astype(np.int32)),
    "shape": (lambda s, x: s.shape(x), i64(X.shape)),
    "range": (
        lambda s, x: s.fill((4,), trt.FillOperation.LINSPACE, trt.int32, alpha=3, beta=-2),
        np.int32([3, 1, -1, -3]),
    ),
    "ramp": (
        lambda s, x: s.fill((2, 3), trt.FillOperation.LINSPACE, inputs={2: s.constant(f32([10, 0.5]))}),
        f32([[0, 0.5, 1], [10, 10.5, 11]]),
    ),
    "shuffle": (
        lambda s, x: s.shuffle(
            x, first_transpose=trt.Permutation([0, 2, 3, 1]), reshape_dims=(0, -1, 2), second_transpose=(2, 0, 1)
        ),
        X.transpose(0, 2, 3, 1).reshape(2, -1, 2).transpose(2, 0, 1),
    ),
    "shuffle by a tensor": (
        lambda s, x: s.shuffle(
            x, inputs={1: s.concatenation([s.slice(s.shape(x), (0,), (1,), (1,)), s.constant(np.int32([-1]))])}
        ),
        X.reshape(2, -1),
    ),
    "squeeze": (
        lambda s, x: s.squeeze(s.unsqueeze(x, s.constant(np.int32([0, 2]))), s.constant(np.int32([0]))),
        X[:, None],
    ),
    "concatenation": (lambda s, x: s.concatenation([x, s.constant(OTHER)]), np.concatenate([X, OTHER], 1)),
    "slice": (lambda s, x: s.slice(x, (1, 0), (2, 3), (2, 2), axes=(1, -1)), X[:, 1::2, :, ::2]),
    "slice backwards": (lambda s, x: s.slice(x, (1, 3, 0, 0), (3, 4, 5, 6), (0, -1, 1, 1)), X[[1, 1, 1], ::-1]),
    "wrap": (sliced("WRAP"), padded("wrap")),
    "clamp": (sliced("CLAMP"), padded("edge")),
    "reflect": (sliced("REFLECT"), padded("reflect")),
    "fill": (lambda s, x: sliced("FILL", inputs={4: s.constant(f32(7))})(s, x), padded("constant", constant_values=7)),
    "gather": (lambda s, x: s.gather(x, s.constant(np.int32([[3, 0]])), 2), X[:, :, [[3, 0]]]),
    "gather by batch": (
        lambda s, x: s.gather(x, s.constant(np.int32([[3], [1]])), 1, num_elementwise_dims=1),
        X[[0, 1], [3, 1]][:, None],
    ),
    "gather elements": (
        lambda s, x: s.gather_v2(x, s.constant(OTHER.argsort(3)), trt.GatherMode.ELEMENT, axis=3),
        np.take_along_axis(X, OTHER.argsort(3), 3),
    ),
    "scatter": (
        lambda s, x: s.scatter(x, s.constant(np.int32([[1]])), s.constant(OTHER[1:]), trt.ScatterMode.ND),
        np.stack([X[0], OTHER[1]]),
    ),
    "one hot": (
        lambda s, x: s.one_hot(s.constant(np.int32([2, 0])), s.constant(f32([0, 1])), s.constant(np.int32(3)), -1),
        np.eye(3, dtype="f4")[[2, 0]],
    ),
    "non-zero": (lambda s, x: s.non_zero(activation("RELU")(s, x)), np.int32((X > 0).nonzero())),
}


def started(shape=(-1, *X.shape[1:])):
    build = Build()
    return build, Sketch(build.network), build.network.add_input("x", trt.float32, shape)


def result(build, tensor, x=X):
    tensor.name = "y"
    build.network.mark_output(tensor)
    return infer(build.engine(), x=x)["y"]


@pytest.mark.parametrize("name", CASES)
def test_layer(name):
    (make, want), (build, sketch, x) = CASES[name], started()
    y = make(sketch, x)
    assert trt.nptype(y.dtype) == want.dtype
    assert all(size in (-1, wanted) for size, wanted in zip(y.shape, want.shape, strict=True))
    assert_close(result(build, y), want)
    assert build.log.take() == ""


def test_every_operation_is_an_operator():
    build, sketch, x = started()
    truth = sketch.cast(x, trt.bool)
    for op in trt.UnaryOperation:
        assert sketch.unary(truth if op.name == "NOT" else x, op).shape == x.shape
    for op in trt.ElementWiseOperation:
        assert sketch.elementwise(*[truth if op.name in ("AND", "OR", "XOR") else x] * 2, op).shape == x.shape
    for op in trt.ActivationType:
        assert sketch.activation(x, op).shape == x.shape
    for op in trt.ReduceOperation:
        assert sketch.reduce(x, op, 0b1110, True).shape == (-1, 1, 1, 1)
    assert build.log.take() == ""


def test_random_fills():
    for op, mean, deviation in (
        (trt.FillOperation.RANDOM_UNIFORM, 4, 2 / 12**0.5),
        (trt.FillOperation.RANDOM_NORMAL, 3, 5),
    ):
        build, sketch, _ = started()
        values = result(build, sketch.fill((100, 100), op, alpha=3, beta=5))
        np.testing.assert_allclose([values.mean(), values.std()], [mean, deviation], rtol=0.06)


@pytest.mark.usefixtures("on_target")
def test_layers_change_after_their_types_were_asked_for():
    build, sketch, x = started()
    conv = build.network.add_convolution_nd(x, 6, (3, 2), np.zeros_like(W), BIAS)
    conv.num_groups = 2
    identity = build.network.add_identity(sketch.softmax(conv.get_output(0)))
    y = identity.get_output(0)
    assert (y.shape, y.dtype) == ((-1, 6, 3, 5), trt.float32)
    conv.stride_nd, conv.kernel, conv.name, conv.precision = (2, 2), W, "conv", trt.float32
    identity.set_output_type(0, trt.float16)
    assert (y.shape, y.dtype) == ((-1, 6, 2, 3), trt.float16)
    x.shape = X.shape
    assert y.shape == (2, 6, 2, 3)
    build.config.set_flag(trt.BuilderFlag.FP16)
    build.network.set_weights_name(trt.Weights(BIAS), "offsets")

    def want(w):
        return softmax(onnx_op("Conv <strides = [2, 2], group = 2> (x, w, b)", w=w, b=BIAS), 1).astype(np.float16)

    assert_close(result(build, y), want(W), FP16_TOLERANCE)
    engine = build.engine()
    refitter = trt.Refitter(engine, build.log)
    assert (refitter.get_all_weights(), refitter.get_all()) == (
        ["conv KERNEL", "offsets"],
        (["conv"], [trt.WeightsRole.KERNEL]),
    )
    assert refitter.set_weights("conv", trt.WeightsRole.KERNEL, -W) and refitter.refit_cuda_engine()
    assert_close(infer(engine, x=X)["y"], want(-W), FP16_TOLERANCE)


def test_a_softmax_after_a_model_of_an_old_opset():
    build = Build(parse(11, "(float[2, 4, 5, 6] x) => (float[2, 4, 5, 6] z) { z = Neg(x) }"))
    assert_close(result(build, Sketch(build.network).softmax(build.network.get_output(0))), softmax(-X, 1))


def test_a_long_chain():
    build, sketch, y = started()
    for _ in range(1501):
        y = sketch.unary(y, trt.UnaryOperation.NEG)
    assert_close(result(build, y), -X)


def circular(sketch, x):
    layer = sketch.network.add_identity(x)
    layer.set_input(0, y := sketch.identity(layer.get_output(0)))
    return y


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda s, x: s.convolution_nd(x, 5, (3, 2), W, name="c"), "layer 'c': its kernel has 72 values"),
        (lambda s, x: s.convolution_nd(x, 6, (3, 2), W, name="c"), "node 'c' (Conv)"),
        (lambda s, x: s.softmax(x, axes=3), "set exactly one bit"),
        (lambda s, x: s.slice(x, (0, 0, 0, 4), (1, 4, 5, 3), (1,) * 4), "it reads 4 to 6 of axis 3"),
        (lambda s, x: s.slice(x, (0,), (1,), (1,)), "give a number for each"),
        (lambda s, x: s.resize(x), "it has no sizes"),
        (circular, "depends on its own result"),
    ],
)
def test_mistakes_are_logged(make, words):
    build, sketch, x = started()
    y = make(sketch, x)
    with pytest.raises(ValueError, match="not known"):
        len(y.shape)
    assert words in build.log.take()
    build.network.mark_output(y)
    assert words in build.refusal()


def test_mistakes_that_raise():
    build, sketch, x = started()
    with pytest.raises(AttributeError, match="no setting 'strides'"):
        sketch.pooling_nd(x, trt.PoolingType.MAX, (2, 2), strides=(2, 2))
    with pytest.raises(TypeError, match="give an ITensor"):
        sketch.identity(build.network.add_identity(x))
    with pytest.raises(TypeError, match="cannot be float64"):
        sketch.constant(1.0)
    with pytest.raises(RuntimeError, match="another network"):
        sketch.identity(started()[2])
