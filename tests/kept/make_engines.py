"""Makes the engine files and caches that every later release must load, each with its inputs and expected outputs.

    python tests/kept/make_engines.py build/kiln tests/kept/format_1

A file that exists is left alone: its worth is that an earlier release wrote it. Expected outputs are ONNX Runtime's,
from the model in float32, and are packed into IO formats by NumPy. Building for sm_90 needs NVRTC but no GPU.

Only tuning on a GPU fills a timing cache, so timing.cache is not made here. Format 1's has the untimed choices for
classifier.onnx under --fp16 --gpuArch=90, written out as the tuner writes them.
"""

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

os.environ |= {"ORT_DISABLE_TELEMETRY": "1", "KILN_CACHE_DIR": ""}
sys.path.insert(0, str(Path(__file__).parents[1]))

from qdq import Quantized
from support import Random, f32, i64, parse, run_onnxruntime

Arrays = dict[str, NDArray[Any]]
MEAN, DEVIATION = f32([0.485, 0.456, 0.406]), f32([0.229, 0.224, 0.225])


def classifier(seed: int = 1, width: int = 8) -> onnx.ModelProto:
    """From a width of 40, the second convolution has enough weights for a file to store them in 16 bits."""
    random = Random(seed)
    text = """(float[batch, 3, 8, 8] image) => (float[batch, 12, 4, 4] features, float[batch, 10] logits) {
        a = Conv<pads = [1, 1, 1, 1]>(image, first)
        n = BatchNormalization(a, scale, shift, mean, variance)
        r = Relu(n)
        features = Conv<pads = [1, 1, 1, 1], strides = [2, 2]>(r, second)
        p = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(features)
        f = Flatten(p)
        logits = Gemm<transB = 1>(f, head, bias)
    }"""
    norm = {name: random.between(0.5, 2, width) for name in ("scale", "shift", "mean", "variance")}
    convolutions = {"first": random.conv(width, 3, 3, 3), "second": random.conv(12, width, 3, 3)}
    return parse(17, text, **norm, **convolutions, head=random.conv(10, 48), bias=random.floats(10))


def images(*batches: int) -> list[Arrays]:
    return [{"image": Random(batch).floats(batch, 3, 8, 8)} for batch in batches]


def encoder() -> onnx.ModelProto:
    random = Random(2)
    text = """(int64[batch, sequence] ids) => (float[batch, sequence, 16] hidden) {
        e = Gather(table, ids)
        q = MatMul(e, wq)  k = MatMul(e, wk)  v = MatMul(e, wv)
        t = Transpose<perm = [0, 2, 1]>(k)
        s = MatMul(q, t)  z = Mul(s, quarter)  p = Softmax(z)
        a = MatMul(p, v)  r = Add(a, e)
        hidden = LayerNormalization(r, gain, shift)
    }"""
    projections = {name: random.dense(16, 16) for name in ("wq", "wk", "wv")}
    norm = {"gain": random.between(0.5, 2, 16), "shift": random.floats(16)}
    return parse(17, text, table=random.floats(20, 16), quarter=f32(0.25), **projections, **norm)


def texts(*shapes: tuple[int, int]) -> list[Arrays]:
    return [{"ids": Random(3).ints(0, 20, *shape)} for shape in shapes]


def recurrence() -> onnx.ModelProto:
    text = """(float[2, 16] x, int64 trips, bool flip) => (float[2, 16] y, float[T, 2, 16] steps, int64[2, K] places) {
        last, steps = Loop(trips, , x) <body = b (int64 i, bool on, float[2, 16] h) => (bool go, float[2, 16] next,
                                                                                        float[2, 16] step) {
            go = Identity(on)  m = MatMul(h, w)  next = Tanh(m)  step = Identity(next)
        }>
        y = If(flip) <then_branch = t () => (float[2, 16] a) { a = Neg(last) },
                      else_branch = e () => (float[2, 16] b) { b = Add(last, x) }>
        positive = Greater(x, zero)
        places = NonZero(positive)
    }"""
    return parse(17, text, w=Random(4).dense(16, 16), zero=f32(0))


def overflowing() -> onnx.ModelProto:
    """On LARGE, the first product cannot take its input in float16."""
    random = Random(5)
    text = "(float[4, 16] x) => (float[4, 16] y) { a = MatMul(x, u)  n = LpNormalization(a)  y = MatMul(n, v) }"
    return parse(17, text, u=random.dense(16, 16), v=random.dense(16, 16))


LARGE = [{"x": Random(6).floats(4, 16, scale=1e5)}]


def explicit_int8() -> onnx.ModelProto:
    q = Quantized()
    hidden = q.rounded(q.op("Relu", q.conv(q.rounded(q.input(2, 4, 6, 6)), 4, 8)))
    return q.model(q.dense(q.op("Flatten", hidden), 288, 10))


def in_formats(model: onnx.ModelProto, pixels: Arrays) -> Arrays:
    """For an image in uint8:hwc, and features in fp16:hwc8."""
    outputs = run_onnxruntime(model, {"image": ((f32(pixels["image"]) / 255 - MEAN) / DEVIATION).transpose(0, 3, 1, 2)})
    padded = np.pad(outputs["features"].transpose(0, 2, 3, 1), [(0, 0), (0, 0), (0, 0), (0, 4)])
    return outputs | {"features": padded.astype(np.float16)}


@dataclass(frozen=True)
class Recipe:
    """In `flags`, {samples} stands for a folder of the samples."""

    model: onnx.ModelProto
    samples: Sequence[Arrays]
    flags: str = ""
    expect: Callable[[onnx.ModelProto, Arrays], Arrays] = run_onnxruntime


CALIBRATED = "--int8 --samples={samples} --calibMethod=minmax"
ENGINES = {
    "fp32": Recipe(classifier(), images(1, 3)),
    "fp16": Recipe(classifier(width=40), images(2), "--fp16"),
    "bf16": Recipe(classifier(width=40), images(2), "--bf16"),
    "int8_explicit": Recipe(explicit_int8(), [{"x0": Random(7).floats(2, 4, 6, 6)}]),
    "int8_calibrated": Recipe(classifier(), images(16), CALIBRATED),
    "int8_refittable": Recipe(classifier(), images(16), f"{CALIBRATED} --refit"),
    "profiles": Recipe(
        encoder(),
        texts((1, 1), (4, 16), (6, 3)),
        "--profile=0 --dim batch=1 --dim sequence=1:4:8 --profile=1 --minShapes=ids:2x9 --optShapes=ids:3x12 "
        "--maxShapes=ids:4x16 --example=ids:6x3 --profileStrategy=implicitBatch",
    ),
    "control_flow": Recipe(
        recurrence(),
        [{"x": Random(n).floats(2, 16), "trips": i64(n), "flip": np.array(n == 1)} for n in (1, 3)],
    ),
    "io_formats": Recipe(
        classifier(),
        [{"image": Random(8).ints(0, 256, 2, 8, 8, 3).astype(np.uint8)}],
        "--inputIOFormats=uint8:hwc --mean=0.485,0.456,0.406 --std=0.229,0.224,0.225 "
        "--outputIOFormats=features=fp16:hwc8",
        in_formats,
    ),
    "layer_rules": Recipe(overflowing(), LARGE, "--fp16 --layerPrecisions=MatMul_0:fp32"),
    "guarded": Recipe(overflowing(), LARGE, "--fp16 --samples={samples}"),
    "dla": Recipe(classifier(), images(2), "--useDLACore=0 --fp16 --allowGPUFallback --shapes=image:2x3x8x8"),
    "refittable": Recipe(classifier(), images(2), "--fp16 --refit"),
    "stripped": Recipe(classifier(), images(2), "--stripWeights"),
    "sm_90": Recipe(overflowing(), [{"x": Random(6).floats(4, 16)}], "--fp16 --gpuArch=90"),
}


def save_samples(path: Path, recipe: Recipe) -> None:
    """An array's key is SAMPLE/input/NAME or SAMPLE/output/NAME."""
    arrays: dict[str, Any] = {}
    for number, sample in enumerate(recipe.samples):
        for side, tensors in (("input", sample), ("output", recipe.expect(recipe.model, sample))):
            arrays |= {f"{number}/{side}/{name}": array for name, array in tensors.items()}
    np.savez_compressed(path, **arrays)


def make(kiln: Path, command: str, path: Path, recipe: Recipe) -> None:
    if path.exists():
        return
    with tempfile.TemporaryDirectory() as scratch:
        model, samples = Path(scratch, "model.onnx"), Path(scratch, "samples")
        onnx.save(recipe.model, model)
        samples.mkdir()
        for number, sample in enumerate(recipe.samples):
            np.savez(samples / str(number), **sample)
        flags = [flag.format(samples=samples) for flag in recipe.flags.split()]
        target = [] if "--gpuArch" in recipe.flags else ["--target=cpu"]
        subprocess.run([kiln, command, model, "-o", path, *target, *flags], check=True)
    save_samples(path.with_suffix(".npz"), recipe)


def main(kiln: Path, folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    for name, recipe in ENGINES.items():
        make(kiln, "build", folder / f"{name}.kiln", recipe)
    make(kiln, "calibrate", folder / "calibration.cache", Recipe(classifier(), images(16), CALIBRATED))
    for name, model in (("classifier", classifier()), ("retrained", classifier(seed=9))):
        if not (folder / f"{name}.onnx").exists():
            onnx.save(model, folder / f"{name}.onnx")
    if not (folder / "retrained.npz").exists():
        save_samples(folder / "retrained.npz", Recipe(classifier(seed=9), images(2)))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
