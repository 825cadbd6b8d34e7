/* The part of cuDNN 9's backend interface that attention needs, declared here so that building needs no toolkit. */
#pragma once

#include "cuda/libraries.h"

enum {
  CUDNN_BACKEND_TENSOR_DESCRIPTOR = 17,
  CUDNN_BACKEND_OPERATION_SDPA_FWD_DESCRIPTOR = 41,
  CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR = 15,
  CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR = 4,
  CUDNN_BACKEND_ENGINECFG_DESCRIPTOR = 3,
  CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR = 5,
  CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR = 16,
  CUDNN_ATTR_TENSOR_UNIQUE_ID = 906,
  CUDNN_ATTR_TENSOR_DATA_TYPE = 901,
  CUDNN_ATTR_TENSOR_DIMENSIONS = 902,
  CUDNN_ATTR_TENSOR_STRIDES = 903,
  CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT = 900,
  CUDNN_ATTR_TENSOR_IS_BY_VALUE = 908,
  CUDNN_ATTR_OPERATION_SDPA_FWD_QDESC = 2800,
  CUDNN_ATTR_OPERATION_SDPA_FWD_KDESC = 2801,
  CUDNN_ATTR_OPERATION_SDPA_FWD_VDESC = 2802,
  CUDNN_ATTR_OPERATION_SDPA_FWD_ODESC = 2803,
  CUDNN_ATTR_OPERATION_SDPA_FWD_SCALEDESC = 2805,
  CUDNN_ATTR_OPERATIONGRAPH_HANDLE = 800,
  CUDNN_ATTR_OPERATIONGRAPH_OPS = 801,
  CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH = 201,
  CUDNN_ATTR_ENGINEHEUR_MODE = 200,
  CUDNN_ATTR_ENGINEHEUR_RESULTS = 202,
  CUDNN_ATTR_EXECUTION_PLAN_HANDLE = 400,
  CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG = 401,
  CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE = 402,
  CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS = 1000,
  CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS = 1001,
  CUDNN_ATTR_VARIANT_PACK_WORKSPACE = 1003,
  CUDNN_TYPE_HANDLE = 0,
  CUDNN_TYPE_DATA_TYPE = 1,
  CUDNN_TYPE_BOOLEAN = 2,
  CUDNN_TYPE_INT64 = 3,
  CUDNN_TYPE_VOID_PTR = 6,
  CUDNN_TYPE_HEUR_MODE = 8,
  CUDNN_TYPE_BACKEND_DESCRIPTOR = 15,
  CUDNN_DATA_FLOAT = 0,
  CUDNN_DATA_HALF = 2,
  CUDNN_DATA_BFLOAT16 = 9,
  CUDNN_HEUR_MODE_A = 3,
};

/* Its attention operation came with 9.13. */
enum { KILN_OLDEST_CUDNN = 91300 };

#define KILN_CUDNN_FUNCTIONS(X)                                                 \
  X(cudnnCreate, "", void **)                                                   \
  X(cudnnDestroy, "", void *)                                                   \
  X(cudnnSetStream, "", void *, void *)                                         \
  X(cudnnBackendCreateDescriptor, "", int, void **)                             \
  X(cudnnBackendDestroyDescriptor, "", void *)                                  \
  X(cudnnBackendSetAttribute, "", void *, int, int, int64_t, const void *)      \
  X(cudnnBackendGetAttribute, "", void *, int, int, int64_t, int64_t *, void *) \
  X(cudnnBackendFinalize, "", void *)                                           \
  X(cudnnBackendExecute, "", void *, void *, void *)

typedef struct {
  size_t (*cudnnGetVersion)(void);
  KILN_CUDNN_FUNCTIONS(KILN_FUNCTION_POINTER)
} kiln_cudnn_functions;

extern kiln_cudnn_functions kiln_cudnn;
/* Fills that once. Returns false if the library is missing or too old. */
bool kiln_cudnn_load(void);
