"""Tests use the package and the command in the build folder: `build`, or the one that KILN_BUILD_DIR names."""

import ctypes
import functools
import os
import subprocess
import sys
from pathlib import Path

import pytest

BUILD_FOLDER = Path(os.environ.get("KILN_BUILD_DIR", Path(__file__).parents[1] / "build")).resolve()
sys.path.insert(0, str(BUILD_FOLDER / "python"))
# Tests neither use the user's cache of kernels nor fill it.
os.environ.setdefault("KILN_CACHE_DIR", "")
# ONNX Runtime would report to its makers from every test process.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
# TensorFlow would choose its kernels by the processor, and its plain ones refuse more.
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")
pytest.register_assert_rewrite("support")


@functools.cache
def has_gpu():
    """Asks the driver rather than TensorKiln, so that a broken CUDA backend fails its tests and does not skip them."""
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    count = ctypes.c_int()
    return driver.cuInit(0) == 0 and driver.cuDeviceGetCount(ctypes.byref(count)) == 0 and count.value > 0


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not has_gpu():
        pytest.skip("needs an NVIDIA GPU")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def target(request):
    return request.param


@pytest.fixture
def on_target(target, monkeypatch):
    """The target of tensorkiln.tensorrt, which has no argument for one."""
    monkeypatch.setenv("KILN_TENSORRT_TARGET", target)
    return target


@pytest.fixture
def on_cpu(monkeypatch):
    monkeypatch.setenv("KILN_TENSORRT_TARGET", "cpu")


@pytest.fixture(scope="session")
def build_folder():
    return BUILD_FOLDER


@pytest.fixture(scope="session")
def kiln():
    """Runs the command, checks its exit status unless `status` is None, and returns the CompletedProcess."""

    def run(*arguments, status=0, timeout=120, **options):
        command = [BUILD_FOLDER / "kiln", *map(str, arguments)]
        done = subprocess.run(command, capture_output=True, errors="replace", timeout=timeout, **options)
        assert status in (None, done.returncode), f"exit status {done.returncode}:\n{done.stderr}"
        return done

    return run
