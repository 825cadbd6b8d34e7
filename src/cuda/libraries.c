#include "cuda/libraries.h"

#include <dlfcn.h>
#include <glob.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "cuda/cudnn_library.h"

kiln_driver_functions kiln_driver;
kiln_nvrtc_functions kiln_nvrtc;
kiln_cudnn_functions kiln_cudnn;

/* What loading a library came to. */
static struct outcome {
  bool found;
  const char *missing_function;
} driver_outcome, nvrtc_outcome, cudnn_outcome;

static void find_function(void *library, const char *name, void *out_pointer, struct outcome *outcome) {
  void *function = dlsym(library, name);
  memcpy(out_pointer, &function, sizeof function);
  if (!function) outcome->missing_function = name;
}

static void load_driver(void) {
  void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  if (!(driver_outcome.found = library)) return;
#define FIND(name, suffix, ...) find_function(library, #name suffix, &kiln_driver.name, &driver_outcome);
  KILN_DRIVER_FUNCTIONS(FIND)
#undef FIND
}

bool kiln_driver_find(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, load_driver);
  return driver_outcome.found;
}

void kiln_driver_load(void) {
  if (!kiln_driver_find())
    kiln_raise(KILN_DEVICE_ERROR, "no NVIDIA GPU driver was found (libcuda.so.1); install one, or use the CPU target");
  if (driver_outcome.missing_function)
    kiln_raise(KILN_DEVICE_ERROR,
               "the NVIDIA GPU driver is too old, and lacks %s; install version 545 or later, or use the CPU target",
               driver_outcome.missing_function);
}

/* ---- The toolkit's libraries. A `name` is a pattern for a library's file. */

/* The last match, which is the newest version. NVRTC loads its builtins by name, and would not look beside itself. */
static void *open_matching(const char *folder, const char *within, const char *name) {
  char pattern[PATH_MAX];
  glob_t found = {0};
  void *library = NULL;
  if (!folder || snprintf(pattern, sizeof pattern, "%s/%s%s", folder, within, name) >= (int)sizeof pattern) return NULL;
  if (!glob(pattern, 0, NULL, &found)) {
    const char *path = found.gl_pathv[found.gl_pathc - 1];
    library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    snprintf(pattern, sizeof pattern, "%.*s/libnvrtc-builtins.so.*", (int)(strrchr(path, '/') - path), path);
  }
  globfree(&found);
  if (library && !glob(pattern, 0, NULL, &found))
    for (size_t i = 0; i < found.gl_pathc; i++) dlopen(found.gl_pathv[i], RTLD_NOW | RTLD_LOCAL);
  if (library) globfree(&found);
  return library;
}

#define IN_PACKAGES "nvidia/cu*/lib/"
#define IN_ENVIRONMENT "lib/python3*/site-packages/" IN_PACKAGES

/* NVIDIA's wheels, installed beside the Python package that holds this code, or in a .venv above it. */
static void *open_nearby(const char *name) {
  char folder[PATH_MAX];
  Dl_info info;
  if (!dladdr(&kiln_nvrtc, &info) || !(realpath(info.dli_fname, folder) || realpath("/proc/self/exe", folder)))
    return NULL;
  void *library = NULL;
  for (int level = 0; level < 4 && !library && strrchr(folder, '/'); level++) {
    *strrchr(folder, '/') = 0;
    struct stat status;
    if (stat(folder, &status) || status.st_mode & S_IWOTH) break; /* Anyone could have put a library there. */
    library = open_matching(folder, IN_PACKAGES, name);
    if (!library) library = open_matching(folder, IN_ENVIRONMENT, name);
    if (!library) library = open_matching(folder, ".venv/" IN_ENVIRONMENT, name);
  }
  return library;
}

/* `sonames` are what the pattern stands for, newest first, and end with NULL. */
static void *open_toolkit_library(const char *name, const char *const *sonames) {
  void *library = open_matching(secure_getenv("KILN_CUDA_PATH"), "", name);
  if (!library) library = open_matching(secure_getenv("KILN_CUDA_PATH"), "lib*/", name);
  for (; !library && *sonames; sonames++) library = dlopen(*sonames, RTLD_NOW | RTLD_LOCAL);
  if (!library) library = open_matching("/usr/local/cuda/lib64", "", name);
  if (!library) library = open_matching(secure_getenv("VIRTUAL_ENV"), IN_ENVIRONMENT, name);
  return library ? library : open_nearby(name);
}

/* A driver runs code from any NVRTC of its own major version, or of an earlier one. */
static bool driver_needs_nvrtc_12(void) {
  int version = 0;
  return kiln_driver_find() && kiln_driver.cuDriverGetVersion && !kiln_driver.cuDriverGetVersion(&version) &&
         version < 13000;
}

static void load_nvrtc(void) {
  void *library = NULL;
  if (driver_needs_nvrtc_12())
    library = open_toolkit_library("libnvrtc.so.12", (const char *[]){"libnvrtc.so.12", NULL});
  if (!library)
    library = open_toolkit_library("libnvrtc.so.1[23]", (const char *[]){"libnvrtc.so.13", "libnvrtc.so.12", NULL});
  if (!(nvrtc_outcome.found = library)) return;
#define FIND(name, suffix, ...) find_function(library, #name suffix, &kiln_nvrtc.name, &nvrtc_outcome);
  KILN_NVRTC_FUNCTIONS(FIND)
#undef FIND
}

static pthread_once_t nvrtc_once = PTHREAD_ONCE_INIT;

void kiln_nvrtc_load(void) {
  pthread_once(&nvrtc_once, load_nvrtc);
  if (!nvrtc_outcome.found || nvrtc_outcome.missing_function)
    kiln_raise(
        KILN_DEVICE_ERROR,
        "NVRTC 12 or 13, which compiles the GPU's kernels, was not found; install the CUDA toolkit "
        "or the nvidia-cuda-nvrtc wheel, set KILN_CUDA_PATH to the folder of libnvrtc.so, or use the CPU target");
}

static void load_cudnn(void) {
  pthread_once(&nvrtc_once, load_nvrtc); /* cuDNN asks for it by name, and would look in fewer places. */
  void *library = open_toolkit_library("libcudnn.so.9", (const char *[]){"libcudnn.so.9", NULL});
  if (!(cudnn_outcome.found = library)) return;
#define FIND(name, suffix, ...) find_function(library, #name suffix, &kiln_cudnn.name, &cudnn_outcome);
  FIND(cudnnGetVersion, "", void)
  KILN_CUDNN_FUNCTIONS(FIND)
#undef FIND
}

bool kiln_cudnn_load(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, load_cudnn);
  return cudnn_outcome.found && !cudnn_outcome.missing_function && kiln_cudnn.cudnnGetVersion() >= KILN_OLDEST_CUDNN;
}
