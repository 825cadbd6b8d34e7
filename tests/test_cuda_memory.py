"""Running out of a real GPU's memory. tests/c/test_driver.c does the same to a mock."""

import contextlib
import ctypes
import math

import numpy as np
import pytest

import tensorkiln
from support import FP32_TOLERANCE, Random, assert_close, parse

pytestmark = pytest.mark.gpu

# The product is stored, so a run needs 4 N² bytes, although its inputs and its output are small.
MODEL = parse(
    17,
    """(float[N,8] a, float[8,N] b) => (float[N] y) {
        product = MatMul(a, b)
        y = ReduceMax<axes=[1], keepdims=0>(product)
    }""",
)


class Card:
    """Takes memory with plain allocations, as another library in the process would."""

    def __init__(self):
        self.driver, context = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
        assert self.driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == 0
        self.context = context

    def call(self, function, *arguments):
        assert self.driver.cuCtxPushCurrent_v2(self.context) == 0
        result = getattr(self.driver, function)(*arguments)
        self.driver.cuCtxPopCurrent_v2(ctypes.byref(ctypes.c_void_p()))
        assert result == 0, function

    def free_bytes(self):
        free = ctypes.c_size_t()
        self.call("cuMemGetInfo_v2", ctypes.byref(free), ctypes.byref(ctypes.c_size_t()))
        return free.value

    @contextlib.contextmanager
    def filled(self, but_for_bytes):
        with contextlib.ExitStack() as held:
            while (excess := self.free_bytes() - but_for_bytes) > 0:
                address = ctypes.c_void_p()
                self.call("cuMemAlloc_v2", ctypes.byref(address), ctypes.c_size_t(min(excess + 2**21, 2**30)))
                held.callback(self.call, "cuMemFree_v2", address)
            yield


def check(context, count):
    a, b = Random(0).floats(count, 8), Random(1).floats(8, count)
    y = context.run({"a": a, "b": b})["y"]
    rows = np.linspace(0, count - 1, 50).astype(int)
    assert_close(y[rows], (a[rows] @ b).max(axis=1), FP32_TOLERANCE)


def test_a_full_gpu_says_so_serves_smaller_shapes_and_recovers():
    engine = tensorkiln.build(MODEL, target="cuda", optimization_level=0)
    context, card = engine.context(), Card()
    check(context, 100)
    needed_bytes = min(7 << 30, card.free_bytes() // 3)
    large = math.isqrt(needed_bytes // 4)
    with card.filled(but_for_bytes=needed_bytes // 2):  # which leaves room for tests in other processes
        for _ in range(2):
            with pytest.raises(tensorkiln.Error, match=r"the GPU is out of memory: .* are free; free some") as caught:
                check(context, large)
            assert caught.value.code == "out_of_memory"
            check(context, 100)
        check(engine.context(), 300)
    check(context, large)
