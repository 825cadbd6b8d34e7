/* Made-up inputs, for timing. */
#include <inttypes.h>

#include "formats.h"
#include "inputs.h"
#include "tensor.h"

/* Knuth's MMIX generator. The result is in [0, 1). */
static double next_uniform(uint64_t *state) {
  *state = *state * 6364136223846793005u + 1442695040888963407u;
  return (double)(*state >> 11) * 0x1p-53;
}

/* Integers that index nothing are masks, lengths and divisors, for which 1 is both valid and the most work. */
static double next_value(uint64_t *state, kiln_dtype dtype, bool floating, int64_t index_limit) {
  if (floating) return 2 * next_uniform(state) - 1;
  int64_t limit = dtype == KILN_UINT8 ? 256 : dtype == KILN_INT8 ? 128 : 0;
  if (index_limit > 0 && (limit == 0 || index_limit < limit)) limit = index_limit;
  return limit > 0 ? (double)(int64_t)(next_uniform(state) * (double)limit) : 1;
}

static kiln_tensor random_tensor(const kiln_tensor *type, int64_t index_limit, uint64_t seed) {
  kiln_tensor values = new_tensor(KILN_FLOAT64, type->rank, type->shape);
  bool floating = is_float(type->dtype);
  double *data = values.data;
  for (size_t i = 0, count = tensor_count(&values); i < count; i++)
    data[i] = next_value(&seed, type->dtype, floating, index_limit);
  return convert_tensor(&values, type->dtype);
}

/* For an input that decides shapes, --shapes gives the values. */
static kiln_tensor given_values(const named_shape *given, const char *name, kiln_tensor type) {
  int64_t *length = allocate(1, sizeof *length);
  *length = given->rank;
  kiln_tensor values = {.dtype = KILN_INT64, .rank = 1, .shape = length, .data = given->dims};
  if (given->rank == 0) values.data = allocate(0, 1);
  if (type.rank == 0 && given->rank == 1) values.rank = 0;
  return convert_tensor_faithfully(&values, type.dtype, format_text("--shapes for input '%s'", name));
}

static kiln_tensor make_up_input(const input_set *inputs, int index) {
  const kiln_engine *engine = inputs->engine;
  const char *name = kiln_engine_input_name(engine, index);
  const named_shape *given = find_shape(inputs->shapes, name);
  kiln_tensor type = input_type(engine, index);
  if (given && decides_shapes(engine, index)) return given_values(given, name, type);
  if (given) {
    for (int axis = 0; axis < given->rank; axis++)
      if (given->dims[axis] < 0)
        fail("--shapes gives axis %d of input '%s' as %" PRId64 "; give its real size", axis, name, given->dims[axis]);
    type.rank = given->rank;
    type.shape = given->dims;
    type = pack_tensor(engine, KILN_SIDE_INPUT, index, &type);
  } else {
    check(kiln_engine_profile_input(engine, inputs->profile < 0 ? 0 : inputs->profile, index, KILN_BOUND_OPT, &type));
    type.memory = KILN_MEMORY_HOST;
    if (type.data) return type;
    if (type.rank < 0) fail("the model does not give the rank of input '%s'; add --shapes=%s:SHAPE", name, name);
  }
  return random_tensor(&type, kiln_engine_input_index_limit(engine, index), index + 1);
}

void make_up_inputs(input_set *inputs) {
  for (int i = 0; i < inputs->count; i++)
    if (!inputs->tensors[i].data) inputs->tensors[i] = make_up_input(inputs, i);
}
