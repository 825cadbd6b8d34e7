"""The forms that an ONNX model may be given in."""

import os
from typing import Protocol

from ._errors import Error

Path = str | os.PathLike[str]


class ModelProto(Protocol):
    def SerializeToString(self) -> bytes: ...


def model_arguments(model: Path | bytes | ModelProto, data_folder: Path | None) -> tuple[bool, list[bytes]]:
    """Whether the model is a file; and its path, or else its contents and perhaps the folder of its external data."""
    if isinstance(model, str | os.PathLike):
        if data_folder is not None:
            raise Error("data_folder is for a model in memory; a file's external data is looked for beside it")
        return True, [os.fsencode(model)]
    if isinstance(model, bytes | bytearray | memoryview):
        content = bytes(model)
    elif hasattr(model, "SerializeToString"):
        content = model.SerializeToString()
    else:
        raise Error(f"model is a {type(model).__name__}; give the path of an ONNX file, its bytes or a ModelProto")
    return False, [content] if data_folder is None else [content, os.fsencode(data_folder)]
