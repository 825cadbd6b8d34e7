"""A wrong flag, model, input file or shape gets one clear message, and leaves no file behind."""

import os
import resource
import shlex
import shutil

import numpy as np
import pytest
from onnx import TensorProto, helper
from PIL import Image

from cli_support import DIGITS, assert_refused, difference_model, identity_model, save_model


def first_half(path):
    contents = path.read_bytes()
    return contents[: len(contents) // 2]


@pytest.fixture(scope="module")
def originals(kiln, tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")
    shutil.copy(DIGITS / "digits.onnx", folder)
    shutil.copy(DIGITS / "seven.png", folder)
    difference_model(folder)
    identity_model(folder, [3], TensorProto.INT32)
    weights = {"w": np.zeros((64, 3, 1, 1), np.float32), "b": np.zeros(256, np.float32)}
    nodes = [helper.make_node("Conv", ["x", "w", "b"], ["y"], "stem")]
    save_model(folder / "bias.onnx", nodes, {"x": (TensorProto.FLOAT, [1, 3, 4, 4])}, {"y": TensorProto.FLOAT}, weights)
    kiln("build", "digits.onnx", "-o", "digits.kiln", "--dim=batch=1:2:4", cwd=folder)

    for name, shape in {"two": (2, 3), "five": (5, 3), "wide": (2, 4), "flat": (6,)}.items():
        np.save(folder / f"{name}.npy", np.ones(shape, np.float32))
    np.save(folder / "fractions.npy", [1, 2.5, 3])
    np.save(folder / "objects.npy", np.array([{}]))
    np.savez(folder / "left.npz", left=np.ones((2, 3), np.float32))
    Image.effect_noise((64, 64), 50).save(folder / "noise.jpg")
    for name in ["digits.onnx", "digits.kiln", "seven.png", "noise.jpg", "left.npz"]:
        (folder / f"cut_{name}").write_bytes(first_half(folder / name))
    (folder / "cut_two.npy").write_bytes((folder / "two.npy").read_bytes()[:-4])
    (folder / "empty.npy").touch()
    (folder / "numbers.csv").write_text("1,2,3\n")
    (folder / "nine.txt").write_text("name\n" * 9)
    (folder / "labels.json").write_text('{"0": "zero"}')
    (folder / "taken" / "output_1.npy").mkdir(parents=True)
    return folder


@pytest.fixture
def folder(originals, tmp_path):
    return shutil.copytree(originals, tmp_path / "files")


WRONG_USAGE = {
    "biuld digits.onnx": ["'biuld'", "'build'"],
    "build": ["MODEL.onnx"],
    "build digits.onnx": ["-o model.kiln"],
    "build digits.onnx -o": ["--saveEngine needs a value"],
    "build digits.onnx other.onnx -o e": ["digits.onnx", "other.onnx"],
    "build digits.onnx -o e --min-shapes=image:1x1x8x8": ["did you mean --minShapes"],
    "build --onnx=digits.onnx -o e": ["--onnx", "without a flag"],
    "build digits.onnx -o e --workspace=64": ["--memPoolSize"],
    "build digits.onnx -o e --fp16=0": ["--fp16 takes no value"],
    "build digits.onnx -o e --fp16 --bf16": ["--fp16", "--bf16"],
    "build digits.onnx -o e -o f": ["twice"],
    "build digits.onnx -o e --target=tpu": ["--target=tpu", "cpu|cuda"],
    "build digits.onnx -o e --threads=two": ["--threads=two", "whole number"],
    "build digits.onnx -o e --shapes=image:1xNx8x8": ["1xNx8x8", "NAME:1x3x224x224"],
    "build digits.onnx -o e --dim=batch=8:4:1": ["batch=8:4:1", "MIN:OPT:MAX"],
    "build digits.onnx -o e --profile=1 --dim=batch=2": ["profile 0 has no shapes"],
    "build digits.onnx -o e --memPoolSize=workspace:lots": ["'lots' is not a size"],
    "bench digits.kiln --iterations=0": ["--iterations=0", "1 or more"],
    "run digits.kiln -i seven.png --mean=1,2": ["--mean=1,2", "one number, or three"],
    "run digits.kiln -i seven.png --std=0": ["--std=0"],
}

REFUSALS = {
    "build missing.onnx -o e": ["missing.onnx", "No such file"],
    "build taken -o e": ["taken", "folder"],
    "build seven.png -o e": ["seven.png"],
    "build cut_digits.onnx -o digits.kiln": ["cut_digits.onnx"],
    "build digits.kiln -o e": ["digits.kiln", "engine"],
    "build bias.onnx -o e": ["stem", "64", "256"],
    "build digits.onnx -o ./digits.onnx": ["overwrite the model"],
    "build digits.onnx -o nowhere/e": ["no folder 'nowhere'"],
    "build digits.onnx -o taken": ["'taken'", "is a folder"],
    "build digits.onnx -o e --shapes=imgae:1x1x8x8": ["'imgae'", "'image'"],
    "build digits.onnx -o e --shapes=image:1x3x8x8": ["'image'", "axis 1"],
    "build digits.onnx -o e --dim=size=1:4": ["size", "batch"],
    "build difference.onnx -o e --shapes=left:2x3,right:5x3": ["left", "right"],
    "inspect cut_digits.kiln": ["cut_digits.kiln"],
    "bench digits.kiln --shapes=image:5x1x8x8": ["image", "5x1x8x8", "4x1x8x8"],
    "bench digits.kiln --useProfile=1": ["--useProfile=1", "1 profile"],
    "run digits.kiln -o out": ["'image'", "--input"],
    "run digits.kiln -o out -i missing.npy": ["missing.npy", "No such file"],
    "run digits.kiln -o out -i picture=seven.png": ["'picture'", "'image'"],
    "run digits.kiln -o out -i cut_seven.png": ["cut_seven.png"],
    "run digits.kiln -o out -i cut_noise.jpg": ["cut_noise.jpg"],
    "run digits.kiln -o out -i cut_two.npy": ["cut_two.npy", "cut short"],
    "run digits.kiln -o out -i cut_left.npz": ["cut_left.npz", "cut short"],
    "run digits.kiln -o out -i empty.npy": ["empty.npy", "is empty"],
    "run digits.kiln -o out -i objects.npy": ["objects.npy", "pickled"],
    "run digits.kiln -o out -i numbers.csv": ["numbers.csv", ".npy"],
    "run digits.kiln -o out -i seven.png --labels=nine.txt": ["nine.txt", "9 labels", "10 classes"],
    "run digits.kiln -o out -i seven.png --labels=labels.json": ["labels.json", "JSON"],
    "run digits.kiln -o two.npy -i seven.png": ["two.npy"],
    "run identity.onnx -o out -i fractions.npy": ["fractions.npy", "int32", "2.5"],
    "run identity.onnx -o out -i seven.png": ["'x'", "not an image"],
    "run difference.onnx -o out -i two.npy": ["'left'", "'right'", "NAME=FILE"],
    "run difference.onnx -o out --inputs=left.npz": ["left.npz", "'right'"],
    "run difference.onnx -o out --inputs=taken": ["'taken'", "input_0.npy"],
    "run difference.onnx -o out -i left=two.npy -i right=wide.npy": ["'right'", "wide.npy", "2x4"],
    "run difference.onnx -o out -i left=two.npy -i right=flat.npy": ["'right'", "flat.npy"],
    "run difference.onnx -o out -i left=two.npy -i right=five.npy": ["'left'", "'right'", "2x3", "5x3"],
    "run difference.onnx -o taken -i left=two.npy -i right=two.npy": ["output_1.npy", "is a folder"],
}


@pytest.mark.parametrize("line", WRONG_USAGE)
def test_wrong_usage(kiln, folder, line):
    assert_refused(kiln, folder, shlex.split(line), WRONG_USAGE[line], status=2)


@pytest.mark.parametrize("line", REFUSALS)
def test_refusal(kiln, folder, line):
    assert_refused(kiln, folder, shlex.split(line), REFUSALS[line])


@pytest.mark.parametrize(
    ("line", "file"),
    [
        ("build digits.onnx -o digits.kiln --target=cpu", "digits.kiln"),
        ("run difference.onnx --random --shapes=*:999x3 -o new/out --target=cpu", "output_0.npy"),
    ],
)
def test_a_write_that_fails_midway_changes_nothing(kiln, folder, line, file):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))

    assert_refused(kiln, folder, line.split(), [file, "too large"], preexec_fn=limit_file_size)


def test_what_a_killed_process_of_the_same_number_left_is_no_obstacle(kiln, folder):
    def leave_a_partial_file():
        (folder / f"out/output_0.npy.{os.getpid()}.partial").write_bytes(b"half")

    (folder / "out").mkdir()
    line = "run difference.onnx --random --shapes=*:2x3 -o out --target=cpu"
    kiln(*line.split(), cwd=folder, preexec_fn=leave_a_partial_file)
    assert {path.suffix for path in (folder / "out").iterdir()} == {".npy"}
