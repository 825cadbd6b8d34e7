"""Recurrent layers, signal processing and attention at dynamic shapes, against ONNX Runtime and ONNX's reference."""

import pytest

from layers import check
from support import run_reference

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
SMALL = (-0.6, 0.6)


@pytest.mark.parametrize("steps", ["m", "5"])
@pytest.mark.parametrize(
    ("cell", "direction", "options"),
    [
        ("RNN", "reverse", 'activations=["LeakyRelu"], activation_alpha=[0.2]'),
        ("RNN", "bidirectional", "clip=0.7"),
        ("GRU", "bidirectional", "linear_before_reset=0"),
        ("GRU", "forward", "linear_before_reset=1"),
        ("LSTM", "bidirectional", "input_forget=0"),
        ("LSTM", "forward", "input_forget=1"),
        (
            "LSTM",
            "reverse",
            'activations=["HardSigmoid","Softsign","Relu"], activation_alpha=[0.3], activation_beta=[0.4]',
        ),
    ],
)
def test_recurrent_layer(target, steps, cell, direction, options):
    ways, rows = 1 + (direction == "bidirectional"), 4 * GATES[cell]
    inputs = f"float[{steps},n,3] x, float[{ways},{rows},3] w, float[{ways},{rows},4] wr, float[{ways},{2 * rows}] wb"
    inputs += f", int32[n] lengths, float[{ways},n,4] h, float[{ways},n,4] c, float[{ways},12] wp"
    node = f'{cell}<hidden_size=4, direction="{direction}", {options}>'
    more, operands = (", y3", ", c, wp") if cell == "LSTM" else ("", "")
    body = f"y, y2{more} = {node}(x, w, wr, wb, lengths, h{operands}); y4 = {node}(x, w, wr)"
    check(target, inputs, body, [(1, 4), (3, 9)], w=SMALL, wr=SMALL, lengths=(1, 5))


@pytest.mark.parametrize(
    ("inputs", "body", "sizes"),
    [
        ("float[n,m,2] x", "y = DFT(x); y2 = DFT<inverse=1>(x); y3 = DFT(x, 6)", [(2, 5), (1, 8), (3, 1)]),
        ("float[n,m,k,1] x", 'y = DFT<onesided=1>(x, "", 1)', [(2, 7, 3), (1, 16, 2)]),
        (
            "float[n,m,2] x",
            "y = DFT<inverse=1, onesided=1>(x); y2 = DFT<inverse=1, onesided=1>(x, 7)",
            [(2, 5), (1, 3)],
        ),
        ("float[n,65536,1] x", "y = DFT<onesided=1>(x)", [(1,)]),
        ("float[n,1001,2] x", "y = DFT<inverse=1>(x)", [(2,)]),
    ],
)
def test_dft(target, inputs, body, sizes):
    check(target, inputs, body, sizes, oracle=run_reference)


def test_spectrogram(target):
    body = """h = HannWindow(16); y = STFT(x, 5, h); y2 = STFT<onesided=0>(x, 8, "", 12)
    y3 = MelWeightMatrix(20, 400, 16000, 20.0, 7600.0)"""
    check(target, "float[n,m,1] x", body, [(1, 16), (2, 101)])


HEADS = "float[n,4,m,8] q, float[n,2,m,8] key, float[n,2,m,6] value, float[n,2,k,8] past, float[n,2,k,6] past2"
DECODING = [(2, 5, 0), (2, 1, 5), (1, 3, 4)]


@pytest.mark.parametrize("options", ["is_causal=1", "softcap=2.0, scale=0.5"])
def test_attention_with_a_growing_cache(target, options):
    body = f'y, y2, y3 = Attention<{options}>(q, key, value, "", past, past2)'
    check(target, HEADS, body, DECODING, 23, run_reference)


def test_attention_with_a_mask_that_may_be_short(target):
    body = "y = Attention(q, key, value, mask)"
    inputs = "float[n,4,3,8] q, float[n,2,m,8] key, float[n,2,m,6] value, float[3,k] mask"
    check(target, inputs, body, [(2, 5, 5), (1, 6, 4), (1, 3, 3)], 24, run_reference)


@pytest.mark.parametrize("interleaved", [0, 1])
def test_rotary_embedding(target, interleaved):
    body = f"y = RotaryEmbedding<interleaved={interleaved}, num_heads=2, rotary_embedding_dim=4>(x, wc, ws, places)"
    inputs = "float[n,m,12] x, float[9,2] wc, float[9,2] ws, int64[n,m] places"
    check(target, inputs, body, [(1, 1), (2, 7)], 23, places=(0, 9))


def test_linear_attention_and_its_convolution(target):
    inputs = """float[n,m,16] q, float[n,m,8] key, float[n,m,6] value, float[n,2,4,3] state, float[n,m,8] decay,
    float[n,m,2] beta, float[n,3,m] x, float[3,1,4] w, float[n,3,3] past"""
    body = """y, y2 = LinearAttention<q_num_heads=4, kv_num_heads=2>(q, key, value, state, decay, beta)
    y3, y4 = CausalConvWithState<activation="silu">(x, w, "", past)"""
    check(target, inputs, body, [(1, 1), (2, 20)], 27, run_reference, key=SMALL, decay=(-1, 0), beta=(0, 1))
