/* The provider's options, which arrive as strings among the session's. docs/hosts/onnxruntime.md lists them. */
#include <errno.h>
#include <fnmatch.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "provider.h"

#define PREFIX "ep.kilnexecutionprovider."
#define COUNT_OF(array) (sizeof(array) / sizeof *(array))

static const struct {
  const char *name;
  kiln_option option;
  const char *words; /* for the values from 0 on, or NULL for a number */
} numbers[] = {{"target", KILN_OPTION_TARGET, "auto,cpu,cuda"},
               {"device", KILN_OPTION_DEVICE},
               {"threads", KILN_OPTION_THREADS},
               {"precision", KILN_OPTION_PRECISION, "fp32,fp16,bf16"},
               {"tf32", KILN_OPTION_TF32},
               {"strongly_typed", KILN_OPTION_STRONGLY_TYPED},
               {"workspace_bytes", KILN_OPTION_WORKSPACE_BYTES},
               {"optimization_level", KILN_OPTION_OPTIMIZATION_LEVEL}};
static const char *const corners[] = {"min_shapes", "opt_shapes", "max_shapes"}; /* by kiln_bound */
static const char others[] = "min_shapes,opt_shapes,max_shapes,dims,engine_cache,timing_cache,deny,min_size";

/* NULL if it is not given. */
static const char *setting(const provider *p, const char *name) {
  char key[sizeof PREFIX + 32];
  snprintf(key, sizeof key, PREFIX "%s", name);
  return ort->GetKeyValue(p->settings, key);
}

/* The list ends with NULL. */
static char **split(job *j, const char *text, const char *separator) {
  size_t length = text ? strlen(text) : 0, count = 0;
  char *rest = memcpy(NEW(j, char, length), text ? text : "", length), **items = NEW(j, char *, length + 1);
  while (length && rest) items[count++] = strsep(&rest, separator);
  return items;
}

static int place_in(job *j, const char *list, const char *word) {
  char **words = split(j, list, ",");
  for (int i = 0; words[i]; i++)
    if (!strcmp(words[i], word)) return i;
  return -1;
}

static int64_t number_from(job *j, const char *name, const char *text) {
  char *end;
  errno = 0;
  int64_t number = strtoll(text, &end, 10);
  if (end == text || *end || errno)
    job_fail(j, ORT_INVALID_ARGUMENT, "the option %s has '%s'; give a whole number there", name, text);
  return number;
}

int settings_min_size(job *j, const provider *p) {
  int64_t size = setting(p, "min_size") ? number_from(j, "min_size", setting(p, "min_size")) : 1;
  if (size < 1 || size > INT_MAX) job_fail(j, ORT_INVALID_ARGUMENT, "min_size is out of range; give 1 or more nodes");
  return (int)size;
}

bool settings_deny(job *j, const provider *p, const char *node_name, const char *op_type) {
  for (char **pattern = split(j, setting(p, "deny"), ","); *pattern; pattern++)
    if (!strcmp(*pattern, node_name) || !fnmatch(*pattern, node_name, 0) || !fnmatch(*pattern, op_type, 0)) return true;
  return false;
}

/* ---- Profiles */

/* "x:1x3x8" in an option of shapes, or "batch=1:4:8" in dims. */
typedef struct {
  const char *name;
  int count;
  int64_t *numbers;
} entry;

/* The list ends with one that has no name. */
static entry *entries_of(job *j, const provider *p, const char *option) {
  bool is_dims = !strcmp(option, "dims");
  const char *text = setting(p, option);
  char **items = split(j, text, ",");
  entry *entries = NEW(j, entry, text ? strlen(text) + 1 : 0);
  for (entry *e = entries; *items; items++, e++) {
    char *mark = strrchr(*items, is_dims ? '=' : ':'), **sizes = split(j, mark ? mark + 1 : NULL, is_dims ? ":" : "x");
    while (sizes[e->count]) e->count++;
    if (!mark || (is_dims && e->count != 1 && e->count != 3))
      job_fail(j, ORT_INVALID_ARGUMENT, "the option %s has '%s'; write it as in %s", option, *items,
               is_dims ? "batch=1:4:8,sequence=128" : "images:1x3x224x224,mask:1x224");
    *mark = 0;
    e->name = *items;
    e->numbers = NEW(j, int64_t, (size_t)e->count + 2);
    for (int i = 0; i < e->count; i++) e->numbers[i] = number_from(j, option, sizes[i]);
    if (is_dims && e->count == 1) e->numbers[1] = e->numbers[2] = e->numbers[0];
  }
  return entries;
}

static const entry *find_entry(const entry *entries, const char *name) {
  for (; entries->name; entries++)
    if (!strcmp(entries->name, name)) return entries;
  return NULL;
}

static bool model_has(job *j, const OrtGraph *model, const char *name, bool is_axis) {
  values inputs = graph_inputs(j, model);
  for (size_t i = 0; i < inputs.count; i++) {
    const OrtTypeInfo *type;
    const OrtTensorTypeAndShapeInfo *info;
    size_t rank = 0;
    if (!is_axis && !strcmp(value_name(j, inputs.at[i]), name)) return true;
    ORT(j, GetValueInfoTypeInfo, inputs.at[i], &type);
    ORT(j, CastTypeInfoToTensorInfo, type, &info);
    if (is_axis && info) ORT(j, GetDimensionsCount, info, &rank);
    const char **axes = NEW(j, const char *, rank);
    if (rank) ORT(j, GetSymbolicDimensions, info, axes, rank);
    for (size_t axis = 0; axis < rank; axis++)
      if (!strcmp(axes[axis], name)) return true;
  }
  return false;
}

/* Returns whether that settles every dynamic number of the input. */
static bool profile_input(job *j, const provider *p, kiln_network *network, int index, kiln_options *options) {
  const char *name = kiln_network_name(network, KILN_NETWORK_INPUTS, index);
  bool has_shape = false;
  for (size_t bound = 0; bound < COUNT_OF(corners); bound++) {
    const entry *e = find_entry(entries_of(j, p, corners[bound]), name);
    if (e) job_check_kiln(j, kiln_options_set_shape(options, 0, name, (kiln_bound)bound, e->count, e->numbers));
    has_shape |= e != NULL;
  }
  kiln_tensor type;
  const char *const *axes;
  job_check_kiln(j, kiln_network_tensor(network, name, &type));
  bool settled = type.memory != KILN_MEMORY_HOST && type.rank >= 0;
  job_check_kiln(j, kiln_network_input(network, index, &type, &axes));
  for (int axis = 0; axis < type.rank; axis++) {
    if (type.shape[axis] >= 0) continue;
    const entry *e = find_entry(entries_of(j, p, "dims"), axes[axis]);
    if (e) job_check_kiln(j, kiln_options_set_axis(options, 0, e->name, e->numbers[0], e->numbers[1], e->numbers[2]));
    settled &= e != NULL;
  }
  return has_shape || settled;
}

/* ---- Options */

static void forward_log(void *p, kiln_log_level level, const char *message) {
  static const OrtLoggingLevel levels[] = {[KILN_LOG_WARNING] = ORT_LOGGING_LEVEL_WARNING,
                                           [KILN_LOG_INFO] = ORT_LOGGING_LEVEL_INFO,
                                           [KILN_LOG_VERBOSE] = ORT_LOGGING_LEVEL_VERBOSE};
  provider_log(p, levels[level], "%s", message);
}

static void release_options(void *options) { kiln_options_destroy(options); }

static kiln_options *without_profile(job *j, const provider *p) {
  kiln_options *options;
  job_check_kiln(j, kiln_options_create(&options));
  job_defer(j, release_options, options);
  for (size_t i = 0; i < COUNT_OF(numbers); i++) {
    const char *name = numbers[i].name, *words = numbers[i].words, *text = setting(p, name);
    if (!text) continue;
    int64_t value = words ? place_in(j, words, text) : number_from(j, name, text);
    if (words && value < 0)
      job_fail(j, ORT_INVALID_ARGUMENT, "the option %s is '%s'; use one of %s", name, text, words);
    job_check_kiln(j, kiln_options_set(options, numbers[i].option, value));
  }
  job_check_kiln(j, kiln_options_set_engine_cache(options, setting(p, "engine_cache")));
  job_check_kiln(j, kiln_options_set_timing_cache(options, setting(p, "timing_cache")));
  kiln_options_set_log(options, forward_log, (void *)p);
  return options;
}

kiln_options *settings_for(job *j, const provider *p, kiln_network *network) {
  kiln_options *options = without_profile(j, p);
  bool has_profile = setting(p, "dims");
  for (size_t bound = 0; bound < COUNT_OF(corners); bound++) has_profile |= setting(p, corners[bound]) != NULL;
  for (int i = 0; has_profile && i < kiln_network_count(network, KILN_NETWORK_INPUTS); i++) {
    if (profile_input(j, p, network, i, options)) continue;
    provider_log(p, ORT_LOGGING_LEVEL_WARNING,
                 "the profile does not settle '%s', so the region that reads it takes every shape and is tuned for a "
                 "default one; name each dynamic axis in dims",
                 kiln_network_name(network, KILN_NETWORK_INPUTS, i));
    return without_profile(j, p);
  }
  return options;
}

static void check_name(job *j, const char *name) {
  for (size_t i = 0; i < COUNT_OF(numbers); i++)
    if (!strcmp(numbers[i].name, name)) return;
  if (place_in(j, others, name) >= 0) return;
  char known[256] = "";
  for (size_t i = 0; i < COUNT_OF(numbers); i++)
    snprintf(known + strlen(known), sizeof known - strlen(known), "%s,", numbers[i].name);
  job_fail(j, ORT_INVALID_ARGUMENT, PROVIDER_NAME " has no option '%s'; use one of %s%s", name, known, others);
}

void settings_check(job *j, const provider *p, const OrtGraph *model) {
  const char *const *keys, *const *texts;
  size_t count;
  ort->GetKeyValuePairs(p->settings, &keys, &texts, &count);
  for (size_t i = 0; i < count; i++)
    if (!strncmp(keys[i], PREFIX, strlen(PREFIX))) check_name(j, keys[i] + strlen(PREFIX));
  without_profile(j, p);
  settings_min_size(j, p);
  for (size_t i = 0; i <= COUNT_OF(corners); i++) {
    bool is_dims = i == COUNT_OF(corners);
    const char *option = is_dims ? "dims" : corners[i];
    for (const entry *e = entries_of(j, p, option); e->name; e++)
      if (model && !model_has(j, model, e->name, is_dims))
        job_fail(j, ORT_INVALID_ARGUMENT, "the option %s names '%s', but the model has no such %s; check the name",
                 option, e->name, is_dims ? "axis in an input" : "input");
  }
}
