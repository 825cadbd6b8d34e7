"""Random ONNX graphs with dynamic shapes. Each kind of step registers itself when its module is imported."""

from . import control, elementwise, images, indexing, matrices, reductions, sizes, views  # noqa: F401
from .graph import Graph
from .steps import STEPS, take_step


def generate(seed, steps):
    """The graph of fewer steps is the start of the graph of more, so that a failure can be shrunk."""
    graph = Graph(seed)
    # Half of the graphs favour a few kinds of step, and so reach combinations that an even mix hardly ever does.
    favourites = graph.choices(list(STEPS), list(STEPS.values()), k=graph.choice([0, 0, 3, 6]))
    graph.step_weights = [weight + 100 * favourites.count(function) for function, weight in STEPS.items()]
    for _ in range(steps):
        take_step(graph)
    return graph
