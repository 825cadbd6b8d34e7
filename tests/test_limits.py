"""Models at and past the limits of docs/limits.md."""

import numpy as np
import onnx
import pytest

import tensorkiln
from support import Random, assert_close, i64, parse

MIB = 1 << 20


def folded_weights(mebibytes):
    """A small file whose weights, once folded and packed, take this much."""
    columns = mebibytes * MIB // 4 // 256
    text = """(float[1,256] x) => (float[1,N] y) {
        wide = Expand(row, shape)
        w = Add(wide, column)
        y = MatMul(x, w) }"""
    random = Random(0)
    return parse(17, text, row=random.floats(columns), column=random.floats(256, 1), shape=i64([256, columns]))


def test_the_memory_limit_holds_for_building_and_loading(kiln, tmp_path):
    model, engine = tmp_path / "model.onnx", tmp_path / "model.kiln"
    onnx.save(folded_weights(16), model)
    kiln("build", model, "-o", engine, "--target=cpu", "--memoryLimit=64")
    for arguments in (["build", model, "-o", tmp_path / "other.kiln"], ["run", engine, "--random"]):
        message = kiln(*arguments, "--target=cpu", "--memoryLimit=8MiB", status=1).stderr
        assert "passes the memory limit of 8.0 MiB; raise the limit" in message
    for make, source in ((tensorkiln.build, model), (tensorkiln.load, engine)):
        with pytest.raises(tensorkiln.Error, match="memory limit of 8"):
            make(source, target="cpu", memory_limit_bytes=8 * MIB)


def test_the_memory_limit_ends_with_the_build():
    """Neither a run nor the thread's next build inherits it."""
    model = parse(17, "(float[N] x) => (float[N] y) { s = Softmax(x) y = Softmax(s) }")
    engine = tensorkiln.build(model, target="cpu", memory_limit_bytes=MIB)
    assert_close(engine.run({"x": np.zeros(MIB, np.float32)})["y"], np.full(MIB, 1 / MIB, np.float32))
    with pytest.raises(tensorkiln.Error, match="memory limit"):
        tensorkiln.build(folded_weights(4), target="cpu", memory_limit_bytes=MIB)
    assert tensorkiln.build(folded_weights(4), target="cpu").outputs
