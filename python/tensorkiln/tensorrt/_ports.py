"""An engine's inputs and outputs, as its contexts need them.

TensorRT speaks of the model's shapes whatever the format, and the native engine of packed ones.
"""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass

from .. import _native
from .._arrays import DTYPE_NUMBERS, HOST, Shape, TensorInfo
from .._engine import Engine
from .._errors import Error
from .._formats import INPUT, LAYOUTS, OUTPUT
from ._enums import TensorFormat
from ._types import FROM_NUMPY, DataType


@dataclass(frozen=True, eq=False)
class Port:
    name: str
    index: int  # among the native engine's inputs, or its outputs
    is_input: bool
    info: TensorInfo
    layout: TensorFormat
    by_value: bool  # It is a shape input: it lies in host memory, and its ranges bound its values.
    ranges: list[tuple[Shape, ...]]  # min, opt and max in each profile

    @property
    def is_dynamic(self) -> bool:
        return self.info.shape is None or -1 in self.info.shape

    @property
    def lanes(self) -> int:
        """The channels that the layout keeps together."""
        if self.layout == TensorFormat.DLA_HWC4 and (self.info.shape or ())[self.channel_axis] == 1:
            return 1
        return int(re.sub(r"\D", "", self.layout.name) or 1)

    @property
    def channel_axis(self) -> int:
        return len(self.info.shape or ()) - (4 if "DHW" in self.layout.name else 3)

    def packed(self, engine: Engine, shape: Shape) -> Shape:
        return self._convert(engine, shape, packs=True)

    def unpacked(self, engine: Engine, shape: Shape) -> Shape:
        return self._convert(engine, shape, packs=False)

    def strides(self, packed: Shape) -> list[int]:
        """For the model's axes, counted in vectors of `lanes`."""
        strides = [math.prod(packed[axis + 1 :]) for axis in range(len(packed))]
        if "HWC" in self.layout.name:
            strides.insert(self.channel_axis, strides.pop() * self.lanes)
        return [stride // self.lanes for stride in strides[: len(self.info.shape or packed)]]

    def _convert(self, engine: Engine, shape: Shape, *, packs: bool) -> Shape:
        if self.layout == TensorFormat.LINEAR or self.by_value:
            return shape
        if -1 in shape:
            return self.info.shape or ()
        tensor = DTYPE_NUMBERS[self.info.dtype], shape, 0
        side = INPUT if self.is_input else OUTPUT
        return _native.engine_convert(engine._handle, packs, side, self.index, tensor, 0)[2] or ()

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


def ports_of(engine: Engine) -> Iterator[Port]:
    """The inputs, then the outputs."""
    signature, profiles = engine._signature, engine.profiles
    for listed, formats in (signature.inputs, engine.input_formats), (signature.outputs, engine.output_formats):
        for index, (name, info) in enumerate(listed):
            is_input, layout = listed is signature.inputs, TensorFormat(LAYOUTS.index(formats[name].layout))
            by_value = is_input and _native.engine_input(engine._handle, index)[1][1] == HOST
            port = Port(name, index, is_input, TensorInfo(info.dtype, formats[name].model.shape), layout, by_value, [])
            if is_input:
                port.ranges.extend(tuple(port.unpacked(engine, shape) for shape in each[name]) for each in profiles)
            yield port
