"""Engines and contexts by binding index. In 8.6 the bindings repeat for each profile, and profile k owns block k."""

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, cast

from .._errors import Error
from ._enums import TensorFormat, TensorLocation
from ._logger import Reporter, logged
from ._ports import Port
from ._types import DataType, Dims, NoDims
from ._version import MAJOR

if TYPE_CHECKING:
    from ._context import IExecutionContext
    from ._engine import ICudaEngine


class EngineBindings(Reporter):
    max_batch_size = 1

    @property
    def _by_name(self) -> "ICudaEngine":
        return cast("ICudaEngine", self)

    def _binding_count(self) -> int:
        return self._by_name.num_io_tensors * (self._by_name.num_optimization_profiles if MAJOR == 8 else 1)

    def _binding_name(self, index: int) -> str:
        profile, name = index // self._by_name.num_io_tensors, self._binding(index).name
        return f"{name} [profile {profile}]" if profile else name

    def _binding_index(self, name: str) -> int:
        names, suffix = self._by_name._names, re.fullmatch(r"(.*) \[profile (\d+)\]", name)
        plain, profile = (suffix[1], int(suffix[2])) if suffix and name not in names else (name, 0)
        index = names.index(plain) + profile * len(names) if plain in names else -1
        return index if index < self._binding_count() else -1

    def _binding(self, binding: int | str) -> Port:
        index = self._binding_index(binding) if isinstance(binding, str) else binding
        if not 0 <= index < self._binding_count():
            raise Error(f"there is no binding {binding!r}; use 0 to {self._binding_count() - 1}, or a tensor's name")
        return self._by_name._port(self._by_name._names[index % self._by_name.num_io_tensors])

    num_bindings = property(_binding_count)
    get_binding_index = _binding_index
    get_binding_name = logged(None)(_binding_name)

    @logged(False)
    def binding_is_input(self, index: int | str) -> bool:
        return self._binding(index).is_input

    @logged(NoDims())
    def get_binding_shape(self, index: int | str) -> Dims:
        return self._by_name.get_tensor_shape(self._binding(index).name)

    @logged(None)
    def get_binding_dtype(self, index: int | str) -> DataType:
        return self._binding(index).data_type()

    @logged(None)
    def get_binding_format(self, index: int) -> TensorFormat:
        return self._by_name.get_tensor_format(self._binding(index).name)

    @logged(None)
    def get_location(self, index: int | str) -> TensorLocation:
        return self._by_name.get_tensor_location(self._binding(index).name)

    @logged(False)
    def is_shape_binding(self, binding: int) -> bool:
        return self._binding(binding).by_value

    def is_execution_binding(self, binding: int) -> bool:
        return not self.is_shape_binding(binding)

    @logged(None)
    def get_profile_shape(self, profile_index: int, binding: int | str) -> list[Dims] | None:
        return self._by_name.get_tensor_profile_shape(self._binding(binding).name, profile_index)

    @logged(None)
    def get_profile_shape_input(self, profile_index: int, binding: int | str) -> list[list[int]]:
        return [list(corner) for corner in self._by_name._corners(self._binding(binding), profile_index)]


class ContextBindings(Reporter):
    engine: "ICudaEngine"

    @property
    def _by_name(self) -> "IExecutionContext":
        return cast("IExecutionContext", self)

    @logged(False)
    def set_binding_shape(self, binding: int, shape: Sequence[int]) -> bool:
        return self._by_name.set_input_shape(self.engine._binding(binding).name, shape)

    @logged(NoDims())
    def get_binding_shape(self, binding: int) -> Dims:
        return self._by_name.get_tensor_shape(self.engine._binding(binding).name)

    @logged(NoDims())
    def get_strides(self, binding: int) -> Dims:
        return self._by_name.get_tensor_strides(self.engine._binding(binding).name)

    @logged(False)
    def set_shape_input(self, binding: int, shape: Sequence[int]) -> bool:
        self._by_name._set_values(self.engine._binding(binding), shape)
        return True

    @logged(None)
    def get_shape(self, binding: int) -> list[int]:
        if (port := self.engine._binding(binding)) not in self._by_name._values:
            raise Error(f"{port.name!r} has no values; give a shape input some with set_shape_input")
        return list(self._by_name._values[port].ravel().tolist())

    @logged(False)
    def execute_v2(self, bindings: Sequence[Any]) -> bool:
        """Runs on CUDA's default stream, after the work that the script has put there."""
        return self._execute_with(bindings, 0, wait=True)

    @logged(False)
    def execute_async_v2(self, bindings: Sequence[Any], stream_handle: int, input_consumed: Any = None) -> bool:
        if input_consumed is not None:
            raise Error("input_consumed is not supported; record the event on the stream after the call")
        return self._execute_with(bindings, int(stream_handle or 0), wait=False)

    # Every network has an explicit batch, for which TensorRT ignores the size too.

    def execute(self, batch_size: int = 1, bindings: Sequence[Any] = ()) -> bool:
        return self.execute_v2(bindings)

    def execute_async(
        self, batch_size: int = 1, bindings: Sequence[Any] = (), stream_handle: int = 0, input_consumed: Any = None
    ) -> bool:
        return self.execute_async_v2(bindings, stream_handle, input_consumed)

    def _execute_with(self, bindings: Sequence[Any], stream: int, *, wait: bool) -> bool:
        context, count = self._by_name, self.engine.num_io_tensors
        first = context._profile * count if MAJOR == 8 else 0
        if len(bindings) < first + count:
            raise Error(f"{len(bindings)} bindings were given; give {first + count}, with an address for each tensor")
        for port, address in zip(self.engine._ports.values(), bindings[first:], strict=False):
            if port not in context._values:
                context._addresses[port] = int(address or 0)
        context._execute(stream, wait=wait)
        return True
