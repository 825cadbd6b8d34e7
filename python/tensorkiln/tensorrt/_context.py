"""Execution contexts. Addresses are the device's, and on the CPU target the host's."""

import json
import math
import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from .. import _native
from .._arrays import DEVICE, DTYPE_NUMBERS, DTYPES, HOST, Shape
from .._errors import Error
from ._bindings import ContextBindings
from ._enums import TensorLocation
from ._inspector import group_name
from ._logger import logged
from ._ports import Port
from ._types import Dims, NoDims, dims_of
from ._version import versions

if TYPE_CHECKING:
    from ._engine import ICudaEngine

_ALIGNMENT = 256
_UNKNOWN_CAPACITY = 1 << 62  # Scripts do not say how large their buffers are.


class IOutputAllocator:
    """A subclass defines reallocate_output(tensor_name, memory, size, alignment), or the same with `_async` and a
    stream, which gives an address."""

    def notify_shape(self, tensor_name: str, shape: Dims) -> None:
        pass


class IDebugListener:
    """A subclass defines process_debug_tensor(addr, location, type, shape, name, stream)."""


class IProfiler:
    """A subclass defines report_layer_time(layer_name, ms)."""


class Profiler(IProfiler):
    def report_layer_time(self, layer_name: str, ms: float) -> None:
        print(f"{layer_name}: {ms:g}ms")


@versions(
    only_8="set_binding_shape get_binding_shape set_shape_input get_shape get_strides execute execute_async "
    "execute_async_v2",
    before_11="all_shape_inputs_specified",
    from_10="set_device_memory update_device_memory_size_for_shapes set_debug_listener get_debug_listener "
    "set_tensor_debug_state get_debug_state set_all_tensors_debug_state",
)
class IExecutionContext(ContextBindings):
    name = ""
    profiler: Any = None
    enqueue_emits_profile = True
    debug_sync = False

    def __init__(self, engine: "ICudaEngine") -> None:
        self.engine, self._logger = engine, engine._logger
        self._inputs = [port for port in engine._ports.values() if port.is_input]
        self._outputs = [port for port in engine._ports.values() if not port.is_input]
        self._shapes = {port: port.info.shape or () for port in self._inputs if not port.is_dynamic}
        self._addresses = dict.fromkeys(engine._ports.values(), 0)
        self._values: dict[Port, NDArray[Any]] = {}  # of shape inputs that were not given by address
        self._allocators: dict[Port, Any] = {}
        self._found: dict[Port, Shape] = {}  # the shapes that depended on the data of the last run
        self._listener: Any = None
        self._unwatched: set[str] = set()
        self._profile, self._stream, self._scratch = 0, 0, (0, 0)
        self._source: object = None  # the native engine that `_handle` is a context of
        self._handle: object = None
        self._told: dict[Port, object] = {}  # what that context has been told

    # ---- Shapes

    @property
    def active_optimization_profile(self) -> int:
        return self._profile

    @active_optimization_profile.setter
    def active_optimization_profile(self, profile_index: int) -> None:
        self.set_optimization_profile_async(profile_index, 0)

    @logged(False)
    def set_optimization_profile_async(self, profile_index: int, stream_handle: int) -> bool:
        self._select_profile(profile_index)
        return True

    @logged(False)
    def set_input_shape(self, name: str, shape: Sequence[int]) -> bool:
        self._set_shape(self.engine._port(name), shape)
        return True

    @logged(NoDims())
    def get_tensor_shape(self, name: str) -> Dims:
        port = self.engine._port(name)
        if port.is_input or not port.is_dynamic or self.infer_shapes():
            return dims_of(self._shapes.get(port, port.info.shape))
        if port in self._found:
            return Dims(self._found[port])
        self._bind()
        shape = _native.context_output(self._handle, port.index)[2]
        return dims_of(shape and port.unpacked(self.engine._engine, shape))

    @logged(NoDims())
    def get_tensor_strides(self, name: str) -> Dims:
        port, shape = self.engine._port(name), tuple(self.get_tensor_shape(name))
        return Dims(port.strides(port.packed(self.engine._engine, shape)))

    def infer_shapes(self) -> list[str]:
        """The inputs that still lack a shape, or as shape inputs their values."""
        return [p.name for p in self._inputs if p not in self._shapes or (p.by_value and not self._addresses[p])]

    @property
    def all_binding_shapes_specified(self) -> bool:
        return len(self._shapes) == len(self._inputs)

    @property
    def all_shape_inputs_specified(self) -> bool:
        return all(self._addresses[port] for port in self._inputs if port.by_value)

    @logged(-1)
    def get_max_output_size(self, name: str) -> int:
        port = self.engine._port(name)
        context = self.engine._at_largest(self._profile) if self.infer_shapes() else self
        context._bind()
        if port.is_input:
            raise Error(f"{name!r} is an input; its size is that of the shape that it is given")
        shape = _native.context_output(context._handle, port.index)[2]
        if shape is None or -1 in shape:
            raise Error(f"the size of {name!r} depends on the data; give it an allocator with set_output_allocator")
        return math.prod(shape) * port.info.dtype.itemsize

    # ---- Memory

    @logged(False)
    def set_tensor_address(self, name: str, memory: int) -> bool:
        self._addresses[self.engine._port(name)] = int(memory or 0)
        return True

    @logged(0)
    def get_tensor_address(self, name: str) -> int:
        return self._addresses[self.engine._port(name)]

    @logged(False)
    def set_output_allocator(self, name: str, output_allocator: Any) -> bool:
        if (port := self.engine._port(name)).is_input:
            raise Error(f"{name!r} is an input; give it an address with set_tensor_address")
        self._allocators[port] = output_allocator
        return True

    @logged(None)
    def get_output_allocator(self, name: str) -> Any:
        return self._allocators.get(self.engine._port(name))

    @logged(None)
    def set_device_memory(self, memory: int, size: int) -> None:
        self._lend(memory, size)

    @logged(None)
    def _lend_enough(self, memory: int) -> None:
        self._lend(memory, self.engine._scratch_bytes(self._profile))

    device_memory = property(fset=_lend_enough)

    @logged(0)
    def update_device_memory_size_for_shapes(self) -> int:
        self._bind()
        return self._scratch_bytes()

    # ---- Running

    @logged(False)
    def execute_async_v3(self, stream_handle: int) -> bool:
        self._execute(int(stream_handle or 0), wait=False)
        return True

    @logged(False)
    def report_to_profiler(self) -> bool:
        """Runs once more, a fused group at a time."""
        if self.profiler is None or self._handle is None:
            raise Error("there is nothing to report; set a profiler, and execute")
        for group in json.loads(_native.context_time_groups(self._handle, 1, 1))["groups"]:
            self.profiler.report_layer_time(group_name(group), group["ms"])
        return True

    def set_debug_listener(self, listener: Any) -> bool:
        self._listener = listener
        return True

    def get_debug_listener(self) -> Any:
        return self._listener

    def set_tensor_debug_state(self, name: str, flag: bool) -> bool:
        (self._unwatched.discard if flag else self._unwatched.add)(name)
        return name in self.engine._watched

    def get_debug_state(self, name: str) -> bool:
        return name in self.engine._watched and name not in self._unwatched

    def set_all_tensors_debug_state(self, flag: bool) -> bool:
        self._unwatched = set() if flag else set(self.engine._watched)
        return True

    # ---- Beneath

    def _native_context(self) -> object:
        """A refit replaces the native engine, and so its contexts."""
        engine = self.engine._engine
        if self._source is not engine:
            self._handle = handle = _native.context_create(engine._handle)
            _native.context_set_stream(handle, self._stream)
            _native.context_set_scratch(handle, *self._scratch)
            _native.context_set_profile(handle, self._profile if engine._profile_count else -1)
            for index in range(len(engine._signature.outputs)):
                _native.context_set_output(handle, index, 0, 0, DEVICE)
            self._source, self._told = engine, {}
        return self._handle

    def _select_profile(self, profile: int) -> None:
        if not 0 <= profile < self.engine.num_optimization_profiles:
            raise Error(f"there is no profile {profile}; use 0 to {self.engine.num_optimization_profiles - 1}")
        if profile != self._profile:
            _native.context_set_profile(self._native_context(), profile)
        self._profile = profile

    def _set_shape(self, port: Port, sizes: Sequence[int]) -> None:
        shape = tuple(map(operator.index, sizes))
        port.check(shape, self._profile)
        if self._shapes.get(port) != shape:
            self._found.clear()
        self._shapes[port] = shape

    def _set_values(self, port: Port, values: Sequence[int]) -> None:
        if not port.by_value:
            raise Error(f"the values of {port.name!r} decide no shape; set its shape and its address")
        array = np.array(values, port.info.dtype)
        self._set_shape(port, () if port.info.shape == () and array.size == 1 else array.shape)
        self._values[port], self._addresses[port] = array, array.ctypes.data

    def _lend(self, address: int, size: int) -> None:
        if (lent := (int(address or 0), size)) != self._scratch:
            _native.context_set_scratch(self._native_context(), *lent)
        self._scratch = lent

    def _scratch_bytes(self) -> int:
        return _native.context_scratch_bytes(self._handle)

    def _set_inputs(self) -> object:
        handle = self._native_context()
        for port in self._inputs:
            if port not in self._shapes:
                raise Error(f"input {port.name!r} has shape {port.info.shape}; give it sizes with set_input_shape")
            if (state := (self._shapes[port], self._addresses[port])) != self._told.get(port):
                memory, shape = HOST if port.by_value else DEVICE, port.packed(self.engine._engine, state[0])
                _native.context_set_input(handle, port.index, DTYPE_NUMBERS[port.info.dtype], memory, shape, state[1])
                self._told[port] = state
        return handle

    def _bind(self) -> None:
        """On the default stream, since the script may have destroyed that of the last run."""
        _native.context_bind(self._on_stream(0))

    def _on_stream(self, stream: int) -> object:
        handle = self._set_inputs()
        if stream != self._stream:
            _native.context_set_stream(handle, stream)
            self._stream = stream
        return handle

    def _allocate(self, port: Port, shape: Shape, dtype: int) -> tuple[int, int]:
        allocator, size = self._allocators[port], math.prod(shape) * DTYPES[dtype].itemsize
        arguments = port.name, self._addresses[port], max(size, 1), _ALIGNMENT
        if hasattr(allocator, "reallocate_output_async"):
            address = allocator.reallocate_output_async(*arguments, self._stream)
        else:
            address = allocator.reallocate_output(*arguments)
        if not address:
            raise Error(f"the allocator gave no memory for the {size} bytes of {port.name!r}; return an address")
        return int(address), size

    def _place_outputs(self, handle: object) -> list[Port]:
        """Returns those whose allocators can be asked only after the run."""
        late = []
        if not all(self._addresses[port] and self._allocators.get(port) is None for port in self._outputs):
            _native.context_bind(handle)
        for port in self._outputs:
            address = self._addresses[port]
            if self._allocators.get(port) is not None:
                dtype, _, shape, _ = _native.context_output(handle, port.index)
                address = 0 if shape is None or -1 in shape else self._allocate(port, shape, dtype)[0]
                late += [] if address else [port]
            elif not address and 0 not in (_native.context_output(handle, port.index)[2] or ()):
                raise Error(f"output {port.name!r} has no memory; call set_tensor_address or set_output_allocator")
            if self._told.get(port) != address:
                _native.context_set_output(handle, port.index, address, _UNKNOWN_CAPACITY, DEVICE)
                self._told[port] = address
        return late

    def _execute(self, stream: int, *, wait: bool) -> None:
        handle = self._on_stream(stream)
        self._found.clear()
        late = self._place_outputs(handle)
        _native.context_enqueue(handle)
        if wait or late or self.debug_sync:
            _native.context_wait(handle)
        for port in self._outputs:
            if port.is_dynamic or port in self._allocators:
                self._deliver(port, port in late)
        for name, port in self.engine._watched.items():
            if self._listener is not None and name not in self._unwatched:
                _, _, shape, address = _native.context_output(handle, port.index)
                place = address, TensorLocation.DEVICE
                self._listener.process_debug_tensor(*place, port.data_type(), dims_of(shape), name, stream)
        if self.profiler is not None and self.enqueue_emits_profile:
            self.report_to_profiler()

    def _deliver(self, port: Port, copy: bool) -> None:
        dtype, _, found, source = _native.context_output(self._handle, port.index)
        shape = port.unpacked(self.engine._engine, found or ())
        if not any(each.by_value for each in self._inputs):  # Their values may change behind our back.
            self._found[port] = shape
        if copy:
            address, size = self._allocate(port, found or (), dtype)
            if size:
                _native.buffer_copy(self.engine._engine._handle, address, DEVICE, source, DEVICE, size)
        if self._allocators.get(port) is not None:
            self._allocators[port].notify_shape(port.name, Dims(shape))
