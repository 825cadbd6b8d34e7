"""Arrays on both sides of an engine: NumPy, DLPack and the CUDA array interface."""

import math
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np
from numpy.typing import DTypeLike, NDArray

from . import _native
from ._errors import Error

Shape = tuple[int, ...]
HOST, DEVICE = 0, 1  # kiln_memory

DTYPES: dict[int, np.dtype[Any]] = {
    number: np.dtype(getattr(ml_dtypes, name, name)) for number in range(64) if (name := _native.dtype_name(number))
}
UNKNOWN = np.dtype(np.void)
DTYPE_NUMBERS = {dtype: number for number, dtype in DTYPES.items()}

_DLPACK_CPU, _DLPACK_CUDA, _DLPACK_PINNED, _DLPACK_MANAGED = 1, 2, 3, 13
_DLPACK_LEGACY_STREAM = 1  # CUDA's stream 0, in DLPack and in the CUDA array interface
_DLPACK_CODES = {
    **dict.fromkeys(["int8", "int16", "int32", "int64"], 0),
    **dict.fromkeys(["uint8", "uint16", "uint32", "uint64"], 1),
    **dict.fromkeys(["float16", "float32", "float64"], 2),
    "bfloat16": 4,
    "bool": 6,
    "float8_e4m3fn": 10,
    "float8_e4m3fnuz": 11,
    "float8_e5m2": 12,
    "float8_e5m2fnuz": 13,
    "float8_e8m0fnu": 14,
}
_TO_DLPACK = {t: (_DLPACK_CODES[t.name], 8 * t.itemsize, 1) for t in DTYPES.values() if t.name in _DLPACK_CODES}
_FROM_DLPACK = {triple: dtype for dtype, triple in _TO_DLPACK.items()}


@dataclass(frozen=True)
class TensorInfo:
    """The type of an input or output. An axis that is not known is -1; `shape` is None if the rank is not.

    `dtype` is `numpy.void` if the model does not declare it and only a run can tell.
    """

    dtype: np.dtype[Any]
    shape: Shape | None


class View(NamedTuple):
    """A dense row-major array, which is valid while `owner` lives."""

    address: int
    memory: int
    dtype: np.dtype[Any]
    shape: Shape
    owner: object

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


def host_view(array: NDArray[Any]) -> View:
    return View(array.ctypes.data, HOST, array.dtype, array.shape, array)


def host_array(view: View, strides: Shape | None = None) -> NDArray[Any]:
    """The memory of a host view as a NumPy array, which does not keep it alive. Strides are in bytes."""
    if not view.nbytes:
        return np.empty(view.shape, view.dtype)
    interface = {
        "version": 3,
        "data": (view.address, True),
        "typestr": f"|V{view.dtype.itemsize}",
        "shape": view.shape,
        "strides": strides,
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface)).view(view.dtype)


@dataclass(frozen=True)
class Device:
    """Where an engine runs."""

    engine: object
    gpu: int | None  # None on the CPU target

    def empty(self, dtype: np.dtype[Any], shape: Shape, memory: int) -> tuple[Any, View]:
        """A new array, as the caller gets it and as the engine does."""
        if memory == HOST:
            array = np.empty(shape, dtype)
            return array, host_view(array)
        buffer, address = _native.buffer_create(self.engine, max(1, math.prod(shape) * dtype.itemsize))
        view = View(address, DEVICE, dtype, shape, buffer)
        return DeviceArray(self, view), view

    def copy(self, source: View, memory: int) -> Any:
        array, view = self.empty(source.dtype, source.shape, memory)
        if view.nbytes:
            _native.buffer_copy(self.engine, view.address, memory, source.address, source.memory, view.nbytes)
        return array

    def wait_for(self, stream: int) -> None:
        context = _native.context_create(self.engine)
        _native.context_set_stream(context, stream)
        _native.context_wait(context)


class DeviceArray:
    """An output in GPU memory. `torch.from_dlpack` and `cupy.asarray` share it; `numpy.asarray` copies it."""

    def __init__(self, device: Device, view: View) -> None:
        self._device, self._view = device, view

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._view.dtype

    @property
    def shape(self) -> Shape:
        return self._view.shape

    def __repr__(self) -> str:
        return f"DeviceArray(shape={self.shape}, dtype={self.dtype}, device={self._device.gpu})"

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise ValueError("a DeviceArray cannot reach the host without a copy")
        return np.asarray(self._device.copy(self._view, HOST), dtype)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        address = self._view.address if self._view.nbytes else 0
        return {"version": 3, "data": (address, False), "typestr": self.dtype.str, "shape": self.shape, "strides": None}

    def __dlpack_device__(self) -> tuple[int, int]:
        return _DLPACK_CUDA, self._device.gpu or 0

    def __dlpack__(
        self,
        *,
        stream: int | None = None,  # needs no wait: an array is handed out only once its run is complete
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> object:
        device = self.__dlpack_device__()
        if dl_device is not None and tuple(dl_device) != device:
            raise BufferError("a DeviceArray is shared only on its own GPU; numpy.asarray copies it to the host")
        if self.dtype not in _TO_DLPACK:
            raise BufferError(f"{self.dtype} cannot be shared through DLPack; numpy.asarray copies it to the host")
        view = self._device.copy(self._view, DEVICE)._view if copy else self._view
        versioned = max_version is not None and max_version[0] >= 1
        return _native.dlpack_create(view.owner, view.address, device[1], _TO_DLPACK[view.dtype], view.shape, versioned)


def _is_dense(view: View, strides: Shape | None) -> bool:
    if strides is None or 0 in view.shape:
        return True
    step = view.dtype.itemsize
    for size, stride in zip(reversed(view.shape), reversed(strides), strict=True):
        if size > 1 and stride != step:
            return False
        step *= size
    return True


class _Found(NamedTuple):
    """An array as its owner laid it out. Strides are in bytes."""

    view: View
    strides: Shape | None
    read_only: bool


@dataclass(frozen=True)
class Importer:
    """Makes views of the caller's arrays for work on one stream."""

    device: Device
    stream: int

    def view(self, value: Any, label: str, dtype: np.dtype[Any], *, writable: bool) -> View:
        """Copies only an input on the host that is not dense. `dtype` is for lists and Python numbers."""
        view, strides, read_only = self._find(value, label, dtype, writable)
        if view.dtype not in DTYPE_NUMBERS:
            raise Error(f"{label} is {view.dtype}, but the model has {dtype} there; convert it")
        if writable and read_only:
            raise Error(f"{label} is read-only; give an array that can be written")
        if _is_dense(view, strides) and view.address % view.dtype.itemsize == 0:
            return view
        if writable or view.memory == DEVICE:
            raise Error(f"{label} is not contiguous and aligned in row-major order; give a contiguous array")
        return host_view(host_array(view, strides).copy())

    def _find(self, value: Any, label: str, dtype: np.dtype[Any], writable: bool) -> _Found:
        if isinstance(value, np.ndarray):
            return _Found(
                host_view(value), None if value.flags.c_contiguous else value.strides, not value.flags.writeable
            )
        if isinstance(value, DeviceArray):
            self._check_gpu(label, value._device.gpu)
            return _Found(value._view, None, False)
        if hasattr(value, "__dlpack__"):
            return self._find_dlpack(value, label)
        if hasattr(value, "__cuda_array_interface__"):
            return self._find_cuda_array(value, label)
        if writable:
            raise Error(f"{label} is a {type(value).__name__}; give a NumPy, DLPack or CUDA array")
        return self._find(_from_python(value, label, dtype), label, dtype, writable)

    def _check_gpu(self, label: str, gpu: int | None) -> None:
        if self.device.gpu is None:
            raise Error(f"{label} is on a GPU, but the engine runs on the CPU; move it, or use target='cuda'")
        if gpu != self.device.gpu:
            raise Error(f"{label} is on GPU {gpu}, and the engine on {self.device.gpu}; move it, or use device={gpu}")

    def _find_dlpack(self, value: Any, label: str) -> _Found:
        kind, ordinal = value.__dlpack_device__()
        memory = HOST if kind in (_DLPACK_CPU, _DLPACK_PINNED) else DEVICE
        if memory == DEVICE:
            if kind not in (_DLPACK_CUDA, _DLPACK_MANAGED):
                raise Error(f"{label} is neither on the host nor on a CUDA device; move it to one")
            self._check_gpu(label, ordinal)
        stream = (self.stream or _DLPACK_LEGACY_STREAM) if memory == DEVICE else None
        try:
            capsule = value.__dlpack__(stream=stream, max_version=(1, 1))
        except TypeError:  # a producer from before DLPack 1.0
            capsule = value.__dlpack__(stream=stream)
        address, triple, shape, strides, read_only = _native.dlpack_read(capsule)
        if triple not in _FROM_DLPACK:
            raise Error(f"{label} has a type that TensorKiln lacks (DLPack code, bits and lanes {triple}); convert it")
        dtype = _FROM_DLPACK[triple]
        strides = strides and tuple(stride * dtype.itemsize for stride in strides)
        return _Found(View(address, memory, dtype, shape, capsule), strides, read_only)

    def _find_cuda_array(self, value: Any, label: str) -> _Found:
        self._check_gpu(label, self.device.gpu)  # this protocol does not say which GPU
        interface = value.__cuda_array_interface__
        if interface.get("mask") is not None:
            raise Error(f"{label} is a masked array; fill it first")
        if interface.get("stream") not in (None, self.stream or _DLPACK_LEGACY_STREAM):
            self.device.wait_for(interface["stream"])
        address, read_only = interface["data"]
        view = View(address, DEVICE, np.dtype(interface["typestr"]), tuple(interface["shape"]), value)
        return _Found(view, interface.get("strides"), read_only)


def _from_python(value: Any, label: str, dtype: np.dtype[Any]) -> NDArray[Any]:
    """Lists and Python numbers take the model's type, unless that would change an integer or drop a fraction."""
    try:
        natural = np.asarray(value)
        if hasattr(value, "__array__"):
            return natural
        if natural.dtype.kind in "biuf":
            converted = natural.astype(dtype)
            if "float" in dtype.name or np.array_equal(converted, natural):
                return converted
    except ValueError:  # ragged lists
        pass
    raise Error(f"{label} is a {type(value).__name__} that cannot be read as {dtype}; give an array of that type")
