"""The nodes that ONNX Runtime's optimizers write, against ONNX Runtime itself."""

import numpy as np
import pytest

from layers import check, layer
from support import run_onnxruntime

SIZES = [(1, 1, 3), (2, 7, 5)]
TOKENS = "float[n,m,16] x, float[n,m,16] other, float[16] wg, float[16] wb"
SMALL = (-0.4, 0.4)


@pytest.mark.parametrize(
    "body",
    [
        "y = ms.Gelu(x); y2 = ms.BiasGelu(x, wb); y3 = ms.FastGelu(x); y4 = ms.FastGelu(x, wb); y5 = ms.QuickGelu(x)",
        'y, "", "", y2 = ms.SkipLayerNormalization<epsilon=0.01>(x, other, wg, wb, wg)',
        'y, "", "", y2 = ms.SkipSimplifiedLayerNormalization<epsilon=0.01>(x, other, wg, wb)',
        "y = SimplifiedLayerNormalization<epsilon=0.01>(x, wg)",
        "y = ms.FusedMatMul<transB=1, alpha=0.3>(x, other); y2 = ms.FusedMatMul<transA=1>(x, other)",
        "y = ms.FusedMatMul<transBatchA=1, transBatchB=1, transB=1>(x, other)",
        't = Flatten<axis=2>(x); y = ms.FusedGemm<transA=1, activation="LeakyRelu", activation_alpha=0.2>(t, t, wb)',
    ],
)
def test_fused_node(target, body):
    check(target, TOKENS, body, SIZES)


def test_fused_convolution(target):
    body = """y = ms.FusedConv<pads=[1,1,1,1], activation="Relu">(x, w, wb, x)
    y2 = ms.FusedConv<pads=[1,1,1,1], activation="Clip", activation_params=[0.0,6.0]>(x, w, wb)"""
    check(target, "float[n,4,m,k] x, float[4,4,3,3] w, float[4] wb", body, SIZES)


@pytest.mark.parametrize(
    ("fused", "plain"),
    [
        (
            "y, y2 = ms.SkipGroupNorm<groups=2, activation=1>(x, wg, wb, x, wg)",
            """d = Add(x, x); y2 = Add(d, wg); t = Transpose<perm=[0,3,1,2]>(y2)
            g = GroupNormalization<num_groups=2>(t, wg, wb); s = Sigmoid(g); p = Mul(g, s)
            y = Transpose<perm=[0,2,3,1]>(p)""",
        ),
        (
            "t = Transpose<perm=[0,3,1,2]>(x); y = ms.GroupNorm<groups=3, activation=0, channels_last=0>(t, wg, wb)",
            "t = Transpose<perm=[0,3,1,2]>(x); y = GroupNormalization<num_groups=3>(t, wg, wb)",
        ),
        (
            "y = ms.BiasSplitGelu(x, wb); y2 = ms.BiasAdd(x, wb, x)",
            "t = Add(x, wb); a, b = Split<axis=3, num_outputs=2>(t); g = Gelu(b); y = Mul(a, g); y2 = Add(t, x)",
        ),
        (
            "y = ms.NhwcConv<pads=[1,0,1,1]>(x, w)",
            """t = Transpose<perm=[0,3,1,2]>(x); k = Transpose<perm=[0,3,1,2]>(w); c = Conv<pads=[1,0,1,1]>(t, k)
            y = Transpose<perm=[0,2,3,1]>(c)""",
        ),
    ],
)
def test_diffusion_node(target, fused, plain):
    """ONNX Runtime has these for GPUs only, so it runs what they were fused from."""
    inputs = "float[n,m,k,6] x, float[6] wg, float[6] wb, float[4,3,2,6] w"
    check(target, inputs, fused, SIZES, oracle=lambda _, feeds: run_onnxruntime(layer(inputs, plain), feeds))


def padded(n, m, **_):
    return np.arange(m) < np.maximum(m - 2 * np.arange(n)[:, None], 1)


def test_embedding(target):
    inputs = """int32[n,m] ids, int32[n,m] kinds, int32[n,m] mask, float[20,8] w, float[9,8] wp, float[2,8] wk,
    float[8] wg, float[8] wb"""
    body = "y, y2, y3 = ms.EmbedLayerNormalization(ids, kinds, w, wp, wk, wg, wb, mask)"
    check(target, inputs, body, SIZES, ids=(0, 20), kinds=(0, 2), mask=padded)


@pytest.mark.parametrize(
    ("more", "body"),
    [
        ("int32[n] lengths", "y = ms.Attention<num_heads=2>(x, w, wb, lengths)"),
        ("int32[n,m] mask", "y = ms.Attention<num_heads=2, qkv_hidden_sizes=[6,6,12], scale=0.2>(x, w, wb, mask)"),
        ("int32[n,m,m] flags, float[1,2,m,m] bias", 'y = ms.Attention<num_heads=2>(x, w, wb, flags, "", bias)'),
        ("float[2,n,2,k,4] past", 'y, y2 = ms.Attention<num_heads=2, unidirectional=1>(x, w, wb, "", past)'),
        ("int32[n,m] mask", "y = ms.MultiHeadAttention<num_heads=2>(x, x, x, wb, mask)"),
        ("float[n,2,k,4] cached", "y = ms.MultiHeadAttention<num_heads=2>(x, cached, cached)"),
        (
            "float[n,2,k,4] past",
            'y, y2, y3 = ms.MultiHeadAttention<num_heads=2, unidirectional=1>(x, x, x, wb, "", "", past, past)',
        ),
    ],
)
def test_attention(target, more, body):
    inputs = f"float[n,m,8] x, float[8,24] w, float[24] wb, {more}"
    values = {"lengths": lambda **sizes: padded(**sizes).sum(1), "flags": lambda n, m, **_: [np.tri(m)] * n}
    check(target, inputs, body, SIZES, w=SMALL, mask=padded, **values)


@pytest.mark.parametrize(
    ("options", "operands"),
    [
        ("scale=0.3", "q, key, value, past, past2, last, total"),
        ("do_rotary=1, softcap=3.0", 'packed, "", "", past, past2, last, total, wc, ws'),
        ("do_rotary=1, rotary_interleaved=1, local_window_size=3", "q, key, value, past, past2, last, total, wc, ws"),
        ("smooth_softmax=1", 'q, key, value, past, past2, last, total, "", "", "", "", wsinks'),
    ],
)
def test_group_query_attention(target, options, operands):
    inputs = """float[n,m,64] q, float[n,m,32] key, float[n,m,32] value, float[n,2,k,16] past, float[n,2,k,16] past2,
    int32[n] last, int32 total, float[20,8] wc, float[20,8] ws, float[4] wsinks"""
    body = f"""packed = Concat<axis=2>(q, key, value)
    y, y2, y3 = ms.GroupQueryAttention<num_heads=4, kv_num_heads=2, {options}>({operands})"""
    values = {"total": lambda m, k, **_: m + k, "last": lambda n, m, k: m + k - 1 - np.arange(n) * (k > 0)}
    check(target, inputs, body, [(2, 5, 0), (2, 1, 5), (1, 3, 6)], **values)


def test_rotary_embedding(target):
    body = """y = ms.RotaryEmbedding(x, places, wc, ws); y2 = ms.RotaryEmbedding<interleaved=1>(heads, [2], wc, ws)
    y3 = ms.RotaryEmbedding<num_heads=1, rotary_embedding_dim=8>(x, places, wc, ws)"""
    inputs = "float[n,m,16] x, float[n,3,m,8] heads, int64[n,m] places, float[12,4] wc, float[12,4] ws"
    check(target, inputs, body, SIZES, places=(0, 12))
