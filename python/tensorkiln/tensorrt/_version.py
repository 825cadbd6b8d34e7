"""Which TensorRT this is taken for. Scripts choose their path by `__version__` or `hasattr`, so both must agree."""

import os
from collections.abc import Callable
from typing import Any, NoReturn, TypeVar

SETTING = "KILN_TENSORRT_VERSION"
_RELEASES = {"8": "8.6.1", "10": "10.16.0", "11": "11.1.0"}
_NAMES = {8: "8.6", 10: "10.16", 11: "11"}


def _release(wanted: str) -> str:
    release = _RELEASES.get(wanted.split(".")[0], "")
    if not f"{release}.".startswith(f"{wanted}."):
        raise ImportError(f"{SETTING} is {wanted!r}; use 8.6, 10.16 or 11")
    return release


VERSION = _release(os.environ.get(SETTING) or "10")
MAJOR = int(VERSION.split(".")[0])

_Class = TypeVar("_Class", bound=type)


class _Absent:
    """Stands in for a member that the presented version lacks. A script that needs it learns how to get it."""

    def __init__(self, name: str, major: int) -> None:
        self._message = f"TensorRT {_NAMES[MAJOR]} has no {name}; set {SETTING}={_NAMES[major]} to have it"

    def __get__(self, *_: Any) -> NoReturn:
        raise AttributeError(self._message)

    __set__ = __get__


def versions(*, only_8: str = "", before_11: str = "", from_10: str = "") -> Callable[[_Class], _Class]:
    """Hides those of a class's members, named between spaces, that the presented version lacks."""

    def hide(cls: _Class) -> _Class:
        for names, majors in ((only_8, [8]), (before_11, [10, 8]), (from_10, [10, 11])):
            for name in names.split():
                assert name in dir(cls), name
                if MAJOR not in majors:
                    setattr(cls, name, _Absent(f"{cls.__name__}.{name}", majors[0]))
        return cls

    return hide
