"""Plugins by name. Each is an operator: a built-in one such as EfficientNMS_TRT, or one from a TensorKiln plugin."""

import contextlib
import ctypes
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._errors import Error
from .._models import Path
from .._network import Network, Node
from .._plugins import load_plugin
from ._enums import LayerType, PluginFieldType
from ._graph import Graph, ITensor, Writer
from ._layer import ILayer, setting
from ._logger import ILogger, Logger, Reporter, logged

_MOST_OUTPUTS = 32


def is_operator(name: str, domain: str = "") -> bool:
    network = Network()
    try:
        network.append(Node(name, [], [], domain=domain))
        network.check()
    except Error as error:  # With no inputs most operators are wrong, but they are known.
        return error.code == "invalid_model"
    return True


def init_libnvinfer_plugins(logger: ILogger | None, namespace: str) -> bool:
    """Takes up the plugins that the script has opened with ctypes.CDLL, which in TensorRT register themselves."""
    registry, paths = IPluginRegistry(logger), set()
    with contextlib.suppress(OSError), open("/proc/self/maps", errors="surrogateescape") as maps:
        paths = {line[line.index("/") : -1] for line in maps if " r-xp " in line and "/" in line}
    succeeded = True
    for path in sorted(paths):
        with contextlib.suppress(OSError):
            if hasattr(ctypes.CDLL(path, os.RTLD_NOLOAD), "kiln_plugin_entry"):
                succeeded &= registry.load_library(path) is not None
    return succeeded


@dataclass
class PluginField:
    name: str = ""
    data: Any = None
    type: PluginFieldType = PluginFieldType.UNKNOWN

    def _attribute(self) -> Any:
        """A field does not say whether it is a list. As in ONNX exports for plugins, one number is taken for none."""
        if self.type == PluginFieldType.CHAR or isinstance(self.data, str | bytes):
            return self.data if isinstance(self.data, str) else bytes(self.data).rstrip(b"\0").decode()
        values = np.asarray(self.data).ravel().tolist()
        return values[0] if len(values) == 1 else values


class PluginFieldCollection(list[PluginField]):
    pass


@dataclass
class IPluginV2:
    plugin_type: str
    plugin_version: str
    plugin_namespace: str
    _attributes: dict[str, Any]

    def _output_count(self, graph: Graph, inputs: Sequence[ITensor]) -> int:
        """The most that the operator accepts; or 1, if it takes any number or these inputs are wrong."""
        with contextlib.suppress(Error):
            graph.write(tensor._producer for tensor in inputs)
        accepted = 1
        for count in range(1, _MOST_OUTPUTS + 1):
            trial, outputs = graph.network.copy(), [f"(trial output {index})" for index in range(count)]
            trial.append(self._node([tensor.name for tensor in inputs], outputs, ""))
            try:
                trial.type_of(outputs[0])
            except Error:
                return accepted
            accepted = count
        return 1

    def _node(self, inputs: Sequence[str], outputs: Sequence[str], name: str) -> Node:
        return Node(self.plugin_type, inputs, outputs, self._attributes, name, self.plugin_namespace)


@dataclass
class IPluginCreator:
    name: str
    plugin_version: str
    plugin_namespace: str

    def create_plugin(self, name: str, field_collection: Iterable[PluginField], phase: Any = None) -> IPluginV2:
        attributes = {field.name: field._attribute() for field in field_collection if field.data is not None}
        return IPluginV2(self.name, self.plugin_version, self.plugin_namespace, attributes)


class IPluginRegistry(Reporter):
    def __init__(self, logger: ILogger | None = None) -> None:
        self._logger = logger or Logger()

    @logged(None)
    def load_library(self, plugin_path: Path) -> str:
        load_plugin(plugin_path)
        return os.fspath(plugin_path)

    def get_plugin_creator(self, type: str, version: str = "1", plugin_namespace: str = "") -> IPluginCreator | None:
        """The namespace is the operator's domain."""
        return IPluginCreator(type, version, plugin_namespace) if is_operator(type, plugin_namespace) else None

    get_creator = get_plugin_creator

    @property
    def plugin_creator_list(self) -> list[IPluginCreator]:
        """Only the stock ones are listed."""
        return [IPluginCreator(name, "1", "") for name in ("EfficientNMS_TRT", "MultiscaleDeformableAttnPlugin_TRT")]

    all_creators = plugin_creator_list


def get_plugin_registry() -> IPluginRegistry:
    return IPluginRegistry()


class IPluginV2Layer(ILayer):
    _type = LayerType.PLUGIN_V2
    plugin = setting()

    def _write(self, out: Writer) -> None:
        inputs = [out.given(index) or "" for index in range(self.num_inputs)]
        outputs = [tensor.name for tensor in self._record.outputs]
        self._graph.network.append(self.plugin._node(inputs, outputs, self.name))
