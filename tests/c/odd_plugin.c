/* Operators that use the corners of the plugin interface, for tests/test_plugins.py. Those that copy on a GPU call the
 * driver themselves, as a plugin that brings its own kernels would. */
#include <dlfcn.h>
#include <stdint.h>
#include <string.h>

#include "kiln_plugin.h"

static size_t bytes_of(const kiln_tensor *tensor) {
  size_t bytes = tensor->dtype == KILN_FLOAT16 ? 2 : tensor->dtype == KILN_INT64 ? 8 : 4;
  for (int i = 0; i < tensor->rank; i++) bytes *= (size_t)tensor->shape[i];
  return bytes;
}

static void *driver_function(const char *name) { return dlsym(dlopen("libcuda.so.1", RTLD_NOW), name); }

static const char *copy(const kiln_plugin_call *call, void *to, const void *from, size_t bytes) {
  if (!bytes) return NULL;
  if (call->parallel) return memcpy(to, from, bytes) ? NULL : "";
  int (*copy_async)(void *, const void *, size_t, void *) = driver_function("cuMemcpyDtoDAsync_v2");
  return copy_async(to, from, bytes, call->stream) ? "the copy failed" : NULL;
}

/* ---- Repeat(x [n], count [1]) -> [count, n], by way of the workspace. */

static const char *infer_repeat(kiln_plugin_node *node) {
  kiln_plugin_size length = node->inputs[0].shape[0];
  node->outputs[0] = (kiln_plugin_type){node->inputs[0].dtype, 2, {node->element(node, 1, 0), length}};
  node->workspace_bytes = node->compute(node, length, KILN_PLUGIN_MULTIPLY, node->constant(8));
  return NULL;
}

static const char *repeat(const kiln_plugin_call *call) {
  size_t bytes = bytes_of(&call->inputs[0]);
  if ((uintptr_t)call->workspace % 256) return "the workspace is not aligned";
  const char *message = copy(call, call->workspace, call->inputs[0].data, bytes);
  for (int64_t i = 0; !message && i < call->outputs[0].shape[0]; i++)
    message = copy(call, (char *)call->outputs[0].data + (size_t)i * bytes, call->workspace, bytes);
  return message;
}

/* ---- Given(inputs...) -> those that are not left out. */

static const char *infer_given(kiln_plugin_node *node) {
  for (int i = 0, next = 0; i < node->input_count && next < node->output_count; i++)
    if (node->inputs[i].dtype) node->outputs[next++] = node->inputs[i];
  return NULL;
}

static const char *given(const kiln_plugin_call *call) {
  const char *message = NULL;
  for (int i = 0, next = 0; !message && i < call->input_count && next < call->output_count; i++)
    if (call->inputs[i].dtype)
      message = copy(call, call->outputs[next++].data, call->inputs[i].data, bytes_of(&call->inputs[i]));
  return message;
}

/* ---- Fickle(x) -> x, in another number of pieces at each call: a graph that holds it cannot be updated. */

static const char *fickle(const kiln_plugin_call *call) {
  static int calls;
  size_t bytes = bytes_of(&call->inputs[0]), first = __atomic_add_fetch(&calls, 1, __ATOMIC_RELAXED) % 2 ? 4 : 0;
  const char *message = copy(call, call->outputs[0].data, call->inputs[0].data, first);
  return message
             ? message
             : copy(call, (char *)call->outputs[0].data + first, (char *)call->inputs[0].data + first, bytes - first);
}

/* ---- Sum<ints, floats, strings, table>() -> what its attributes and the opset add up to. */

static const char *infer_sum(kiln_plugin_node *node) {
  float sum = (float)node->opset;
  kiln_plugin_attribute ints = node->attribute(node, "ints"), floats = node->attribute(node, "floats"),
                        strings = node->attribute(node, "strings"), table = node->attribute(node, "table");
  for (int i = 0; i < ints.int_count; i++) sum += (float)ints.ints[i];
  for (int i = 0; i < floats.float_count; i++) sum += floats.floats[i];
  for (int i = 0; i < strings.string_count; i++) sum += (float)strlen(strings.strings[i]);
  for (int64_t i = 0; table.tensor.rank && i < table.tensor.shape[0]; i++) sum += ((const float *)table.tensor.data)[i];
  *(float *)node->state = sum;
  node->outputs[0].dtype = KILN_FLOAT32;
  return NULL;
}

static const char *sum(const kiln_plugin_call *call) { return copy(call, call->outputs[0].data, call->state, 4); }

/* ---- Faulty<fault>(x) */

enum { NO_TYPE = 1, BAD_ARITHMETIC, BAD_ELEMENT, NEGATIVE, BAD_SOURCE, NOT_CONSTANT, FAILS_LARGE, WAITS };

static const char *infer_faulty(kiln_plugin_node *node) {
  int64_t fault = *(int64_t *)node->state = node->attribute(node, "fault").ints[0];
  kiln_plugin_size length = node->inputs[0].shape[0];
  if (fault != NO_TYPE) node->outputs[0] = node->inputs[0];
  if (fault == BAD_ARITHMETIC) node->compute(node, length, (kiln_plugin_arithmetic)99, length);
  if (fault == BAD_ELEMENT) node->element(node, 3, 0);
  if (fault == NEGATIVE) node->outputs[0].shape[0] = node->constant(-1);
  if (fault == BAD_SOURCE) node->cuda_source = node->cuda_kernel = "nonsense";
  return fault == NOT_CONSTANT && !node->is_constant(length, &(int64_t){0}) ? "the length must be fixed; fix it" : NULL;
}

static const char *faulty(const kiln_plugin_call *call) {
  int64_t fault = *(const int64_t *)call->state;
  if (fault == FAILS_LARGE && call->inputs[0].shape[0] > 4) return "it takes 4 numbers at most; give fewer";
  if (fault == WAITS) ((int (*)(void *))driver_function("cuStreamSynchronize"))(call->stream);
  return fault == WAITS ? NULL : given(call);
}

const kiln_plugin *kiln_plugin_entry(void) {
  static const kiln_plugin_operator operators[] = {
      {"test", "Repeat", 2, 2, 1, 0, infer_repeat, repeat, repeat},
      {NULL, "Given", 0, 8, 0, 0, infer_given, given, given},
      {"test", "Fickle", 1, 1, 1, 0, infer_given, fickle, fickle},
      {"test", "Sum", 0, 0, 1, sizeof(float), infer_sum, sum, NULL},
      {"test", "OnlyCuda", 1, 1, 1, 0, infer_given, NULL, given},
      {"test", "Faulty", 1, 1, 1, sizeof(int64_t), infer_faulty, faulty, faulty}};
  static const kiln_plugin plugin = {KILN_PLUGIN_ABI, sizeof operators / sizeof *operators, operators};
  return &plugin;
}
