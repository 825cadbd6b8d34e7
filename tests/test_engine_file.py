"""Saved engines, and models whose weights are in other files."""

import shutil
import struct

import numpy as np
import onnx
import pytest

import tensorkiln
from support import FP16_TOLERANCE, Random, assert_outputs_close, i64, parse, run_onnxruntime

WIDTH = 256


def network():
    random = Random(1)
    text = f"""(float[batch, 8, 6, 6] x) => (float[batch, {WIDTH}] y) {{
        c = Conv(x, kernel)
        n = BatchNormalization(c, scale, shift, mean, variance)
        r = Relu(n)
        f = Reshape(r, flat)
        h = Gemm<transB = 1>(f, first, bias)
        t = Tanh(h)
        y = MatMul(t, second)
    }}"""
    return parse(
        17,
        text,
        kernel=random.conv(16, 8, 3, 3),
        **{name: random.between(0.5, 2, 16) for name in ("scale", "shift", "mean", "variance")},
        flat=i64([-1, WIDTH]),
        first=random.dense(WIDTH, WIDTH),
        bias=random.floats(WIDTH),
        second=random.dense(WIDTH, WIDTH),
    )


def inputs(batch):
    return {"x": Random(batch).floats(batch, 8, 6, 6)}


def assert_identical(first, second, feed):
    got, want = first.run(feed), second.run(feed)
    for name in want:
        np.testing.assert_array_equal(got[name], want[name], strict=True)


def sections(path):
    """Reads the container as docs/engine-format.md describes it."""
    content = path.read_bytes()
    magic, _, count, _, _, size = struct.unpack_from("<8sII16s16sQ", content)
    assert (magic, size) == (b"\x89KILN\r\n\x1a", len(content))
    found, offset = {}, 64
    for name, _, _, length, _ in struct.iter_unpack("<8sIIQQ", content[-8 - 32 * count : -8]):
        found[name.rstrip(b"\0").decode()] = content[offset : offset + length]
        offset += -(-length // 64) * 64
    return found


@pytest.mark.parametrize("precision", ["fp32", "fp16", "bf16"])
def test_a_loaded_engine_gives_identical_results(target, precision, tmp_path):
    built = tensorkiln.build(network(), target=target, precision=precision, dims={"batch": (1, 2, 5)})
    built.save(tmp_path / "first.kiln")
    loaded = tensorkiln.load(tmp_path / "first.kiln")
    assert (loaded.target, loaded.profiles) == (target, built.profiles)
    for batch in (1, 2, 5):
        assert_identical(loaded, built, inputs(batch))
    loaded.save(tmp_path / "second.kiln")
    first, second = sections(tmp_path / "first.kiln"), sections(tmp_path / "second.kiln")
    assert all(first[name] == second[name] for name in ("model", "weights", "recipe"))


def test_building_twice_gives_the_same_file(tmp_path):
    for name in ("a", "b"):
        tensorkiln.build(network(), target="cpu").save(tmp_path / name)
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()


def test_weights_used_only_in_16_bits_are_stored_so(target, tmp_path):
    model = network()
    for precision in ("fp32", "fp16"):
        tensorkiln.build(model, target=target, precision=precision).save(tmp_path / precision)
    assert len(sections(tmp_path / "fp16")["weights"]) < 0.52 * len(sections(tmp_path / "fp32")["weights"])
    got = tensorkiln.load(tmp_path / "fp16").run(inputs(3))
    assert_outputs_close(got, run_onnxruntime(model, inputs(3)), FP16_TOLERANCE)


def test_a_weight_that_is_also_needed_whole_keeps_its_bits(target, tmp_path):
    weight = Random(2).dense(64, 64)
    text = "(float[2, 64] x) => (float[2, 64] y, float[64, 64] copy) { y = MatMul(x, w)\n copy = Identity(w) }"
    tensorkiln.build(parse(17, text, w=weight), target=target, precision="fp16").save(tmp_path / "e.kiln")
    got = tensorkiln.load(tmp_path / "e.kiln").run({"x": Random(3).floats(2, 64)})
    np.testing.assert_array_equal(got["copy"], weight)


@pytest.mark.parametrize("one_file", [True, False])
def test_external_data_is_taken_into_the_engine(one_file, tmp_path):
    source = tmp_path / "source"
    source.mkdir()
    onnx.save(network(), source / "m.onnx", save_as_external_data=True, all_tensors_to_one_file=one_file)
    assert (source / "m.onnx").stat().st_size < 4096
    want = run_onnxruntime(network(), inputs(2))
    in_memory = tensorkiln.build((source / "m.onnx").read_bytes(), target="cpu", data_folder=source)
    assert_outputs_close(in_memory.run(inputs(2)), want)
    tensorkiln.build(source / "m.onnx", target="cpu").save(tmp_path / "e.kiln")
    shutil.rmtree(source)
    assert_outputs_close(tensorkiln.load(tmp_path / "e.kiln").run(inputs(2)), want)


def test_the_stable_part_is_an_onnx_model(tmp_path):
    tensorkiln.build(network(), target="cpu").save(tmp_path / "e.kiln")
    for name, content in sections(tmp_path / "e.kiln").items():
        (tmp_path / name).write_bytes(content)
    model = onnx.load(tmp_path / "model", format="protobuf")
    onnx.checker.check_model(model, full_check=True)
    assert_outputs_close(run_onnxruntime(model, inputs(2)), run_onnxruntime(network(), inputs(2)), tolerance=0)


def test_an_engine_can_be_saved_over_the_file_that_it_maps(tmp_path):
    built = tensorkiln.build(network(), target="cpu")
    built.save(tmp_path / "e.kiln")
    loaded = tensorkiln.load(tmp_path / "e.kiln")
    loaded.save(tmp_path / "e.kiln")
    assert_identical(loaded, built, inputs(4))
    assert_identical(tensorkiln.load(tmp_path / "e.kiln"), built, inputs(4))
    assert [path.name for path in tmp_path.iterdir()] == ["e.kiln"]


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda content: content[:-1], "truncated"),
        (lambda content: content + b"\0", "damaged"),
        (lambda content: content[:9000] + bytes([content[9000] ^ 1]) + content[9001:], "section 'weights'"),
    ],
)
def test_a_damaged_file_is_refused_by_name(damage, words, tmp_path):
    path = tmp_path / "e.kiln"
    tensorkiln.build(network(), target="cpu").save(path)
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(tensorkiln.Error, match=rf"e\.kiln.*{words}"):
        tensorkiln.load(path)


def test_saving_to_a_missing_folder_is_refused(tmp_path):
    with pytest.raises(tensorkiln.Error, match=r"cannot write .*absent/e\.kiln"):
        tensorkiln.build(network(), target="cpu").save(tmp_path / "absent" / "e.kiln")
