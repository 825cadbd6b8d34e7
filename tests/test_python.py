"""The Python package: building, running, and what it says about wrong arguments."""

import gc
import json
import logging
import threading
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import onnx
import pytest

import tensorkiln
from support import Random, assert_close, f32, i64, parse

WEIGHT = Random(0).dense(4, 3)
DENSE = parse(17, "(float[N,4] x) => (float[N,3] y) { h = MatMul(x, w) y = Relu(h) }", w=WEIGHT)
NONZERO = parse(17, "(float[N] x) => (int64[1,K] y) { y = NonZero(x) }")


def rows(count, seed=1):
    return Random(seed).floats(count, 4)


def dense(x):
    return np.maximum(x @ WEIGHT, 0)


def check(runner, count):
    assert_close(runner.run({"x": rows(count)})["y"], dense(rows(count)))


class OnlyDLPack:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


@pytest.fixture
def engine(target):
    return tensorkiln.build(DENSE, target=target)


@pytest.mark.parametrize("form", ["path", "text", "bytes", "proto"])
def test_a_model_is_taken_in_any_form(form, tmp_path):
    path = tmp_path / "모델.onnx"
    onnx.save(DENSE, path)
    check(tensorkiln.build({"path": path, "text": str(path), "bytes": path.read_bytes(), "proto": DENSE}[form]), 2)


def test_a_model_in_memory_finds_its_data_folder(tmp_path):
    path = tmp_path / "model.onnx"
    onnx.save(onnx.load_from_string(DENSE.SerializeToString()), path, save_as_external_data=True, size_threshold=0)
    check(tensorkiln.build(path.read_bytes(), data_folder=tmp_path), 2)
    with pytest.raises(tensorkiln.Error, match="external"):
        tensorkiln.build(path.read_bytes())


def test_an_engine_describes_itself(engine, target):
    assert engine.target == target
    assert engine.inputs == {"x": tensorkiln.TensorInfo(np.dtype("float32"), (-1, 4))}
    assert engine.outputs == {"y": tensorkiln.TensorInfo(np.dtype("float32"), (-1, 3))}
    assert engine.profiles == []
    assert engine.device_name in repr(engine)
    assert [port["name"] for port in json.loads(engine.describe("json"))["inputs"]] == ["x"]


def test_a_loaded_engine_gives_the_same_bits(engine, target, tmp_path):
    engine.save(tmp_path / "model.kiln")
    for ignore in (False, True):
        loaded = tensorkiln.load(tmp_path / "model.kiln", ignore_engine_code=ignore)
        assert loaded.target == target
        np.testing.assert_array_equal(loaded.run({"x": rows(5)})["y"], engine.run({"x": rows(5)})["y"])


def test_outputs_outlive_later_runs_and_the_engine(target):
    engine = tensorkiln.build(NONZERO, target=target)
    first, second = engine.run({"x": f32([0, 1, 1])}), engine.run({"x": f32([1, 0, 0])})
    del engine
    gc.collect()
    assert (first["y"].tolist(), second["y"].tolist()) == ([[1, 2]], [[0]])


def test_a_context_keeps_its_engine_alive(target):
    context = tensorkiln.build(DENSE, target=target).context()
    gc.collect()
    check(context, 3)


@pytest.mark.parametrize(
    "disguise",
    [
        np.asfortranarray,
        np.ndarray.tolist,
        OnlyDLPack,
        lambda x: OnlyDLPack(np.asfortranarray(x)),
        lambda x: np.repeat(x, 2, axis=1)[:, ::2],
        lambda x: x[::-1].copy()[::-1],
        lambda x: np.frombuffer(b"\0" + x.tobytes(), np.float32, offset=1).reshape(x.shape),
    ],
    ids=["fortran", "list", "dlpack", "strided_dlpack", "strided", "reversed", "unaligned_read_only"],
)
def test_host_inputs_may_have_any_layout(engine, disguise):
    assert_close(engine.run({"x": disguise(rows(3))})["y"], dense(rows(3)))


@pytest.mark.parametrize("name", ["bfloat16", "float8_e4m3fn", "int4"])
def test_types_that_numpy_lacks_come_from_ml_dtypes(name, target):
    dtype = np.dtype(getattr(ml_dtypes, name))
    number = onnx.helper.np_dtype_to_tensor_dtype(dtype)
    spelling = onnx.TensorProto.DataType.Name(number).lower()
    text = f"({spelling}[3] x) => ({spelling}[3] y) {{ a = Cast<to=1>(x) b = Neg(a) y = Cast<to={number}>(b) }}"
    got = tensorkiln.build(parse(21, text), target=target).run({"x": f32([1, -2, 7]).astype(dtype)})["y"]
    assert (got.dtype, got.astype(np.float32).tolist()) == (dtype, [-1, 2, -7])


def test_outputs_are_written_in_place_and_only_for_that_run(engine):
    out = np.empty((2, 3), np.float32)
    assert engine.run({"x": rows(2)}, {"y": out})["y"] is out
    for count in (2, 9, 0):
        assert_close(engine.run({"x": rows(count, seed=2)})["y"], dense(rows(count, seed=2)))
    assert_close(out, dense(rows(2)))


def test_a_context_binds_enqueues_and_times(engine):
    context, inputs = engine.context(), {"x": rows(6)}
    assert context.bind(inputs)["y"].shape == (6, 3)
    context.enqueue(inputs)
    assert_close(context.wait()["y"], dense(rows(6)))
    with pytest.raises(tensorkiln.Error, match="call enqueue first"):
        context.wait()
    milliseconds = context.time(inputs, count=4)
    assert milliseconds.shape == (4,)
    assert (milliseconds > 0).all()
    assert json.loads(context.time_groups(inputs, count=2, format="json"))


@pytest.mark.parametrize(
    ("inputs", "outputs", "message"),
    [
        ({}, None, "input 'x' is missing"),
        ({"x": rows(1), "z": rows(1)}, None, r"no input named 'z'; its inputs are \['x'\]"),
        ([rows(1)], None, "give a dict"),
        ({"x": rows(1).astype(np.float64)}, None, "'x'.*float64"),
        ({"x": rows(1).astype(">f4")}, None, "'x'.*convert it"),
        ({"x": rows(1)[:, :3]}, None, "'x'"),
        ({"x": rows(1)[0]}, None, "'x'"),
        ({"x": "text"}, None, "cannot be read as float32"),
        ({"x": [[1, 2, 3, 4], [5]]}, None, "cannot be read as float32"),
        ({"x": rows(2)}, {"z": rows(2)}, "no output named 'z'"),
        ({"x": rows(2)}, {"y": rows(2)}, r"'y' is float32\[2, 3\] for these inputs"),
        ({"x": rows(2)}, {"y": rows(2)[:, :3]}, "not contiguous"),
        ({"x": rows(2)}, {"y": np.frombuffer(bytes(24), np.float32).reshape(2, 3)}, "read-only"),
        ({"x": (both := rows(2))}, {"y": both.ravel()[:6].reshape(2, 3)}, "shares memory"),
    ],
)
def test_a_wrong_run_is_explained_and_harms_nothing(engine, inputs, outputs, message):
    context = engine.context()
    with pytest.raises(tensorkiln.Error, match=message) as caught:
        context.run(inputs, outputs)
    assert caught.value.code == "invalid_argument"
    check(context, 2)


def test_python_numbers_are_not_rounded_to_integers():
    engine = tensorkiln.build(parse(17, "(int64[2] x) => (int64[2] y) { y = Neg(x) }"))
    assert_close(engine.run({"x": [1, 2**60]})["y"], i64([-1, -(2**60)]))
    with pytest.raises(tensorkiln.Error, match="cannot be read as int64"):
        engine.run({"x": [1, 2.5]})


@pytest.mark.parametrize(
    ("model", "keywords", "code", "message"),
    [
        ("absent.onnx", {}, "file_error", r"absent\.onnx"),
        (b"<html></html>", {}, "invalid_model", "(?i)html|web page"),
        (parse(17, "(float x) => (float y) { y = Frobnicate(x) }"), {}, "unsupported", "Frobnicate"),
        (3, {}, "invalid_argument", "give the path"),
        (DENSE, {"target": "tpu"}, "invalid_argument", "'auto', 'cpu', 'cuda'"),
        (DENSE, {"precision": "half"}, "invalid_argument", "'fp16'"),
        (DENSE, {"threads": -2}, "invalid_argument", "(?i)thread"),
        (DENSE, {"shapes": {"z": (1, 4)}}, "invalid_argument", "'z'"),
        (DENSE, {"shapes": {"x": ((1, 4), (2, 4))}}, "invalid_argument", "or three"),
        (DENSE, {"dims": {"N": (1, 2)}}, "invalid_argument", r"\(min, opt, max\)"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_wrong_build_is_explained(model, keywords, code, message):
    with pytest.raises(tensorkiln.Error, match=message) as caught:
        tensorkiln.build(model, **keywords)
    assert caught.value.code == code


@pytest.mark.parametrize(
    ("keywords", "ranges"),
    [
        ({"shapes": {"x": ((1, 4), (2, 4), (8, 4))}}, [(1, 2, 8)]),
        ({"shapes": [{"x": (2, 4)}, {"x": (5, 4)}]}, [(2, 2, 2), (5, 5, 5)]),
        ({"dims": {"N": (1, 2, 8)}}, [(1, 2, 8)]),
        ({"dims": {"N": 2}}, [(2, 2, 2)]),
        ({"examples": [{"x": rows(2)}, {"x": (5, 4)}], "strategy": "optimal"}, [(2, 2, 2), (5, 5, 5)]),
    ],
)
def test_profiles_bound_the_shapes(keywords, ranges, target):
    engine = tensorkiln.build(DENSE, target=target, **keywords)
    assert engine.profiles == [{"x": tuple((count, 4) for count in corners)} for corners in ranges]
    check(engine, 2)
    with pytest.raises(tensorkiln.Error, match="profile"):
        engine.run({"x": rows(9)})


def test_a_context_is_held_to_its_profile():
    context = tensorkiln.build(DENSE, dims=[{"N": 2}, {"N": 5}]).context(profile=1)
    check(context, 5)
    with pytest.raises(tensorkiln.Error, match="profile"):
        context.run({"x": rows(2)})


def test_the_shapes_that_a_context_met_become_a_profile(engine):
    context = engine.context()
    for count in (3, 7, 5):
        check(context, count)
    [profile] = tensorkiln.build(DENSE, examples=context).profiles
    assert (profile["x"][0], profile["x"][2]) == ((3, 4), (7, 4))


def test_messages_go_to_logging_unless_a_callback_takes_them(caplog):
    caplog.set_level(logging.DEBUG, "tensorkiln")
    taken = []
    tensorkiln.build(DENSE, log=lambda level, message: taken.append(level))
    assert taken
    assert not caplog.records
    tensorkiln.build(DENSE)
    assert [record.levelno for record in caplog.records] == taken


def test_an_exception_from_progress_cancels_the_build():
    calls = []

    def interrupt(phase, done, total):
        calls.append(phase)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        tensorkiln.build(DENSE, progress=interrupt)
    assert len(calls) == 1


@pytest.mark.parametrize("share", ["engine", "context", "nothing"])
def test_threads_run_side_by_side(engine, share):
    shared, start = {"engine": engine, "context": engine.context(), "nothing": None}[share], threading.Barrier(8)

    def work(seed):
        runner = shared or engine.context()
        start.wait()
        for step in range(25):
            x = rows(1 + (seed + step) % 6, seed)
            assert_close(runner.run({"x": x})["y"], dense(x))

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))
