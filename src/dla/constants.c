/* With shapes fixed, much of an exported model is constant. DLA takes none of that as layers, so it becomes weights. */
#include <math.h>

#include "dla/draft.h"
#include "graph/reference.h"

static bool is_constant_node(const kiln_draft *d, const kiln_node *node) {
  KILN_EACH(name, node->outputs)
    if (kiln_draft_is_activation(d, *name)) return false;
  return true;
}

/* NVIDIA's compiler quantizes each channel by its largest magnitude. It can be given the weight from before the
 * quantizer, unless that clips or shifts it. */
static const char *weight_before(const kiln_draft *d, const kiln_node *node) {
  const kiln_node *q = kiln_node_is(node, "DequantizeLinear") ? kiln_draft_producer(d, node->inputs.at[0]) : NULL;
  if (!q || !kiln_node_is(q, "QuantizeLinear") || kiln_draft_port(d, q->outputs.at[0])->dtype != KILN_INT8) return NULL;
  const char *name = q->inputs.at[0];
  const kiln_port *weight = kiln_draft_port(d, name);
  if (kiln_draft_producer(d, name) || weight->dtype != kiln_draft_port(d, node->outputs.at[0])->dtype) return NULL;
  kiln_float_list scales = kiln_draft_numbers(d, q->inputs.at[1]), before = kiln_draft_numbers(d, name),
                  after = kiln_draft_numbers(d, node->outputs.at[0]);
  if (kiln_node_int(q, "block_size", 0)) return NULL;
  int64_t inner = 1;
  if (scales.count > 1)
    for (int i = kiln_axis(kiln_node_int(q, "axis", 1), weight->rank) + 1; i < weight->rank; i++)
      inner *= weight->dims[i];
  for (int i = 0; i < before.count; i++)
    if (!(fabs(before.at[i] - after.at[i]) <= 0.51 * scales.at[i / inner % scales.count])) return NULL;
  return name;
}

static void add_as_weight(kiln_draft_pass *p, const char *name) {
  kiln_arena *scratch = kiln_arena_create(p->c.arena);
  kiln_array found = kiln_constant_evaluate(scratch, kiln_draft_constant(p->d, name));
  void *data = kiln_allocate(p->c.arena, (size_t)kiln_array_count(&found), kiln_dtype_bytes(found.dtype));
  kiln_array dense = kiln_array_dense(found.dtype, found.rank, found.dims, data);
  kiln_array_copy(&dense, &found);
  kiln_compose_weight(&p->c, name, found.dtype, found.rank, found.dims, data);
  kiln_arena_destroy(scratch);
}

static bool is_needed_to_run(const kiln_draft *d, const char *name) {
  kiln_node_list readers = kiln_draft_readers(d, name);
  KILN_EACH(reader, readers)
    if (!is_constant_node(d, *reader)) return true;
  return kiln_names_have(&d->fixed, name);
}

static bool fold(kiln_draft_pass *p) {
  if (!is_constant_node(p->d, p->node)) return false;
  p->d->removed_quantizers += kiln_node_among(p->node, "QuantizeLinear DequantizeLinear");
  KILN_EACH(name, p->node->outputs) {
    if (!**name || !is_needed_to_run(p->d, *name)) continue;
    const char *original = weight_before(p->d, p->node);
    if (original) KILN_ADD(p, "Identity", NULL, original);
    else add_as_weight(p, *name);
  }
  return true;
}

void kiln_dla_fold_constants(kiln_draft *d) { kiln_draft_apply(d, fold); }
