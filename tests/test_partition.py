"""The partitioner: on abstract graphs, on ONNX models, and from the command."""

import json
import random

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

import tensorkiln
from cli_support import DIGITS, assert_refused
from support import Random, assert_outputs_close, f32, i64, parse, run_onnxruntime

# ---- Abstract graphs


def random_graph(seed):
    rng = random.Random(seed)
    count, share = rng.randint(1, 40), rng.uniform(0.3, 0.95)
    edges = [(max(0, n - rng.randint(1, 8)), n) for n in range(1, count) for _ in range(rng.randint(0, 3))]
    rng.shuffle(edges)
    return {node: rng.random() < share for node in rng.sample(range(count), count)}, edges


def is_acyclic(nodes, edges, groups):
    """With each group contracted to one node."""
    leader = {node: node for node in nodes} | {node: group[0] for group in groups for node in group}
    left = {(leader[a], leader[b]) for a, b in edges if leader[a] != leader[b]}
    while ready := {a for a, _ in left} - {b for _, b in left}:
        left = {(a, b) for a, b in left if a not in ready}
    return not left


def pieces(region, edges):
    found = {node: {node} for node in region}
    for a, b in edges:
        if a in found and b in found:
            joined = found[a] | found[b]
            found.update(dict.fromkeys(joined, joined))
    return found.values()


@pytest.mark.parametrize("min_size", [1, 3])
def test_regions_are_acyclic_maximal_and_in_order(min_size):
    for seed in range(300):
        supported, edges = random_graph(seed)
        regions = tensorkiln.find_regions(supported, edges, min_size=min_size)
        place = {node: number for number, region in enumerate(regions) for node in region}
        assert all(regions) and all(supported[node] for node in place)
        assert min_size > 1 or len(place) == sum(supported.values())
        assert all(len(piece) >= min_size for region in regions for piece in pieces(region, edges))
        assert all(place[a] <= place[b] for a, b in edges if a in place and b in place)
        assert is_acyclic(supported, edges, regions)
        for i, first in enumerate(regions):
            for second in regions[:i]:
                others = [region for region in regions if region not in (first, second)]
                assert not is_acyclic(supported, edges, [*others, first + second]), seed


@pytest.mark.parametrize(
    ("edges", "options", "regions"),
    [
        ("ab bc ac", {}, ["abc"]),
        ("aX Xb ab", {}, ["a", "b"]),
        ("aX Xb cb", {}, ["a", "bc"]),  # c goes to its reader
        ("aX Xb cY Yd", {}, ["ac", "bd"]),
        ("aX Xb bc", {"min_size": 2}, ["bc"]),
        ("aX bX", {"min_size": 2}, []),  # two nodes, but not one piece
        ("ab cX Xd de", {"min_size": 2}, ["abde"]),  # only c kept them apart
        ("ka aX Xb kb kX", {"constants": "k"}, ["a", "b"]),
    ],
)
def test_small_graphs(edges, options, regions):
    """Capitals are not supported."""
    supported = {node: node.islower() for node in sorted(edges.replace(" ", ""))}
    assert list(map("".join, tensorkiln.find_regions(supported, edges.split(), **options))) == regions


def test_a_long_graph_with_many_regions():
    count = 200_000
    edges = [(n - back, n) for back in (1, 7) for n in range(back, count)]
    assert len(tensorkiln.find_regions({n: n % 4 != 3 for n in range(count)}, edges)) == count // 4


@pytest.mark.parametrize(
    ("edges", "options", "words"),
    [
        (["ab", "ba"], {}, "cycle"),
        (["az"], {}, "'z' is not in"),
        (["ab"], {"constants": "b"}, "reads node 0, which is no constant"),
        (["ab"], {"min_size": 0}, "1 or more"),
    ],
)
def test_bad_graphs_are_refused(edges, options, words):
    with pytest.raises(tensorkiln.Error, match=words):
        tensorkiln.find_regions({"a": True, "b": True}, edges, **options)


# ---- Models


def run_parts(partition, model, inputs):
    """Regions run in TensorKiln, and the rest in ONNX Runtime."""
    known = dict(inputs)
    for part in partition.parts:
        piece, given = onnx.load_from_string(part.serialize()), {name: known[name] for name in part.inputs}
        assert [port.name for port in piece.graph.input] == part.inputs
        known |= tensorkiln.build(piece, target="cpu").run(given) if part.is_region else run_onnxruntime(piece, given)
    return {port.name: known[port.name] for port in model.graph.output}


def check(model, inputs, **rules):
    partition = tensorkiln.partition(model, **rules)
    assert_outputs_close(run_parts(partition, model, inputs), run_onnxruntime(model, inputs))
    return partition


def detector():
    """Branches, shape arithmetic, computed and shared constants, several outputs of one node, and a subgraph."""
    rng = Random(0)
    text = """(float[N, 4, H, 8] x) => (float[N, 3, 4] top, int64[N, 3, 4] where, float[N, 4, H, 8] a) {
        half = Constant<value_float = 0.5>()
        w2 = Mul(w, half)
        a = Conv<pads = [1, 1, 1, 1]>(x, w)
        b = Sigmoid(a)
        c = Mul(a, b)
        left, right = Split<axis = 1, num_outputs = 2>(c)
        pooled = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(left)
        grown = Resize(pooled, , twice)
        joined = Concat<axis = 1>(right, grown)
        d = Conv<pads = [1, 1, 1, 1]>(joined, w2)
        e = Add(d, x)
        sizes = Shape<end = 2>(e)
        wanted = Concat<axis = 0>(sizes, rest)
        flat = Reshape(e, wanted)
        total = ReduceSum<keepdims = 0>(b)
        positive = Greater(total, half)
        chosen = If(positive) <then_branch = yes() => (float[N, 4, M] p) { p = Mul(flat, half) },
                               else_branch = no() => (float[N, 4, M] q) { q = Neg(flat) }>
        turned = Transpose<perm = [0, 2, 1]>(chosen)
        scores = Softmax(turned)
        top, where = TopK<axis = 1>(scores, three)
        unused = Exp(x)
    }"""
    return parse(18, text, w=rng.conv(4, 4, 3, 3), twice=f32([1, 1, 2, 2]), rest=i64([-1]), three=i64([3]))


@pytest.mark.parametrize("seed", range(25))
def test_random_allow_lists_chain_to_the_whole_model(seed):
    model, rng = detector(), random.Random(seed)
    names = [node.name if seed % 2 else node.op_type for node in model.graph.node]
    allow = [name for name in sorted(set(names)) if rng.random() < 0.7]
    partition = check(model, {"x": Random(seed).floats(2, 4, 6, 8)}, allow=allow, min_size=1 + seed % 3)
    allowed = {node.name for node, name in zip(model.graph.node, names, strict=True) if name in allow}
    for part in partition.parts:
        onnx.checker.check_model(part.serialize(), full_check=True)
        assert set(part.nodes) <= (allowed if part.is_region else set(partition.left_out))


def test_a_supported_model_is_one_region():
    partition = check(detector(), {"x": Random(0).floats(1, 4, 2, 8)})
    (region,) = partition.parts
    assert (region.inputs, region.outputs, partition.left_out) == (["x"], ["a", "top", "where"], {})
    assert not {"Constant_0", "Mul_1", "Exp_20"} & set(region.nodes)


def test_constants_are_copied_to_their_readers_unless_denied():
    text = "(float[2] x) => (float[2] y) { k = Neg(w) a = Add(x, k) b = Sub(a, k) y = Add(b, k) }"
    model, inputs = parse(18, text, w=f32([1, 2]), idle=f32([3])), {"x": f32([5, 6])}
    for part in check(model, inputs, allow=["Add"]).parts:
        graph = onnx.load_from_string(part.serialize()).graph
        assert (len(part.inputs), graph.node[0].op_type, [w.name for w in graph.initializer]) == (1, "Neg", ["w"])
    assert check(model, inputs, deny="Neg").regions[0].inputs == ["x", "k"]


def test_outputs_that_are_constants_or_inputs():
    model = parse(18, "(float[2] x) => (float[2] k, float[2] w, float[2] x) { k = Neg(w) }", w=f32([1, 2]))
    assert check(model, {"x": f32([5, 6])}).parts[0].outputs == ["k", "w"]


def test_a_random_node_is_not_copied():
    text = "(float[2] x) => (float[2] y) { r = RandomUniform<shape = [2]>() a = Add(x, r) y = Sub(a, r) }"
    assert tensorkiln.partition(parse(18, text), deny=["Sub"]).parts[1].inputs == ["a", "r"]


def test_a_string_operator_in_the_middle():
    text = """(float[3] x) => (float[3] y) {
        a = Relu(x) s = Cast<to = 8>(a) t = StringNormalizer(s) b = Cast<to = 1>(t) y = Neg(b) }"""
    partition = check(parse(18, text), {"x": f32([-1, 2, 3])})
    assert [part.nodes for part in partition.regions] == [["Relu_0"], ["Neg_4"]]
    assert partition.left_out["StringNormalizer_2"] == "the operator StringNormalizer is not supported"
    assert partition.left_out["Cast_1"] == "strings are not supported"


def test_string_inputs_and_weights_stay_with_the_host():
    text = """(string[2] x) => (float[2] y) {
        more = Constant<value = string[1] {"5"}>()
        s = StringConcat(x, point) t = StringConcat(s, more) u = Identity(t) a = Cast<to = 1>(u) y = Neg(a) }"""
    model = parse(20, text, point=np.array(["."], object))
    partition = check(model, {"x": np.array(["1", "22"], object)})
    assert [part.nodes for part in partition.regions] == [["Neg_5"]]
    with pytest.raises(tensorkiln.Error, match="holds strings"):
        tensorkiln.build(model)


def test_types_after_an_unknown_operator_come_from_the_model():
    model = parse(18, "(float[N, 3] x) => (float[N, 3] y) { a = mine.Odd(x) b = Relu(a) y = Neg(b) }")
    model.opset_import.append(helper.make_opsetid("mine", 1))
    assert tensorkiln.partition(model).left_out == {
        "Odd_0": "the operator mine.Odd is not supported",
        "Relu_1": "the type of 'a' is not known; declare it in value_info",
        "Neg_2": "the type of 'b' is not known; declare it in value_info",
    }
    model.graph.value_info.append(helper.make_tensor_value_info("a", TensorProto.FLOAT, ["N", 3]))
    (region,) = tensorkiln.partition(model).regions
    assert onnx.load_from_string(region.serialize()).graph.input[0] == model.graph.value_info[0]
    assert region.nodes == ["Relu_1", "Neg_2"]


def test_a_node_is_judged_by_its_attributes_too():
    model = parse(18, "(float[2, 3] x) => (float[2, 3] y) { a = Relu(x) y = Softmax<axis = 4>(a) }")
    assert "axis 4" in tensorkiln.partition(model).left_out["Softmax_1"]


def test_inputs_that_decide_shapes_and_axes():
    text = "(float[6] x, int64[2] s, int64[1] axes) => (float[?] y) {a = Reshape(x, s) b = Abs(a)\n"
    model = parse(18, text + "c = ReduceSum<keepdims = 0>(b, axes) y = Neg(c) }")
    inputs = {"x": Random(0).floats(6), "s": i64([2, 3]), "axes": i64([1])}
    assert len(check(model, inputs).parts) == 1
    assert len(check(model, inputs, deny=["Abs"]).regions) == 2
    assert check(model, inputs, deny=["ReduceSum"]).regions[1].nodes == ["Neg_3"]


def test_a_sequence_stays_on_one_side():
    text = """(float[2] x) => (float[2] y) {
        a = Neg(x) s = SequenceConstruct(a, x) t = SequenceInsert(s, a) b = SequenceAt(t, one) y = Abs(b) }"""
    model, inputs = parse(18, text, one=i64(1)), {"x": f32([1, -2])}
    assert len(check(model, inputs).parts) == 1
    partition = check(model, inputs, deny=["SequenceAt"])
    assert [part.nodes for part in partition.regions] == [["Neg_0"], ["Abs_4"]]
    assert "'s' is a sequence" in partition.left_out["SequenceConstruct_1"]


# ---- The command


def test_the_command_reports_and_writes(kiln, tmp_path):
    onnx.save(detector(), tmp_path / "m.onnx")
    flags = ["--deny=Sigmoid,Conv_9", "--deny", "Typo*", "--minSize=2"]
    text = kiln("partition", tmp_path / "m.onnx", *flags).stdout
    for words in ["2 regions", "Sigmoid 'Sigmoid_3': it is denied by 'Sigmoid'", "fewer than 2 nodes", "'Typo*'"]:
        assert words in text
    report = json.loads(kiln("partition", tmp_path / "m.onnx", *flags, "--json", "-o", tmp_path / "parts").stdout)
    assert report == json.loads((tmp_path / "parts" / "partition.json").read_text())
    known = {"x": Random(0).floats(1, 4, 4, 8)}
    want = run_onnxruntime(detector(), known)
    for part in report["parts"]:
        piece = onnx.load(tmp_path / "parts" / f"{part['name']}.onnx")
        known |= run_onnxruntime(piece, {name: known[name] for name in part["inputs"]})
    np.testing.assert_array_equal(known["top"], want["top"])


@pytest.mark.parametrize(
    ("arguments", "words", "status"),
    [
        ([DIGITS / "digits.onnx", "--minSize=0"], ["--minSize"], 2),
        ([DIGITS / "digits.onnx", "--allow=Conv,,Relu"], ["--allow", "comma"], 2),
        ([DIGITS / "digits.onnx", "-o", "."], ["not empty"], 1),
        ([DIGITS / "seven.png"], ["seven.png", "not an ONNX model"], 1),
    ],
)
def test_the_command_refuses(kiln, tmp_path, arguments, words, status):
    (tmp_path / "keep").write_text("mine")
    assert_refused(kiln, tmp_path, ["partition", *arguments], words, status)
