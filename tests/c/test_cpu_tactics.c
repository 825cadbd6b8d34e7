/* The CPU's fast tactics against its reference tactic, under every instruction set that this processor has. The groups
 * are random, with layouts that the compiler's passes may never choose, and every buffer is exactly as large as it has
 * to be, so that a sanitizer sees any stray access. KILN_TEST_ROUNDS multiplies their number. */
#include <math.h>
#include <stdlib.h>

#include "cpu/cpu.h"
#include "support.h"

enum { THREADS = 3, ANY_AXIS = -1 };

typedef struct {
  kiln_arena *arena;
  uint64_t seed;
  bool exact;
  kiln_dtype first, second; /* the types of the factors */
  kiln_group group;
  kiln_value anchor;
  kiln_config config;
  struct {
    char *memory;
    int64_t count, origin;
    bool written;
  } buffers[KILN_MAX_ACCESSES];
  bool ends; /* The epilogue is shaped like a kiln_ending. */
} trial;

static int64_t below(trial *t, int64_t limit) {
  t->seed = t->seed * 6364136223846793005U + 1442695040888963407U;
  return (int64_t)((t->seed >> 33) % (uint64_t)limit);
}

static bool one_in(trial *t, int64_t n) { return below(t, n) == 0; }
#define PICK(t, ...) ((const int64_t[]){__VA_ARGS__})[below(t, KILN_COUNT(((const int64_t[]){__VA_ARGS__})))]

/* Mostly small, seldom 0, and now and then up to `most`. */
static int64_t length(trial *t, int64_t most) { return one_in(t, 60) ? 0 : 1 + below(t, one_in(t, 2) ? most : 9); }

static kiln_shape random_shape(trial *t, int rank, int64_t most_elements) {
  int64_t dims[KILN_MAX_RANK];
  for (int i = 0, first = (int)below(t, 4); i < rank; i++) {
    int64_t *dim = &dims[(first + i) % rank];
    *dim = length(t, 1 + most_elements / PICK(t, 1, 8, 64));
    *dim = KILN_MIN(*dim, KILN_MAX(most_elements, 2));
    most_elements /= KILN_MAX(*dim, 1);
  }
  return kiln_shape_of(rank, dims);
}

/* Floats are multiples of a quarter, so sums of their products are exact in any order. */
static kiln_scalar random_scalar(trial *t, kiln_dtype dtype) {
  /* Bytes are often at their limits, where sums of 16 bits would saturate. */
  if (kiln_is_byte(dtype)) return (kiln_scalar){.i = kiln_dtype_lowest(dtype).i + PICK(t, 0, 255, below(t, 256))};
  return kiln_scalar_cast((kiln_scalar){.f = (double)(below(t, 17) - 8) / (kiln_is_float(dtype) ? 4 : 1)}, KILN_FLOAT64,
                          dtype);
}

/* In any order, and perhaps with gaps, reversed axes and repeats, but with stride 1 along `dense_axis`. */
static int add_access(trial *t, kiln_dtype dtype, kiln_shape shape, int dense_axis, bool written) {
  kiln_access access = {.dtype = dtype, .shape = shape};
  int order[KILN_MAX_RANK] = {0}, number = t->group.accesses.count;
  bool shuffled = one_in(t, 3), ragged = one_in(t, 3), repeats = !written && one_in(t, 3), empty = false;
  for (int i = 0; i < shape.rank; i++) {
    int place = shuffled ? (int)below(t, i + 1) : i;
    order[i] = order[place], order[place] = i;
  }
  int64_t stride = dense_axis == ANY_AXIS ? 1 : shape.dims[dense_axis].constant, lowest = 0, highest = 0;
  for (int i = shape.rank - 1; i >= 0; i--) {
    int64_t dim = shape.dims[order[i]].constant, step = order[i] == dense_axis;
    if (!step && !(repeats && one_in(t, 2))) {
      stride += ragged ? below(t, 2) : 0;
      step = ragged && one_in(t, 5) ? -stride : stride;
      stride *= dim;
    }
    access.layout.strides[order[i]] = kiln_size_of(dim == 1 ? 0 : step);
    *(step < 0 ? &lowest : &highest) += KILN_MAX(dim - 1, 0) * step;
    empty |= !dim;
  }
  int64_t count = highest - lowest + !empty, bytes = (int64_t)kiln_dtype_bytes(dtype);
  char *memory = malloc((size_t)KILN_MAX(count * bytes, 1));
  kiln_arena_defer(t->arena, free, memory);
  kiln_scalar pool[67];
  for (int i = 0; i < KILN_COUNT(pool); i++) pool[i] = random_scalar(t, dtype);
  for (int64_t i = 0; i < count; i++) kiln_scalars_store(memory + i * bytes, dtype, 1, &pool[below(t, 67)], 1);
  t->buffers[number].memory = memory, t->buffers[number].count = count;
  t->buffers[number].origin = -lowest * bytes, t->buffers[number].written = written;
  KILN_PUSH(t->arena, t->group.accesses, access);
  return number;
}

static int emit(trial *t, kiln_expression *expression, kiln_instruction instruction) {
  KILN_PUSH(t->arena, expression->code, instruction);
  return expression->code.count - 1;
}

static int emit_load(trial *t, kiln_expression *e, kiln_dtype dtype) {
  return emit(
      t, e,
      (kiln_instruction){KILN_DO_LOAD, .dtype = dtype, .access = add_access(t, dtype, e->domain, ANY_AXIS, false)});
}

static void emit_store(trial *t, kiln_expression *e, int value, kiln_dtype dtype) {
  emit(t, e, (kiln_instruction){KILN_DO_STORE, 0, 0, 1, {value}, add_access(t, dtype, e->domain, ANY_AXIS, true)});
}

static kiln_dtype random_dtype(trial *t) {
  if (!one_in(t, 4)) return PICK(t, KILN_FLOAT32, KILN_FLOAT32, KILN_FLOAT32, KILN_INT64, KILN_INT32, KILN_BOOL);
  return PICK(t, KILN_FLOAT16, KILN_BFLOAT16, KILN_FLOAT64, KILN_UINT8, KILN_INT8, KILN_INT16, KILN_UINT32, KILN_UINT64,
              KILN_INT4, KILN_FLOAT8_E4M3FN);
}

static bool is_exact(kiln_op op) { return op < KILN_OP_EXP || (op >= KILN_OP_ADD && op != KILN_OP_POW); }

static int emit_leaf(trial *t, kiln_expression *e, kiln_dtype dtype) {
  if (t->group.accesses.count > 20 || one_in(t, 4))
    return emit(t, e, (kiln_instruction){KILN_DO_IMMEDIATE, .dtype = dtype, .immediate = random_scalar(t, dtype)});
  if (dtype != KILN_INT64 || one_in(t, 2)) return emit_load(t, e, dtype);
  kiln_layout *ramp = KILN_NEW(t->arena, kiln_layout, 1);
  ramp->offset = kiln_size_of(below(t, 5) - 2);
  for (int axis = 0; axis < e->domain.rank; axis++) ramp->strides[axis] = kiln_size_of(PICK(t, 0, 0, 1, -1, 3));
  return emit(t, e, (kiln_instruction){KILN_DO_RAMP, .dtype = dtype, .ramp = ramp});
}

static int emit_tree(trial *t, kiln_expression *e, kiln_dtype dtype, int depth) {
  int earlier = (int)below(t, e->code.count + 1);
  if (earlier < e->code.count && e->code.at[earlier].dtype == dtype && one_in(t, 2)) return earlier;
  if (!depth || one_in(t, 6)) return emit_leaf(t, e, dtype);
  kiln_instruction node = {KILN_DO_OP, .dtype = dtype};
  if (one_in(t, 8)) {
    kiln_shape shape = {0};
    node.action = KILN_DO_TAKE, node.checked = one_in(t, 4), node.operand_count = (int)PICK(t, 1, 1, 2);
    for (int i = 0; i < node.operand_count; i++) {
      node.operands[i] = emit_tree(t, e, KILN_INT64, depth - 1);
      kiln_shape_push(&shape, kiln_size_of(one_in(t, 30) ? 0 : 1 + below(t, 4)));
    }
    for (int axis = 0; axis < e->domain.rank; axis++) kiln_shape_push(&shape, e->domain.dims[axis]);
    node.access = add_access(t, dtype, shape, ANY_AXIS, false);
    return emit(t, e, node);
  }
  do
    node.op = one_in(t, 3) ? PICK(t, KILN_OP_CAST, KILN_OP_ADD, KILN_OP_MUL, KILN_OP_MIN, KILN_OP_MAX)
                           : below(t, KILN_OP_COUNT);
  while (!is_exact(node.op) || node.op == KILN_OP_QUANTIZE || !kiln_op_accepts(node.op, dtype) ||
         (kiln_op_compares(node.op) && dtype != KILN_BOOL) ||
         (node.op == KILN_OP_BITCAST && dtype != KILN_FLOAT32 && !kiln_is_byte(dtype)));
  kiln_dtype from = node.op == KILN_OP_CAST || kiln_op_compares(node.op) ? random_dtype(t) : dtype;
  if (node.op == KILN_OP_BITCAST)
    from = dtype == KILN_FLOAT32 ? KILN_INT32 : dtype == KILN_INT8 ? KILN_UINT8 : KILN_INT8;
  node.operand_count = kiln_op_arity(node.op);
  for (int i = 0; i < node.operand_count; i++)
    node.operands[i] = emit_tree(t, e, node.op == KILN_OP_SELECT && i == 0 ? KILN_BOOL : from, depth - 1);
  return emit(t, e, node);
}

static void make_map(trial *t) {
  kiln_expression *e = &t->group.epilogue;
  e->domain = random_shape(t, (int)below(t, 5), PICK(t, 300, 3000, 20000));
  for (int64_t stores = 1 + below(t, 2); stores > 0; stores--) {
    kiln_dtype dtype = random_dtype(t);
    int value = emit_tree(t, e, dtype, 3);
    emit_store(t, e, value, dtype == KILN_FLOAT32 && one_in(t, 8) ? KILN_FLOAT16 : dtype);
  }
}

static int emit_op(trial *t, kiln_expression *e, kiln_op op, kiln_dtype dtype, int a, int b) {
  return emit(t, e, (kiln_instruction){KILN_DO_OP, op, dtype, kiln_op_arity(op), {a, b}});
}

static int emit_number(trial *t, kiln_expression *e, double number) {
  return emit(t, e, (kiln_instruction){KILN_DO_IMMEDIATE, .dtype = KILN_FLOAT32, .immediate.f = number});
}

/* A TAKE whose index is the same all along the columns. */
static int emit_taken_rows(trial *t, kiln_expression *e, int columns_axis) {
  int index = emit_load(t, e, KILN_INT64);
  t->group.accesses.at[e->code.at[index].access].layout.strides[columns_axis] = kiln_size_of(0);
  kiln_shape shape = KILN_SHAPE(kiln_size_of(1 + below(t, 4)));
  for (int axis = 0; axis < e->domain.rank; axis++) kiln_shape_push(&shape, e->domain.dims[axis]);
  int access = add_access(t, KILN_FLOAT32, shape, 1 + columns_axis, false);
  return emit(t, e, (kiln_instruction){KILN_DO_TAKE, 0, KILN_FLOAT32, 1, {index}, access, one_in(t, 4)});
}

/* Applies the operations that chains have links for to `value`, and stores it, perhaps quantized. */
static void emit_chain(trial *t, kiln_expression *e, int value, int columns_axis) {
  for (int64_t count = below(t, 6), earlier = value; count > 0; count--) {
    int other = one_in(t, 4) ? (int)earlier : emit_number(t, e, random_scalar(t, KILN_FLOAT32).f);
    if (one_in(t, 2)) {
      kiln_dtype dtype = PICK(t, KILN_FLOAT32, KILN_FLOAT32, KILN_FLOAT32, KILN_INT8, KILN_UINT8, KILN_INT32);
      int access = add_access(t, dtype, e->domain, one_in(t, 4) ? ANY_AXIS : columns_axis, false);
      other = emit(t, e, (kiln_instruction){KILN_DO_LOAD, .dtype = dtype, .access = access});
      if (dtype == KILN_INT32) other = emit_op(t, e, KILN_OP_ADD, dtype, other, other);
      other = emit_op(t, e, KILN_OP_CAST, KILN_FLOAT32, other, 0);
    }
    if (one_in(t, 5)) other = emit_taken_rows(t, e, columns_axis);
    kiln_op op = PICK(t, KILN_OP_ADD, KILN_OP_SUB, KILN_OP_MUL, KILN_OP_DIV, KILN_OP_MIN, KILN_OP_MAX, KILN_OP_ABS);
    if (one_in(t, 3)) earlier = value;
    value =
        one_in(t, 3) ? emit_op(t, e, op, KILN_FLOAT32, other, value) : emit_op(t, e, op, KILN_FLOAT32, value, other);
  }
  kiln_dtype dtype = PICK(t, KILN_FLOAT32, KILN_FLOAT32, KILN_INT8, KILN_UINT8);
  if (dtype != KILN_FLOAT32) {
    int zero = emit_number(t, e, (double)random_scalar(t, dtype).i);
    if (one_in(t, 4)) zero = emit_op(t, e, KILN_OP_CAST, KILN_FLOAT32, emit_load(t, e, dtype), 0);
    value = emit_op(t, e, KILN_OP_QUANTIZE, dtype, value, zero);
    if (one_in(t, 4)) value = emit_op(t, e, KILN_OP_CAST, dtype = KILN_FLOAT32, value, 0);
  }
  emit(t, e,
       (kiln_instruction){KILN_DO_STORE,
                          0,
                          0,
                          1,
                          {value},
                          add_access(t, dtype, e->domain, one_in(t, 4) ? ANY_AXIS : columns_axis, true)});
}

static void make_chain(trial *t) {
  kiln_expression *e = &t->group.epilogue;
  e->domain = random_shape(t, 1 + (int)below(t, 3), PICK(t, 300, 3000));
  int last = e->domain.rank - 1, access = add_access(t, KILN_FLOAT32, e->domain, last, false);
  emit_chain(t, e, emit(t, e, (kiln_instruction){KILN_DO_LOAD, .dtype = KILN_FLOAT32, .access = access}), last);
}

/* A kiln_ending, or nearly one. ABS stands for a function that is applied afterwards. */
static void emit_ending(trial *t, kiln_expression *e, int value, int columns_axis) {
  for (int residual = 0; residual < 2; residual++) {
    if (one_in(t, 3)) continue;
    int access = add_access(t, KILN_FLOAT32, e->domain, columns_axis, false);
    for (int axis = 0; !residual && axis < e->domain.rank; axis++)
      if (axis != columns_axis) t->group.accesses.at[access].layout.strides[axis] = kiln_size_of(0);
    int term = emit(t, e, (kiln_instruction){KILN_DO_LOAD, .dtype = KILN_FLOAT32, .access = access});
    value = emit_op(t, e, KILN_OP_ADD, KILN_FLOAT32, value, term);
  }
  static const kiln_op steps[] = {KILN_OP_MUL, KILN_OP_ADD, KILN_OP_MAX, KILN_OP_MIN};
  static const double numbers[] = {0.25, 0.5, -1, 3};
  int sum = value;
  bool gated = one_in(t, 3);
  int64_t end = gated ? PICK(t, 4, 4, 4, 3) : PICK(t, 2, 3, 4);
  for (int i = gated ? 0 : 2; i < KILN_COUNT(steps) && i < end; i++)
    value = emit_op(t, e, steps[i], KILN_FLOAT32, value, emit_number(t, e, numbers[i]));
  if (gated) value = emit_op(t, e, KILN_OP_MUL, KILN_FLOAT32, sum, value);
  if (one_in(t, 3)) value = emit_op(t, e, KILN_OP_ABS, KILN_FLOAT32, value, 0);
  int out = add_access(t, KILN_FLOAT32, e->domain, columns_axis, true);
  emit(t, e, (kiln_instruction){KILN_DO_STORE, 0, 0, 1, {value}, out});
}

/* The anchor's result, perhaps plus a tensor. If that is exact, a chain may follow it. */
static void finish_fused(trial *t, kiln_primitive primitive, int input_count, kiln_shape shape) {
  kiln_expression *e = &t->group.epilogue;
  t->anchor.primitive = primitive, t->anchor.input_count = input_count;
  t->anchor.operand_dtype = t->first;
  t->anchor.dtype = t->anchor.storage = kiln_is_byte(t->first) && primitive != KILN_POOL ? KILN_INT32 : t->first;
  t->anchor.shape = e->domain = shape;
  t->group.anchor = &t->anchor;
  int value = emit(t, e, (kiln_instruction){KILN_DO_ANCHOR, .dtype = t->anchor.dtype});
  if (kiln_is_byte(t->first)) value = emit_op(t, e, KILN_OP_CAST, KILN_FLOAT32, value, 0);
  int columns_axis = primitive == KILN_MATMUL ? shape.rank - 1 : 1;
  if (t->ends) {
    emit_ending(t, e, value, columns_axis);
    return;
  }
  if (one_in(t, 2)) value = emit_op(t, e, KILN_OP_ADD, KILN_FLOAT32, value, emit_load(t, e, KILN_FLOAT32));
  if (t->exact && one_in(t, 2)) emit_chain(t, e, value, columns_axis);
  else emit_store(t, e, value, KILN_FLOAT32);
}

static kiln_shape matrices(kiln_shape batch, int64_t rows, int64_t columns) {
  kiln_shape_push(&batch, kiln_size_of(rows));
  kiln_shape_push(&batch, kiln_size_of(columns));
  return batch;
}

static void make_matmul(trial *t) {
  kiln_shape batch = random_shape(t, (int)below(t, 3), 4);
  int64_t m = length(t, PICK(t, 30, 300)), n = length(t, m > 40 ? 40 : 300), k = length(t, m * n > 999 ? 40 : 800);
  add_access(t, t->first, matrices(batch, m, k), batch.rank + 1, false);
  add_access(t, t->second, matrices(one_in(t, 2) ? batch : (kiln_shape){0}, k, n), ANY_AXIS, false);
  finish_fused(t, KILN_MATMUL, 2, matrices(batch, m, n));
}

static void make_window(trial *t, kiln_primitive primitive, int groups, int64_t channels, int64_t filters) {
  kiln_window *window = &t->group.window;
  int64_t images = PICK(t, 1, 1, 2), spatial = PICK(t, 2, 2, 2, 3), most = channels * filters > 200 ? 8 : 24;
  kiln_shape input = KILN_SHAPE(kiln_size_of(images), kiln_size_of(channels * groups));
  kiln_shape weights = KILN_SHAPE(kiln_size_of(filters * groups), kiln_size_of(channels));
  kiln_shape output = KILN_SHAPE(kiln_size_of(images), kiln_size_of(filters * groups));
  bool transposed = primitive == KILN_CONV && one_in(t, 4);
  *window = (kiln_window){.groups = primitive == KILN_CONV ? groups : 1,
                          .how = one_in(t, 2) && !kiln_is_byte(t->first) ? KILN_SUM : KILN_MAXIMUM};
  for (int i = 0; i < spatial; i++) {
    int64_t inputs = 1 + below(t, spatial == 3 ? 4 : most);
    window->taps[i] = PICK(t, 1, 2, 3, 3, spatial == 3 ? 1 : 5, spatial == 3 ? 1 : 7);
    window->stride[i] = PICK(t, 1, 1, 1, 2, 3);
    window->dilation[i] = PICK(t, 1, 1, 1, 2);
    window->spread[i] = transposed ? PICK(t, 1, 2, 3) : 1;
    window->pad[i] = kiln_size_of(PICK(t, 0, 0, 1, 1, 3, -1));
    kiln_shape_push(&input, kiln_size_of(one_in(t, 60) ? 0 : inputs));
    kiln_shape_push(&weights, kiln_size_of(window->taps[i]));
    int64_t outputs = inputs * window->spread[i] / window->stride[i] - below(t, 3);
    kiln_shape_push(&output, kiln_size_of(KILN_MAX(outputs, 1)));
  }
  add_access(t, t->first, input, channels * groups > KILN_FEW_CHANNELS ? 1 : ANY_AXIS, false);
  if (primitive == KILN_CONV) add_access(t, t->second, weights, ANY_AXIS, false);
  t->anchor.as.window = window;
  finish_fused(t, primitive, t->group.accesses.count, output);
}

static void make_conv(trial *t) {
  int groups = (int)PICK(t, 1, 1, 1, 2, 3);
  int64_t channels = length(t, 70);
  t->config.at[0] = 1; /* the direct method */
  make_window(t, KILN_CONV, groups, channels, length(t, channels > 9 ? 20 : 150));
}

/* These are large enough for Winograd's method. */
static void make_three_by_three(trial *t) {
  kiln_window *window = &t->group.window;
  *window = (kiln_window){{3, 3}, {1, 1}, {1, 1}, {1, 1}, .groups = 1};
  int64_t input[4] = {PICK(t, 1, 1, 2)}, output[4] = {input[0]};
  input[1] = 16 + below(t, 64), output[1] = 16 + below(t, 64);
  for (int i = 0; i < 2; i++) {
    window->pad[i] = kiln_size_of(PICK(t, 1, 1, 0, 4, -1));
    input[2 + i] = 7 + below(t, 14);
    output[2 + i] = input[2 + i] + below(t, 3);
  }
  add_access(t, KILN_FLOAT32, kiln_shape_of(4, input), 1, false);
  add_access(t, KILN_FLOAT32, kiln_shape_of(4, (int64_t[]){output[1], input[1], 3, 3}), ANY_AXIS, false);
  t->anchor.as.window = window;
  finish_fused(t, KILN_CONV, 2, kiln_shape_of(4, output));
}

static void make_slide(trial *t) {
  kiln_primitive primitive = one_in(t, 2) ? KILN_CONV : KILN_POOL;
  int64_t members = primitive == KILN_CONV ? PICK(t, 1, 1, 2, 4) : 1; /* The least vector has four lanes. */
  make_window(t, primitive, (members > 1 ? 3 : 1) + (int)length(t, PICK(t, 3, 150 / members)), members, members);
}

static void make_ended_matmul(trial *t) { t->ends = true, make_matmul(t); }

static void make_ended_slide(trial *t) {
  t->ends = true;
  make_window(t, KILN_CONV, (int)PICK(t, 16, 32, 40, 144), 1, 1);
}

static trial *in_bytes(trial *t) {
  t->first = PICK(t, KILN_INT8, KILN_UINT8), t->second = KILN_INT8;
  return t;
}

static void make_byte_matmul(trial *t) { make_matmul(in_bytes(t)); }
static void make_byte_conv(trial *t) { make_conv(in_bytes(t)); }
static void make_byte_slide(trial *t) { make_slide(in_bytes(t)); }

static void make_attention(trial *t) {
  kiln_shape heads = random_shape(t, (int)below(t, 3), 3);
  int64_t queries = length(t, 120), keys = length(t, queries > 20 ? 50 : 600), depth = length(t, 40),
          width = length(t, 70);
  add_access(t, KILN_FLOAT32, matrices(heads, queries, depth), heads.rank + 1, false);
  add_access(t, KILN_FLOAT32, matrices(heads, keys, depth), heads.rank + 1, false);
  add_access(t, KILN_FLOAT32, matrices(heads, keys, width), heads.rank + 1, false);
  if (one_in(t, 2)) {
    int bias = add_access(t, KILN_FLOAT32, matrices(heads, queries, keys), ANY_AXIS, false);
    for (int64_t i = 0, kept = PICK(t, 2, 300); i < t->buffers[bias].count; i++)
      if (!one_in(t, kept)) ((float *)t->buffers[bias].memory)[i] = -INFINITY;
  }
  t->anchor.as.attention.scale = one_in(t, 4) ? -0.5F : 0.25F;
  t->anchor.as.attention.zero_masked_rows = one_in(t, 2);
  finish_fused(t, KILN_ATTENTION, t->group.accesses.count, matrices(heads, queries, width));
}

static void make_row_work(trial *t, kiln_primitive primitive) {
  kiln_shape shape = t->group.prologue.domain = random_shape(t, 1 + (int)below(t, 4), PICK(t, 500, 30000));
  kiln_axis_set axes = (kiln_axis_set)below(t, 1 << shape.rank);
  emit_load(t, &t->group.prologue, one_in(t, 8) ? KILN_FLOAT16 : KILN_FLOAT32);
  if (primitive == KILN_NORM) {
    t->anchor.as.norm.axes = axes, t->anchor.as.norm.centered = one_in(t, 2), t->anchor.as.norm.epsilon = 1e-2;
  } else {
    t->anchor.as.reduce.axes = axes, t->anchor.as.reduce.how = PICK(t, KILN_SUM, KILN_SUM, KILN_MAXIMUM, KILN_MINIMUM);
    if (kiln_shape_count(&shape).constant < 60 && one_in(t, 2)) t->anchor.as.reduce.how = KILN_PRODUCT;
  }
  for (int axis = 0; axis < shape.rank; axis++)
    if (primitive == KILN_REDUCE && kiln_axis_in(axes, axis)) shape.dims[axis] = kiln_size_of(1);
  finish_fused(t, primitive, 1, shape);
}

/* Numbers with many ties, and some that are not finite. */
static void add_contestants(trial *t, kiln_shape shape) {
  int input = add_access(t, KILN_FLOAT32, shape, ANY_AXIS, false);
  for (int64_t i = 0, rarity = PICK(t, 3, 300, 30000); i < t->buffers[input].count; i++)
    if (one_in(t, rarity))
      ((float *)t->buffers[input].memory)[i] = (const float[]){NAN, INFINITY, -INFINITY, 9, -9, -0.0F}[below(t, 6)];
}

static void finish_plain(trial *t, kiln_primitive primitive, kiln_dtype dtype, kiln_shape shape) {
  t->anchor.primitive = primitive, t->anchor.dtype = dtype, t->anchor.shape = shape;
  t->anchor.input_count = add_access(t, dtype, shape, ANY_AXIS, true);
  t->group.anchor = &t->anchor, t->group.plain = true;
}

static void make_rank(trial *t) {
  kiln_shape shape = random_shape(t, 1 + (int)below(t, 3), PICK(t, 500, 30000));
  add_contestants(t, shape);
  int axis = (int)below(t, shape.rank);
  shape.dims[axis] = kiln_size_of(!kiln_size_is(shape.dims[axis], 0));
  t->anchor.as.reduce.axes = kiln_axis_bit(axis), t->anchor.as.reduce.how = PICK(t, KILN_ARGMAX, KILN_ARGMIN);
  finish_plain(t, KILN_REDUCE, KILN_INT64, shape);
}

static void make_lines(trial *t) {
  kiln_primitive primitive = PICK(t, KILN_SORT, KILN_SORT, KILN_SCAN, KILN_SCATTER);
  kiln_shape shape = random_shape(t, primitive == KILN_SCATTER ? 1 : 1 + (int)below(t, 3), PICK(t, 20, 500, 40000));
  add_contestants(t, shape);
  kiln_size *last = &shape.dims[shape.rank - 1];
  if (primitive == KILN_SORT)
    t->anchor.as.descending = one_in(t, 2), *last = kiln_size_of(below(t, last->constant + 1));
  else t->anchor.as.reduce.how = primitive == KILN_SCAN ? KILN_SUM : KILN_REPLACE;
  if (primitive == KILN_SCATTER) {
    kiln_shape updates = random_shape(t, 1, 20);
    add_access(t, KILN_INT64, updates, ANY_AXIS, false);
    add_contestants(t, updates);
  }
  finish_plain(t, primitive, primitive == KILN_SORT ? KILN_INT64 : KILN_FLOAT32, shape);
}

static void make_rows(trial *t) { make_row_work(t, PICK(t, KILN_REDUCE, KILN_REDUCE, KILN_SOFTMAX, KILN_NORM)); }
static void make_norm(trial *t) { make_row_work(t, KILN_NORM); }

/* ---- Running */

/* Returns the fault, and what the written buffers then hold. They are left as they were. */
static int run_tactic(trial *t, kiln_device *device, const kiln_tactic *tactic, kiln_scalar **out_values) {
  kiln_workshop shop = {t->arena, device, .packed = {.arena = t->arena}};
  kiln_problem problem = {&t->group};
  kiln_kernel *kernel = tactic->prepare(&shop, &problem, &t->config);
  kernel->tactic = tactic, kernel->group = &t->group;
  kiln_address addresses[KILN_MAX_ACCESSES];
  kiln_call call = {kernel, .addresses = addresses, .fault_code = 1};
  tactic->bind(t->arena, device, NULL, &call);
  if (!kiln_shape_count(kiln_group_domain(&t->group)).constant) return 0;
  void *workspace = kiln_cpu_backend.allocate(device, call.workspace_bytes, KILN_MEMORY_HOST);
  kiln_arena_defer(t->arena, free, workspace);
  call.workspace = (kiln_address){0, (intptr_t)memset(workspace, 0xFF, call.workspace_bytes)};

  char *memory[KILN_MAX_ACCESSES] = {0};
  for (int i = 0; i < t->group.accesses.count; i++) {
    size_t bytes = (size_t)t->buffers[i].count * kiln_dtype_bytes(t->group.accesses.at[i].dtype);
    memory[i] = t->buffers[i].memory;
    if (t->buffers[i].written) kiln_arena_defer(t->arena, free, memory[i] = memcpy(malloc(bytes), memory[i], bytes));
    addresses[i] = (kiln_address){0, (intptr_t)memory[i] + t->buffers[i].origin};
  }
  kiln_queue *queue = kiln_cpu_backend.queue_create(t->arena, device);
  kiln_cpu_backend.replay(queue, kiln_cpu_backend.record(t->arena, queue, &call, 1, NULL), (void *[]){NULL});
  for (int i = 0; i < t->group.accesses.count; i++) {
    if (!t->buffers[i].written) continue;
    out_values[i] = KILN_NEW(t->arena, kiln_scalar, t->buffers[i].count);
    kiln_scalars_load(out_values[i], memory[i], t->group.accesses.at[i].dtype, 1, t->buffers[i].count);
  }
  return *queue->fault;
}

static bool agree(kiln_dtype dtype, kiln_scalar got, kiln_scalar want, double tolerance) {
  if (!kiln_is_float(dtype)) return got.u == want.u;
  return got.f == want.f || (isnan(got.f) && isnan(want.f)) || fabs(got.f - want.f) < tolerance * (1 + fabs(want.f));
}

/* One for each instruction set. */
static int open_devices(kiln_arena *arena, kiln_device **out_devices) {
  const kiln_isa *isas[KILN_MOST_ISAS];
  int count = kiln_isa_list(isas);
  for (int i = 0; i < count; i++) {
    setenv("KILN_CPU_ISA", isas[i]->name, 1);
    out_devices[i] = kiln_cpu_backend.open(arena, &(kiln_device_request){.threads = THREADS});
    assert_ptr_equal(kiln_cpu_isa(out_devices[i]), isas[i]);
  }
  return count;
}

static void compare(kiln_arena *arena, const kiln_tactic *tactic, void (*make)(trial *), int trials, double tolerance) {
  kiln_device *devices[KILN_MOST_ISAS];
  int device_count = open_devices(arena, devices);
  const char *rounds = getenv("KILN_TEST_ROUNDS");
  for (long number = 0; number < trials * (rounds ? strtol(rounds, NULL, 10) : 1); number++) {
    trial t = {kiln_arena_create(arena), (uint64_t)number * 7919, tolerance == 0, KILN_FLOAT32, KILN_FLOAT32};
    make(&t);
    kiln_scalar *want[KILN_MAX_ACCESSES] = {0}, *got[KILN_MAX_ACCESSES] = {0};
    int fault = run_tactic(&t, devices[0], &kiln_cpu_reference, want);
    for (int d = 0; d < device_count; d++) {
      assert_int_equal(run_tactic(&t, devices[d], tactic, got), fault);
      for (int i = 0; i < t.group.accesses.count; i++)
        for (int64_t k = 0; want[i] && got[i] && k < t.buffers[i].count; k++)
          if (!agree(t.group.accesses.at[i].dtype, got[i][k], want[i][k], tolerance))
            fail_msg("trial %ld, %s: element %" PRId64 " of access %d is %g, not %g", number,
                     kiln_cpu_isa(devices[d])->name, k, i, got[i][k].f, want[i][k].f);
    }
    kiln_arena_destroy(t.arena);
  }
}

TEST(maps_are_exact) { compare(arena, &kiln_cpu_map, make_map, 1500, 0); }
TEST(chains_are_exact) { compare(arena, &kiln_cpu_map, make_chain, 1000, 0); }
TEST(matmuls_are_exact) { compare(arena, &kiln_cpu_matmul, make_matmul, 300, 0); }
TEST(convolutions_are_exact) { compare(arena, &kiln_cpu_conv, make_conv, 400, 0); }
TEST(winograd_is_close) { compare(arena, &kiln_cpu_conv, make_three_by_three, 20, 1e-3); }
TEST(depthwise_convolutions_and_pools_are_exact) { compare(arena, &kiln_cpu_slide, make_slide, 300, 0); }
TEST(endings_are_exact) {
  compare(arena, &kiln_cpu_matmul, make_ended_matmul, 200, 0);
  compare(arena, &kiln_cpu_slide, make_ended_slide, 200, 0);
}
TEST(byte_matmuls_are_exact) { compare(arena, &kiln_cpu_matmul, make_byte_matmul, 200, 0); }
TEST(byte_convolutions_are_exact) { compare(arena, &kiln_cpu_conv, make_byte_conv, 300, 0); }
TEST(byte_depthwise_convolutions_and_pools_are_exact) { compare(arena, &kiln_cpu_slide, make_byte_slide, 200, 0); }
TEST(attention_is_close) { compare(arena, &kiln_cpu_attention, make_attention, 300, 1e-5); }
TEST(reductions_and_norms_are_close) { compare(arena, &kiln_cpu_rows, make_rows, 800, 1e-5); }
TEST(ranks_are_exact) { compare(arena, &kiln_cpu_rank, make_rank, 400, 0); }
TEST(sorts_scans_and_scatters_are_exact) { compare(arena, &kiln_cpu_lines, make_lines, 300, 0); }
TEST(image_norms_are_close) { compare(arena, &kiln_cpu_image_norm, make_norm, 300, 1e-5); }

TEST(nibbles_stand_for_their_weights) {
  enum { BLOCK_WORDS = 2, WORDS = 5, DEPTH = 8 * WORDS, WIDEST = 4 * KILN_MOST_LANES };
  const kiln_isa *isas[KILN_MOST_ISAS];
  trial t = {arena};
  for (int i = 0, count = kiln_isa_list(isas); i < count; i++)
    for (int64_t number = 0; number < 2 * isas[i]->panel_columns / isas[i]->lanes; number++) {
      float *packed = KILN_NEW(arena, float, DEPTH *WIDEST), row[DEPTH], weights[DEPTH * WIDEST], want[WIDEST] = {0};
      kiln_nibble_panel panel = {(char *)packed, (1 + number / 2) * isas[i]->lanes, BLOCK_WORDS, number % 2, 16 + 8};
      int64_t width = panel.width;
      for (int k = 0; k < DEPTH; k++) row[k] = (float)random_scalar(&t, KILN_FLOAT32).f;
      for (int64_t k = 0; k < DEPTH; k++)
        for (int64_t c = 0; c < width; c++) {
          float *scale = packed + k / 8 / BLOCK_WORDS * (1 + panel.shifted + BLOCK_WORDS) * width + c;
          if (k / 8 % BLOCK_WORDS == 0 && k % 8 == 0) *scale = (float)random_scalar(&t, KILN_FLOAT32).f;
          if (panel.shifted && scale[width] == 0) scale[width] = (float)(16 + below(&t, 16));
          uint32_t word, nibble = (uint32_t)below(&t, 16);
          float *at = scale + (1 + panel.shifted + k / 8 % BLOCK_WORDS) * width;
          memcpy(&word, at, sizeof word), word |= nibble << k % 8 * 4, memcpy(at, &word, sizeof word);
          weights[k * width + c] = ((float)(16 + nibble) - (panel.shifted ? scale[width] : panel.raised_zero)) * *scale;
          want[c] += row[k] * weights[k * width + c];
        }
      float got[DEPTH * WIDEST];
      isas[i]->expand_nibbles(got, &panel, 1, WORDS - 1);
      for (int64_t k = 8 * width; k < DEPTH * width; k++) assert_true(got[k - 8 * width] == weights[k]);
      isas[i]->multiply_nibbles(got, row, &panel, WORDS);
      for (int64_t c = 0; c < width; c++) assert_true(got[c] == want[c]);
    }
}

/* Errors are relative, except that one below `floor` always passes. These are the bounds in docs/cpu.md. */
TEST(functions_keep_their_error_bounds) {
  static const struct {
    kiln_op op;
    double bound, floor;
  } cases[] = {{KILN_OP_EXP, 3e-7, 2e-45},      {KILN_OP_EXPM1, 6e-7, 0},    {KILN_OP_LOG, 3e-7, 0},
               {KILN_OP_LOG1P, 4e-7, 0},        {KILN_OP_TANH, 3e-7, 0},     {KILN_OP_ERF, 3e-7, 2e-45},
               {KILN_OP_SIGMOID, 4e-7, 2e-38},  {KILN_OP_SILU, 4e-7, 2e-36}, {KILN_OP_GELU, 4e-7, 1e-7},
               {KILN_OP_GELU_TANH, 4e-7, 1e-7}, {KILN_OP_SIN, 3e-7, 1e-10},  {KILN_OP_COS, 3e-7, 1e-10}};
  enum { COUNT = 1 << 18 };
  float *x = KILN_NEW(arena, float, COUNT), *y = KILN_NEW(arena, float, COUNT);
  for (uint32_t i = 0; i < COUNT / 2; i++) {
    uint32_t bits = i % 2 ? i * 32771 : i << 15; /* Even ones include the zeros and the infinities. */
    memcpy(&x[i], &bits, sizeof bits);
    x[COUNT / 2 + i] = ((float)i / COUNT * 4 - 1) * (i % 2 ? 8.0F : 110.0F);
  }
  kiln_device *devices[KILN_MOST_ISAS];
  for (int d = 0, device_count = open_devices(arena, devices); d < device_count; d++)
    for (int c = 0; c < KILN_COUNT(cases); c++) {
      const kiln_isa *isa = kiln_cpu_isa(devices[d]);
      isa->float_ops[cases[c].op](&(kiln_block){1, COUNT, (char *)y, 0, {{(char *)x, 0, -1}}});
      for (int i = 0; i < COUNT; i++) {
        kiln_scalar want = {.f = x[i]};
        kiln_op_apply(cases[c].op, KILN_FLOAT64, KILN_FLOAT64, (const kiln_scalar *[]){&want}, &want, 1);
        if (y[i] == (float)want.f || (isnan(y[i]) && isnan(want.f))) continue;
        if (!(fabs(y[i] - want.f) <= fmax(cases[c].bound * fabs(want.f), cases[c].floor)) || isinf(want.f))
          fail_msg("%s: %s(%.9g) is %.9g, not %.9g", isa->name, kiln_op_name(cases[c].op), x[i], y[i], want.f);
      }
    }
}

TEST(blocks_and_chains_pick_the_same_zero) {
  const kiln_isa *isas[KILN_MOST_ISAS];
  for (int i = 0, count = kiln_isa_list(isas); i < count; i++)
    for (int number = 0; number < 4; number++) {
      float x = number % 2 ? -0.0F : 0.0F, bound = -x, of_block, of_chain;
      kiln_block block = {1, 1, (char *)&of_block, 0, {{(char *)&x, 0, -1}, {(char *)&bound, 0, -1}}};
      isas[i]->float_ops[number / 2 ? KILN_OP_MAX : KILN_OP_MIN](&block);
      kiln_link links[] = {
          {KILN_LINK_LOAD, 0}, {number / 2 ? KILN_LINK_AT_LEAST : KILN_LINK_AT_MOST, 1}, {KILN_LINK_STORE, 2}};
      kiln_place places[] = {{(uintptr_t)&x}, {(uintptr_t)&bound}, {(uintptr_t)&of_chain}};
      isas[i]->follow(&(kiln_chain){links, links + KILN_COUNT(links), places}, 0, 1, 0, 1);
      assert_true(of_chain == 0 && !signbit(of_chain) == !signbit(of_block));
    }
}

TEST(an_unknown_instruction_set_is_refused) {
  setenv("KILN_CPU_ISA", "mmx", 1);
  ASSERT_RAISES("KILN_CPU_ISA is 'mmx'", kiln_isa_choose());
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(maps_are_exact),
      cmocka_unit_test(chains_are_exact),
      cmocka_unit_test(matmuls_are_exact),
      cmocka_unit_test(convolutions_are_exact),
      cmocka_unit_test(winograd_is_close),
      cmocka_unit_test(depthwise_convolutions_and_pools_are_exact),
      cmocka_unit_test(endings_are_exact),
      cmocka_unit_test(byte_matmuls_are_exact),
      cmocka_unit_test(byte_convolutions_are_exact),
      cmocka_unit_test(byte_depthwise_convolutions_and_pools_are_exact),
      cmocka_unit_test(attention_is_close),
      cmocka_unit_test(reductions_and_norms_are_close),
      cmocka_unit_test(ranks_are_exact),
      cmocka_unit_test(sorts_scans_and_scatters_are_exact),
      cmocka_unit_test(image_norms_are_close),
      cmocka_unit_test(nibbles_stand_for_their_weights),
      cmocka_unit_test(functions_keep_their_error_bounds),
      cmocka_unit_test(blocks_and_chains_pick_the_same_zero),
      cmocka_unit_test(an_unknown_instruction_set_is_refused),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
