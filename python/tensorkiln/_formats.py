"""IO formats: inputs and outputs in other types and layouts than the model's."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _native
from ._arrays import DTYPE_NUMBERS, DTYPES, HOST, UNKNOWN, Importer, TensorInfo
from ._context import Arrays, Signature, check_names
from ._errors import Error

Formats = str | Sequence[str] | Mapping[str, str]
INPUT, OUTPUT = 0, 1  # kiln_io_side

LAYOUTS = [name for number in range(64) if (name := _native.io_layout_name(number))]
# By trtexec's names, each kiln_dtype that a format or a layer rule may have.
TYPES = {"fp32": 1, "fp16": 10, "bf16": 16, "int8": 3, "fp8": 17, "uint8": 2, "int32": 6, "int64": 7, "bool": 9}


@dataclass(frozen=True)
class IOFormat:
    """How an engine takes an input or gives an output. `scale` is the value of one step of int8 or FP8."""

    layout: str
    scale: float | None
    model: TensorInfo


@dataclass(frozen=True)
class Normalization:
    """A uint8 input reaches the model as (pixel * scale - mean) / std. Give one number, or one for each channel."""

    mean: float | Sequence[float] = 0.0
    std: float | Sequence[float] = 1.0
    scale: float = 1 / 255


def set_formats(options: object, side: int, keyword: str, formats: Formats | None) -> None:
    if isinstance(formats, Mapping):
        named: list[tuple[str | None, str]] = list(formats.items())
    else:
        named = [(None, each) for each in ([formats] if isinstance(formats, str) else formats or ())]
    for name, text in named:
        dtype, _, layout = str(text).rpartition(":")
        if (dtype and dtype not in TYPES) or layout not in LAYOUTS:
            raise Error(f"{keyword} has {text!r}; write 'TYPE:LAYOUT', with one of {list(TYPES)} and one of {LAYOUTS}")
        _native.options_set_io_format(options, side, name, TYPES.get(dtype, 0), LAYOUTS.index(layout))


def set_normalization(options: object, given: Normalization | Mapping[str, Normalization] | None) -> None:
    for name, each in (given if isinstance(given, Mapping) else {"*": given} if given else {}).items():
        try:
            mean, std = np.broadcast_arrays(np.array(each.mean, float).ravel(), np.array(each.std, float).ravel())
        except (AttributeError, TypeError, ValueError):
            raise Error(f"normalization has {each!r}; give a Normalization whose mean and std are as long") from None
        with np.errstate(all="ignore"):  # The library refuses what is not finite.
            scale, offset = (each.scale / std).astype(np.float32), (-mean / std).astype(np.float32)
        _native.options_set_normalization(options, name, len(scale), scale.ctypes.data, offset.ctypes.data)


def _ports(signature: Signature, side: int) -> list[tuple[str, TensorInfo]]:
    return signature.inputs if side == INPUT else signature.outputs


def formats_of(signature: Signature, side: int) -> dict[str, IOFormat]:
    formats = {}
    for index, (name, _) in enumerate(_ports(signature, side)):
        layout, scale, (dtype, _, shape, _) = _native.engine_io_format(signature.device.engine, side, index)
        formats[name] = IOFormat(LAYOUTS[layout], scale or None, TensorInfo(DTYPES.get(dtype, UNKNOWN), shape))
    return formats


def convert(signature: Signature, side: int, arrays: Arrays, *, packs: bool) -> dict[str, NDArray[Any]]:
    kind, ports, device = ("input", "output")[side], _ports(signature, side), signature.device
    check_names(kind, arrays, ports)
    formats, names, results = formats_of(signature, side), [name for name, _ in ports], {}
    for name, array in arrays.items():
        index = names.index(name)
        dtype = formats[name].model.dtype if packs else ports[index][1].dtype
        view = Importer(device, 0).view(array, f"{kind} {name!r}", dtype, writable=False)
        if view.memory != HOST:
            raise Error(f"{kind} {name!r} is on the GPU; packing and unpacking need it in host memory")
        tensor = (DTYPE_NUMBERS[view.dtype], view.shape, view.address)
        number, _, shape, _ = _native.engine_convert(device.engine, packs, side, index, tensor, 0)
        results[name], place = device.empty(DTYPES[number], shape or (), HOST)
        _native.engine_convert(device.engine, packs, side, index, tensor, place.address)
    return results
