#include "passes/magnitude.h"

#include <math.h>
#include <string.h>

#include "graph/reference.h"
#include "passes/quantized.h"

#define FLOAT16_LARGEST 65504.0
#define FLOAT16_LEAST_NORMAL 0x1p-14
/* Activations that count as 1 are taken to reach this. */
#define HEADROOM 16.0
/* What an exponential may reach. */
#define UNBOUNDED 1e9
#define UNMEASURED (-1.0)

/* ---- Constants */

/* Floats are ordered like their bits. Only the upper 16 are compared, for which every processor has a vector maximum,
 * so this runs at memory speed; a float32 is then rounded up by less than 1%. */
static double largest_in(const char *data, kiln_dtype dtype, size_t bytes) {
  enum { LANES = 32, PAGE_BYTES = 4096 };
  int16_t largest[LANES] = {0}, block[LANES], top = 0;
  for (size_t start = 0; start < bytes; start += sizeof block) {
    if (bytes - start > PAGE_BYTES) __builtin_prefetch(data + start + PAGE_BYTES);
    if (bytes - start >= sizeof block) memcpy(block, data + start, sizeof block);
    else memcpy(memset(block, 0, sizeof block), data + start, bytes - start);
    for (int i = 0; i < LANES; i++) largest[i] = KILN_MAX(largest[i], (int16_t)(block[i] & INT16_MAX));
  }
  int step = dtype == KILN_FLOAT32 ? 2 : 1;
  for (int i = step - 1; i < LANES; i += step) top = KILN_MAX(top, largest[i]);
  kiln_scalar number;
  kiln_scalars_load(&number, &top, dtype == KILN_FLOAT32 ? KILN_BFLOAT16 : dtype, 1, 1);
  return isnan(number.f) ? INFINITY : dtype == KILN_FLOAT32 ? number.f * (1 + 0x1p-7) : number.f;
}

static double measure_exactly(kiln_arena *arena, const kiln_value *constant) {
  kiln_arena *scratch = kiln_arena_create(arena);
  kiln_array array = kiln_constant_evaluate(scratch, constant);
  int64_t count = kiln_array_count(&array);
  if (!kiln_array_is_dense(&array) || (array.dtype != KILN_FLOAT32 && !kiln_is_half(array.dtype))) {
    kiln_array dense = kiln_array_dense(KILN_FLOAT32, array.rank, array.dims, KILN_NEW(scratch, float, count));
    kiln_array_copy(&dense, &array);
    array = dense;
  }
  double largest = largest_in(array.data, array.dtype, (size_t)count * kiln_dtype_bytes(array.dtype));
  kiln_arena_destroy(scratch);
  kiln_constant_evict(constant);
  return largest;
}

/* Recipes are bounded from their weights where possible, since evaluating one copies it. */
static double measure(kiln_arena *arena, const kiln_value *constant, kiln_magnitude *known, int depth) {
  const kiln_value *root = kiln_view_root(constant);
  if (known[root->id].size != UNMEASURED) return known[root->id].size;
  bool multiplies = kiln_is_map(root, KILN_OP_MUL);
  bool moves = root->primitive == KILN_CONCAT || kiln_is_map(root, KILN_OP_CAST);
  double bound = multiplies;
  for (int i = 0; i < root->input_count && depth && (moves || multiplies); i++) {
    double part = measure(arena, root->inputs[i], known, depth - 1);
    bound = multiplies ? bound * part : fmax(bound, part);
  }
  /* A tiny weight times a huge scale must be judged as their product. */
  bool settled = depth && (moves || (multiplies && bound <= HEADROOM * HEADROOM));
  return known[root->id].size = settled ? bound : measure_exactly(arena, root);
}

/* Of a divisor. Zeros are passed over, since the model must deal with those itself. */
static double least_in(const kiln_value *divisor, double otherwise) {
  const kiln_value *root = kiln_view_root(divisor);
  int64_t count = root->primitive == KILN_LITERAL ? kiln_shape_count(&root->shape).constant : 0;
  double least = otherwise;
  for (int64_t i = 0; i < KILN_MIN(count, KILN_MAX_FOLDED); i++) {
    kiln_scalar number;
    kiln_scalars_load(&number, (const char *)root->as.literal.data + (size_t)i * kiln_dtype_bytes(root->dtype),
                      root->dtype, 1, 1);
    if (number.f != 0) least = fmin(least, fabs(number.f));
  }
  return least;
}

/* ---- Maps */

static const kiln_magnitude bounded = {1, 0}, ordinary = {1, 1}, quantized_sums = {128 * 128, 1};

static kiln_magnitude larger(kiln_magnitude a, kiln_magnitude b) {
  return (kiln_magnitude){fmax(a.size, b.size), fmax(a.growth, b.growth)};
}

/* A product of two different activations, as in a gate, counts as one: their outliers rarely meet. */
static kiln_magnitude multiply(const kiln_value *value, const kiln_magnitude *x) {
  if (kiln_is_norm_factor(value->inputs[1])) return ordinary;
  bool square = kiln_peel_casts(value->inputs[0]) == kiln_peel_casts(value->inputs[1]);
  bool gate = !square && x[0].growth > 0 && x[1].growth > 0;
  return (kiln_magnitude){x[0].size * x[1].size, gate ? fmax(x[0].growth, x[1].growth) : x[0].growth + x[1].growth};
}

/* A limit moves only the numbers beyond it, so a clamp to huge limits changes nothing. */
static kiln_magnitude limit(const kiln_value *value, const kiln_magnitude *x) {
  for (int i = 0; i < 2; i++) {
    double edge;
    if (!kiln_match_number(value->inputs[i], &edge)) continue;
    kiln_magnitude other = x[1 - i];
    bool above = value->as.op == KILN_OP_MIN;
    if (above ? edge < 0 : edge > 0) other.size = fmax(other.size, fabs(edge));
    if (above && edge > 0) other.size = fmin(other.size, edge);
    if (above && edge >= 0 && edge <= FLOAT16_LARGEST) other.growth = 0;
    return other;
  }
  return larger(x[0], x[1]);
}

/* As in the weights of an interpolation. */
static bool is_fraction(const kiln_value *difference) {
  const kiln_value *whole = difference->inputs[1];
  return kiln_is_map(whole, KILN_OP_FLOOR) && whole->inputs[0] == difference->inputs[0];
}

/* As in a softmax that is spelled out. */
static bool is_below_its_maximum(const kiln_value *x) {
  const kiln_value *top = kiln_is_map(x, KILN_OP_SUB) ? kiln_view_root(x->inputs[1]) : NULL;
  return top && top->primitive == KILN_REDUCE && top->as.reduce.how == KILN_MAXIMUM && top->inputs[0] == x->inputs[0];
}

static kiln_magnitude exponential(kiln_magnitude x) {
  return (kiln_magnitude){x.size > HEADROOM ? UNBOUNDED : 1, x.growth > 0 ? 2 : 0};
}

static kiln_magnitude converted(kiln_dtype from, kiln_magnitude x) {
  if (kiln_is_float(from)) return x;
  if (kiln_dtype_bits(from) > 16) return ordinary;
  return (kiln_magnitude){kiln_scalar_cast(kiln_dtype_highest(from), from, KILN_FLOAT64).f, 0};
}

static kiln_magnitude estimate_map(const kiln_value *value, const kiln_magnitude *x) {
  double number;
  switch (value->as.op) {
  case KILN_OP_MUL: return multiply(value, x);
  case KILN_OP_DIV:
    number = least_in(value->inputs[1], x[1].size);
    return (kiln_magnitude){number > 0 ? x[0].size / number : x[0].size, x[0].growth - x[1].growth};
  case KILN_OP_ADD: return larger(x[0], x[1]);
  case KILN_OP_SUB: return is_fraction(value) ? bounded : larger(x[0], x[1]);
  case KILN_OP_MIN:
  case KILN_OP_MAX: return limit(value, x);
  case KILN_OP_SELECT:
    /* Of two branches, a steep one is there for the small numbers, as in ELU. */
    if (x[1].growth > 0 && x[2].growth > 0 && x[1].growth != x[2].growth) return x[x[1].growth < x[2].growth ? 1 : 2];
    return larger(x[1], x[2]);
  case KILN_OP_SQRT: return (kiln_magnitude){sqrt(x[0].size), x[0].growth / 2};
  case KILN_OP_POW:
    if (!kiln_match_number(value->inputs[1], &number)) return exponential(larger(x[0], x[1]));
    return (kiln_magnitude){x[0].size > 0 ? pow(x[0].size, number) : 0, x[0].growth * number};
  case KILN_OP_EXP: return is_below_its_maximum(value->inputs[0]) ? bounded : exponential(x[0]);
  case KILN_OP_EXPM1:
  case KILN_OP_SINH:
  case KILN_OP_COSH: return exponential(x[0]);
  case KILN_OP_CAST:
    return kiln_is_integer_sum(value->inputs[0]) ? quantized_sums : converted(value->inputs[0]->dtype, x[0]);
  case KILN_OP_QUANTIZE: return (kiln_magnitude){kiln_dtype_highest(value->dtype).f, 0};
  case KILN_OP_LOG:
  case KILN_OP_LOG1P:
  case KILN_OP_BITCAST: return ordinary;
  case KILN_OP_NEG:
  case KILN_OP_ABS:
  case KILN_OP_FLOOR:
  case KILN_OP_CEIL:
  case KILN_OP_ROUND:
  case KILN_OP_SILU:
  case KILN_OP_GELU:
  case KILN_OP_GELU_TANH: return x[0];
  default: return bounded;
  }
}

/* ---- Values */

kiln_fit kiln_float16_fit(const kiln_value *factor, const kiln_magnitude *magnitudes) {
  const kiln_value *root = kiln_view_root(factor);
  kiln_magnitude x = magnitudes[root->id];
  if (!(x.size * (root->tier == KILN_AT_BUILD ? 1 : HEADROOM) <= FLOAT16_LARGEST)) return KILN_TOO_LARGE;
  if (x.size > 0 && x.size < FLOAT16_LEAST_NORMAL) return KILN_TOO_SMALL;
  return x.growth >= 2 ? KILN_TOO_STEEP : KILN_FITS;
}

static kiln_magnitude estimate_product(const kiln_value *value, const kiln_magnitude *x, const kiln_magnitude *known) {
  double size = x[0].size * x[1].size;
  bool fits = true;
  for (int i = 0; i < 2; i++) {
    kiln_fit fit = kiln_float16_fit(value->inputs[i], known);
    fits &= fit != KILN_TOO_LARGE && fit != KILN_TOO_SMALL;
  }
  /* Small weights are summed in great numbers; large ones are large in the result too. */
  if (fits) size = fmax(x[0].size, x[1].size) > HEADROOM * HEADROOM ? fmax(1, size) : 1;
  bool filters = value->primitive == KILN_CONV && kiln_size_is(kiln_dim(value->inputs[1], 1), 1);
  return (kiln_magnitude){size, filters ? fmax(1, x[0].growth) : 1};
}

static double summed_count(const kiln_value *reduce) {
  double count = 1;
  for (int i = 0; i < kiln_rank(reduce) && reduce->as.reduce.how == KILN_SUM; i++)
    if (kiln_axis_in(reduce->as.reduce.axes, i)) count *= (double)kiln_size_typical(kiln_dim(reduce->inputs[0], i));
  return count;
}

static kiln_magnitude estimate(kiln_arena *arena, const kiln_value *value, kiln_magnitude *known) {
  enum { RECIPE_DEPTH = 4 };
  kiln_magnitude x[3] = {ordinary, ordinary, ordinary}, largest = {0, 0};
  for (int i = 0; i < value->input_count; i++) {
    const kiln_value *root = kiln_view_root(value->inputs[i]);
    if (!kiln_is_float(root->dtype)) continue;
    /* A large table that is only looked up in is not worth reading. */
    bool table = value->primitive == KILN_TAKE && kiln_shape_count(&root->shape).constant > KILN_MAX_FOLDED;
    if (root->tier == KILN_AT_BUILD && table) return ordinary;
    if (root->tier == KILN_AT_BUILD) measure(arena, root, known, RECIPE_DEPTH);
    if (i < 3) x[i] = known[root->id];
    largest = larger(largest, known[root->id]);
  }
  switch (value->primitive) {
  case KILN_MAP: return estimate_map(value, x);
  case KILN_MATMUL:
  case KILN_CONV: return kiln_is_quantized_product(value) ? quantized_sums : estimate_product(value, x, known);
  case KILN_ATTENTION: return x[2];
  case KILN_CONCAT:
  case KILN_SCATTER: return largest;
  case KILN_REDUCE: return (kiln_magnitude){x[0].size * sqrt(summed_count(value)), x[0].growth};
  case KILN_TAKE:
  case KILN_POOL:
  case KILN_SCAN: return x[0];
  case KILN_SOFTMAX: return bounded;
  default: return ordinary;
  }
}

kiln_magnitude *kiln_estimate_magnitudes(kiln_arena *arena, const kiln_graph *graph) {
  kiln_magnitude *known = KILN_NEW(arena, kiln_magnitude, graph->id_limit);
  for (const kiln_value *value = graph->first; value; value = value->next) {
    if (value->tier == KILN_AT_BUILD) known[value->id].size = UNMEASURED; /* until something needs it */
    else if (!kiln_is_view(value) && kiln_is_float(value->dtype)) known[value->id] = estimate(arena, value, known);
  }
  return known;
}
