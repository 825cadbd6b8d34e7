"""Corners of operators and of element types."""

import tempfile
from pathlib import Path

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator
from onnxruntime import quantization

from support import f32, i64, parse

from .case import Case

INT64_MAX = 2**63 - 1
INT64_MIN = -(2**63)


def int64_beyond_int32(rng):
    """int64 values beyond the reach of int32, float and double stay exact in arithmetic, Mod, Clip and Equal."""
    model = parse(
        17,
        """(int64[N] id) => (int64[N] shifted, int64[N] quotient, int64[N] bucket,
                             int64[N] clipped, bool[N] matches, float[N,4] embedding) {
            shifted = Add(id, offset)
            magnitude = Abs(id)
            quotient = Div(magnitude, prime)
            bucket = Mod(id, prime)
            clipped = Clip(id, low, high)
            matches = Equal(id, needle)
            row = Mod(id, rows)
            embedding = Gather(table, row)
        }""",
        offset=i64(2**40 + 3),
        prime=i64(1_000_003),
        low=i64(-50),
        high=i64(2**33),
        needle=i64(2**53 + 1),
        rows=i64(32),
        table=rng.floats(32, 4),
    )
    # -2**31 - 1 is left out: ONNX Runtime 1.24 clips it wrongly.
    edges = [0, -1, 2**24 + 31, 2**31 - 1, 2**31, 9 - 2**40, 2**32 + 7, 2**53, 2**53 + 1]
    return Case(
        model,
        [{"id": i64(edges)}, {"id": rng.ints(-(2**61), 2**61, 50)}],
        {"id": "1 16 64"},
    )


def slice_sentinels(rng):
    """Slice on a dynamic axis with INT64_MAX and INT64_MIN bounds, negative steps and empty results."""
    slices = {  # output: (start, end, axis, step)
        "tail": (1, INT64_MAX, 1, 1),
        "flipped": (-1, INT64_MIN, 1, -1),
        "strided_back": (INT64_MAX, -INT64_MAX, -1, -3),
        "stops_early": (-2, 0, 2, -2),
        "clamped": (-100, 100, 1, 2),
        "nothing": (1, 4, 2, -1),
    }
    constants, nodes = {}, []
    for name, values in slices.items():
        operands = [f"{name}_{part}" for part in ("start", "end", "axis", "step")]
        constants.update({operand: i64([value]) for operand, value in zip(operands, values, strict=True)})
        nodes.append(f"{name} = Slice(x, {', '.join(operands)})")
    outputs = ", ".join(f"float[N,?,?] {name}" for name in slices)
    model = parse(13, f"(float[N,T,7] x) => ({outputs}) {{ {' '.join(nodes)} }}", **constants)
    return Case(
        model,
        [{"x": rng.floats(n, t, 7)} for n, t in ((2, 10), (1, 1), (3, 5))],
        {"x": "1x1x7 2x10x7 4x16x7"},
    )


def resize_modes(rng):
    """Resize honours each coordinate and rounding mode, including scales that do not give a whole number of pixels."""
    model = parse(
        13,
        """(float[1,2,H,W] x)
            => (float[1,2,?,?] nearest_floor, float[1,2,?,?] nearest_tie_down,
                float[1,2,?,?] nearest_tie_up, float[1,2,?,?] linear_half_pixel,
                float[1,2,11,6] linear_corners, float[1,2,1,9] linear_one_row,
                float[1,2,?,?] cubic) {
            nearest_floor = Resize<mode="nearest", nearest_mode="floor",
                coordinate_transformation_mode="asymmetric">(x, , twice)
            nearest_tie_down = Resize<mode="nearest">(x, , halved)
            nearest_tie_up = Resize<mode="nearest", nearest_mode="round_prefer_ceil">(x, , halved)
            linear_half_pixel = Resize<mode="linear">(x, , uneven)
            linear_corners = Resize<mode="linear",
                coordinate_transformation_mode="align_corners">(x, , , corners_size)
            linear_one_row = Resize<mode="linear",
                coordinate_transformation_mode="pytorch_half_pixel">(x, , , one_row_size)
            cubic = Resize<mode="cubic">(x, , twice)
        }""",
        twice=f32([1, 1, 2, 2]),
        halved=f32([1, 1, 0.5, 0.5]),
        uneven=f32([1, 1, 1.5, 0.75]),
        corners_size=i64([1, 2, 11, 6]),
        one_row_size=i64([1, 2, 1, 9]),
    )
    return Case(
        model,
        [{"x": rng.floats(1, 2, h, w)} for h, w in ((8, 8), (7, 13), (2, 3))],
        {"x": "1x2x2x2 1x2x8x8 1x2x16x16"},
    )


def pool_ceil_mode(rng):
    """With ceil_mode, overhang is left out of the divisor and a window that would start in the end padding is
    dropped."""
    model = parse(
        22,
        """(float[1,3,H,W] x) => (float[1,3,?,?] with_pad, float[1,3,?,?] without_pad,
                                  float[1,3,?,?] short_average, float[1,3,?,?] short_max) {
            with_pad = AveragePool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1],
                ceil_mode=1, count_include_pad=1>(x)
            without_pad = AveragePool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1],
                ceil_mode=1, count_include_pad=0>(x)
            short_average = AveragePool<kernel_shape=[2,2], strides=[2,2], pads=[1,1,1,1],
                ceil_mode=1>(x)
            short_max = MaxPool<kernel_shape=[2,2], strides=[2,2], pads=[1,1,1,1], ceil_mode=1>(x)
        }""",
    )
    return Case(
        model,
        [{"x": rng.floats(1, 3, h, w) - 3} for h, w in ((8, 8), (9, 6), (5, 5))],
        {"x": "1x3x4x4 1x3x8x8 1x3x16x16"},
    )


def uint8_bool_io(rng):
    """uint8 and bool inputs are rearranged and compared before any Cast, and uint8 and bool come back as outputs."""
    model = parse(
        17,
        """(uint8[N,H,W,3] image, bool[N,H,W] keep)
            => (float[N,4,H,W] features, uint8[N,H,W,3] brighter, bool[N,3,H,W] highlights) {
            bgr = Transpose<perm=[0,3,1,2]>(image)
            rgb = Gather<axis=1>(bgr, swap)
            pixels = Cast<to=1>(rgb)
            unit = Div(pixels, white)
            keep4 = Unsqueeze(keep, channel_axis)
            masked = Where(keep4, unit, zero)
            features = Conv<pads=[1,1,1,1]>(masked, w)

            boosted = Mul(pixels, gain)
            rounded = Round(boosted)
            limited = Clip(rounded, zero, white)
            bytes = Cast<to=2>(limited)
            brighter = Transpose<perm=[0,2,3,1]>(bytes)

            bright = Greater(rgb, threshold)
            dropped = Not(keep4)
            highlights = Xor(bright, dropped)
        }""",
        swap=i64([2, 1, 0]),
        white=f32(255),
        zero=f32(0),
        gain=f32(1.5),
        channel_axis=i64([1]),
        w=rng.conv(4, 3, 3, 3),
        threshold=np.asarray(200, np.uint8),
    )
    return Case(
        model,
        [
            {"image": rng.ints(0, 256, *s, 3).astype(np.uint8), "keep": rng.ints(0, 4, *s) > 0}
            for s in ((1, 8, 8), (3, 5, 7))
        ],
        {"image": "1x4x4x3 1x8x8x3 4x16x16x3", "keep": "1x4x4 1x8x8 4x16x16"},
    )


def qdq_asymmetric_uint8(rng):
    """ONNX Runtime's quantizer output has uint8 activations with non-zero zero points, per-channel int8 weights and
    int32 biases."""
    float_model = parse(
        19,
        """(float[1,3,6,6] x) => (float[1,10] y) {
            c1 = Conv<pads=[1,1,1,1]>(x, w1, b1)
            r1 = Relu(c1)
            c2 = Conv<pads=[1,1,1,1], strides=[2,2]>(r1, w2, b2)
            flat = Flatten(c2)
            y = Gemm<transB=1>(flat, w3, b3)
        }""",
        w1=rng.conv(8, 3, 3, 3),
        b1=rng.floats(8),
        w2=rng.conv(8, 8, 3, 3),
        b2=rng.floats(8),
        w3=rng.conv(10, 72),
        b3=rng.floats(10),
    )

    class Calibration(quantization.CalibrationDataReader):
        batches = iter([{"x": rng.between(-1, 3, 1, 3, 6, 6)} for _ in range(8)])

        def get_next(self):
            return next(self.batches, None)

    with tempfile.TemporaryDirectory() as scratch:
        source, target = Path(scratch, "float.onnx"), Path(scratch, "quantized.onnx")
        onnx.save(float_model, source)
        quantization.quantize_static(
            source,
            target,
            Calibration(),
            quant_format=quantization.QuantFormat.QDQ,
            activation_type=quantization.QuantType.QUInt8,
            per_channel=True,
        )
        model = onnx.load(target)
    quantizers = [node for node in model.graph.node if node.op_type == "QuantizeLinear"]

    def data_set(low, high):
        """Keep clear of rounding ties, where integer and float kernels may fairly differ."""
        while True:
            feeds = {"x": rng.between(low, high, 1, 3, 6, 6)}
            values = ReferenceEvaluator(model).run(None, feeds, intermediate=True)
            steps = [values[node.input[0]] / values[node.input[1]] for node in quantizers]
            if all((abs(step % 1 - 0.5) > 2e-3).all() for step in steps):
                return feeds

    return Case(
        model,
        [data_set(-1, 3), data_set(-3, 6)],  # the second saturates
    )


CASES = [int64_beyond_int32, slice_sentinels, resize_modes, pool_ceil_mode, uint8_bool_io, qdq_asymmetric_uint8]
