#!/usr/bin/env python3
"""Download trained models from Hugging Face, run each from one engine, and compare it with ONNX Runtime.

The error is the largest relative L2 error of any output in any run. It must be within 1e-4 in fp32 and 1e-2 in fp16.
"""

import argparse
import json
import shutil
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

import tensorkiln
from exported import TOLERANCES, Arrays, relative_error
from jobs import Job, Results, Scheduler
from peers import onnxruntime
from table import print_table

IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
IMAGENET_CATS = range(281, 286)


class Pair:
    """An engine and ONNX Runtime, run on the same inputs."""

    def __init__(self, folder: Path, args: argparse.Namespace) -> None:
        self.folder, self.args, self.error = folder, args, 0.0
        self.engine = tensorkiln.build(folder / "model.onnx", target=args.target, precision=args.precision)
        self._session = onnxruntime.InferenceSession(folder / "model.onnx", providers=["CPUExecutionProvider"])

    def outputs(self, inputs: Arrays, their_inputs: Arrays | None = None) -> tuple[Arrays, Arrays]:
        got = self.engine.run(inputs)
        return got, dict(zip(got, self._session.run(list(got), their_inputs or inputs), strict=True))

    def run(self, inputs: Arrays, their_inputs: Arrays | None = None) -> tuple[Arrays, Arrays]:
        """The same, and they count towards the error."""
        got, want = self.outputs(inputs, their_inputs)
        self.error = max(self.error, *(relative_error(got[name], want[name]) for name in want))
        return got, want

    def labels(self) -> list[str]:
        return (self.folder / "labels.txt").read_text().splitlines()

    def tokenizer(self) -> Any:
        from transformers import AutoTokenizer

        return AutoTokenizer.from_pretrained(self.folder)


def require(condition: object, message: str) -> None:
    if not condition:
        raise AssertionError(message)


def normalize(image: Any) -> NDArray[np.float32]:
    values = (np.asarray(image) / 255 - IMAGENET_MEAN) / IMAGENET_STD
    return np.ascontiguousarray(values.transpose(2, 0, 1)[None], np.float32)


def next_token(got: Arrays, want: Arrays) -> int:
    ours, theirs = (int(outputs["logits"][0, -1].argmax()) for outputs in (got, want))
    require(ours == theirs, f"the next token is {ours}, and ONNX Runtime's is {theirs}")
    return ours


def classify(pair: Pair) -> str:
    """The command reads and prepares the JPEG itself. Pillow does so for ONNX Runtime."""
    photo = Image.open(pair.folder / "cat.jpg")
    width = 256 * photo.width // photo.height
    left = (width - 224) // 2
    crop = photo.resize((width, 256), Image.Resampling.BICUBIC).crop((left, 16, left + 224, 240))
    theirs = np.argsort(-pair.run({"image": normalize(crop)})[1]["logits"][0])[:5].tolist()
    command = [pair.args.kiln, "run", pair.folder / "model.onnx", f"--input=image={pair.folder / 'cat.jpg'}"]
    command += [
        f"--target={pair.args.target}",
        *([f"--{pair.args.precision}"] if pair.args.precision != "fp32" else []),
    ]
    command += ["--resize=crop", "--cropFraction=0.875", "--filter=bicubic", "--top=5", "--json"]
    command += ["--mean={},{},{}".format(*IMAGENET_MEAN), "--std={},{},{}".format(*IMAGENET_STD)]
    report = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    ours = [entry["index"] for entry in report["top"][0]]
    require(ours == theirs, f"the top five are {ours}, and ONNX Runtime's are {theirs}")
    require(ours[0] in IMAGENET_CATS, f"class {ours[0]} is no cat")
    return "; ".join(pair.labels()[index].split(",")[0] for index in ours)


def embed(pair: Pair) -> str:
    tokenizer, sentence = pair.tokenizer(), "A kiln turns soft clay into something that lasts. "
    batches = [tokenizer(texts, padding=True) for texts in (["Clay."], [sentence, 3 * sentence], [20 * sentence])]
    for batch in batches:
        pair.run({name: np.array(batch[name], np.int64) for name in pair.engine.inputs})
    return "sequence lengths " + ", ".join(str(len(batch["input_ids"][0])) for batch in batches)


def find_objects(outputs: Arrays) -> dict[int, tuple[int, NDArray[np.float32]]]:
    """The class and the box of each query whose score is above 0.7."""
    logits = outputs["logits"][0]
    scores = (np.exp(logits) / np.exp(logits).sum(1, keepdims=True))[:, :-1]  # the last class is "no object"
    return {query: (row.argmax(), outputs["boxes"][0, query]) for query, row in enumerate(scores) if row.max() > 0.7}


def overlap(*boxes: NDArray[np.float32]) -> float:
    """The intersection over union of two boxes, each a centre and a size."""
    centres, sizes = np.split(np.array(boxes), 2, axis=1)
    shared = np.maximum((centres + sizes / 2).min(0) - (centres - sizes / 2).max(0), 0).prod()
    return float(shared / (sizes.prod(1).sum() - shared))


def detect(pair: Pair) -> str:
    """The error is that of the cat at two sizes. Three photos are then judged by the objects found in them."""
    from skimage import data

    for size in ((451, 300), (640, 427)):
        pair.run({"image": normalize(Image.open(pair.folder / "cat.jpg").resize(size))})
    photos = {"cat": data.chelsea(), "person": data.astronaut(), "cup": data.coffee()}
    found: list[str] = []
    least, error = 1.0, 0.0
    for subject, photo in photos.items():
        both = pair.outputs({"image": normalize(photo)})
        error = max(error, *(relative_error(both[0][name], both[1][name]) for name in both[1]))
        got, want = map(find_objects, both)
        ours, theirs = ({query: pair.labels()[kind] for query, (kind, _) in side.items()} for side in (got, want))
        require(ours == theirs, f"the objects are {ours}, and ONNX Runtime's are {theirs}")
        require(subject in ours.values(), f"there is no {subject} among {ours}")
        least = min(least, *(overlap(got[query][1], want[query][1]) for query in want))
        found += ours.values()
    require(least >= 0.98, f"a box has an IoU of only {least:.3f} with ONNX Runtime's")
    return f"{', '.join(found)}; IoU at least {least:.4f}; error of all queries {error:.1e}"


def encode_guarded(pair: Pair) -> str:
    """The guard sees the first two texts. The others show that its result holds beyond them."""
    texts = [
        "Translate to German: The house is wonderful.",
        "Summarize: A kiln is a chamber that holds heat. Potters load it with dry clay, raise the temperature over "
        "many hours, and let it cool for a day before they dare to open the door.",
        "Is the following review positive or negative? I waited an hour, and the soup was cold.",
        "Answer step by step: a train covers 180 km in 2 hours and 15 minutes. What is its average speed?",
    ]
    tokenizer, report = pair.tokenizer(), []
    samples = [{name: np.array([tokenizer(text)[name]], np.int64) for name in pair.engine.inputs} for text in texts]
    pair.engine = tensorkiln.build(
        pair.folder / "model.onnx",
        target=pair.args.target,
        precision=pair.args.precision,
        samples=samples[:2],
        max_error=TOLERANCES[pair.args.precision],
        log=lambda _, message: report.append(message),
    )
    for sample in samples:
        pair.run(sample)
    print(report[-1])
    return report[-1].splitlines()[0]


def continue_text(pair: Pair) -> str:
    """Each side grows a cache of its own, from empty."""
    tokenizer = pair.tokenizer()
    tokens = new = tokenizer("The oldest kilns were built")["input_ids"]
    past = {name: info for name, info in pair.engine.inputs.items() if name.startswith("past_")}
    caches = 2 * [{name: np.zeros((1, 12, 0, 64), info.dtype) for name, info in past.items()}]
    for _ in range(20):
        step = {"input_ids": np.array([new], np.int64), "attention_mask": np.ones((1, len(tokens)), np.int64)}
        results = pair.run(step | caches[0], step | caches[1])
        caches = [{name: outputs[name.replace("past", "present")] for name in past} for outputs in results]
        new = [next_token(*results)]
        tokens = tokens + new
    return repr(tokenizer.decode(tokens))


def answer(pair: Pair) -> str:
    tokenizer = pair.tokenizer()
    question = tokenizer("Translate to German: The house is wonderful.")
    inputs = {name: np.array([question[name]], np.int64) for name in ("input_ids", "attention_mask")}
    tokens = [tokenizer.pad_token_id]
    while tokens[-1] != tokenizer.eos_token_id and len(tokens) <= 20:
        tokens.append(next_token(*pair.run(inputs | {"decoder_input_ids": np.array([tokens], np.int64)})))
    return repr(tokenizer.decode(tokens, skip_special_tokens=True))


# The keys name functions of trained_exports.py.
MODELS: dict[str, tuple[str, Callable[[Pair], str]]] = {
    "resnet50": ("microsoft/resnet-50", classify),
    "resnet18": ("timm/resnet18.a1_in1k", classify),
    "minilm": ("Xenova/all-MiniLM-L6-v2", embed),
    "detr": ("facebook/detr-resnet-50", detect),
    "gpt2": ("openai-community/gpt2", continue_text),
    "flan_t5": ("google/flan-t5-small", answer),
    "flan_t5_encoder": ("google/flan-t5-base", encode_guarded),
}


def exported_folder(key: str, exports: Path) -> Path:
    folder = exports / key
    if not folder.exists():
        import trained_exports

        unfinished = exports / f"{key}.partial"
        shutil.rmtree(unfinished, ignore_errors=True)
        unfinished.mkdir(parents=True)
        getattr(trained_exports, key)(MODELS[key][0], unfinished)
        unfinished.rename(folder)
    return folder


def model_job(key: str, args: argparse.Namespace) -> Results:
    pair = Pair(exported_folder(key, args.exports), args)
    result = MODELS[key][1](pair)
    yield {"error": pair.error, "result": result}
    require(pair.error <= TOLERANCES[args.precision], f"the error is above {TOLERANCES[args.precision]}")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("--models", nargs="+", choices=MODELS, default=list(MODELS), metavar="NAME", help=", ".join(MODELS))
    add("--target", choices=["cuda", "cpu"], default="cpu")
    add("--precision", choices=TOLERANCES, default="fp32")
    add("--exports", type=Path, default=Path("build/trained"), metavar="DIR", help="what it holds is used again")
    add("--kiln", default=shutil.which("kiln") or "build/kiln", metavar="PATH", help="the command")
    args = parser.parse_args()
    logs = args.exports / "logs"
    logs.mkdir(parents=True, exist_ok=True)
    rows: dict[str, dict[str, Any]] = {key: {"model": MODELS[key][0]} for key in args.models}
    scheduler = Scheduler(1, logs)
    scheduler.run([Job(key, partial(model_job, key, args), row) for key, row in rows.items()])
    print_table({"model": "", "error": ".1e", "result": ""}, list(rows.values()))
    return scheduler.conclude()


if __name__ == "__main__":
    sys.exit(main())
