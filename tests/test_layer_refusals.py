"""A layer whose operands do not fit is refused at build, with a message that names it and the fault."""

import pytest

import tensorkiln
from layers import layer

IMAGE = "float[1,4,8,8] x, float[6,4,3,3] w"
TOKENS = "float[5,2,8] x"

CASES = [
    ("float[1,3,8,8] x, float[64,3,3,3] w, float[256] wb", "y = Conv(x, w, wb)", "bias.*256 and 64"),
    ("float[1,3,8,8] x, float[6,4,3,3] w", "y = Conv(x, w)", "channels.*3 and 4"),
    ("float[1,16,8,8] x, float[6,4,3,3] w", "y = Conv<group=4>(x, w)", "multiple of the groups"),
    (IMAGE, "y = Conv<group=0>(x, w)", "'group'"),
    (IMAGE, "y = Conv<kernel_shape=[5,5]>(x, w)", "5x5.*3x3"),
    (IMAGE, "y = Conv<strides=[0,1]>(x, w)", "'strides'"),
    (IMAGE, "y = Conv<pads=[1,1]>(x, w)", "'pads' must have 4"),
    (IMAGE, "y = Conv<dilations=[5,5]>(x, w)", "window.*11 and 8"),
    (IMAGE, 'y = Conv<auto_pad="SAME">(x, w)', "SAME_UPPER"),
    (IMAGE, "y = ConvTranspose(x, w)", "channels.*4 and 6"),
    (IMAGE, "y = DeformConv(x, w, x)", "'offset'"),
    (IMAGE, "y = MaxPool(x)", "'kernel_shape' is missing"),
    (IMAGE, "y = Resize(x)", "'scales' and 'sizes'"),
    (IMAGE, 'y = Resize(x, "", [2.0, 2.0])', "'scales'.*4, not 2"),
    (IMAGE, 'y = Resize(x, "", [1.0, 1.0, 0.0, 2.0])', "positive"),
    (IMAGE, 'y = Resize(x, "", "", [1, 4, -2, 2])', "'sizes'"),
    (IMAGE, "y = GridSample(x, x)", "'grid'"),
    (IMAGE + ", float[2,5] rois", "y = RoiAlign(x, rois, [0, 0])", "'rois'"),
    (TOKENS, "y = NonMaxSuppression(x, x)", "'boxes'"),
    (IMAGE, "y = QuantizeLinear(x, [0.1, 0.2])", "'y_scale'"),
    (IMAGE, "y = MatMulInteger(x, x)", "integer"),
    (TOKENS + ", float[1,12,8] w, float[1,16,4] wr", "y = LSTM<hidden_size=4>(x, w, wr)", r"'W'.*\[1, 16, 8\]"),
    (TOKENS + ", float[1,4,8] w, float[1,4,4] wr", 'y = RNN<activations=["Cos"]>(x, w, wr)', "'Cos'"),
    (TOKENS, "y = DFT(x)", "last axis is 8"),
    ("float[1,10,1] x", 'y = STFT(x, 2, "", 16)', "16 and 10"),
    ("float[1,10,1] x", 'y = STFT(x, 0, "", 4)', "'frame_step'"),
    (TOKENS, "y = Attention(x, x, x)", "'q_num_heads'"),
    (TOKENS, "y = Attention<q_num_heads=3, kv_num_heads=3>(x, x, x)", "heads.*8 and 3"),
    (IMAGE + ", float[1,3,8,8] key", "y = Attention(x, key, key)", "heads.*4 and 3"),
    (TOKENS, "y = LinearAttention<q_num_heads=2, kv_num_heads=2>(x, x, x)", "'decay'"),
    (TOKENS + ", float[7] wg", "y = ms.SkipLayerNormalization(x, x, wg)", "'gamma'"),
    (TOKENS + ", float[8,24] w", "y = ms.Attention<num_heads=2, do_rotary=1>(x, w)", "'do_rotary' is not supported"),
    (TOKENS, "y = ms.GroupQueryAttention<num_heads=2, kv_num_heads=1>(x)", "'total_sequence_length' is missing"),
    (TOKENS + ", uint8[4,1,2] w", "y = ms.MatMulNBits<K=8, N=4, block_size=16>(x, w, [1.0, 1.0, 1.0, 1.0])", "packed"),
]


@pytest.mark.parametrize(("inputs", "body", "words"), CASES, ids=[body for _, body, _ in CASES])
def test_is_refused(inputs, body, words):
    with pytest.raises(tensorkiln.Error, match=f"node 'y'.*{words}") as refusal:
        tensorkiln.build(layer(inputs, body, 27), target="cpu")
    assert refusal.value.code in ("invalid_model", "unsupported")
