/* Finds the weights that an engine file can store in 16 bits without changing any result. */
#include "graph/emit.h"
#include "passes/passes.h"

typedef struct {
  const kiln_weight *weight;
  kiln_dtype dtype;
} demand;

typedef struct {
  kiln_arena *arena;
  kiln_table known; /* from a weight to its demand */
  KILN_LIST(demand *) demands;
} survey;

/* A demand is 0 before any reader is known, then the one type that all readers round to, or else float32. */
static void add_reader(kiln_dtype *dtype, kiln_dtype wanted) {
  *dtype = !*dtype || *dtype == wanted ? wanted : KILN_FLOAT32;
}

static void note_weight(survey *s, const kiln_weight *weight, kiln_dtype wanted) {
  void **slot = kiln_table_slot(&s->known, &weight, sizeof(void *));
  if (!*slot) {
    *slot = kiln_duplicate(s->arena, &(demand){weight}, sizeof(demand));
    KILN_PUSH(s->arena, s->demands, *slot);
  }
  add_reader(&((demand *)*slot)->dtype, wanted);
}

static void visit_graph(survey *s, const kiln_graph *graph) {
  kiln_dtype *wanted = KILN_NEW(s->arena, kiln_dtype, graph->id_limit);
  KILN_EACH(output, graph->outputs) wanted[(*output)->id] = KILN_FLOAT32;
  for (const kiln_value *value = graph->last; value; value = value->previous) {
    if (value->primitive == KILN_LITERAL && value->as.literal.weight)
      note_weight(s, value->as.literal.weight, value->dtype == KILN_FLOAT32 ? wanted[value->id] : value->dtype);
    if (value->primitive == KILN_IF || value->primitive == KILN_LOOP)
      for (int i = 0; i < 2 && value->as.control->bodies[i]; i++) visit_graph(s, value->as.control->bodies[i]);
    kiln_dtype passed = KILN_FLOAT32;
    if (kiln_is_view(value) || value->primitive == KILN_CONCAT) passed = wanted[value->id];
    if (kiln_is_map(value, KILN_OP_CAST) && kiln_is_half(value->dtype)) passed = value->dtype;
    for (int i = 0; i < value->input_count; i++) add_reader(&wanted[value->inputs[i]->id], passed);
  }
}

void kiln_find_narrowed_weights(kiln_arena *scratch, const kiln_graph *graph,
                                void (*visit)(void *user, const kiln_weight *weight, kiln_dtype dtype), void *user) {
  survey s = {scratch, .known.arena = scratch};
  visit_graph(&s, graph);
  KILN_EACH(entry, s.demands) {
    const kiln_weight *weight = (*entry)->weight;
    /* A smaller weight may also have been folded into some other constant, at full precision. */
    if (weight->dtype == KILN_FLOAT32 && kiln_is_half((*entry)->dtype) && kiln_weight_count(weight) > KILN_MAX_FOLDED)
      visit(user, weight, (*entry)->dtype);
  }
}
