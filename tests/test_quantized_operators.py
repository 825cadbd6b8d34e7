"""Quantized operators, against ONNX Runtime. A result that is rounded from floats may land on the next integer."""

import numpy as np
import pytest

import tensorkiln
from layers import check, layer
from support import assert_close

SCALE = (0.01, 0.03)
SIZES = [(1, 5, 6), (3, 8, 7)]
SCALES = {"ws": SCALE, "ws2": SCALE, "wt": SCALE}
# Seven bits: without VNNI, ONNX Runtime's sums of two products saturate at 16 bits.
WEIGHTS = (-64, 64)


@pytest.mark.parametrize("dtype", ["uint8", "int8", "int16"])
def test_per_axis_round_trip(target, dtype):
    body = "y = QuantizeLinear<axis=-2>(x, ws, wz); y2 = DequantizeLinear<axis=1>(y, ws, wz)"
    check(target, f"float[n,3,m] x, float[3] ws, {dtype}[3] wz", body, SIZES, **SCALES)


def test_a_scale_of_dynamic_length_may_be_single(target):
    body = "y = DequantizeLinear(x, s); t = Reshape(x, [-1]); y2 = DequantizeLinear(t, one)"
    check(target, "int8[n,3] x, float[m] s, float[k] one", body, [(2, 3, 1), (2, 1, 1)])


def test_blocks_with_a_short_last_one(target):
    body = "y = QuantizeLinear<block_size=4>(x, s, z); y2 = DequantizeLinear<block_size=4>(y, s, z)"
    check(target, "float[n,10,m] x, float[n,3,m] s, int8[n,3,m] z", body, SIZES, s=SCALE)


@pytest.mark.parametrize("precision", ["fp32", "fp16", "bf16"])
@pytest.mark.parametrize("depth", [257, 258, 4112, 4113, 16448, 16449])
def test_the_largest_sums_are_exact(target, depth, precision):
    model = layer(f"uint8[2,{depth}] a, int8[{depth},2] b, int8[2] z", 'y = MatMulInteger(a, b, "", z)')
    a, b = np.full((2, depth), 255, np.uint8), np.tile(np.int8([127, -128]), (depth, 1))
    a[1, ::7] = 253
    zeros = np.int8([-128, 127])
    y = tensorkiln.build(model, target=target, precision=precision).run({"a": a, "b": b, "z": zeros})["y"]
    assert_close(y, a.astype(np.int32) @ (b.astype(np.int32) - zeros))


def test_integer_products_are_exact(target):
    body = "y = MatMulInteger(a, w, z, wz); y2 = ConvInteger<pads=[1,1,1,1]>(x, wk, z, z)"
    inputs = "uint8[n,m,2000] a, uint8[2000,5] w, uint8 z, uint8[5] wz, uint8[n,3,m,k] x, uint8[4,3,3,3] wk"
    check(target, inputs, body, SIZES, a=(200, 256), w=(200, 256), z=(1, 9), wz=(0, 9))


def test_a_convolution_large_enough_for_winograd_is_exact(target):
    check(target, "uint8[n,128,m,k] x, uint8[128,128,3,3] w", "y = ConvInteger(x, w)", [(1, 34, 34)])


def test_dynamic_quantization(target):
    body = """q, s, z = DynamicQuantizeLinear(x); y = ms.MatMulIntegerToFloat(q, w, s, ws, z, wz, wb)
    y2 = ms.DynamicQuantizeMatMul(x, w, ws, wz, wb)"""
    inputs = "float[n,m,16] x, int8[16,5] w, float[5] ws, int8[5] wz, float[5] wb"
    check(target, inputs, body, SIZES, w=WEIGHTS, wz=(-9, 9), **SCALES)


@pytest.mark.parametrize(
    ("weights", "body"),
    [
        ("int8[5,4,3,3] w, float[5] ws2, int32[5] wb", "y = QLinearConv(x, ws, wz, w, ws2, w0, 0.9, wz, wb)"),
        ("int8[6,3] w, float[3] ws2", "y = QLinearMatMul(x, ws, wz, w, ws2, w0, 0.2, wz)"),
        (
            "int8[3,6] w, float[3] ws2, int32[3] wb",
            """t = Flatten<axis=3>(x); y = ms.QGemm<transB=1, alpha=0.5>(t, ws, wz, w, 0.02, w0, wb, 0.2, wz)
            y2 = ms.QGemm<transB=1>(t, ws, wz, w, 0.02, w0)""",
        ),
        ("uint8[6] wv", "y = ms.QLinearAdd(x, ws, wz, wv, wt, wz, 0.04, wz)"),
        ("uint8[6] wv", "y = ms.QLinearMul(x, ws, wz, wv, wt, wz, 0.04, wz)"),
        ("uint8 wv", "y = ms.QLinearConcat<axis=1>(0.02, wz, x, ws, wz, x, wt, wv)"),
        (
            "uint8 wv",
            "y = ms.QLinearSigmoid(x, ws, wz, 0.01, wz); y2 = ms.QLinearLeakyRelu<alpha=0.3>(x, ws, wv, wt, wz)",
        ),
        ("uint8 wv", "y = ms.QLinearGlobalAveragePool<channels_last=1>(x, ws, wz, wt, wv)"),
        ("uint8 wv", "y = ms.QLinearAveragePool<kernel_shape=[2,2]>(x, ws, wz, wt, wv)"),
        ("uint8 wv", "z = Cast<to=2>(0); y = ms.QLinearSoftmax<axis=1, opset=13>(x, ws, wv, 0.00390625, z)"),
    ],
)
def test_requantizing_operator(target, weights, body):
    inputs = f"uint8[n,4,m,6] x, float ws, float wt, uint8 wz, int8 w0, {weights}"
    check(target, inputs, body, SIZES, steps=1, w=WEIGHTS, wb=(-999, 999), wz=120, w0=0, **SCALES)


@pytest.mark.parametrize(("bits", "zeros"), [(4, ""), (4, "uint8[6,2]"), (4, "float[6,3]"), (8, "uint8[6,3]")])
def test_packed_weights(target, bits, zeros):
    inputs = f"float[n,m,40] x, uint8[6,3,{2 * bits}] w, float[6,3] ws, float[6] wb" + (zeros and f", {zeros} wz")
    zero_points = "wz" if zeros else '""'
    body = f'y = ms.MatMulNBits<K=40, N=6, bits={bits}, block_size=16>(x, w, ws, {zero_points}, "", wb)'
    check(target, inputs, body, SIZES, **SCALES)


def test_quantized_embedding_and_attention(target):
    inputs = """int32[n,m] ids, uint8[20,8] w, uint8[9,8] wp, uint8[8] wg, uint8[8] wb, float ws, uint8 wz,
    uint8[n,m,8] x, int8[8,24] wk, float[24] wc"""
    body = """y, y2 = ms.QEmbedLayerNormalization(ids, "", w, wp, "", wg, wb, "", ws,ws,"",ws,ws, wz,wz,"",wz,wz)
    y3 = ms.QAttention<num_heads=2>(x, wk, wc, ws, 0.005, "", wz)"""
    check(target, inputs, body, SIZES, ids=(0, 20), wk=WEIGHTS, wz=120, **SCALES)


def test_packed_embedding(target):
    node = "ms.GatherBlockQuantized<block_size=16>"
    inputs = "int64[n,m] ids, uint8[9,16] w, float[9,2] ws, uint8[9,1] wz"
    check(target, inputs, f"y = {node}(w, ids, ws, wz); y2 = {node}(w, ids, ws)", SIZES, ids=(-9, 9), **SCALES)
