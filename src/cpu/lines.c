/* SORT, SCAN and SCATTER, for the types that models mostly use them on. A task takes whole lines along the last axis.
 */
#include <string.h>

#include "cpu/cpu.h"

enum { TASK_ELEMENTS = 1 << 14 };

typedef struct {
  kiln_array arrays[4];
  int64_t lines, task_lines, length;
  size_t scratch_bytes;
} lines_call;

/* A line of an access, as a matrix of one row. */
static kiln_matrix line_of(const kiln_cpu_launch *launch, int access, int64_t line) {
  const kiln_array *array = &((const lines_call *)launch->call->state)->arrays[access];
  int64_t offset = kiln_cpu_offset(array, array->rank - 1, line) * (int64_t)kiln_dtype_bytes(array->dtype);
  return (kiln_matrix){(char *)launch->addresses[access] + offset, 0, array->strides[array->rank - 1]};
}

/* ---- Sorting: a heap keeps the least keys so far, with the greatest of them on top. */

/* Rises with the number. The zeros are one number, and so are all NaNs. */
static uint32_t key_of(float x) {
  int32_t bits;
  memcpy(&bits, &x, sizeof bits);
  uint32_t size = (uint32_t)bits & INT32_MAX;
  return size > 0x7F800000 ? UINT32_MAX : 0x80000000 + (bits < 0 ? -size : size);
}

static void sink(uint64_t *heap, int64_t count, int64_t at, uint64_t key) {
  for (int64_t child; (child = 2 * at + 1) < count; heap[at] = heap[child], at = child) {
    child += child + 1 < count && heap[child + 1] > heap[child];
    if (heap[child] < key) break;
  }
  heap[at] = key;
}

static void sort_line(const kiln_cpu_launch *launch, int64_t line, uint64_t *heap) {
  const lines_call *call = launch->call->state;
  kiln_matrix in = line_of(launch, 0, line), out = line_of(launch, 1, line);
  const float *numbers = in.data;
  int64_t count = call->arrays[1].dims[call->arrays[1].rank - 1];
  bool descending = launch->call->kernel->group->anchor->as.descending;
  uint32_t flip = descending ? UINT32_MAX : 0;
  for (int64_t i = count - 1; i >= 0; i--)
    sink(heap, count, i, (uint64_t)(key_of(numbers[i * in.column_step]) ^ flip) << 32 | (uint64_t)i);
  float sign = descending ? -1 : 1, worst = sign * numbers[(uint32_t)heap[0] * in.column_step];
  for (int64_t i = count, length = call->length; i < length; i++) {
    float x = numbers[i * in.column_step];
    if (__builtin_expect(sign * x >= worst, 1)) continue;
    uint64_t key = (uint64_t)(key_of(x) ^ flip) << 32 | (uint64_t)i;
    if (key < heap[0]) sink(heap, count, 0, key);
    worst = sign * numbers[(uint32_t)heap[0] * in.column_step];
  }
  while (count--) {
    ((int64_t *)out.data)[count * out.column_step] = (uint32_t)heap[0];
    sink(heap, count, 0, heap[count]);
  }
}

/* ---- The others */

static void scan_line(const kiln_cpu_launch *launch, int64_t line) {
  kiln_matrix in = line_of(launch, 0, line), out = line_of(launch, 1, line);
  double total = 0;
  for (int64_t i = 0, length = ((const lines_call *)launch->call->state)->length; i < length; i++)
    ((float *)out.data)[i * out.column_step] = (float)(total += ((const float *)in.data)[i * in.column_step]);
}

static void run_lines(const kiln_cpu_launch *launch, int64_t task, char *scratch) {
  const lines_call *call = launch->call->state;
  for (int64_t line = task * call->task_lines; line < KILN_MIN((task + 1) * call->task_lines, call->lines); line++)
    if (launch->call->kernel->group->anchor->primitive == KILN_SORT) sort_line(launch, line, (uint64_t *)scratch);
    else scan_line(launch, line);
}

enum { DATA, POSITIONS, UPDATES, SCATTERED };

static void copy_data(const kiln_cpu_launch *launch, int64_t task, char *scratch) {
  (void)scratch;
  kiln_matrix from = line_of(launch, DATA, 0), to = line_of(launch, SCATTERED, 0);
  int64_t first = task * TASK_ELEMENTS, length = ((const lines_call *)launch->call->state)->length;
  from.data = (float *)from.data + first * from.column_step, to.data = (float *)to.data + first * to.column_step;
  launch->isa->copy(to, from, 1, KILN_MIN(TASK_ELEMENTS, length - first));
}

static void scatter(const kiln_cpu_launch *launch) {
  const lines_call *call = launch->call->state;
  kiln_cpu_parallel(launch, kiln_ceil_div(call->length, TASK_ELEMENTS), copy_data, 0);
  kiln_matrix positions = line_of(launch, POSITIONS, 0), updates = line_of(launch, UPDATES, 0),
              out = line_of(launch, SCATTERED, 0);
  for (int64_t i = 0, count = call->arrays[UPDATES].dims[0], length = call->length; i < count; i++) {
    int64_t position = ((const int64_t *)positions.data)[i * positions.column_step];
    if (position >= length) kiln_cpu_fault(launch);
    else if (position >= 0)
      ((float *)out.data)[position * out.column_step] = ((const float *)updates.data)[i * updates.column_step];
  }
}

static void run(const kiln_cpu_launch *launch) {
  const lines_call *call = launch->call->state;
  if (launch->call->kernel->group->anchor->primitive == KILN_SCATTER) scatter(launch);
  else kiln_cpu_parallel(launch, kiln_ceil_div(call->lines, call->task_lines), run_lines, call->scratch_bytes);
}

static void bind(kiln_arena *arena, const kiln_device *device, const int64_t *sizes, kiln_call *out) {
  const kiln_group *group = out->kernel->group;
  lines_call *call = out->state = KILN_NEW(arena, lines_call, 1);
  for (int i = 0; i < group->accesses.count; i++) call->arrays[i] = kiln_cpu_array(&group->accesses.at[i], sizes);
  int last = call->arrays[0].rank - 1;
  call->lines = kiln_cpu_extent(&call->arrays[0], 0, last), call->length = call->arrays[0].dims[last];
  call->task_lines = kiln_ceil_div(TASK_ELEMENTS, KILN_MAX(call->length, 1));
  if (group->anchor->primitive == KILN_SORT)
    kiln_cpu_reserve(&call->scratch_bytes, call->arrays[1].dims[last], sizeof(uint64_t));
  out->workspace_bytes = (size_t)kiln_threads_count(device->threads) * call->scratch_bytes;
}

static void propose(kiln_workshop *shop, const kiln_problem *problem, kiln_candidates *candidates) {
  const kiln_group *group = problem->group;
  if (shop->reference || !group->plain || group->large) return;
  const kiln_value *anchor = group->anchor;
  bool known = anchor->primitive == KILN_SORT ||
               (anchor->primitive == KILN_SCAN && anchor->as.reduce.how == KILN_SUM) ||
               (anchor->primitive == KILN_SCATTER && anchor->as.reduce.how == KILN_REPLACE);
  KILN_EACH(access, group->accesses) known &= access->dtype == KILN_FLOAT32 || access->dtype == KILN_INT64;
  if (known && group->accesses.at[0].dtype == KILN_FLOAT32) kiln_cpu_propose(shop, &kiln_cpu_lines, candidates);
}

static kiln_kernel *prepare(kiln_workshop *shop, const kiln_problem *problem, const kiln_config *config) {
  (void)config;
  return kiln_cpu_kernel_create(shop, problem->group, sizeof(kiln_cpu_kernel), run);
}

const kiln_tactic kiln_cpu_lines = {.name = "lines", .propose = propose, .prepare = prepare, .bind = bind};
