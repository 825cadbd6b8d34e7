/* Chooses a tactic for each group, and takes the kernels through their phases. */
#include "plan/program.h"

#include "plan/memory.h"

typedef struct {
  kiln_program *program;
  kiln_workshop *shop;
  kiln_arena *scratch;
  const int64_t **sizes; /* for each of the request's shapes */
  KILN_LIST(kiln_kernel *) kernels;
} builder;

int64_t *kiln_evaluate_sizes(kiln_arena *arena, const kiln_size_pool *pool, const int64_t *symbols) {
  int64_t *table = KILN_NEW(arena, int64_t, kiln_size_table_length(pool));
  kiln_size_evaluate(pool, symbols, table);
  return table;
}

int kiln_program_find_shape(const kiln_program *program, const int64_t *symbols) {
  const kiln_size_pool *pool = program->graph->sizes;
  for (int shape = 0; shape < program->request.shapes.count; shape++) {
    bool same = true;
    for (int n = 0; n < kiln_symbol_count(pool); n++)
      same &= kiln_symbol_at(pool, n)->kind == KILN_SYMBOL_LATE || symbols[n] == program->request.shapes.at[shape][n];
    if (same) return shape;
  }
  return -1;
}

const kiln_kernel *kiln_step_kernel(const kiln_step *step, int shape) {
  return shape >= 0 && step->specialised && step->specialised[shape] ? step->specialised[shape] : step->generic;
}

const char *kiln_step_label(kiln_arena *arena, const kiln_step *step) {
  const kiln_group *group = step->group;
  if (!group->sources.count) return kiln_sprintf(arena, "step %d", step->number);
  return kiln_sprintf(arena, "node '%s' (%s)", group->sources.at[0]->label, group->sources.at[0]->op_type);
}

void kiln_sort_candidates(kiln_candidates *candidates) {
  for (int i = 1; i < candidates->count; i++) {
    kiln_candidate moved = candidates->at[i];
    int place = i;
    for (; place > 0 && candidates->at[place - 1].cost > moved.cost; place--)
      candidates->at[place] = candidates->at[place - 1];
    candidates->at[place] = moved;
  }
}

static size_t workspace_of(const builder *b, const kiln_kernel *kernel, const int64_t *sizes) {
  kiln_call call = {.kernel = kernel};
  kernel->tactic->bind(b->scratch, b->shop->device, sizes, &call);
  return call.workspace_bytes;
}

static kiln_kernel *choose_kernel(builder *b, const kiln_step *step, const kiln_problem *problem) {
  const kiln_backend *backend = b->shop->device->backend;
  int64_t limit = b->program->request.workspace_bytes;
  size_t least_workspace = SIZE_MAX;
  for (const kiln_tactic *const *tactic = backend->tactics; *tactic; tactic++) {
    kiln_candidates candidates = {0};
    (*tactic)->propose(b->shop, problem, &candidates);
    KILN_EACH(candidate, candidates) {
      kiln_kernel *kernel = candidate->tactic->prepare(b->shop, problem, &candidate->config);
      kernel->tactic = candidate->tactic;
      kernel->group = problem->group;
      size_t workspace = limit < 0 ? 0 : workspace_of(b, kernel, problem->likely);
      least_workspace = KILN_MIN(least_workspace, workspace);
      if (limit >= 0 && workspace > (size_t)limit) continue;
      KILN_PUSH(b->scratch, b->kernels, kernel);
      return kernel;
    }
  }
  const char *label = kiln_step_label(b->scratch, step);
  if (least_workspace != SIZE_MAX)
    kiln_raise(KILN_INVALID_ARGUMENT,
               "%s needs a workspace of %zu bytes, and the limit is %" PRId64 "; raise the limit", label,
               least_workspace, limit);
  kiln_raise(KILN_UNSUPPORTED, "%s: the %s target has no kernel for '%s'; use the CPU target", label, backend->name,
             kiln_group_summary(b->scratch, problem->group));
}

static void choose_kernels(void *user, kiln_schedule *schedule, kiln_step *step) {
  builder *b = user;
  const kiln_program_request *request = &b->program->request;
  kiln_arena *arena = b->shop->arena;
  KILN_PUSH(arena, b->program->steps, step);
  step->number = b->program->steps.count;
  KILN_EACH(access, step->group->accesses) {
    const kiln_buffer *buffer = &schedule->buffers.at[access->buffer];
    if (kiln_shape_is_constant(&buffer->value->shape)) kiln_buffer_bytes(b->scratch, request->device, buffer, NULL);
  }

  const kiln_size_pool *pool = b->program->graph->sizes;
  bool *used = KILN_NEW(b->scratch, bool, kiln_symbol_count(pool)), symbolic = false, late = false;
  kiln_group_mark_symbols(b->scratch, step->group, used);
  for (int n = 0; n < kiln_symbol_count(pool); n++) {
    symbolic |= used[n];
    late |= used[n] && kiln_symbol_at(pool, n)->kind == KILN_SYMBOL_LATE;
  }
  /* A body may be invalid at a shape for which it never runs. */
  bool specialises = request->specialise && request->device->backend->specialises && symbolic && !late &&
                     step->group->tier == KILN_PER_RUN && !schedule->graph->parent;
  bool needs_generic = !specialises || !request->only_these;
  if (specialises) step->specialised = KILN_NEW(arena, kiln_kernel *, request->shapes.count);
  for (int i = 0; specialises && i < request->shapes.count; i++) {
    const kiln_group *group = kiln_group_specialise(arena, step->group, b->sizes[i]);
    if (kiln_shape_count(kiln_group_domain(group)).constant > 0)
      step->specialised[i] = choose_kernel(b, step, &(kiln_problem){group, b->sizes[i]});
  }
  if (needs_generic) step->generic = choose_kernel(b, step, &(kiln_problem){step->group, b->sizes[0]});
}

static void load_kernels(const builder *b) {
  const kiln_reporter *reporter = b->shop->reporter;
  for (int i = 0; i < b->kernels.count; i++) {
    kiln_progress(reporter, "Loading weights", i, b->kernels.count);
    kiln_kernel *kernel = b->kernels.at[i];
    if (kernel->tactic->load) kernel->tactic->load(b->shop, kernel);
  }
  kiln_program_load_constants(b->shop, b->program);
  kiln_progress(reporter, "Loading weights", b->kernels.count, b->kernels.count);
}

kiln_program *kiln_program_create(kiln_arena *arena, kiln_graph *graph, const kiln_program_request *request) {
  kiln_program *program = KILN_NEW(arena, kiln_program, 1);
  program->request = *request;
  program->graph = graph;
  kiln_progress(request->reporter, "Optimizing", 0, 1);
  kiln_optimize(graph, &request->passes);
  program->schedule = kiln_schedule_create(arena, graph, &request->passes);

  builder b = {program, KILN_NEW(arena, kiln_workshop, 1), kiln_arena_create(arena),
               KILN_NEW(arena, const int64_t *, request->shapes.count)};
  *b.shop = (kiln_workshop){arena,
                            request->device,
                            request->reporter,
                            request->tf32,
                            request->passes.reference,
                            .packed.arena = arena,
                            .inherited = request->inherited,
                            .scratch = b.scratch};
  program->packed = &b.shop->packed;
  for (int i = 0; i < request->shapes.count; i++)
    b.sizes[i] = kiln_evaluate_sizes(arena, graph->sizes, request->shapes.at[i]);
  kiln_schedule_visit(program->schedule, choose_kernels, &b);
  kiln_progress(request->reporter, "Optimizing", 1, 1);

  const kiln_backend *backend = request->device->backend;
  if (backend->compile) backend->compile(b.shop, b.kernels.at, b.kernels.count, request->known_code, &program->code);
  if (!request->device->offline) load_kernels(&b);
  kiln_arena_destroy(b.scratch);
  return program;
}
