"""A node with wrong operands is refused with a message that names it and the fault, as early as can be known."""

import numpy as np
import pytest

import tensorkiln
from formula import formula

X = "float[2,3] x"
IMAGE = "float[1,4,5,5] x, float[4] four, float[6] six"

# Inputs, the node, and what the message must say.
AT_BUILD = [
    (X + ", float[4] b", "y = Add(x, b)", r"3.* 4"),
    (X + ", int64[3] b", "y = Mul(x, b)", r"float32.*int64"),
    ("int32[2] x", "y = Sqrt(x)", "int32"),
    (X, "y = And(x, x)", "must be bool"),
    (X, "y = Where(x, x, x)", "condition must be bool"),
    (X, "y = Add(x)", "input"),
    (X, "y = Clip(x, [0.0, 1.0])", "single number"),
    (X + ", float[2] slope", "y = PRelu(x, slope)", r"2.* 3|3.* 2"),
    (X, 'y = Gelu<approximate="fast">(x)', "fast.*tanh"),
    (X, 'y = LeakyRelu<alpha="steep">(x)', "alpha"),
    (X, "y = Cast(x)", "'to'"),
    (X, "y = Cast<to=99>(x)", "99"),
    (X, "y = BitCast<to=7>(x)", "differ in width"),
    (X, "y = Reshape(x, [4, 2])", r"6.* 8|8.* 6"),
    (X, "y = Reshape(x, [4, -1])", r"6.* 4|4.* 6"),
    (X, "y = Reshape(x, [-1, -1])", "-1 entries"),
    (X, "y = Reshape(x, [-2, 3])", "at least -1"),
    (X, "y = Reshape(x, [2.0, 3.0])", "integer type"),
    (X, "y = Reshape(x, [1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 6])", "12"),
    (X, "y = Flatten<axis=3>(x)", "axis 3"),
    (X, "y = Squeeze(x, [0])", "must equal 1"),
    (X, "y = Unsqueeze(x, [1, 1])", "twice"),
    (X, "y = Transpose<perm=[0]>(x)", "one entry for each axis"),
    (X, "y = Transpose<perm=[1,1]>(x)", "twice"),
    (X, "y = Expand(x, [2, 4])", r"3.* 4"),
    (X, "y = Tile(x, [2])", "one entry for each axis"),
    (X, "y = Tile(x, [2, -1])", "at least zero, but it is -1;"),
    (X, "y = ConstantOfShape([2, -1])", "at least zero, but it is -1;"),
    (X, "y = ConstantOfShape([MAX, MAX])", "too large"),
    (X + ", float[2,4] b", "y = Concat<axis=0>(x, b)", r"3.* 4"),
    (X + ", float[3] b", "y = Concat<axis=0>(x, b)", "rank"),
    (X, "y, y2 = Split<axis=1>(x, [1, 1])", "add up"),
    (X, "y, y2 = Split<axis=1>(x, [4, -1])", "at least zero"),
    (X, "y = Slice(x, [0], [1], [0], [0])", "step"),
    (X, "y = Slice(x, [0, 0], [1])", "'ends'"),
    (X, "y = Pad(x, [1, 1])", "'pads'"),
    (X, "y = Pad(x, [0, -2, 0, -2])", "cropped"),
    (X, "y = Range(0, 5, 0)", "'delta'"),
    (X, "y = Gather(x, 2)", "index"),
    (X, "y = Gather(x, 0.0)", "integer type"),
    (X + ", int64[2,3] i", "y = GatherND(x, i)", "last axis of the indices"),
    (X + ", int64[3] i", "y = GatherElements(x, i)", "rank 2"),
    (X + ", int64[2,2] i", "y = ScatterElements(x, i, x)", "one shape"),
    (X + ", int64[1,1] i", "y = ScatterND(x, i, x)", "updates must match"),
    (X, "y, y2 = TopK(x, [4])", "at most the length"),
    (X, "y = ReduceSum(x, [2])", "axis 2"),
    (X, "y = ReduceSum<keepdims=2>(x)", "'keepdims' is 2; use 0 or 1"),
    (X, "y = Softmax<axis=-3>(x)", "axis -3"),
    ("float[0] x", "y = ArgMax(x)", "at least one"),
    (X, "y = MatMul(x, x)", r"3.* 2"),
    (X + ", float[5] c", "y = Gemm<transB=1>(x, x, c)", r"5.* 2|2.* 5"),
    (X, "y = Det(x)", "as many rows as columns"),
    (X, 'y = Einsum<equation="ijk->i">(x)', "rank 2"),
    (X, 'y = Einsum<equation="ij->k">(x)', "no input has"),
    (IMAGE, "y = BatchNormalization(x, four, six, four, four)", "'six' must have one element for each channel"),
    (IMAGE, "y = InstanceNormalization(x, six, four)", "'six' must have one element for each channel"),
    (IMAGE, "y = GroupNormalization<num_groups=3>(x, four, four)", "multiple of 'num_groups'"),
    (IMAGE, "y = LayerNormalization(x, six)", r"6.* 5|5.* 6"),
    (IMAGE, "y = SpaceToDepth<blocksize=2>(x)", "multiple of 'blocksize'"),
]


@pytest.mark.parametrize(("inputs", "node", "words"), AT_BUILD, ids=[node for _, node, _ in AT_BUILD])
def test_refused_at_build(inputs, node, words):
    model = formula(inputs, node, opset=26)
    model.graph.node[0].name = "culprit"
    with pytest.raises(tensorkiln.Error, match=words) as refusal:
        tensorkiln.build(model, target="cpu")
    assert "culprit" in str(refusal.value)
    assert refusal.value.code in ("invalid_model", "unsupported", "out_of_memory")


# Inputs after x, the nodes, a right and a wrong value for `i`, and what the message must say.
AT_RUN = [
    ("int64[k] i", "y = Gather(x, i)", [1, -2], [0, 2], "index"),
    ("int64[k] i", "y = Gather(x, i)", [1, -2], [-3, 0], "index"),
    ("int64[1,k] i", "y = GatherElements(x, i)", [[1, 0]], [[2, 0]], "index"),
    ("int64[2] i", "y = GatherND(x, i)", [0, 2], [0, 3], "index"),
    ("int64[2] i", "y = ScatterND(x, i, 1.0)", [0, 2], [0, 3], "index"),
    ("int64[2] i", "y = ScatterND(x, i, 1.0)", [1, -3], [1, -4], "index"),
    ("int64[2] i", "y = NegativeLogLikelihoodLoss(x, i)", [0, 2], [0, 3], "index"),
    ("int64[2] i", "y = Reshape(x, i)", [3, 2], [4, 2], r"6.* 8|8.* 6"),
    ("int64[1] i", "y, y2 = TopK(x, i)", [3], [4], "at most the length"),
    ("int64[1] i", "y = ReduceSum(x, i)", [1], [2], "axis 2"),
    ("int64 i", "y = Range(0, 5, i)", 2, 0, "'delta'"),
    ("int64[k] i", "f = Cast<to=1>(i); y = Add(x, f)", [1, 2, 3], [1, 2], r"3.* 2|2.* 3"),
]


@pytest.mark.parametrize(("inputs", "body", "right", "wrong", "words"), AT_RUN, ids=[row[1] for row in AT_RUN])
def test_refused_at_run_and_usable_after(inputs, body, right, wrong, words, target):
    engine = tensorkiln.build(formula(f"{X}, {inputs}", body), target=target)
    x = np.arange(6, dtype=np.float32).reshape(2, 3)
    before = engine.run({"x": x, "i": np.array(right)})["y"]
    with pytest.raises(tensorkiln.Error, match=words) as refusal:
        engine.run({"x": x, "i": np.array(wrong)})
    assert refusal.value.code != "internal_error"
    np.testing.assert_array_equal(engine.run({"x": x, "i": np.array(right)})["y"], before)
