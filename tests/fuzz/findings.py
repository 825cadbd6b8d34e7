"""What the fuzzers found, cut down. tests/test_cli_findings.py runs each model, and the fuzzers start from them too."""

from typing import NamedTuple

import numpy as np
import onnx

from formula import formula
from support import f32, i64, parse


class Finding(NamedTuple):
    model: onnx.ModelProto
    # The first output when every input is all ones, with dynamic axes of length 1; or words of the refusal.
    outcome: np.typing.NDArray[np.generic] | str
    fp16: bool = False


def with_microsoft(model: onnx.ModelProto) -> onnx.ModelProto:
    model.opset_import.append(onnx.helper.make_opsetid("com.microsoft", 1))
    return model


GATHER_BLOCKS = "com.microsoft.GatherBlockQuantized<block_size=16>"
# A trip would change the rank of the state, so the loop is unrolled.
SCAN_OF_NO_TRIPS = """(float[2] x) => (float[2] y, float[0,1,2] z) {
    y, z = Scan(x, rows) <num_scan_inputs=1, body = b (sum, row) => (next, record) {
        record = Neg(row)  next = Add(sum, record) }> }"""
SOFTMAX_IN_TWO_TYPES = """y = Conv<pads=[1,1,1,1]>(x, w); y2 = Sigmoid(y); m = Mul(y2, y); f = Reshape(m, [2, 8, 36])
    t = Transpose<perm=[0,2,1]>(f); s = MatMul(t, f); y3 = Softmax(s); y4 = MatMul(y3, t)"""
TAPS = f32([2, 3, 3, 3, 3, 2])

MODELS = {
    "a product of no depth": Finding(
        formula("float[8,0] x, float[0,8] w", "y = MatMul(x, w)"), np.zeros((8, 8), np.float32)
    ),
    "empty weights with very many filters": Finding(
        parse(
            17,
            """(float[1,0,2,2] x) => (float[] y) {
                c = Conv(x, w)  s = Slice(c, zero, one, one)  y = Add(s, half) }""",
            w=np.zeros((2**40, 0, 1, 1), np.float32),
            zero=i64([0]),
            one=i64([1]),
            half=f32(0.5),
        ),
        np.full((1, 1, 2, 2), 0.5, np.float32),
    ),
    "a result placed by way of a size that is not yet read": Finding(
        formula(
            "float[n,8] x, float[8,64] w, float[2] f, int64[2] s",
            "p = MatMul(x, w); c = Cast<to=7>(f); r = Reshape(p, c); y = Reshape(r, s)",
        ),
        "Reshape",
    ),
    "an operand read by way of a size that is not yet read": Finding(
        formula(
            "float[1,8] x, float[8,4096] w, float[n] u, float[1] f",
            """p = MatMul(x, w); c = Cast<to=7>(f); r = Reshape(u, c); q = Reshape(r, [1, 4096]); y = Add(p, q)""",
        ),
        "Reshape",
    ),
    "a view outside a constant, in a body that never runs": Finding(
        parse(17, SCAN_OF_NO_TRIPS, rows=np.zeros((0, 1, 2), np.float32)), f32([1, 1])
    ),
    "a store before a chain, which has no value": Finding(
        formula("float[2,8,6,6] x, float[8,8,3,3] w", SOFTMAX_IN_TWO_TYPES),
        np.broadcast_to(8 * np.outer(TAPS, TAPS), (2, 8, 6, 6)),
        fp16=True,
    ),
    "attention over no keys": Finding(
        formula("float[1,2,4,8] q, float[1,2,n,8] k", "y = Attention<is_causal=1>(q, k, k)", 23),
        np.ones((1, 2, 4, 8), np.float32),
    ),
    "packed zero points without axes": Finding(
        with_microsoft(formula("uint8[9,16] w, int64[1] i, float[9,2] s, uint8 z", f"y = {GATHER_BLOCKS}(w, i, s, z)")),
        "'zero_points'",
    ),
    "a constant that would take years": Finding(
        formula("float[1] x", f"c = Expand(1.0, [{2**50}]); s = ReduceSum(c); y = Add(x, s)"), "takes 1.1e+15 steps"
    ),
    "a constant pool that would take years": Finding(
        formula(
            "float[1] x",
            f"c = Expand(1.0, [1, 1, {2**24}, {2**24}]); s = MaxPool<kernel_shape=[{2**24},{2**24}]>(c); y = Add(x, s)",
        ),
        "takes 2.8e+14 steps",
    ),
}
