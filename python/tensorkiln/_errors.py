"""The exception, and checks of arguments that raise it."""

from typing import Any, Literal, get_args

# In the order of kiln_code, from 1.
Code = Literal[
    "invalid_argument",
    "invalid_model",
    "unsupported",
    "file_error",
    "out_of_memory",
    "device_error",
    "cancelled",
    "internal_error",
]


class Error(RuntimeError):
    """Any failure in TensorKiln. The message says what to do about it, and `code` says of which kind it is."""

    __module__ = "tensorkiln"

    def __init__(self, message: str, code: Code = "invalid_argument") -> None:
        super().__init__(message)
        self.code = code


def from_status(code: int, message: str) -> Error:
    """Called by the extension."""
    return Error(message, get_args(Code)[code - 1])


def choice(argument: str, value: str, choices: Any) -> int:
    """The place of `value` in the Literal type `choices`, which lists a C enumeration in order."""
    names = get_args(choices)
    if value not in names:
        raise Error(f"{argument}={value!r} is unknown; use one of {', '.join(map(repr, names))}")
    return names.index(value)
