"""Models that go wrong if every tensor is rounded to fp16, and not if only the layers with weights are."""

import numpy as np

from support import f32, i64, parse

from .case import Case


def fp16_layernorm_decomposed(rng):
    """A LayerNorm spelled as separate operators gets activations whose squares exceed 65504."""
    bias = rng.floats(48, scale=20)
    bias[[5, 31]] = 1800, -1200
    model = parse(
        16,
        """(float[N,S,48] x) => (float[N,S,16] y) {
            projected = MatMul(x, w_in)
            h = Add(projected, bias)
            mean = ReduceMean<axes=[-1]>(h)
            centered = Sub(h, mean)
            squared = Pow(centered, two)
            variance = ReduceMean<axes=[-1]>(squared)
            padded = Add(variance, epsilon)
            deviation = Sqrt(padded)
            unit = Div(centered, deviation)
            scaled = Mul(unit, gamma)
            normed = Add(scaled, beta)
            y = MatMul(normed, w_out)
        }""",
        w_in=rng.dense(48, 48) * 150,
        bias=bias,
        two=f32(2),
        epsilon=f32(1e-5),
        gamma=rng.between(0.5, 1.5, 48),
        beta=rng.floats(48, scale=0.1),
        w_out=rng.dense(48, 16),
    )
    return Case(
        model,
        [{"x": rng.floats(n, s, 48)} for n, s in ((1, 1), (2, 16), (3, 37))],
        {"x": "1x1x48 2x16x48 4x64x48"},
        fp16=True,
    )


def fp16_attention_mask(rng):
    """Attention adds a -3.4e38 padding mask and applies a -inf causal mask, with some rows masked completely."""
    model = parse(
        17,
        """(float[N,S,32] x, int64[N,S] mask) => (float[N,S,32] y) {
            q = MatMul(x, w_q)
            k = MatMul(x, w_k)
            v = MatMul(x, w_v)
            q4 = Reshape(q, split_heads)
            k4 = Reshape(k, split_heads)
            v4 = Reshape(v, split_heads)
            qh = Transpose<perm=[0,2,1,3]>(q4)
            kh = Transpose<perm=[0,2,3,1]>(k4)
            vh = Transpose<perm=[0,2,1,3]>(v4)
            products = MatMul(qh, kh)
            scores = Mul(products, quarter)

            mask4 = Unsqueeze(mask, head_and_query_axes)
            keep = Cast<to=1>(mask4)
            drop = Sub(one, keep)
            penalty = Mul(drop, lowest)
            padded = Add(scores, penalty)

            shape = Shape(x)
            length = Gather(shape, i_one)
            keys = Range(i_zero, length, i_one)
            queries = Unsqueeze(keys, last_axis)
            visible = LessOrEqual(keys, queries)
            causal = Where(visible, padded, minus_infinity)

            weights = Softmax<axis=-1>(causal)
            heads = MatMul(weights, vh)
            tokens = Transpose<perm=[0,2,1,3]>(heads)
            y = Reshape(tokens, merge_heads)
        }""",
        w_q=rng.dense(32, 32),
        w_k=rng.dense(32, 32),
        w_v=rng.dense(32, 32),
        split_heads=i64([0, 0, 2, 16]),
        merge_heads=i64([0, 0, 32]),
        quarter=f32(0.25),
        head_and_query_axes=i64([1, 2]),
        last_axis=i64([-1]),
        i_zero=i64(0),
        i_one=i64(1),
        one=f32(1),
        lowest=f32(np.finfo(np.float32).min),
        minus_infinity=f32(-np.inf),
    )
    position = np.arange(21)
    masks = (
        np.ones((1, 8)),
        [position[:16] < 16, position[:16] < 5],  # padded on the right
        [position >= 6, position >= 0, position < 0],  # on the left, not at all, entirely
    )
    return Case(
        model,
        [{"x": rng.floats(*np.shape(mask), 32), "mask": i64(mask)} for mask in masks],
        {"x": "1x1x32 2x16x32 4x32x32", "mask": "1x1 2x16 4x32"},
        fp16=True,
    )


def fp16_index_arithmetic(rng):
    """Indices and lengths above 2048 pass through float division and must come back exact."""
    model = parse(
        17,
        """(float[N,300,8] features, int64[N,20] index, int64[N] samples)
            => (int64[N,20] query, int64[N,20] label, float[N,20,4] boxes, int64[N] frames) {
            index_f = Cast<to=1>(index)
            ratio = Div(index_f, classes_f)
            query_f = Floor(ratio)
            query = Cast<to=7>(query_f)
            base = Mul(query, classes)
            label = Sub(index, base)

            logits = MatMul(features, w)
            all_boxes = Sigmoid(logits)
            column = Unsqueeze(query, last_axis)
            boxes = GatherND<batch_dims=1>(all_boxes, column)

            samples_f = Cast<to=1>(samples)
            inner = Sub(samples_f, window)
            hops = Div(inner, hop)
            whole_hops = Floor(hops)
            frames_f = Add(whole_hops, one)
            frames = Cast<to=7>(frames_f)
        }""",
        classes_f=f32(80),
        classes=i64(80),
        w=rng.dense(8, 4),
        last_axis=i64([-1]),
        window=f32(3),
        hop=f32(2),
        one=f32(1),
    )

    def data_set(samples):
        n = len(samples)
        index = rng.ints(0, 299, n, 20) * 80 + rng.choice([0, 1, 40, 78, 79], (n, 20))
        return {"features": rng.floats(n, 300, 8), "index": index, "samples": i64(samples)}

    return Case(
        model,
        [data_set([12345]), data_set([9, 4099, 480001])],
        {"features": "1x300x8 2x300x8 4x300x8", "index": "1x20 2x20 4x20", "samples": "1 2 4"},
        fp16=True,
    )


def fp16_constants_out_of_range(rng):
    """A 16-bit full scale of 65535, BatchNorm variances above 1e5 and an epsilon of 1e-12 do not fit in fp16."""
    model = parse(
        17,
        """(float[1,1,16,16] raw, float[1,40] probability)
            => (float[1,4,16,16] depth, float[1,40] log_probability) {
            unit = Div(raw, full_scale)
            features = Conv<pads=[1,1,1,1]>(unit, w)
            normed = BatchNormalization(features, scale, bias, mean, variance)
            fraction = Sigmoid(normed)
            depth = Mul(fraction, full_scale)

            positive = Add(probability, epsilon)
            log_probability = Log(positive)
        }""",
        full_scale=f32(65535),
        w=rng.conv(4, 1, 3, 3) * 1500,
        scale=rng.between(1, 2, 4),
        bias=rng.floats(4),
        mean=rng.floats(4, scale=200),
        variance=rng.between(2e5, 9e5, 4),
        epsilon=f32(1e-12),
    )
    raw = f32(rng.ints(0, 65536, 1, 1, 16, 16))
    raw[0, 0, 3, :4] = 65535
    probability = rng.between(0, 1, 1, 40)
    probability[0, ::5] = 0
    return Case(
        model,
        [{"raw": raw, "probability": probability}],
        fp16=True,
    )


CASES = [fp16_layernorm_decomposed, fp16_attention_mask, fp16_index_arithmetic, fp16_constants_out_of_range]
