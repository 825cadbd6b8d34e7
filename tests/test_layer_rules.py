"""--layerPrecisions, --layerOutputTypes and --precisionConstraints."""

import json

import numpy as np
import onnx
import pytest

import tensorkiln
from cases import make_case
from cli_support import assert_refused
from precision_support import NAIVE, build, groups, products, relative_error
from support import FP16_TOLERANCE, Random, f32, i64, parse, run_onnxruntime
from test_precision import ATTENTION_INPUTS, NORMS, X, attention, norm_model

rng = Random(5)
CHAIN = parse(
    18,
    "(float[6,32] x) => (float[] y) { a = MatMul(x, w0)  b = Gemm(a, w1)  r = Relu(b)  y = MatMul(r, w2) }",
    **{f"w{i}": rng.dense(32, 32) for i in range(3)},
)
SHORT = {"float32": "fp32", "float16": "fp16", "bfloat16": "bf16"}


def precisions(engine):
    return " ".join(SHORT[group["dtype"]] for group in products(engine))


@pytest.mark.parametrize(
    ("precision", "rules", "expected"),
    [
        ("fp16", {"Gemm_1": "fp32"}, "fp16 fp32 fp16"),
        ("fp16", {"MatMul": "fp32"}, "fp32 fp16 fp32"),
        ("fp16", {"M*l_*3": "bf16"}, "fp16 fp16 bf16"),
        ("fp32", {"Gemm": "fp16"}, "fp32 fp16 fp32"),
        ("fp16", {"MatMul_0": "bf16", "MatMul": "fp32", "*": "fp16"}, "bf16 fp16 fp32"),
        ("fp16", {"Mat*": "bf16", "*_3": "fp32"}, "bf16 fp16 fp32"),
    ],
)
def test_rules_match_names_types_and_wildcards(precision, rules, expected, target, tmp_path):
    engine = build(CHAIN, target, precision, layer_precisions=rules, precision_constraints="obey")
    assert precisions(engine) == expected
    got = engine.run({"x": X})["y"]
    assert 1e-5 < relative_error(got, run_onnxruntime(CHAIN, {"x": X})["y"]) < 3e-2
    engine.save(tmp_path / "chain.kiln")
    loaded = tensorkiln.load(tmp_path / "chain.kiln")
    assert [group["reason"] for group in groups(loaded)] == [group["reason"] for group in groups(engine)]
    np.testing.assert_array_equal(loaded.run({"x": X})["y"], got)


def test_a_wide_rule_for_everything_gives_float32(target):
    got = build(CHAIN, target, layer_precisions={"*": "fp32"}).run({"x": X})["y"]
    assert relative_error(got, run_onnxruntime(CHAIN, {"x": X})["y"]) < 1e-5


def test_a_rule_rounds_in_the_middle_of_a_fused_group(target):
    model = parse(18, "(float[6,32] x) => (float[] y) { a = Neg(x)  b = Abs(a)  y = Add(b, x) }")
    rounded = np.abs(f32(X.astype(np.float16))) + X
    for keyword in ("layer_precisions", "layer_output_types"):
        engine = build(model, target, "fp32", **{keyword: {"Abs": "fp16"}})
        np.testing.assert_array_equal(engine.run({"x": X})["y"], rounded)
        assert [group["reason"].split("rule ")[1] for group in groups(engine)] == ["'Abs:fp16'"]


def test_output_types_may_differ_between_outputs(target):
    model = parse(18, "(float[6,32] x) => (float[] a, float[] b) { a, b = Split<num_outputs=2>(x) }")
    got = build(model, target, layer_output_types={"Split": ["fp32", "fp16"]}).run({"x": X})
    np.testing.assert_array_equal(got["a"], X[:3])
    np.testing.assert_array_equal(got["b"], f32(X[3:].astype(np.float16)))
    with pytest.raises(tensorkiln.Error, match="has 3 types, and node 'Split_0' has 2 outputs"):
        build(model, target, layer_output_types={"Split": 3 * ["fp32"]})


def test_a_wide_output_is_not_rounded_by_its_reader(target):
    engine = build(CHAIN, target, layer_output_types={"Relu": "fp32"})
    assert precisions(engine) == "fp16 fp16 fp32"
    assert products(engine)[2]["reason"] == "the output type rule 'Relu:fp32'"


@pytest.mark.parametrize(
    ("rules", "expected"),
    [
        ({"MatMul_1": "fp32"}, {"MatMul_1": "float32", "MatMul_0": "float16", "MatMul_11": "float16"}),
        ({"MatMul_5": "fp32"}, {"MatMul_5": "float32", "MatMul_11": "float16"}),
        ({"MatMul_11": "fp32"}, {"MatMul_5": "float16", "MatMul_11": "float32"}),
        ({"MatMul_5": "fp32", "MatMul_11": "fp32"}, {"MatMul_5": "float32", "MatMul_11": "float32"}),
        ({"Softmax": "fp32"}, {"MatMul_5": "float16", "MatMul_11": "float16"}),
    ],
)
def test_fusing_attention_drops_no_rule(rules, expected, target):
    model = attention(1)
    engine = build(model, target, layer_precisions=rules)
    found = {node: group["dtype"] for group in products(engine) for node in group["nodes"]}
    assert {node: found[node] for node in expected} == expected
    want = run_onnxruntime(model, ATTENTION_INPUTS)["y"]
    assert relative_error(engine.run(ATTENTION_INPUTS)["y"], want) < FP16_TOLERANCE


def test_folding_a_batch_norm_drops_no_rule(target):
    model = parse(
        18,
        "(float[1,8,6,6] x) => (float[] y) { c = Conv(x, w)  y = BatchNormalization(c, s, b, b, s) }",
        w=rng.conv(8, 8, 3, 3),
        s=rng.between(1, 2, 8),
        b=rng.floats(8),
    )
    assert precisions(build(model, target, layer_precisions={"Conv": "fp32"})) == "fp32"


def test_a_rule_reaches_into_a_subgraph(target):
    model = parse(
        18,
        """(float[6,32] x, bool c) => (float[6,32] y) {
            y = If(c) <then_branch = a () => (float[6,32] p) { p = MatMul(x, w) },
                       else_branch = b () => (float[6,32] q) { q = Neg(x) }> }""",
        w=rng.dense(32, 32),
    )
    assert precisions(build(model, target, layer_precisions={"MatMul": "fp32"}, precision_constraints="obey")) == "fp32"


def test_a_rule_for_everything_leaves_shapes_exact(target):
    model = parse(18, '(float[1,1,3000] x) => (float[] y) { y = Resize(x, "", s) }', s=f32([1, 1, 1.001]))
    x = f32(np.ones((1, 1, 3000)))
    assert build(model, target, **NAIVE).run({"x": x})["y"].shape == (1, 1, 3003)


def test_a_rule_for_normalization_covers_a_decomposed_one(target):
    case = make_case("fp16_layernorm_decomposed")
    inputs, want = case.data_sets[1], case.expected[1]["y"]
    assert relative_error(build(case.model, target, **NAIVE).run(inputs)["y"], want) > 0.5
    rules = {"LayerNormalization": "fp32", "*": "fp16"}
    engine = build(case.model, target, layer_precisions=rules, precision_constraints="obey")
    assert relative_error(engine.run(inputs)["y"], want) < FP16_TOLERANCE
    (norm,) = (group for group in groups(engine) if "norm" in group["operation"])
    assert {"ReduceMean_2", "Pow_4", "Div_8", "Add_10"} <= set(norm["nodes"])


@pytest.mark.parametrize("name", list(NORMS)[:3])
def test_it_covers_other_spellings(name):
    model, inputs = norm_model(name), {"x": 1000 * X}
    engine = build(model, "cpu", layer_precisions={"*": "fp16", "*Normalization": "fp32"})
    assert relative_error(engine.run(inputs)["y"], run_onnxruntime(model, inputs)["y"]) < FP16_TOLERANCE


def test_it_does_not_cover_a_division_by_something_else():
    text = "(float[6,32] x, float[6,32] z) => (float[] y) { v = ReduceSumSquare(z, last)  d = Sqrt(v)  y = Div(x, d) }"
    with pytest.raises(tensorkiln.Error, match="matches no node"):
        rules = {"LayerNormalization": "fp32"}
        build(parse(18, text, last=i64([-1])), "cpu", layer_precisions=rules, precision_constraints="obey")


@pytest.mark.parametrize(("typed", "nearest"), [("Gem_1", "Gemm_1"), ("relu", "Relu"), ("Matmul_3*", "MatMul_3")])
def test_a_rule_that_matches_nothing_names_the_nearest(typed, nearest, caplog):
    message = f"rule '{typed}:fp32' matches no node's name or operator type; the nearest are '{nearest}'"
    build(CHAIN, "cpu", layer_precisions={typed: "fp32"})
    assert message in caplog.text
    with pytest.raises(tensorkiln.Error) as error:
        build(CHAIN, "cpu", layer_output_types={typed: "fp32"}, precision_constraints="obey")
    assert message in str(error.value)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"layer_precisions": {"Relu": "int4"}}, "layer_precisions"),
        ({"layer_precisions": {"Relu": ["fp32", "fp16"]}}, "give one"),
        ({"layer_precisions": "Relu:fp32"}, "give a dict"),
        ({"layer_precisions": {"Relu": "fp32"}, "strongly_typed": True}, "strong typing"),
    ],
)
def test_bad_rules_are_refused(options, words):
    with pytest.raises(tensorkiln.Error, match=words):
        build(CHAIN, "cpu", **options)


def test_the_flags(kiln, tmp_path):
    model = onnx.ModelProto.FromString(CHAIN.SerializeToString())
    model.graph.node[0].name = "onnx::a,b"
    onnx.save(model, tmp_path / "m.onnx")
    flags = ["m.onnx", "--target=cpu", "--fp16", "--layerPrecisions='onnx::a,b':fp32, Gemm:BF16"]
    kiln("build", *flags, "--layerOutputTypes=Relu_2:fp32", "--precisionConstraints=obey", "-o", "m.kiln", cwd=tmp_path)
    facts = json.loads(kiln("inspect", "m.kiln", "--json", cwd=tmp_path).stdout)
    assert [group["dtype"] for group in facts["groups"] if "matmul" in group["operation"]] == [
        "float32",
        "bfloat16",
        "float32",
    ]
    assert "(the precision rule 'Gemm:bf16')" in kiln("inspect", "m.kiln", cwd=tmp_path).stdout
    start = ["build", "m.onnx", "-o", "new.kiln"]
    assert_refused(kiln, tmp_path, [*start, "--layerPrecisions=Gem:fp32", "--precisionConstraints=obey"], ["'Gemm'"])
    assert_refused(kiln, tmp_path, [*start, "--layerPrecisions=Gemm:int4"], ["fp32, fp16, bf16, int8 or fp8"], status=2)
    assert_refused(kiln, tmp_path, [*start, "--layerPrecisions=Gemm"], ["LAYER:fp32"], status=2)
    assert_refused(
        kiln, tmp_path, [*start, "--layerPrecisions=*:fp16", "--stronglyTyped"], ["--stronglyTyped"], status=2
    )
