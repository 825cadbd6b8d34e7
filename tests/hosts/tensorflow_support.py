"""Converts for the CPU, and compares with TensorFlow while watching who does the work."""

import tensorflow as tf

import tensorkiln.tensorflow
from support import FP32_TOLERANCE, assert_close


def convert(model, samples, **options):
    input_fn = None if samples is None else lambda: iter(samples)
    return tensorkiln.tensorflow.convert(model, input_fn, **{"target": "cpu", "minimum_segment_size": 1} | options)


def assert_matches(converted, original, *inputs, in_engines=True, tolerance=FP32_TOLERANCE):
    """Every segment must run once: all in their engines, or all in TensorFlow."""
    before = [(segment.engine_runs, segment.fallback_runs) for segment in converted.segments]
    got, want = converted(*inputs), original(*map(tf.constant, inputs))
    tf.nest.assert_same_structure(got, want)
    for index, pair in enumerate(zip(tf.nest.flatten(got), tf.nest.flatten(want), strict=True)):
        assert_close(*pair, tolerance, f"output {index}")
    after = [
        (segment.engine_runs - in_engines, segment.fallback_runs - (not in_engines)) for segment in converted.segments
    ]
    assert before and after == before
