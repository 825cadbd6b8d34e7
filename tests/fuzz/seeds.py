"""Writes a folder of first inputs for each fuzzer: seeds.py KILN FOLDER, where KILN is a build of the command."""

import io
import logging
import os
import re
import struct
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import onnx
from onnx.backend.test.loader import load_model_tests

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["KILN_CACHE_DIR"] = ""
sys.path.insert(0, str(Path(__file__).parents[1]))

from cases import CASE_NAMES, make_case
from cases.bad_files import BAD_FILES
from fuzz.findings import MODELS
from random_graphs import generate
from support import parse_unnamed

MOST_BYTES = 6000
VARIANTS = 8  # of options, in model.c
# The one in fuzz_flags.c.
SMALL_NETWORK = parse_unnamed(
    17,
    """(float[batch, 3, height, width] x, float[batch, 2, 1, 1] y, int64[3] s) => (float[?, ?, ?] z) {
        conv = Conv(x, w)  sum = Add(conv, y)  z = Reshape(sum, s)
    }""",
    w=np.ones((2, 3, 2, 1), np.float32),
)
SHAPES = "x:{0}x3x4x4,y:{0}x2x1x1,s:{0}x6x4"
BUILD_FLAGS = [
    "",
    "--fp16 --tf32 --memPoolSize=workspace:1.5GiB --tacticSources=+CUDNN,-CUBLAS --builderOptimizationLevel=0",
    f"--bf16 --shapes={SHAPES.format(1)}",
    f"--minShapes={SHAPES.format(1)} --optShapes={SHAPES.format(2)} --maxShapes={SHAPES.format(4)}",
    f"--profile=0 --dim=batch=1:2:4,height=4,width=2:4 --optShapes=s:-1x6x2 --profile=1 --optShapes={SHAPES.format(8)}",
    "--optShapes='x':(8,3,4,4),s:8x0x-1",
    f"--example={SHAPES.format(1)} --example={SHAPES.format(3)} --profileStrategy=range+optimal",
    f"--example={SHAPES.format(2)} --profileStrategy=implicitBatch",
    "--fp16 --layerPrecisions=Conv:fp32,'s*':bf16 --layerOutputTypes=*:fp16 --precisionConstraints=obey",
    "--stronglyTyped --inputIOFormats=x=fp16:hwc8,y=fp32:chw32+chw16 --outputIOFormats=fp16:chw",
    "--inputIOFormats=x=uint8:hwc --scale=1/255 --mean=0.4,0.5,0.6 --std=0.2,0.3,0.4",
    "--int8 --calib=scales --inputIOFormats=x=int8:chw4",
    "--int8 --fp16 --calib=scales --refit",
    "--fp8 --calib=scales",
    "--reference --stripWeights",
]
DLA_FLAGS = [
    "--useDLACore=1 --dlaChip=xavier --fp16 --allowGPUFallback --layerDeviceTypes=Relu:GPU",
    "--useDLACore=0 --int8 --calib=scales --inputIOFormats=int8:dla_hwc4 --outputIOFormats=fp16:dla_linear",
]
CALIBRATION = "TRT-8600-EntropyCalibration2\n" + "".join(
    f"{name}: 3c010204\n" for name in ("x", "y", "conv", "sum", "z")
)


def node_tests() -> Iterator[tuple[onnx.ModelProto, list[Path]]]:
    for case in sorted(load_model_tests(kind="node"), key=lambda case: case.name):
        folder = Path(str(case.model_dir))
        yield onnx.load(folder / "model.onnx"), sorted(folder.glob("test_data_set_0/input_*.pb"))


def with_constants(model: onnx.ModelProto, inputs: list[Path]) -> onnx.ModelProto:
    """As exporters write it: only the first input stays one. Then the fuzzer can change the values of the others."""
    changed = onnx.ModelProto.FromString(model.SerializeToString())
    for port, file in list(zip(changed.graph.input, inputs, strict=False))[1:]:
        if port.type.HasField("tensor_type"):
            changed.graph.initializer.append(onnx.load_tensor(file))
            changed.graph.initializer[-1].name = port.name
            changed.graph.input.remove(port)
    return changed


def models() -> Iterator[bytes]:
    ours = [make_case(name).model for name in CASE_NAMES]
    ours += [generate(seed, 1 + seed % 6).model() for seed in range(160)]
    for number, model in enumerate(ours):
        model.model_version = number % VARIANTS
        yield model.SerializeToString()
    for finding in MODELS.values():
        finding.model.model_version = int(finding.fp16)
        yield finding.model.SerializeToString()
    for content, _ in BAD_FILES.values():
        yield content if isinstance(content, bytes) else content.SerializeToString()
    for model, inputs in node_tests():
        if len(model.graph.node) > 8:  # These spell out an operator that another test has whole.
            continue
        model.ClearField("producer_name")
        model.graph.name = "g"
        model.model_version = 0
        yield model.SerializeToString()
        yield with_constants(model, inputs).SerializeToString()


def engines(kiln: Path) -> Iterator[bytes]:
    builds = [(SMALL_NETWORK, flags) for flags in BUILD_FLAGS]
    builds += [(generate(seed, 3).model(), "--fp16" * (seed % 2)) for seed in range(8)]
    wide = parse_unnamed(17, "(float[n, 16] x) => (float[n, 16] z) { z = MatMul(x, w) }", w=np.eye(16, dtype="f"))
    builds += [(wide, flags) for flags in ("", "--fp16", "--stripWeights", "--int8 --samples=samples --refit")]
    text = "(float[1, 3, 4, 4] x) => (float[1, 2, 3, 4] z) { conv = Conv(x, w)  z = Relu(conv) }"
    builds += [(parse_unnamed(17, text, w=np.ones((2, 3, 2, 1), np.float32)), flags) for flags in DLA_FLAGS]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "scales").write_text(CALIBRATION)
        (folder / "samples").mkdir()
        np.save(folder / "samples" / "0.npy", np.arange(32, dtype=np.float32).reshape(2, 16))
        for model, flags in builds:
            onnx.save(model, folder / "model.onnx")
            command = [str(kiln), "build", "model.onnx", "-o", "model.kiln", "--target=cpu", *flags.split()]
            done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
            if done.returncode:
                sys.exit(f"{' '.join(command)} failed:\n{done.stderr}")
            yield (folder / "model.kiln").read_bytes()


def npy(array: np.typing.NDArray[np.generic], version: tuple[int, int] = (1, 0)) -> bytes:
    stream = io.BytesIO()
    np.lib.format.write_array(stream, array, version)
    return stream.getvalue()


def tensors() -> Iterator[bytes]:
    arrays = [np.arange(6).reshape(1, 2, 3).astype(code) for code in ("?", "i1", ">i2", "u4", "i8", "f2", "f4", ">f8")]
    arrays += [np.asfortranarray(arrays[-1]), np.zeros((2, 0), np.float32), np.ones((), np.int64)]
    for number, array in enumerate(arrays):
        yield npy(array, (1 + number % 3, 0))
    for method in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        for wide in (False, True):
            stream = io.BytesIO()
            with zipfile.ZipFile(stream, "w") as archive:
                for name, array in zip("xy", arrays[5:], strict=False):
                    entry = zipfile.ZipInfo(f"{name}.npy")
                    entry.compress_type = method
                    with archive.open(entry, "w", force_zip64=wide) as member:
                        member.write(npy(array))
            yield stream.getvalue()
    for dtype in sorted(set(onnx.helper.get_all_tensor_dtypes()) - {onnx.TensorProto.STRING}):
        values = np.array([[1, 2, 1]]).astype(onnx.helper.tensor_dtype_to_np_dtype(dtype))
        yield onnx.numpy_helper.from_array(values, "x").SerializeToString()
        yield onnx.helper.make_tensor("x", dtype, values.shape, values).SerializeToString()
    for mark, order in ((b"II", "<"), (b"MM", ">")):  # an EXIF block whose one entry is the orientation
        yield mark + struct.pack(f"{order}HIHHHIHHI", 42, 8, 1, 0x0112, 3, 1, 6, 0, 0)


def caches() -> Iterator[bytes]:
    calibration = CALIBRATION + "(Unnamed Layer* 1) [é𝄞]: a:0: 0x7F800000\n"
    for encoding in ("utf-8", "utf-8-sig", "utf-16"):
        yield calibration.encode(encoding)
    yield b"\xfe\xff" + calibration.replace("\n", "\r\n").encode("utf-16-be")
    timing = "TensorKiln timing cache 1\n00000000000000a1 3 product 1 2 -3 4 0 0 0 0\nff 5 rows 0 0 0 0 0 0 0 1 more\n"
    for encoding in ("utf-8", "utf-8-sig"):
        yield timing.encode(encoding)


def command_lines(kiln: Path) -> Iterator[bytes]:
    for flags in BUILD_FLAGS + DLA_FLAGS:
        yield "\n".join(["build", "model.onnx", *flags.split()]).encode()
        yield "\n".join(["trtexec", "--onnx=model.onnx", *flags.split()]).encode()
    for command in ("build", "run", "bench", "verify", "calibrate", "trtexec"):
        text = subprocess.run([kiln, command, "--help"], capture_output=True, text=True, check=True).stdout
        for flag, value in re.findall(r"^  (?:-\w, )?(--\w+)(=\S+)?", text, re.MULTILINE):
            given = "=1" if value in ("=N", "=P") else value.split("|")[0]
            yield f"{command}\n{'--onnx=' * (command == 'trtexec')}model.onnx\n{flag}{given}".encode()
    yield b'json\n{"groups": [{"name": "a\\"\\u001f", "sizes": [1, -2.5e3, null]}, []], "ok": true}'


def write(folder: Path, seeds: Iterable[bytes]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for old in folder.iterdir():
        old.unlink()
    for number, seed in enumerate(dict.fromkeys(seed for seed in seeds if len(seed) <= MOST_BYTES)):
        (folder / f"{number:04}").write_bytes(seed)


def main() -> None:
    logging.disable(logging.WARNING)  # ONNX Runtime's quantizer, which makes some of the cases, gives advice.
    kiln, folder = (Path(argument).resolve() for argument in sys.argv[1:])
    graphs = list(models())
    write(folder / "onnx", graphs)
    write(folder / "gpu", graphs)
    write(folder / "engine", engines(kiln))
    write(folder / "tensors", tensors())
    write(folder / "caches", caches())
    write(folder / "flags", command_lines(kiln))


if __name__ == "__main__":
    main()
