#include "cuda/cudnn_attention.h"

#include <pthread.h>

#include "cuda/cudnn_library.h"
#include "cuda/source.h"

enum { QUERIES, KEYS, VALUES, RESULT, SCALE, OPERAND_COUNT, RANK = 4, MOST_ENGINES = 8 };

/* All that a plan depends on. */
typedef struct {
  char name[8];
  int64_t type, dims[SCALE][RANK], strides[SCALE][RANK];
} problem;

/* Contexts share it, and a handle has one stream at a time. */
typedef struct {
  void *handle, *plan; /* The plan is NULL if cuDNN has none. */
  pthread_mutex_t lock;
} planned;

typedef struct {
  kiln_cuda_kernel base;
  planned *planned;
} cudnn_kernel;

/* It has no bias and no epilogue, and every size must be known. */
static bool describe(const kiln_group *group, problem *out) {
  kiln_dtype dtype = group->anchor->operand_dtype;
  bool fits = group->accesses.count == SCALE && !group->large;
  KILN_EACH(instruction, group->epilogue.code)
    fits &= instruction->action != KILN_DO_OP || instruction->op == KILN_OP_CAST;
  *out = (problem){"cudnn", dtype == KILN_FLOAT16 ? CUDNN_DATA_HALF : CUDNN_DATA_BFLOAT16};
  for (int i = 0; i < SCALE && fits; i++) {
    const kiln_access *x = &group->accesses.at[i];
    fits = x->dtype == dtype && x->shape.rank <= RANK && kiln_is_chunked(x, x->shape.rank - 1, 8);
    int64_t reach = 1;
    for (int axis = RANK - 1, own = x->shape.rank - 1; axis >= 0 && fits; axis--, own--) {
      bool single = own < 0 || kiln_size_is(x->shape.dims[own], 1);
      fits = single || (kiln_size_is_constant(x->shape.dims[own]) && kiln_size_is_constant(x->layout.strides[own]) &&
                        x->layout.strides[own].constant > 0 && x->shape.dims[own].constant > 0);
      out->dims[i][axis] = single ? 1 : x->shape.dims[own].constant;
      out->strides[i][axis] = single ? reach : x->layout.strides[own].constant;
      reach = KILN_MAX(reach, out->dims[i][axis] * out->strides[i][axis]);
    }
  }
  return fits;
}

/* ---- Descriptors. cuDNN refuses to finish one that lacks an attribute, so only that step needs checking. */

static void destroy_descriptor(void *descriptor) { kiln_cudnn.cudnnBackendDestroyDescriptor(descriptor); }

static void *create(kiln_arena *arena, int kind) {
  void *descriptor = NULL;
  if (!kiln_cudnn.cudnnBackendCreateDescriptor(kind, &descriptor))
    kiln_arena_defer(arena, destroy_descriptor, descriptor);
  return descriptor;
}

static void set(void *descriptor, int attribute, int type, int count, const void *values) {
  if (descriptor) kiln_cudnn.cudnnBackendSetAttribute(descriptor, attribute, type, count, values);
}

static void attach(void *descriptor, int attribute, void *other) {
  if (other) set(descriptor, attribute, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, (const void *)&other);
}

static void *finish(void *descriptor) {
  return descriptor && !kiln_cudnn.cudnnBackendFinalize(descriptor) ? descriptor : NULL;
}

static void *create_operand(kiln_arena *arena, const problem *p, int64_t number) {
  static const int64_t ones[RANK] = {1, 1, 1, 1}, alignment = 16;
  bool is_scale = number == SCALE;
  void *tensor = create(arena, CUDNN_BACKEND_TENSOR_DESCRIPTOR);
  set(tensor, CUDNN_ATTR_TENSOR_UNIQUE_ID, CUDNN_TYPE_INT64, 1, &(int64_t){number + 1});
  set(tensor, CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, 1, &(int){is_scale ? CUDNN_DATA_FLOAT : (int)p->type});
  set(tensor, CUDNN_ATTR_TENSOR_DIMENSIONS, CUDNN_TYPE_INT64, RANK, is_scale ? ones : p->dims[number]);
  set(tensor, CUDNN_ATTR_TENSOR_STRIDES, CUDNN_TYPE_INT64, RANK, is_scale ? ones : p->strides[number]);
  set(tensor, CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, CUDNN_TYPE_INT64, 1, &alignment);
  set(tensor, CUDNN_ATTR_TENSOR_IS_BY_VALUE, CUDNN_TYPE_BOOLEAN, 1, &is_scale);
  return finish(tensor);
}

static void *create_heuristic(kiln_arena *arena, void *handle, const problem *p) {
  static const int roles[] = {CUDNN_ATTR_OPERATION_SDPA_FWD_QDESC, CUDNN_ATTR_OPERATION_SDPA_FWD_KDESC,
                              CUDNN_ATTR_OPERATION_SDPA_FWD_VDESC, CUDNN_ATTR_OPERATION_SDPA_FWD_ODESC,
                              CUDNN_ATTR_OPERATION_SDPA_FWD_SCALEDESC};
  void *operation = create(arena, CUDNN_BACKEND_OPERATION_SDPA_FWD_DESCRIPTOR);
  for (int i = 0; i < OPERAND_COUNT; i++) {
    void *operand = create_operand(arena, p, i);
    if (!operand) return NULL; /* The scale is optional, and would not be missed. */
    attach(operation, roles[i], operand);
  }
  void *graph = create(arena, CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR);
  set(graph, CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, 1, (const void *)&handle);
  attach(graph, CUDNN_ATTR_OPERATIONGRAPH_OPS, finish(operation));
  void *heuristic = create(arena, CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR);
  attach(heuristic, CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, finish(graph));
  set(heuristic, CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, 1, &(int){CUDNN_HEUR_MODE_A});
  return finish(heuristic);
}

/* For the first engine that cuDNN recommends and that accepts the problem; or NULL. */
static void *create_plan(kiln_arena *arena, void *handle, const problem *p) {
  void *heuristic = create_heuristic(arena, handle, p), *engines[MOST_ENGINES];
  for (int i = 0; i < MOST_ENGINES; i++)
    if (!(engines[i] = create(arena, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR))) return NULL;
  int64_t count = 0, bytes;
  if (!heuristic ||
      kiln_cudnn.cudnnBackendGetAttribute(heuristic, CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_TYPE_BACKEND_DESCRIPTOR,
                                          MOST_ENGINES, &count, (void *)engines))
    return NULL;
  for (int i = 0; i < KILN_MIN(count, MOST_ENGINES); i++) {
    void *plan = create(arena, CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
    set(plan, CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE, 1, (const void *)&handle);
    attach(plan, CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, engines[i]);
    if (finish(plan) &&
        !kiln_cudnn.cudnnBackendGetAttribute(plan, CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64, 1,
                                             &(int64_t){0}, &bytes) &&
        bytes <= KILN_CUDNN_WORKSPACE_BYTES)
      return plan;
  }
  return NULL;
}

static void destroy_handle(void *handle) { kiln_cudnn.cudnnDestroy(handle); }

/* Planning compiles, so it is done once for each problem. */
static planned *find_plan(kiln_workshop *shop, const problem *p) {
  void **slot = kiln_table_slot(&shop->packed, p, sizeof *p);
  if (!*slot && shop->inherited) *slot = kiln_table_find(shop->inherited, p, sizeof *p);
  if (*slot) return *slot;
  planned *found = *slot = kiln_duplicate(shop->arena, &(planned){.lock = PTHREAD_MUTEX_INITIALIZER}, sizeof *found);
  if (!kiln_cudnn_load()) {
    kiln_log(shop->reporter, KILN_LOG_WARNING,
             "cuDNN 9.13 or later was not found, so attention uses TensorKiln's own kernel; install cuDNN, or do not "
             "ask for it");
  } else if (kiln_cudnn.cudnnCreate(&found->handle)) {
    kiln_log(shop->reporter, KILN_LOG_WARNING,
             "cuDNN did not start, so attention uses TensorKiln's own kernel; install the cuDNN for the driver's "
             "version of CUDA, or do not ask for it");
  } else {
    kiln_arena_defer(shop->arena, destroy_handle, found->handle);
    found->plan = create_plan(shop->arena, found->handle, p);
  }
  return found;
}

bool kiln_cudnn_takes(kiln_workshop *shop, const kiln_group *group) {
  problem p;
  return shop->cudnn && !shop->device->offline && describe(group, &p) && find_plan(shop, &p)->plan;
}

/* ---- The tactic, whose candidate is proposed among those of attention.c */

static const char *enqueue(const kiln_call *call, void *const *tensors, void *workspace, void *stream) {
  static const int64_t numbers[] = {1, 2, 3, 4, 5};
  planned *own = ((const cudnn_kernel *)call->kernel)->planned;
  const void *addresses[] = {tensors[QUERIES], tensors[KEYS], tensors[VALUES], tensors[RESULT],
                             &call->kernel->group->anchor->as.attention.scale};
  void *operands = NULL;
  if (kiln_cudnn.cudnnBackendCreateDescriptor(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR, &operands))
    return "cuDNN is out of memory; free some";
  set(operands, CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, CUDNN_TYPE_INT64, OPERAND_COUNT, numbers);
  set(operands, CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, OPERAND_COUNT, (const void *)addresses);
  set(operands, CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, 1, (const void *)&workspace);
  pthread_mutex_lock(&own->lock);
  bool done = finish(operands) && !kiln_cudnn.cudnnSetStream(own->handle, stream) &&
              !kiln_cudnn.cudnnBackendExecute(own->handle, own->plan, operands);
  pthread_mutex_unlock(&own->lock);
  destroy_descriptor(operands);
  return done ? NULL : "cuDNN could not launch its kernel; build the engine without cuDNN";
}

static kiln_kernel *prepare(kiln_workshop *shop, const kiln_problem *task, const kiln_config *config) {
  (void)config;
  problem p;
  KILN_ASSERT(describe(task->group, &p));
  cudnn_kernel *kernel = KILN_NEW(shop->arena, cudnn_kernel, 1);
  *kernel = (cudnn_kernel){{.enqueue = enqueue}, find_plan(shop, &p)};
  KILN_ASSERT(kernel->planned->plan);
  return &kernel->base.base;
}

static void bind(kiln_arena *arena, const kiln_device *device, const int64_t *sizes, kiln_call *call) {
  (void)device;
  kiln_cuda_launch_create(arena, sizes, call)->blocks[0] = 1; /* one node of a recording */
  call->workspace_bytes = KILN_CUDNN_WORKSPACE_BYTES;
}

const kiln_tactic kiln_cudnn_attention = {.name = "cudnn", .prepare = prepare, .bind = bind};
