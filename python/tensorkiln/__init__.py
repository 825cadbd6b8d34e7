"""Build an engine from an ONNX model, and run it on an NVIDIA GPU or a CPU.

>>> engine = tensorkiln.build("model.onnx", precision="fp16")
>>> outputs = engine.run({"x": array})
"""

from . import _native
from ._arrays import DeviceArray, TensorInfo
from ._build import build, calibrate, calibrator, load
from ._calibration import Calibration, Calibrator
from ._context import Context
from ._engine import Engine
from ._errors import Error
from ._formats import IOFormat, Normalization
from ._network import Network, Node
from ._partition import Part, Partition, find_regions, partition
from ._plugins import load_plugin
from ._verify import Verification

__all__ = [
    "Calibration",
    "Calibrator",
    "Context",
    "DeviceArray",
    "Engine",
    "Error",
    "IOFormat",
    "Network",
    "Node",
    "Normalization",
    "Part",
    "Partition",
    "TensorInfo",
    "Verification",
    "build",
    "calibrate",
    "calibrator",
    "find_regions",
    "load",
    "load_plugin",
    "partition",
]
__version__ = _native.version()
