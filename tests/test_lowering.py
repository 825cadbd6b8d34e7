"""Corners of lowering and planning, each as the smallest model that reaches it."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import tensorkiln
from support import Random, assert_outputs_close, f32, i64, parse, run_onnxruntime

random = Random(0)


def check(model, target, *runs, **options):
    engine = tensorkiln.build(model, target=target, **options)
    for inputs in runs:
        assert_outputs_close(engine.run(inputs), run_onnxruntime(model, inputs))


def test_a_shape_input_whose_length_only_a_node_implies(target):
    text = "(int64[K] count) => (int64[N] y) { n = Squeeze(count, axes) y = Range(zero, n, one) }"
    model = parse(17, text, axes=i64([0]), zero=i64(0), one=i64(1))
    check(model, target, {"count": i64([3])}, {"count": i64([5])})


def test_a_model_that_is_valid_only_for_an_empty_input(target):
    model = parse(17, "(float[N, 2] a, float[0, 3] b) => (float[N, 5] y) { y = Concat<axis = 1>(a, b) }")
    check(model, target, {"a": random.floats(0, 2), "b": random.floats(0, 3)})


def test_a_norm_of_a_shape_that_is_read_from_data(target):
    text = """(float[8] x, float[2] dims) => (float[?, ?] y) {
        shape = Cast<to = 7>(dims) rows = Reshape(x, shape) y = LayerNormalization(rows, scale)
    }"""
    check(parse(17, text, scale=random.floats(4)), target, {"x": random.floats(8), "dims": f32([2, 4])})


def chain(length, link, **initializers):
    nodes = " ".join(link.format(i=i, next=i + 1) for i in range(length))
    return parse(17, f"(float[N, 8] t0) => (float[?, 8] t{length}) {{ {nodes} }}", **initializers)


def build_on_a_small_stack(model):
    usual = threading.stack_size(1 << 20)
    try:
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(tensorkiln.build, model, target="cpu").result()
    finally:
        threading.stack_size(usual)


def test_a_cache_that_grows_a_thousand_times():
    model = chain(1000, "a{i} = ReduceMean<axes = [0]>(t{i}) t{next} = Concat<axis = 0>(t{i}, a{i})")
    inputs = {"t0": random.floats(3, 8)}
    assert_outputs_close(build_on_a_small_stack(model).run(inputs), run_onnxruntime(model, inputs))


def test_shuffles_in_a_row_work_up_to_a_limit():
    link, shape = "a{i} = Transpose(t{i}) t{next} = Reshape(a{i}, shape)", i64([-1, 8])
    model, inputs = chain(64, link, shape=shape), {"t0": random.floats(3, 8)}
    assert_outputs_close(build_on_a_small_stack(model).run(inputs), run_onnxruntime(model, inputs))
    with pytest.raises(tensorkiln.Error, match=r"Reshape_129.*more than 128 reshapes and transposes"):
        build_on_a_small_stack(chain(2000, link, shape=shape))
