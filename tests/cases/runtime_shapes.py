"""Models whose shapes are known only at run time."""

import numpy as np

from support import f32, i64, parse

from .case import Case


def empty_kv_cache(rng):
    """A cache of length zero goes through Concat, ReduceSum, Slice and MatMul, before and after a filled one."""
    model = parse(
        17,
        """(float[1,2,S,8] x, float[1,2,P,8] past)
            => (float[1,2,S,8] y, float[1,2,T,8] present, float[1,2,?,8] aged) {
            keys = MatMul(x, w)
            present = Concat<axis=2>(past, keys)
            transposed = Transpose<perm=[0,1,3,2]>(present)
            scores = MatMul(x, transposed)
            weights = Softmax<axis=-1>(scores)
            attended = MatMul(weights, present)
            history = ReduceSum(past, time_axis)
            y = Add(attended, history)

            older = Slice(present, first, last, time_axis)
            mixed = MatMul(older, w)
            aged = Tanh(mixed)
        }""",
        w=rng.dense(8, 8),
        time_axis=i64([2]),
        first=i64([0]),
        last=i64([-1]),
    )
    return Case(
        model,
        [{"x": rng.floats(1, 2, s, 8), "past": rng.floats(1, 2, p, 8)} for s, p in ((5, 0), (1, 5), (1, 0))],
        {"x": "1x2x1x8 1x2x1x8 1x2x8x8", "past": "1x2x0x8 1x2x5x8 1x2x32x8"},
    )


def nms_variable_count(rng):
    """NonMaxSuppression returns exactly the boxes it keeps, which may be none, and later operators follow that
    count."""
    model = parse(
        17,
        """(float[N,60,4] boxes, float[N,3,60] scores)
            => (int64[K,3] selected, float[K,4] kept_boxes, float[K] kept_scores) {
            selected = NonMaxSuppression<center_point_box=1>(boxes, scores, limit, iou, floor)
            image_and_box = Gather<axis=1>(selected, columns)
            kept_boxes = GatherND(boxes, image_and_box)
            kept_scores = GatherND(scores, selected)
        }""",
        limit=i64([8]),
        iou=f32([0.45]),
        floor=f32([0.5]),
        columns=i64([0, 2]),
    )

    def data_set(*top_scores):
        n = len(top_scores)
        objects = np.concatenate([rng.between(50, 600, 12, 2), rng.between(60, 160, 12, 2)], 1)
        boxes = objects[rng.ints(0, 12, n, 60)] + rng.floats(n, 60, 4, scale=8)
        ranks = (rng.permutation(n * 180).reshape(n, 3, 60) + 0.3) / (n * 180)  # no ties
        return {"boxes": boxes, "scores": f32(ranks * np.reshape(top_scores, (n, 1, 1)))}

    return Case(
        model,
        [data_set(1.0), data_set(0.4), data_set(0.55, 0.3, 1.0)],
        {"boxes": "1x60x4 1x60x4 4x60x4", "scores": "1x3x60 1x3x60 4x3x60"},
    )


def topk_large_dynamic_k(rng):
    """TopK takes K = min(N, 5000) from the input's shape and puts the lower index first among equal scores."""
    model = parse(
        17,
        """(float[1,N] scores) => (float[1,K] values, int64[1,K] indices) {
            count = Shape<start=1>(scores)
            k = Min(count, limit)
            values, indices = TopK(scores, k)
        }""",
        limit=i64([5000]),
    )
    return Case(
        model,
        [{"scores": f32(rng.ints(-2000, 2000, 1, n) / 64)} for n in (8400, 700, 1)],
        {"scores": "1x1 1x8400 1x10000"},
    )


def shape_tensor_input(rng):
    """The values of an int64 input set the output shapes, which change while every input shape stays the same."""
    model = parse(
        17,
        """(float[1,2,6,6] x, int64[2] size) => (float[1,2,H,W] y, float[1,2,A] flat) {
            target = Concat<axis=0>(leading, size)
            resized = Resize<mode="linear">(x, , , target)
            width = Gather(size, one)
            columns = Range(zero, width, one)
            ramp = Cast<to=1>(columns)
            y = Add(resized, ramp)
            area = ReduceProd(size)
            flat_shape = Concat<axis=0>(leading, area)
            flat = Reshape(resized, flat_shape)
        }""",
        leading=i64([1, 2]),
        zero=i64(0),
        one=i64(1),
    )
    return Case(
        model,
        [{"x": rng.floats(1, 2, 6, 6), "size": i64(s)} for s in ((12, 12), (5, 20), (20, 5))],
        {"size": "2x2 12x12 24x24"},
    )


def if_branch_shapes(rng):
    """One If has branches of different rank and a condition fixed by a shape; another has branches of different width
    chosen at run time."""
    model = parse(
        17,
        """(float[N,1,6] x, bool wide) => (float[N,C] y) {
            shape = Shape(x)
            middle = Gather(shape, axis)
            is_single = Equal(middle, axis)
            rows = If(is_single) <
                then_branch = squeeze () => (float[N,6] squeezed) { squeezed = Squeeze(x, axis) },
                else_branch = leave () => (float[N,1,6] same) { same = Identity(x) }>
            h = MatMul(rows, w)
            picked = If(wide) <
                then_branch = widen () => (float[N,10] both) { both = Concat<axis=-1>(h, rows) },
                else_branch = narrow () => (float[N,4] alone) { alone = Relu(h) }>
            y = Softmax<axis=-1>(picked)
        }""",
        axis=i64([1]),
        w=rng.dense(6, 4),
    )
    return Case(
        model,
        [{"x": rng.floats(n, 1, 6), "wide": np.asarray(wide)} for n, wide in ((2, True), (2, False), (5, True))],
        {"x": "1x1x6 2x1x6 8x1x6"},
    )


def loop_while(rng):
    """A Loop stops on a computed condition, on its trip limit or before the first iteration, and its scan output has
    that length."""
    step = rng.between(0.1, 0.4, 4)
    model = parse(
        17,
        """(float[4] x, float limit) => (float[4] y, int64 count, float[T,4] trace) {
            total = ReduceSum<keepdims=0>(x)
            start = Less(total, limit)
            y, count, trace = Loop(max_trips, start, x, zero) <
                body = advance (int64 trip, bool running, float[4] state, int64 done)
                    => (bool again, float[4] next, int64 done_next, float[4] record) {
                    next = Add(state, step)
                    done_next = Add(trip, one)
                    sum = ReduceSum<keepdims=0>(next)
                    again = Less(sum, limit)
                    record = Tanh(next)
                }>
        }""",
        max_trips=i64(12),
        zero=i64(0),
        one=i64(1),
        step=step,
    )

    def data_set(trips):
        x = rng.floats(4)
        return {"x": x, "limit": f32(x.sum() + (trips - 0.5) * step.sum())}

    return Case(
        model,
        [data_set(5), data_set(0), data_set(40), data_set(1)],
    )


CASES = [empty_kv_cache, nms_variable_count, topk_large_dynamic_k, shape_tensor_input, if_branch_shapes, loop_while]
