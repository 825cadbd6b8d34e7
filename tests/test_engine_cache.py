"""The engine cache: what counts as the same build, and what a bad folder does."""

import concurrent.futures
import logging

import numpy as np
import onnx
import pytest

import tensorkiln
from support import Random, parse

X = Random(0).floats(3, 64)


def model(weights=None, operator="Relu"):
    text = f"(float[N,64] x) => (float[N,32] y) {{ p = MatMul(x, w)  y = {operator}(p) }}"
    return parse(17, text, w=Random(1).dense(64, 32) if weights is None else weights)


def build(source, folder, **options):
    """The engine, and the first word of what the cache said."""
    said = []
    engine = tensorkiln.build(source, engine_cache=folder, log=lambda _, text: said.append(text), **options)
    (word,) = [text.split()[0] for text in said if "the cache" in text]
    return engine, word


def entries(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


def test_a_hit_is_the_engine_that_was_built(tmp_path, target):
    onnx.save(model(), tmp_path / "model.onnx")
    first, miss = build(model(), tmp_path / "new" / "cache", target=target, precision="fp16")
    second, hit = build(tmp_path / "model.onnx", tmp_path / "new" / "cache", target=target, precision="fp16", threads=1)
    assert (miss, hit) == ("added", "found")
    first.save(tmp_path / "first.kiln")
    second.save(tmp_path / "second.kiln")
    assert (tmp_path / "first.kiln").read_bytes() == (tmp_path / "second.kiln").read_bytes()
    np.testing.assert_allclose(second.run({"x": X})["y"], np.maximum(X @ Random(1).dense(64, 32), 0), atol=1e-2)


def test_any_difference_is_a_miss(tmp_path):
    nudged = Random(1).dense(64, 32)
    nudged[-1, -1] += 1e-3
    builds = [(model(), {}), (model(nudged), {}), (model(operator="Tanh"), {}), (model(), {"precision": "bf16"})]
    builds += [(model(), {"dims": {"N": (1, 2, most)}}) for most in (4, 5)] + [(model(), {"optimization_level": 5})]
    for expected in ("added", "found"):
        assert {build(source, tmp_path, target="cpu", **options)[1] for source, options in builds} == {expected}


@pytest.mark.parametrize("damage", [lambda data: b"", lambda data: data[:-1], lambda data: data[:-1] + b"\xff"])
def test_a_damaged_entry_is_rebuilt(tmp_path, damage):
    build(model(), tmp_path)
    (entry,) = entries(tmp_path)
    entry.write_bytes(damage(entry.read_bytes()))
    assert [build(model(), tmp_path)[1] for _ in range(2)] == ["added", "found"]


def test_a_folder_that_cannot_be_made_is_a_warning(tmp_path, caplog):
    (tmp_path / "file").touch()
    with caplog.at_level(logging.WARNING):
        engine = tensorkiln.build(model(), engine_cache=tmp_path / "file")
    assert "name a folder that you can write to" in caplog.text
    assert engine.run({"x": X})["y"].shape == (3, 32)
    with pytest.raises(tensorkiln.Error, match="engine cache"):
        tensorkiln.build(model(), engine_cache="")


def test_builds_at_once_share_the_folder(tmp_path):
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        words = list(pool.map(lambda _: build(model(), tmp_path)[1], range(16)))
    assert set(words) == {"added", "found"}
    assert build(model(), tmp_path)[1] == "found"
