"""Build an engine from an ONNX model, and run it on an NVIDIA GPU or a CPU.

>>> engine = tensorkiln.build("model.onnx", precision="fp16")
>>> outputs = engine.run({"x": array})
"""

from . import _native
from ._arrays import DeviceArray, TensorInfo
from ._build import build, load
from ._context import Context
from ._engine import Engine
from ._errors import Error
from ._network import Network, Node
from ._partition import Part, Partition, find_regions, partition
from ._plugins import load_plugin
from ._verify import Verification

__all__ = [
    "Context",
    "DeviceArray",
    "Engine",
    "Error",
    "Network",
    "Node",
    "Part",
    "Partition",
    "TensorInfo",
    "Verification",
    "build",
    "find_regions",
    "load",
    "load_plugin",
    "partition",
]
__version__ = _native.version()
