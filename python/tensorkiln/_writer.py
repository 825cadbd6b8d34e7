"""What the adapters share to translate a host's operators into a network."""

import inspect
import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from ._arrays import DTYPE_NUMBERS
from ._build import build
from ._errors import Error
from ._network import Network, Node

INT64_MAX = 2**63 - 1
# Keywords of `build` that speak of a region's inputs and outputs, which the host's user does not see.
_PER_REGION = {"model", "examples", "input_formats", "normalization", "output_formats", "samples", "shapes"}


def check_options(options: Iterable[str], host: str, also_refused: Iterable[str] = ()) -> None:
    known = set(inspect.signature(build).parameters).difference(_PER_REGION, also_refused)
    if unknown := set(options) - known:
        raise Error(f"there is no option {min(unknown)!r} for {host}; use {', '.join(sorted(known))}")


def require(condition: object, reason: str) -> None:
    """Leaves the node to the host unless the condition holds."""
    if not condition:
        raise Error(reason, "unsupported")


class Writer:
    """Numbers its tensors from 0, so that one graph always gives one network, which the engine cache can find."""

    def __init__(self) -> None:
        self.network = Network(opset=23)
        self._serials = itertools.count()

    def add(self, op_type: str, /, *inputs: str, **attributes: Any) -> str:
        return self.add_many(op_type, 1, *inputs, **attributes)[0]

    def add_many(self, op_type: str, output_count: int, /, *inputs: str, **attributes: Any) -> list[str]:
        outputs = [f"{op_type}#{next(self._serials)}" for _ in range(output_count)]
        self.network.append(Node(op_type, inputs, outputs, attributes))
        return outputs

    def constant(self, value: ArrayLike, dtype: DTypeLike | None = None) -> str:
        return self.network.set_constant(f"constant#{next(self._serials)}", np.asarray(value, dtype))

    def ints(self, values: Iterable[int]) -> str:
        return self.constant([int(value) for value in values], np.int64)

    def output(self, x: str, name: str) -> None:
        """Any tensor may be one, an input or another output too."""
        self.network.mark_output(self.network.add("Identity", x, output=name))

    def cast(self, x: str, dtype: DTypeLike) -> str:
        require(np.dtype(dtype) in DTYPE_NUMBERS, f"TensorKiln lacks the type {np.dtype(dtype)}")
        return self.add("Cast", x, to=DTYPE_NUMBERS[np.dtype(dtype)])

    def relayout(self, x: str, have: str, want: str) -> str:
        """Layouts have a letter for each axis, as in "NHWC"."""
        require(sorted(have) == sorted(want), f"the layout {have} is not an order of {want}")
        return x if have == want else self.add("Transpose", x, perm=[have.index(axis) for axis in want])

    def along(self, vector: str, axis: int, rank: int) -> str:
        """Shapes a vector to broadcast along one axis."""
        return self.add("Reshape", vector, self.ints([-1] + [1] * (rank - 1 - axis % rank)))

    def floor_divide(self, a: str, b: str) -> str:
        """For integers, where Div rounds towards zero."""
        return self.add("Div", self.add("Sub", a, self.add("Mod", a, b)), b)

    def rsqrt(self, x: str) -> str:
        return self.add("Reciprocal", self.add("Sqrt", x))

    def stack(self, parts: Sequence[str], axis: int) -> str:
        return self.add("Concat", *(self.add("Unsqueeze", part, self.ints([axis])) for part in parts), axis=axis)

    def check(self, x: str, dtype: DTypeLike, shape: Sequence[int] | None) -> None:
        """Requires that the tensor lowers, to the type that the host expects. An unknown size is -1."""
        got = self.network.type_of(x)
        fits = shape is None or got.shape is None
        if shape is not None and got.shape is not None and len(shape) == len(got.shape):
            fits = all(a == b or -1 in (a, b) for a, b in zip(got.shape, shape, strict=True))
        require(fits and got.dtype == dtype, f"the host expects {np.dtype(dtype)} {shape}, not {got.dtype} {got.shape}")
