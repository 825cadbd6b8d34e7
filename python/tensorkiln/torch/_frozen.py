"""PyTorch passes the weights to a graph on every call. Engines hold them as constants, so changes must be noticed."""

import operator
import threading
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from ._settings import Settings
from ._split import split

_version, _are_at = operator.attrgetter("_version"), torch._C._tensors_data_ptrs_at_indices_equal


def _picker(places: Sequence[int]) -> Callable[[Sequence[Any]], Sequence[Any]]:
    return operator.itemgetter(*places) if len(places) > 1 else lambda items: [items[place] for place in places]


def _versions(weights: Sequence[Any]) -> list[int]:
    try:
        return list(map(_version, weights))
    except RuntimeError:  # A tensor that was made in inference mode counts no writes.
        return [0 if weight.is_inference() else weight._version for weight in weights]


def _stamp(weights: Sequence[Any]) -> tuple[list[int], list[int]]:
    """Changes when a weight is replaced or written to."""
    return [weight.data_ptr() for weight in weights], _versions(weights)


@dataclass
class _Instance:
    """The graph with one set of weights. Modules of one class share their graph."""

    stamp: tuple[list[int], list[int]]
    run: Callable[..., Any]
    pick_arguments: Callable[[Sequence[Any]], Sequence[Any]]
    storage: list[Any]  # so that no other tensor comes to have an address in the stamp
    watchers: list[Any]
    indices: list[int]  # of all the weights

    def fits(self, weights: list[Any]) -> bool:
        """Whether they have its stamp. This runs on every call, so PyTorch compares the addresses in one."""
        addresses, versions = self.stamp
        same_count = len(weights) == len(addresses)  # Another thread may be thawing some.
        return same_count and _are_at(weights, addresses, self.indices) and _versions(weights) == versions


class FrozenGraph:
    _boxed_call = True  # It takes its arguments as one list.

    def __init__(self, module: Any, weights: Sequence[int], settings: Settings) -> None:
        self._module, self._settings = module, settings
        self._lock = threading.Lock()
        inputs = module.graph.find_nodes(op="placeholder")
        values = {place: inputs[place].meta.get("val") for place in weights}
        self._freeze([place for place, value in values.items() if _can_freeze(value)])

    def __call__(self, arguments: Sequence[Any]) -> Any:
        instance = self._latest()
        if instance is None or not instance.fits(list(self._pick_weights(arguments))):
            with self._lock:
                instance = self._find(arguments)
        return instance.run(*instance.pick_arguments(arguments))

    def _freeze(self, places: list[int]) -> None:
        self._places, self._pick_weights = places, _picker(places)
        self._instances: dict[tuple[int, ...], _Instance] = {}
        self._latest: Callable[[], _Instance | None] = lambda: None
        self._latest_stamp: tuple[list[int], list[int]] | None = None

    def _find(self, arguments: Sequence[Any]) -> _Instance:
        weights = self._pick_weights(arguments)
        key, stamp = tuple(map(id, weights)), _stamp(weights)
        instance = self._instances.get(key)
        if instance is None or instance.stamp != stamp:
            if self._thaw(arguments, stamp):
                return self._find(arguments)
            instances = self._instances
            instances.pop(key, None)
            run, used = split(self._module, arguments, self._places, self._settings)
            watchers = [weakref.ref(weight, lambda _: instances.pop(key, None)) for weight in weights]
            storage = [weight.untyped_storage() for weight in weights]
            instance = instances[key] = _Instance(stamp, run, _picker(used), storage, watchers, list(range(len(key))))
        self._latest, self._latest_stamp = weakref.ref(instance), stamp
        return instance

    def _thaw(self, arguments: Sequence[Any], stamp: tuple[list[int], list[int]]) -> bool:
        """Buffers that change while the parameters stay are state, such as a cache, and become ordinary inputs."""
        if self._latest_stamp is None:
            return False
        marks = zip(self._places, zip(*stamp, strict=True), zip(*self._latest_stamp, strict=True), strict=True)
        changed = {place for place, new, old in marks if new != old}
        if not changed or any(isinstance(arguments[place], torch.nn.Parameter) for place in changed):
            return False
        self._freeze([place for place in self._places if place not in changed])
        return True


def _can_freeze(value: Any) -> bool:
    dense = isinstance(value, torch.Tensor) and value.layout == torch.strided
    return dense and all(isinstance(size, int) for size in value.shape)
