"""TensorRT's Python API, on TensorKiln. It is not NVIDIA's.

    import tensorkiln.tensorrt as trt

`python -m tensorkiln.tensorrt script.py` does the same for a script that imports `tensorrt` itself. It presents itself
as 10.16, or as what KILN_TENSORRT_VERSION says: 8.6 or 11.
"""

# ruff: noqa: F401

import sys as _sys

from . import _version
from ._builder import Builder
from ._calibrators import (
    IInt8Calibrator,
    IInt8EntropyCalibrator,
    IInt8EntropyCalibrator2,
    IInt8LegacyCalibrator,
    IInt8MinMaxCalibrator,
)
from ._config import IBuilderConfig, IOptimizationProfile, IProgressMonitor
from ._context import IDebugListener, IExecutionContext, IOutputAllocator, IProfiler, Profiler
from ._engine import ICudaEngine, IStreamReader, IStreamWriter, Runtime
from ._enums import (
    ActivationType,
    BuilderFlag,
    CalibrationAlgoType,
    CumulativeOperation,
    DeviceType,
    ElementWiseOperation,
    EngineCapability,
    ErrorCode,
    ExecutionContextAllocationStrategy,
    FillOperation,
    GatherMode,
    HardwareCompatibilityLevel,
    InterpolationMode,
    LayerInformationFormat,
    LayerType,
    MatrixOperation,
    MemoryPoolType,
    NetworkDefinitionCreationFlag,
    OnnxParserFlag,
    PaddingMode,
    PluginFieldType,
    PoolingType,
    PreviewFeature,
    ProfilingVerbosity,
    QuantizationFlag,
    ReduceOperation,
    ResizeCoordinateTransformation,
    ResizeMode,
    ResizeRoundMode,
    ResizeSelector,
    RuntimePlatform,
    SampleMode,
    ScaleMode,
    ScatterMode,
    SliceMode,
    TacticSource,
    TensorFormat,
    TensorIOMode,
    TensorLocation,
    TensorRTPhase,
    TilingOptimizationLevel,
    TopKOperation,
    UnaryOperation,
    WeightsRole,
)
from ._graph import ITensor
from ._inspector import EngineInspector
from ._layer import ILayer
from ._layers_data import (
    ICastLayer,
    IConcatenationLayer,
    IConstantLayer,
    IFillLayer,
    IGatherLayer,
    IIdentityLayer,
    INonZeroLayer,
    IOneHotLayer,
    IScatterLayer,
    IShapeLayer,
    IShuffleLayer,
    ISliceLayer,
    ISqueezeLayer,
    IUnsqueezeLayer,
)
from ._layers_math import (
    IActivationLayer,
    ICumulativeLayer,
    IDequantizeLayer,
    IEinsumLayer,
    IElementWiseLayer,
    IMatrixMultiplyLayer,
    INormalizationLayer,
    IParametricReLULayer,
    IQuantizeLayer,
    IReduceLayer,
    IScaleLayer,
    ISelectLayer,
    ISoftMaxLayer,
    ITopKLayer,
    IUnaryLayer,
)
from ._layers_window import (
    IConvolutionLayer,
    IDeconvolutionLayer,
    IFullyConnectedLayer,
    IGridSampleLayer,
    ILRNLayer,
    IPaddingLayer,
    IPoolingLayer,
    IResizeLayer,
)
from ._logger import ILogger, Logger
from ._network import INetworkDefinition
from ._parser import OnnxParser, ParserError
from ._plugins import (
    IPluginCreator,
    IPluginRegistry,
    IPluginV2,
    IPluginV2Layer,
    PluginField,
    PluginFieldCollection,
    get_plugin_registry,
    init_libnvinfer_plugins,
)
from ._refitter import OnnxParserRefitter, Refitter
from ._timing_cache import ITimingCache
from ._types import DataType, Dims, Dims2, Dims3, Dims4, DimsHW, IHostMemory, Permutation, Weights, nptype, volume

__version__ = _version.VERSION
tensorrt = _sys.modules[__name__]  # where TensorRT's classes really live, and so what annotations often name

float32, float16, bfloat16 = DataType.FLOAT, DataType.HALF, DataType.BF16
int8, int32, int64, uint8, bool = DataType.INT8, DataType.INT32, DataType.INT64, DataType.UINT8, DataType.BOOL
fp8, int4, fp4, e8m0 = DataType.FP8, DataType.INT4, DataType.FP4, DataType.E8M0
