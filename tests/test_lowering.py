"""Corners of lowering and planning, each as the smallest model that reaches it."""

import tensorkiln
from support import Random, assert_outputs_close, i64, parse, run_onnxruntime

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
