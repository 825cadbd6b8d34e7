"""Splits an ATen graph into regions for engines, and a graph that calls them and runs the rest."""

import fnmatch
import graphlib
import logging
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import fx

from .._errors import Error
from .._partition import find_regions
from ._operators import translate
from ._region import Region
from ._settings import Placement, Settings
from ._translation import Translation, Untranslatable, is_size, tensors_of


def _owner(node: Any) -> Any:
    """The results of a node that has several go where the node does."""
    return _owner(node.args[0]) if node.target is operator.getitem else node


def _members(node: Any) -> list[Any]:
    return [node, *(user for user in node.users if user.target is operator.getitem)]


def _readers(node: Any) -> list[Any]:
    return [user for member in _members(node) for user in member.users if user.target is not operator.getitem]


def _is_view(node: Any) -> bool:
    return getattr(node.target, "is_view", False) or node.target is torch.ops.aten._unsafe_view.default


class _Constants:
    """The nodes that depend on frozen weights alone. PyTorch computes those that an engine reads, whatever they are."""

    def __init__(self, module: Any, weights: dict[Any, Any]) -> None:
        self._values, self.nodes = dict(weights), set(weights)
        for node in module.graph.nodes:
            if node.op == "get_attr" and isinstance(value := operator.attrgetter(node.target)(module), torch.Tensor):
                self._values[node] = value
                self.nodes.add(node)
            elif node.op == "call_function" and self._is_pure(node) and self.nodes.issuperset(node.all_input_nodes):
                self.nodes.add(node)

    @staticmethod
    def _is_pure(node: Any) -> bool:
        known = node.target is operator.getitem or getattr(node.target, "namespace", "") in ("aten", "tensorkiln")
        return known and not node.is_impure() and bool(tensors_of(node))

    def __call__(self, node: Any) -> Any:
        if node not in self._values:
            arguments, keywords = fx.node.map_arg((node.args, node.kwargs), self)
            self._values[node] = node.target(*arguments, **keywords)
        return self._values[node]


def _objection(node: Any, device: Any, constants: _Constants, symbols: dict[Any, Any], deny: Sequence[str]) -> str:
    """Why an engine cannot take the node, or "". It finds out by translating the node alone."""
    names = node.name, str(getattr(node.target, "overloadpacket", node.target)).partition(".")[2]
    if any(fnmatch.fnmatchcase(name, pattern) for name in names for pattern in deny):
        return "it is denied"
    sources = [source for source in node.all_input_nodes if source not in constants.nodes]
    read = [tensor for source in sources for tensor in tensors_of(source) if tensor.ndim or not tensor.is_cpu]
    if device.type not in ("cpu", "cuda") or any(tensor.device != device for tensor in read + tensors_of(node)):
        return f"it is not on {device}" if device.type in ("cpu", "cuda") else f"there is no target for {device}"
    try:
        trial = Translation(symbols, lambda _: None)
        trial.add_inputs([source for source in node.all_input_nodes if not is_size(source)])
        for member in _members(node):
            translate(trial, member)
        trial.network.check()
    except (Untranslatable, Error) as error:
        return str(error)
    return ""


def _find_regions(nodes: list[Any], objections: dict[Any, str], min_size: int) -> list[list[Any]]:
    taken = {node: objections.get(node) == "" for node in nodes}
    # PyTorch makes a view for nothing, and whoever reads it there may count on its strides and on what it aliases.
    for node in reversed(nodes):
        if taken[node] and _is_view(node):
            taken[node] = all(taken[reader] for reader in _readers(node) if not is_size(reader))
    edges = [(_owner(s), node) for node in nodes for s in node.all_input_nodes if not (taken[node] and is_size(s))]
    return find_regions(taken, edges, min_size=min_size)


def split(
    module: Any, arguments: Sequence[Any], frozen: Sequence[int], settings: Settings
) -> tuple[Callable[..., Any], list[int]]:
    """A function that computes the graph, and the places of the arguments that it takes."""
    inputs = module.graph.find_nodes(op="placeholder")
    constants = _Constants(module, {inputs[place]: arguments[place] for place in frozen})
    symbols = {node.meta["val"].node.expr: node for node in inputs if isinstance(node.meta.get("val"), torch.SymInt)}
    nodes = [node for node in module.graph.nodes if node.target is not operator.getitem]
    work = [node for node in nodes if node.op == "call_function" and node not in constants.nodes and tensors_of(node)]
    devices = [tensor.device for node in work for tensor in tensors_of(node)]
    device = next((device for device in devices if device.type != "cpu"), torch.device("cpu"))
    objections = {node: _objection(node, device, constants, symbols, settings.deny) for node in work}
    groups = [
        [m for node in group for m in _members(node)] for group in _find_regions(nodes, objections, settings.min_size)
    ]

    placed = {node for group in groups for node in group}
    left_out = {
        node.name: objection or f"its region has fewer than {settings.min_size} nodes"
        for node, objection in objections.items()
        if node not in placed and not _is_view(node)
    }
    listed = "".join(f"\n  {name}: {reason}" for name, reason in left_out.items())
    if left_out and not settings.fallback:
        raise Error(f"PyTorch would have to run these nodes; replace them, or allow fallback:{listed}", "unsupported")

    # What only regions read of the sizes and constants, they compute themselves.
    kept: set[Any] = set()
    for node in reversed(module.graph.nodes):
        copied = node in constants.nodes or is_size(node)
        needed = any(user in kept or (user in placed and not copied) for user in node.users)
        if node not in placed and (needed or (node.op != "placeholder" and node.is_impure())):
            kept.add(node)

    regions = []
    for group in groups:
        members = set(group)
        read = dict.fromkeys(source for node in group for source in node.all_input_nodes if source not in members)
        translation = Translation(symbols, constants)
        translation.add_inputs([source for source in read if source not in constants.nodes and not is_size(source)])
        for node in group:
            translate(translation, node)
        for node in group:
            if any(user in kept or (user in placed and user not in members) for user in node.users):
                translation.add_output(node)
        if translation.outputs:
            regions.append(Region(translation, device, settings.build))

    log = settings.build.get("log") or logging.getLogger("tensorkiln").log
    log(logging.INFO, f"{len(regions)} engines take {len(placed)} nodes, and PyTorch {len(left_out)}{listed}")
    if settings.report:
        settings.report(Placement([region.engine for region in regions], left_out))
    return _join(module, kept, regions)


def _join(module: Any, kept: set[Any], regions: list[Region]) -> tuple[Callable[..., Any], list[int]]:
    maker = {node: region for region in regions for node in region.outputs}
    reads = {node: node.all_input_nodes for node in module.graph.nodes if node in kept}
    reads |= {region: region.inputs for region in regions}
    used = kept.union(*reads.values())
    inputs = {place: node for place, node in enumerate(module.graph.find_nodes(op="placeholder")) if node in used}
    graph = fx.Graph()
    made = {node: graph.placeholder(node.name) for node in inputs.values()}
    before = {step: [maker.get(source, source) for source in sources] for step, sources in reads.items()}
    (output,) = module.graph.find_nodes(op="output")
    for step in graphlib.TopologicalSorter(before).static_order():
        if isinstance(step, Region):
            results = graph.call_function(step.as_function(), tuple(made[node] for node in step.inputs))
            made |= {node: graph.call_function(operator.getitem, (results, i)) for i, node in enumerate(step.outputs)}
        elif step not in made and step is not output:
            made[step] = graph.node_copy(step, made.__getitem__)
    graph.node_copy(output, made.__getitem__)
    return fx.GraphModule(module, graph).forward, list(inputs)
