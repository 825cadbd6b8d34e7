"""What RunCodegen calls: builds an engine for each region, and wraps them all in one runtime module.

The module is LLVM IR, which TVM can both run at once and link into an exported library, with no C compiler. It holds
the engine files, and a function for each region that passes its engine and its arguments on to `_runtime.run`.
"""

import hashlib
import json
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import tvm
from tvm import relax

from .._build import build
from .._errors import Error
from .._writer import check_options
from . import _runtime
from ._sizes import evaluate
from ._translate import Translator

_LOAD_OPTIONS = ("target", "device", "threads")

# A TVMFFIAny is a type index, padding and a value. 8 is kTVMFFIRawStr and 4 is kTVMFFIOpaquePtr.
_FORWARD = """
%any = type { i32, i32, ptr }
declare i32 @TVMFFIFunctionGetGlobal(ptr, ptr)
declare i32 @TVMFFIFunctionCall(ptr, ptr, i32, ptr)
declare i32 @TVMFFIObjectDecRef(ptr)
declare void @TVMFFIErrorSetRaisedFromCStr(ptr, ptr)
declare ptr @memcpy(ptr, ptr, i64)

define private i32 @forward(ptr %label, ptr %engine, ptr %arguments, i32 %count, ptr %result) {
  %found = alloca ptr
  store ptr null, ptr %found
  call i32 @TVMFFIFunctionGetGlobal(ptr @runtime, ptr %found)
  %run = load ptr, ptr %found
  %absent = icmp eq ptr %run, null
  br i1 %absent, label %refuse, label %pass
refuse:
  call void @TVMFFIErrorSetRaisedFromCStr(ptr @error_kind, ptr @error_text)
  ret i32 -1
pass:
  %total = add i32 %count, 2
  %all = alloca %any, i32 %total
  %first = insertvalue %any { i32 8, i32 0, ptr null }, ptr %label, 2
  store %any %first, ptr %all
  %second = insertvalue %any { i32 4, i32 0, ptr null }, ptr %engine, 2
  %second_place = getelementptr %any, ptr %all, i32 1
  store %any %second, ptr %second_place
  %rest = getelementptr %any, ptr %all, i32 2
  %wide_count = zext i32 %count to i64
  %bytes = mul i64 %wide_count, 16
  call ptr @memcpy(ptr %rest, ptr %arguments, i64 %bytes)
  %status = call i32 @TVMFFIFunctionCall(ptr %run, ptr %all, i32 %total, ptr %result)
  call i32 @TVMFFIObjectDecRef(ptr %run)
  ret i32 %status
}
"""
_ENTRY = """
define i32 @"__tvm_ffi_{symbol}"(ptr %self, ptr %arguments, i32 %count, ptr %result) {{
  %status = call i32 @forward(ptr @label{index}, ptr @engine{index}, ptr %arguments, i32 %count, ptr %result)
  ret i32 %status
}}
"""


def generate(regions: Sequence[relax.Function], given: Mapping[str, Any], _constant_names: object) -> list[Any]:
    options = _plain(given)
    check_options(options, "TVM")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "regions.ll")
        with path.open("wb") as code:
            code.write(_prelude())
            for index, region in enumerate(regions):
                symbol = str(region.attrs["global_symbol"])
                engine = _engine_file(region, symbol, options, Path(folder, "region.kiln"))
                load = {key: options[key] for key in _LOAD_OPTIONS if key in options}
                label = json.dumps([hashlib.sha256(engine).hexdigest(), len(engine), load])
                code.write(_data(f"label{index}", label.encode()) + _data(f"engine{index}", engine))
                code.write(_ENTRY.format(symbol=symbol, index=index).encode())
        return [tvm.runtime.load_module(str(path))]


def _plain(value: Any) -> Any:
    """From TVM's containers to Python's."""
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, str):
        return str(value)
    return [_plain(item) for item in value] if isinstance(value, Sequence) and not isinstance(value, bytes) else value


def _engine_file(region: relax.Function, symbol: str, options: dict[str, Any], path: Path) -> bytes:
    try:
        translator = Translator()
        translator.region(region)
        shapes = _profiles(translator.bounded, options.get("dims", []))
        rest = {key: value for key, value in options.items() if key != "dims"}
        build(translator.network, shapes=shapes, **rest).save(path)
    except Error as error:
        raise Error(f"region {symbol!r}: {error}", error.code) from None
    return path.read_bytes()


def _profiles(inputs: dict[str, list[Any]], dims: Any) -> list[dict[str, list[list[int]]]]:
    """From ranges of symbols to ranges of a region's inputs, whose sizes may be any expressions over them."""
    profiles = []
    for ranges in dims if isinstance(dims, list) else [dims]:
        if not isinstance(ranges, dict):
            raise Error(
                f"dims is {dims!r}; give a dict by symbolic size, such as {{'n': (1, 4, 8)}}, or a list of them"
            )
        bounds = {name: [given] * 3 if isinstance(given, int) else given for name, given in ranges.items()}
        for name, three in bounds.items():
            if not isinstance(three, list) or [type(bound) for bound in three] != [int] * 3:
                raise Error(f"dims[{name!r}] is {three!r}; give one size, or (min, opt, max)")
        corners = [{name: three[corner] for name, three in bounds.items()} for corner in range(3)]
        profiles.append({name: [[evaluate(s, at) for s in sizes] for at in corners] for name, sizes in inputs.items()})
    return profiles


def _prelude() -> bytes:
    """An empty module of TVM's own gives the triple and the data layout, which its JIT insists on."""
    target = tvm.target.Target.current(allow_none=True)
    host = target and (target if target.kind.name == "llvm" else target.host)
    empty = tvm.get_global_func("codegen.LLVMModuleCreate")(str(host or "llvm"), "kiln").inspect_source("ll")
    lines = [line for line in empty.splitlines() if line.startswith("target ")]
    lines.append(f"@runtime = private constant {{ ptr, i64 }} {{ ptr @runtime_name, i64 {len(_runtime.NAME)} }}")
    texts = {
        "runtime_name": _runtime.NAME,
        "error_kind": "RuntimeError",
        "error_text": "this module holds TensorKiln engines; import tensorkiln.tvm before running it",
    }
    return "\n".join([*lines, _FORWARD]).encode() + b"".join(_data(name, text.encode()) for name, text in texts.items())


def _data(name: str, content: bytes) -> bytes:
    escaped = content.replace(b"\\", b"\\5C").replace(b'"', b"\\22")
    return b'@%s = private constant [%d x i8] c"%s\\00"\n' % (name.encode(), len(content) + 1, escaped)
