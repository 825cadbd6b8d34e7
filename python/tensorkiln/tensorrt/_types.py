"""Number types, shapes, weights and serialized bytes."""

import math
import mmap
import operator
import os
import tempfile
from collections.abc import Callable, Iterable
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from .._arrays import HOST, Shape, View, host_array
from .._errors import Error
from ._enums import _Enumeration
from ._version import MAJOR


class DataType(_Enumeration):
    FLOAT, HALF, INT8, INT32, BOOL, UINT8, FP8, BF16, INT64, INT4, FP4, E8M0 = range(12)

    @property
    def itemsize(self) -> float:
        return 0.5 if self in (DataType.INT4, DataType.FP4) else NUMPY[self].itemsize


_NAMES = "float32 float16 int8 int32 bool uint8 float8_e4m3fn bfloat16 int64 int4 float4_e2m1fn float8_e8m0fnu"
NUMPY: dict[DataType, np.dtype[Any]] = {
    kind: np.dtype(getattr(ml_dtypes, name, name)) for kind, name in zip(DataType, _NAMES.split(), strict=True)
}
FROM_NUMPY = {dtype: kind for kind, dtype in NUMPY.items()}
INDEX = DataType.INT32 if MAJOR == 8 else DataType.INT64


def nearest_type(dtype: np.dtype[Any]) -> DataType:
    """What a network shows for a type of ONNX. Inputs and outputs are converted to it."""
    if dtype in (np.int64, np.uint32, np.uint64):
        return INDEX
    return FROM_NUMPY.get(dtype, DataType.INT32 if "int" in dtype.name else DataType.FLOAT)


def nptype(trt_type: DataType) -> Any:
    if trt_type not in NUMPY or NUMPY[trt_type].type.__module__ != "numpy":
        raise TypeError(f"NumPy has no type for {trt_type}; use its itemsize, or ml_dtypes")
    return NUMPY[trt_type].type


def volume(iterable: Iterable[int]) -> int:
    return math.prod(iterable)


class Dims(list[int]):
    """A shape. It can be changed like a list, and prints and compares like a tuple."""

    MAX_DIMS = 8

    def __init__(self, shape: Iterable[int] = ()) -> None:
        super().__init__(map(operator.index, shape))

    def __repr__(self) -> str:
        return repr(tuple(map(int, self)))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, list | tuple) and tuple(self) == tuple(other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __getitem__(self, index: Any) -> Any:
        return tuple(self)[index]


class NoDims(Dims):
    """The shape of a tensor that is invalid, or whose rank only a run can tell."""

    def __len__(self) -> int:
        raise ValueError("this shape is not known; see the log, or ask the context after a run")

    def __repr__(self) -> str:
        return "(?)"


def dims_of(shape: Shape | None) -> Dims:
    return NoDims() if shape is None else Dims(shape)


class _FixedDims(Dims):
    _rank = 0

    def __init__(self, *sizes: Any) -> None:
        super().__init__(sizes[0] if len(sizes) == 1 else sizes or [0] * self._rank)
        if len(self) != self._rank:
            raise ValueError(f"{type(self).__name__} was given {len(self)} sizes; give {self._rank}")


class Dims2(_FixedDims):
    _rank = 2


class Dims3(_FixedDims):
    _rank = 3


class Dims4(_FixedDims):
    _rank = 4


class DimsHW(Dims2):
    h = property(lambda self: self[0], lambda self, size: self.__setitem__(0, size))
    w = property(lambda self: self[1], lambda self, size: self.__setitem__(1, size))


class Permutation(Dims):
    pass


class Weights:
    """Weights(array), Weights(type, address, count), or Weights(type) for none. The memory is not copied."""

    def __init__(self, a: Any = DataType.FLOAT, ptr: int = 0, count: int = 0) -> None:
        self._array: NDArray[Any]
        if not isinstance(a, DataType):
            self._array = np.asarray(a)
            if self._array.dtype not in FROM_NUMPY:
                raise TypeError(f"weights cannot be {self._array.dtype}; convert them, as to float32")
        elif a.itemsize < 1:
            packed = host_array(View(ptr, HOST, np.dtype(np.uint8), ((count + 1) // 2,), None))
            self._array = np.stack([packed & 15, packed >> 4], 1).ravel()[:count].view(NUMPY[a])
        else:
            self._array = host_array(View(ptr, HOST, NUMPY[a], (count,), None))

    @property
    def dtype(self) -> DataType:
        return FROM_NUMPY[self._array.dtype]

    @property
    def size(self) -> int:
        return self._array.size

    @property
    def nbytes(self) -> int:
        return math.ceil(self.size * self.dtype.itemsize)

    def __len__(self) -> int:
        return self.size

    def numpy(self) -> NDArray[Any]:
        return self._array.reshape(-1)


def weights_array(weights: Any) -> NDArray[Any]:
    """From Weights, an array or None."""
    return (weights if isinstance(weights, Weights) else Weights() if weights is None else Weights(weights))._array


class IHostMemory(mmap.mmap):
    """Serialized bytes. They lie in a temporary file that has no name, so a large engine takes no memory."""

    dtype = DataType.INT8

    @property
    def nbytes(self) -> int:
        return len(self)

    def __repr__(self) -> str:
        return f"<IHostMemory of {len(self)} bytes>"

    def __exit__(self, *_: object) -> None:
        """As with every object here, `with` ends nothing."""


def host_memory(write: Callable[[str], object]) -> IHostMemory:
    """What `write` puts into the file that it is given."""
    try:
        with tempfile.TemporaryDirectory(prefix="tensorkiln-") as folder:
            write(path := os.path.join(folder, "serialized"))
            with open(path, "rb") as file:
                return IHostMemory(file.fileno(), 0, access=mmap.ACCESS_COPY)
    except OSError as error:
        raise Error(f"cannot use a temporary file ({error}); set TMPDIR to a folder with room", "file_error") from error
