/* Runs a program over a region, a block at a time.
 *
 * A value is a kiln_matrix whose step is 0 along an axis where it does not vary, and it is computed only once along
 * such an axis: a bias is one row, and the index of a pixel serves all its channels. A value that varies only from row
 * to row is dense, and is computed as if it were one row. Loads are used where they lie when their elements are
 * adjacent, and a result that is to be stored is computed in place. */
#include <string.h>

#include "cpu/expression.h"

/* Slots are staggered, as a load waits for an earlier store whose address is the same modulo 4 KiB. */
enum { SLOT_BYTES = KILN_BLOCK_ELEMENTS * sizeof(kiln_scalar) + 320, SPARE_SLOTS = 3 };

enum { WANTED_ROWS = 16, LEAST_CHAINED_ROWS = 4 };

typedef enum { BY_NEITHER = 0, BY_ROW = 1, BY_COLUMN = 2, BY_BOTH = 3 } variance;

typedef struct {
  const kiln_cpu_sweep *sweep;
  const kiln_cpu_program *program;
  const kiln_cpu_launch *launch;
  char *slots; /* the spare ones, then the program's */
  kiln_matrix *values;
  const int64_t *row_strides, *column_strides; /* by step */

  /* The block. */
  int64_t position[KILN_MAX_RANK + 2], rows, columns;
  variance whole;
  kiln_matrix anchor;
} evaluator;

/* After the slots come the values of a block, and then the places of a chain. One more place stands by for an anchor
 * that is not used. */
size_t kiln_cpu_scratch_bytes(const kiln_cpu_sweep *sweep) {
  const kiln_cpu_program *program = sweep->program;
  size_t bytes = (size_t)(SPARE_SLOTS + sweep->slot_count) * SLOT_BYTES;
  kiln_cpu_reserve(&bytes, 1,
                   (size_t)program->step_count * sizeof(kiln_matrix) +
                       (size_t)(program->step_count + program->slot_count + 1) * sizeof(kiln_place));
  return bytes;
}

static void *slot(const evaluator *e, int64_t number) { return e->slots + number * SLOT_BYTES; }

static void *own_slot(const evaluator *e, int step) { return slot(e, SPARE_SLOTS + e->sweep->duties[step].slot); }

static variance variance_of(const evaluator *e, kiln_matrix matrix) {
  return ((matrix.row_step ? BY_ROW : 0) | (matrix.column_step ? BY_COLUMN : 0)) & e->whole;
}

/* The matrix that is computed for a value of some variance. */
static int64_t height_of(const evaluator *e, variance v) { return v == BY_BOTH ? e->rows : 1; }
static int64_t width_of(const evaluator *e, variance v) { return v & BY_COLUMN ? e->columns : v ? e->rows : 1; }

static kiln_matrix framed(kiln_matrix matrix, variance v) {
  return (kiln_matrix){matrix.data, v == BY_BOTH ? matrix.row_step : 0,
                       v & BY_COLUMN ? matrix.column_step
                       : v           ? matrix.row_step
                                     : 1};
}

/* In elements, at the block's corner. It wraps, as a ramp must. */
static int64_t offset_of(const evaluator *e, int step) {
  uint64_t offset = 0;
  for (int i = 0; i < e->sweep->rank; i++)
    offset += (uint64_t)e->position[i] * (uint64_t)e->sweep->axes[i].strides[step];
  return (int64_t)offset;
}

/* The block's part of a step's access. */
static inline __attribute__((always_inline)) kiln_matrix locate(const evaluator *e, int step) {
  const kiln_cpu_step *at = &e->program->steps[step];
  if (at->instruction.access == KILN_ANCHOR_ACCESS) return e->anchor;
  return (kiln_matrix){(char *)e->launch->addresses[at->instruction.access] + offset_of(e, step) * at->stored_bytes,
                       e->row_strides[step], e->column_strides[step]};
}

static kiln_matrix dense_value(const evaluator *e, void *data, variance v) {
  return (kiln_matrix){data, v == BY_BOTH ? e->columns : v == BY_ROW, (v & BY_COLUMN) != 0};
}

/* Decides where a step's result goes, and returns that as a frame. */
static inline __attribute__((always_inline)) kiln_matrix place_result(evaluator *e, int step, variance v) {
  const kiln_cpu_step *at = &e->program->steps[step];
  if (at->store && v == e->whole) {
    kiln_matrix target = locate(e, at->store);
    if (framed(target, v).column_step == 1) return framed(e->values[step] = target, v);
  }
  return framed(e->values[step] = dense_value(e, own_slot(e, step), v), v);
}

/* ---- Instructions */

static void load(evaluator *e, int step) {
  const kiln_cpu_step *at = &e->program->steps[step];
  kiln_matrix from = locate(e, step);
  variance v = variance_of(e, from);
  if (at->stored == at->held && framed(from, v).column_step == 1) e->values[step] = from;
  else
    kiln_cpu_transfer(e->program->isa, place_result(e, step, v), at->held, framed(from, v), at->stored, height_of(e, v),
                      width_of(e, v));
}

static void store(evaluator *e, int step) {
  const kiln_cpu_step *at = &e->program->steps[step];
  kiln_matrix to = locate(e, step), from = e->values[at->instruction.operands[0]];
  if (to.data != from.data) kiln_cpu_transfer(e->program->isa, to, at->stored, from, at->held, e->rows, e->columns);
}

/* Presents operand `number` to a loop over the frame of variance `v`. */
static inline kiln_block_operand present(const evaluator *e, int step, int number, variance v) {
  const kiln_cpu_step *source = &e->program->steps[step];
  kiln_matrix value = e->values[step], frame = framed(value, v);
  if (frame.column_step || source->held_bytes != sizeof(float) || source->immediate)
    return (kiln_block_operand){frame.data, frame.row_step * source->held_bytes, frame.column_step ? -1 : 0};
  kiln_matrix copies = {slot(e, number), frame.row_step ? KILN_MOST_LANES : 0, 1};
  e->program->isa->copy(copies, frame, frame.row_step ? e->rows : 1, KILN_MOST_LANES);
  return (kiln_block_operand){copies.data, copies.row_step * source->held_bytes, 0};
}

static void apply(evaluator *e, int step) {
  const kiln_cpu_step *steps = e->program->steps, *at = &steps[step];
  const int *operands = at->instruction.operands, count = at->instruction.operand_count;
  variance v = BY_NEITHER;
  for (int i = 0; i < count; i++) v |= variance_of(e, e->values[operands[i]]);
  kiln_matrix out = place_result(e, step, v);
  kiln_block block = {height_of(e, v), width_of(e, v), out.data, out.row_step * at->held_bytes};
  bool dense = out.row_step == block.columns;
  for (int i = 0; i < count; i++) {
    block.in[i] = present(e, operands[i], i, v);
    dense &= block.in[i].row_bytes == (block.columns & block.in[i].column_mask) * steps[operands[i]].held_bytes;
  }
  if (dense) block.columns *= block.rows, block.rows = 1;
  if (at->function) at->function(&block);
  else kiln_cpu_apply_slowly(at, &block);
}

static void ramp(evaluator *e, int step) {
  kiln_matrix slope = {NULL, e->row_strides[step], e->column_strides[step]};
  variance v = variance_of(e, slope);
  kiln_matrix out = place_result(e, step, v);
  slope = framed(slope, v);
  uint64_t first = (uint64_t)kiln_size_value(e->program->steps[step].instruction.ramp->offset, e->sweep->sizes) +
                   (uint64_t)offset_of(e, step);
  for (int64_t r = 0, height = height_of(e, v), width = width_of(e, v); r < height; r++) {
    uint64_t *row = (uint64_t *)out.data + r * out.row_step, value = first + (uint64_t)r * (uint64_t)slope.row_step;
    for (int64_t c = 0; c < width; c++, value += (uint64_t)slope.column_step) row[c] = value;
  }
}

/* Adds what index `number` of a TAKE selects to `offsets`, which is a dense frame of variance `v`. */
static void add_offsets(const evaluator *e, const kiln_instruction *take, int number, int64_t *offsets, variance v) {
  const kiln_access *access = &e->program->group->accesses.at[take->access];
  int64_t last = kiln_size_value(access->shape.dims[number], e->sweep->sizes) - 1;
  int64_t stride = kiln_size_value(access->layout.strides[number], e->sweep->sizes);
  kiln_matrix indices = framed(e->values[take->operands[number]], v);
  bool outside = false;
  for (int64_t r = 0, height = height_of(e, v), width = width_of(e, v); r < height; r++)
    for (int64_t c = 0; c < width; c++) {
      int64_t index = ((const int64_t *)indices.data)[r * indices.row_step + c * indices.column_step];
      int64_t inside = KILN_MIN(KILN_MAX(index, 0), last);
      outside |= inside != index;
      offsets[r * width + c] += inside * stride;
    }
  if (outside && take->checked) kiln_cpu_fault(e->launch);
}

bool kiln_cpu_takes_from_nothing(const kiln_cpu_sweep *sweep, const kiln_instruction *take) {
  for (int i = 0; i < take->operand_count; i++)
    if (!kiln_size_value(sweep->program->group->accesses.at[take->access].shape.dims[i], sweep->sizes)) return true;
  return false;
}

static inline void gather(char *to, const char *from, const int64_t *offsets, int64_t count, int64_t bytes) {
  _Pragma("GCC unroll 4") for (int64_t i = 0; i < count; i++)
      memcpy(to + i * bytes, from + offsets[i] * bytes, (size_t)bytes);
}

/* An offset is kept in two parts, for the rows and for the columns of the result's frame. Where each index varies along
 * one axis only, as when an image is resized or padded, neither part is as large as the block. */
static void take(evaluator *e, int step) {
  static const kiln_scalar zero;
  const kiln_cpu_step *at = &e->program->steps[step];
  const kiln_instruction *instruction = &at->instruction;
  if (kiln_cpu_takes_from_nothing(e->sweep, instruction)) {
    if (instruction->checked) kiln_cpu_fault(e->launch);
    e->values[step] = (kiln_matrix){(void *)&zero};
    return;
  }
  kiln_matrix data = locate(e, step);
  variance v = variance_of(e, data), own[KILN_MAX_RANK], across = BY_NEITHER;
  for (int i = 0; i < instruction->operand_count; i++)
    v |= own[i] = variance_of(e, e->values[instruction->operands[i]]);
  variance along = v == BY_BOTH ? BY_COLUMN : v;
  for (int i = 0; i < instruction->operand_count; i++) across |= own[i] & along ? own[i] : BY_NEITHER;
  data = framed(data, v);
  int64_t height = height_of(e, v), width = width_of(e, v), *row_offsets = slot(e, 0), *column_offsets = slot(e, 1);
  for (int64_t r = 0; r < height; r++) row_offsets[r] = r * data.row_step;
  for (int64_t r = 0; across && r < height_of(e, across); r++)
    for (int64_t c = 0; c < width; c++) column_offsets[r * width + c] = c * data.column_step;
  for (int i = 0; i < instruction->operand_count; i++)
    if (own[i] & along) add_offsets(e, instruction, i, column_offsets, across);
    else add_offsets(e, instruction, i, row_offsets, height > 1 ? BY_ROW : BY_NEITHER);

  kiln_matrix out = place_result(e, step, v);
  bool words = at->stored == at->held && at->held_bytes == sizeof(float);
  if (words && across == BY_COLUMN) {
    e->program->isa->gather_grid(out, data.data, row_offsets, column_offsets, height, width);
    return;
  }
  if (words && !across && data.column_step == 1) {
    e->program->isa->gather_rows(out, data.data, row_offsets, height, width);
    return;
  }
  for (int64_t r = 0; r < height; r++) {
    kiln_matrix to = {(char *)out.data + r * out.row_step * at->held_bytes, 0, 1};
    kiln_matrix row = {(char *)data.data + row_offsets[r] * at->stored_bytes, 0, data.column_step};
    if (across) {
      const int64_t *offsets = column_offsets + (across == BY_BOTH ? r * width : 0);
      void *gathered = at->stored == at->held ? to.data : slot(e, 2);
      if (at->stored_bytes == sizeof(float)) gather(gathered, row.data, offsets, width, sizeof(float));
      else gather(gathered, row.data, offsets, width, at->stored_bytes);
      row = (kiln_matrix){gathered, 0, 1};
    }
    if (row.data != to.data) kiln_cpu_transfer(e->program->isa, to, at->held, row, at->stored, 1, width);
  }
}

static void compute(evaluator *e, int step) {
  const kiln_cpu_step *at = &e->program->steps[step];
  switch (at->instruction.action) {
  case KILN_DO_OP: apply(e, step); break;
  case KILN_DO_IMMEDIATE: e->values[step] = (kiln_matrix){(void *)at->immediate}; break;
  case KILN_DO_RAMP: ramp(e, step); break;
  case KILN_DO_TAKE: take(e, step); break;
  case KILN_DO_STORE: store(e, step); break;
  default: load(e, step);
  }
}

/* ---- Chains */

static kiln_place place_of(kiln_matrix matrix, int64_t bytes) {
  return (kiln_place){(uintptr_t)matrix.data, {matrix.row_step * bytes}, matrix.column_step * bytes};
}

static kiln_place gathered_place(const evaluator *e, int step) {
  const kiln_instruction *take = &e->program->steps[step].instruction;
  kiln_matrix data = locate(e, step);
  int64_t *offsets = own_slot(e, step);
  for (int64_t r = 0; r < e->rows; r++) offsets[r] = r * data.row_step;
  for (int i = 0; i < take->operand_count; i++) add_offsets(e, take, i, offsets, e->whole & BY_ROW);
  return (kiln_place){(uintptr_t)data.data, {.row_offsets = offsets}, sizeof(float)};
}

/* Computes what comes before the chain, which is then done with the program's slots. */
static kiln_chain chain_of_block(evaluator *e) {
  const kiln_cpu_sweep *sweep = e->sweep;
  const kiln_cpu_program *program = e->program;
  kiln_place *places = (kiln_place *)(e->values + program->step_count), *temporaries = places + program->step_count;
  kiln_chain chain = {sweep->links.at, sweep->links.at + sweep->links.count, places, temporaries + program->slot_count};
  for (int i = 0; i < program->slot_count; i++) temporaries[i] = (kiln_place){(uintptr_t)slot(e, SPARE_SLOTS + i)};
  for (int step = 0; step < program->step_count; step++) {
    const kiln_cpu_step *at = &program->steps[step];
    kiln_cpu_role role = sweep->duties[step].role;
    if (sweep->aided && role <= KILN_BEFORE) compute(e, step);
    if (role == KILN_BEFORE && at->instruction.action != KILN_DO_STORE)
      places[step] = place_of(e->values[step], at->held_bytes);
    else if (role == KILN_GATHERED) places[step] = gathered_place(e, step);
    else if (role == KILN_AFTER)
      places[step] = place_of((kiln_matrix){own_slot(e, step), e->columns, 1}, at->held_bytes);
    else places[step] = place_of(at->stored ? locate(e, step) : (kiln_matrix){(void *)at->immediate}, at->stored_bytes);
    if (at->stored && at->instruction.access == KILN_ANCHOR_ACCESS) chain.anchor = &places[step];
  }
  return chain;
}

void kiln_cpu_finish_chain(const kiln_cpu_sweep *sweep, const kiln_chain *chain, int64_t rows, int64_t columns) {
  if (!sweep->finish) return;
  const kiln_place *place = &chain->places[sweep->finished_step];
  char *stored = (char *)place->address; // NOLINT(performance-no-int-to-ptr)
  if (place->row_bytes == columns * (int64_t)sizeof(float)) columns *= rows, rows = 1;
  sweep->finish(&(kiln_block){rows, columns, stored, place->row_bytes, {{stored, place->row_bytes, -1}}});
}

static void follow_chain(evaluator *e) {
  const kiln_cpu_program *program = e->program;
  const kiln_isa *isa = program->isa;
  kiln_chain chain = chain_of_block(e);
  if (e->sweep->axes[e->sweep->split - 1].length > 1) {
    isa->follow(&chain, 0, e->rows, 0, e->columns);
  } else {
    /* One long row is folded into rows as wide as a panel, so that its pieces are full. */
    int64_t width = isa->panel_columns, rows = e->columns / width;
    for (int i = 0; i < program->step_count; i++) chain.places[i].row_bytes = width * chain.places[i].column_bytes;
    isa->follow(&chain, 0, rows, 0, width);
    isa->follow(&chain, rows, 1, 0, e->columns % width);
  }
  kiln_cpu_finish_chain(e->sweep, &chain, e->rows, e->columns);
  for (int step = 0; e->sweep->aided && step < program->step_count; step++)
    if (e->sweep->duties[step].role == KILN_AFTER)
      kiln_cpu_transfer(isa, locate(e, step), program->steps[step].stored,
                        (kiln_matrix){own_slot(e, step), e->columns, 1}, program->steps[step].held, e->rows,
                        e->columns);
}

/* ---- Regions */

/* Moves to number `index` of the positions along some axes, and returns how many remain along the last of them. */
static int64_t seek(evaluator *e, int first_axis, int last_axis, int64_t index) {
  const kiln_cpu_axis *axes = e->sweep->axes;
  for (int axis = last_axis; axis > first_axis; index /= axes[axis--].length)
    e->position[axis] = index % axes[axis].length;
  e->position[first_axis] = index;
  return axes[last_axis].length - e->position[last_axis];
}

static evaluator evaluator_of(const kiln_cpu_sweep *sweep, const kiln_cpu_launch *launch, char *scratch) {
  evaluator e = {sweep, sweep->program, launch, scratch};
  e.values = slot(&e, SPARE_SLOTS + sweep->slot_count);
  e.row_strides = sweep->axes[sweep->split - 1].strides;
  e.column_strides = sweep->axes[sweep->rank - 1].strides;
  return e;
}

bool kiln_cpu_chain_at(const kiln_cpu_sweep *sweep, const kiln_cpu_launch *launch, char *scratch,
                       kiln_cpu_region region, kiln_chain *out_chain) {
  evaluator e = evaluator_of(sweep, launch, scratch);
  if (!sweep->links.count || sweep->aided || seek(&e, 0, sweep->split - 1, region.first_row) < region.rows ||
      seek(&e, sweep->split, sweep->rank - 1, region.first_column) < region.columns)
    return false;
  e.anchor.column_step = 1;
  *out_chain = chain_of_block(&e);
  out_chain->ending = kiln_cpu_ending_of(out_chain);
  return true;
}

void kiln_cpu_evaluate(const kiln_cpu_sweep *sweep, const kiln_cpu_launch *launch, char *scratch,
                       kiln_cpu_region region) {
  int split = sweep->split, last = sweep->rank - 1;
  evaluator e = evaluator_of(sweep, launch, scratch);
  bool chained = sweep->links.count && (region.rows >= LEAST_CHAINED_ROWS || sweep->axes[split - 1].length == 1);
  bool unbounded = chained && !sweep->aided;
  int64_t widest =
      unbounded ? INT64_MAX : KILN_BLOCK_ELEMENTS / (sweep->wants_rows && region.rows > 1 ? WANTED_ROWS : 1);
  widest = KILN_MIN(widest, KILN_MIN(region.columns, sweep->axes[last].length));
  if (!widest) return;
  int64_t tallest = unbounded ? INT64_MAX : KILN_MIN(KILN_BLOCK_ELEMENTS / widest, KILN_BLOCK_ROWS);
  for (int64_t row = 0; row < region.rows; row += e.rows) {
    int64_t rows_left = seek(&e, 0, split - 1, region.first_row + row);
    e.rows = KILN_MIN(tallest, KILN_MIN(rows_left, region.rows - row));
    for (int64_t column = 0; column < region.columns; column += e.columns) {
      int64_t columns_left = seek(&e, split, last, region.first_column + column);
      e.columns = KILN_MIN(widest, KILN_MIN(columns_left, region.columns - column));
      if (region.anchor) e.anchor = (kiln_matrix){region.anchor + row * region.pitch + column, region.pitch, 1};
      e.whole = (e.rows > 1 ? BY_ROW : 0) | (e.columns > 1 ? BY_COLUMN : 0);
      if (chained) follow_chain(&e);
      else
        for (int step = 0; step < e.program->step_count; step++) compute(&e, step);
    }
  }
}

void kiln_cpu_evaluate_range(const kiln_cpu_sweep *sweep, const kiln_cpu_launch *launch, char *scratch, int64_t first,
                             int64_t count, float *anchor) {
  int64_t width = sweep->columns;
  for (int64_t done = 0; done < count;) {
    int64_t column = (first + done) % width, columns = KILN_MIN(width - column, count - done);
    int64_t rows = columns == width ? (count - done) / width : 1;
    kiln_cpu_evaluate(sweep, launch, scratch,
                      (kiln_cpu_region){(first + done) / width, rows, column, columns, anchor + done, width});
    done += rows * columns;
  }
}
