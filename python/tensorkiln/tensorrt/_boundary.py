"""From a graph to the network that is built, with the types and formats that the script gave its inputs and outputs."""

from dataclasses import dataclass, field, replace

from .._arrays import DTYPE_NUMBERS
from .._network import Network
from ._enums import TensorFormat
from ._graph import Graph, ITensor
from ._types import FROM_NUMPY, NUMPY, DataType

DEBUG_SUFFIX = " (debug)"  # of the outputs that only a debug listener sees

FLOATS = {DataType.FLOAT: "fp32", DataType.HALF: "fp16", DataType.BF16: "bf16"}
_FORMAT_TYPES = FLOATS | {DataType.INT8: "int8", DataType.FP8: "fp8"}


@dataclass
class Finished:
    network: Network
    input_formats: dict[str, str] = field(default_factory=dict)
    output_formats: dict[str, str] = field(default_factory=dict)


def _needs_cast(tensor: ITensor, inner: DataType | None, formats: dict[str, str]) -> bool:
    """Notes the tensor's IO format, if it needs one. That converts floats, with a scale where they become 8 bits."""
    layout = next((each for each in TensorFormat if tensor.allowed_formats >> int(each) & 1), TensorFormat.LINEAR)
    converts = inner != tensor.dtype and inner in FLOATS and tensor.dtype in _FORMAT_TYPES
    if converts or layout != TensorFormat.LINEAR:
        spelling = "chw" if layout == TensorFormat.LINEAR else layout.name.lower()
        formats[tensor.name] = f"{_FORMAT_TYPES[tensor.dtype]}:{spelling}" if converts else spelling
    return inner != tensor.dtype and not converts


def finish(graph: Graph) -> Finished:
    graph.write(graph.records)
    finished = Finished(network := graph.network.copy())
    # Parsed nodes get their names only now, since after any change the network must find its types again.
    for index, record in enumerate(record for record in graph.records if not record.write):
        if (node := network.node(index)).name != record.name:
            network.replace(index, replace(node, name=record.name))
    for index, tensor in enumerate(graph.inputs):
        inner, axes = network.input(index)
        if _needs_cast(tensor, FROM_NUMPY.get(inner), finished.input_formats) and axes is not None:
            network.rename(tensor.name, hidden := f"{tensor.name} (converted)")
            network.set_input(index, tensor.name, NUMPY[tensor.dtype], axes)
            network.add("Cast", tensor.name, to=DTYPE_NUMBERS[inner], output=hidden)
    for tensor in graph.outputs:
        inner = graph.type_of(tensor).dtype
        known = not tensor.is_network_input and (inner in DTYPE_NUMBERS or tensor._dtype)
        if known and _needs_cast(tensor, FROM_NUMPY.get(inner), finished.output_formats):
            network.rename(tensor.name, hidden := f"{tensor.name} (unconverted)")
            network.add("Cast", hidden, to=DTYPE_NUMBERS[NUMPY[tensor.dtype]], output=tensor.name)
    outputs = [tensor.name for tensor in graph.outputs]
    for name, tensor in graph.tensors.items():
        if tensor._debug:
            outputs.append(network.add("Cast", name, to=DTYPE_NUMBERS[NUMPY[tensor.dtype]], output=name + DEBUG_SUFFIX))
    if outputs != network.outputs:  # Marking anew loses the declared types, which help where ranks are open.
        for name in network.outputs:
            network.unmark_output(name)
        for name in outputs:
            network.mark_output(name)
    return finished
