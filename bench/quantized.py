#!/usr/bin/env python3
"""Measure the accuracy of 8 bits on trained models from Hugging Face, beside ONNX Runtime.

microsoft/resnet-50 is calibrated on crops of real photos. On other crops, where fp32 is confident, the default method
must keep fp32's top class 95% of the time, and as often as the best of ONNX Runtime's static quantizer on the same
crops. The quantized files of Xenova/all-MiniLM-L6-v2 must be within a cosine of 0.99 of ONNX Runtime's results.
"""

import argparse
import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import redirect_stdout
from importlib.resources import files
from pathlib import Path
from typing import Any

import numpy as np
from huggingface_hub import hf_hub_download
from huggingface_hub.errors import EntryNotFoundError
from numpy.typing import NDArray
from onnxruntime import quantization
from PIL import Image

import tensorkiln
from exported import Arrays, relative_error
from peers import onnxruntime
from table import print_table
from trained import exported_folder, normalize

PHOTOS = {
    "skimage": "data/astronaut.png data/chelsea.png data/coffee.png data/rocket.jpg data/motorcycle_left.png "
    "data/camera.png data/coins.png data/brick.png",
    "ultralytics": "assets/bus.jpg assets/zidane.jpg",
    "matplotlib": "mpl-data/sample_data/grace_hopper.jpg",
}
CONFIDENT, LEAST_KEPT, LEAST_COSINE = 0.5, 0.95, 0.99
MINILM = "Xenova/all-MiniLM-L6-v2"
MINILM_FILES = ["quantized", "int8", "uint8", "q4", "q4f16"]
SENTENCES = [
    "Clay.",
    "A kiln turns soft clay into something that lasts.",
    "The train to Lisbon leaves at a quarter past nine, from the last platform.",
    "How do I reset my password if I no longer have the phone that it was registered with?",
    "Photosynthesis stores the energy of light in sugar, and gives off oxygen. " * 6,
]

Row = dict[str, Any]
Run = Callable[[Arrays], NDArray[Any]]


def crops(count: int, seed: int) -> Iterator[Arrays]:
    """Squares of 40% to 100% of the shorter side, from each photo in turn, mirrored half of the time."""
    paths = [files(package) / name for package, names in PHOTOS.items() for name in names.split()]
    photos, random = [Image.open(str(path)).convert("RGB") for path in paths], np.random.RandomState(seed)
    for number in range(count):
        photo = photos[number % len(photos)]
        side = random.uniform(0.4, 1) * min(photo.size)
        left, top = (random.uniform(0, size - side) for size in photo.size)
        crop = photo.resize((224, 224), Image.Resampling.BICUBIC, (left, top, left + side, top + side))
        yield {"image": normalize(crop.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if random.rand() < 0.5 else crop)}


def their_run(model: Path | str) -> Run:
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.x64quantprecision", "1")  # Its default AVX2 kernels saturate.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
    return lambda inputs: np.asarray(session.run(None, inputs)[0])


def our_run(engine: tensorkiln.Engine) -> Run:
    return lambda inputs: next(iter(engine.run(inputs).values()))


class Reader(quantization.CalibrationDataReader):  # type: ignore[misc]
    """ONNX Runtime reads it in ranges, so that its histograms need not hold all activations at once."""

    def __init__(self, samples: list[Arrays]) -> None:
        self.samples, self.left = samples, iter(samples)

    def __len__(self) -> int:
        return len(self.samples)

    def set_range(self, start_index: int, end_index: int) -> None:
        self.left = iter(self.samples[start_index:end_index])

    def get_next(self) -> Arrays | None:
        return next(self.left, None)


def their_model(folder: Path, samples: list[Arrays], method: str, symmetric: bool) -> Path:
    """Q/DQ with a scale for each channel of the weights."""
    path = folder / f"onnxruntime.{method}.{'int8' if symmetric else 'uint8'}.{len(samples)}.onnx"
    if not path.exists():
        with redirect_stdout(None):
            quantization.quantize_static(
                folder / "model.onnx",
                path,
                Reader(samples),
                per_channel=True,
                activation_type=quantization.QuantType.QInt8 if symmetric else quantization.QuantType.QUInt8,
                calibrate_method=quantization.CalibrationMethod[method],
                extra_options={"ActivationSymmetric": symmetric, "CalibStridedMinMax": 1},
            )
    return path


def quantizers(args: argparse.Namespace, folder: Path) -> Iterator[tuple[str, Run]]:
    """The first is TensorKiln's default."""
    model, samples = folder / "model.onnx", list(crops(args.calibration_crops, seed=1))
    calibrator = tensorkiln.calibrator(model, target=args.target)
    for sample in samples:
        calibrator.add(sample)
    for method in ("entropy", "minmax", "percentile"):
        scales = calibrator.calibration(method)
        engine = tensorkiln.build(model, target=args.target, quantize="int8", calibration=scales)
        yield f"TensorKiln int8, {method}", our_run(engine)
    cache = bytes(calibrator.calibration("entropy"))
    engine = tensorkiln.build(model, target=args.target, quantize="int8", calibration=cache)
    yield "TensorKiln int8, entropy, from a cache", our_run(engine)
    for method in ("MinMax", "Entropy", "Percentile"):
        for symmetric, dtype in ((True, "int8"), (False, "uint8")):
            yield f"ONNX Runtime {dtype}, {method.lower()}", their_run(their_model(folder, samples, method, symmetric))


def measure_resnet(args: argparse.Namespace) -> bool:
    folder = exported_folder("resnet50", args.exports)
    exact, confident, want = their_run(folder / "model.onnx"), [], []
    for crop in crops(args.test_crops, seed=2):
        logits = exact(crop)[0]
        if 1 / np.exp(logits - logits.max()).sum() >= CONFIDENT:
            confident.append(crop)
            want.append(logits)
    rows: list[Row] = []
    for name, run in quantizers(args, folder):
        got = np.concatenate([run(crop) for crop in confident])
        kept = float(np.mean(got.argmax(1) == np.argmax(want, 1)))
        rows.append({"quantizer": name, "kept": kept, "error": relative_error(got, np.array(want))})
    print(f"fp32 is confident on {len(confident)} of {args.test_crops} crops")
    print_table({"quantizer": "", "kept": ".1%", "error": ".3f"}, rows)
    return bool(rows[0]["kept"] >= max(LEAST_KEPT, *(row["kept"] for row in rows if "ONNX" in row["quantizer"])))


def cosines(got: NDArray[Any], want: NDArray[Any]) -> NDArray[np.float64]:
    got, want = got.astype(np.float64), want.astype(np.float64)
    return np.asarray((got * want).sum(-1) / np.linalg.norm(got, axis=-1) / np.linalg.norm(want, axis=-1))


def measure_minilm(args: argparse.Namespace) -> bool:
    """Gives the least cosine of any sentence's embedding, which is the mean of its tokens, and of any token."""
    from transformers import AutoTokenizer

    tokenizer, rows = AutoTokenizer.from_pretrained(MINILM), []
    batches = [tokenizer(texts, padding=True) for texts in [*([each] for each in SENTENCES), SENTENCES]]
    for name in MINILM_FILES:
        try:
            path = hf_hub_download(MINILM, f"onnx/model_{name}.onnx")
        except EntryNotFoundError:
            print(f"model_{name}.onnx cannot be downloaded, and is left out")
            continue
        engine = tensorkiln.build(path, target=args.target)
        runs, row = (our_run(engine), their_run(path)), dict[str, Any](file=Path(path).name, sentence=1, token=1)
        for batch in batches:
            inputs = {key: np.array(batch[key], np.int64) for key in engine.inputs}
            (got, want), mask = (run(inputs) for run in runs), inputs["attention_mask"][..., None]
            row["sentence"] = min(row["sentence"], cosines((got * mask).sum(1), (want * mask).sum(1)).min())
            row["token"] = min(row["token"], cosines(got, want)[mask[..., 0] > 0].min())
        rows.append(row)
    print_table({"file": "", "sentence": ".5f", "token": ".5f"}, rows)
    return bool(rows) and all(row["sentence"] >= LEAST_COSINE for row in rows)


def main() -> int:
    measures = {"resnet50": measure_resnet, "minilm": measure_minilm}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("--models", nargs="+", choices=measures, default=list(measures), metavar="NAME", help=", ".join(measures))
    add("--target", choices=["cuda", "cpu"], default="cpu")
    add("--calibration-crops", type=int, default=66, metavar="N")
    add("--test-crops", type=int, default=550, metavar="N")
    add("--exports", type=Path, default=Path("build/trained"), metavar="DIR", help="what it holds is used again")
    args = parser.parse_args()
    logging.getLogger().setLevel(logging.ERROR)  # ONNX Runtime's quantizer gives advice.
    missed = [name for name in args.models if not measures[name](args)]
    if missed:
        print("Missed:", ", ".join(missed), file=sys.stderr)
    return bool(missed)


if __name__ == "__main__":
    sys.exit(main())
