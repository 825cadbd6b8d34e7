"""Reading ONNX into a network."""

import contextlib
import os
import re
from typing import Any

from .._errors import Error
from .._models import Path
from .._network import Network, Node
from .._partition import partition
from ._enums import ErrorCode, OnnxParserFlag
from ._logger import Flags, ILogger, Reporter
from ._network import INetworkDefinition
from ._onnx_layers import adopt
from ._plugins import is_operator
from ._version import MAJOR, versions


class ParserError:
    def __init__(self, error: Error, network: Network | None) -> None:
        self._description = str(error)
        named = re.search(r"(?:node|such as|node,) '(.*?)'(?: \(|\))", self._description)
        nodes = enumerate(network.nodes if network and named else [])
        culprits = ((i, node) for i, node in nodes if named and named[1] in (node.name, *node.outputs[:1]))
        self._index, self._node = next(culprits, (-1, Node("", [], [])))
        if network is None:
            self._code = ErrorCode.MODEL_DESERIALIZE_FAILED
        else:
            self._code = ErrorCode.UNSUPPORTED_NODE if error.code == "unsupported" else ErrorCode.INVALID_NODE

    def __repr__(self) -> str:
        return f"In node {self._index}: {self._code.name}: {self._description}"

    def code(self) -> ErrorCode:
        return self._code

    def desc(self) -> str:
        return self._description

    def node(self) -> int:
        return self._index

    def node_name(self) -> str:
        return self._node.name

    def node_operator(self) -> str:
        return self._node.op_type

    # TensorRT gives a place in its own source.

    def file(self) -> str:
        return ""

    func = file

    def line(self) -> int:
        return 0


def data_folder(path: Path | None) -> str:
    """Where the external data of a model in memory is: beside `path`, or in the current folder."""
    return os.path.dirname(path or "") or "."


@versions(
    before_11="supports_model", from_10="supports_model_v2 num_subgraphs get_subgraph_nodes is_subgraph_supported"
)
class OnnxParser(Flags, Reporter):
    def __init__(self, network: INetworkDefinition, logger: ILogger) -> None:
        self._network, self._logger = network, logger
        self._errors: list[ParserError] = []
        self._subgraphs: list[tuple[list[int], bool]] = []
        self.flags = (MAJOR >= 10) << int(OnnxParserFlag.NATIVE_INSTANCENORM)

    @property
    def num_errors(self) -> int:
        return len(self._errors)

    def get_error(self, index: int) -> ParserError | None:
        return self._errors[index] if 0 <= index < self.num_errors else None

    def clear_errors(self) -> None:
        self._errors.clear()

    def parse(self, model: Any, path: Path | None = None) -> bool:
        return self._parse(model if isinstance(model, bytes) else memoryview(model).tobytes(), data_folder(path))

    def parse_from_file(self, model: Path) -> bool:
        return self._parse(os.fspath(model), None)

    def supports_operator(self, op_name: str) -> bool:
        return is_operator(op_name) or is_operator(op_name, "com.microsoft")

    def supports_model(self, model: Any, path: Path | None = None) -> tuple[bool, list[tuple[list[int], bool]]]:
        return self._survey(model, path), list(self._subgraphs)

    def supports_model_v2(self, model: Any, path: Path | None = None) -> bool:
        return self._survey(model, path)

    @property
    def num_subgraphs(self) -> int:
        return len(self._subgraphs)

    def get_subgraph_nodes(self, index: int) -> list[int]:
        return list(self._subgraphs[index][0])

    def is_subgraph_supported(self, index: int) -> bool:
        return self._subgraphs[index][1]

    def get_used_vc_plugin_libraries(self) -> list[str]:
        return []

    def _parse(self, model: Path | bytes, folder: str | None) -> bool:
        graph, network = self._network._graph, None
        try:
            if graph.tensors:
                raise Error("the network is not empty; parse into a new one, and add layers afterwards")
            network = Network.read(model, data_folder=folder)
            network.check()
        except Error as error:
            self._errors.append(ParserError(error, network))
            self._logger.log(ILogger.ERROR, f"OnnxParser: {error}")
            return False
        if self._network._seen_empty:
            self._warn(
                "the network's layers were counted or walked before the model was parsed, when there were none, so a "
                "loop that sets their precision did nothing; move it after the call of parse"
            )
        adopt(graph, network)
        return True

    def _survey(self, model: Any, path: Path | None) -> bool:
        """Parses, and finds the parts that are supported."""
        content, folder = bytes(model), data_folder(path)
        supported, self._subgraphs = self._parse(content, folder), []
        with contextlib.suppress(Error):  # The errors tell of it.
            nodes = Network.read(content, data_folder=folder).nodes
            numbers = {node.name or next(filter(None, node.outputs), ""): index for index, node in enumerate(nodes)}
            if supported:
                self._subgraphs = [(list(range(len(nodes))), True)]
            else:
                parts = partition(content, data_folder=folder, min_size=1).parts
                self._subgraphs = [([numbers[name] for name in part.nodes], part.is_region) for part in parts]
        return supported
