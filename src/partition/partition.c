#include "partition/partition.h"

#include <stdlib.h>

#include "model/edit.h"
#include "onnx/folder.h"

/* ---- Splitting */

typedef struct {
  kiln_partition *partition;
  const char *const *allow, *const *deny;
  int min_size;
  kiln_arena *arena;
} rules;

static bool matches(const char *pattern, const kiln_node *node) {
  return kiln_matches_wildcards(pattern, node->label) || kiln_matches_wildcards(pattern, node->op_type);
}

static const char *first_match(const char *const *patterns, const kiln_node *node) {
  for (; patterns && *patterns; patterns++)
    if (matches(*patterns, node)) return *patterns;
  return NULL;
}

static const char *object(void *user, const kiln_node *node, bool is_constant) {
  const rules *r = user;
  const char *denial = first_match(r->deny, node);
  if (denial) return kiln_sprintf(r->arena, "it is denied by '%s'", denial);
  return r->allow && !is_constant && !first_match(r->allow, node) ? "it is not on the allow list" : NULL;
}

static void find_idle_rules(kiln_division *division, const char *const *patterns) {
  for (; patterns && *patterns; patterns++) {
    bool used = false;
    KILN_EACH(node, division->split.model->graph.nodes) used = used || matches(*patterns, node);
    if (!used) KILN_PUSH(division->arena, division->idle_rules, kiln_sprintf(division->arena, "%s", *patterns));
  }
}

static kiln_part publish(kiln_arena *arena, const kiln_split *split, const kiln_split_part *part) {
  const char **nodes = KILN_NEW(arena, const char *, part->nodes.count);
  const char **reasons = part->is_region ? NULL : KILN_NEW(arena, const char *, part->nodes.count);
  for (int i = 0; i < part->nodes.count; i++) {
    nodes[i] = split->model->graph.nodes.at[part->nodes.at[i]].label;
    if (reasons) reasons[i] = split->reasons[part->nodes.at[i]];
  }
  return (kiln_part){part->is_region, part->nodes.count, part->inputs.count, part->outputs.count,
                     nodes,           part->inputs.at,   part->outputs.at,   reasons};
}

static void divide(kiln_arena *scratch, void *user) {
  (void)scratch;
  rules *r = user;
  kiln_partition *p = r->partition;
  if (r->min_size < 1) kiln_raise(KILN_INVALID_ARGUMENT, "the minimum size is %d; make it 1 or more", r->min_size);
  kiln_division d = {r->arena = kiln_arena_create(p->arena)};
  d.split = kiln_split_model(d.arena, p->model, &p->facts, object, r, NULL, r->min_size);
  d.parts = KILN_NEW(d.arena, kiln_part, d.split.parts.count);
  for (int i = 0; i < d.split.parts.count; i++) d.parts[i] = publish(d.arena, &d.split, &d.split.parts.at[i]);
  find_idle_rules(&d, r->allow);
  find_idle_rules(&d, r->deny);
  kiln_arena_destroy(p->division.arena);
  p->division = d;
}

kiln_status kiln_partition_split(kiln_partition *partition, const char *const *allow, const char *const *deny,
                                 int min_size) {
  if (!partition) return kiln_null_argument(__func__);
  rules r = {partition, allow, deny, min_size};
  kiln_status status = kiln_call_with_scratch(divide, &r);
  if (status) kiln_arena_destroy(r.arena);
  return status;
}

/* ---- Creating */

typedef struct {
  const char *path, *folder;
  kiln_bytes model; /* if there is no path */
  kiln_arena *arena;
  kiln_partition *partition;
} opening;

static void open_model(kiln_arena *scratch, void *user) {
  opening *o = user;
  kiln_arena *arena = o->arena = kiln_arena_create(NULL);
  if (!arena) kiln_raise_status(kiln_out_of_memory());
  kiln_bytes file = o->model;
  if (o->path) file = kiln_file_map(arena, o->path);
  else if (file.size) file.data = kiln_duplicate(arena, file.data, file.size);
  kiln_partition *p = o->partition = KILN_NEW(arena, kiln_partition, 1);
  p->arena = arena;
  kiln_onnx_storage storage = o->path ? kiln_onnx_storage_beside(arena, o->path) : (kiln_onnx_storage){o->folder};
  storage.keeps_strings = true;
  p->model = kiln_onnx_read(arena, file, &storage);
  kiln_table declarations = kiln_read_declarations(arena, file);
  p->facts = kiln_find_facts(arena, p->model, &declarations);
  divide(scratch, &(rules){p, .min_size = 1});
}

static kiln_status create(opening o, kiln_partition **out_partition) {
  kiln_status status = kiln_call_with_scratch(open_model, &o);
  *out_partition = status ? NULL : o.partition;
  if (status) kiln_arena_destroy(o.arena);
  kiln_code code = kiln_status_code(status);
  bool about_model = code == KILN_INVALID_MODEL || code == KILN_UNSUPPORTED;
  return o.path && about_model ? kiln_status_wrap(status, "%s", o.path) : status;
}

kiln_status kiln_partition_create(const char *path, kiln_partition **out_partition) {
  if (!path || !out_partition) return kiln_null_argument(__func__);
  return create((opening){path}, out_partition);
}

kiln_status kiln_partition_create_from_memory(const void *model, size_t bytes, const char *folder,
                                              kiln_partition **out_partition) {
  if ((!model && bytes) || !out_partition) return kiln_null_argument(__func__);
  return create((opening){NULL, folder, {model, bytes}}, out_partition);
}

void kiln_partition_destroy(kiln_partition *partition) {
  if (partition) kiln_arena_destroy(partition->arena);
}

/* ---- Results */

int kiln_partition_part_count(const kiln_partition *partition) {
  return partition ? partition->division.split.parts.count : 0;
}

static kiln_status check_part(const kiln_partition *partition, int index) {
  int count = kiln_partition_part_count(partition);
  if (index >= 0 && index < count) return KILN_OK;
  return kiln_fail(KILN_INVALID_ARGUMENT, "there is no part %d; the model has %d, numbered from 0", index, count);
}

kiln_status kiln_partition_part(const kiln_partition *partition, int index, kiln_part *out_part) {
  if (!partition || !out_part) return kiln_null_argument(__func__);
  kiln_status status = check_part(partition, index);
  if (!status) *out_part = partition->division.parts[index];
  return status;
}

typedef struct {
  const kiln_division *division;
  int index;
  const char *folder;
  kiln_format format;
  void *data;
  size_t size;
} result;

static void serialize(kiln_arena *scratch, void *user) {
  result *r = user;
  kiln_bytes file = kiln_onnx_write(scratch, kiln_split_extract(scratch, &r->division->split, r->index), NULL);
  if (file.size > INT32_MAX)
    kiln_raise(KILN_UNSUPPORTED, "part %d takes %s, and one ONNX file holds 2 GiB; write the parts to a folder instead",
               r->index, kiln_bytes_string(scratch, (double)file.size));
  r->data = malloc(r->size = file.size);
  if (!r->data) kiln_raise_status(kiln_out_of_memory());
  memcpy(r->data, file.data, file.size);
}

kiln_status kiln_partition_serialize(const kiln_partition *partition, int index, void **out_model, size_t *out_bytes) {
  if (!partition || !out_model || !out_bytes) return kiln_null_argument(__func__);
  result r = {&partition->division, index};
  kiln_status status = check_part(partition, index);
  if (!status) status = kiln_call_with_scratch(serialize, &r);
  *out_model = r.data;
  *out_bytes = r.size;
  return status;
}

static void write_parts(kiln_arena *scratch, void *user) {
  const result *r = user;
  const kiln_split *split = &r->division->split;
  kiln_require_empty_folder(r->folder);
  kiln_folder folder = {scratch, r->folder};
  for (int i = 0; i < split->parts.count; i++)
    kiln_folder_add_model(&folder, kiln_split_part_name(scratch, &split->parts.at[i]),
                          kiln_split_extract(scratch, split, i));
  kiln_text text = {.arena = scratch};
  kiln_print_division(&text, r->division, KILN_FORMAT_JSON);
  kiln_folder_add(&folder, "partition.json", (kiln_bytes){text.data, text.length});
  kiln_folder_commit(&folder);
}

kiln_status kiln_partition_write(const kiln_partition *partition, const char *folder) {
  if (!partition || !folder) return kiln_null_argument(__func__);
  return kiln_call_with_scratch(write_parts, &(result){&partition->division, .folder = folder});
}

static void describe(kiln_arena *scratch, void *user) {
  result *r = user;
  if (r->format != KILN_FORMAT_TEXT && r->format != KILN_FORMAT_JSON)
    kiln_raise(KILN_INVALID_ARGUMENT, "a partition has no format %d; use text or JSON", (int)r->format);
  kiln_text text = {.arena = scratch};
  kiln_print_division(&text, r->division, r->format);
  r->data = kiln_text_export(&text);
}

kiln_status kiln_partition_describe(const kiln_partition *partition, kiln_format format, char **out_text) {
  if (!partition || !out_text) return kiln_null_argument(__func__);
  result r = {&partition->division, .format = format};
  kiln_status status = kiln_call_with_scratch(describe, &r);
  *out_text = r.data;
  return status;
}
