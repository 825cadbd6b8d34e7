"""`tensorkiln.backend`, where it does more than ONNX's own suite asks."""

import numpy as np
import pytest
from onnx import helper

import tensorkiln
from support import f32, parse
from tensorkiln import backend

SUBTRACT = parse(17, "(float[2] a, float[2] b) => (float[2] y) { y = Sub(a, b) }")


def test_inputs_go_by_position_or_name(target):
    prepared, a, b = backend.prepare(SUBTRACT, target.upper()), f32([5, 7]), f32([1, 2])
    assert prepared.run([a, b])[0].tolist() == [4, 5]
    assert prepared.run({"b": b, "a": a})["y"].tolist() == [4, 5]
    with pytest.raises(tensorkiln.Error, match=r"1 inputs were given, but the model has \['a', 'b'\]"):
        prepared.run(a)


def test_one_node_runs_with_an_omitted_input():
    [y] = backend.run_node(helper.make_node("Clip", ["x", "", "high"], ["y"]), [f32([-9, 9]), f32(2)])
    assert y.tolist() == [-9, 2]


def test_devices(target):
    assert backend.supports_device(target.upper())
    assert not backend.supports_device("CUDA:99")
    assert not backend.supports_device("TPU")


@pytest.mark.parametrize("length", [0, 2])
def test_a_sequence_is_a_list(length, target):
    model = parse(17, "(seq(float[N]) s, float[N] x) => (seq(float[N]) t) { t = SequenceInsert(s, x) }")
    items = [np.full(index + 1, index, np.float32) for index in range(length + 1)]
    [got] = backend.run_model(model, [items[:-1], items[-1]], target.upper())
    assert [item.tolist() for item in got] == [item.tolist() for item in items]


def test_an_empty_optional_is_none(target):
    model = parse(18, "(optional(float[2]) a) => (optional(float[2]) b) { b = Identity(a) }")
    prepared = backend.prepare(model, target.upper())
    assert prepared.run([None])[0] is None
    assert prepared.run([f32([1, 2])])[0].tolist() == [1, 2]
