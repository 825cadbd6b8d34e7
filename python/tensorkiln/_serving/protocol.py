"""Inference requests and replies of the Open Inference (KServe v2) HTTP protocol, with its binary tensor extension."""

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from .._arrays import UNKNOWN, TensorInfo
from .._errors import Error

Tensors = dict[str, NDArray[Any]]
Ports = Mapping[str, TensorInfo]

JSON_LENGTH = "inference-header-content-length"
VERSION = "1"  # of the model: a server has just one
DATATYPES: dict[str, np.dtype[Any]] = {
    "BOOL": np.dtype(np.bool_),
    "BF16": np.dtype(ml_dtypes.bfloat16),
    **{f"FP{bits}": np.dtype(f"float{bits}") for bits in (16, 32, 64)},
    **{f"{kind}{bits}": np.dtype(f"{kind.lower()}{bits}") for kind in ("INT", "UINT") for bits in (8, 16, 32, 64)},
}
_NAMES = {dtype: name for name, dtype in DATATYPES.items()}
_MAX_RANK = 32  # NumPy's
_UNSERVED_PARAMETERS = ("shared_memory_region", "classification")


@dataclass
class Reply:
    status: int
    body: bytes = b""
    headers: dict[str, str] = field(default_factory=dict)


def json_reply(value: object, status: int = 200) -> Reply:
    return Reply(status, json.dumps(value, separators=(",", ":")).encode(), {"content-type": "application/json"})


class Refusal(Exception):
    """Ends a request with an error status."""

    def __init__(self, message: str, status: int = 400) -> None:
        super().__init__(message)
        self.status = status

    def reply(self) -> Reply:
        return json_reply({"error": str(self)}, self.status)


@dataclass(frozen=True)
class Request:
    id: str | None
    inputs: Tensors  # in the model's order
    outputs: dict[str, bool]  # those that are wanted, and whether in binary


def describe_ports(kind: str, ports: Ports) -> list[dict[str, Any]]:
    """Tensor metadata. Fails for a model that the protocol cannot carry."""
    described = []
    for name, info in ports.items():
        if info.dtype not in _NAMES:
            dtype = "of no declared type" if info.dtype == UNKNOWN else info.dtype
            raise Error(
                f"{kind} {name!r} is {dtype}, which the Open Inference protocol cannot carry; "
                f"cast it in the model to one of {', '.join(DATATYPES)}",
                "unsupported",
            )
        shape = [-1] if info.shape is None else list(info.shape)
        described.append({"name": name, "datatype": _NAMES[info.dtype], "shape": shape})
    return described


def read_length(header: str, text: str) -> int:
    if not (text.isascii() and text.isdigit() and len(text) < 20):
        raise Refusal(f"{header} is {_quote(text)}; give a number of bytes")
    return int(text)


def read_request(body: bytes, json_length: str | None, inputs: Ports, outputs: Ports) -> Request:
    """Checks all that the model's signature can decide. `json_length` is the header that says where the JSON ends."""
    end = len(body) if json_length is None else read_length("Inference-Header-Content-Length", json_length)
    if end > len(body):
        raise Refusal(f"Inference-Header-Content-Length is {end}, but the body has only {len(body)} bytes")
    try:
        header = json.loads(body[:end])
    except (ValueError, RecursionError) as error:
        hint = "; if binary tensors follow it, set Inference-Header-Content-Length" if json_length is None else ""
        raise Refusal(f"the request is not valid JSON ({error}){hint}") from None
    if not isinstance(header, dict):
        raise Refusal('the request must be a JSON object with a list of "inputs"')
    if not isinstance(header.get("id", ""), str):
        raise Refusal('the "id" of a request must be a string')

    tensors, rest, last_binary = {}, memoryview(body)[end:], None
    for name, entry in _by_name(header, "input", inputs).items():
        label, dtype = f"input {name!r}", inputs[name].dtype
        shape = _read_shape(label, entry, inputs[name])
        size = _parameters(label, entry).get("binary_data_size")
        if (size is None) == ("data" not in entry):
            raise Refusal(f'{label} must have either "data" or the parameter "binary_data_size"')
        if size is None:
            tensors[name] = _from_json(label, entry["data"], dtype, shape)
        else:
            tensors[name] = _from_binary(label, rest, size, dtype, shape)
            rest, last_binary = rest[size:], label
    if rest:
        raise Refusal(f"{len(rest)} bytes follow {last_binary or 'the JSON'}, and no binary_data_size counts them")
    for name in inputs:
        if name not in tensors:
            raise Refusal(f"input {name!r} is missing; give all of {list(inputs)}")

    binary = _switch("the request", header, "binary_data_output", False)
    wanted = {
        name: _switch(f"output {name!r}", entry, "binary_data", binary)
        for name, entry in _by_name(header, "output", outputs).items()
    }
    return Request(header.get("id"), {name: tensors[name] for name in inputs}, wanted or dict.fromkeys(outputs, binary))


def write_reply(model: str, request: Request, results: Tensors) -> Reply:
    entries, binaries = [], []
    for name, binary in request.outputs.items():
        array = results[name]
        entry: dict[str, Any] = {"name": name, "datatype": _NAMES[array.dtype], "shape": array.shape}
        if binary:
            entry["parameters"] = {"binary_data_size": array.nbytes}
            binaries.append(array.tobytes())
        else:
            entry["data"] = array.ravel().tolist()
        entries.append(entry)
    echo = {} if request.id is None else {"id": request.id}
    reply = json_reply({"model_name": model, "model_version": VERSION, **echo, "outputs": entries})
    if not binaries:
        return reply
    headers = {"content-type": "application/octet-stream", JSON_LENGTH: str(len(reply.body))}
    return Reply(200, b"".join([reply.body, *binaries]), headers)


def _quote(value: object) -> str:
    """Something that the client sent, cut short."""
    text = "a list" if isinstance(value, list) else "an object" if isinstance(value, dict) else repr(value)
    return text if len(text) <= 80 else text[:77] + "..."


def _by_name(header: dict[str, Any], kind: str, ports: Ports) -> dict[str, dict[str, Any]]:
    entries, found = header.get(f"{kind}s", []), {}
    if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
        raise Refusal(f'"{kind}s" must be a list of objects, with names from {list(ports)}')
    for entry in entries:
        name = entry.get("name")
        if not isinstance(name, str) or name not in ports:
            raise Refusal(f"the model has no {kind} named {_quote(name)}; its {kind}s are {list(ports)}")
        if name in found:
            raise Refusal(f"{kind} {name!r} is listed twice")
        found[name] = entry
    return found


def _parameters(label: str, entry: dict[str, Any]) -> dict[str, Any]:
    parameters = entry.get("parameters", {})
    if not isinstance(parameters, dict):
        raise Refusal(f'the "parameters" of {label} must be an object')
    for name in _UNSERVED_PARAMETERS:
        if parameters.get(name):
            raise Refusal(f"{label} asks for {name}, an extension that this server lacks; leave it out")
    return parameters


def _switch(label: str, entry: dict[str, Any], name: str, otherwise: bool) -> bool:
    value = _parameters(label, entry).get(name, otherwise)
    if not isinstance(value, bool):
        raise Refusal(f"the parameter {name} of {label} is {_quote(value)}; give true or false")
    return value


def _read_shape(label: str, entry: dict[str, Any], info: TensorInfo) -> list[int]:
    if entry.get("datatype") != _NAMES[info.dtype]:
        raise Refusal(f"{label} has datatype {_quote(entry.get('datatype'))}; convert it to {_NAMES[info.dtype]}")
    shape = entry.get("shape")
    if not isinstance(shape, list) or len(shape) > _MAX_RANK or not all(type(n) is int and n >= 0 for n in shape):
        raise Refusal(f'{label} needs a "shape": a list of sizes, each 0 or more')
    # An empty tensor sends no bytes, so the limit on those does not bound its other axes.
    if math.prod(max(n, 1) for n in shape) >= 2**48:
        raise Refusal(f"{label} has a shape that is too large for any memory")
    if info.shape is not None and (
        len(shape) != len(info.shape) or any(want not in (-1, n) for want, n in zip(info.shape, shape, strict=True))
    ):
        raise Refusal(f"{label} has shape {shape}, but the model takes {list(info.shape)}, where -1 is any size")
    return shape


def _from_binary(label: str, rest: memoryview, size: object, dtype: np.dtype[Any], shape: list[int]) -> NDArray[Any]:
    needed = math.prod(shape) * dtype.itemsize
    if type(size) is not int or size != needed:
        raise Refusal(f"{label} has binary_data_size {_quote(size)}, but {_NAMES[dtype]} {shape} takes {needed} bytes")
    if needed > len(rest):
        raise Refusal(f"{label} takes {needed} bytes, but the body has only {len(rest)} left")
    raw = np.frombuffer(rest[:needed], np.uint8)
    # Kernels take a bool to be 0 or 1.
    return (raw.astype(dtype) if dtype == np.bool_ else raw.view(dtype)).reshape(shape)


def _from_json(label: str, data: object, dtype: np.dtype[Any], shape: list[int]) -> NDArray[Any]:
    if not isinstance(data, list):
        raise Refusal(f'the "data" of {label} must be a list')
    values = data
    if data and isinstance(data[0], list):
        for size in shape[1:]:
            if not all(type(row) is list and len(row) == size for row in values):
                raise Refusal(f"the data of {label} must be flat, or nested as its shape {shape} is")
            values = [value for row in values for value in row]
    if len(values) != math.prod(shape):
        raise Refusal(f"{label} has {len(values)} values, but its shape {shape} holds {math.prod(shape)}")
    # NumPy would drop fractions, read strings, and take null for NaN.
    kinds = {bool} if dtype.kind == "b" else {int} if dtype.kind in "iu" else {int, float}
    if not kinds.issuperset(map(type, values)):
        stray = next(value for value in values if type(value) not in kinds)
        raise Refusal(f"{label} holds {_quote(stray)}, which is not of type {_NAMES[dtype]}")
    array = _exactly(values, dtype)
    if array is None:
        raise Refusal(f"{label} holds a number outside the range of {_NAMES[dtype]}")
    return array.reshape(shape)


def _exactly(values: list[Any], dtype: np.dtype[Any]) -> NDArray[Any] | None:
    """None if a value would wrap around or become infinite."""
    if dtype.kind in "iu" and values and not np.iinfo(dtype).min <= min(values) <= max(values) <= np.iinfo(dtype).max:
        return None
    if dtype.kind in "biu":
        return np.array(values, dtype)
    try:
        wide = np.array(values, np.float64)
    except OverflowError:
        return None
    with np.errstate(over="ignore"):
        array = wide.astype(dtype)
    return array if np.array_equal(np.isinf(array), np.isinf(wide)) else None
