#!/usr/bin/env python3
"""Run one engine 100,000 times over 1,000 shapes, and fail if the memory of the host or of the GPU grows.

The first tenth of the runs meets every shape, and growth counts from there. Each shape must give the same bits whenever
it comes again. The GPU's memory is measured for the whole card, so nothing else may use it meanwhile.
"""

import argparse
import ctypes
import itertools
import mmap
import sys
import time
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

import tensorkiln

SHAPES = list(itertools.product(range(1, 11), range(1, 101)))
RUNS_PER_VISIT = 4
WIDTH = 64
MOST_GROWTH_MIB = 2  # the unit in which the driver takes memory

MODEL = """<ir_version: 9, opset_import: ["" : 20]> main (float[N,64,S] x) => (float[N,S,64] y) {
    convolved = Conv<pads=[1,1]>(x, filters)
    activated = Relu(convolved)
    tokens = Transpose<perm=[0,2,1]>(activated)
    queries = MatMul(tokens, matrix)
    scores = MatMul(queries, activated)
    shares = Softmax(scores)
    mixed = MatMul(shares, tokens)
    y = LayerNormalization(mixed, gain)
}"""


def make_model(random: np.random.Generator) -> onnx.ModelProto:
    model = onnx.parser.parse_model(MODEL)
    for name, shape in {"filters": (WIDTH, WIDTH, 3), "matrix": (WIDTH, WIDTH), "gain": (WIDTH,)}.items():
        model.graph.initializer.append(numpy_helper.from_array(random.standard_normal(shape, np.float32) / 16, name))
    return model


def resident_mebibytes() -> float:
    return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE / 2**20


def gpu_meter() -> Callable[[], float]:
    """Asks the driver, which also counts what its graphs and modules take."""
    driver, context = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
    driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0)

    def used_mebibytes() -> float:
        free, total = ctypes.c_size_t(), ctypes.c_size_t()
        if driver.cuCtxPushCurrent_v2(context) or driver.cuMemGetInfo_v2(ctypes.byref(free), ctypes.byref(total)):
            sys.exit("The driver does not say how much memory is free")
        driver.cuCtxPopCurrent_v2(ctypes.byref(context))
        return (total.value - free.value) / 2**20

    return used_mebibytes


def visits(random: np.random.Generator) -> Iterator[int]:
    while True:
        for number in random.permutation(len(SHAPES)):
            yield from [int(number)] * RUNS_PER_VISIT


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("target", choices=["cpu", "cuda"])
    parser.add_argument("--precision", default="fp32", choices=["fp32", "fp16", "bf16"])
    given = parser.parse_args()
    random, start = np.random.default_rng(0), time.perf_counter()
    engine = tensorkiln.build(make_model(random), target=given.target, precision=given.precision, threads=2)
    context = engine.context()
    meters = {"host": resident_mebibytes} | ({"GPU": gpu_meter()} if given.target == "cuda" else {})
    numbers = random.standard_normal(WIDTH * len(SHAPES), np.float32)
    readings: dict[str, list[float]] = {name: [] for name in meters}
    checksums: dict[int, int] = {}
    changed = 0
    for run, number in enumerate(itertools.islice(visits(random), 100_000), 1):
        batch, length = SHAPES[number]
        x = numbers[: batch * WIDTH * length].reshape(batch, WIDTH, length)
        checksum = zlib.crc32(context.run({"x": x})["y"])
        changed += checksums.setdefault(number, checksum) != checksum
        if run % 10_000 == 0:
            for name, meter in meters.items():
                readings[name].append(meter())
            figures = ", ".join(f"{name} {values[-1]:.2f} MiB" for name, values in readings.items())
            print(f"{run:7} runs, {time.perf_counter() - start:5.1f} s: {figures}", flush=True)
    growth = {name: max(values) - values[0] for name, values in readings.items()}
    figures = ", ".join(f"{name} memory grew by {amount:.2f} MiB" for name, amount in growth.items())
    print(f"{engine.device_name}, {given.precision}, {len(checksums)} shapes: {figures}; {changed} results changed")
    return 1 if changed or max(growth.values()) > MOST_GROWTH_MIB else 0


if __name__ == "__main__":
    sys.exit(main())
