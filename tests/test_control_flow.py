"""If, Loop, Scan and sequences, with shapes and trip counts that only a run decides. ONNX Runtime is the oracle."""

import numpy as np
import pytest

import tensorkiln
from support import Random, assert_outputs_close, f32, i64, parse, run_onnxruntime

RANDOM = Random(0)
CONSTANTS = {
    "zero": i64(0),
    "one": i64(1),
    "first": i64([0]),
    "second": i64([1]),
    "yes": np.array(True),
    "half": f32(0.5),
    "limit": f32(40),
    "w": RANDOM.dense(4, 4),
}
INPUTS = "(float[N,4] x, int64 count, bool flag)"
RUNS = [
    {"x": RANDOM.floats(rows, 4), "count": i64(count), "flag": np.array(flag)}
    for rows, count, flag in ((3, 2, True), (1, 5, False), (6, 1, True), (3, 2, False), (2, 4, True))
]

MODELS = {
    "branches_of_two_shapes": """(y, y2) {
        t, y2 = If(flag) <then_branch = a () => (a1, a2) { a1 = Concat<axis=0>(x, x) a2 = Identity(x) },
                          else_branch = b () => (b1, b2) { b1 = MatMul(x, w) b2 = Identity(w) }>
        y = Softmax<axis=0>(t) }""",
    "branches_of_two_ranks": """(y) {
        rows = Shape<end=1>(x) single = Equal(rows, second)
        t = If(single) <then_branch = a () => (a1) { a1 = Squeeze(x, first) },
                        else_branch = b () => (b1) { b1 = Neg(x) }>
        y = Exp(t) }""",
    "condition_from_data": """(y) {
        total = ReduceSum<keepdims=0>(x) large = Greater(total, half)
        y = If(large) <then_branch = a () => (a1) { mask = Greater(x, half) a1 = NonZero(mask) },
                       else_branch = b () => (b1) { s = Shape(x) b1 = Unsqueeze(s, first) }> }""",
    "branch_that_is_invalid_where_it_is_not_taken": """(y) {
        rows = Shape<end=1>(x) single = Equal(rows, second)
        y = If(single) <then_branch = a () => (a1) { a1 = Squeeze(x, first) },
                        else_branch = b () => (b1) { b1 = ReduceMax<axes=[0], keepdims=0>(x) }> }""",
    "counted_loop": """(y, y2) {
        y, y2 = Loop(count, "", x) <body = b (int64 i, bool c, s) => (c2, s2, r) {
            c2 = Identity(c) t = MatMul(s, w) s2 = Tanh(t) k = Cast<to=1>(i) r = Mul(s, k) }> }""",
    "loop_that_may_not_begin": """(y) {
        y = Loop(count, flag, x) <body = b (int64 i, bool c, s) => (c2, s2) { c2 = Identity(c) s2 = Add(s, x) }> }""",
    "growing_state": """(y, y2) {
        t, y2 = Loop(count, yes, x) <body = b (int64 i, bool c, s) => (c2, s2, r) {
            c2 = Identity(c) r = ReduceMean<axes=[0]>(s) row = MatMul(r, w) s2 = Concat<axis=0>(s, row) }>
        y = Relu(t) }""",
    "state_that_doubles_while_it_is_small": """(y) {
        y = Loop("", yes, x) <body = b (int64 i, bool c, s) => (c2, s2) {
            s2 = Concat<axis=1>(s, s) n = Size(s2) f = Cast<to=1>(n) c2 = Less(f, limit) }> }""",
    "states_that_trade_places": """(y, y2) {
        y, y2 = Loop(count, yes, x, w) <body = b (int64 i, bool c, p, q) => (c2, p2, q2) {
            c2 = Identity(c) p2 = Identity(q) q2 = Identity(p) }> }""",
    "slices_by_the_trip": """(y) {
        start = ReduceSum<keepdims=0>(x)
        y = Loop(count, yes, start) <body = b (int64 i, bool c, s) => (c2, s2) {
            c2 = Identity(c) end = Unsqueeze(i, first) part = Slice(x, first, end)
            t = ReduceSum<keepdims=0>(part) s2 = Add(s, t) }> }""",
    "nested_loops_and_branches": """(y) {
        y = Loop(count, yes, x) <body = outer (int64 i, bool c, s) => (c2, s2) {
            c2 = Identity(c)
            s2 = Loop(i, yes, s) <body = inner (int64 j, bool d, u) => (d2, u2) {
                d2 = Identity(d) early = Less(j, one)
                u2 = If(early) <then_branch = a () => (a1) { a1 = MatMul(u, w) },
                                else_branch = b () => (b1) { b1 = Concat<axis=0>(u, x) }> }> }> }""",
    "state_that_gains_axes": """(y) {
        y = Loop(count, yes, x) <body = b (int64 i, bool c, s) => (c2, s2) {
            c2 = Identity(c) s2 = Unsqueeze(s, first) }> }""",
    "list_built_in_a_loop": """(y) {
        empty = SequenceEmpty()
        items = Loop(count, yes, empty) <body = b (int64 i, bool c, s) => (c2, s2) {
            c2 = Identity(c) k = Cast<to=1>(i) t = Add(x, k) s2 = SequenceInsert(s, t) }>
        y = ConcatFromSequence<axis=1, new_axis=1>(items) }""",
    "list_read_in_a_loop": """(y) {
        items = SequenceConstruct(x, w, x) n = SequenceLength(items)
        y = Loop(n, yes) <body = b (int64 i, bool c) => (c2, r) {
            c2 = Identity(c) t = SequenceAt(items, i) r = ReduceSum(t, first) }> }""",
    "list_operations": """(y, y2, y3) {
        rows = SplitToSequence<keepdims=0>(x) columns = SplitToSequence<axis=1>(x)
        back = Neg(one) more = SequenceErase(columns, back) most = SequenceInsert(more, x, one)
        y = ConcatFromSequence<axis=-1>(most) y2 = SequenceLength(rows)
        place = Sub(count, one) twice = Min(place, one) y3 = SequenceAt(columns, twice) }""",
    "scan_along_other_axes_and_backwards": """(y, y2, y3) {
        start = ReduceSum<keepdims=0>(x, first)
        y, y2, y3 = Scan(start, x, x) <num_scan_inputs=2, scan_input_directions=[0,1], scan_output_axes=[1,0],
                                       scan_output_directions=[0,1], body = b (s, p, q) => (s2, r, r2) {
            t = Mul(s, p) u = Add(t, q) s2 = Tanh(u) r = Identity(s2) r2 = MatMul(p, w) }> }""",
}


@pytest.mark.parametrize("name", MODELS)
def test_matches_onnx_runtime(name, target):
    model = parse(17, f"{INPUTS} => {MODELS[name]}", **CONSTANTS)
    engine = tensorkiln.build(model, target=target)
    for feeds in RUNS:
        assert_outputs_close(engine.run(feeds), run_onnxruntime(model, feeds))


def test_a_loop_without_trips_gives_its_initial_state_and_empty_records(target):
    engine = tensorkiln.build(parse(17, f"{INPUTS} => {MODELS['counted_loop']}", **CONSTANTS), target=target)
    x = RUNS[0]["x"]
    for count in (0, -3):
        results = engine.run(RUNS[0] | {"count": i64(count)})
        assert_outputs_close(results, {"y": x, "y2": np.empty((0, *x.shape), np.float32)})


def test_scan_8_has_rows_of_their_own_lengths(target):
    model = parse(
        8,
        """(int64[N] lengths, float[N,2] start, float[N,5,2] x) => (float[N,2] y, float[N,5,2] y2) {
            y, y2 = Scan(lengths, start, x) <num_scan_inputs=1, directions=[1],
                body = b (float[2] s, float[2] p) => (float[2] s2, float[2] r) { s2 = Add(s, p) r = Neg(s2) }> }""",
    )
    feeds = {"lengths": i64([5, 2, 3]), "start": RANDOM.floats(3, 2), "x": RANDOM.floats(3, 5, 2)}
    assert_outputs_close(tensorkiln.build(model, target=target).run(feeds), run_onnxruntime(model, feeds))


def test_deeply_nested_branches_are_each_lowered_once(target):
    depth, text = 30, "y0 = Neg(x)"
    for level in range(1, depth + 1):
        text = f"""bound{level} = Constant<value_int={level}>() deeper{level} = Less(count, bound{level})
            y{level} = If(deeper{level}) <then_branch = a () => (y{level - 1}) {{ {text} }},
                else_branch = b () => (e{level}) {{
                    k{level} = Cast<to=1>(bound{level}) e{level} = Add(x, k{level}) }}>"""
    engine = tensorkiln.build(parse(17, f"(float[4] x, int64 count) => (y{depth}) {{ {text} }}"), target=target)
    x = RANDOM.floats(4)
    for count in (0, 1, 17, 30):
        assert_outputs_close(engine.run({"x": x, "count": i64(count)}), {f"y{depth}": x + count if count else -x})


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("y = If(x) <then_branch = a () => (p) { p = Neg(x) }, else_branch = b () => (q) { q = Neg(x) }>", "bool"),
        ("y = If(flag) <then_branch = a () => (p) { p = Neg(x) }>", "else_branch"),
        ("y = If(flag) <then_branch = a () => (p) { p = Neg(x) }, else_branch = b () => (q) { q = Shape(x) }>", "Cast"),
        ("y = Loop(count, flag, x) <body = b (i, c) => (d, s) { d = Not(c) s = Neg(i) }>", "3 inputs"),
        ("y = Loop(count, flag, x) <body = b (i, c, s) => (d) { d = Not(c) }>", "2 outputs"),
        ("y = Loop(count, flag, x) <body = b (i, c, s) => (d, t) { d = Not(c) t = Cast<to=7>(s) }>", "Cast"),
        ("y = Scan(x) <num_scan_inputs=2, body = b (s) => (t) { t = Neg(s) }>", "num_scan_inputs"),
        ("s = SequenceConstruct(x, count) y = SequenceLength(s)", "float32.*int64"),
        ("s = SequenceConstruct(x) y = SequenceAt(s, one)", "position 1"),
        ("y = SequenceAt(x, one)", "must be a sequence"),
        ("s = SequenceEmpty() y = ConcatFromSequence<axis=0>(s)", "empty"),
    ],
)
def test_is_refused(body, words):
    with pytest.raises(tensorkiln.Error, match=words) as refusal:
        tensorkiln.build(parse(17, f"{INPUTS} => (y) {{ {body} }}", **CONSTANTS), target="cpu")
    assert refusal.value.code == "invalid_model"


def test_records_of_two_shapes_fail_the_run_but_not_the_engine(target):
    text = """(y) { y = Loop(count, yes) <body = b (int64 i, bool c) => (c2, r) {
        c2 = Identity(c) next = Add(i, one) end = Unsqueeze(next, first) r = Slice(x, first, end) }> }"""
    engine = tensorkiln.build(parse(17, f"{INPUTS} => {text}", **CONSTANTS), target=target)
    with pytest.raises(tensorkiln.Error, match="Loop") as refusal:
        engine.run(RUNS[0])
    assert refusal.value.code != "internal_error"
    assert_outputs_close(engine.run(RUNS[2]), {"y": RUNS[2]["x"][None, :1]})
