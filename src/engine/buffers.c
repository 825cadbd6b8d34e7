/* Device and pinned memory for callers that have no CUDA runtime of their own. */
#include "engine/engine.h"

typedef struct {
  const kiln_engine *engine;
  void *to;
  kiln_memory to_memory;
  const void *from;
  kiln_memory from_memory;
  size_t bytes;
} request;

void kiln_engine_check_online(const kiln_engine *engine) {
  if (engine->device->offline)
    kiln_raise(KILN_INVALID_ARGUMENT,
               "this engine was compiled for %s without a GPU, and cannot run; save it, and load it "
               "where it is to run",
               engine->device->name);
}

static void allocate(kiln_arena *scratch, void *user) {
  (void)scratch;
  request *r = user;
  kiln_engine_check_online(r->engine);
  r->to = r->engine->device->backend->allocate(r->engine->device, KILN_MAX(r->bytes, 1), r->to_memory);
}

static void release(kiln_arena *scratch, void *user) {
  (void)scratch;
  const request *r = user;
  r->engine->device->backend->release(r->engine->device, r->to, r->to_memory);
}

static void copy(kiln_arena *scratch, void *user) {
  (void)scratch;
  const request *r = user;
  kiln_engine_check_online(r->engine);
  r->engine->device->backend->copy(r->engine->device, NULL, r->to, r->to_memory, r->from, r->from_memory, r->bytes);
}

static kiln_status create(const kiln_engine *engine, kiln_memory memory, size_t bytes, void **out_address) {
  request r = {engine, .to_memory = memory, .bytes = bytes};
  kiln_status status = kiln_on_device(engine->device, NULL, allocate, &r);
  *out_address = r.to;
  return status;
}

static void destroy(const kiln_engine *engine, kiln_memory memory, void *address) {
  if (engine && address)
    kiln_status_destroy(kiln_on_device(engine->device, NULL, release, &(request){engine, address, memory}));
}

kiln_status kiln_buffer_create(const kiln_engine *engine, size_t bytes, void **out_address) {
  return engine && out_address ? create(engine, KILN_MEMORY_DEVICE, bytes, out_address) : kiln_null_argument(__func__);
}

kiln_status kiln_pinned_create(const kiln_engine *engine, size_t bytes, void **out_address) {
  return engine && out_address ? create(engine, KILN_MEMORY_HOST, bytes, out_address) : kiln_null_argument(__func__);
}

void kiln_buffer_destroy(const kiln_engine *engine, void *address) { destroy(engine, KILN_MEMORY_DEVICE, address); }
void kiln_pinned_destroy(const kiln_engine *engine, void *address) { destroy(engine, KILN_MEMORY_HOST, address); }

kiln_status kiln_buffer_copy(const kiln_engine *engine, void *to, kiln_memory to_memory, const void *from,
                             kiln_memory from_memory, size_t bytes) {
  if (!engine || (bytes && (!to || !from))) return kiln_null_argument(__func__);
  if (!bytes) return KILN_OK;
  return kiln_on_device(engine->device, NULL, copy, &(request){engine, to, to_memory, from, from_memory, bytes});
}
