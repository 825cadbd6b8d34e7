/* Finds the nodes that the guard may widen, and how large their factors get. */
#include <math.h>

#include "analysis/guard.h"
#include "base/compare.h"
#include "model/survey.h"
#include "recipe/constraints.h"

typedef struct {
  kiln_arena *arena;
  kiln_table rounded; /* from the label of a node in a group that rounds its factors, to that group's anchor */
  kiln_table listed;
  kiln_table quantized; /* the labels of nodes that the recipe quantizes, without a rule that asks for it */
  bool in_float16;      /* what those run in otherwise */
  kiln_suspects suspects;
} survey;

static void **slot_for(kiln_table *table, const char *name) { return kiln_table_slot(table, name, strlen(name)); }

static void note_rounded(survey *s, const kiln_variant *variant) {
  KILN_EACH(step, variant->program->steps) {
    const kiln_value *anchor = (*step)->group->anchor;
    if (!anchor || !kiln_is_matrix_work(anchor) || !kiln_is_half(anchor->operand_dtype)) continue;
    KILN_EACH(source, (*step)->group->sources) *slot_for(&s->rounded, (*source)->label) = (void *)anchor;
  }
}

static void note_quantized(survey *s, const kiln_engine *engine) {
  kiln_table dequantized = {.arena = s->arena};
  KILN_EACH(node, engine->compiled->graph.nodes) {
    if (kiln_node_is(node, "DequantizeLinear")) kiln_names_add(&dequantized, node->outputs.at[0]);
    if (kiln_is_product(node) && kiln_names_have(&dequantized, node->inputs.at[1]) &&
        !kiln_rule_for(&engine->options->recipe, KILN_LAYER_PRECISION, node))
      kiln_names_add(&s->quantized, node->label);
  }
}

static double typical_count(const kiln_value *value) {
  return (double)kiln_size_typical(kiln_shape_count(&value->shape));
}

static double multiply_adds(const kiln_value *work) {
  const kiln_value *a = work->inputs[0], *b = work->inputs[1];
  if (work->primitive == KILN_MATMUL) return typical_count(work) * (double)kiln_size_typical(kiln_dim(a, -1));
  return typical_count(work) * typical_count(b) / fmax(1, (double)kiln_size_typical(kiln_dim(b, 0)));
}

/* Only before rewriting does matrix work tell which node it belongs to. */
static void list_suspects(survey *s, const kiln_graph *graph) {
  for (const kiln_value *value = graph->first; value; value = value->next) {
    if (value->primitive == KILN_IF || value->primitive == KILN_LOOP)
      for (int i = 0; i < 2 && value->as.control->bodies[i]; i++) list_suspects(s, value->as.control->bodies[i]);
    if (!kiln_is_matrix_work(value) || value->pin) continue;
    for (const kiln_origin *origin = value->origins; origin; origin = origin->next) {
      const kiln_value *anchor = *slot_for(&s->rounded, origin->node->label);
      bool quantized = kiln_names_have(&s->quantized, origin->node->label);
      if (!anchor && !quantized) continue;
      void **place = slot_for(&s->listed, origin->node->label);
      if (!*place) {
        *place = kiln_duplicate(s->arena, &s->suspects.count, sizeof(int));
        KILN_PUSH(s->arena, s->suspects,
                  (kiln_suspect){origin->node,
                                 .in_float16 = quantized ? s->in_float16 : anchor->operand_dtype == KILN_FLOAT16,
                                 .quantized = quantized});
      }
      s->suspects.at[*(int *)*place].cost += multiply_adds(value);
    }
  }
}

kiln_suspects kiln_find_suspects(kiln_arena *arena, const kiln_engine *engine, const kiln_tensor *inputs) {
  const kiln_recipe *recipe = &engine->options->recipe;
  survey s = {arena, {.arena = arena}, {.arena = arena}, {.arena = arena}, recipe->precision == KILN_PRECISION_FP16};
  if (recipe->quantizes) note_quantized(&s, engine);
  if (engine->first) note_rounded(&s, engine->first);
  for (const kiln_variant *variant = engine->others; variant; variant = variant->next) note_rounded(&s, variant);

  kiln_arena *scratch = kiln_arena_create(arena);
  const kiln_model *model = engine->model;
  kiln_lowering lowering = {KILN_NEW(scratch, kiln_input_role, model->graph.inputs.count), inputs, false,
                            kiln_pins_resolve(scratch, model, recipe)};
  list_suspects(&s, kiln_lower_model(scratch, model, &lowering));
  kiln_arena_destroy(scratch);
  return s.suspects;
}

/* ---- Peaks */

static const char *peak_name(kiln_arena *arena, const char *tensor) { return kiln_sprintf(arena, "%s (peak)", tensor); }

static int factor_count(const kiln_node *node) {
  return KILN_MIN(node->inputs.count, strstr(node->op_type, "Attention") && node->inputs.count > 2 ? 3 : 2);
}

static const char *add_node(kiln_arena *arena, kiln_model *model, const char *op_type, const char *input,
                            const char *output) {
  kiln_node node = {"", output, op_type, "", ""};
  KILN_PUSH(arena, node.inputs, input);
  KILN_PUSH(arena, node.outputs, output);
  if (!strcmp(op_type, "Cast")) {
    kiln_attribute to = {"to", KILN_ATTRIBUTE_INT, ""};
    KILN_PUSH(arena, to.ints, KILN_FLOAT32);
    KILN_PUSH(arena, node.attributes, to);
  }
  KILN_PUSH(arena, model->graph.nodes, node);
  return output;
}

const kiln_model *kiln_model_with_peaks(kiln_arena *arena, const kiln_model *model, const kiln_suspects *suspects) {
  bool has_operators = false;
  KILN_EACH(opset, model->opsets) has_operators |= !*opset->domain;
  if (!has_operators) return model;
  /* Weights have been measured at build, and the tensors of a subgraph cannot be named out here. */
  kiln_table unwatched = {.arena = arena};
  KILN_EACH(input, model->graph.inputs) *slot_for(&unwatched, input->name) = &unwatched;
  KILN_EACH(node, model->graph.nodes)
    KILN_EACH(output, node->outputs) *slot_for(&unwatched, *output) = **output ? &unwatched : NULL;

  kiln_model *copy = kiln_model_copy(arena, model);
  kiln_names peaks = {0};
  KILN_EACH(suspect, *suspects) {
    for (int i = 0; suspect->in_float16 && i < factor_count(suspect->node); i++) {
      const char *factor = suspect->node->inputs.at[i];
      if (!*slot_for(&unwatched, factor)) continue;
      *slot_for(&unwatched, factor) = NULL;
      const char *wide = add_node(arena, copy, "Cast", factor, kiln_sprintf(arena, "%s (float32)", factor));
      const char *size = add_node(arena, copy, "Abs", wide, kiln_sprintf(arena, "%s (size)", factor));
      KILN_PUSH(arena, peaks, add_node(arena, copy, "ReduceMax", size, peak_name(arena, factor)));
    }
  }
  return kiln_model_observe(arena, copy, peaks);
}

void kiln_note_peaks(kiln_arena *scratch, const kiln_model *with_peaks, const kiln_tensor *outputs,
                     kiln_suspects *suspects) {
  kiln_tensors peaks = {.arena = scratch};
  KILN_EACH(output, with_peaks->graph.outputs) kiln_tensors_put(&peaks, output->name, outputs++);
  KILN_EACH(suspect, *suspects) {
    for (int i = 0; suspect->in_float16 && i < factor_count(suspect->node); i++) {
      const kiln_tensor *peak = kiln_tensors_find(&peaks, peak_name(scratch, suspect->node->inputs.at[i]));
      if (peak) suspect->peak = fmax(suspect->peak, kiln_range_of(peak).greatest);
    }
  }
}
