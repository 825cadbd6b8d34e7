/* A region's engine: building it, and running it on ONNX Runtime's tensors from any number of threads. */
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "provider.h"

typedef struct runner {
  kiln_context *context;
  struct region *region;
  struct runner *next;
} runner;

typedef struct region {
  OrtNodeComputeInfo base;
  kiln_engine *engine;
  pthread_mutex_t lock;
  runner *idle;
} region;

static void give_back(void *resource) {
  runner *r = resource;
  pthread_mutex_lock(&r->region->lock);
  r->next = r->region->idle;
  r->region->idle = r;
  pthread_mutex_unlock(&r->region->lock);
}

static kiln_context *borrow_context(job *j, region *owner) {
  pthread_mutex_lock(&owner->lock);
  runner *r = owner->idle;
  if (r) owner->idle = r->next;
  pthread_mutex_unlock(&owner->lock);
  if (!r) r = calloc(1, sizeof *r);
  if (!r) job_fail(j, ORT_FAIL, "host memory is exhausted; free some");
  r->region = owner;
  job_defer(j, give_back, r);
  if (!r->context) job_check_kiln(j, kiln_context_create(owner->engine, &r->context));
  return r->context;
}

static size_t bytes_of(const kiln_tensor *tensor) { return element_count(tensor) * kiln_dtype_bytes(tensor->dtype); }

static bool is_known(const kiln_tensor *type) {
  for (int i = 0; i < type->rank; i++)
    if (type->shape[i] < 0) return false;
  return type->rank >= 0;
}

static void *allocate_output(job *j, OrtKernelContext *kernel, int index, const kiln_tensor *type) {
  OrtValue *value;
  void *data;
  ORT(j, KernelContext_GetOutput, kernel, (size_t)index, type->shape, (size_t)type->rank, &value);
  ORT(j, GetTensorMutableData, value, &data);
  return data;
}

typedef struct {
  region *region;
  OrtKernelContext *kernel;
} call;

/* Outputs are written in place, unless only the run can tell their size. */
static void run(job *j, void *user) {
  const call *c = user;
  kiln_context *context = borrow_context(j, c->region);
  int output_count = kiln_engine_output_count(c->region->engine);
  for (int i = 0; i < kiln_engine_input_count(c->region->engine); i++) {
    const OrtValue *value;
    ORT(j, KernelContext_GetInput, c->kernel, (size_t)i, &value);
    kiln_tensor input = tensor_of(j, value);
    job_check_kiln(j, kiln_context_set_input(context, i, &input));
  }
  job_check_kiln(j, kiln_context_bind(context));
  bool *late = NEW(j, bool, (size_t)output_count);
  for (int i = 0; i < output_count; i++) {
    kiln_tensor type;
    job_check_kiln(j, kiln_context_output(context, i, &type));
    late[i] = !is_known(&type);
    void *data = late[i] ? NULL : allocate_output(j, c->kernel, i, &type);
    job_check_kiln(j, kiln_context_set_output(context, i, data, late[i] ? 0 : bytes_of(&type), KILN_MEMORY_HOST));
  }
  job_check_kiln(j, kiln_context_run(context));
  for (int i = 0; i < output_count; i++) {
    if (!late[i]) continue;
    kiln_tensor result;
    job_check_kiln(j, kiln_context_output(context, i, &result));
    void *data = allocate_output(j, c->kernel, i, &result);
    if (bytes_of(&result)) memcpy(data, result.data, bytes_of(&result));
  }
}

static OrtStatus *compute(OrtNodeComputeInfo *info, void *state, OrtKernelContext *kernel) {
  (void)state;
  return job_run(run, &(call){(region *)info, kernel});
}

static OrtStatus *create_state(OrtNodeComputeInfo *info, OrtNodeComputeContext *context, void **out_state) {
  (void)context;
  *out_state = info;
  return NULL;
}

static void release_state(OrtNodeComputeInfo *info, void *state) { (void)info, (void)state; }

void provider_release_regions(OrtEp *ep, OrtNodeComputeInfo **regions, size_t count) {
  (void)ep;
  for (size_t i = 0; i < count; i++) {
    region *ending = (region *)regions[i];
    if (!ending) continue;
    for (runner *r = ending->idle, *next; r; r = next) {
      next = r->next;
      kiln_context_destroy(r->context);
      free(r);
    }
    kiln_engine_destroy(ending->engine);
    pthread_mutex_destroy(&ending->lock);
    free(ending);
    regions[i] = NULL;
  }
}

typedef struct {
  const provider *provider;
  const OrtGraph *graph;
  const OrtNode *fused;
  OrtNodeComputeInfo **out_region;
} order;

static void build(job *j, void *user) {
  const order *o = user;
  region *made = malloc(sizeof *made);
  if (!made) job_fail(j, ORT_FAIL, "host memory is exhausted; free some");
  *made = (region){{API_VERSION, create_state, compute, release_state}, .lock = PTHREAD_MUTEX_INITIALIZER};
  *o->out_region = &made->base;
  kiln_network *network = network_of_region(j, o->graph, o->fused);
  job_check_kiln(j, kiln_engine_build_from_network(network, settings_for(j, o->provider, network), &made->engine));
}

OrtStatus *provider_compile(OrtEp *ep, const OrtGraph **graphs, const OrtNode **fused, size_t count,
                            OrtNodeComputeInfo **out_regions, OrtNode **out_context_nodes) {
  (void)out_context_nodes;
  OrtStatus *status = ((provider *)ep)->mistake;
  ((provider *)ep)->mistake = NULL;
  for (size_t i = 0; i < count; i++) out_regions[i] = NULL;
  for (size_t i = 0; i < count && !status; i++)
    status = job_run(build, &(order){(provider *)ep, graphs[i], fused[i], &out_regions[i]});
  if (status) provider_release_regions(ep, out_regions, count);
  return status;
}
