"""The network that scripts parse into, walk and add to."""

from collections.abc import Iterator, Sequence
from typing import Any

from .._errors import Error
from ._constructors import Constructors
from ._enums import NetworkDefinitionCreationFlag
from ._graph import Graph, ITensor
from ._layer import ILayer
from ._logger import ILogger, logged
from ._types import NUMPY, DataType, weights_array
from ._version import MAJOR, versions


@versions(
    only_8="add_convolution add_deconvolution add_pooling add_padding add_fully_connected",
    before_11="has_implicit_batch_dimension",
    from_10="mark_debug unmark_debug is_debug_tensor",
)
class INetworkDefinition(Constructors):
    has_implicit_batch_dimension = False

    def __init__(self, builder: Any, logger: ILogger, flags: int) -> None:
        self.builder, self.flags, self.name = builder, flags, "Unnamed Network 0"
        self._logger, self._graph = logger, Graph(logger)
        self._seen_empty = False

    def __len__(self) -> int:
        return self.num_layers

    def __bool__(self) -> bool:
        return True

    def __getitem__(self, index: int) -> ILayer:
        return ILayer(self._graph, self._graph.records[index])

    def __iter__(self) -> Iterator[ILayer]:
        return (self[index] for index in range(self.num_layers))

    @property
    def num_layers(self) -> int:
        self._seen_empty |= not self._graph.records
        return len(self._graph.records)

    @property
    def num_inputs(self) -> int:
        return len(self._graph.inputs)

    @property
    def num_outputs(self) -> int:
        return len(self._graph.outputs)

    def get_flag(self, flag: NetworkDefinitionCreationFlag) -> bool:
        return bool(self.flags >> int(flag) & 1) or (int(flag) == 0 and MAJOR == 11)

    def get_layer(self, index: int) -> ILayer | None:
        return self[index] if 0 <= index < self.num_layers else None

    def get_input(self, index: int) -> ITensor | None:
        return self._graph.inputs[index] if 0 <= index < self.num_inputs else None

    def get_output(self, index: int) -> ITensor | None:
        return self._graph.outputs[index] if 0 <= index < self.num_outputs else None

    @logged(None)
    def add_input(self, name: str, dtype: DataType, shape: Sequence[int]) -> ITensor:
        graph = self._graph
        if name in graph.tensors:
            raise Error(f"there is a tensor {name!r} already; choose another name")
        graph.network.add_input(name, NUMPY[dtype], shape)
        graph.inputs.append(graph.tensor(name))
        return graph.inputs[-1]

    @logged(None)
    def mark_output(self, tensor: ITensor) -> None:
        if not self._graph.check_own(tensor).is_network_output:
            self._graph.outputs.append(tensor)

    @logged(None)
    def unmark_output(self, tensor: ITensor) -> None:
        if self._graph.check_own(tensor).is_network_output:
            self._graph.outputs.remove(tensor)

    @logged(False)
    def mark_debug(self, tensor: ITensor) -> bool:
        self._graph.check_own(tensor)._debug = True
        return True

    @logged(False)
    def unmark_debug(self, tensor: ITensor) -> bool:
        self._graph.check_own(tensor)._debug = False
        return True

    def is_debug_tensor(self, tensor: ITensor) -> bool:
        return tensor._debug

    def set_weights_name(self, weights: Any, name: str) -> bool:
        """The name by which a Refitter knows the weights of an added layer."""
        array = weights_array(weights)
        self._graph.take_back()
        self._graph.weight_names[array.ctypes.data] = name, array
        return True
