"""Weights of 4 bits, in blocks along the depth, stay packed and give the product of the numbers that they stand for."""

import json

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import tensorkiln
from qdq import groups_of
from support import FP16_TOLERANCE, Random, assert_close, parse
from test_cuda_compile import compile_for


def in_bytes(nibbles):
    nibbles = np.pad(nibbles, [(0, 0)] * (nibbles.ndim - 1) + [(0, nibbles.shape[-1] % 2)]).astype(np.uint8)
    return nibbles[..., ::2] | nibbles[..., 1::2] << 4


def make(form, depth, columns, block, shifted):
    """A model, and the weights that it stands for as [depth, columns]."""
    random, count = Random(4), -(-depth // block)
    steps, scales = random.ints(0, 16, columns, count, block), random.between(0.01, 0.03, columns, count)
    zeros = random.ints(5, 11, columns, count) if shifted else np.full((columns, count), 8)
    real = ((steps - zeros[..., None]) * scales[..., None]).reshape(columns, -1)[:, :depth].T
    z = ", z" if shifted else ""
    if form == "MatMulNBits":
        body = f"y = com.microsoft.MatMulNBits<K={depth}, N={columns}, bits=4, block_size={block}>(x, w, s{z})"
        weights = {"w": in_bytes(steps), "s": scales, "z": in_bytes(zeros)}
    else:
        steps, zeros = (
            (steps.reshape(columns, -1)[:, :depth] - 8).astype(ml_dtypes.int4),
            (zeros - 8).astype(ml_dtypes.int4),
        )
        weights = {"w": steps, "s": scales, "z": zeros}
        body = f"d = DequantizeLinear<axis=1, block_size={block}>(w, s{z}) y = Gemm<transB=1>(x, d)"
        if form == "MatMul":
            weights = {name: array.T.copy() for name, array in weights.items()}
            body = f"d = DequantizeLinear<axis=0, block_size={block}>(w, s{z}) y = MatMul(x, d)"
    model = parse(21, f"(float[M,{depth}] x) => (float[] y) {{ {body} }}", **weights)
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    return model, real


def is_packed(engine):
    return sum("4-bit weights" in group["detail"] for group in groups_of(engine)) == 1


def check(target, tolerance, form, *sizes, rows=(37, 1), **options):
    model, real = make(form, *sizes)
    engine = tensorkiln.build(model, target=target, dims={"M": (1, rows[0], max(rows))}, **options)
    for count in rows:
        x = Random(count).floats(count, len(real))
        assert_close(engine.run({"x": x})["y"], (x @ real).astype(np.float32), tolerance)
    return engine


FORMS = ["MatMulNBits", "MatMul", "Gemm"]
SIZES = [(256, 96, 32, False), (200, 75, 16, True), (640, 40, 128, True), (64, 136, 64, False)]


@pytest.mark.parametrize("sizes", SIZES, ids=str)
@pytest.mark.parametrize("form", FORMS)
def test_product(target, form, sizes):
    engine = check(target, 1e-5, form, *sizes)
    assert is_packed(engine)


@pytest.mark.parametrize("dtype", ["int4", "uint4", "float4_e2m1fn", "int2", "uint2"])
def test_an_initializer_is_held_as_the_file_has_it(dtype, tmp_path):
    bits, shape = 2 if "int2" in dtype else 4, (131, 129)
    w, other = (
        Random(seed).ints(0, 1 << bits, *shape).astype(np.uint8).view(getattr(ml_dtypes, dtype)) for seed in (1, 2)
    )
    model = parse(25, "(float[131,129] x) => (float[] y) { f = Cast<to=1>(w) y = Add(x, f) }", w=w)
    inputs = {"x": np.zeros(shape, np.float32)}
    engine = tensorkiln.build(model, target="cpu")
    engine.save(tmp_path / "engine.kiln")
    loaded = tensorkiln.load(tmp_path / "engine.kiln")
    for each in engine, loaded:
        assert json.loads(each.describe("json"))["weight_bytes"] == -(-w.size * bits // 8)
        assert_close(each.run(inputs)["y"], w.astype(np.float32), 0)
    assert_close(loaded.refit({"w": other}).run(inputs)["y"], other.astype(np.float32), 0)

    loaded.export(tmp_path / "model.onnx")
    assert numpy_helper.to_array(onnx.load(tmp_path / "model.onnx").graph.initializer[0]).tobytes() == w.tobytes()
    assert tensorkiln.Network.read(model).constant("w").tobytes() == w.tobytes()


@pytest.mark.parametrize(("form", "sizes"), list(zip([*FORMS, FORMS[0]], SIZES, strict=True)), ids=str)
def test_the_kernel_compiles(form, sizes):
    assert is_packed(compile_for(80 if form == "Gemm" else 90, make(form, *sizes)[0], precision="fp16"))


@pytest.mark.gpu
@pytest.mark.parametrize("candidate", [0, 1, 2, 5, 9, 14])
@pytest.mark.parametrize("rows", [1, 3000])
def test_candidate(rows, candidate, monkeypatch):
    monkeypatch.setenv("KILN_CANDIDATE", str(candidate))
    monkeypatch.setenv("KILN_CUDA_ISA", "sm_80" if candidate == 5 else "native")
    options = {"tf32": True} if candidate == 2 else {"precision": "fp16"}
    assert is_packed(check("cuda", FP16_TOLERANCE, "MatMulNBits", 1096, 1000, 32, True, rows=(rows, 7), **options))
