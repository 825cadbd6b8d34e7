"""What ONNX's node tests leave out: dynamic and empty shapes, old opsets, other types, and exporters' idioms.

Each case is built once, run at several sizes, and compared with ONNX Runtime.
"""

import json

import numpy as np
import onnx
import pytest

import tensorkiln
from formula import formula
from support import run_onnxruntime

# The lengths of the axes named n, m and k.
FILLED = [(3, 5, 4), (1, 1, 1), (7, 2, 37)]
ALL = [*FILLED, (0, 3, 2)]
LONG = [(4, 5, 6), (9, 4, 37)]


def case(inputs, body, opset=21, sizes=ALL, **values):
    """`values` gives an input's elements, or a range to draw them from."""
    return inputs, body, opset, sizes, values


def draw(generator, port, lengths, given):
    tensor = port.type.tensor_type
    dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
    shape = [lengths.get(axis.dim_param, axis.dim_value) for axis in tensor.shape.dim]
    if given is None and dtype.kind == "f":
        return np.asarray(generator.standard_normal(shape), dtype)
    if given is None:
        given = {"b": range(2), "u": range(10), "i": range(-9, 10)}[dtype.kind]
    return np.asarray(generator.choice(given, shape) if isinstance(given, range) else given, dtype)


def assert_same(actual, expected, where):
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), where
    if expected.dtype.kind == "f":
        tolerance = {2: 2e-3, 4: 1e-5, 8: 1e-12}[expected.itemsize]
        np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance, err_msg=where)
    else:
        np.testing.assert_array_equal(actual, expected, err_msg=where)


X2, X3 = "float[n,m] x", "float[n,m,k] x"
IMAGE = "float[n,4,m,k] x"
DIMS = "s = Shape(x); n = Gather(s, 0); m = Gather(s, 1); n1 = Unsqueeze(n, [0]); m1 = Unsqueeze(m, [0]);"

# How exporters compute sizes. None of these may wait for the device.
SIZE_ARITHMETIC = {
    "view": case(X3, DIMS + "t = Concat<axis=0>(n1, m1, [-1]); y = Reshape(x, t)", sizes=FILLED),
    "heads": case(
        "float[n,m,12] x",
        DIMS
        + """t = Concat<axis=0>(n1, m1, [3, 4]); h = Reshape(x, t); p = Transpose<perm=[0,2,1,3]>(h)
        b = Mul(n1, [3]); u = Concat<axis=0>(b, [-1, 4]); y = Reshape(p, u)""",
        sizes=FILLED,
    ),
    "expand_with_minus_one": case(
        "float[n,m] x, float[1,1,4] token",
        DIMS
        + """t = Concat<axis=0>(n1, [-1, -1]); flat = Reshape(t, [-1]); rank = Shape(flat)
        ones = ConstantOfShape<value=int64[1]{1}>(rank); minus = Mul(ones, -1); keep = Equal(flat, minus)
        shape = Where(keep, ones, flat); y = Expand(token, shape)""",
    ),
    "position_table": case(
        "float[n,m] x, float[1,8] table", DIMS + "p = Slice(table, [0], m1, [1]); y = Add(x, p)", opset=13
    ),
    "slice_past_the_table": case("float[n,m] x, float[4] table", DIMS + "y = Slice(table, [0], m1)"),
    "last_rows": case("float[n,m] x, float[4,2] table", DIMS + "b = Neg(m1); y = Slice(table, b, [MAX])"),
    "halves": case(
        X2, DIMS + "h = Div(m1, [2]); a = Slice(x, [0], h, [1]); b = Slice(x, h, [MAX], [1]); y = Concat<axis=1>(b, a)"
    ),
    "chunk": case(
        X2,
        DIMS
        + "up = Add(m1, [1]); a = Div(up, [2]); b = Sub(m1, a); t = Concat<axis=0>(a, b); y, y2 = Split<axis=1>(x, t)",
    ),
    "causal_mask": case(
        X2,
        DIMS
        + """r = Range(0, m, 1); column = Unsqueeze(r, [1]); y = LessOrEqual(r, column)
        t = Concat<axis=0>(m1, m1); full = ConstantOfShape<value=float[1]{-9}>(t); y2 = Trilu(full, 1)""",
    ),
    "float_arange": case(X2, DIMS + "f = Cast<to=1>(m); r = Range(0.0, f, 1.0); y = Add(x, r)"),
    "float_division": case(
        X2,
        DIMS
        + """f = Cast<to=1>(m1); q = Div(f, 7.0); c = Ceil(q); w = Mul(c, 7.0); d = Sub(w, f); p = Cast<to=7>(d)
        t = Concat<axis=0>([0, 0, 0], p); y = Pad(x, t); g = Cast<to=1>(n1); r = Div(g, f); e = Cast<to=7>(r)
        y2 = ConstantOfShape(e)
        back = Div(f, -3.0); y3 = Cast<to=7>(back); down = Floor(back); y4 = Cast<to=6>(down)""",
        sizes=[*ALL, (20, 7, 0), (0, 2**24 + 1, 0)],
    ),
    "same_padding": case(
        X2,
        DIMS
        + """f = Cast<to=1>(m1); q = Div(f, 2.0); c = Ceil(q); w = Mul(c, 2.0); reach = Add(w, 1.0); d = Sub(reach, f)
        p = Clip(d, 0.0, 9.0); half = Div(p, 2.0); i = Cast<to=7>(half); a = Cast<to=1>(i); b = Sub(p, a)
        sides = Concat<axis=0>([0.0], a, [0.0], b); t = Cast<to=7>(sides); y = Pad(x, t)""",
    ),
    "scale_factor": case(
        X2,
        """s = Shape(x); f = Cast<to=1>(s); g = Mul(f, [1.5, 0.25]); h = Floor(g)
        t = Cast<to=7>(h); y = ConstantOfShape(t)""",
    ),
    "descending_range": case(X2, DIMS + "y = Range(m, n, -2); y2 = Range(n, m, 3)"),
    "int32_sizes": case(
        X2, "s = Shape(x); c = Cast<to=6>(s); d = Add(c, c); t = Cast<to=7>(d); y = ConstantOfShape(t)"
    ),
    "element_count": case(
        X3, "s = Shape<start=1>(x); p = ReduceProd(s); t = Concat<axis=0>([-1], p); y = Reshape(x, t)"
    ),
    "pad_to_a_window": case(
        X2, DIMS + "r = Mod(m1, [4]); d = Sub([4], r); p = Mod(d, [4]); t = Concat<axis=0>([0, 0, 0], p); y = Pad(x, t)"
    ),
    "torch_pad": case(
        X2,
        DIMS
        + """given = Concat<axis=0>([1], m1); rest = ConstantOfShape<value=int64[1]{0}>([2])
        all = Concat<axis=0>(given, rest); pairs = Reshape(all, [-1, 2]); flipped = Slice(pairs, [-1], [MIN], [0], [-1])
        sides = Transpose(flipped); flat = Reshape(sides, [-1]); pads = Cast<to=7>(flat); y = Pad(x, pads)""",
    ),
    "repeat": case("float[n,m] x, float[1,3] row", "s = Shape(x); y = Tile(row, s)"),
    "top_k_of_at_most": case(X2, DIMS + "c = Min(m1, [3]); y, y2 = TopK(x, c)", sizes=FILLED),
    "sizes_as_outputs": case(X3, "y = Shape(x); y2 = Size(x); y3 = Shape<start=-1>(x); y4 = Cast<to=1>(y)"),
}

CASES = {
    # Elementwise
    "broadcast_both_ways": case("float[n,1,k] a, float[m,1] b", "y = Sub(a, b); y2 = Greater(a, b)"),
    "broadcast_decided_by_the_run": case(
        "float[n] a, float[m] b", "y = Add(a, b)", sizes=[(3, 3, 0), (1, 4, 0), (4, 1, 0)]
    ),
    "where": case("bool[m] c, float[n,1] a, float b", "y = Where(c, a, b)"),
    "variadic": case("float[n,m] a, float[m] b, float c", "y = Max(a, b, c); y2 = Sum(a, b, c); y3 = Mean(a, b, c)"),
    "integer_division": case(
        "int32[n,m] a, int32[m] b", "y = Div(a, b); y2 = Mod(a, b); y3 = Mod<fmod=1>(a, b)", b=range(-4, 0)
    ),
    "integers_wrap": case("int8[n,m] a", "b = Mul(a, a); y = Mul(b, a)"),
    "wide_integers": case("int64[2] a", "y = Add(a, 1); y2 = Div(a, 3); y3 = Max(a, 5)", a=[2**62 + 1, -(2**53) - 1]),
    "powers": case(X2, "y = Pow(x, 2.0); y2 = Pow(x, 3); y3 = Pow(x, 0.5); y4 = Pow(x, 0.0); y5 = Pow(2.0, x)"),
    "float64": case("double[n,m] x", "a = Sin(x); b = Exp(a); y = Sqrt(b); y2 = Softmax(x); y3 = ReduceMean(x, [1])"),
    "float16": case("float16[n,m] x", "y = Sigmoid(x); y2 = Softmax(x); y3 = ReduceSum(x, [1]); y4 = Erf(x)"),
    "special_values": case(
        "float[6] x",
        "y = Sigmoid(x); y2 = Tanh(x); y3 = Softplus(x); y4 = Exp(x); y5 = IsNaN(x); y6 = Cast<to=9>(x)",
        x=[np.nan, 1e30, -1e30, 100, -100, 0],
    ),
    "casts": case(
        X2, "t = Mul(x, 30.0); y = Cast<to=6>(t); y2 = Cast<to=10>(t); y3 = Cast<to=2>(y); y4 = Cast<to=9>(y)"
    ),
    "cast_there_and_back": case(X2, "t = Mul(x, 9.0); i = Cast<to=7>(t); y = Cast<to=1>(i)"),
    "clip_7": case(X2, "y = Clip<min=-0.5, max=0.25>(x); y2 = Clip<max=0.0>(x)", opset=7),
    "clip": case(X2, 'y = Clip(x, "", 0.5); y2 = Clip(x, 1.0, -1.0)'),
    "prelu": case(IMAGE + ", float[4,1,1] slope", "y = PRelu(x, slope)", opset=7),
    "dropout_7": case(X2, "y = Dropout<ratio=0.3>(x)", opset=7),
    # In float32, 10 * 0.7 is 7 and 13 / 11 * 11 is below 13, unlike the real numbers that the operands stand for.
    "sizes_that_round": case(
        X2,
        DIMS
        + """f = Cast<to=1>(m1); a = Mul(f, 0.7); t = Cast<to=7>(a); y = ConstantOfShape(t)
        b = Div(f, 11.0); c = Mul(b, 11.0); u = Cast<to=7>(c); y2 = ConstantOfShape(u)""",
        sizes=[(1, 10, 0), (1, 13, 0)],
    ),
    # Views
    "reshape_copies_zeros": case(X3, "y = Reshape(x, [0, -1]); y2 = Reshape(x, [-1, 0, 1])", sizes=FILLED),
    "reshape_by_input": case("float[n,6] x, int64[3] s", "y = Reshape(x, s)", sizes=FILLED, s=[0, -1, 2]),
    "reshape_of_transpose": case(X3, "t = Transpose(x); y = Flatten<axis=2>(t); y2 = Flatten<axis=0>(t)"),
    "squeeze_11": case("float[n,1,m] x", "t = Squeeze<axes=[-2]>(x); y = Unsqueeze<axes=[3,0]>(t)", opset=11),
    "squeeze_all": case(X3, "y = Squeeze(x)"),
    "expand_to_fewer_axes": case("float[n,m,1] x", "y = Expand(x, [1, 3])"),
    "tile": case(X3, "y = Tile(x, [2, 1, 3]); y2 = Tile(x, [1, 0, 1])"),
    "pixels": case(IMAGE, 't = DepthToSpace<blocksize=2, mode="CRD">(x); y = SpaceToDepth<blocksize=2>(t)'),
    "concat": case("float[n,m] a, float[k,m] b", "y = Concat<axis=0>(a, b, a)"),
    "split_2": case("float[n,6] x", "y, y2 = Split<axis=1, split=[2,4]>(x); y3, y4, y5 = Split<axis=1>(x)", opset=7),
    "split_unevenly": case(X2, "y, y2 = Split<axis=1, num_outputs=2>(x)", sizes=LONG),
    "slice_1": case(X3, "y = Slice<starts=[1,-3], ends=[1000,-1], axes=[0,2]>(x)", opset=9),
    "slice_to_the_ends": case(
        X2, "y = Slice(x, [1], [MAX]); y2 = Slice(x, [MIN], [-1]); y3 = Slice(x, [0], [2147483647])"
    ),
    "slice_backwards": case(
        X2, "y = Slice(x, [-1], [MIN], [1], [-1]); y2 = Slice(x, [MAX, 3], [0, -9], [0, 1], [-2, -3])"
    ),
    "slice_steps": case(X3, "y = Slice(x, [1, 0], [MAX, -1], [2, 1], [2, 3]); y2 = Slice(x, [0], [MAX], [2], [MAX])"),
    "slice_by_inputs": case(X2 + ", int64[2] a, int64[2] b", "y = Slice(x, a, b)"),
    "slice_by_data": case(
        X2, "i = ArgMax(x); j = ReduceMax(i, [1]); e = Reshape(j, [1]); y = Slice(x, [0], e)", sizes=FILLED
    ),
    "reverse_sequence": case(
        X3 + ", int64[m] lengths", "y = ReverseSequence(x, lengths)", sizes=LONG, lengths=range(1, 5)
    ),
    # Padding
    "pad_2": case(X2, "y = Pad<pads=[1,0,2,3], value=1.5>(x)", opset=7),
    "pad_crops": case(X2, "y = Pad(x, [-1, 2, 1, -3], 7.0)", sizes=LONG),
    "pad_by_input": case(X2 + ", int64[4] p", "y = Pad(x, p)", sizes=LONG, p=range(-2, 3)),
    "pad_modes": case(
        X3,
        """y = Pad<mode="reflect">(x, [0, 3, 1, 2, 0, 2]); y2 = Pad<mode="edge">(x, [2, 9], "", [-1])
        y3 = Pad<mode="wrap">(x, [0, 2, 1, 0, 3, 2])""",
        sizes=LONG,
    ),
    "center_crop_pad": case(X3, "y = CenterCropPad<axes=[1,2]>(x, [4, 5])", sizes=FILLED),
    # Indexing
    "gather": case("float[5,m] x, int32[n,k] i", "y = Gather(x, i)", i=range(-5, 5)),
    "gather_constants": case(
        X3,
        "y = Gather<axis=1>(x, -1); y2 = Gather<axis=2>(x, [3, 1]); y3 = Gather(x, [0, -1, 0]); y4 = Gather(x, [])",
        sizes=LONG,
    ),
    "gather_elements": case("float[9,5] x, int64[n,m] i", "y = GatherElements<axis=1>(x, i)", i=range(-5, 5)),
    "gather_nd": case(
        "float[n,4,3,k] x, int64[n,m,2] i", "y = GatherND<batch_dims=1>(x, i)", sizes=FILLED, i=range(-3, 3)
    ),
    "scatter_9": case(
        "float[n,3] x, float[1,2] u, int64[1,2] i", "y = Scatter<axis=1>(x, i, u)", 9, FILLED, i=[[2, 0]]
    ),
    "scatter_repeats": case(
        "float[3,m] x, int64[k,m] i, float[k,m] u",
        'y = ScatterElements<reduction="add">(x, i, u); y2 = ScatterElements<reduction="max">(x, i, u)',
        i=range(-3, 3),
    ),
    "scatter_nd": case(
        "int32[3,m] x, int64[n,1] i, int32[n,m] u", 'y = ScatterND<reduction="add">(x, i, u)', i=range(-3, 3)
    ),
    "one_hot": case("int64[n,m] i", "y = OneHot<axis=1>(i, 6, [0.5, 2.0])", 11, FILLED),
    "eye_and_triangles": case(X2, "y = EyeLike<k=1>(x); y2 = Trilu<upper=0>(x, -1)"),
    # Selection
    "top_k_1": case(X3, "y, y2 = TopK<k=3, axis=1>(x)", opset=9, sizes=LONG),
    "top_k_by_input": case(X2 + ", int64[k] count", "y, y2 = TopK(x, count)", sizes=[(2, 5, 1)], count=[3]),
    "top_k_ties": case(
        "int32[n,k] x", "y, y2 = TopK<largest=0>(x, [6]); y3, y4 = TopK(x, [6])", sizes=LONG, x=range(3)
    ),
    "top_k_of_thousands": case(X2, "y, y2 = TopK(x, [4000])", sizes=[(2, 4001, 0)]),
    "non_zero": case("bool[n,m,k] x", "y = NonZero(x)"),
    "masked_select": case(
        X2, "c = Greater(x, 0.5); i = NonZero(c); t = Transpose(i); g = GatherND(x, t); y = Exp(g)", sizes=FILLED
    ),
    "compress": case(X2 + ", bool[m] c", "y = Compress<axis=1>(x, c); y2 = Compress(x, c)", sizes=FILLED),
    "unique": case("int64[n,k] x", "y, y2, y3, y4 = Unique<sorted=0>(x)", sizes=FILLED),
    "unique_rows": case("int64[k,3] x", "y, y2, y3, y4 = Unique<axis=0>(x)", x=range(2)),
    # Reductions
    "reduce_11": case(X3, "y = ReduceSum<axes=[0,2]>(x); y2 = ReduceMean<axes=[1], keepdims=0>(x)", opset=11),
    "reduce": case(
        X3,
        "y = ReduceMax(x, [0, 2]); y2 = ReduceL2(x); y3 = ReduceLogSumExp(x, [1]); y4 = ReduceProd(x, [1])",
        sizes=FILLED,
    ),
    "reduce_integers": case("int32[n,m] x", "y = ReduceMean(x, [1]); y2 = ReduceMin(x, [1]); y3 = ReduceL1(x, [0])"),
    "reduce_long_rows": case(
        X2, "y = ReduceMean(x, [1]); y2 = ArgMax<axis=1>(x); y3 = Softmax(x)", sizes=[(2, 70001, 0)]
    ),
    "arg_ties": case(
        "int32[n,m,k] x", "y = ArgMax<axis=2>(x); y2 = ArgMin<axis=1, select_last_index=1>(x)", x=range(2)
    ),
    "running_sums": case(X3, "y = CumSum(x, 1); y2 = CumSum<exclusive=1, reverse=1>(x, 0)"),
    "softmax_11": case(X3, "y = Softmax(x); y2 = LogSoftmax<axis=0>(x); y3 = Hardmax<axis=1>(x)", opset=11),
    "softmax": case(X3, "y = Softmax<axis=1>(x); y2 = LogSoftmax<axis=0>(x); y3 = Hardmax<axis=1>(x)"),
    "loss": case(
        "float[n,4,m] x, int64[n,m] t", "y = SoftmaxCrossEntropyLoss<ignore_index=3>(x, t)", 13, LONG, t=range(4)
    ),
    # Norms
    "layer_norm": case(
        X3 + ", float[m,k] g, float[m,k] b", "y, y2, y3 = LayerNormalization<axis=1>(x, g, b)", sizes=LONG
    ),
    "rms_norm": case(X3 + ", float[k] g", "y = RMSNormalization(x, g)", opset=23),
    "channel_norms": case(
        IMAGE + ", float[4] g, float[4] b",
        """v = Exp(g); y = BatchNormalization(x, g, b, b, v); y2 = InstanceNormalization(x, g, b)
        y3 = GroupNormalization<num_groups=2>(x, g, b)""",
        sizes=LONG,
    ),
    "batch_norm_7": case(
        "float[n,2,3] x, float[2,3] g", "v = Exp(g); y = BatchNormalization<spatial=0>(x, g, g, g, v)", 7, FILLED
    ),
    "other_norms": case(IMAGE, "y = LRN<size=3, alpha=0.5>(x); y2 = LpNormalization<axis=1>(x)", sizes=FILLED),
    # Matrices
    "matmul_broadcasts": case("float[n,1,m,k] a, float[2,k,3] b", "y = MatMul(a, b)", sizes=FILLED),
    "matmul_vectors": case("float[m,k,k] a, float[k] v", "y = MatMul(a, v); y2 = MatMul(v, a); y3 = MatMul(v, v)"),
    "matmul_over_nothing": case("float[m,n] a, float[n,k] b", "y = MatMul(a, b)"),
    "matmul_types": case("int64[n,k] a, int64[k,m] b, double[m,m] d", "y = MatMul(a, b); y2 = MatMul(d, d)"),
    "gemm_7": case(
        "float[k,n] a, float[m,k] b, float[n,1] c", "y = Gemm<transA=1, transB=1, alpha=0.5, beta=2.0>(a, b, c)", 7
    ),
    "einsum": case(
        "float[n,m,k] a, float[n,k,2] b, float[2,2] c",
        """y = Einsum<equation="bij,bjk,kl->lbi">(a, b, c); y2 = Einsum<equation="...ij,...jk->k...">(a, b)
        y3 = Einsum<equation="bij,bjk">(a, b); y4 = Einsum<equation="ii,xyz->zi">(c, a)""",
        sizes=FILLED,
    ),
    "det": case("float[n,4,4] x", "y = Det(x)", sizes=FILLED),
}


@pytest.mark.parametrize("name", [*SIZE_ARITHMETIC, *CASES])
def test_matches_onnx_runtime(name, target):
    inputs, body, opset, sizes, values = (SIZE_ARITHMETIC | CASES)[name]
    model = formula(inputs, body, opset)
    engine = tensorkiln.build(model, target=target)
    generator = np.random.default_rng(0)
    for size in sizes:
        lengths = dict(zip("nmk", size, strict=True))
        feeds = {port.name: draw(generator, port, lengths, values.get(port.name)) for port in model.graph.input}
        results = engine.run(feeds)
        for output, expected in run_onnxruntime(model, feeds).items():
            assert_same(results[output], expected, f"{output} at {lengths}")


@pytest.mark.parametrize("name", SIZE_ARITHMETIC)
def test_size_arithmetic_needs_no_host_step(name):
    engine = tensorkiln.build(formula(*SIZE_ARITHMETIC[name][:3]), target="cpu")
    assert json.loads(engine.describe("json"))["host_steps"] == []
    assert all(output.shape is not None for output in engine.outputs.values())


def test_erf_of_integers_truncates(target):
    engine = tensorkiln.build(formula("int32[3] x", "y = Erf(x)", opset=9), target=target)
    assert engine.run({"x": np.int32([-30, 1, 30])})["y"].tolist() == [-1, 0, 1]
