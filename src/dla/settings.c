/* What a build for DLA needs of its options. */
#include "dla/dla.h"
#include "profiles/profile.h"

/* NULL if an input has no declared rank. */
static const kiln_graph *lower_without_shape_inputs(kiln_arena *arena, const kiln_model *model,
                                                    kiln_input_role *roles) {
  kiln_lowering lowering = {roles};
  const kiln_graph *graph = kiln_lower_model(arena, model, &lowering);
  KILN_EACH(input, model->graph.inputs) {
    const kiln_input_role *role = &roles[input - model->graph.inputs.at];
    if (role->gives_sizes || role->pins_value)
      kiln_raise(KILN_UNSUPPORTED,
                 "the values of input '%s' decide shapes, and DLA needs fixed ones; make it a constant", input->name);
  }
  return graph;
}

static bool same_shape(const kiln_tensor *a, const kiln_tensor *b) {
  return a->rank == b->rank && (!a->rank || !memcmp(a->shape, b->shape, (size_t)a->rank * sizeof *a->shape));
}

kiln_model *kiln_dla_fix_shapes(kiln_arena *arena, const kiln_model *model, const kiln_recipe *recipe) {
  kiln_arena *scratch = kiln_arena_create(arena);
  kiln_model_check_operators(scratch, model);
  kiln_input_role *roles = KILN_NEW(scratch, kiln_input_role, model->graph.inputs.count);
  const kiln_graph *graph = lower_without_shape_inputs(scratch, model, roles);
  kiln_recipe unformatted = *recipe;
  unformatted.formats.count = 0;
  kiln_profiles profiles = kiln_profiles_resolve(scratch, model, roles, graph, &unformatted, &(kiln_reporter){0});
  kiln_model *fixed = kiln_model_copy(arena, model);
  for (int i = 0; i < model->graph.inputs.count; i++) {
    const char *name = model->graph.inputs.at[i].name;
    const kiln_tensor *usual = &profiles.usual[i];
    if (usual->rank < 0) kiln_raise(KILN_INVALID_ARGUMENT, "input '%s' has no shape; give one with --shapes", name);
    fixed->graph.inputs.at[i] = kiln_port_for(name, usual);
    KILN_EACH(profile, profiles.list)
      for (int bound = KILN_BOUND_MIN; bound <= KILN_BOUND_MAX; bound++) {
        const kiln_tensor *other = &profile->corners[bound][i];
        if (!same_shape(usual, other))
          kiln_raise(KILN_INVALID_ARGUMENT,
                     "DLA runs one shape, but '%s' may be %s or %s; build an engine for each, with --shapes", name,
                     kiln_dims_string(arena, usual->rank, usual->shape),
                     kiln_dims_string(arena, other->rank, other->shape));
      }
  }
  /* An input can give sizes only once its own length is known. */
  lower_without_shape_inputs(scratch, fixed, KILN_NEW(scratch, kiln_input_role, model->graph.inputs.count));
  kiln_arena_destroy(scratch);
  return fixed;
}

static void settle_shapes(kiln_arena *scratch, const kiln_model *model, kiln_options *options) {
  const kiln_recipe *recipe = &options->recipe;
  const kiln_port *fixed = kiln_dla_fix_shapes(scratch, model, recipe)->graph.inputs.at;
  if (recipe->shapes.count || recipe->axes.count || recipe->examples.count) return;
  KILN_EACH(input, model->graph.inputs) {
    const kiln_port *port = &fixed[input - model->graph.inputs.at];
    const kiln_tensor *type = &(kiln_tensor){.rank = port->rank, .shape = port->dims};
    if (same_shape(type, &(kiln_tensor){.rank = input->rank, .shape = input->dims})) continue;
    kiln_log(&options->reporter, KILN_LOG_WARNING, "DLA runs one shape, so '%s' is fixed at %s; --shapes gives another",
             input->name, kiln_dims_string(scratch, type->rank, type->shape));
    kiln_shape_setting setting = {.input = kiln_string(options->arena, input->name, strlen(input->name)),
                                  .rank = port->rank,
                                  .dims = kiln_duplicate(options->arena, port->dims, sizeof port->dims)};
    for (setting.bound = KILN_BOUND_MIN; setting.bound <= KILN_BOUND_MAX; setting.bound++)
      KILN_PUSH(options->arena, options->recipe.shapes, setting);
  }
}

void kiln_dla_settle(kiln_arena *arena, const kiln_model *model, kiln_options *options) {
  kiln_recipe *recipe = &options->recipe;
  if (recipe->reference) recipe->dla = KILN_DLA_NONE;
  if (!recipe->dla) return;
  if (recipe->precision == KILN_PRECISION_BF16 || recipe->quantization == KILN_FLOAT8_E4M3FN || recipe->strongly_typed)
    kiln_raise(KILN_INVALID_ARGUMENT, "DLA computes in FP16 and INT8 only; drop %s",
               recipe->strongly_typed                     ? "strong typing"
               : recipe->precision == KILN_PRECISION_BF16 ? "bf16"
                                                          : "fp8");
  if (recipe->dla_standalone && recipe->gpu_fallback)
    kiln_raise(KILN_INVALID_ARGUMENT, "a standalone loadable has no GPU to fall back to; choose one of the two");
  kiln_arena *scratch = kiln_arena_create(arena);
  settle_shapes(scratch, model, options);
  kiln_arena_destroy(scratch);
}
