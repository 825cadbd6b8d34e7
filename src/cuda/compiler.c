#include "cuda/compiler.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/cache.h"
#include "cuda/cuda.h"

#define CACHE_KIND "kernels"

enum { MOST_FILES = 64 };

/* One distinct source. */
typedef struct {
  const kiln_cuda_kernel *kernel;
  kiln_code_entry entry;
  char *compiled, *log; /* from malloc, since they are made on pool threads */
  void *function;
} unit;

typedef struct {
  const kiln_reporter *reporter;
  char arch[32];
  const char *names[MOST_FILES], *texts[MOST_FILES];
  int file_count;
  KILN_LIST(unit *) missing;
  int done;
  bool cancelled;
} job;

static void free_results(void *resource) {
  const unit *u = resource;
  free(u->compiled);
  free(u->log);
}

/* Leaves neither code nor a log if memory runs out. */
static void compile_unit(const job *j, unit *u) {
  const char *options[] = {
      j->arch,
      "--std=c++17",
      "--disable-warnings",
      "--modify-stack-limit=false", /* or it would lift the whole process's limit while it works */
      "--minimal",                  /* since 12.4: leaves out parts of CUDA that take time to declare */
      "--no-cache",                 /* since 12.9: or it would start the driver, and keep a second cache beside ours */
  };
  int major = 0, minor = 0;
  kiln_nvrtc.nvrtcVersion(&major, &minor);
  int option_count = KILN_COUNT(options) - (major == 12 && minor < 4) - (major == 12 && minor < 9);
  void *program;
  size_t bytes = 0;
  u->entry.code = (kiln_bytes){0};
  if (kiln_nvrtc.nvrtcCreateProgram(&program, u->kernel->source, "kernel.cu", j->file_count, j->texts, j->names))
    return;
  cuda_result result = kiln_nvrtc.nvrtcCompileProgram(program, option_count, options);
  if (!result && !kiln_nvrtc.nvrtcGetCUBINSize(program, &bytes) && bytes) {
    u->compiled = malloc(bytes);
    if (u->compiled && !kiln_nvrtc.nvrtcGetCUBIN(program, u->compiled))
      u->entry.code = (kiln_bytes){u->compiled, bytes};
  } else if (result != NVRTC_ERROR_OUT_OF_MEMORY && !kiln_nvrtc.nvrtcGetProgramLogSize(program, &bytes)) {
    u->log = calloc(bytes + 1, 1);
    if (u->log) kiln_nvrtc.nvrtcGetProgramLog(program, u->log);
  }
  kiln_nvrtc.nvrtcDestroyProgram(&program);
}

static void compile_task(void *argument, int64_t index, int thread) {
  job *j = argument;
  if (__atomic_load_n(&j->cancelled, __ATOMIC_RELAXED)) return;
  compile_unit(j, j->missing.at[index]);
  int done = __atomic_add_fetch(&j->done, 1, __ATOMIC_RELAXED);
  const kiln_reporter *r = j->reporter;
  if (!thread && r->progress && r->progress(r->progress_user, "Compiling kernels", done, j->missing.count))
    __atomic_store_n(&j->cancelled, true, __ATOMIC_RELAXED);
}

static void compile_missing(const kiln_workshop *shop, job *j) {
  if (!j->missing.count) return;
  kiln_nvrtc_load();
  double start = kiln_seconds();
  kiln_progress(shop->reporter, "Compiling kernels", 0, j->missing.count);
  kiln_threads_run(shop->device->threads, j->missing.count, compile_task, j);
  if (j->cancelled) kiln_raise(KILN_CANCELLED, "the build was cancelled");
  KILN_EACH(each, j->missing) {
    const unit *u = *each;
    if (u->entry.code.size) {
      kiln_cache_write(shop->scratch, shop->cache_folder, CACHE_KIND, u->entry.key, u->entry.code);
      continue;
    }
    if (!u->log)
      kiln_raise(KILN_OUT_OF_MEMORY, "host memory ran out while compiling kernels; free some, or use fewer threads");
    kiln_log(shop->reporter, KILN_LOG_VERBOSE, "the kernel that did not compile:\n%s", u->kernel->source);
    kiln_raise(KILN_DEVICE_ERROR,
               "NVRTC could not compile a '%s' kernel for %s; use an NVRTC that knows this GPU, or report "
               "this:\n%.2000s",
               u->kernel->name, shop->device->name, u->log);
  }
  kiln_progress(shop->reporter, "Compiling kernels", j->missing.count, j->missing.count);
  kiln_log(shop->reporter, KILN_LOG_INFO, "compiled %d kernels in %.1f s", j->missing.count, kiln_seconds() - start);
}

static void unload(void *module) { kiln_driver.cuModuleUnload(module); }

/* Returns false if the driver does not understand the code, as when a later CUDA compiled it. */
static bool load_function(const kiln_workshop *shop, unit *u) {
  u->entry.code.data = kiln_duplicate(shop->arena, u->entry.code.data, u->entry.code.size);
  if (shop->device->offline) return true;
  void *module, *function;
  cuda_result result = kiln_driver.cuModuleLoadData(&module, u->entry.code.data);
  if (result == CUDA_ERROR_INVALID_IMAGE || result == CUDA_ERROR_NO_BINARY_FOR_GPU) return false;
  kiln_driver_check(result, "cuModuleLoadData");
  kiln_arena_defer(shop->arena, unload, module);
  KILN_CUDA(cuModuleGetFunction, &function, module, u->kernel->name);
  KILN_CUDA(cuFuncSetAttribute, function, CUDA_FUNCTION_DYNAMIC_SHARED_BYTES, u->kernel->shared_bytes);
  /* Kernels that divide an SM's memory differently cannot share it, so one could not start before the other ends. */
  KILN_CUDA(cuFuncSetAttribute, function, CUDA_FUNCTION_SHARED_CARVEOUT, 100);
  u->function = function;
  return true;
}

static _Noreturn void raise_driver_is_older(void) {
  int driver = 0, major = 0, minor = 0;
  kiln_driver.cuDriverGetVersion(&driver);
  kiln_nvrtc.nvrtcVersion(&major, &minor);
  kiln_raise(KILN_DEVICE_ERROR,
             "the GPU driver, which is for CUDA %d.%d, cannot load what NVRTC %d.%d compiles; update the driver, or "
             "install NVRTC %d and set KILN_CUDA_PATH to its folder",
             driver / 1000, driver % 1000 / 10, major, minor, driver / 1000);
}

static void start_job(job *j, const kiln_workshop *shop, uint64_t *out_seeds) {
  int arch = kiln_gpu(shop->device)->arch;
  j->reporter = shop->reporter;
  snprintf(j->arch, sizeof j->arch, "--gpu-architecture=sm_%d%s", arch, arch == 90 ? "a" : "");
  for (int i = 0; i < 2; i++) out_seeds[i] = kiln_hash(j->arch, strlen(j->arch), (uint64_t)i);
  for (const kiln_kernel_file *file = kiln_kernel_files; file->name; file++) {
    KILN_ASSERT(j->file_count < MOST_FILES);
    j->names[j->file_count] = file->name;
    j->texts[j->file_count++] = file->text;
    for (int i = 0; i < 2; i++) out_seeds[i] = kiln_hash(file->text, strlen(file->text), out_seeds[i]);
  }
}

void kiln_cuda_compile(kiln_workshop *shop, kiln_kernel *const *kernels, int count, const kiln_code_cache *known,
                       kiln_code_cache *used) {
  kiln_arena *scratch = kiln_arena_create(shop->arena);
  job j = {0};
  uint64_t seeds[2];
  start_job(&j, shop, seeds);
  kiln_table units = {.arena = scratch}, codes = {.arena = scratch};
  KILN_EACH(entry, *known) *kiln_table_slot(&codes, entry->key, sizeof entry->key) = &entry->code;

  unit **of_kernel = KILN_NEW(scratch, unit *, count);
  for (int i = 0; i < count; i++) {
    const kiln_cuda_kernel *kernel = (const kiln_cuda_kernel *)kernels[i];
    if (!kernel->source) continue; /* a plugin that brings its own code */
    size_t length = strlen(kernel->source);
    kiln_code_entry entry = {
        {kiln_hash(kernel->source, length, seeds[0]), kiln_hash(kernel->source, length, seeds[1])}};
    void **slot = kiln_table_slot(&units, entry.key, sizeof entry.key);
    if (!*slot) {
      const kiln_bytes *code = kiln_table_find(&codes, entry.key, sizeof entry.key);
      entry.code = code ? *code : kiln_cache_read(scratch, shop->cache_folder, CACHE_KIND, entry.key);
      *slot = kiln_duplicate(scratch, &(unit){kernel, entry}, sizeof(unit));
      kiln_arena_defer(scratch, free_results, *slot);
      if (!entry.code.size || !load_function(shop, *slot)) KILN_PUSH(scratch, j.missing, *slot);
    }
    of_kernel[i] = *slot;
  }
  compile_missing(shop, &j);
  KILN_EACH(each, j.missing)
    if (!load_function(shop, *each)) raise_driver_is_older();

  for (int i = 0; i < count; i++) {
    unit *u = of_kernel[i];
    if (!u) continue;
    kiln_cuda_kernel *kernel = (kiln_cuda_kernel *)kernels[i];
    if (u->kernel == kernel) KILN_PUSH(shop->arena, *used, u->entry);
    kernel->function = u->function;
  }
  kiln_arena_destroy(scratch);
}
