"""Our declarations of the driver, NVRTC and cuDNN agree with NVIDIA's headers. C++ compares them, at compile time."""

import re
import subprocess
from pathlib import Path

import pytest

INCLUDE = Path("/usr/local/cuda/include")
OURS = Path(__file__).parents[1] / "src/cuda"
OLDEST_CUDA = 12030  # of driver 545

pytestmark = pytest.mark.skipif(
    not all((INCLUDE / name).exists() for name in ("cudaTypedefs.h", "nvrtc.h", "cudnn_graph.h")),
    reason="needs the headers of the CUDA toolkit and cuDNN",
)

# The other constants have NVIDIA's names.
CONSTANTS = {
    "CUDA_DEVICE_MULTIPROCESSORS": "CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT",
    "CUDA_DEVICE_MAJOR": "CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR",
    "CUDA_DEVICE_MINOR": "CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR",
    "CUDA_FUNCTION_DYNAMIC_SHARED_BYTES": "CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES",
    "CUDA_FUNCTION_SHARED_CARVEOUT": "CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT",
    "CUDA_LAUNCH_PROGRAMMATIC": "CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION",
    "CUDA_PORT_PROGRAMMATIC": "CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC",
    "CUDA_EDGE_PROGRAMMATIC": "CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC",
    "CUDA_STREAM_NON_BLOCKING": "CU_STREAM_NON_BLOCKING",
    "CUDA_CAPTURE_RELAXED": "CU_STREAM_CAPTURE_MODE_RELAXED",
    "CUDA_MAP_PROMOTE_128_BYTES": "CU_TENSOR_MAP_L2_PROMOTION_L2_128B",
    **{f"CUDA_MAP_{name}": f"CU_TENSOR_MAP_DATA_TYPE_{name}" for name in ("UINT8", "UINT16", "UINT32", "TFLOAT32")},
    **{f"CUDA_MAP_SWIZZLE_{size}_BYTES": f"CU_TENSOR_MAP_SWIZZLE_{size}B" for size in (32, 64, 128)},
}

STRUCTURES = {
    ("cuda_kernel_node", "CUDA_KERNEL_NODE_PARAMS_v2"): "function:func grid:gridDimX block:blockDimX "
    "shared_bytes:sharedMemBytes arguments:kernelParams extra:extra kernel:kern context:ctx",
    ("cuda_launch_attribute", "CUlaunchAttribute"): "id:id value:value",
    ("cuda_launch_config", "CUlaunchConfig"): "grid:gridDimX block:blockDimX shared_bytes:sharedMemBytes "
    "stream:hStream attributes:attrs attribute_count:numAttrs",
    ("cuda_edge", "CUgraphEdgeData"): "from_port:from_port to_port:to_port type:type",
    ("cuda_tensor_map", "CUtensorMap"): "opaque:opaque",
}

HEADERS = "".join(
    re.sub(r"^#(include|pragma).*", "", (OURS / name).read_text(), flags=re.MULTILINE)
    for name in ("libraries.h", "cudnn_library.h")
)
FUNCTIONS = re.findall(r'^  X\((\w+), "(\w*)"', HEADERS, flags=re.MULTILINE)

PRELUDE = f"""
#include <stddef.h>
#include <stdint.h>
#include <type_traits>
#define _Alignas alignas
namespace ours {{
{HEADERS}
}}
#define __CUDA_API_VERSION_INTERNAL  // declares every version of a function under its symbol's name
#include <cuda.h>
#include <cudaTypedefs.h>
#include <cudnn_graph.h>
#include <nvrtc.h>

template <class T> constexpr size_t target_size = 0;
template <class T> constexpr size_t target_size<T *> = sizeof(T);
template <class T> constexpr bool is_handle = std::is_void_v<std::remove_pointer_t<T>>;
template <class A, class B> constexpr bool alike() {{
  if constexpr (is_handle<A>) return sizeof(B) == sizeof(void *);
  else return sizeof(A) == sizeof(B) && target_size<A> == target_size<B>;
}}
template <class R, class... A, class S, class... B> constexpr bool called_alike(R (*)(A...), S (*)(B...)) {{
  return alike<R, S>() && (alike<A, B>() && ...);
}}
"""


def assert_compiles(conditions):
    assert conditions
    source = PRELUDE + "".join(f"#undef {name}\n" for name, _ in FUNCTIONS)
    source += "".join(f'static_assert({condition}, "{condition}");\n' for condition in conditions)
    command = ["c++", "-std=c++17", "-fsyntax-only", "-w", f"-I{INCLUDE}", "-xc++", "-"]
    done = subprocess.run(command, input=source, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_constants():
    names = re.findall(r"^  ((?:CUDA|NVRTC|CUDNN)_\w+) = \d+", HEADERS, flags=re.MULTILINE)
    assert set(CONSTANTS) <= set(names)
    assert_compiles([f"int(ours::{name}) == int({CONSTANTS.get(name, name)})" for name in names])


def test_structures():
    conditions = []
    for (ours, theirs), members in STRUCTURES.items():
        conditions.append(f"sizeof(ours::{ours}) == sizeof({theirs})")
        for our_member, their_member in (pair.split(":") for pair in members.split()):
            conditions.append(f"offsetof(ours::{ours}, {our_member}) == offsetof({theirs}, {their_member})")
    assert_compiles(conditions)


def test_functions_take_what_we_pass():
    def table(name):
        return "cudnn" if name.startswith("cudnn") else "nvrtc" if name.startswith("nvrtc") else "driver"

    assert_compiles(
        [
            f"called_alike(decltype(ours::kiln_{table(name)}_functions::{name})(), &{name}{suffix})"
            for name, suffix in FUNCTIONS
        ]
    )


def test_the_oldest_driver_has_every_function():
    typedefs, conditions = (INCLUDE / "cudaTypedefs.h").read_text(), []
    for name, suffix in FUNCTIONS:
        if re.match("cu[A-Z]", name):
            versions = [each for each in re.findall(rf"\*PFN_{name}_v(\d+)\)", typedefs) if int(each) <= OLDEST_CUDA]
            assert versions, name
            same = (f"std::is_same_v<decltype(&{name}{suffix}), PFN_{name}_v{version}>" for version in versions)
            conditions.append(f"({' || '.join(same)})")
    assert_compiles(conditions)
