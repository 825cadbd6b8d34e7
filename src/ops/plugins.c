/* The process's plugins. Operators are only ever added, so readers need no lock. */
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "ops/plugin.h"

enum { MOST_OPERATORS = 1024 };

static kiln_operator entries[MOST_OPERATORS];
static const kiln_plugin_operator *operators[MOST_OPERATORS];
static int operator_count;
static pthread_mutex_t adding = PTHREAD_MUTEX_INITIALIZER;

/* A NULL domain stands for any. */
static bool overlaps(const kiln_plugin_operator *op, const char *domain, const char *name) {
  return !strcmp(op->name, name) && (!op->domain || !domain || !strcmp(op->domain, domain));
}

const kiln_operator *kiln_plugin_find(const char *domain, const char *name) {
  for (int i = __atomic_load_n(&operator_count, __ATOMIC_ACQUIRE); i--;)
    if (overlaps(operators[i], domain, name)) return &entries[i];
  return NULL;
}

const kiln_plugin_operator *kiln_plugin_at(int variant) { return operators[variant]; }

static const char *find_fault(const kiln_plugin *plugin, const kiln_plugin_operator *op) {
  if (!op->infer) return "has no shape rule; set its `infer`";
  if (!op->run_cpu && !op->run_cuda) return "has no implementation; set its `run_cpu` or `run_cuda`";
  if (op->min_inputs < 0 || op->min_inputs > op->max_inputs || op->max_inputs > KILN_PLUGIN_MAX_TENSORS ||
      op->output_count < 0 || op->output_count > KILN_PLUGIN_MAX_TENSORS)
    return "has impossible numbers of inputs or outputs; keep each from 0 to 32";
  for (const kiln_plugin_operator *earlier = plugin->operators; earlier < op; earlier++)
    if (overlaps(earlier, op->domain, op->name)) return "is listed twice; list it once";
  if (kiln_plugin_find(op->domain, op->name)) return "is in a plugin that is already loaded; load only one of them";
  /* Otherwise an engine would compute something else wherever the plugin was forgotten. */
  const kiln_operator *own;
  for (int i = 0; (own = kiln_operator_at(i)); i++) {
    const char *domain = own->domain ? own->domain : "";
    if (overlaps(op, strcmp(domain, "*") ? domain : NULL, own->name))
      return "is built in; give it a name or a domain of its own";
  }
  return NULL;
}

static kiln_status add(const kiln_plugin *plugin) {
  for (int i = 0; i < operator_count; i++)
    if (operators[i] == plugin->operators) return KILN_OK;
  if (plugin->operator_count > MOST_OPERATORS - operator_count)
    return kiln_fail(KILN_UNSUPPORTED, "plugins may have %d operators in all; load fewer", MOST_OPERATORS);
  for (int i = 0; i < plugin->operator_count; i++) {
    const kiln_plugin_operator *op = &plugin->operators[i];
    if (!op->name || !*op->name) return kiln_fail(KILN_INVALID_ARGUMENT, "operator %d has no name; give it one", i);
    const char *fault = find_fault(plugin, op);
    if (fault) return kiln_fail(KILN_INVALID_ARGUMENT, "operator '%s' %s", op->name, fault);
    int place = operator_count + i;
    operators[place] = op;
    entries[place] = (kiln_operator){op->name, op->min_inputs, op->max_inputs, kiln_lower_plugin_node, place};
  }
  __atomic_store_n(&operator_count, operator_count + plugin->operator_count, __ATOMIC_RELEASE);
  return KILN_OK;
}

kiln_status kiln_plugin_register(const kiln_plugin *plugin) {
  if (plugin && (plugin->abi < 1 || plugin->abi > KILN_PLUGIN_ABI))
    return kiln_fail(KILN_UNSUPPORTED,
                     "the plugin is for version %d of the interface, and TensorKiln %s has version %d; compile it "
                     "with this release's kiln_plugin.h, or upgrade",
                     plugin->abi, KILN_VERSION, KILN_PLUGIN_ABI);
  if (!plugin || plugin->operator_count < 1 || !plugin->operators)
    return kiln_fail(KILN_INVALID_ARGUMENT, "the plugin has no operators; give it a list of them");
  pthread_mutex_lock(&adding);
  kiln_status status = add(plugin);
  pthread_mutex_unlock(&adding);
  return status;
}

static kiln_status refuse_tensorrt(void) {
  return kiln_fail(KILN_UNSUPPORTED, "it is a plugin for TensorRT, whose C++ interface TensorKiln lacks; wrap its "
                                     "kernels with kiln_plugin.h, as docs/plugins.md shows");
}

static kiln_status load(const char *path) {
  /* The loader would not look for a bare name in the current folder. */
  char local[512];
  if (!strchr(path, '/') && !access(path, F_OK) && snprintf(local, sizeof local, "./%s", path) < (int)sizeof local)
    path = local;
  void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  if (!library) {
    const char *reason = dlerror(); // NOLINT(concurrency-mt-unsafe): glibc keeps it for each thread
    if (strstr(reason, "libnvinfer")) return refuse_tensorrt();
    return kiln_fail(KILN_FILE_ERROR, "cannot load it (%s); give the path of a shared library for this machine",
                     reason);
  }
  const kiln_plugin *(*entry)(void) = (const kiln_plugin *(*)(void))dlsym(library, "kiln_plugin_entry");
  kiln_status status;
  if (entry) status = kiln_plugin_register(entry());
  else if (dlsym(library, "getCreators") || dlsym(library, "getPluginCreators") || dlsym(library, "getPluginRegistry"))
    status = refuse_tensorrt();
  else
    status = kiln_fail(KILN_INVALID_ARGUMENT, "it does not export kiln_plugin_entry; define that, from kiln_plugin.h");
  if (status) dlclose(library);
  return status;
}

kiln_status kiln_plugin_load(const char *path) {
  if (!path || !*path) return kiln_fail(KILN_INVALID_ARGUMENT, "a plugin has no path; name a shared library");
  kiln_status status = load(path);
  return status ? kiln_status_wrap(status, "plugin '%s'", path) : KILN_OK;
}
