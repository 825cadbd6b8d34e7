/* Chooses a tactic for each group, and takes the kernels through their phases. */
#include "plan/program.h"

#include <stdlib.h>
#include <string.h>

#include "base/limits.h"
#include "plan/memory.h"
#include "plan/tuner.h"

/* Choices are stored for groups; this stands for the one choice that is made for a whole shape. */
#define BRANCHES_TACTIC "branches"

typedef struct {
  kiln_program *program;
  kiln_workshop *shop;
  kiln_arena *scratch;
  const int64_t **sizes; /* for each of the request's shapes */
  bool *timeable;        /* likewise */
  kiln_table stored;     /* the request's choices, by problem */

  /* Of one round of choosing. */
  KILN_LIST(kiln_kernel *) kernels;
  kiln_table chosen, contest_of; /* by problem */
  kiln_contests contests;
  uint64_t *shape_keys; /* a hash of all the problems at each shape */
  int64_t *halved;      /* the first shape's symbols, halved as often as any group has needed */
  const int64_t *halved_sizes;
} builder;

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

kiln_kernel *kiln_prepare_candidate(kiln_workshop *shop, const kiln_problem *problem, const kiln_candidate *candidate) {
  kiln_kernel *kernel = candidate->tactic->prepare(shop, problem, &candidate->config);
  kernel->tactic = candidate->tactic;
  kernel->group = problem->group;
  return kernel;
}

/* ---- Choices */

static const kiln_choice *earlier_choice(const builder *b, uint64_t key) {
  const kiln_program_request *request = &b->program->request;
  const kiln_choice *stored = kiln_table_find(&b->stored, &key, sizeof key);
  return stored || !request->timing_cache ? stored : kiln_timing_cache_find(request->timing_cache, key, request->level);
}

static void note_choice(builder *b, kiln_choice choice) {
  void **slot = kiln_table_slot(&b->chosen, &choice.problem, sizeof choice.problem);
  if (!*slot) KILN_PUSH(b->shop->arena, b->program->choices, choice);
  *slot = b;
}

static bool move_to_front(kiln_candidates *candidates, kiln_candidate *candidate) {
  kiln_candidate chosen = *candidate;
  *candidate = candidates->at[0];
  candidates->at[0] = chosen;
  return true;
}

/* Moves an earlier choice to the front. One that is no longer proposed, as by a later release, counts as none. */
static bool recall(const builder *b, uint64_t key, kiln_candidates *candidates) {
  /* For tests: every candidate has to be right, not only those that win. */
  const char *forced = getenv("KILN_CANDIDATE");
  if (forced)
    return move_to_front(candidates, &candidates->at[strtoul(forced, NULL, 10) % (unsigned long)candidates->count]);
  const kiln_choice *choice = earlier_choice(b, key);
  KILN_EACH(candidate, *candidates) {
    if (choice && !strcmp(choice->tactic, candidate->tactic->name) &&
        !memcmp(&choice->config, &candidate->config, sizeof choice->config))
      return move_to_front(candidates, candidate);
  }
  return false;
}

static void enter_contest(builder *b, uint64_t key, int shape, const kiln_problem *problem, kiln_candidates candidates,
                          const kiln_kernel *kernel) {
  static const int field_sizes[KILN_HIGHEST_LEVEL + 1] = {1, 2, 4, 6, 12, 24};
  candidates.count = KILN_MIN(candidates.count, field_sizes[b->program->request.level]);
  if (candidates.count < 2) return;
  void **slot = kiln_table_slot(&b->contest_of, &key, sizeof key);
  if (!*slot) {
    *slot = kiln_duplicate(b->scratch, &(kiln_contest){key, shape, .problem = *problem, .candidates = candidates},
                           sizeof(kiln_contest));
    KILN_PUSH(b->scratch, b->contests, *slot);
  }
  KILN_PUSH(b->scratch, ((kiln_contest *)*slot)->kernels, kernel);
}

/* An empty axis counts as 1, since a tactic multiplies the others. */
static bool has_at_most(const kiln_shape *shape, const int64_t *sizes, int64_t most_elements) {
  double count = 1;
  for (int i = 0; i < shape->rank; i++) count *= (double)KILN_MAX(kiln_size_value(shape->dims[i], sizes), 1);
  return count <= (double)most_elements;
}

/* The domains may be larger than any access, when a broadcast is fused in. */
static bool is_within(const kiln_group *group, const int64_t *sizes, int64_t most_stored) {
  KILN_EACH(access, group->accesses)
    if (!has_at_most(&access->shape, sizes, most_stored)) return false;
  return has_at_most(&group->prologue.domain, sizes, KILN_MOST_ELEMENTS) &&
         has_at_most(&group->epilogue.domain, sizes, KILN_MOST_ELEMENTS);
}

/* A tactic may count on its tensors fitting in memory, as a run checks that first. A guessed shape need not. */
static bool is_bindable(const kiln_group *group, const int64_t *sizes) {
  return is_within(group, sizes, INT64_C(1) << 40);
}

/* The sizes that a kernel for every shape should be fastest at. Those of a huge guess would overflow in a tactic. */
static const int64_t *likely_sizes(builder *b, const kiln_step *step) {
  if (is_bindable(step->group, b->sizes[0])) return b->sizes[0];
  const kiln_size_pool *pool = b->program->graph->sizes;
  for (bool changed = true; changed && !is_bindable(step->group, b->halved_sizes);) {
    changed = false;
    for (int n = 0; n < kiln_symbol_count(pool); n++)
      if (b->halved[n] > 1) b->halved[n] /= 2, changed = true;
    if (changed) b->halved_sizes = kiln_evaluate_sizes(b->scratch, pool, b->halved);
  }
  if (!is_within(step->group, b->halved_sizes, KILN_MOST_ELEMENTS))
    kiln_raise(KILN_UNSUPPORTED,
               "%s has a tensor that is too large even with every dynamic axis at 1: the limit is 2^56 elements; "
               "use smaller shapes",
               kiln_step_label(b->scratch, step));
  return b->halved_sizes;
}

/* 0 at a shape that will never run. */
static size_t workspace_of(const builder *b, const kiln_kernel *kernel, const int64_t *sizes) {
  if (!is_bindable(kernel->group, sizes)) return 0;
  kiln_call call = {.kernel = kernel};
  kernel->tactic->bind(b->scratch, b->shop->device, sizes, &call);
  return call.workspace_bytes;
}

/* `shape` is the one at which the kernel can be timed, or -1. */
static kiln_kernel *choose_kernel(builder *b, const kiln_step *step, const kiln_problem *problem, int shape) {
  const kiln_backend *backend = b->shop->device->backend;
  int64_t limit = b->program->request.workspace_bytes;
  uint64_t key = backend->tunes
                     ? kiln_group_hash(b->scratch, problem->group, problem->likely, b->shop->tf32 + 2 * b->shop->cudnn)
                     : 0;
  if (shape >= 0) b->shape_keys[shape] = kiln_hash(&key, sizeof key, b->shape_keys[shape]);
  size_t least_workspace = SIZE_MAX;
  for (const kiln_tactic *const *tactic = backend->tactics; *tactic; tactic++) {
    kiln_candidates candidates = {0};
    (*tactic)->propose(b->shop, problem, &candidates);
    bool open = backend->tunes && candidates.count > 1, settled = open && recall(b, key, &candidates);
    KILN_EACH(candidate, candidates) {
      kiln_kernel *kernel = kiln_prepare_candidate(b->shop, problem, candidate);
      size_t workspace = limit < 0 ? 0 : workspace_of(b, kernel, b->sizes[KILN_MAX(shape, 0)]);
      least_workspace = KILN_MIN(least_workspace, workspace);
      if (limit >= 0 && workspace > (size_t)limit) continue;
      KILN_PUSH(b->scratch, b->kernels, kernel);
      if (open) note_choice(b, (kiln_choice){key, candidate->tactic->name, candidate->config});
      if (open && !settled && shape >= 0 && b->timeable[shape] && candidate == candidates.at)
        enter_contest(b, key, shape, problem, candidates, kernel);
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
  bool predictable = request->specialise && !late && step->group->tier == KILN_PER_RUN && !schedule->graph->parent;
  bool specialises = predictable && symbolic && request->device->backend->specialises;
  if (specialises) step->specialised = KILN_NEW(arena, kiln_kernel *, request->shapes.count);
  bool needs_generic = !specialises || !request->only_these;
  for (int i = 0; specialises && i < request->shapes.count; i++) {
    if (!is_bindable(step->group, b->sizes[i])) {
      needs_generic = true;
      continue;
    }
    const kiln_group *group = kiln_group_specialise(arena, step->group, b->sizes[i]);
    if (kiln_shape_count(kiln_group_domain(group)).constant > 0)
      step->specialised[i] = choose_kernel(b, step, &(kiln_problem){group, b->sizes[i]}, i);
  }
  if (!needs_generic) return;
  kiln_problem problem = {step->group, likely_sizes(b, step)};
  step->generic = choose_kernel(b, step, &problem, predictable && !symbolic ? 0 : -1);
}

/* ---- Phases */

static void make_kernels(builder *b, const kiln_code_cache *known) {
  kiln_program *program = b->program;
  const kiln_backend *backend = b->shop->device->backend;
  int shape_count = program->request.shapes.count;
  program->steps.count = program->choices.count = b->kernels.count = 0;
  program->code = (kiln_code_cache){0};
  b->contests = (kiln_contests){0};
  b->chosen = b->contest_of = (kiln_table){.arena = b->scratch};
  b->shape_keys = KILN_NEW(b->scratch, uint64_t, shape_count);
  b->halved = kiln_duplicate(b->scratch, program->request.shapes.at[0],
                             (size_t)kiln_symbol_count(program->graph->sizes) * sizeof *b->halved);
  b->halved_sizes = b->sizes[0];
  kiln_schedule_visit(program->schedule, choose_kernels, b);
  for (int shape = 0; backend->tunes && shape < shape_count; shape++) {
    const kiln_choice *choice = earlier_choice(b, b->shape_keys[shape]);
    program->branches[shape] = !choice || choice->config.at[0];
    note_choice(b, (kiln_choice){b->shape_keys[shape], BRANCHES_TACTIC, {{program->branches[shape]}}});
  }
  if (backend->compile) backend->compile(b->shop, b->kernels.at, b->kernels.count, known, &program->code);

  for (int i = 0; !b->shop->device->offline && i < b->kernels.count; i++) {
    kiln_progress(b->shop->reporter, "Loading weights", i, b->kernels.count);
    kiln_kernel *kernel = b->kernels.at[i];
    if (kernel->tactic->load) kernel->tactic->load(b->shop, kernel);
  }
}

static bool has_contest(const builder *b, int shape) {
  KILN_EACH(contest, b->contests)
    if ((*contest)->shape == shape) return true;
  return false;
}

static void tune(builder *b) {
  kiln_program *program = b->program;
  const kiln_program_request *request = &program->request;
  kiln_code_cache code = {0};
  KILN_EACH(entry, program->code) KILN_PUSH(b->scratch, code, *entry);
  for (int shape = 0; shape < request->shapes.count; shape++) {
    if (!has_contest(b, shape)) continue;
    kiln_tune(program, b->shop, shape, &b->contests, &code);
    kiln_timing_cache_add(request->timing_cache,
                          &(kiln_choice){b->shape_keys[shape], BRANCHES_TACTIC, {{program->branches[shape]}}},
                          request->level);
  }
  KILN_EACH(contest, b->contests) {
    const kiln_candidate *winner = &(*contest)->candidates.at[(*contest)->winner];
    kiln_timing_cache_add(request->timing_cache, &(kiln_choice){(*contest)->key, winner->tactic->name, winner->config},
                          request->level);
  }
  make_kernels(b, &code);
}

/* The kernels may only run where the schedule's assumptions hold too, such as that 32 bits can index every tensor. And
 * several dynamic axes can make a guessed shape far larger than any that will be run. */
static bool can_be_timed(const kiln_program *program, const int64_t *symbols, const int64_t *sizes) {
  enum { MOST_GUESSED_ELEMENTS = 1 << 28 };
  KILN_EACH(buffer, program->schedule->buffers) {
    if (program->request.guessed && !kiln_size_is_constant(buffer->count) &&
        kiln_size_value(buffer->count, sizes) > MOST_GUESSED_ELEMENTS)
      return false;
  }
  return kiln_assumptions_hold(program->graph, symbols, sizes);
}

kiln_program *kiln_program_create(kiln_arena *arena, kiln_graph *graph, const kiln_program_request *request) {
  kiln_program *program = KILN_NEW(arena, kiln_program, 1);
  *program = (kiln_program){*request, graph, .branches = KILN_NEW(arena, bool, request->shapes.count)};
  kiln_progress(request->reporter, "Optimizing", 0, 1);
  if (request->shapes.count) program->request.passes.usual_symbols = request->shapes.at[0];
  kiln_optimize(graph, &program->request.passes);
  program->schedule = kiln_schedule_create(arena, graph, &request->passes);
  kiln_progress(request->reporter, "Optimizing", 1, 1);

  kiln_arena *scratch = kiln_arena_create(arena);
  builder b = {program,
               KILN_NEW(arena, kiln_workshop, 1),
               scratch,
               KILN_NEW(arena, const int64_t *, request->shapes.count),
               KILN_NEW(scratch, bool, request->shapes.count),
               {.arena = scratch}};
  *b.shop = (kiln_workshop){.arena = arena,
                            .device = request->device,
                            .reporter = request->reporter,
                            .tf32 = request->tf32,
                            .cudnn = request->cudnn,
                            .reference = request->passes.reference,
                            .packed.arena = arena,
                            .inherited = request->inherited,
                            .scratch = scratch,
                            .cache_folder = request->cache_folder};
  program->packed = &b.shop->packed;
  for (int i = 0; i < request->shapes.count; i++) {
    b.sizes[i] = kiln_evaluate_sizes(arena, graph->sizes, request->shapes.at[i]);
    b.timeable[i] = can_be_timed(program, request->shapes.at[i], b.sizes[i]);
  }
  if (request->choices)
    KILN_EACH(choice, *request->choices) *kiln_table_slot(&b.stored, &choice->problem, sizeof choice->problem) = choice;

  make_kernels(&b, request->known_code);
  if (!request->device->offline) {
    kiln_program_load_constants(b.shop, program);
    kiln_progress(request->reporter, "Loading weights", b.kernels.count, b.kernels.count);
    if (b.contests.count && request->timing_cache) tune(&b);
  }
  kiln_arena_destroy(scratch);
  return program;
}
