/* ATTENTION in memory that does not grow with the sequence. A task takes some queries of one head through the keys, a
 * block at a time. Each query keeps its greatest score so far, and rescales its sums when that rises. */
#include <math.h>

#include "cpu/expression.h"
#include "cpu/product.h"

enum { QUERIES, KEYS, VALUES, BIAS };

enum {
  TASK_QUERIES = 288, /* They share the cost of packing the keys and values. */
  LEAST_TASK_QUERIES = 48,
  STRIP_QUERIES = 24, /* Their scores stay in the first-level cache. */
  BLOCK_KEYS = 256,
  BLOCK_ELEMENTS = 1 << 15 /* of the keys, and of the values; both stay in the second-level cache */
};

typedef struct {
  float greatest, sum;
} query_state;

typedef struct {
  kiln_array arrays[4];
  bool biased;
  int head_axes;
  int64_t queries, keys, depth, value_columns, pitch;
  int64_t task_queries, tasks_per_head, task_count, block_keys;
  const kiln_cpu_sweep *epilogue;
  size_t keys_at, values_at, scores_at, bias_at, sums_at, states_at, scratch_bytes;
} attention_call;

/* A task's part of one access: the matrix of its head, from some row and column on. */
static kiln_matrix matrix_of(const kiln_cpu_launch *launch, int access, int64_t head, int64_t row, int64_t column) {
  const attention_call *call = launch->call->state;
  const kiln_array *array = &call->arrays[access];
  const int64_t *steps = array->strides + call->head_axes;
  int64_t offset = kiln_cpu_offset(array, call->head_axes, head) + row * steps[0] + column * steps[1];
  return (kiln_matrix){(float *)launch->addresses[access] + offset, steps[0], steps[1]};
}

/* The second factor is `unpacked` if there are very few queries, and otherwise in the product's panels. */
static void multiply(const kiln_cpu_launch *launch, kiln_matrix first, kiln_matrix unpacked, kiln_cpu_product product) {
  const kiln_isa *isa = launch->isa;
  const void *table[STRIP_QUERIES];
  for (int64_t r = 0; r < product.rows; r++) table[r] = (const float *)first.data + r * first.row_step;
  if (((const attention_call *)launch->call->state)->queries <= KILN_UNPACKED_ROWS) {
    for (int64_t r = 0; r < product.rows; r++)
      isa->multiply_row(product.out + r * product.out_pitch, table[r], unpacked, product.depth, product.columns,
                        product.accumulate);
    return;
  }
  product.table = table, product.segments = 1, product.column_bytes = product.depth * (int64_t)sizeof(float);
  kiln_cpu_multiply(&(kiln_cpu_format){isa, &isa->floats}, &product);
}

typedef struct {
  int64_t head, first_query, queries, first_key, keys;
  kiln_matrix key_columns, values;
  query_state *states;
  float *sums;
} strip;

/* Turns a strip's scores into weights, relative to the greatest score of each query so far. */
static void weigh(const kiln_cpu_launch *launch, char *scratch, const strip *at) {
  const attention_call *call = launch->call->state;
  const kiln_isa *isa = launch->isa;
  float scale = launch->call->kernel->group->anchor->as.attention.scale;
  kiln_matrix bias =
      call->biased ? matrix_of(launch, BIAS, at->head, at->first_query, at->first_key) : (kiln_matrix){0};
  if (call->biased && bias.column_step != 1) {
    kiln_matrix dense = {scratch + call->bias_at, call->block_keys, 1};
    isa->copy(dense, bias, at->queries, at->keys);
    bias = dense;
  }
  kiln_matrix scores = {scratch + call->scores_at, call->block_keys, 1};
  float shifts[STRIP_QUERIES], sums[STRIP_QUERIES];
  isa->score_rows(scores, at->queries, at->keys, scale, bias, shifts);
  for (int64_t r = 0; r < at->queries; r++) {
    query_state *state = &at->states[r];
    if (!at->first_key) {
      *state = (query_state){shifts[r], 0};
    } else if (shifts[r] > state->greatest) {
      float decay = expf(state->greatest - shifts[r]);
      isa->scale_rows((kiln_matrix){at->sums + r * call->pitch}, 1, call->value_columns, &decay);
      *state = (query_state){shifts[r], state->sum * decay};
    }
    shifts[r] = state->greatest == -INFINITY ? 0 : state->greatest;
  }
  isa->exponentiate_rows(scores, at->queries, at->keys, shifts, sums);
  for (int64_t r = 0; r < at->queries; r++) at->states[r].sum += sums[r];
}

static void attend(const kiln_cpu_launch *launch, char *scratch, const strip *at) {
  const attention_call *call = launch->call->state;
  float *scores = (float *)(scratch + call->scores_at);
  multiply(launch, matrix_of(launch, QUERIES, at->head, at->first_query, 0), at->key_columns,
           (kiln_cpu_product){.rows = at->queries,
                              .columns = at->keys,
                              .depth = call->depth,
                              .panels = scratch + call->keys_at,
                              .out = scores,
                              .out_pitch = call->block_keys});
  weigh(launch, scratch, at);
  multiply(launch, (kiln_matrix){scores, call->block_keys, 1}, at->values,
           (kiln_cpu_product){.rows = at->queries,
                              .columns = call->value_columns,
                              .depth = at->keys,
                              .panels = scratch + call->values_at,
                              .out = at->sums,
                              .out_pitch = call->pitch,
                              .accumulate = at->first_key > 0});
}

static void finish(const kiln_cpu_launch *launch, char *scratch, const strip *at) {
  const attention_call *call = launch->call->state;
  bool zero_if_masked = launch->call->kernel->group->anchor->as.attention.zero_masked_rows || !call->keys;
  float scales[STRIP_QUERIES];
  for (int64_t r = 0; r < at->queries; r++)
    scales[r] = at->states[r].sum == 0 && zero_if_masked ? 0 : 1 / at->states[r].sum;
  launch->isa->scale_rows((kiln_matrix){at->sums, call->pitch, 1}, at->queries, call->value_columns, scales);
  kiln_cpu_evaluate(call->epilogue, launch, scratch,
                    (kiln_cpu_region){at->head * call->queries + at->first_query, at->queries, 0, call->value_columns,
                                      at->sums, call->pitch});
}

static void run_task(const kiln_cpu_launch *launch, int64_t index, char *scratch) {
  const attention_call *call = launch->call->state;
  int64_t first = index % call->tasks_per_head * call->task_queries;
  int64_t queries = KILN_MIN(call->task_queries, call->queries - first);
  strip at = {.head = index / call->tasks_per_head};
  do {
    at.keys = KILN_MIN(call->block_keys, call->keys - at.first_key);
    kiln_matrix keys = matrix_of(launch, KEYS, at.head, at.first_key, 0);
    at.key_columns = (kiln_matrix){keys.data, 1, keys.row_step};
    at.values = matrix_of(launch, VALUES, at.head, at.first_key, 0), at.values.column_step = 1;
    if (call->queries > KILN_UNPACKED_ROWS) {
      kiln_cpu_pack_matrix(launch->isa, (float *)(scratch + call->keys_at), at.key_columns, call->depth, at.keys);
      kiln_cpu_pack_matrix(launch->isa, (float *)(scratch + call->values_at), at.values, at.keys, call->value_columns);
    }
    for (int64_t row = 0; row < queries; row += STRIP_QUERIES) {
      at.first_query = first + row;
      at.queries = KILN_MIN(STRIP_QUERIES, queries - row);
      at.states = (query_state *)(scratch + call->states_at) + row;
      at.sums = (float *)(scratch + call->sums_at) + row * call->pitch;
      attend(launch, scratch, &at);
      if (at.first_key + at.keys == call->keys) finish(launch, scratch, &at);
    }
    at.first_key += at.keys;
  } while (at.first_key < call->keys);
}

static void run(const kiln_cpu_launch *launch) {
  const attention_call *call = launch->call->state;
  kiln_cpu_parallel(launch, call->task_count, run_task, call->scratch_bytes);
}

static void bind(kiln_arena *arena, const kiln_device *device, const int64_t *sizes, kiln_call *out) {
  const kiln_isa *isa = kiln_cpu_isa(device);
  const kiln_group *group = out->kernel->group;
  attention_call *call = out->state = KILN_NEW(arena, attention_call, 1);
  for (int i = 0; i < group->anchor->input_count; i++) call->arrays[i] = kiln_cpu_array(&group->accesses.at[i], sizes);
  call->biased = group->anchor->input_count > BIAS;
  int rank = call->arrays[QUERIES].rank, threads = kiln_threads_count(device->threads);
  call->head_axes = rank - 2;
  call->queries = call->arrays[QUERIES].dims[rank - 2], call->depth = call->arrays[QUERIES].dims[rank - 1];
  call->keys = call->arrays[VALUES].dims[rank - 2], call->value_columns = call->arrays[VALUES].dims[rank - 1];
  call->pitch = kiln_round_up(call->value_columns, isa->lanes);

  int64_t heads = kiln_cpu_extent(&call->arrays[QUERIES], 0, call->head_axes);
  int64_t fair_share = KILN_MAX(heads * call->queries / (4 * (int64_t)threads), LEAST_TASK_QUERIES);
  call->task_queries = kiln_cpu_piece(call->queries, KILN_MIN(fair_share, TASK_QUERIES), KILN_TILE_ROWS);
  call->tasks_per_head = kiln_ceil_div(call->queries, call->task_queries);
  call->task_count = heads * call->tasks_per_head;
  int64_t fitting_keys = BLOCK_ELEMENTS / KILN_MAX(KILN_MAX(call->depth, call->pitch), 1);
  call->block_keys = kiln_cpu_piece(call->keys, KILN_MIN(fitting_keys, BLOCK_KEYS), isa->panel_columns);

  const kiln_cpu_program *epilogue = ((const kiln_cpu_kernel *)out->kernel)->epilogue;
  call->epilogue = kiln_cpu_sweep_create(arena, epilogue, sizes, kiln_cpu_axes_in_order(rank), 1);
  size_t *bytes = &call->scratch_bytes;
  *bytes = call->epilogue->scratch_bytes;
  call->keys_at = kiln_cpu_reserve(bytes, call->block_keys * call->depth, sizeof(float));
  call->values_at = kiln_cpu_reserve(bytes, call->block_keys * call->pitch, sizeof(float));
  call->scores_at = kiln_cpu_reserve(bytes, call->block_keys * STRIP_QUERIES, sizeof(float));
  call->bias_at = kiln_cpu_reserve(bytes, call->block_keys * STRIP_QUERIES, sizeof(float));
  call->sums_at = kiln_cpu_reserve(bytes, call->task_queries * call->pitch, sizeof(float));
  call->states_at = kiln_cpu_reserve(bytes, call->task_queries, sizeof(query_state));
  out->workspace_bytes = (size_t)threads * call->scratch_bytes;
}

static void propose(kiln_workshop *shop, const kiln_problem *problem, kiln_candidates *candidates) {
  if (kiln_cpu_is_fused(shop, problem->group, KILN_ATTENTION)) kiln_cpu_propose(shop, &kiln_cpu_attention, candidates);
}

static kiln_kernel *prepare(kiln_workshop *shop, const kiln_problem *problem, const kiln_config *config) {
  (void)config;
  return kiln_cpu_kernel_create(shop, problem->group, sizeof(kiln_cpu_kernel), run);
}

const kiln_tactic kiln_cpu_attention = {.name = "attention", .propose = propose, .prepare = prepare, .bind = bind};
