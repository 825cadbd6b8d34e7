"""An engine's fused groups, described as TensorRT describes layers."""

import json
from typing import TYPE_CHECKING, Any

from .._errors import Error
from ._enums import LayerInformationFormat
from ._logger import Reporter, logged

if TYPE_CHECKING:
    from ._engine import ICudaEngine

_TYPES = {"float32": "FP32", "float16": "FP16", "bfloat16": "BFloat16", "float8_e4m3fn": "FP8", "uint8": "UInt8"}


def group_name(group: Any) -> str:
    return " + ".join(group["nodes"]) or f"{group['operation']} {group['number']}"


def _tensor(access: Any) -> dict[str, Any]:
    dtype = _TYPES.get(access["dtype"], access["dtype"].title())
    return {"Name": access["name"], "Location": "Device", "Dimensions": access["shape"], "Format/Datatype": dtype}


def _layer(group: Any) -> dict[str, Any]:
    return {
        "Name": group_name(group),
        "LayerType": group["operation"],
        "Inputs": [_tensor(access) for access in group["reads"]],
        "Outputs": [_tensor(access) for access in group["writes"]],
        "TacticName": f"{group['tactic']} {group['detail']}".strip(),
        "StreamId": 0,
        "Metadata": "\x1f".join(f"[ONNX Layer: {node}]" for node in group["nodes"]),
    }


def _line(group: Any) -> str:
    return ", ".join(f"{key}: {value}" for key, value in _layer(group).items() if key != "Metadata")


class EngineInspector(Reporter):
    execution_context: Any = None

    def __init__(self, engine: "ICudaEngine") -> None:
        self._engine, self._logger = engine, engine._logger

    @logged(None)
    def get_layer_information(self, layer_index: int, format: LayerInformationFormat) -> str:
        groups = self._engine._description["groups"]
        if not 0 <= layer_index < len(groups):
            raise Error(f"there is no layer {layer_index}; the engine has {len(groups)}")
        group = groups[layer_index]
        return json.dumps(_layer(group), indent=2) if format == LayerInformationFormat.JSON else _line(group)

    def get_engine_information(self, format: LayerInformationFormat) -> str:
        groups, names = self._engine._description["groups"], self._engine._names
        if format != LayerInformationFormat.JSON:
            return "\n".join(["Layers:", *map(_line, groups), "", "Bindings:", *names])
        return json.dumps({"Layers": [_layer(group) for group in groups], "Bindings": names}, indent=2)
