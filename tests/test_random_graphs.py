"""Random graphs with dynamic shapes: the optimized engine against the reference engine, and that against ONNX Runtime.

KILN_RANDOM_GRAPHS sets how many graphs are tried, and KILN_RANDOM_SEED which.
"""

import os

import numpy as np
import onnx
import pytest
from hypothesis import HealthCheck, given, note, seed, settings
from hypothesis import strategies as st

import tensorkiln
from random_graphs import generate
from support import FP32_TOLERANCE, run_onnxruntime

GRAPHS = int(os.environ.get("KILN_RANDOM_GRAPHS", "300"))
SEED = int(os.environ.get("KILN_RANDOM_SEED", "0"))
FP16_TOLERANCE = 2e-2


def assert_agree(graph, got, want, tolerance, label):
    """Every element is judged, against the size of the numbers that went into it: a small result may be what is left of
    large terms."""
    tensors = {x.name: x for x in graph.tensors}
    assert list(got) == list(want)
    for name, expected in want.items():
        message = f"{label}, output {name}"
        if tensors[name].exact:
            np.testing.assert_array_equal(got[name], expected, message, strict=True)
        else:
            bound = tolerance * max(tensors[name].size, np.abs(expected).max(initial=0))
            np.testing.assert_allclose(got[name], expected, 0, bound, err_msg=message, strict=True)


def options_for(graph, runs):
    """Half of the engines have profiles, whose bounds simplify sizes."""
    options = {"threads": graph.choice([1, 2, 3])}
    if graph.chance(0.5):
        options |= {"examples": runs, "strategy": graph.choice(["optimal", "range+optimal"])}
    return options


def check(graph, target, precision, folder):
    model, runs = graph.model(), graph.runs()
    reference = tensorkiln.build(model, target="cpu", reference=True, threads=1)
    engine = tensorkiln.build(model, target=target, precision=precision, **options_for(graph, runs))
    if graph.chance(0.1):
        engine.save(folder / "random.kiln")
        engine = tensorkiln.load(folder / "random.kiln")
    shapes, results = {x.name: x.shape for x in graph.tensors}, []
    for run, inputs in enumerate(runs):
        want = reference.run(inputs)
        for name, output in want.items():
            assert output.shape == tuple(dim[run] for dim in shapes[name]), f"run {run}, output {name}"
        # ONNX Runtime gives wrong shapes for some empty tensors, and crashes on others.
        if run not in graph.empty_runs:
            assert_agree(
                graph, want, run_onnxruntime(model, inputs), FP32_TOLERANCE, f"the reference engine, run {run}"
            )
        results.append(engine.run(inputs))
        tolerance = FP32_TOLERANCE if precision == "fp32" else FP16_TOLERANCE
        assert_agree(graph, results[-1], want, tolerance, f"the optimized engine, run {run}")
    assert_agree(graph, engine.run(runs[0]), results[0], FP32_TOLERANCE, "the first shape again")


@pytest.mark.parametrize(
    ("precision", "count"), [("fp32", GRAPHS), ("fp16", max(GRAPHS // 4, 1))], ids=["fp32", "fp16"]
)
def test_random_graphs(target, precision, count, tmp_path):
    @seed(SEED)
    @settings(max_examples=count, deadline=None, database=None, suppress_health_check=[HealthCheck.too_slow])
    @given(number=st.integers(0, 2**32 - 1), steps=st.integers(1, 24))
    def trial(number, steps):
        note(onnx.printer.to_text(generate(number, steps).model().graph))
        check(generate(number, steps), target, precision, tmp_path)

    trial()
