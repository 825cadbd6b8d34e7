"""The files that the command reads and writes: arrays, images and labels."""

import json
import os
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from onnx import TensorProto
from PIL import Image, ImageOps

from cli_support import difference_model, first_output, identity_model, save_array, save_model

LEFT = np.arange(6, dtype=np.float32).reshape(2, 3) * 3
RIGHT = np.arange(6, dtype=np.float32).reshape(2, 3)
ASCII_ONLY = os.environ | {"LC_ALL": "C"}


def save_tensor(path, array):
    with path.open("wb") as file:
        if path.suffix.lower() == ".pb":
            file.write(onnx.numpy_helper.from_array(array).SerializeToString())
        else:
            np.save(file, array)


@pytest.mark.parametrize(
    ("names", "files"),
    [
        (["left", "right"], ["input_0.pb", "input_1.pb"]),
        (["left", "right"], ["input_0.npy", "input_1.pb"]),
        (["left", "right"], ["left.npy", "right.npy"]),
        (["left", "right"], ["input_0.NPY", "input_1.PB"]),
        (["größe", "右"], ["größe.npy", "右.npy"]),
        (["a/b:0", "c"], ["a_b_0.npy", "c.npy"]),
        (["input_1", "input_2"], ["input_1.npy", "input_2.npy"]),
    ],
)
def test_a_folder_of_inputs(kiln, tmp_path, names, files):
    for file, array in zip(files, [LEFT, RIGHT], strict=True):
        save_tensor(tmp_path / file, array)
    outputs = tmp_path / "new" / "folder"
    kiln("run", difference_model(tmp_path, names), f"--inputs={tmp_path}", f"--outputs={outputs}")
    assert sorted(path.name for path in outputs.iterdir()) == ["output_0.npy", "output_1.npy"]
    assert_array_equal(np.load(outputs / "output_0.npy"), LEFT - RIGHT)
    assert np.load(outputs / "output_1.npy").item() == 30


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_an_archive_of_inputs(kiln, tmp_path, save):
    save(tmp_path / "sample.npz", right=RIGHT, left=LEFT)
    gap = first_output(kiln, tmp_path, difference_model(tmp_path), "--inputs", tmp_path / "sample.npz")
    assert_array_equal(gap, LEFT - RIGHT)


@pytest.mark.parametrize("array", [np.asfortranarray(LEFT), LEFT.astype(">f4"), LEFT.astype(np.float64)])
def test_other_spellings_of_an_array(kiln, tmp_path, array):
    path = save_array(tmp_path / "a=b.npy", array)
    assert_array_equal(first_output(kiln, tmp_path, identity_model(tmp_path, [2, 3]), "-i", path), LEFT, strict=True)


@pytest.mark.parametrize("dtype", ["<i4", ">i4", ">i8", "u1", "f8"])
@pytest.mark.parametrize("save", [np.save, np.savez_compressed])
def test_other_spellings_of_token_ids(kiln, tmp_path, dtype, save):
    ids = np.arange(24).reshape(2, 3, 4) * 10
    with (tmp_path / "ids").open("wb") as file:
        save(file, np.asfortranarray(ids.astype(dtype)))
    model = identity_model(tmp_path, ids.shape, TensorProto.INT64)
    assert_array_equal(first_output(kiln, tmp_path, model, "-i", tmp_path / "ids"), ids, strict=True)


@pytest.mark.parametrize(
    "shape", ["x:1,3,4,5", "x:1X3X4X5", "1,3,4,5", "x:[1, 3, 4, 5]", "'x':(1,3,4,5)", "x: 1 x 3x4x5"]
)
def test_shapes_as_people_type_them(kiln, tmp_path, shape):
    model = identity_model(tmp_path, ["n", "c", "h", "w"])
    assert first_output(kiln, tmp_path, model, "--random", "--shapes", shape).shape == (1, 3, 4, 5)


def test_paths_with_spaces_and_other_letters(kiln, tmp_path):
    folder = tmp_path / "Мои модели, é (1)"
    folder.mkdir()
    nodes = [onnx.helper.make_node("Sub", ["x", "w"], ["y"])]
    ports = {"x": (TensorProto.FLOAT, [2, 3])}, {"y": TensorProto.FLOAT}
    model = onnx.load(save_model(tmp_path / "plain.onnx", nodes, *ports, {"w": RIGHT}))
    external = {"save_as_external_data": True, "location": "重 み.bin", "size_threshold": 0}
    onnx.save(model, folder / "模 型.ONNX", format="protobuf", **external)
    kiln(
        "build", folder / "模 型.ONNX", "-o", folder / "mötor 1.KILN", f"--timingCacheFile={folder}/ü ü", env=ASCII_ONLY
    )
    save_tensor(folder / "ein gabe ß.NPY", LEFT)
    done = kiln("run", "mötor 1.KILN", "-i", "x=ein gabe ß.NPY", "-o", "結 果", "--json", cwd=folder, env=ASCII_ONLY)
    assert_array_equal(np.load(folder / json.loads(done.stdout)["outputs"][0]["file"]), LEFT - RIGHT)


def add_strays(folder):
    (folder / "__MACOSX").mkdir()
    (folder / ".ipynb_checkpoints").mkdir()
    hidden = [".DS_Store", "._a.npy", "._left.npy", "__MACOSX/._a.npy", ".ipynb_checkpoints/a.npy"]
    for name in [*hidden, "Thumbs.db", "desktop.ini", "README", "README.md", "labels.txt"]:
        (folder / name).write_bytes(b"\0\5\x16\7")


def verified(kiln, *arguments, status=0):
    """What each sample was compared with, by its file's name, and the messages."""
    done = kiln("verify", *arguments, "--json", status=status)
    return {Path(each["name"]).name: each["against"] for each in json.loads(done.stdout)["samples"]}, done.stderr


def test_stray_files_among_samples(kiln, tmp_path, photo):
    samples = tmp_path / "samples"
    samples.mkdir()
    add_strays(samples)
    save_tensor(samples / "a.NPY", np.ones((1, 3, 4, 4), np.float32))
    photo.save(samples / "IMG 1.JPG")
    arguments = identity_model(tmp_path, [1, 3, 4, 4]), "--samples", samples
    assert verified(kiln, *arguments) == ({"IMG 1.JPG": "reference", "a.NPY": "reference"}, "")
    photo.save(samples / "scan.BMP")
    assert "leaves out: scan.BMP; convert them" in verified(kiln, *arguments)[1]


@pytest.mark.parametrize(("error", "status"), [(0, 0), (1, 1)])
def test_outputs_saved_beside_a_sample(kiln, tmp_path, error, status):
    sample = tmp_path / "samples" / "first"
    sample.mkdir(parents=True)
    add_strays(sample)
    add_strays(sample.parent)
    gap, total = np.asfortranarray((LEFT - RIGHT + error).astype(">f8")), np.float32([[30]])
    for name, array in {"left.npy": LEFT, "right.PB": RIGHT, "output_0.NPY": gap, "output_1.PB": total}.items():
        save_tensor(sample / name, array)
    assert verified(kiln, difference_model(tmp_path), "--samples", sample.parent, status=status)[0] == {
        "first": "saved"
    }


@pytest.mark.parametrize(("error", "status"), [(0, 0), (1, 1)])
@pytest.mark.parametrize("names", [("gap", "total"), ("arr_0", "arr_1")])
def test_an_archive_of_expected_outputs(kiln, tmp_path, names, error, status):
    np.savez(tmp_path / "in.npz", LEFT, RIGHT)
    np.savez_compressed(tmp_path / "out.npz", **dict(zip(names, [LEFT - RIGHT, [[30.0 + error]]], strict=True)))
    files = "--inputs", tmp_path / "in.npz", "--expected", tmp_path / "out.npz"
    assert verified(kiln, difference_model(tmp_path), *files, status=status)[0] == {"in.npz": "saved"}


@pytest.mark.parametrize(
    "array",
    [np.array(True), np.array([2**62 + 1, -1]), np.zeros((0, 3), np.float16), np.array([255], np.uint8)],
    ids=lambda array: array.dtype.name,
)
def test_types_and_shapes_survive(kiln, tmp_path, array):
    model = identity_model(tmp_path, array.shape, onnx.helper.np_dtype_to_tensor_dtype(array.dtype))
    result = first_output(kiln, tmp_path, model, "--input", f"x={save_array(tmp_path / 'x.npy', array)}")
    assert_array_equal(result, array, strict=True)


def test_bfloat16_travels_as_float32(kiln, tmp_path):
    values = np.array([1.001, -3.3], np.float32)
    model = identity_model(tmp_path, [2], TensorProto.BFLOAT16)
    result = first_output(kiln, tmp_path, model, "-i", save_array(tmp_path / "x.npy", values))
    assert_array_equal(result, values.astype(ml_dtypes.bfloat16).astype(np.float32), strict=True)


@pytest.fixture
def photo():
    return Image.fromarray(np.random.default_rng(0).integers(0, 256, (30, 50, 3), np.uint8))


def pixels_seen(kiln, folder, path, shape, *flags):
    """What a model that takes bytes in NHWC order receives."""
    model = identity_model(folder, [1, *shape, 3], TensorProto.UINT8)
    return first_output(kiln, folder, model, "-i", path, *flags)[0].astype(int)


@pytest.mark.parametrize(
    ("mode", "name", "options"),
    [
        ("RGB", "photo.png", {}),
        ("RGBA", "photo.png", {}),
        ("P", "photo.png", {}),
        ("P", "photo.png", {"bits": 4}),
        ("P", "photo.PNG", {"transparency": 3}),
        ("LA", "photo.png", {}),
        ("L", "photo.png", {}),
        ("1", "photo.png", {}),
        ("RGB", "photo.jpg", {}),
        ("RGB", "photo.JPEG", {"progressive": True}),
        ("RGB", "really_a_jpeg.png", {"format": "JPEG"}),
        ("L", "photo.jpg", {}),
        ("CMYK", "photo.jpg", {}),
    ],
)
def test_images_decode_as_in_pillow(kiln, tmp_path, photo, mode, name, options):
    converted = photo.convert(mode)
    if mode.endswith("A"):
        converted.putalpha(photo.getchannel("G"))
    converted.save(tmp_path / name, **options)
    with Image.open(tmp_path / name) as saved:
        assert_allclose(pixels_seen(kiln, tmp_path, tmp_path / name, ["h", "w"]), saved.convert("RGB"), atol=1)


def test_16_bit_images_are_scaled_to_8(kiln, tmp_path):
    """Pillow's own conversion would clip them."""
    levels = np.random.default_rng(0).integers(0, 65536, (5, 7), np.uint16)
    Image.fromarray(levels).save(tmp_path / "deep.png")
    seen = pixels_seen(kiln, tmp_path, tmp_path / "deep.png", ["h", "w"])
    assert_array_equal(seen, np.dstack([np.round(levels / 257)] * 3))


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize(("name", "byte_order"), [("photo.jpg", "<"), ("photo.jpg", ">"), ("photo.png", ">")])
def test_photos_are_turned_upright(kiln, tmp_path, photo, name, byte_order, orientation):
    exif = Image.Exif()
    exif.endian, exif[0x0112] = byte_order, orientation
    photo.save(tmp_path / name, exif=exif)
    with Image.open(tmp_path / name) as saved:
        expected = ImageOps.exif_transpose(saved)
    assert_allclose(pixels_seen(kiln, tmp_path, tmp_path / name, ["h", "w"]), expected, atol=1)


def letterboxed(photo):
    canvas = Image.new("RGB", (20, 20), (114,) * 3)
    canvas.paste(photo.resize((20, 12), Image.BILINEAR), (0, 4))
    return canvas


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ([], lambda photo: photo.resize((20, 20), Image.BILINEAR)),
        (["--filter=bicubic"], lambda photo: photo.resize((20, 20), Image.BICUBIC)),
        (["--resize=crop"], lambda photo: photo.resize((33, 20), Image.BILINEAR).crop((6, 0, 26, 20))),
        (["--cropFraction=0.5"], lambda photo: photo.resize((66, 40), Image.BILINEAR).crop((23, 10, 43, 30))),
        (["--resize=letterbox"], letterboxed),
    ],
)
def test_resizing_matches_pillow(kiln, tmp_path, photo, flags, expected):
    photo.save(tmp_path / "photo.png")
    assert_allclose(pixels_seen(kiln, tmp_path, tmp_path / "photo.png", [20, 20], *flags), expected(photo), atol=1)


def test_mean_and_deviation_follow_the_models_channel_order(kiln, tmp_path, photo):
    photo.save(tmp_path / "photo.png")
    flags = ["-i", tmp_path / "photo.png", "--mean=0.1,0.2,0.3", "--std=1,2,4", "--channelOrder=bgr"]
    result = first_output(kiln, tmp_path, identity_model(tmp_path, ["batch", 3, 30, 50]), *flags)
    expected = (np.asarray(photo)[..., ::-1] / 255 - [0.1, 0.2, 0.3]) / [1, 2, 4]
    assert_allclose(result, expected.transpose(2, 0, 1)[None], atol=1e-6)


def top_classes(kiln, folder, scores, *flags):
    path = save_array(folder / "scores.npy", np.array(scores, np.float32))
    return json.loads(kiln("run", identity_model(folder, np.shape(scores)), "-i", path, "--json", *flags).stdout)["top"]


def test_softmax_is_applied_to_logits_only(kiln, tmp_path):
    rows = top_classes(kiln, tmp_path, [np.log([2, 7, 1]), [0.2, 0.7, 0.1]], "--top=2")
    assert [[each["index"] for each in row] for row in rows] == [[1, 0]] * 2
    assert_allclose([[each["probability"] for each in row] for row in rows], [[0.7, 0.2]] * 2, rtol=1e-6)


@pytest.mark.parametrize(
    "contents",
    [
        "café\ntench, Tinca\ndog\n".encode(),
        "café\ntench, Tinca\ndog".encode(),
        "café\r\ntench, Tinca\r\ndog\r\n".encode("utf-8-sig"),
        "café\rtench, Tinca\rdog\r".encode(),
        "café\r\ntench, Tinca\r\ndog\r\n".encode("utf-16"),
        "café\r\ntench, Tinca\r\ndog\r\n\x1a".encode("cp1252"),
        "\n café \n\ntench, Tinca\t\ndog\n\n\n".encode(),
        'café\r\n"tench, Tinca"\r\ndog\r\n'.encode(),
    ],
    ids=["plain", "no-last-newline", "notepad", "cr", "utf-16", "dos", "blanks", "spreadsheet"],
)
def test_labels_as_people_save_them(kiln, tmp_path, contents):
    (tmp_path / "labels.txt").write_bytes(contents)
    [row] = top_classes(kiln, tmp_path, [[3, 2, 1]], "--labels", tmp_path / "labels.txt")
    assert [each["label"] for each in row] == ["café", "tench, Tinca", "dog"]
