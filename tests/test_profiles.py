"""Optimization profiles: how they are completed, checked, explained and picked."""

import re

import numpy as np
import onnx
import pytest

import tensorkiln
from support import Random, assert_outputs_close, f32, i64, parse, run_onnxruntime


def flux(image_axis="tokens", ids_axis="tokens"):
    """As in FLUX, image tokens and their positions are each joined to those of the text before they meet."""
    text = f"""(float[1, 4, 64] text, float[batch, {image_axis}, 64] hidden_states, float[{ids_axis}, 3] img_ids)
        => (float[?, ?, 64] y) {{
        batch = Shape<end = 1>(hidden_states)
        wanted = Concat<axis = 0>(batch, ones)
        prompt = Expand(text, wanted)
        joined = Concat<axis = 1>(prompt, hidden_states)
        ids = Concat<axis = 0>(txt_ids, img_ids)
        angles = MatMul(ids, frequencies)
        y = Mul(joined, angles)
    }}"""
    random = Random(0)
    return parse(17, text, ones=i64([1, 1]), txt_ids=random.floats(4, 3), frequencies=random.floats(3, 64))


def pyramid(stride=32):
    """As in a detector's neck, a level is upsampled and joined to the one above it."""
    text = f"""(float[batch, 1, height, width] images) => (float[?, 2, ?, ?] y) {{
        fine = MaxPool<kernel_shape = [1, 1], strides = [{stride // 2}, {stride // 2}]>(images)
        coarse = MaxPool<kernel_shape = [1, 1], strides = [2, 2]>(fine)
        up = Resize(coarse, , scales)
        y = Concat<axis = 1>(up, fine)
    }}"""
    return parse(17, text, scales=f32([1, 1, 2, 2]))


def patches(size=12):
    return parse(17, "(float[batch, n] x) => (float[?, ?, ?] y) { y = Reshape(x, to) }", to=i64([0, -1, size]))


def decoder():
    """The mask covers the cache and the new tokens."""
    text = """(float[batch, new] ids, float[batch, old] past, float[batch, total] mask) => (float[?, ?] y) {
        all = Concat<axis = 1>(past, ids)
        y = Mul(all, mask)
    }"""
    return parse(17, text)


def plain(shape="batch, n"):
    return parse(17, f"(float[{shape}] x) => (float[{shape}] y) {{ y = Relu(x) }}")


def unrelated(first="n", second="n"):
    text = f"(float[{first}] in_a, float[{second}] in_b) => (float[?] y) {{ y = Concat<axis = 0>(in_a, in_b) }}"
    return parse(17, text)


def expanding():
    return parse(17, "(float[1] x, int64[2] size) => (float[?, ?] y) { y = Expand(x, size) }")


def build(model, **options):
    return tensorkiln.build(model, target="cpu", **options)


def refusal(function, *arguments, **options):
    with pytest.raises(tensorkiln.Error) as caught:
        function(*arguments, **options)
    return str(caught.value)


def feed(**shapes):
    return {name: Random(len(name)).floats(*shape) for name, shape in shapes.items()}


def check_run(engine, model, inputs):
    assert_outputs_close(engine.run(inputs), run_onnxruntime(model, inputs))


def proposed_flags(message):
    return message.split("this would work: ")[1].split()


def assert_flags_work(kiln, tmp_path, model, message):
    onnx.save(model, tmp_path / "m.onnx")
    kiln("build", tmp_path / "m.onnx", "-o", tmp_path / "m.kiln", "--target=cpu", *proposed_flags(message))


HIDDEN_STATES = ((1, 1, 64), (4, 77, 64), (8, 128, 64))

# ---- Corners that break the model


@pytest.mark.parametrize("ids_axis", ["tokens", "positions"])
def test_axes_that_must_be_equal_are_both_named(ids_axis, kiln, tmp_path):
    model, phases = flux(ids_axis=ids_axis), []
    shapes = {"hidden_states": HIDDEN_STATES, "img_ids": ((1, 3), (4, 3), (8, 3))}
    message = refusal(build, model, shapes=shapes, progress=lambda phase, *_: phases.append(phase))
    assert (
        f"profile 0 is invalid at opt: axis 1 of 'hidden_states' (tokens) and axis 0 of 'img_ids' ({ids_axis}) must be "
        "equal for node 'Mul_6' (Mul), but they are 77 and 4, given 'hidden_states' of 1x1x64 / 4x77x64 / 8x128x64 and "
        "'img_ids' of 1x3 / 4x3 / 8x3"
    ) in message
    assert proposed_flags(message) == [
        "--minShapes=hidden_states:1x1x64,img_ids:1x3",
        "--optShapes=hidden_states:4x77x64,img_ids:77x3",
        "--maxShapes=hidden_states:8x128x64,img_ids:128x3",
    ]
    assert set(phases) == {"Reading"}, "nothing is compiled"
    assert_flags_work(kiln, tmp_path, model, message)


@pytest.mark.parametrize(("corner", "name"), [(0, "min"), (1, "opt"), (2, "max")])
@pytest.mark.parametrize(
    ("model", "input_name", "corners", "node"),
    [
        (patches(), "x", [(1, 12), (2, 48), (4, 120)], "'Reshape_0' (Reshape)"),
        (pyramid(), "images", [(1, 1, 64, 64), (2, 1, 320, 320), (4, 1, 640, 640)], "'Concat_3' (Concat)"),
    ],
    ids=["reshape", "stride_32"],
)
def test_each_corner_is_checked(model, input_name, corners, node, corner, name, kiln, tmp_path):
    build(model, shapes={input_name: corners})
    *others, size = corners[corner]
    broken = [*corners[:corner], (*others, size + 5), *corners[corner + 1 :]]
    message = refusal(build, model, shapes={input_name: broken})
    assert f"profile 0 is invalid at {name}: node {node} cannot take" in message
    assert f"{size + 5} for axis {len(others)} of '{input_name}'" in message
    assert_flags_work(kiln, tmp_path, model, message)


def test_the_proposed_range_covers_the_one_given():
    message = refusal(build, patches(), shapes={"x": ((1, 23), (1, 49), (1, 97))})
    assert proposed_flags(message) == ["--minShapes=x:1x12", "--optShapes=x:1x48", "--maxShapes=x:1x108"]


def test_the_proposal_also_mends_a_zero(kiln, tmp_path):
    message = refusal(build, pyramid(), dims={"batch": 1, "height": (0, 100, 128), "width": 64})
    assert_flags_work(kiln, tmp_path, pyramid(), message)


def test_a_limit_of_the_model_is_found():
    text = """(float[n] x) => (float[?] y) {
        length = Shape(x)
        positions = Slice(table, zero, length)
        y = Add(x, positions)
    }"""
    model = parse(17, text, table=Random(0).floats(512), zero=i64([0]))
    assert "--maxShapes=x:512" in proposed_flags(refusal(build, model, dims={"n": (1, 128, 2000)}))


def test_the_faulty_profile_is_named():
    message = refusal(build, patches(), shapes=[{"x": (1, 12)}, {"x": (1, 25)}])
    assert "profile 1 is invalid: " in message
    assert proposed_flags(message) == ["--shapes=x:1x24"]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"shapes": {"z": (1, 3)}}, "no input named 'z'; its inputs are 'x'"),
        ({"shapes": {"z*": (1, 3)}}, "no input that matches 'z*'"),
        ({"shapes": {"x": (1,)}}, "the model declares [batch, 3]; give 2 sizes"),
        ({"shapes": {"x": (1, 4)}}, "which fixes axis 1; give 3 there"),
        ({"shapes": {"x": (-1, 3)}}, "axis 0 is negative"),
        ({"shapes": {"x": ((4, 3), (2, 3), (8, 3))}}, "axis 0 of 'x' (batch) is 4 at min but 2 at opt"),
        ({"shapes": {"x": ((4, 3), None, (2, 3))}}, "is 4 at min but 2 at max"),
        ({"shapes": [{}, {"x": (1, 3)}]}, "profile 0 has no shapes"),
        ({"shapes": {"x": (2**62, 3)}}, "too large for any machine"),
        ({"dims": {"batch_size": 2}}, "no input has a dynamic axis named 'batch_size'; the names are 'batch'"),
        ({"examples": [{"x": (1, 3)}, {"x": (1, 5)}]}, "example 1 gives input 'x' 1x5"),
    ],
)
def test_wrong_settings_are_refused(options, words):
    assert words in refusal(build, plain("batch, 3"), **options)


# ---- Ranges that are left out


def test_a_range_follows_from_a_node():
    model = flux(ids_axis="positions")
    engine = build(model, shapes={"hidden_states": HIDDEN_STATES})
    assert engine.profiles[0]["img_ids"] == ((1, 3), (77, 3), (128, 3))
    check_run(engine, model, feed(text=(1, 4, 64), hidden_states=(3, 9, 64), img_ids=(9, 3)))


def test_a_range_follows_from_a_sum():
    engine = build(decoder(), dims={"batch": (1, 2, 4), "new": (1, 1, 16), "old": (0, 32, 64)})
    assert engine.profiles[0]["mask"] == ((1, 1), (2, 33), (4, 80))


def test_a_range_follows_from_a_name_but_is_not_bound_by_it():
    assert build(unrelated(), shapes={"in_a": ((1,), (2,), (3,))}).profiles[0]["in_b"] == ((1,), (2,), (3,))
    check_run(build(unrelated(), shapes={"in_a": (2,), "in_b": (5,)}), unrelated(), feed(in_a=(2,), in_b=(5,)))


def test_a_name_completes_a_range_that_agrees_with_it():
    for opt, want in [(2, ((1,), (2,), (3,))), (7, ((7,),) * 3)]:
        engine = build(unrelated(), shapes={"in_a": ((1,), (2,), (3,)), "in_b": (None, (opt,), None)})
        assert engine.profiles[0]["in_b"] == want


def test_a_range_that_follows_from_nothing_is_asked_for():
    message = refusal(build, plain(), dims={"batch": (1, 4, 8)})
    assert "says nothing of axis 1 of 'x' (n)" in message
    assert "--dim n=MIN:OPT:MAX" in message


@pytest.mark.parametrize(
    ("given", "want"),
    [
        ((None, 4, None), (4, 4, 4)),
        ((1, None, 8), (1, 8, 8)),
        ((2, None, None), (2, 2, 2)),
        ((None, 4, 8), (4, 4, 8)),
    ],
)
def test_a_corner_follows_from_the_others(given, want):
    engine = build(plain("n"), shapes={"x": [size and (size,) for size in given]})
    assert engine.profiles == [{"x": tuple((size,) for size in want)}]


def test_a_name_beats_a_pattern_which_beats_an_axis():
    engine = build(unrelated(), shapes={"in_b": (5,), "in_*": (2,)}, dims={"n": 9})
    assert engine.profiles == [{"in_a": ((2,),) * 3, "in_b": ((5,),) * 3}]


@pytest.mark.parametrize(
    ("model", "want"),
    [
        (plain(), "x:1x128"),
        (plain("n, 3, h, w"), "x:1x3x256x256"),
        (patches(), "x:1x132"),
        (flux(), "img_ids:128x3"),
        (decoder(), "mask:1x256"),
    ],
)
def test_the_default_shape_suits_the_model(model, want):
    name, shape = want.split(":")
    engine = build(model)
    assert engine.profiles == []
    assert engine._corner(0, list(engine.inputs).index(name), 1) == tuple(map(int, shape.split("x")))


# ---- Running


def test_a_shape_outside_every_profile_is_told_the_ranges():
    engine = build(plain("n"), dims=[{"n": (1, 2, 4)}, {"n": (8, 8, 16)}])
    message = refusal(engine.run, feed(x=(6,)))
    assert "profile 0 takes 'x' from 1 to 4, not 6, and profile 1 takes 'x' from 8 to 16, not 6" in message
    for size in (1, 4, 8, 16):
        check_run(engine, plain("n"), feed(x=(size,)))


def test_a_context_keeps_to_the_profile_that_it_is_told():
    context = build(plain("n"), dims=[{"n": (1, 2, 4)}, {"n": (8, 8, 16)}]).context(profile=1)
    check_run(context, plain("n"), feed(x=(9,)))
    assert "outside the chosen profile: profile 1 takes 'x' from 8 to 16, not 2" in refusal(context.run, feed(x=(2,)))


@pytest.mark.parametrize("options", [{}, {"shapes": {"hidden_states": HIDDEN_STATES}}])
def test_a_run_is_told_of_its_own_inputs(options):
    engine = build(flux(), **options)
    message = refusal(engine.run, feed(text=(1, 4, 64), hidden_states=(2, 9, 64), img_ids=(5, 3)))
    assert "axis 1 of 'hidden_states' (tokens) and axis 0 of 'img_ids' (tokens) must be equal" in message
    assert "given 'hidden_states' of 2x9x64 and 'img_ids' of 5x3; 'img_ids' of 9x3 would fit" in message
    check_run(engine, flux(), feed(text=(1, 4, 64), hidden_states=(2, 9, 64), img_ids=(9, 3)))


def test_a_shape_between_valid_corners_may_be_invalid():
    engine = build(pyramid(), dims={"batch": 1, "height": (32, 64, 128), "width": (32, 64, 128)})
    message = refusal(engine.run, feed(images=(1, 1, 100, 70)))
    assert "node 'Concat_3' (Concat) cannot take 100 for axis 2 of 'images' (height)" in message
    fitting = re.search(r"'images' of (\S+) would fit", message)[1]
    check_run(engine, pyramid(), feed(images=tuple(map(int, fitting.split("x")))))


def test_sizes_may_be_zero(target):
    engine = tensorkiln.build(decoder(), target=target, dims={"batch": (0, 1, 2), "new": (1, 1, 4), "old": (0, 4, 8)})
    for batch, new, old in [(1, 3, 0), (0, 1, 2), (2, 1, 8)]:
        check_run(engine, decoder(), feed(ids=(batch, new), past=(batch, old), mask=(batch, old + new)))


def test_a_corner_with_a_zero_is_checked_too():
    shapes = {"ids": (1, 2), "past": ((1, 0), (1, 4), (1, 4)), "mask": ((1, 3), (1, 6), (1, 6))}
    assert "invalid at min" in refusal(build, decoder(), shapes=shapes)


def test_an_axis_may_broadcast_at_one_corner():
    model = parse(17, "(float[n] a, float[m] b) => (float[?] y) { y = Add(a, b) }")
    engine = build(model, dims={"n": (4, 4, 4), "m": (1, 4, 4)})
    for size in (1, 4):
        check_run(engine, model, feed(a=(4,), b=(size,)))
    assert "'Add_0'" in refusal(engine.run, feed(a=(4,), b=(3,)))


def test_a_shape_input_is_bounded_by_its_values(target):
    engine = tensorkiln.build(expanding(), target=target, shapes={"size": ((1, 1), (2, 8), (4, 16))})
    assert engine.profiles[0]["size"] == ((1, 1), (2, 8), (4, 16))
    check_run(engine, expanding(), {"x": f32([3]), "size": i64([3, 5])})
    assert "'size' holding 1x1 to 4x16, not 5x5" in refusal(engine.run, {"x": f32([3]), "size": i64([5, 5])})
    assert "give those values in place of a shape" in refusal(build, expanding(), shapes={"size": (2,)})


def test_a_shape_input_may_be_negative_and_is_checked():
    model = parse(17, "(float[2, 12] x, int64[2] to) => (float[?, ?] y) { y = Reshape(x, to) }")
    engine = build(model, shapes={"to": ((-1, 2), (-1, 4), (-1, 12))})
    check_run(engine, model, feed(x=(2, 12)) | {"to": i64([-1, 6])})
    assert "5 for element 1 of 'to'" in refusal(engine.run, feed(x=(2, 12)) | {"to": i64([-1, 5])})
    assert "invalid at max" in refusal(build, model, shapes={"to": ((-1, 2), (-1, 4), (-1, 7))})


def test_an_input_that_decides_an_axis_needs_no_range():
    model = parse(18, "(float[n, 3] x, int64[1] axes) => (float[?, ?] y) { y = ReduceSum(x, axes) }")
    engine = build(model, dims={"n": (1, 2, 4)})
    for axis in (0, 1):
        check_run(engine, model, feed(x=(3, 3)) | {"axes": i64([axis])})
    assert "from 1x3 to 4x3, not 5x3" in refusal(engine.run, feed(x=(5, 3)) | {"axes": i64([0])})


# ---- Examples


@pytest.mark.parametrize(
    ("strategy", "want"),
    [
        ("range", [((2, 3), (4, 8), (4, 8))]),
        ("optimal", [((2, 8),) * 3, ((4, 3),) * 3]),
        ("range+optimal", [((2, 8),) * 3, ((4, 3),) * 3, ((2, 3), (4, 8), (4, 8))]),
        ("implicit_batch", [((1, 8), (2, 8), (2, 8)), ((1, 3), (4, 3), (4, 3))]),
    ],
)
def test_strategies(strategy, want):
    examples = [{"x": (2, 8)}, {"x": np.zeros((4, 3), np.float32)}, {"x": (2, 8)}]
    assert [profile["x"] for profile in build(plain(), examples=examples, strategy=strategy).profiles] == want


def test_implicit_batch_leaves_a_fixed_axis():
    engine = build(plain("3, n"), examples=[{"x": (3, 5)}], strategy="implicit_batch")
    assert engine.profiles == [{"x": ((3, 5),) * 3}]


def test_the_open_strategy_prepares_for_its_example_and_bounds_nothing(kiln, tmp_path):
    engine = build(plain(), examples=[{"x": (3, 5)}], strategy="open")
    assert engine.profiles == [] and next(iter(engine.run(feed(x=(9, 70))).values())).shape == (9, 70)
    engine.save(tmp_path / "open.kiln")
    assert "3x5" in kiln("run", tmp_path / "open.kiln", "--random").stdout
    assert "give one example" in refusal(build, plain(), examples=[{"x": (3, 5)}, {"x": (4, 5)}], strategy="open")
    assert "no profile" in refusal(build, plain(), shapes={"x": (3, 5)}, strategy="open")


def test_an_invalid_example_is_refused():
    message = refusal(build, patches(), examples=[{"x": (1, 12)}, {"x": (1, 25)}])
    assert "example 1 is invalid" in message
    assert proposed_flags(message) == ["--example=x:1x24"]


def test_recorded_shapes_make_the_next_profile(target):
    """A prompt and then single tokens: the least sizes do not fit together, and nor do the greatest."""
    steps = [feed(ids=(1, new), past=(1, old), mask=(1, old + new)) for new, old in [(8, 0), (1, 8), (1, 9), (1, 9)]]
    context = tensorkiln.build(decoder(), target=target).context()
    for inputs in steps:
        context.run(inputs)
    assert len(build(decoder(), examples=context, strategy="optimal").profiles) == 3
    engine = tensorkiln.build(decoder(), target=target, examples=context)
    assert engine.profiles == [
        {"ids": ((1, 1), (1, 1), (1, 8)), "past": ((1, 0), (1, 9), (1, 9)), "mask": ((1, 8), (1, 10), (1, 10))}
    ]
    for inputs in steps:
        check_run(engine, decoder(), inputs)


def test_examples_of_a_shape_input_are_its_values():
    samples = [{"x": f32([1]), "size": i64(size)} for size in ([2, 9], [4, 3])]
    context = build(expanding()).context()
    for sample in samples:
        context.run(sample)
    for examples in (context, samples):
        assert build(expanding(), examples=examples).profiles[0]["size"] == ((2, 3), (4, 9), (4, 9))


def test_samples_in_files_are_examples(kiln, tmp_path):
    """Float scales decide shapes too, but a profile bounds only the values of integers."""
    text = """(float[n, 2] x, float[2] scales, int64[2] repeats) => (float[?, ?] y) {
        tiled = Tile(x, repeats)
        y = Resize(tiled, , scales)
    }"""
    onnx.save(parse(17, text), tmp_path / "m.onnx")
    (tmp_path / "samples").mkdir()
    for n in (2, 5):
        np.savez(tmp_path / f"samples/{n}.npz", **feed(x=(n, 2)), scales=f32([1.5, 2]), repeats=i64([1, n + 1]))
    kiln("build", tmp_path / "m.onnx", "-o", tmp_path / "m.kiln", "--target=cpu", "--shapesFrom", tmp_path / "samples")
    assert tensorkiln.load(tmp_path / "m.kiln").profiles == [
        {"x": ((2, 2), (5, 2), (5, 2)), "scales": ((2,),) * 3, "repeats": ((1, 3), (1, 6), (1, 6))}
    ]


def test_a_shape_input_behind_a_pinned_one_is_bounded_by_its_shape():
    text = """(float[n, 2] x, float[2] scales, int64[2] repeats) => (float[?, ?] y) {
        resized = Resize(x, , scales)
        y = Tile(resized, repeats)
    }"""
    model, inputs = parse(17, text), feed(x=(2, 2)) | {"scales": f32([2, 2]), "repeats": i64([1, 3])}
    context = build(model).context()
    context.run(inputs)
    engine = build(model, examples=context)
    assert engine.profiles[0]["repeats"] == ((2,),) * 3
    check_run(engine, model, inputs | {"repeats": i64([4, 5])})
