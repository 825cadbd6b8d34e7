"""An engine's inputs and outputs, as its contexts need them."""

from dataclasses import dataclass

from .._arrays import Shape, TensorInfo
from .._errors import Error
from ._types import FROM_NUMPY, DataType


@dataclass(frozen=True, eq=False)
class Port:
    name: str
    index: int  # among the native engine's inputs, or its outputs
    is_input: bool
    info: TensorInfo
    by_value: bool  # It is a shape input: it lies in host memory, and its ranges bound its values.
    ranges: list[tuple[Shape, ...]]  # min, opt and max in each profile

    @property
    def is_dynamic(self) -> bool:
        return self.info.shape is None or -1 in self.info.shape

    def data_type(self) -> DataType:
        if self.info.dtype not in FROM_NUMPY:
            raise Error(f"{self.name!r} is {self.info.dtype}, which TensorRT lacks; build the engine with its Builder")
        return FROM_NUMPY[self.info.dtype]

    def check(self, shape: Shape, profile: int) -> None:
        declared = self.info.shape
        if not self.is_input:
            raise Error(f"{self.name!r} is an output; its shape follows from those of the inputs")
        fits = declared is None or (
            len(shape) == len(declared)
            and all(fixed in (-1, size) for fixed, size in zip(declared, shape, strict=True))
        )
        if not fits or min(shape, default=0) < 0:
            raise Error(f"input {self.name!r} has shape {declared}, and was given {shape}; give a size for each -1")
        if self.ranges and not self.by_value and declared is not None:
            low, _, high = self.ranges[profile]
            if not all(a <= size <= b for a, size, b in zip(low, shape, high, strict=True)):
                raise Error(
                    f"input {self.name!r} was given shape {shape}, and profile {profile} takes {low} to {high}; "
                    "give a shape in that range, or build with a wider one"
                )
