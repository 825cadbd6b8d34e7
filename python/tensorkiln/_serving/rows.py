"""Axis 0 as a count of rows: how many an engine takes at once, and joining and parting them."""

import itertools
import sys
from collections.abc import Sequence

import numpy as np

from .._engine import Engine
from .protocol import Tensors


def count_rows(tensors: Tensors) -> int | None:
    """The size of axis 0, if all the tensors agree on it."""
    sizes = {len(array) if array.ndim else None for array in tensors.values()}
    return sizes.pop() if len(sizes) == 1 else None


def join_rows(parts: Sequence[Tensors]) -> Tensors:
    return parts[0] if len(parts) == 1 else {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def part_rows(tensors: Tensors, sizes: Sequence[int]) -> list[Tensors]:
    bounds = itertools.pairwise(itertools.accumulate(sizes, initial=0))
    return [{name: array[start:end] for name, array in tensors.items()} for start, end in bounds]


class RowLimits:
    """What an engine's signature and profiles allow on axis 0."""

    def __init__(self, engine: Engine) -> None:
        self._profiles = [{name: (low, high) for name, (low, _, high) in each.items()} for each in engine.profiles]
        if not self._profiles:
            self._profiles.append({})
            for name, info in engine.inputs.items():
                if info.shape:
                    low, high = (tuple(bound if n < 0 else n for n in info.shape) for bound in (0, sys.maxsize))
                    self._profiles[0][name] = low, high

    def ranges(self, inputs: Tensors) -> list[range]:
        """For each profile that takes the other axes of `inputs`: the numbers of rows, above 0, that it takes."""
        found = []
        for profile in self._profiles:
            least, most = 1, sys.maxsize
            for name, (low, high) in profile.items():
                shape = inputs[name].shape
                if not len(low) == len(shape) > 0:
                    break
                if not all(a <= n <= b for a, n, b in zip(low[1:], shape[1:], high[1:], strict=True)):
                    break
                least, most = max(least, low[0]), min(most, high[0])
            else:
                if least <= most:
                    found.append(range(least, most + 1))
        return found
