"""A refitted engine must give what a fresh build gives, whatever the compiler did to the weights."""

import gc
import json
import threading

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import tensorkiln
from cli_support import assert_refused, first_output, save_array
from support import Random, assert_close, f32, i64, parse, run_onnxruntime
from test_cuda_compile import compile_for

# A batch norm and a scale that fold into weights, projections that merge, and a scalar that is baked into a kernel.
NETWORK = """(float[N, 8, 6, 6] x) => (float[N, 96] y) {
    convolved = Conv<pads = [1, 1, 1, 1]>(x, conv)
    normal = BatchNormalization(convolved, gamma, beta, mean, variance)
    active = Relu(normal)
    pooled = GlobalAveragePool(active)
    flat = Reshape(pooled, shape)
    q = MatMul(flat, query)
    k = MatMul(flat, key)
    scaled = Mul(q, gain)
    gate = Sigmoid(k)
    gated = Mul(scaled, gate)
    y = Add(gated, offset)
}"""
X = {"x": Random(0).floats(2, 8, 6, 6)}


def weights(seed):
    random = Random(seed)
    return {
        "conv": random.conv(64, 8, 3, 3),
        "gamma": random.between(0.5, 2, 64),
        "beta": random.floats(64),
        "mean": random.floats(64),
        "variance": random.between(0.5, 2, 64),
        "shape": i64([-1, 64]),
        "query": random.dense(64, 96),
        "key": random.dense(64, 96),
        "gain": random.between(0.5, 2, 96),
        "offset": random.floats(),
    }


def network(seed, **changed):
    return parse(17, NETWORK, **(weights(seed) | changed))


def build(model, target="cpu", **options):
    return tensorkiln.build(model, target=target, optimization_level=0, **options)


def assert_as_built(engine, model, **options):
    np.testing.assert_array_equal(engine.run(X)["y"], build(model, engine.target, **options).run(X)["y"])


def saved(engine, folder, weights="compact"):
    engine.save(folder / f"{weights}.kiln", weights=weights)
    return tensorkiln.load(folder / f"{weights}.kiln")


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize("source", ["names", "proto", "file"])
def test_refit_equals_a_fresh_build(target, precision, source, tmp_path):
    onnx.save(network(2), tmp_path / "new.onnx")
    new = {"names": weights(2), "proto": network(2), "file": tmp_path / "new.onnx"}[source]
    engine = saved(build(network(1), target, precision=precision), tmp_path).refit(new)
    assert engine.target == target
    assert_as_built(engine, network(2), precision=precision)
    assert_close(engine.run(X)["y"], run_onnxruntime(network(2), X)["y"], 1e-2 if precision == "fp16" else 1e-4)
    assert_as_built(saved(engine, tmp_path, "exact"), network(2), precision=precision)


def test_each_weight_alone_and_a_line_of_refits_that_outlives_its_origin(target):
    engine, changed = build(network(1), target), {}
    for name, value in weights(2).items():
        changed[name] = value.copy()
        engine = engine.refit({name: value})
        value[...] = 0  # The engine has its own copy.
        gc.collect()
        assert_as_built(engine, network(1, **changed))


def test_weights_that_had_been_simplified_away_come_back(target):
    neutral = {"gain": np.ones(96, np.float32), "offset": f32(0), "key": weights(1)["query"]}
    engine = build(network(1, **neutral), target)
    assert_as_built(engine.refit({name: weights(1)[name] for name in neutral}), network(1))


def test_precision_follows_the_new_magnitudes(target):
    huge = {"query": weights(1)["query"] * 1e6}
    engine = build(network(1), target, precision="fp16").refit(huge)
    assert "too large for float16" in engine.describe("json")
    assert_as_built(engine, network(1, **huge), precision="fp16")
    assert np.isfinite(engine.run(X)["y"]).all()


def test_a_rounded_weight_that_is_needed_exact_is_asked_for(target, tmp_path):
    def model(gain):
        text = "(float[2, 128] x) => (float[2, 128] y) { s = Mul(x, gain) r = Relu(s) y = MatMul(r, w) }"
        return parse(17, text, gain=gain, w=Random(1).dense(128, 128))

    x, huge = {"x": Random(2).floats(2, 128)}, np.full(128, 1e6, np.float32)
    engine = build(model(huge / 5e5), target, precision="fp16")
    with pytest.raises(tensorkiln.Error, match=r"weight 'w' rounded to float16.*give it too, or build with --refit"):
        saved(engine, tmp_path).refit({"gain": huge})
    wanted = build(model(huge), target, precision="fp16").run(x)["y"]
    np.testing.assert_array_equal(saved(engine, tmp_path, "exact").refit({"gain": huge}).run(x)["y"], wanted)
    assert saved(engine, tmp_path).refit({"gain": huge / 1e6 * 3}).run(x)["y"].any()


def test_the_old_engine_and_its_contexts_run_on_meanwhile(target):
    old = build(network(1), target)
    context, before, done, results = old.context(), old.run(X)["y"], threading.Event(), []

    def serve():
        while not done.is_set() or not results:
            results.append(context.run(X)["y"])

    thread = threading.Thread(target=serve)
    thread.start()
    try:
        new = old.refit(weights(2))
    finally:
        done.set()
        thread.join()
    assert all(np.array_equal(result, before) for result in [*results, context.run(X)["y"]])
    assert_as_built(new, network(2))


def test_profiles_and_layer_rules_are_kept():
    options = {"precision": "fp16", "dims": {"N": (1, 2, 4)}, "layer_precisions": {"Conv_0": "fp32"}}
    old = build(network(1), **options)
    for new in old.refit(weights(2)), old.refit(network(2)):
        assert new.profiles == old.profiles
        assert_as_built(new, network(2), **options)


def test_a_refit_compiles_only_kernels_that_hold_a_changed_constant():
    log = []
    old = compile_for(
        90, network(1), optimization_level=0, precision="fp16", log=lambda _, message: log.append(message)
    )
    log.clear()
    old.refit(weights(2) | {"offset": weights(1)["offset"]})
    assert log
    assert not [line for line in log if "compiled" in line]
    old.refit({"offset": f32(7.5)})
    assert [line for line in log if "compiled" in line]


@pytest.mark.gpu
def test_tuned_choices_survive_and_nothing_is_tuned(tmp_path):
    phases = []
    old = tensorkiln.build(network(1), target="cuda", precision="fp16", optimization_level=5)
    new = saved(old, tmp_path, "stripped").refit(network(1), progress=lambda phase, *_: phases.append(phase))
    assert phases
    assert not {"Tuning", "Compiling kernels"} & set(phases)
    assert json.loads(new.describe("json"))["groups"] == json.loads(old.describe("json"))["groups"]
    np.testing.assert_array_equal(new.run(X)["y"], old.run(X)["y"])


@pytest.mark.gpu
def test_weights_in_device_memory():
    torch = pytest.importorskip("torch")
    given = {name: torch.from_numpy(value).cuda() for name, value in weights(2).items()}
    assert_as_built(build(network(1), "cuda").refit(given), network(2))


def test_constant_nodes_and_branches_are_weights_too(tmp_path):
    def model(first, second, third):
        def branch(value):
            output = helper.make_tensor_value_info("w", onnx.TensorProto.FLOAT, [32])
            return helper.make_graph([], "branch", [], [output], [numpy_helper.from_array(value, "w")])

        result = parse(17, "(bool c) => (float[32] y) { y = Add(picked, table) }")
        result.graph.node.append(helper.make_node("Constant", [], ["table"], value=numpy_helper.from_array(third)))
        result.graph.node.append(
            helper.make_node("If", ["c"], ["picked"], else_branch=branch(first), then_branch=branch(second))
        )
        return result

    old, new = Random(1).floats(3, 32), Random(2).floats(3, 32)
    engine = saved(build(model(*old)), tmp_path, "stripped")
    assert sorted(engine.missing_weights) == ["table", "w", "w#2"]
    for refitted in engine.refit(dict(zip(["w", "w#2", "table"], new, strict=True))), engine.refit(model(*new)):
        for condition in False, True:
            np.testing.assert_array_equal(refitted.run({"c": condition})["y"], new[int(condition)] + new[2])


def test_another_export_may_name_and_share_weights_differently():
    text = "(float[2, 4] x) => (float[2, 4] y) {{ {} s = Mul(x, {}) y = Add(s, {}) }}"
    ones, a, b = np.ones(4, np.float32), *Random(1).floats(2, 4)
    engine = build(parse(17, text.format("twin = Identity(one)", "one", "twin"), one=ones))
    x = Random(2).floats(2, 4)
    assert_close(engine.refit(parse(17, text.format("", "a", "b"), a=a, b=b)).run({"x": x})["y"], x * a + b)


def test_a_stripped_engine_is_small_knows_its_ports_and_says_what_it_lacks(target, tmp_path):
    whole = build(network(1), target, dims={"N": (1, 2, 4)})
    whole.save(tmp_path / "whole.kiln")
    engine = saved(whole, tmp_path, "stripped")
    contents = (tmp_path / "stripped.kiln").read_bytes()
    lacking = [name for name in weights(1) if name not in ("shape", "offset")]
    assert len(contents) < (tmp_path / "whole.kiln").stat().st_size - sum(weights(1)[n].nbytes for n in lacking) + 1024
    assert not any(weights(1)[name].tobytes()[:16] in contents for name in lacking)
    assert (engine.inputs, engine.outputs, engine.profiles) == (whole.inputs, whole.outputs, whole.profiles)
    assert engine.weights == {name: tensorkiln.TensorInfo(w.dtype, w.shape) for name, w in weights(1).items()}
    assert (engine.missing_weights, whole.missing_weights) == (lacking, [])
    assert "lacks 8 weights" in engine.describe()
    for use in engine.run, engine.verify:
        with pytest.raises(tensorkiln.Error, match=r"saved without 8 weights \('conv', .* and 3 more\).*refit it"):
            use(X)
    with pytest.raises(tensorkiln.Error, match=r"still lacks 1 weight \('key'\)"):
        engine.refit({name: weights(1)[name] for name in lacking if name != "key"})
    engine.save(tmp_path / "again.kiln")
    assert (tmp_path / "again.kiln").read_bytes() == contents
    np.testing.assert_array_equal(engine.refit(network(1)).run(X)["y"], whole.run(X)["y"])


def test_weights_that_decide_shapes_cannot_be_stripped(tmp_path):
    text = "(float[5, 8] x) => (float[?] y) { s = Cast<to = 7>(sizes) n = ReduceSum(s) y = Reshape(x, n) }"
    engine = build(parse(17, text, sizes=np.full(20, 2, np.float32)))
    with pytest.raises(tensorkiln.Error, match="cannot be saved without its weights"):
        engine.save(tmp_path / "stripped.kiln", weights="stripped")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("new", "message"),
    [
        ({"cnov": f32(1)}, "no weight 'cnov'"),
        ({"gain": np.ones(95, np.float32)}, "weight 'gain' is float32 96, but was given float32 95"),
        ({"gain": np.ones(96)}, "weight 'gain' is float32 96, but was given float64 96"),
        ({"shape": i64([1, 64])}, "change output 'y' from float32 \\?x96 to float32 1x96"),
        (network(2, conv=np.ones((64, 8, 1, 1), np.float32)), "'conv' is float32 64x8x1x1, where the engine has"),
        (parse(17, NETWORK.replace("Relu", "Tanh"), **weights(2)), "node 'Tanh_2' \\(Tanh\\) where the engine has"),
        (parse(17, NETWORK.replace("N, 8", "2, 8"), **weights(2)), "it takes 'x' \\(float32 2x8x6x6\\) to 'y', and"),
        (b"", "empty"),
        (3, "give the path of an ONNX file"),
    ],
    ids=["name", "shape", "type", "output", "onnx shape", "onnx node", "onnx input", "onnx empty", "no weights"],
)
def test_a_wrong_refit_is_refused_and_leaves_the_engine_as_it_was(new, message):
    engine = build(network(1))
    with pytest.raises(tensorkiln.Error, match=message):
        engine.refit(new)
    assert_as_built(engine, network(1))


def test_the_command(kiln, tmp_path):
    for seed in 1, 2:
        onnx.save(network(seed), tmp_path / f"{seed}.onnx")
    np.savez(tmp_path / "all.npz", **weights(2) | {"gain": weights(1)["gain"]})
    gain = save_array(tmp_path / "gain.npy", weights(2)["gain"].astype(np.float64))
    run = ["--input", save_array(tmp_path / "x.npy", X["x"])]
    bare, wanted = tmp_path / "bare.kiln", first_output(kiln, tmp_path, tmp_path / "2.onnx", *run, "--target=cpu")

    kiln("build", tmp_path / "1.onnx", "-o", bare, "--stripWeights", "--target=cpu")
    assert "conv: float32 64x8x3x3, missing\n" in kiln("inspect", bare, "--listWeights").stdout
    listed = json.loads(kiln("inspect", bare, "--listWeights", "--json").stdout)
    assert listed[5] == {"name": "shape", "dtype": "int64", "shape": [2], "missing": False}
    for flags in ["--refitFromOnnx", tmp_path / "2.onnx"], ["--weights=all.npz", f"--weights=gain={gain}"]:
        kiln("refit", bare, "-o", "new.kiln", *flags, cwd=tmp_path)
        np.testing.assert_array_equal(first_output(kiln, tmp_path, tmp_path / "new.kiln", *run), wanted)
    kiln("refit", "new.kiln", "-o", "new.kiln", "--stripWeights", cwd=tmp_path)
    refitted = first_output(kiln, tmp_path, tmp_path / "new.kiln", *run, "--refitFromOnnx", tmp_path / "2.onnx")
    np.testing.assert_array_equal(refitted, wanted)

    assert_refused(kiln, tmp_path, ["run", bare, *run], ["'conv'", "--refitFromOnnx"])
    refit = ["refit", bare, "-o", "other.kiln"]
    assert_refused(kiln, tmp_path, refit, ["--refitFromOnnx", "--weights"], status=2)
    assert_refused(kiln, tmp_path, [*refit, f"--weights=gian={gain}"], ["did you mean 'gain'"])
    assert_refused(kiln, tmp_path, [*refit, f"--weights=gain={gain}"], ["still lacks 7 weights"])
    assert_refused(kiln, tmp_path, [*refit, f"--weights={gain}"], ["NAME=FILE"])
    assert_refused(kiln, tmp_path, ["refit", bare, "-o", "2.onnx", "--refitFromOnnx=2.onnx"], ["would overwrite"])


def test_a_calibrated_engine_quantizes_the_new_weights(kiln, target, tmp_path):
    for seed in 1, 2:
        onnx.save(network(seed), tmp_path / f"{seed}.onnx")
    (tmp_path / "samples").mkdir()
    run = ["--input", save_array(tmp_path / "samples" / "x.npy", X["x"])]
    kiln("calibrate", "1.onnx", "--samples=samples", "-o", "scales", cwd=tmp_path)
    flags = ["--int8", f"--calib={tmp_path / 'scales'}", "--target", target, "--builderOptimizationLevel=0"]
    wanted = first_output(kiln, tmp_path, tmp_path / "2.onnx", *flags, *run)
    np.savez(tmp_path / "2.npz", **weights(2))
    for keeping in "--refit", "--stripWeights":
        kiln("build", "1.onnx", "-o", "e.kiln", *flags, keeping, cwd=tmp_path)
        for new in f"--refitFromOnnx={tmp_path / '2.onnx'}", f"--weights={tmp_path / '2.npz'}":
            np.testing.assert_array_equal(first_output(kiln, tmp_path, tmp_path / "e.kiln", new, *run), wanted)
    kiln("build", "1.onnx", "-o", "e.kiln", *flags, cwd=tmp_path)
    assert_refused(kiln, tmp_path, ["run", "e.kiln", "--refitFromOnnx=2.onnx", *run], ["build with --refit"])
