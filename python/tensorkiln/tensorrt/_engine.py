"""The runtime, and engines."""

import functools
import json
from typing import Any

from .._arrays import Shape
from .._build import load
from .._engine import Engine, SavedWeights
from .._errors import Error
from . import _enums as e
from . import _platform
from ._bindings import EngineBindings
from ._boundary import DEBUG_SUFFIX
from ._context import IExecutionContext
from ._inspector import EngineInspector
from ._logger import ILogger, Reporter, logged, native_log
from ._ports import Port, ports_of
from ._types import DataType, Dims, IHostMemory, NoDims, dims_of, host_memory
from ._version import versions


class IStreamReader:
    """A subclass defines read(size), which gives bytes."""


class IStreamWriter:
    """A subclass defines write(data), which gives the number of bytes written."""


@versions(
    only_8="num_bindings max_batch_size get_binding_name get_binding_index binding_is_input get_binding_shape "
    "get_binding_dtype get_binding_format get_location is_shape_binding is_execution_binding get_profile_shape "
    "get_profile_shape_input",
    before_11="device_memory_size create_execution_context_without_device_memory has_implicit_batch_dimension",
    from_10="device_memory_size_v2 get_device_memory_size_for_profile get_device_memory_size_for_profile_v2 "
    "get_tensor_profile_values is_debug_tensor",
)
class ICudaEngine(EngineBindings):
    name = "Unnamed Network 0"
    refittable = True
    has_implicit_batch_dimension = False
    profiling_verbosity = e.ProfilingVerbosity.DETAILED
    engine_capability = e.EngineCapability.STANDARD
    hardware_compatibility_level = e.HardwareCompatibilityLevel.NONE
    num_aux_streams = streamable_weights_size = tactic_sources = 0

    def __init__(self, engine: Engine, logger: ILogger, saved: SavedWeights = "exact") -> None:
        self._engine, self._logger, self._saved = engine, logger, saved
        self._ports: dict[str, Port] = {}
        self._watched: dict[str, Port] = {}  # for a debug listener
        for port in ports_of(engine):
            ports = self._watched if port.name.endswith(DEBUG_SUFFIX) else self._ports
            ports.setdefault(port.name.removesuffix(DEBUG_SUFFIX), port)
        self._names = list(self._ports)

    def __bool__(self) -> bool:
        return True

    def __len__(self) -> int:
        return self._binding_count()

    def __getitem__(self, key: int | str) -> int | str:
        """A binding's name from its index, or its index from its name."""
        return self._binding_index(key) if isinstance(key, str) else self._binding_name(range(len(self))[key])

    @property
    def num_io_tensors(self) -> int:
        return len(self._names)

    @property
    def num_optimization_profiles(self) -> int:
        return max(self._engine._profile_count, 1)

    @property
    def num_layers(self) -> int:
        return len(self._description["groups"])

    @logged(None)
    def get_tensor_name(self, index: int) -> str:
        if not 0 <= index < len(self._names):
            raise Error(f"there is no tensor {index}; use 0 to {len(self._names) - 1}")
        return self._names[index]

    def get_tensor_mode(self, name: str) -> e.TensorIOMode:
        if name not in self._ports:
            return e.TensorIOMode.NONE
        return e.TensorIOMode.INPUT if self._ports[name].is_input else e.TensorIOMode.OUTPUT

    @logged(NoDims())
    def get_tensor_shape(self, name: str) -> Dims:
        return dims_of(self._port(name).info.shape)

    @logged(None)
    def get_tensor_dtype(self, name: str) -> DataType:
        return self._port(name).data_type()

    @logged(e.TensorLocation.DEVICE)
    def get_tensor_location(self, name: str) -> e.TensorLocation:
        return e.TensorLocation.HOST if self._port(name).by_value else e.TensorLocation.DEVICE

    @logged(False)
    def is_shape_inference_io(self, name: str) -> bool:
        return self._port(name).by_value

    def is_debug_tensor(self, name: str) -> bool:
        return name in self._watched

    def get_tensor_format(self, name: str, profile_index: int = 0) -> e.TensorFormat:
        return self._port(name).layout

    def get_tensor_format_desc(self, name: str, profile_index: int = 0) -> str:
        port = self._port(name)
        return f"{port.data_type().name} in format k{port.layout.name}"

    def get_tensor_vectorized_dim(self, name: str, profile_index: int = 0) -> int:
        port = self._port(name)
        return port.channel_axis if port.lanes > 1 else -1

    def get_tensor_components_per_element(self, name: str, profile_index: int = 0) -> int:
        return self._port(name).lanes

    def get_tensor_bytes_per_component(self, name: str, profile_index: int = 0) -> int:
        return self._port(name).info.dtype.itemsize

    @logged(None)
    def get_tensor_profile_shape(self, name: str, profile_index: int) -> list[Dims]:
        port = self._port(name)
        corners = self._corners(port, profile_index)
        return [dims_of(port.info.shape if port.by_value else corner) for corner in corners]

    @logged(None)
    def get_tensor_profile_values(self, profile_index: int, name: str) -> list[list[int]]:
        return [list(corner) for corner in self._corners(self._port(name), profile_index)]

    @property
    def device_memory_size_v2(self) -> int:
        return max(map(self._scratch_bytes, range(self.num_optimization_profiles)))

    device_memory_size = device_memory_size_v2

    def get_device_memory_size_for_profile(self, profile_index: int) -> int:
        return self._scratch_bytes(profile_index)

    get_device_memory_size_for_profile_v2 = get_device_memory_size_for_profile

    @logged(None)
    def create_execution_context(
        self, strategy: e.ExecutionContextAllocationStrategy | None = None
    ) -> IExecutionContext:
        """Under every strategy, a context that is lent no memory takes its own."""
        return IExecutionContext(self)

    create_execution_context_without_device_memory = create_execution_context

    def create_engine_inspector(self) -> EngineInspector:
        return EngineInspector(self)

    @logged(None)
    def serialize(self) -> IHostMemory:
        return self._serialize()

    def _serialize(self) -> IHostMemory:
        return host_memory(lambda path: self._engine.save(path, weights=self._saved))

    @functools.cached_property
    def _description(self) -> Any:
        return json.loads(self._engine.describe("json"))

    def _port(self, name: str) -> Port:
        if name not in self._ports:
            raise Error(f"the engine has no tensor {name!r}; its tensors are {self._names}")
        return self._ports[name]

    def _corners(self, port: Port, profile: int) -> tuple[Shape, ...]:
        """An engine without profiles accepts every valid shape, and shows its default one."""
        if not port.is_input or not 0 <= profile < self.num_optimization_profiles:
            raise Error(f"{port.name!r} has no range in profile {profile}; name an input, and one of the profiles")
        return (
            port.ranges[profile]
            if port.ranges
            else (port.unpacked(self._engine, self._engine._corner(0, port.index, 1)),) * 3
        )

    def _at_largest(self, profile: int) -> IExecutionContext:
        context = IExecutionContext(self)
        context._select_profile(profile)
        for port in self._ports.values():
            if port.is_input:
                (context._set_values if port.by_value else context._set_shape)(port, self._corners(port, profile)[2])
        context._bind()
        return context

    @logged(0)
    def _scratch_bytes(self, profile: int) -> int:
        return self._at_largest(profile)._scratch_bytes()


class Runtime(Reporter):
    DLA_core = -1
    max_threads = 1
    engine_host_code_allowed = False  # Engines hold no code for the host.

    def __init__(self, logger: ILogger) -> None:
        self.logger = self._logger = logger

    @logged(None)
    def deserialize_cuda_engine(self, serialized_engine: Any) -> ICudaEngine:
        content = serialized_engine
        if isinstance(content, IStreamReader):
            content = bytearray()
            while piece := serialized_engine.read(1 << 26):
                content += piece
        log = native_log(self._logger)
        return ICudaEngine(
            load(memoryview(content), target=_platform.target(), device=_platform.device(), log=log), self._logger
        )
