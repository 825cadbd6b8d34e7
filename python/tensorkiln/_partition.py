"""Splits a graph between TensorKiln and a host that runs the rest."""

import functools
import json
import os
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import TypeVar

import numpy as np

from . import _native
from ._errors import Error
from ._models import ModelProto, Path, model_arguments

_Node = TypeVar("_Node", bound=Hashable)
_TEXT, _JSON = range(2)
_CONSTANT = 2  # kiln_node_kind


@dataclass(frozen=True)
class Part:
    """A region, or nodes that the host runs between two regions."""

    name: str
    is_region: bool
    inputs: list[str]
    outputs: list[str]
    nodes: list[str]  # without the constants that are copied in
    serialize: Callable[[], bytes] = field(repr=False, compare=False)  # as an ONNX model with its own weights


class Partition:
    """What `partition` found. It prints as `kiln partition` does.

    Attributes:
        parts: Running them in order computes the model.
        regions: Those of the parts that are TensorKiln's.
        left_out: By node name, why it is in no region.
    """

    def __init__(self, handle: object) -> None:
        self._handle = handle
        details = json.loads(_native.partition_describe(handle, _JSON))
        self.parts = [
            Part(**part, serialize=functools.partial(_native.partition_serialize, handle, index))
            for index, part in enumerate(details["parts"])
        ]
        self.regions = [part for part in self.parts if part.is_region]
        self.left_out: dict[str, str] = {entry["node"]: entry["reason"] for entry in details["left_out"]}

    def write(self, folder: Path) -> None:
        """Writes each part as NAME.onnx, and partition.json, into a new or empty folder."""
        _native.partition_write(self._handle, os.fsencode(folder))

    def __repr__(self) -> str:
        return _native.partition_describe(self._handle, _TEXT)


def _patterns(keyword: str, given: Iterable[str] | None) -> list[str] | None:
    if given is None:
        return None
    patterns = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    if not all(isinstance(pattern, str) for pattern in patterns):
        raise Error(f"{keyword} is {given!r}; give node names or operator types, such as ['Conv', '/head/*']")
    return patterns


def partition(
    model: Path | bytes | ModelProto,
    *,
    allow: Iterable[str] | None = None,
    deny: Iterable[str] | None = None,
    min_size: int = 1,
    data_folder: Path | None = None,
) -> Partition:
    """Splits an ONNX model, given as `build` takes it, into the fewest regions that TensorKiln can run.

    Args:
        allow: Only these nodes may be in a region: names or operator types, which may hold "*".
        deny: These may not.
        min_size: A connected piece of fewer nodes is left out.
        data_folder: Where the external data of a model in memory is.
    """
    rules = _patterns("allow", allow), _patterns("deny", deny)
    is_file, arguments = model_arguments(model, data_folder)
    handle = _native.partition_create(*arguments) if is_file else _native.partition_create_from_memory(*arguments)
    _native.partition_split(handle, *rules, min_size)
    return Partition(handle)


def find_regions(
    supported: Mapping[_Node, bool],
    edges: Iterable[tuple[_Node, _Node]],
    *,
    constants: Iterable[_Node] = (),
    min_size: int = 1,
) -> list[list[_Node]]:
    """The fewest regions of a host's own graph, in an order in which they can run.

    Args:
        supported: For every node, whether it may be in a region. A region lists its nodes in this order.
        edges: Pairs of a node and one that reads it.
        constants: Nodes that read only constants. They join no region: copy them to wherever they are read.
        min_size: A connected piece of fewer nodes is left out.
    """
    numbers = {node: number for number, node in enumerate(supported)}
    kinds = np.array([bool(flag) for flag in supported.values()], np.intc)
    try:
        kinds[[numbers[node] for node in constants]] = _CONSTANT
        pairs = np.array([(numbers[source], numbers[reader]) for source, reader in edges], np.intc)
    except KeyError as error:
        raise Error(f"node {error.args[0]!r} is not in `supported`; list every node there") from None
    places = np.empty_like(kinds)
    _native.find_regions(len(kinds), kinds.ctypes.data, len(pairs), pairs.ctypes.data, min_size, places.ctypes.data)
    regions: list[list[_Node]] = [[] for _ in range(places.max(initial=-1) + 1)]
    for node, place in zip(supported, places.tolist(), strict=True):
        if place >= 0:
            regions[place].append(node)
    return regions
