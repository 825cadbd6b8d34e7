#include "plan/tuner.h"

#include <math.h>
#include <string.h>

#include "graph/reference.h"
#include "plan/execution.h"
#include "plan/memory.h"

/* A model that is quicker than this is not worth tuning. */
#define LEAST_MODEL_MS 0.03
/* Short steps are timed in the whole model, since they overlap their neighbours and depend on what those leave in the
 * caches. Longer ones are timed with one neighbour on each side, which takes less time and is less noisy. */
#define LONGEST_SHORT_STEP_MS 0.008
#define MOST_WHOLE_MS 3.0
#define BATCH_MS 0.7
/* A candidate must agree this well with the first, in relative L2. 16-bit results may differ in their last place. */
#define TOLERANCE 1e-2

typedef struct {
  kiln_program *program;
  kiln_workshop shop; /* for candidates, which end with its arena */
  const kiln_backend *backend;
  kiln_runner runner;
  kiln_execution *execution;
  const kiln_binding *binding;
  kiln_call *calls; /* with the winners so far */
  double model_ms;
} tuner;

/* ---- Running */

static void accept_sizes(void *user, kiln_arena *scratch, const kiln_graph *graph, const int64_t *symbols,
                         const int64_t *sizes, int late_limit) {
  (void)user, (void)scratch, (void)graph, (void)symbols, (void)sizes,
      (void)late_limit; /* The profile has been checked. */
}

/* Floats are noise, since a GPU is faster on zeros. Integers are 1, which is a valid index and an open mask. */
static void *made_up_input(tuner *t, kiln_dtype dtype, size_t bytes) {
  kiln_arena *scratch = kiln_arena_create(t->shop.arena);
  size_t count = bytes / kiln_dtype_bytes(dtype);
  float *numbers = KILN_NEW(scratch, float, count);
  uint32_t state = 1;
  for (size_t i = 0; i < count; i++) {
    state = state * 1664525 + 1013904223;
    numbers[i] = kiln_is_float(dtype) ? (float)(state >> 8) * 0x1p-23F - 1 : 1;
  }
  void *data = kiln_allocate(scratch, bytes, 1),
       *address = kiln_device_memory(t->shop.arena, t->shop.device, bytes, KILN_MEMORY_DEVICE);
  kiln_cast_elements(data, dtype, 1, numbers, KILN_FLOAT32, 1, (int64_t)count);
  if (bytes) t->backend->copy(t->shop.device, NULL, address, KILN_MEMORY_DEVICE, data, KILN_MEMORY_HOST, bytes);
  kiln_arena_destroy(scratch);
  return address;
}

static void bind_model(tuner *t, int shape) {
  kiln_arena *arena = t->shop.arena;
  const kiln_schedule *schedule = t->program->schedule;
  t->execution = kiln_execution_create(arena, &t->runner, t->program);
  memcpy(t->execution->symbols, t->program->request.shapes.at[shape],
         (size_t)kiln_symbol_count(schedule->graph->sizes) * sizeof(int64_t));
  t->binding = kiln_execution_bind(t->execution);
  t->calls = kiln_duplicate(arena, t->binding->calls, (size_t)t->binding->call_count * sizeof *t->calls);
  t->execution->frame->slots[KILN_SLOT_SCRATCH] = t->runner.scratch.address;
  for (int i = 0; i < schedule->graph->inputs.count; i++) {
    const kiln_buffer *buffer = &schedule->buffers.at[i];
    *kiln_frame_slot(t->execution->frame, i) =
        made_up_input(t, buffer->dtype, kiln_buffer_bytes(arena, t->shop.device, buffer, t->binding->sizes));
  }
}

static void run(tuner *t, const kiln_call *calls, int count) {
  kiln_arena *scratch = kiln_arena_create(t->shop.arena);
  if (count)
    t->backend->replay(t->runner.queue, t->backend->record(scratch, t->runner.queue, calls, count, NULL),
                       t->execution->frame->slots);
  kiln_runner_wait(&t->runner);
  kiln_arena_destroy(scratch);
}

/* Times recordings in turns, because a busy GPU's clock drifts with its power. Each one's worst turn is left out. */
static void time_recordings(tuner *t, kiln_recording *const *recordings, int count, double expected_ms,
                            double *out_ms) {
  enum { TURNS = 4 };
  kiln_queue *queue = t->runner.queue;
  double worst[KILN_CLOCK_MARKS] = {0};
  int runs = (int)fmin(ceil(BATCH_MS / expected_ms), 16);
  KILN_ASSERT(count < KILN_CLOCK_MARKS);
  for (int i = 0; i < count; i++) {
    out_ms[i] = 0;
    t->backend->replay(queue, recordings[i], t->execution->frame->slots);
  }
  for (int turn = 0; turn < TURNS; turn++) {
    /* This keeps the device busy while the first timed run is being launched. */
    t->backend->replay(queue, recordings[count - 1], t->execution->frame->slots);
    t->backend->queue_mark(queue, 0);
    for (int i = 0; i < count; i++) {
      for (int n = 0; n < runs; n++)
        t->backend->replay(queue, recordings[(i + turn) % count], t->execution->frame->slots);
      t->backend->queue_mark(queue, i + 1);
    }
    kiln_runner_wait(&t->runner);
    for (int i = 0; i < count; i++) {
      double ms = t->backend->queue_milliseconds_between(queue, i, i + 1) / runs;
      out_ms[(i + turn) % count] += ms;
      worst[(i + turn) % count] = fmax(worst[(i + turn) % count], ms);
    }
  }
  for (int i = 0; i < count; i++) out_ms[i] = (out_ms[i] - worst[i]) / (TURNS - 1);
}

static double time_model(tuner *t, const kiln_parents *parents) {
  kiln_arena *scratch = kiln_arena_create(t->shop.arena);
  kiln_recording *recording = t->backend->record(scratch, t->runner.queue, t->calls, t->binding->call_count, parents);
  double ms;
  time_recordings(t, &recording, 1, t->model_ms, &ms);
  kiln_arena_destroy(scratch);
  return ms;
}

static bool times_whole_model(const tuner *t) {
  return t->model_ms <= fmin(MOST_WHOLE_MS, LONGEST_SHORT_STEP_MS * t->binding->call_count);
}

/* ---- Checking */

/* All that call number `index` writes, as floats. */
static float *read_results(tuner *t, kiln_arena *arena, int index, int64_t *out_count) {
  enum { MOST_COMPARED = 1 << 20 };
  run(t, t->calls, index + 1);
  const kiln_call *call = &t->calls[index];
  const kiln_group *group = call->kernel->group;
  uint64_t written = kiln_group_written(group);
  float *results = KILN_NEW(arena, float, (size_t)__builtin_popcountll(written) * MOST_COMPARED);
  *out_count = 0;
  for (int i = 0; i < group->accesses.count; i++) {
    const kiln_access *access = &group->accesses.at[i];
    if (!(written >> i & 1)) continue;
    /* Of a large result only the end is compared, which is where the ragged tiles are. */
    kiln_array array = {access->dtype, access->shape.rank};
    kiln_axes order = kiln_layout_order(&access->shape, &access->layout);
    int64_t room = MOST_COMPARED, skipped = 0, reach = 1, bytes = (int64_t)kiln_dtype_bytes(access->dtype);
    for (int k = array.rank - 1; k >= 0; k--) {
      int64_t length = kiln_size_value(access->shape.dims[order.at[k]], t->binding->sizes);
      array.strides[k] = kiln_size_value(access->layout.strides[order.at[k]], t->binding->sizes);
      array.dims[k] = KILN_MIN(length, room);
      room /= array.dims[k];
      skipped += (length - array.dims[k]) * array.strides[k];
      reach += (array.dims[k] - 1) * array.strides[k];
    }
    array.data = kiln_allocate(arena, (size_t)reach, (size_t)bytes);
    const char *address = kiln_address_in(call->addresses[i], t->execution->frame->slots);
    t->backend->copy(t->shop.device, NULL, array.data, KILN_MEMORY_HOST, address + skipped * bytes, KILN_MEMORY_DEVICE,
                     (size_t)(reach * bytes));
    kiln_array dense = kiln_array_dense(KILN_FLOAT32, array.rank, array.dims, results + *out_count);
    kiln_array_copy(&dense, &array);
    *out_count += kiln_array_count(&array);
  }
  return results;
}

static bool agree(const float *expected, const float *found, int64_t count) {
  double error = 0, norm = 0;
  for (int64_t i = 0; i < count; i++) {
    if (!isfinite(expected[i])) continue;
    error += ((double)found[i] - expected[i]) * ((double)found[i] - expected[i]);
    norm += (double)expected[i] * expected[i];
  }
  return error <= TOLERANCE * TOLERANCE * norm;
}

/* ---- Contests */

typedef struct {
  kiln_contest *contest;
  KILN_LIST(int) calls;  /* of its steps */
  kiln_kernel **kernels; /* for each candidate, one for each of those */
} heat;

static heat prepare_heat(tuner *t, kiln_contest *contest) {
  heat h = {contest};
  for (int i = 0; i < t->binding->call_count; i++)
    KILN_EACH(kernel, contest->kernels)
      if (t->calls[i].kernel == *kernel) KILN_PUSH(t->shop.arena, h.calls, i);
  h.kernels = KILN_NEW(t->shop.arena, kiln_kernel *, contest->candidates.count * h.calls.count);
  for (int n = 0; n < contest->candidates.count * h.calls.count; n++) {
    kiln_problem problem = {t->calls[h.calls.at[n % h.calls.count]].kernel->group, contest->problem.likely};
    h.kernels[n] = kiln_prepare_candidate(&t->shop, &problem, &contest->candidates.at[n / h.calls.count]);
  }
  return h;
}

/* Returns false if the candidate needs more workspace than the model's memory plan has for it. */
static bool enter(tuner *t, const heat *h, int candidate) {
  bool fits = true;
  for (int i = 0; i < h->calls.count; i++) {
    kiln_call *call = &t->calls[h->calls.at[i]];
    call->kernel = h->kernels[candidate * h->calls.count + i];
    call->kernel->tactic->bind(t->shop.arena, t->shop.device, t->binding->sizes, call);
    fits &= call->workspace_bytes <= t->binding->calls[h->calls.at[i]].workspace_bytes;
  }
  return fits;
}

static bool is_right(tuner *t, const heat *h, int candidate) {
  kiln_arena *scratch = kiln_arena_create(t->shop.arena);
  int64_t count;
  enter(t, h, 0);
  const float *expected = read_results(t, scratch, h->calls.at[0], &count);
  enter(t, h, candidate);
  bool right = agree(expected, read_results(t, scratch, h->calls.at[0], &count), count);
  kiln_arena_destroy(scratch);
  if (!right)
    kiln_log(t->shop.reporter, KILN_LOG_WARNING,
             "the %s kernel '%s' gave a wrong result and is not used; please report this",
             h->contest->candidates.at[candidate].tactic->name, t->calls[h->calls.at[0]].kernel->detail);
  return right;
}

static void run_heat(tuner *t, const heat *h) {
  kiln_contest *contest = h->contest;
  kiln_arena *scratch = kiln_arena_create(t->shop.arena);
  bool whole = times_whole_model(t);
  int index = h->calls.at[0], first = whole ? 0 : KILN_MAX(index - 1, 0);
  int length = whole ? t->binding->call_count : KILN_MIN(index + 2, t->binding->call_count) - first;
  if (!whole) run(t, t->calls, first);

  kiln_recording *recordings[KILN_CLOCK_MARKS];
  int entrants[KILN_CLOCK_MARKS], count = 0;
  for (int candidate = 0; candidate < contest->candidates.count; candidate++) {
    if (!enter(t, h, candidate)) continue;
    const kiln_call *calls = kiln_duplicate(scratch, t->calls + first, (size_t)length * sizeof *calls);
    recordings[count] = t->backend->record(scratch, t->runner.queue, calls, length, whole ? t->binding->parents : NULL);
    entrants[count++] = candidate;
  }
  double ms[KILN_CLOCK_MARKS];
  time_recordings(t, recordings, count, t->model_ms * length / t->binding->call_count, ms);
  kiln_arena_destroy(scratch);

  int best = 0;
  for (int i = 0; i < count; i++) {
    const kiln_kernel *kernel = h->kernels[(ptrdiff_t)entrants[i] * h->calls.count];
    kiln_log(t->shop.reporter, KILN_LOG_VERBOSE, "tuning step %d (%d alike), %s %s: %.2f us, estimated %.0f",
             t->calls[index].fault_code, h->calls.count, kernel->tactic->name, kernel->detail ? kernel->detail : "",
             1e3 * ms[i], contest->candidates.at[entrants[i]].cost);
    if (ms[i] < ms[best]) best = i;
  }
  if (count > 0 && entrants[best] != contest->winner && is_right(t, h, entrants[best]))
    contest->winner = entrants[best];
  enter(t, h, contest->winner);
}

static void run_contests(tuner *t, int shape, const kiln_contests *contests, kiln_code_cache *code) {
  KILN_LIST(heat) heats = {0};
  KILN_LIST(kiln_kernel *) kernels = {0};
  KILN_EACH(contest, *contests) {
    if ((*contest)->shape != shape) continue;
    heat h = prepare_heat(t, *contest);
    if (h.calls.count) KILN_PUSH(t->shop.arena, heats, h);
    for (int i = 0; i < (*contest)->candidates.count * h.calls.count; i++)
      KILN_PUSH(t->shop.arena, kernels, h.kernels[i]);
  }
  kiln_code_cache compiled = {0};
  t->backend->compile(&t->shop, kernels.at, kernels.count, code, &compiled);
  KILN_EACH(entry, compiled) {
    entry->code.data = kiln_duplicate(t->shop.scratch, entry->code.data, entry->code.size);
    KILN_PUSH(t->shop.scratch, *code, *entry);
  }
  KILN_EACH(kernel, kernels)
    if ((*kernel)->tactic->load) (*kernel)->tactic->load(&t->shop, *kernel);

  /* Neighbours interact, so the highest level goes round again. */
  int rounds = t->program->request.level == KILN_HIGHEST_LEVEL && times_whole_model(t) ? 2 : 1;
  for (int n = 0; n < rounds * heats.count; n++) {
    kiln_progress(t->shop.reporter, "Tuning", n, (int64_t)rounds * heats.count);
    run_heat(t, &heats.at[n % heats.count]);
  }
  kiln_progress(t->shop.reporter, "Tuning", 1, 1);
}

void kiln_tune(kiln_program *program, const kiln_workshop *shop, int shape, const kiln_contests *contests,
               kiln_code_cache *code) {
  kiln_arena *arena = kiln_arena_create(shop->scratch);
  const kiln_backend *backend = shop->device->backend;
  tuner t = {program,
             *shop,
             backend,
             {arena, shop->device, backend->queue_create(arena, shop->device), .check = accept_sizes},
             .model_ms = BATCH_MS};
  t.shop.arena = arena;
  t.shop.packed = (kiln_table){.arena = arena};
  t.shop.inherited = &shop->packed;
  program->branches[shape] = true;
  bind_model(&t, shape);
  if (t.binding->call_count) t.model_ms = time_model(&t, t.binding->parents);
  if (t.binding->call_count && t.model_ms >= LEAST_MODEL_MS) {
    double in_line_ms = t.binding->parents ? time_model(&t, NULL) : INFINITY;
    kiln_log(shop->reporter, KILN_LOG_VERBOSE, "untuned, the model takes %.4f ms, or %.4f ms in a single line",
             t.model_ms, in_line_ms);
    program->branches[shape] = t.model_ms < in_line_ms;
    if (!program->branches[shape]) bind_model(&t, shape);
    run_contests(&t, shape, contests, code);
    kiln_log(shop->reporter, KILN_LOG_INFO, "tuning took the model from %.4f ms to %.4f ms", t.model_ms,
             time_model(&t, t.binding->parents));
  }
  kiln_arena_destroy(arena);
}
