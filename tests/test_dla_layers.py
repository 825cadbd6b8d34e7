"""DLA's limits, and the rewriting of what it lacks into what it has."""

import numpy as np
import pytest

import tensorkiln
from dla_support import build, exported, model, placement, plan
from support import FP16_TOLERANCE, Random, assert_close, f32, i64, run_onnxruntime

R = Random(0)
IMAGE = (2, 4, 8, 8)
W = R.conv(4, 4, 3, 3)
NORM = {"g": R.between(0.5, 2, 4), "b": R.floats(4), "m": R.floats(4), "v": R.between(0.5, 2, 4)}
BORDER = i64([0, 0, 1, 0, 0, 0, 2, 1])

# The shape, the nodes, their weights, and the layers that they become.
EQUIVALENTS = [
    (IMAGE, "a = Conv(x, w) y = BatchNormalization(a, g, b, m, v)", dict(w=W, **NORM), "Conv"),
    (IMAGE, "a = Conv(x, w, b) y = BatchNormalization<epsilon=0.1>(a, g, b, m, v)", dict(w=W, **NORM), "Conv"),
    (
        IMAGE,
        "a = Conv(x, w) n = BatchNormalization(a, g, b, m, v) y = Add(a, n)",
        dict(w=W, **NORM),
        "Conv BatchNormalization Add",
    ),
    (IMAGE, "a = Pad(x, p) y = Conv<pads=[1,1,0,0]>(a, w)", {"w": W, "p": BORDER}, "Conv"),
    (IMAGE, "a = Pad(x, p) y = AveragePool<kernel_shape=[3,3]>(a)", {"p": BORDER}, "AveragePool"),
    (IMAGE, "r = Relu(x) a = Pad(r, p) y = MaxPool<kernel_shape=[3,3]>(a)", {"p": BORDER}, "Relu MaxPool"),
    ((1, 3, 7, 7), "y = GlobalAveragePool(x)", {}, "AveragePool"),
    ((1, 3, 56, 20), "y = GlobalAveragePool(x)", {}, "AveragePool AveragePool"),
    ((1, 3, 26, 11), "y = GlobalAveragePool(x)", {}, "AveragePool Conv"),
    ((1, 3, 14, 14), "y = AveragePool<kernel_shape=[14,14]>(x)", {}, "AveragePool AveragePool"),
    (IMAGE, "y = ReduceMean<axes=[-1,2], keepdims=0>(x)", {}, "AveragePool Reshape"),
    ((1, 2, 20, 20), "y = MaxPool<kernel_shape=[13,9], pads=[6,4,6,4]>(x)", {}, "MaxPool MaxPool"),
    (
        IMAGE,
        "a = Flatten(x) c = Gemm<transB=1, alpha=0.5, beta=2.0>(a, w, b) r = Relu(c) d = MatMul(r, u) e = Add(d, k)"
        " y = Softmax(e)",
        {"w": R.dense(6, 256), "b": R.floats(6), "u": R.dense(6, 3), "k": R.floats(3)},
        "Conv Relu Conv Add Softmax Reshape",
    ),
    (
        IMAGE,
        "a = ReduceMean<axes=[2,3], keepdims=0>(x) c = MatMul(a, w) s = Sigmoid(c) g = Unsqueeze(s, k) y = Mul(x, g)",
        {"w": R.dense(4, 4), "k": i64([2, 3])},
        "AveragePool Conv Sigmoid Mul",
    ),
    (
        IMAGE,
        "y = ConvTranspose<strides=[2,2], pads=[1,1,1,1], output_padding=[1,0]>(x, w)",
        {"w": W},
        "ConvTranspose Slice",
    ),
    ((1, 8, 3, 5), "y = DepthToSpace<blocksize=2>(x)", {}, "ConvTranspose"),
    ((1, 8, 3, 5), 'y = DepthToSpace<blocksize=2, mode="CRD">(x)', {}, "ConvTranspose"),
    (IMAGE, "y = SpaceToDepth<blocksize=2>(x)", {}, "Conv"),
    (IMAGE, "y = Resize(x, , , s)", {"s": i64([2, 4, 16, 24])}, "Resize"),
    (
        IMAGE,
        'y = Resize<mode="linear", coordinate_transformation_mode="pytorch_half_pixel">(x, , s)',
        {"s": f32([1, 1, 2, 2])},
        "Resize",
    ),
    (IMAGE, "y = HardSigmoid(x)", {}, "Mul Add Clip"),
    (IMAGE, "y = HardSwish(x)", {}, "Mul Add Clip Mul"),
    (IMAGE, "y = Clip(x, a, b)", {"a": f32(-1), "b": f32(0.5)}, "Max Min"),
    (IMAGE, "y = Clip(x, a)", {"a": f32(0)}, "Relu"),
    (IMAGE, "y = Clip(x, , b)", {"b": f32(0.5)}, "Min"),
    (IMAGE, "a = Neg(x) b = Pow(a, two) y = Div(b, k)", {"two": f32(2), "k": R.between(1, 2, 4, 1, 1)}, "Mul Mul Mul"),
    (IMAGE, "a = Abs(x) y = Sum(x, a, x)", {}, "Abs Add Add"),
    (IMAGE, "y = PRelu(x, s)", {"s": R.floats(4, 1, 1)}, "PRelu"),
    (IMAGE, "a = Dropout(x) b = Cast<to=1>(a) c = Relu(b) y = Identity(c)", {}, "Relu"),
    (IMAGE, "s = Shape<end=2>(x) t = Concat<axis=0>(s, k) y = Reshape(x, t)", {"k": i64([4, -1])}, "Reshape"),
]


@pytest.mark.parametrize(("shape", "body", "weights", "layers"), EQUIVALENTS, ids=[case[1] for case in EQUIVALENTS])
def test_equivalents_are_exact(tmp_path, shape, body, weights, layers):
    made, inputs = model(shape, body, **weights), {"x": 2 * Random(1).floats(*shape)}
    want, engine = run_onnxruntime(made, inputs)["y"], build(made)
    assert [layer["operator"] for layer in plan(engine)["layers"]] == layers.split()
    assert set(placement(engine).values()) == {"fp16"}
    assert_close(engine.run(inputs)["y"], want, FP16_TOLERANCE)
    got = run_onnxruntime(exported(engine, tmp_path), inputs)["y"]
    assert got.shape in (want.shape, (*want.shape, 1, 1))
    assert_close(got.reshape(want.shape), want, 1e-5)


@pytest.mark.parametrize("opset", [9, 11, 21])
def test_rewriting_keeps_to_the_models_opset(tmp_path, opset):
    body = "a = HardSigmoid(x) b = GlobalAveragePool(a) c = Flatten(b) d = Gemm(c, w, k) y = Softmax(d)"
    made, inputs = model(IMAGE, body, opset=opset, w=R.dense(4, 3), k=R.floats(3)), {"x": R.floats(*IMAGE)}
    got = run_onnxruntime(exported(build(made), tmp_path), inputs)["y"]
    assert_close(got[..., 0, 0], run_onnxruntime(made, inputs)["y"], 1e-5)


def conv(attributes="", taps=(3, 3), shape=(1, 2, 80, 80), operator="Conv"):
    return model(shape, f"y = {operator}{attributes}(x, w)", w=np.ones((2, shape[1], *taps), np.float32))


def deconv(attributes="", taps=(2, 2)):
    return conv(attributes, taps, (1, 2, 4, 4), "ConvTranspose")


def node(text, shape=(2, 4, 32, 32), **weights):
    return model(shape, "y = " + text, **weights)


def resize(factors, attributes=""):
    return node(f"Resize{attributes}(x, , s)", (1, 1, 4, 4), s=f32(factors))


def cut(axis, step=1):
    return node("Slice(x, a, b, c, d)", a=i64([1]), b=i64([9]), c=i64([axis]), d=i64([step]))


NEAREST = '<coordinate_transformation_mode="asymmetric"{}>'

# One that is just within a limit, one that is just beyond it, and what is said of that.
LIMITS = [
    (node("Relu(x)", (4096, 1, 1, 1)), node("Relu(x)", (17, 241, 1, 1, 1)), "the batch is 4097, and the most is 4096"),
    (node("Relu(x)", (1, 1, 1, 8192)), node("Relu(x)", (1, 8193, 1, 1)), "an axis is 8193 long"),
    (model(IMAGE, "y = Abs(x)", dtype="float16"), model(IMAGE, "y = Abs(x)", dtype="int32"), "a tensor is int32"),
    (conv(taps=(32, 32)), conv(taps=(1, 33)), "the kernel is 1x33, and the most is 32"),
    (conv("<strides=[8,8]>"), conv("<strides=[9,1]>"), "the stride is 9x1, and the most is 8"),
    (conv("<dilations=[1,32]>"), conv("<dilations=[1,33]>"), "the dilation is 1x33"),
    (conv("<pads=[2,2,2,2]>"), conv("<pads=[0,0,0,3]>"), "the padding is 3, and must be less than the kernel's 3"),
    (conv('<auto_pad="SAME_UPPER">'), conv('<auto_pad="SAME_UPPER", dilations=[3,3]>'), "the padding is 3"),
    (conv(shape=(1, 512, 3, 160)), conv(shape=(1, 512, 3, 161)), "needs 17 banks .* there are 16; run it in INT8"),
    (conv(), conv(taps=(3,), shape=(1, 2, 9)), "rank 3, and this layer takes 4"),
    (conv(), node("Conv(x, x)", (2, 2, 3, 3)), "the weights must be constant"),
    (deconv(taps=(22, 22)), deconv(taps=(23, 23)), "the kernel is 23x23"),
    (deconv("<strides=[64,1]>"), deconv("<strides=[64,2]>"), "the stride is 64x2"),
    (deconv(), deconv("<group=2>"), "the number of groups is 2"),
    (deconv(), deconv("<dilations=[2,2]>"), "the dilation is 2x2"),
    (deconv("<strides=[2,2]>"), deconv("<strides=[2,2], output_padding=[1,1]>"), "the padding must be 0"),
    (node("MaxPool<kernel_shape=[8,8]>(x)"), node("MaxPool<kernel_shape=[9,9]>(x)"), "the window is 9x9"),
    (
        node("AveragePool<kernel_shape=[2,2], strides=[16,16]>(x)"),
        node("AveragePool<kernel_shape=[2,2], strides=[17,17]>(x)"),
        "the stride is 17x17, and the most is 16",
    ),
    (node("GlobalAveragePool(x)", (1, 1, 31, 31)), node("GlobalAveragePool(x)", (1, 1, 37, 37)), "prime factor"),
    (node("MatMul(x, w)", w=R.dense(32, 3)), node("MatMul(x, x)"), "only by constant matrices"),
    (node("LRN<size=9>(x)"), node("LRN<size=11>(x)"), "use 3, 5, 7 or 9"),
    (node("Concat<axis=-3>(x, x)"), node("Concat<axis=2>(x, x)"), "it joins axis 2"),
    (resize([1, 1, 32, 1]), resize([1, 1, 33, 1]), "by a whole 1 to 32"),
    (resize([1, 1, 2, 2]), resize([1, 1, 1.5, 2]), "from 1x1x4x4 to 1x1x6x8"),
    (resize([1, 1, 4, 4], '<mode="linear">'), resize([1, 1, 5, 5], '<mode="linear">'), "by a whole 1 to 4"),
    (resize([1, 1, 2, 2]), resize([1, 1, 2, 2], '<mode="cubic">'), "use nearest or linear"),
    (
        resize([1, 1, 2, 2], NEAREST.format(', nearest_mode="floor"')),
        resize([1, 1, 2, 2], NEAREST.format("")),
        "asymmetric with round_prefer_floor",
    ),
    (cut(2), cut(2, step=2), "the step must be 1"),
    (cut(1), cut(0), "batch axis"),
    (node("Transpose<perm=[0,3,1,2]>(x)"), node("Transpose(x)"), "batch axis"),
    (node("Reshape(x, s)", s=i64([2, 8, 2, -1])), node("Reshape(x, s)", s=i64([1, 8, 2, -1])), "batch axis"),
    (node("Flatten(x)", (2, 4, 1, 1)), node("Flatten(x)"), "rank 2, and this layer takes 4"),
    (node("Softmax(x)", (1, 1, 2, 1024)), node("Softmax(x)", (1, 1, 2, 1025)), "the axis is 1025"),
    (node("Softmax<axis=1>(x)", (2, 8192, 1, 1)), node("Softmax<axis=0>(x)"), "one of C, H and W"),
    (node("Abs(x)"), node("Sin(x)"), "only in INT8"),
    (node("Div(x, k)", k=f32(3)), node("Div(x, x)"), "a single constant"),
    (node("Tanh(x)"), node("Erf(x)"), "no such layer; train with"),
    (node("Relu(x)"), model(IMAGE, "a = Pad(x, p) y = MaxPool<kernel_shape=[3,3]>(a)", p=BORDER), "pad H and W"),
]


@pytest.mark.parametrize(("within", "beyond", "words"), LIMITS, ids=[case[2] for case in LIMITS])
def test_limits(within, beyond, words):
    assert set(placement(build(within)).values()) == {"fp16"}
    with pytest.raises(tensorkiln.Error, match=words):
        build(beyond)
    assert set(placement(build(beyond, gpu_fallback=True)).values()) == {"gpu"}


def test_xavier_has_no_softmax():
    with pytest.raises(tensorkiln.Error, match="Xavier has no softmax"):
        build(node("Softmax(x)"), dla="xavier")
