"""The files that the command reads and writes: arrays, images and labels."""

import json

import ml_dtypes
import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from onnx import TensorProto
from PIL import Image, ImageOps

from cli_support import difference_model, first_output, identity_model, save_array

LEFT = np.arange(6, dtype=np.float32).reshape(2, 3) * 3
RIGHT = np.arange(6, dtype=np.float32).reshape(2, 3)


def save_tensor(path, array):
    if path.suffix == ".pb":
        onnx.save_tensor(onnx.numpy_helper.from_array(array), path)
    else:
        np.save(path, array)


@pytest.mark.parametrize(
    ("names", "files"),
    [
        (["left", "right"], ["input_0.pb", "input_1.pb"]),
        (["left", "right"], ["input_0.npy", "input_1.pb"]),
        (["left", "right"], ["left.npy", "right.npy"]),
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
    photo.convert(mode).save(tmp_path / name, **options)
    with Image.open(tmp_path / name) as saved:
        assert_allclose(pixels_seen(kiln, tmp_path, tmp_path / name, ["h", "w"]), saved.convert("RGB"), atol=1)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_photos_are_turned_upright(kiln, tmp_path, photo, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    photo.save(tmp_path / "photo.jpg", exif=exif)
    with Image.open(tmp_path / "photo.jpg") as saved:
        expected = ImageOps.exif_transpose(saved)
    assert_allclose(pixels_seen(kiln, tmp_path, tmp_path / "photo.jpg", ["h", "w"]), expected, atol=1)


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
