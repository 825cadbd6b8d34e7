"""A model reads external data only from its own folder. Every file here is sound, so only its place counts."""

import os
from pathlib import Path

import pytest

import tensorkiln
from cases.blocks import W, X, Y, dense, external
from support import assert_close

SNAPSHOT, BLOBS = "hub/models--owner--name/snapshots/0123", "hub/models--owner--name/blobs"


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def place(path):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    return Path(path)


def lay_out(model, location, files, links):
    """`links` leads from each link to its target, both as seen from the current folder."""
    for link, target in links.items():
        place(link).symlink_to(os.path.relpath(target, Path(link).parent))
    for file in files:
        place(file).write_bytes(W.tobytes())
    place(links.get(model, model)).write_bytes(dense(external("w", W, location)).SerializeToString())
    return Path(model)


def from_path(model):
    return tensorkiln.build(model, target="cpu")


def from_memory(model):
    return tensorkiln.build(model.read_bytes(), data_folder=model.parent, target="cpu")


def as_network(model):
    return tensorkiln.build(tensorkiln.Network.read(model), target="cpu")


READERS = [from_path, from_memory, as_network]
INSIDE = {
    "beside": ("m/a.onnx", "w", ["m/w"], {}),
    "below": ("m/a.onnx", "./deep/../deep/w", ["m/deep/w"], {}),
    "two_dots_in_a_name": ("m/a.onnx", "..w", ["m/..w"], {}),
    "link_within": ("m/a.onnx", "w", ["m/deep/w"], {"m/w": "m/deep/w"}),
    "cache": (
        f"{SNAPSHOT}/a.onnx",
        "w",
        [f"{BLOBS}/2"],
        {f"{SNAPSHOT}/a.onnx": f"{BLOBS}/1", f"{SNAPSHOT}/w": f"{BLOBS}/2"},
    ),
    "cache_subfolder": (f"{SNAPSHOT}/onnx/a.onnx", "w", [f"{BLOBS}/2"], {f"{SNAPSHOT}/onnx/w": f"{BLOBS}/2"}),
}
OUTSIDE = {
    "parent": ("m/a.onnx", "../w", ["w"], {}),
    "parent_after_a_detour": ("m/a.onnx", "deep/.//../../w", ["w", "m/deep/w"], {}),
    "parent_that_has_no_such_file": ("m/a.onnx", "../w", [], {}),
    "link": ("m/a.onnx", "w", ["other/w"], {"m/w": "other/w"}),
    "link_to_a_link": ("m/a.onnx", "w", ["other/w"], {"m/w": "m/v", "m/v": "other/w"}),
    "linked_folder": ("m/a.onnx", "deep/w", ["other/w"], {"m/deep": "other"}),
    "parent_of_a_linked_folder": ("m/a.onnx", "deep/../w", ["w", "other/w"], {"m/deep": "other"}),
    "folder_whose_name_begins_alike": ("m/a.onnx", "w", ["m2/w"], {"m/w": "m2/w"}),
    "blobs_of_no_cache": ("m/snapshots/1/a.onnx", "w", ["m/blobs/w"], {"m/snapshots/1/w": "m/blobs/w"}),
    "blobs_by_path": (f"{SNAPSHOT}/a.onnx", "../../blobs/2", [f"{BLOBS}/2"], {}),
    "blobs_of_another_model": (
        f"{SNAPSHOT}/a.onnx",
        "w",
        ["hub/models--b/blobs/2"],
        {f"{SNAPSHOT}/w": "hub/models--b/blobs/2"},
    ),
    "blob_that_leads_on": (f"{SNAPSHOT}/a.onnx", "w", ["w"], {f"{SNAPSHOT}/w": f"{BLOBS}/2", f"{BLOBS}/2": "w"}),
}


@pytest.mark.parametrize("read", READERS)
@pytest.mark.parametrize("name", INSIDE)
def test_data_that_belongs_to_the_model_is_read(name, read):
    assert_close(read(lay_out(*INSIDE[name])).run({"x": X})["y"], Y)


@pytest.mark.parametrize("read", [*READERS, tensorkiln.partition])
@pytest.mark.parametrize("name", OUTSIDE)
def test_data_elsewhere_is_refused(name, read):
    with pytest.raises(tensorkiln.Error, match="outside the model's folder"):
        read(lay_out(*OUTSIDE[name]))


def test_an_absolute_path_is_refused(tmp_path):
    with pytest.raises(tensorkiln.Error, match="outside the model's folder"):
        from_path(lay_out("a.onnx", tmp_path / "w", ["w"], {}))


def test_a_model_in_memory_has_no_folder_until_it_is_given_one():
    with pytest.raises(tensorkiln.Error, match="give the folder"):
        tensorkiln.build(lay_out("a.onnx", "w", ["w"], {}).read_bytes(), target="cpu")


def test_a_pipe_is_refused_without_waiting():
    os.mkfifo("w")
    with pytest.raises(tensorkiln.Error, match="a pipe or a device"):
        from_path(lay_out("a.onnx", "w", [], {}))
