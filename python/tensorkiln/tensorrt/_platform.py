"""Where engines run. A script's addresses are bare integers, so this must be settled, and never fall back."""

import ctypes
import functools
import os
from typing import Literal

from .._errors import Error

SETTING, LEVEL_SETTING = "KILN_TENSORRT_TARGET", "KILN_TENSORRT_LEVEL"


@functools.cache
def _driver() -> ctypes.CDLL | None:
    """None unless there is a GPU."""
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return None
    count = ctypes.c_int()
    answers = driver.cuInit(0) == 0 and driver.cuDeviceGetCount(ctypes.byref(count)) == 0
    return driver if answers and count.value else None


def target() -> Literal["cpu", "cuda"]:
    wanted = os.environ.get(SETTING) or ("cuda" if _driver() else "cpu")
    if wanted not in ("cpu", "cuda"):
        raise Error(f"{SETTING} is {wanted!r}; use cpu or cuda")
    return "cpu" if wanted == "cpu" else "cuda"


def device() -> int:
    """The GPU that this thread has made current, as with cudaSetDevice."""
    driver, ordinal = _driver() if target() == "cuda" else None, ctypes.c_int()
    return ordinal.value if driver and driver.cuCtxGetDevice(ctypes.byref(ordinal)) == 0 else 0


def default_level() -> int:
    """For tools that have no way to set the builder's optimization level."""
    level = os.environ.get(LEVEL_SETTING) or "3"
    if level not in list("012345"):
        raise Error(f"{LEVEL_SETTING} is {level!r}; use 0 to 5")
    return int(level)


def memory_bytes() -> int:
    driver, size = _driver() if target() == "cuda" else None, ctypes.c_size_t()
    if driver and driver.cuDeviceTotalMem_v2(ctypes.byref(size), device()) == 0:
        return size.value
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
