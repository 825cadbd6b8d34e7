"""Wrong or damaged files. Each must end in an error that names its cause: no crash, hang or huge allocation."""

import gzip
import hashlib
import io
import json
import pickle
import struct
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from onnx import AttributeProto, GraphProto, ModelProto, NodeProto, TensorProto, helper
from onnx.numpy_helper import from_array

from .blocks import B, W, dense, external, model, node, sample, value

SOUND_FILE = dense().SerializeToString()
HTML_PAGE = b"""<!DOCTYPE html>
<html lang="en"><head><title>404 Not Found</title></head>
<body><h1>404</h1><p>Sign in, or check the address.</p></body></html>
"""


def lfs_pointer(content: bytes) -> bytes:
    return (
        "version https://git-lfs.github.com/spec/v1\n"
        f"oid sha256:{hashlib.sha256(content).hexdigest()}\nsize {len(content)}\n"
    ).encode()


def torch_checkpoint() -> bytes:
    members = {
        "data.pkl": pickle.dumps({"epoch": 3}, protocol=2),
        "byteorder": b"little",
        "data/0": W.tobytes(),
        "version": b"3\n",
    }
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in members.items():
            archive.writestr(zipfile.ZipInfo(f"model/{name}"), content)
    return buffer.getvalue()


def safetensors() -> bytes:
    entry = {"dtype": "F32", "shape": W.shape, "data_offsets": [0, W.nbytes]}
    header = json.dumps({"w": entry}, separators=(",", ":")).encode()
    header += b" " * (-len(header) % 8)
    return struct.pack("<Q", len(header)) + header + W.tobytes()


def gzipped(content: bytes) -> bytes:
    buffer = io.BytesIO()
    with gzip.GzipFile("model.onnx", "wb", zlib.Z_NO_COMPRESSION, buffer, 0) as stream:
        stream.write(content)
    return buffer.getvalue()


def plain(*nodes: NodeProto, opset: int = 17) -> ModelProto:
    return model(nodes, [value("x", 4)], [value("y", 4)], opset=opset)


def bias(dims: Sequence[int], content: bytes) -> ModelProto:
    float32 = TensorProto.FLOAT
    return dense(b=TensorProto(name="b", data_type=float32, dims=dims, raw_data=content))


def overflowing_table() -> ModelProto:
    """In 64 bits the element count wraps round to 16, which matches the data."""
    table = from_array(B, "table")
    table.dims[:] = [2**60 + 1, 16]
    return model(
        [node("Gather", "table row", "b"), node("Add", "x b", "y")],
        [value("x", 16)],
        [value("y", 16)],
        [table, from_array(np.array(0, np.int64), "row")],
    )


def vendor_operator() -> ModelProto:
    result = plain(node("FancyNms", "x", "y", domain="com.example.vision"))
    result.opset_import.append(helper.make_opsetid("com.example.vision", 1))
    return result


def mismatched_conv() -> ModelProto:
    return model(
        [node("Conv", "x w", "y", kernel_shape=[3, 3])],
        [value("x", 1, 3, 8, 8)],
        [value("y", 1, 2, 6, 6)],
        [from_array(sample("conv", 2, 4, 3, 3), "w")],
    )


def terabyte_constant() -> ModelProto:
    shape = (2**18, 2**20)  # 1 TiB of float32; the output needs all of it
    one = from_array(np.ones(1, np.float32))
    return model(
        [node("ConstantOfShape", "dims", "ones", value=one), node("Add", "x ones", "y")],
        [value("x", 1)],
        [value("y", *shape)],
        [from_array(np.array(shape, np.int64), "dims")],
    )


def with_field(message: Any, name: str, payload: bytes) -> bytes:
    """Serialize `message` and append `payload` as its submessage field `name`."""
    number = message.DESCRIPTOR.fields_by_name[name].number
    prefix, size = bytearray([number << 3 | 2]), len(payload)
    while size > 0x7F:
        prefix.append(size & 0x7F | 0x80)
        size >>= 7
    return bytes(message.SerializeToString() + prefix + bytes([size]) + payload)


def nested_if(depth: int) -> bytes:
    """Nest at the byte level, since protobuf libraries limit their own recursion."""

    def leaf(name: str) -> GraphProto:
        return helper.make_graph([node("Neg", "x", name)], name, [], [value(name, 4)])

    inner: bytes = leaf("core").SerializeToString()
    for level in reversed(range(depth)):
        name = f"y{level}"
        then = AttributeProto(name="then_branch", type=AttributeProto.GRAPH)
        branch = node("If", "flag", name, else_branch=leaf(f"other{level}"))
        graph = helper.make_graph([], name, [], [value(name, 4)])
        if level == 0:
            flag = helper.make_tensor_value_info("flag", TensorProto.BOOL, [])
            graph.input.extend([value("x", 4), flag])
        inner = with_field(then, "g", inner)
        inner = with_field(branch, "attribute", inner)
        inner = with_field(graph, "node", inner)
    shell = plain()
    shell.ClearField("graph")
    return with_field(shell, "graph", inner)


# Each file's content, and a pattern that a helpful message matches, ignoring case. The limit_ models are legal ONNX.
BAD_FILES = {
    "file_empty": (b"", r"\bempty|\b(0|zero)[- ](bytes?|length|size)|no data"),
    "file_truncated": (
        SOUND_FILE[: len(SOUND_FILE) // 2],
        r"\btruncat|incomplete|cut (off|short)|ends? (early|prematurely)"
        r"|(unexpected|premature) (end|eof)|(past|beyond) the end",
    ),
    "file_git_lfs_pointer": (lfs_pointer(SOUND_FILE), r"\blfs\b|large file storage"),
    "file_html_page": (HTML_PAGE, r"\bhtml|web ?page|error page"),
    "file_pytorch_zip": (torch_checkpoint(), r"\b(py)?torch|\bzip\b|checkpoint"),
    "file_safetensors": (safetensors(), r"\bsafe ?tensors"),
    "file_gzip": (gzipped(SOUND_FILE), r"\bg(un)?zip|compress|\.gz\b"),
    "external_missing": (
        dense(external("w", W, "forgotten.data")),
        r"forgotten\.data|external.*(\bmissing|not found|no such file|not exist)",
    ),
    "external_short": (
        dense(external("w", W, "partial.data")),
        r"too (short|small)|shorter|smaller|truncat|incomplete|out of (bounds|range)"
        r"|(past|beyond) (the )?end|exceed|1,?024.*2,?048|2,?048.*1,?024",
    ),
    "external_outside": (
        dense(external("w", W, "../blobs/neighbor.data")),
        r"\boutside|escap|travers|parent (directory|folder)|not (inside|within|under)"
        r"|must (be|stay) (inside|within|under)|leaves the",
    ),
    "graph_cycle": (
        plain(node("Add", "x back", "y"), node("Relu", "y", "back")),
        r"\bcycl|acyclic|circular|depends? on (itself|each other|its own)|not a dag",
    ),
    "graph_undefined_input": (
        plain(node("Add", "x ghost_tensor", "y")),
        r"ghost_tensor|\bundefined|(not|never) (defined|produced)|no producer",
    ),
    "graph_duplicate_output": (
        plain(node("Relu", "x", "y"), helper.make_node("Neg", ["x"], ["y"], "second")),
        r"\bduplicate|twice|more than (once|one)|multiple|redefin|\bssa\b|unique"
        r"|already (defined|produced|written|exists)|(two|both) (nodes|produce|write)",
    ),
    "tensor_dims_overflow": (
        overflowing_table(),
        r"\boverflow|too (large|big|many)|exceed|1152921504606846977",
    ),
    "tensor_dims_negative": (
        bias([-1, -16], B.tobytes()),  # the product matches the data
        r"\bnegative|(invalid|bad|illegal) (dim|shape|size)|-16\b",
    ),
    "tensor_wrong_length": (
        bias([16], B.tobytes()[:-4]),
        r"raw_data|(size|length).*(mismatch|not match|wrong|differ|expected)"
        r"|\b60\b.*\b64\b|\b64\b.*\b60\b|too (short|few|small)",
    ),
    "op_unknown": (plain(node("Frobnicate", "x", "y")), "frobnicate"),
    "op_unknown_domain": (vendor_operator(), r"fancynms|com\.example\.vision"),
    "opset_too_new": (
        plain(node("Relu", "x", "y"), opset=999),
        r"(opset|operator set|version).*\b999\b|\b999\b.*(opset|support|newer)",
    ),
    "conv_channel_mismatch": (
        mismatched_conv(),
        r"\bchannel|conv.*\b(3\b.*\b4|4\b.*\b3)\b",
    ),
    "limit_nested_if": (
        nested_if(200),
        r"\bnest(ed|ing)|\bdeep|\bdepth|recursion|too many levels",
    ),
    "limit_terabyte_constant": (
        terabyte_constant(),
        r"too (large|big)|exceed|(out of|not enough|insufficient) memory|memory limit"
        r"|(cannot|could not|failed to|unable to) allocate|[0-9] ?[tg]i?b\b"
        r"|1,?099,?511,?627,?776",
    ),
}


def write_bad_file(name: str, root: Path) -> Path:
    folder = root / "model"
    folder.mkdir()
    (folder / "partial.data").write_bytes(W.tobytes()[: W.nbytes // 2])
    # Sound weights: only their place is a reason to refuse the model that names them.
    (root / "blobs").mkdir()
    (root / "blobs" / "neighbor.data").write_bytes(W.tobytes())
    content = BAD_FILES[name][0]
    path = folder / "model.onnx"
    path.write_bytes(content if isinstance(content, bytes) else content.SerializeToString())
    return path
