"""Models at and past the limits of docs/limits.md."""

import resource
import subprocess
import threading

import numpy as np
import onnx
import pytest
from onnx import GraphProto, helper

import tensorkiln
from cases.bad_files import nested_if, plain, with_field
from cases.blocks import model as model_of
from cases.blocks import node, value
from support import Random, assert_close, f32, i64, parse

MIB = 1 << 20


def calls(levels, copies=1):
    """Each function calls the one before it so many times. The first one negates."""
    model = plain(node(f"f{levels - 1}", "x", "y", domain="local"))
    model.opset_import.add(domain="local", version=1)
    for level in range(levels):
        callee = {"op": f"f{level - 1}", "domain": "local"} if level else {"op": "Neg"}
        body = [node(inputs=f"t{i}", output=f"t{i + 1}", **callee) for i in range(copies if level else 1)]
        function = helper.make_function("local", f"f{level}", ["t0"], body[-1].output, body, model.opset_import)
        model.functions.append(function)
    return model


def recursion():
    model = calls(2)
    model.functions[1].node[0].op_type = "f1"
    return model


def many_nodes(count):
    """Messages that follow each other are merged."""
    shell = plain()
    graph = shell.graph.SerializeToString() + count * GraphProto(node=[{"op_type": "Neg"}]).SerializeToString()
    shell.ClearField("graph")
    return with_field(shell, "graph", graph)


def of_rank(rank):
    return model_of([node("Neg", "x", "y")], [value("x", *[1] * rank)], [value("y", *[1] * rank)])


def computed(body, **weights):
    return parse(17, f"(float[1] x) => (float[] y) {{ {body} }}", **weights)


def views(count):
    body = " ".join(f"r{i} = Reshape(t{i}, shape) t{i + 1} = Transpose(r{i})" for i in range(count))
    return parse(17, f"(float[6,35] t0) => (float[] t{count}) {{ {body} }}", shape=i64([6, 35]))


def sequence_loop(trips):
    body = """empty = SequenceEmpty()
        all = Loop(trips, "", empty) <body = body (int64 i, bool going, seq(float[1]) s)
                                                  => (bool again, seq(float[1]) longer) {
            again = Identity(going)
            longer = SequenceInsert(s, x) }>
        y = ConcatFromSequence<axis=0>(all)"""
    return computed(body, trips=i64(trips))


def dynamic_axes(count):
    inputs = [value(f"x{i}", *(f"n{i}_{axis}" for axis in range(8))) for i in range(count // 8 + 1)]
    return model_of([node("Neg", "x0", "y")], inputs, [helper.make_empty_tensor_value_info("y")])


def sparse(elements):
    parts = (onnx.numpy_helper.from_array(array) for array in (f32([1]), i64([0])))
    return plain(node("Constant", "", "y", sparse_value=helper.make_sparse_tensor(*parts, [elements])))


SPLIT = "wide = Expand(x, shape) items = SplitToSequence(wide) y = ConcatFromSequence<axis=0>(items)"
FILLED = "ones = ConstantOfShape(shape) y = Add(x, ones)"
PAST_THE_LIMITS = {
    "subgraphs": (lambda: nested_if(49), "limit of 48 graphs deep"),
    "calls": (lambda: calls(101), "limit of 100 deep"),
    "recursion": (recursion, "a function calls itself"),
    "nodes": (lambda: many_nodes(4 * MIB), "limit of 1048576 nodes"),
    "inlined_nodes": (lambda: calls(64, copies=2), "limit of 1048576 nodes, with functions inlined"),
    "attributes": (lambda: plain(node("Neg", "x", "y", **{f"a{i}": 0 for i in range(1025)})), "of 1024 attributes"),
    "rank": (lambda: of_rank(13), "limit of 12 axes"),
    "computed_rank": (lambda: computed("y = Unsqueeze(x, axes)", axes=i64(range(12))), "the limit is 12"),
    "views": (lambda: views(66), "more than 128 reshapes and transposes"),
    "trips": (lambda: sequence_loop(2**40), "at most 4096 trips"),
    "sequence": (lambda: computed(SPLIT, shape=i64([2**40])), "the limit is 65536"),
    "dynamic_axes": (lambda: dynamic_axes(16384), "limit of 16384 dynamic axes"),
    "elements": (lambda: parse(17, f"(float[{2**29},{2**28}] x) => (float[] y) {{ y = Neg(x) }}"), "too large"),
    "computed_elements": (lambda: computed("y = Expand(x, shape)", shape=i64([2**40] * 3)), "2^56 elements"),
    "sparse": (lambda: sparse(2**29 + 1), "limit of 2.0 GiB"),
    "device_memory": (lambda: computed(FILLED, shape=i64([2**25] * 2)), "too large: 4.0 PiB"),
    "address_space": (lambda: folded_weights(1024), "memory"),
}


def confined(build_folder, *arguments):
    """Runs the command as under `ulimit -v 786432`, and stops it if it spins."""

    def confine():
        resource.setrlimit(resource.RLIMIT_AS, (768 * MIB,) * 2)
        resource.setrlimit(resource.RLIMIT_CPU, (60,) * 2)

    command = [build_folder / "kiln", *arguments, "--target=cpu", "--threads=1"]
    return subprocess.run(command, capture_output=True, text=True, preexec_fn=confine)


def serialized(model):
    return model if isinstance(model, bytes) else model.SerializeToString()


@pytest.mark.parametrize("name", PAST_THE_LIMITS)
def test_a_model_past_a_limit_is_refused_in_little_memory(name, build_folder, tmp_path):
    make, cause = PAST_THE_LIMITS[name]
    (tmp_path / "model.onnx").write_bytes(serialized(make()))
    done = confined(build_folder, "build", tmp_path / "model.onnx", "-o", tmp_path / "model.kiln")
    assert done.returncode == 1 and cause in done.stderr, done.stderr
    assert not (tmp_path / "model.kiln").exists()


X = f32([1, -2, 3, 4])


def turned(x, count):
    for _ in range(count):
        x = x.reshape(6, 35).T
    return x


def long_side_chain(count):
    """It ends in the epilogue of a product that comes before it, so it is scheduled from its far end."""
    chain = " ".join(f"t{i + 1} = Neg(t{i})" if i % 50 else f"t{i + 1} = CumSum(t{i}, zero)" for i in range(count))
    text = f"(float[1,4] t0) => (float[] y) {{ p = MatMul(t0, w) {chain} y = Add(p, t{count}) }}"
    return parse(17, text, w=f32(2 * np.eye(4)), zero=i64(0))


GRID = f32(range(210)).reshape(6, 35)
AT_THE_LIMITS = {
    "subgraphs": (lambda: nested_if(48), {"x": X, "flag": np.array(True)}, -X),
    "calls": (lambda: calls(100), {"x": X}, -X),
    "rank": (lambda: of_rank(12), {"x": np.ones([1] * 12, np.float32)}, -np.ones([1] * 12, np.float32)),
    "views": (lambda: views(64), {"t0": GRID}, turned(GRID, 64)),
    "trips": (lambda: sequence_loop(4096), {"x": X[:1]}, np.ones(4096, np.float32)),
    "chain": (lambda: long_side_chain(20_000), {"t0": X[None]}, 3 * X[None]),
}


def in_a_thread(stack_bytes, name):
    """The one output of that model, or the error."""
    make, inputs, _ = AT_THE_LIMITS[name]
    model, results = serialized(make()), []

    def work():
        try:
            results.extend(tensorkiln.build(model, target="cpu").run(inputs).values())
        except tensorkiln.Error as error:
            results.append(error)

    earlier = threading.stack_size(stack_bytes)
    thread = threading.Thread(target=work)
    thread.start()
    threading.stack_size(earlier)
    thread.join()
    return results[0]


@pytest.mark.parametrize("name", AT_THE_LIMITS)
def test_a_model_at_a_limit_runs_on_a_stack_of_one_mebibyte(name):
    assert_close(in_a_thread(MIB, name), AT_THE_LIMITS[name][2])


@pytest.mark.parametrize("name", AT_THE_LIMITS)
def test_a_small_stack_gives_the_result_or_says_so(name):
    result = in_a_thread(128 << 10, name)
    if isinstance(result, tensorkiln.Error):
        assert "too deep for this thread's stack" in str(result)
    else:
        assert_close(result, AT_THE_LIMITS[name][2])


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
