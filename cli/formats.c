#include "formats.h"

#include "tensor.h"
#include "text.h"

static kiln_tensor engine_type(const kiln_engine *engine, kiln_io_side side, int index) {
  kiln_tensor type;
  check((side == KILN_SIDE_INPUT ? kiln_engine_input : kiln_engine_output)(engine, index, &type));
  return type;
}

kiln_tensor model_type(const kiln_engine *engine, kiln_io_side side, int index) {
  kiln_tensor type;
  check(kiln_engine_io_format(engine, side, index, NULL, NULL, &type));
  return type;
}

bool has_format(const kiln_engine *engine, kiln_io_side side, int index) {
  kiln_io_layout layout;
  kiln_tensor model;
  check(kiln_engine_io_format(engine, side, index, &layout, NULL, &model));
  return layout != KILN_IO_LINEAR || model.dtype != engine_type(engine, side, index).dtype;
}

static kiln_tensor convert(bool packs, const kiln_engine *engine, kiln_io_side side, int index,
                           const kiln_tensor *tensor) {
  if (!has_format(engine, side, index)) return *tensor;
  int64_t *shape = allocate(KILN_MOST_AXES, sizeof *shape);
  kiln_tensor result = {0};
  check((packs ? kiln_engine_pack : kiln_engine_unpack)(engine, side, index, tensor, &result, shape));
  if (!tensor->data) return result;
  result = new_tensor(result.dtype, result.rank, shape);
  check((packs ? kiln_engine_pack : kiln_engine_unpack)(engine, side, index, tensor, &result, shape));
  return result;
}

kiln_tensor pack_tensor(const kiln_engine *engine, kiln_io_side side, int index, const kiln_tensor *tensor) {
  return convert(true, engine, side, index, tensor);
}

kiln_tensor unpack_tensor(const kiln_engine *engine, kiln_io_side side, int index, const kiln_tensor *tensor) {
  return convert(false, engine, side, index, tensor);
}

static bool fits(const kiln_tensor *tensor, const kiln_tensor *type) {
  for (int i = 0; tensor->rank == type->rank && i < type->rank; i++)
    if (type->shape[i] >= 0 && type->shape[i] != tensor->shape[i]) return false;
  return tensor->rank == type->rank;
}

kiln_tensor pack_file_tensor(const kiln_engine *engine, kiln_io_side side, int index, const kiln_tensor *tensor,
                             const char *origin) {
  kiln_tensor packed = engine_type(engine, side, index), model = model_type(engine, side, index);
  if (!fits(tensor, &model) && fits(tensor, &packed)) return convert_tensor_faithfully(tensor, packed.dtype, origin);
  if (!fits(tensor, &model))
    fail("%s is %s; give %s as the model has it, or %s, packed", origin, describe_tensor(tensor),
         describe_tensor(&model), describe_tensor(&packed));
  kiln_tensor plain = tensor->dtype == packed.dtype ? *tensor : convert_tensor_faithfully(tensor, model.dtype, origin);
  if (!plain.data) plain.data = allocate(0, 1);
  return pack_tensor(engine, side, index, &plain);
}
