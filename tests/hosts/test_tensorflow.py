"""The converter: Keras models, profiles, falling back, what stays with TensorFlow, and saving."""

import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers
from pages import run_page
from tensorflow_support import assert_matches, convert

import tensorkiln.tensorflow
from support import FP16_TOLERANCE, Random, assert_close

random = Random(0)
W = random.dense(6, 6)


def images(batch):
    return random.floats(batch, 32, 32, 3)


def rows(count):
    return random.floats(count, 6)


def with_statistics(model):
    """As Keras makes them, biases and norms change nothing."""
    for weight in model.weights:
        if len(weight.shape) == 1 and weight.dtype == "float32":
            weight.assign(random.between(0.5, 1.5, *weight.shape) - ("bias" in weight.name or "beta" in weight.name))
    return model


@pytest.fixture(scope="module")
def cnn():
    keras.utils.set_random_seed(0)
    x = start = keras.Input((32, 32, 3), name="images")
    x = layers.ReLU()(layers.BatchNormalization()(layers.Conv2D(16, 3, padding="same")(x)))
    x = layers.MaxPool2D()(x)
    x = x + layers.SeparableConv2D(16, 3, padding="same", activation="silu")(x)
    x = layers.Conv2D(8, 3, strides=2, groups=2, activation="gelu")(x)
    x = layers.Dropout(0.5)(layers.Flatten()(x))
    return with_statistics(keras.Model(start, layers.Dense(10, activation="softmax")(x)))


@pytest.fixture(scope="module")
def saved_cnn(cnn, tmp_path_factory):
    cnn.export(folder := str(tmp_path_factory.mktemp("cnn")), verbose=False)
    return folder


def two_segments(x):
    y = tf.nn.relu(x @ W + 1)
    return {"y": y, "z": (tf.tanh(tf.cumsum(y, 1) @ W) + y, x)}


@pytest.mark.parametrize(
    ("strategy", "ranges", "served"),
    [
        ("range", [(2, 8, 8)], {2, 3, 4, 8}),
        ("optimal", [(2, 2, 2), (4, 4, 4), (8, 8, 8)], {2, 4, 8}),
        ("range+optimal", [(2, 2, 2), (4, 4, 4), (8, 8, 8), (2, 8, 8)], {2, 3, 4, 8}),
        ("implicit_batch", [(1, 2, 2), (1, 4, 4), (1, 8, 8)], {1, 2, 3, 4, 8}),
    ],
)
def test_a_keras_cnn_from_three_batch_sizes_serves_others(cnn, saved_cnn, strategy, ranges, served):
    converted = convert(saved_cnn, map(images, (2, 4, 8)), strategy=strategy, minimum_segment_size=3)
    (segment,) = converted.segments
    assert not converted.left_out
    assert [tuple(shape[0] for shape in profile["images:0"]) for profile in segment.engine.profiles] == ranges
    for batch in (1, 2, 3, 4, 8, 9):
        assert_matches(converted, lambda x: {"output_0": cnn(x)}, images(batch), in_engines=batch in served)


def test_every_kind_of_model(cnn, saved_cnn):
    spec = tf.TensorSpec([None, 32, 32, 3])
    assert_matches(convert(cnn, [images(1), images(4)]), cnn, images(2))
    assert_matches(convert(tf.function(cnn), [images(1), images(4)]), cnn, images(2))
    assert_matches(convert(tf.function(cnn).get_concrete_function(spec, training=False), None), cnn, images(9))
    assert_matches(convert(tf.function(lambda x: cnn(x), input_signature=[spec]), None), cnn, images(9))
    by_name, x = convert(saved_cnn, [{"images": images(2)}], signature_key="serve"), images(2)
    assert_close(by_name(images=x)["output_0"], cnn(x))


@pytest.mark.parametrize("name", ["ResNet50", "MobileNetV3Small", "EfficientNetB0", "ConvNeXtTiny"])
def test_keras_applications_run_whole(name):
    keras.utils.set_random_seed(0)
    model = with_statistics(getattr(keras.applications, name)(weights=None, include_top=False, input_shape=(32, 32, 3)))
    converted = convert(model, [images(1), images(3)])
    assert (len(converted.segments), converted.left_out) == (1, {})
    assert_matches(converted, model, 128 + 64 * images(2))


def test_attention_with_two_open_axes():
    x = start = keras.Input((None,), dtype="int32")
    x = layers.Embedding(20, 8)(x)
    x = layers.LayerNormalization()(x + layers.MultiHeadAttention(2, 4)(x, x))
    model = with_statistics(keras.Model(start, layers.GlobalAveragePooling1D()(layers.Conv1D(4, 3)(x))))
    small, large, between, long = (random.ints(0, 20, *s).astype(np.int32) for s in [(1, 4), (4, 9), (2, 7), (2, 11)])
    converted = convert(model, [small, large])
    assert (len(converted.segments), converted.left_out) == (1, {})
    assert_matches(converted, model, between)
    assert_matches(converted, model, long, in_engines=False)


def test_tensorflow_runs_other_ops_and_other_shapes(caplog):
    converted = convert(two_segments, [rows(2), rows(5)])
    assert len(converted.segments) == 2 and converted.left_out == {"Cumsum": "there is no translation of Cumsum"}
    assert_matches(converted, two_segments, rows(3))
    for count in (0, 6):
        assert_matches(converted, two_segments, rows(count), in_engines=False)
    assert caplog.text.count("outside every profile") == 2


@pytest.mark.parametrize(
    ("options", "sizes", "reason"),
    [
        ({"minimum_segment_size": 3}, [3, 3], "Cumsum"),
        ({"minimum_segment_size": 4}, [], "fewer than 4 ops"),
        ({"minimum_segment_size": 3, "deny": ["Rel*"]}, [3], "denied by 'Rel*'"),
    ],
)
def test_small_and_denied_segments(options, sizes, reason):
    converted, x = convert(two_segments, [rows(2)], **options), rows(2)
    assert [len(segment.nodes) for segment in converted.segments] == sizes and reason in str(converted)
    assert_close(converted(x)["z"][0], two_segments(tf.constant(x))["z"][0])


def test_sizes_that_tensorflow_computes_are_profiled():
    def body(x):
        return tf.exp(tf.reshape(x, tf.reverse(tf.shape(x), [0])))

    converted = convert(body, [rows(2), rows(5)])
    assert converted.segments[-1].engine.profiles[0]["ReverseV2:0"] == ((6, 2), (6, 5), (6, 5))
    assert_matches(converted, body, rows(3))


def test_loops_tables_and_effects_stay_with_tensorflow(tmp_path):
    table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(["a", "b"], [2.0, 3.0]), 0.0)
    notes = []

    def body(x, keys):
        tf.py_function(lambda: notes.append("first"), [], [])
        tf.debugging.assert_less(tf.reduce_max(x), 50.0, "too large")
        y = tf.scan(lambda total, row: total + row, tf.tanh(x @ W))
        tf.py_function(lambda: notes.append("second"), [], [])
        return tf.exp(y) * table.lookup(keys)[:, None]

    converted = convert(body, [(rows(2), tf.constant(["b", "a"]))])
    notes.clear()
    assert_matches(converted, body, rows(2), np.array([b"b", b"c"]))
    assert notes == ["first", "second"] * 2
    with pytest.raises(tf.errors.InvalidArgumentError, match="too large"):
        converted(rows(2) + 99, tf.constant(["b", "a"]))
    with pytest.raises(tensorkiln.Error, match="uses a table"):
        converted.save(tmp_path / "converted")


def test_arithmetic_on_constants_is_folded_by_tensorflow():
    weights = tf.Variable(W)

    def body(x):
        top, bottom = tf.split(tf.linalg.inv(tf.cumsum(weights)), 2)
        count = tf.while_loop(lambda i: i < 3, lambda i: [i + 1], [0.0])[0]
        return x @ tf.concat([bottom, top], 0) * tf.strings.to_number("2.5") + count

    converted = convert(body, [rows(2)])
    assert list(converted.left_out) == ["while"]
    assert_matches(converted, body, rows(2))


def test_an_index_out_of_range_gets_tensorflows_error():
    converted = convert(lambda i: tf.gather(W, i), [np.int32([1, 5])])
    with pytest.raises(tf.errors.InvalidArgumentError, match="is not in"):
        converted(np.int32([1, 6]))


def test_a_graph_from_tensorflow_1():
    function = tf.compat.v1.wrap_function(lambda x: [tf.tanh(x @ W)], [tf.TensorSpec([None, 6])])
    pruned = function.prune(function.inputs, function.outputs)
    assert_matches(convert(pruned, None), pruned, rows(2))
    switched = tf.compat.v1.wrap_function(lambda x: tf.raw_ops.Switch(data=x, pred=True)[1], [tf.TensorSpec([2])])
    with pytest.raises(tensorkiln.Error, match="TensorFlow 1's control flow"):
        convert(switched, None)


def test_inside_a_function_a_dataset_and_threads():
    converted = convert(two_segments, [rows(1), rows(4)])
    batches = [rows(count) for count in range(1, 9)]
    want = [two_segments(tf.constant(x))["z"][0] for x in batches]
    outer = tf.function(lambda x: converted(x)["z"][0], input_signature=[tf.TensorSpec([None, 6])])
    dataset = tf.data.Dataset.from_generator(lambda: batches, output_signature=tf.TensorSpec([None, 6]))
    with ThreadPoolExecutor(8) as pool:
        for results in (pool.map(outer, batches), dataset.map(outer)):
            for pair in zip(results, want, strict=True):
                assert_close(*pair)
    assert [(segment.engine_runs, segment.fallback_runs) for segment in converted.segments] == [(8, 8)] * 2


def test_engines_are_freed():
    converted = convert(two_segments, [rows(2)])
    converted(rows(2))
    engine = weakref.ref(converted.segments[0].engine)
    del converted
    gc.collect()
    assert engine() is None


def test_a_saved_loop_loads(tmp_path):
    def body(x):
        return tf.scan(lambda total, row: total + row, tf.tanh(x @ W))

    convert(body, [rows(2), rows(5)]).save(tmp_path / "converted")
    assert_matches(tensorkiln.tensorflow.load(tmp_path / "converted", target="cpu"), body, rows(3))


def test_save_and_load(tmp_path):
    converted = convert(two_segments, [rows(2), rows(5)])
    converted.save(tmp_path / "converted")
    with pytest.raises(tensorkiln.Error, match="new or empty folder"):
        converted.save(tmp_path / "converted")
    assert [path.name for path in tmp_path.iterdir()] == ["converted"]
    loaded = tensorkiln.tensorflow.load(tmp_path / "converted", target="cpu")
    assert str(loaded) == str(converted)
    assert_matches(loaded, two_segments, rows(3))
    assert_matches(loaded, two_segments, rows(6), in_engines=False)
    (tmp_path / "converted" / "graph.pb").write_bytes(b"junk")
    with pytest.raises(tensorkiln.Error, match="cannot load"):
        tensorkiln.tensorflow.load(tmp_path / "converted")


def test_options_reach_the_build(cnn, saved_cnn, tmp_path, caplog):
    caplog.set_level("INFO", "tensorkiln")
    for found in (0, 1):
        converted = convert(saved_cnn, [images(2)], precision="fp16", engine_cache=tmp_path)
        assert caplog.text.count("found the engine in the cache") == found
    assert_matches(converted, lambda x: {"output_0": cnn(x)}, images(2), tolerance=FP16_TOLERANCE)
    assert "float16" in converted.segments[0].engine.describe()


def test_int8_is_calibrated_on_the_samples(cnn):
    converted = convert(cnn, [images(8) for _ in range(4)], quantize="int8")
    assert_matches(converted, cnn, images(8), tolerance=0.1)
    assert "int8" in converted.segments[0].engine.describe()


def test_bad_conversions(saved_cnn, tmp_path):
    counter = tf.Variable(0.0)
    for model, samples, options, message in [
        (tmp_path, None, {}, "cannot read a SavedModel"),
        (saved_cnn, None, {"signature_key": "other"}, "no signature 'other'.*serving_default"),
        (saved_cnn, [rows(2)], {}, r"input 'images' is float32 \(2, 6\)"),
        (saved_cnn, [{"x": images(1)}], {}, r"the inputs are \['images'\]"),
        (3, None, {}, "model is a int"),
        (two_segments, None, {}, "give input_fn"),
        (two_segments, [], {}, "no sample"),
        (two_segments, [rows(2), images(2)], {}, "same number and ranks"),
        (two_segments, [rows(2)], {"strategy": "Range"}, "strategy='Range' is unknown"),
        (two_segments, [rows(2)], {"precision_mode": "FP16"}, "no option 'precision_mode'"),
        (two_segments, [rows(2)], {"precision": "half"}, "precision='half' is unknown"),
        (tf.sparse.from_dense, [rows(2)], {}, "ragged or sparse"),
        (lambda x: x + counter.assign_add(1), [rows(2)], {}, "only reads its variables"),
    ]:
        with pytest.raises(tensorkiln.Error, match=message):
            convert(model, samples, **options)


def test_bad_calls():
    converted = convert(two_segments, [rows(2)])
    for arguments, message in [
        ((), r"the inputs are \['x'\]"),
        ((tf.zeros([2, 6], tf.int32),), "input 'x' is int32"),
        ((rows(2)[:, :3],), r"traced for float32 \(None, 6\)"),
        ((None,), "input 'x' is a NoneType"),
    ]:
        with pytest.raises(tensorkiln.Error, match=message):
            converted(*arguments)


def test_the_page(tmp_path, monkeypatch, capsys):
    run_page("tensorflow", tmp_path, monkeypatch)
    assert capsys.readouterr().out.endswith("(3, 10)\n(9, 10)\n1 1\n(5, 10)\n")
