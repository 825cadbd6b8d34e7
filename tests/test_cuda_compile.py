"""The GPU's kernels compile. This needs NVRTC but no GPU, so it is what CI knows of them."""

import json

import numpy as np
import pytest

import tensorkiln
from qdq import groups_of
from support import parse
from test_cuda_tactics import LARGE
from test_kernels import CASES

# Compiling takes a quarter of a second for each kernel, so the table is thinned out. A GPU runs all of it.
SAMPLE = list(CASES)[::5]
SETTINGS = [(90, "fp16"), (80, "bf16"), (90, "fp32"), (120, "fp16")]

PLAIN = """(float[N,50] x, int64[7] i, float[N,7] u, float[1,9,4] boxes, float[1,2,9] scores, double[5,6] d)
           => (float[] a, float[] b, int64[] c, float[] s, int64[] kept, int64[] best, double[] e) {
    a = CumSum(x, one)
    b, c = TopK(x, three)
    shape = Shape(u)
    places = Expand(i, shape)
    s = ScatterElements<axis=1, reduction="add">(x, places, u)
    kept = NonMaxSuppression(boxes, scores, three)
    best = ArgMax<axis=1>(x)
    t = Transpose(d)
    p = MatMul(d, t)
    e = Softmax(p)
}"""


def compile_for(arch, model, **options):
    try:
        engine = tensorkiln.build(model, gpu_arch=arch, **options)
    except tensorkiln.Error as error:
        if "which compiles the GPU's kernels, was not found" in str(error):
            pytest.skip("needs NVRTC")
        raise
    return engine


def tactics(engine):
    return {group["tactic"] for group in json.loads(engine.describe("json"))["groups"]}


@pytest.mark.parametrize("name", SAMPLE)
def test_a_sample_of_the_kernel_table_compiles(name):
    arch, precision = SETTINGS[SAMPLE.index(name) % len(SETTINGS)]
    engine = compile_for(arch, CASES[name].model(), precision=precision)
    assert engine.target == "cuda"
    assert engine.device_name == f"sm_{arch}"


def test_the_kernels_that_fuse_with_nothing_compile():
    model = parse(18, PLAIN, one=np.array(1), three=np.array([3]))
    assert tactics(compile_for(90, model)) >= {"scan", "sort", "scatter", "suppress", "rows", "direct"}


def test_an_engine_compiled_without_a_gpu_says_that_it_cannot_run_here():
    engine = compile_for(90, CASES["map-relu"].model())
    with pytest.raises(tensorkiln.Error, match="compiled for sm_90 without a GPU"):
        engine.context()


def test_every_number_type_compiles():
    numbers = sorted(set(range(1, 27)) - {8, 14, 15})  # all of ONNX's but strings and complex numbers
    body = " ".join(f"t{n} = Cast<to={n}>(x) y{n} = Cast<to=1>(t{n})" for n in numbers)
    total = f"y = Sum({', '.join(f'y{n}' for n in numbers)})"
    assert tactics(compile_for(90, parse(25, f"(float[N] x) => (float[N] y) {{ {body} {total} }}"))) == {"map"}


@pytest.mark.parametrize(("after", "products"), [("Transpose", 1), ("Relu", 2)])
def test_products_of_one_input_merge_if_their_results_are_only_viewed(after, products):
    body = f"p = MatMul(x, u) q = Add(p, b) y = {after}(q) r = MatMul(x, v) z = {after}(r)"
    weights = {"u": np.eye(16, 8, dtype="f4"), "v": np.eye(16, 24, dtype="f4"), "b": np.arange(8, dtype="f4")}
    engine = compile_for(90, parse(18, f"(float[5,16] x) => (float[] y, float[] z) {{ {body} }}", **weights))
    assert sum(group["tactic"] == "product" for group in json.loads(engine.describe("json"))["groups"]) == products


def operations(name):
    case = LARGE[name]
    dims = {axis: (sizes[0],) * 3 for axis, sizes in case.sizes.items()}
    engine = compile_for(90, case.model(), precision="fp16", dims=dims)
    return [group["operation"].split("+")[0] for group in groups_of(engine)]


@pytest.mark.parametrize(
    ("name", "kernels"),
    [
        ("rotary", ["norm"]),
        ("rotary-halves", ["norm", "norm"]),
        ("stem-7", ["take", "conv", "conv"]),
        ("siblings", ["cast", "conv", "conv", "conv", "conv"]),
        ("deformable", ["add"]),
    ],
)
def test_kernels_of_a_pattern(name, kernels):
    assert operations(name) == kernels
