"""Enumerations. Each has the members of all versions together, so only their names are to be relied on."""

import enum
import functools
from typing import Any

from ._version import MAJOR


@functools.total_ordering
class _Enumeration(enum.Enum):
    """Converts to an int but equals none: tools key one dict by the types of several libraries."""

    def __index__(self) -> int:
        return int(self.value)

    def __lt__(self, other: Any) -> bool:
        return int(self) < int(other)


class NetworkDefinitionCreationFlag(_Enumeration):
    EXPLICIT_BATCH = 0
    STRONGLY_TYPED = 0 if MAJOR == 11 else 1
    PREFER_AOT_PYTHON_PLUGINS, PREFER_JIT_PYTHON_PLUGINS, EXPLICIT_PRECISION = range(2, 5)


class BuilderFlag(_Enumeration):
    FP16, INT8, DEBUG, GPU_FALLBACK, REFIT, DISABLE_TIMING_CACHE, TF32, SPARSE_WEIGHTS, SAFETY_SCOPE = range(9)
    OBEY_PRECISION_CONSTRAINTS, PREFER_PRECISION_CONSTRAINTS, DIRECT_IO, REJECT_EMPTY_ALGORITHMS = range(9, 13)
    VERSION_COMPATIBLE, EXCLUDE_LEAN_RUNTIME, FP8, ERROR_ON_TIMING_CACHE_MISS, BF16 = range(13, 18)
    DISABLE_COMPILATION_CACHE, STRIP_PLAN, REFIT_IDENTICAL, WEIGHT_STREAMING, INT4, REFIT_INDIVIDUAL = range(18, 24)
    STRICT_NANS, MONITOR_MEMORY, FP4, EDITABLE_TIMING_CACHE, DISTRIBUTIVE_INDEPENDENCE = range(24, 29)
    STRICT_TYPES, ENABLE_TACTIC_HEURISTIC = range(29, 31)


class MemoryPoolType(_Enumeration):
    WORKSPACE, DLA_MANAGED_SRAM, DLA_LOCAL_DRAM, DLA_GLOBAL_DRAM, TACTIC_DRAM, TACTIC_SHARED_MEMORY = range(6)


class DeviceType(_Enumeration):
    GPU, DLA = range(2)


class EngineCapability(_Enumeration):
    STANDARD, SAFETY, DLA_STANDALONE = range(3)


class ProfilingVerbosity(_Enumeration):
    LAYER_NAMES_ONLY, NONE, DETAILED = range(3)
    DEFAULT, VERBOSE = 0, 2


class TacticSource(_Enumeration):
    CUBLAS, CUBLAS_LT, CUDNN, EDGE_MASK_CONVOLUTIONS, JIT_CONVOLUTIONS = range(5)


class PreviewFeature(_Enumeration):
    PROFILE_SHARING_0806, ALIASED_PLUGIN_IO_10_03, RUNTIME_ACTIVATION_RESIZE_10_10 = range(3)
    FASTER_DYNAMIC_SHAPES_0805, DISABLE_EXTERNAL_TACTIC_SOURCES_FOR_CORE_0805 = range(3, 5)


class HardwareCompatibilityLevel(_Enumeration):
    NONE, AMPERE_PLUS, SAME_COMPUTE_CAPABILITY = range(3)


class TilingOptimizationLevel(_Enumeration):
    NONE, FAST, MODERATE, FULL = range(4)


class RuntimePlatform(_Enumeration):
    SAME_AS_BUILD, WINDOWS_AMD64 = range(2)


class QuantizationFlag(_Enumeration):
    CALIBRATE_BEFORE_FUSION = 0


class CalibrationAlgoType(_Enumeration):
    LEGACY_CALIBRATION, ENTROPY_CALIBRATION, ENTROPY_CALIBRATION_2, MINMAX_CALIBRATION = range(4)


class OnnxParserFlag(_Enumeration):
    NATIVE_INSTANCENORM, ENABLE_UINT8_AND_ASYMMETRIC_QUANTIZATION_DLA = range(2)


class PluginFieldType(_Enumeration):
    FLOAT16, FLOAT32, FLOAT64, INT8, INT16, INT32, CHAR, DIMS, UNKNOWN, BF16, INT64 = range(11)


class TensorRTPhase(_Enumeration):
    BUILD, RUNTIME = range(2)


class ErrorCode(_Enumeration):
    SUCCESS, INTERNAL_ERROR, MEM_ALLOC_FAILED, MODEL_DESERIALIZE_FAILED, INVALID_VALUE, INVALID_GRAPH = range(6)
    INVALID_NODE, UNSUPPORTED_GRAPH, UNSUPPORTED_NODE = range(6, 9)


class TensorIOMode(_Enumeration):
    NONE, INPUT, OUTPUT = range(3)


class TensorLocation(_Enumeration):
    DEVICE, HOST = range(2)


class TensorFormat(_Enumeration):
    LINEAR, CHW2, HWC8, CHW4, CHW16, CHW32, DHWC8, CDHW32, HWC, DLA_LINEAR, DLA_HWC4, HWC16, DHWC = range(13)


class ExecutionContextAllocationStrategy(_Enumeration):
    STATIC, ON_PROFILE_CHANGE, USER_MANAGED = range(3)


class LayerInformationFormat(_Enumeration):
    ONELINE, JSON = range(2)


class WeightsRole(_Enumeration):
    KERNEL, BIAS, SHIFT, SCALE, CONSTANT, ANY = range(6)


class LayerType(_Enumeration):
    CONVOLUTION, CAST, ACTIVATION, POOLING, LRN, SCALE, SOFTMAX, DECONVOLUTION, CONCATENATION, ELEMENTWISE = range(10)
    PLUGIN, UNARY, PADDING, SHUFFLE, REDUCE, TOPK, GATHER, MATRIX_MULTIPLY, RAGGED_SOFTMAX, CONSTANT = range(10, 20)
    IDENTITY, PLUGIN_V2, SLICE, SHAPE, PARAMETRIC_RELU, RESIZE, TRIP_LIMIT, RECURRENCE, ITERATOR = range(20, 29)
    LOOP_OUTPUT, SELECT, FILL, QUANTIZE, DEQUANTIZE, CONDITION, CONDITIONAL_INPUT, CONDITIONAL_OUTPUT = range(29, 37)
    SCATTER, EINSUM, ASSERTION, ONE_HOT, NON_ZERO, GRID_SAMPLE, NMS, REVERSE_SEQUENCE, NORMALIZATION = range(37, 46)
    PLUGIN_V3, SQUEEZE, UNSQUEEZE, CUMULATIVE, DYNAMIC_QUANTIZE, ATTENTION_INPUT, ATTENTION_OUTPUT = range(46, 53)
    ROTARY_EMBEDDING, FULLY_CONNECTED, RNN_V2 = range(53, 56)


class ActivationType(_Enumeration):
    RELU, SIGMOID, TANH, LEAKY_RELU, ELU, SELU, SOFTSIGN, SOFTPLUS, CLIP, HARD_SIGMOID, SCALED_TANH = range(11)
    THRESHOLDED_RELU, GELU_ERF, GELU_TANH = range(11, 14)


class ElementWiseOperation(_Enumeration):
    SUM, PROD, MAX, MIN, SUB, DIV, POW, FLOOR_DIV, AND, OR, XOR, EQUAL, GREATER, LESS = range(14)


class UnaryOperation(_Enumeration):
    EXP, LOG, SQRT, RECIP, ABS, NEG, SIN, COS, TAN, SINH, COSH, ASIN, ACOS, ATAN, ASINH, ACOSH, ATANH = range(17)
    CEIL, FLOOR, ERF, NOT, SIGN, ROUND, ISINF, ISNAN = range(17, 25)


class ReduceOperation(_Enumeration):
    SUM, PROD, MAX, MIN, AVG = range(5)


class CumulativeOperation(_Enumeration):
    SUM = 0


class TopKOperation(_Enumeration):
    MAX, MIN = range(2)


class MatrixOperation(_Enumeration):
    NONE, TRANSPOSE, VECTOR = range(3)


class PoolingType(_Enumeration):
    MAX, AVERAGE, MAX_AVERAGE_BLEND = range(3)


class PaddingMode(_Enumeration):
    EXPLICIT_ROUND_DOWN, EXPLICIT_ROUND_UP, SAME_UPPER, SAME_LOWER = range(4)


class ScaleMode(_Enumeration):
    UNIFORM, CHANNEL, ELEMENTWISE = range(3)


class SampleMode(_Enumeration):
    STRICT_BOUNDS, WRAP, CLAMP, FILL, REFLECT = range(5)
    DEFAULT = 0


class InterpolationMode(_Enumeration):
    NEAREST, LINEAR, CUBIC = range(3)


class ResizeCoordinateTransformation(_Enumeration):
    ALIGN_CORNERS, ASYMMETRIC, HALF_PIXEL = range(3)


class ResizeSelector(_Enumeration):
    FORMULA, UPPER = range(2)


class ResizeRoundMode(_Enumeration):
    HALF_UP, HALF_DOWN, FLOOR, CEIL = range(4)


class GatherMode(_Enumeration):
    DEFAULT, ELEMENT, ND = range(3)


class ScatterMode(_Enumeration):
    ELEMENT, ND = range(2)


class FillOperation(_Enumeration):
    LINSPACE, RANDOM_UNIFORM, RANDOM_NORMAL = range(3)


SliceMode, ResizeMode = SampleMode, InterpolationMode
