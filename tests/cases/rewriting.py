"""Patterns that a careless rewrite or fusion breaks."""

import numpy as np

from support import f32, i64, parse

from .case import Case


def deformable_attention(rng):
    """A DETR-style deformable attention block built on GridSample gives the same rows at batch 1 and at larger
    batches."""
    model = parse(
        16,
        """(float[N,72,16] memory, float[N,10,16] query, float[N,10,4] box) => (float[N,10,16] y) {
            raw_offsets = MatMul(query, w_offsets)
            offsets = Reshape(raw_offsets, offsets_shape)
            box5 = Unsqueeze(box, head_and_point_axes)
            center, extent = Split<axis=-1>(box5, two_and_two)
            spread = Mul(offsets, extent)
            location = Add(center, spread)
            doubled = Mul(location, two)
            grid5 = Sub(doubled, one)
            grid_by_head = Transpose<perm=[0,2,1,3,4]>(grid5)
            grid = Reshape(grid_by_head, grid_shape)
            fine_grid, coarse_grid = Split<axis=2>(grid, points_per_level)

            channels_first = Transpose<perm=[0,2,1]>(memory)
            value = Reshape(channels_first, value_shape)
            fine_flat, coarse_flat = Split<axis=2>(value, pixels_per_level)
            fine_map = Reshape(fine_flat, fine_shape)
            coarse_map = Reshape(coarse_flat, coarse_shape)
            fine = GridSample<mode="bilinear", padding_mode="zeros">(fine_map, fine_grid)
            coarse = GridSample<mode="bilinear", padding_mode="zeros">(coarse_map, coarse_grid)
            samples = Concat<axis=-1>(fine, coarse)

            raw_logits = MatMul(query, w_logits)
            logits = Reshape(raw_logits, logits_shape)
            attention = Softmax<axis=-1>(logits)
            attention_by_head = Transpose<perm=[0,2,1,3]>(attention)
            weights = Reshape(attention_by_head, weights_shape)
            weighted = Mul(samples, weights)
            pooled = ReduceSum<keepdims=0>(weighted, last_axis)
            merged = Reshape(pooled, merged_shape)
            tokens = Transpose<perm=[0,2,1]>(merged)
            y = MatMul(tokens, w_out)
        }""",
        w_offsets=rng.dense(16, 2 * 9 * 2),
        w_logits=rng.dense(16, 2 * 9),
        w_out=rng.dense(16, 16),
        offsets_shape=i64([0, 10, 2, 9, 2]),
        head_and_point_axes=i64([2, 3]),
        two_and_two=i64([2, 2]),
        two=f32(2),
        one=f32(1),
        grid_shape=i64([-1, 10, 9, 2]),
        points_per_level=i64([3, 6]),
        value_shape=i64([-1, 8, 72]),
        pixels_per_level=i64([60, 12]),
        fine_shape=i64([-1, 8, 6, 10]),
        coarse_shape=i64([-1, 8, 3, 4]),
        logits_shape=i64([0, 10, 2, 9]),
        weights_shape=i64([-1, 1, 10, 9]),
        last_axis=i64([-1]),
        merged_shape=i64([-1, 16, 10]),
    )

    def data_set(n):
        box = np.concatenate([rng.between(0, 1, n, 10, 2), rng.between(0.05, 0.3, n, 10, 2)], -1)
        return {"memory": rng.floats(n, 72, 16), "query": rng.floats(n, 10, 16), "box": box}

    single = data_set(1)
    repeated = {name: np.repeat(array, 4, axis=0) for name, array in single.items()}
    return Case(
        model,
        [single, repeated, data_set(3)],
        {
            "memory": "1x72x16 2x72x16 4x72x16",
            "query": "1x10x16 2x10x16 4x10x16",
            "box": "1x10x4 2x10x4 4x10x4",
        },
    )


def intermediates_as_outputs(rng):
    """Tensors inside Conv+BatchNorm, SiLU, MatMul+Add+Relu and attention patterns are also graph outputs or have a
    second reader."""
    batch_norm = {
        "bn_scale": rng.between(0.5, 2, 8),
        "bn_bias": rng.floats(8),
        "bn_mean": rng.floats(8),
        "bn_var": rng.between(0.5, 2, 8),
    }
    model = parse(
        17,
        """(float[2,8,6,6] x) => (float[2,36,8] y, float[2,8,6,6] convolved, float[2,8,6,6] gate,
                                  float[2,36,8] product, float[2,36,36] attention) {
            convolved = Conv<pads=[1,1,1,1]>(x, w_conv)
            normed = BatchNormalization(convolved, bn_scale, bn_bias, bn_mean, bn_var)
            gate = Sigmoid(normed)
            activated = Mul(normed, gate)
            residual = Add(activated, x)
            flat = Reshape(residual, flat_shape)
            tokens = Transpose<perm=[0,2,1]>(flat)
            product = MatMul(tokens, w_dense)
            biased = Add(product, bias)
            queries = Relu(biased)
            scores = MatMul(queries, flat)
            attention = Softmax<axis=-1>(scores)
            attended = MatMul(attention, tokens)
            y = Add(attended, biased)
        }""",
        **batch_norm,
        w_conv=rng.conv(8, 8, 3, 3),
        flat_shape=i64([2, 8, 36]),
        w_dense=rng.dense(8, 8) / 4,
        bias=rng.floats(8, scale=0.2),
    )
    return Case(
        model,
        [{"x": rng.floats(2, 8, 6, 6)}],
    )


def outputs_without_work(rng):
    """Outputs that are an input, an initializer, a Constant, a shape or a view of another output are all filled in, and
    an unused input is accepted."""
    model = parse(
        17,
        """(float[N,5] x, float[3] unused)
            => (float[N,5] x, float[2,3] anchors, int64 version, int64[2] shape,
                float[N,5] y, float[N,5] y_again, float[M] y_flat) {
            version = Constant<value = int64 {7}>()
            shape = Shape(x)
            y = Relu(x)
            y_again = Identity(y)
            y_flat = Reshape(y, flat_shape)
        }""",
        anchors=rng.floats(2, 3),
        flat_shape=i64([-1]),
    )
    return Case(
        model,
        [{"x": rng.floats(n, 5), "unused": rng.floats(3)} for n in (2, 7)],
        {"x": "1x5 2x5 8x5"},
    )


CASES = [deformable_attention, intermediates_as_outputs, outputs_without_work]
