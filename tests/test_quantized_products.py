"""Q/DQ models run in 8 bits, and give what their nodes give one by one in floats."""

import numpy as np
import pytest

import tensorkiln
from qdq import FLOAT8, Quantized, groups_of, product_types
from support import assert_close, f32, i64, run_onnxruntime, run_reference
from test_cuda_compile import compile_for

# Integer sums are exact, so only the float32 sums of the second opinion differ.
EXACT = 1e-5
# The FP8 tensor cores of sm_90 keep about 14 bits of a sum.
FLOAT8_SUMS = 2e-3
# Between layers, a number in some thousands lands on the next step.
FLIPPED_STEPS = 3e-3
ACTIVATIONS = {"int8": (np.int8, 0), "int8-low": (np.int8, -128), "uint8": (np.uint8, 0), "uint8-off": (np.uint8, 99)}


def conv(channels, filters, side=9, **options):
    return lambda q: q.conv(q.rounded(q.input("N", channels, side, side + 3)), channels, filters, **options)


def dense(rows, depth, columns, **options):
    return lambda q: q.dense(q.rounded(q.input("N", rows, depth)), depth, columns, **options)


def classifier_head(q):
    x = q.op("Flatten", q.rounded(q.input("N", 12, 2, 2)))
    return q.op("Gemm<transB=1>", x, q.filters((10, 48)))


def two_activations(q):
    keys = q.op("Transpose<perm=[0,1,3,2]>", q.rounded(q.input("N", 2, 19, 32), 3))
    return q.op("MatMul", q.rounded(q.input("N", 2, 21, 32)), keys)


def transposed(q):
    x = q.rounded(q.input("N", 16, 5, 6))
    return q.op("ConvTranspose<strides=[2,2], pads=[1,1,1,1]>", x, q.filters((16, 24, 4, 4), axis=1))


def normalised(q):
    statistics = (q.constant(q.random.between(0.5, 2, 24)) for _ in range(4))
    return q.op("BatchNormalization", conv(16, 24)(q), *statistics)


SYMMETRIC = {
    "conv-128": conv(128, 40),
    "conv-64": conv(64, 64, stride=2),
    "conv-32": conv(32, 48),
    "conv-48": conv(48, 32, pad=0),
    "conv-ragged": conv(13, 7),
    "pointwise": conv(64, 96, taps=1),
    "grouped": conv(64, 32, groups=2),
    "small-groups": conv(12, 8, groups=4),
    "depthwise": conv(24, 24, groups=24),
    "stem-7": conv(3, 32, side=23, taps=7, stride=2),
    "stem-6": conv(3, 16, side=22, taps=6, stride=2, pad=2),
    "stem-grey": conv(1, 8),
    "patches": conv(3, 40, side=16, taps=8, stride=8, pad=0),
    "transposed": transposed,
    "batch-norm": normalised,
    "dense": dense(37, 200, 72),
    "dense-deep": dense(5, 2080, 40),
    "dense-ragged": dense(3, 21, 5),
    "dense-wide": dense(2, 16, 4200),
    "gemm": classifier_head,
    "two-activations": two_activations,
}
LAYERS = SYMMETRIC | {
    "conv-uint8-weights": conv(16, 12, dtype=np.uint8, centred=False),
    "grouped-shifted": conv(16, 12, groups=2, centred=False),
    "dense-shifted": dense(7, 48, 20, dtype=np.uint8, centred=False),
}


def check(q, outputs, target, tolerance, oracle=run_onnxruntime, batches=(2, 1, 3), **options):
    model = q.model(*outputs)
    engine = tensorkiln.build(model, target=target, dims={"N": (1, batches[0], max(batches))}, **options)
    for batch in batches:
        inputs = q.feed(N=batch)
        results = engine.run(inputs)
        for name, want in oracle(model, inputs).items():
            assert_close(results[name], want, tolerance, f"{name} at batch {batch}")
    return engine


@pytest.mark.parametrize("activations", ACTIVATIONS)
@pytest.mark.parametrize("layer", LAYERS)
def test_layer(target, layer, activations):
    q = Quantized(*ACTIVATIONS[activations])
    engine = check(q, [LAYERS[layer](q)], target, EXACT)
    assert product_types(engine) and set(product_types(engine)) <= {"int8", "uint8"}


@pytest.mark.parametrize("layer", SYMMETRIC)
def test_layer_in_float8(target, layer):
    q = Quantized(FLOAT8)
    engine = check(q, [SYMMETRIC[layer](q)], target, FLOAT8_SUMS if target == "cuda" else EXACT, run_reference, [2])
    assert product_types(engine) == ["float8_e4m3fn" if target == "cuda" else "float32"]


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", [np.int8, np.uint8, FLOAT8])
@pytest.mark.parametrize("layer", ["conv-64", "conv-ragged", "stem-7", "dense", "two-activations"])
def test_layer_without_wgmma(layer, dtype, monkeypatch):
    monkeypatch.setenv("KILN_CUDA_ISA", "sm_80")
    q = Quantized(dtype)
    check(q, [LAYERS[layer](q)], "cuda", FLOAT8_SUMS if dtype is FLOAT8 else EXACT, run_reference, [2])


@pytest.mark.parametrize(("arch", "dtype"), [(80, np.uint8), (89, FLOAT8), (90, np.int8), (90, FLOAT8)])
def test_the_kernels_compile(arch, dtype):
    q = Quantized(dtype)
    engine = compile_for(arch, q.model(conv(32, 32, taps=1)(q)))
    assert product_types(engine) == [np.dtype(dtype).name]


def projections(q):
    x = q.rounded(q.input("N", 9, 32))
    return [q.op("Transpose", q.dense(x, 32, columns)) for columns in (16, 24)]


@pytest.mark.parametrize("dtype", [np.int8, FLOAT8])
def test_projections_of_one_input_merge(dtype):
    q = Quantized(dtype)
    assert product_types(compile_for(90, q.model(*projections(q)))) == [np.dtype(dtype).name]


def test_projections(target):
    q = Quantized()
    check(q, projections(q), target, EXACT)


def test_a_gpu_without_float8_multiplies_the_dequantized_numbers():
    q = Quantized(FLOAT8)
    assert product_types(compile_for(80, q.model(dense(4, 64, 64)(q)), precision="fp16")) == ["float16"]


def test_padding_counts_as_zero_at_any_image_size(target):
    q = Quantized(np.uint8, 99)
    model = q.model(q.conv(q.rounded(q.input(1, 16, "H", "W")), 16, 8, stride=2))
    engine = tensorkiln.build(model, target=target)
    for height, width in [(9, 12), (1, 1), (4, 7)]:
        inputs = q.feed(H=height, W=width)
        assert_close(*engine.run(inputs).values(), *run_onnxruntime(model, inputs).values(), EXACT)


def test_what_is_no_zero_point_stays_in_floats(target):
    q = Quantized(np.uint8)
    x = q.op("Sub", q.op("Cast<to=1>", q.steps(q.input("N", 3, 8, 8))), q.constant(f32(127.5)))
    assert product_types(check(q, [q.conv(x, 3, 8)], target, EXACT)) == ["float32"]


def test_scales_along_the_depth_stay_in_floats(target):
    q = Quantized()
    y = q.op("MatMul", q.rounded(q.input("N", 32)), q.filters((32, 8), axis=0))
    assert product_types(check(q, [y], target, EXACT)) == ["float32"]


def test_a_layer_that_is_pinned_to_a_float_stays_in_it(target):
    q = Quantized()
    engine = check(q, [conv(16, 8)(q)], target, EXACT, layer_precisions={"Conv": "fp32"})
    assert product_types(engine) == ["float32"]


# ---- Between layers


def residual_blocks(q, side=14, width=64):
    x = q.op("Relu", q.conv(q.rounded(q.input("N", 3, 2 * side, 2 * side)), 3, width))
    x = q.rounded(q.op("MaxPool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1]>", q.rounded(x)))
    for _ in range(2):
        y = q.rounded(q.op("Relu", q.conv(x, width, width)))
        y = q.rounded(q.conv(y, width, width, taps=1))
        x = q.rounded(q.op("Relu", q.op("Add", y, x)), 6)
    return q.conv(x, width, 8, taps=1)


def pyramid(q, side=8, width=32):
    """Only the inputs of convolutions are quantized, after whatever joins, pools and enlarges them."""

    def layer(x, channels, **options):
        y = q.conv(q.rounded(x), channels, width, **options)
        return q.op("Mul", y, q.op("Sigmoid", y))

    fine = layer(q.input("N", 16, 2 * side, 2 * side), 16)
    levels = [layer(fine, width, stride=2)]
    for _ in range(2):
        levels.append(q.op("MaxPool<kernel_shape=[5,5], pads=[2,2,2,2]>", levels[-1]))
    coarse = layer(q.op("Concat<axis=1>", *levels), 3 * width, taps=1)
    enlarged = q.op('Resize<mode="nearest">', coarse, '""', q.constant(f32([1, 1, 2, 2])))
    joined = layer(q.op("Concat<axis=1>", enlarged, fine), 2 * width, taps=1)
    half = q.op("Slice", joined, *(q.constant(i64([n])) for n in (width // 2, width, 1)))
    return layer(half, width // 2)


@pytest.mark.parametrize("activations", ACTIVATIONS)
@pytest.mark.parametrize(
    ("network", "kernels"),
    [
        (residual_blocks, ["quantize", "conv", "pool"] + ["conv"] * 5),
        (pyramid, ["quantize", "conv", "conv", "pool", "pool", "conv", "copy", "conv", "conv"]),
    ],
)
def test_tensors_travel_in_8_bits(target, network, kernels, activations):
    q = Quantized(*ACTIVATIONS[activations])
    groups = groups_of(check(q, [network(q)], target, FLIPPED_STEPS))
    assert len(groups) == len(kernels), [group["operation"] for group in groups]
    for group, kernel in zip(groups, kernels, strict=True):
        assert kernel in group["operation"] and group["dtype"] in ("int8", "uint8"), group


@pytest.mark.gpu
@pytest.mark.parametrize("candidate", [0, 1, 2, 3, 4, 5, 9, 14, 21])
@pytest.mark.parametrize("network", [residual_blocks, pyramid])
def test_candidate(network, candidate, monkeypatch):
    monkeypatch.setenv("KILN_CANDIDATE", str(candidate))
    q = Quantized(np.uint8 if candidate % 2 else np.int8)
    check(q, [network(q, side=40, width=128 if candidate % 3 else 64)], "cuda", FLIPPED_STEPS, batches=(9, 2))


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int16, FLOAT8])
def test_quantizing_rounds_to_even_and_saturates(target, dtype):
    q = Quantized(dtype, 0 if dtype is FLOAT8 else 3)
    x = np.resize(f32([0.5, 1.5, 2.5, -0.5, -1.5, -2.5, 17, 19, 124.5, 125.5, 500, -500, 1e30, -1e30, 0.49999997]), 64)
    zero = q.constant(dtype(q.zero))
    y = q.op("Cast<to=1>", q.op("QuantizeLinear", q.input(64), q.constant(f32(1)), zero))
    stored = q.op("QuantizeLinear", "x0", q.constant(f32(1)), zero)
    model = q.model(y, stored)
    model.graph.output[1].ClearField("type")
    limits = (-448, 448) if dtype is FLOAT8 else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    want = np.clip(x if dtype is FLOAT8 else np.rint(x) + 3, *limits).astype(dtype)
    results = tensorkiln.build(model, target=target).run({"x0": x})
    assert_close(results[stored], want, 0)
    assert_close(results[y], want.astype(np.float32), 0)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
def test_quantizing_straight_after_a_relu(target, dtype):
    """With no division between the two, and enough numbers for the kernel to pack them."""
    q = Quantized(dtype)
    relu = q.op("Relu", q.input(300, 512))
    steps = q.op("QuantizeLinear", relu, q.constant(f32(1)), q.constant(dtype(0)))
    model = q.model(relu, steps)
    model.graph.output[1].ClearField("type")
    x = q.feed()["x0"] * 100
    want = np.clip(np.rint(x), 0, np.iinfo(dtype).max).astype(dtype)
    assert_close(tensorkiln.build(model, target=target).run({"x0": x})[steps], want)
