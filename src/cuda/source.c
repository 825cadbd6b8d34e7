#include "cuda/source.h"

#include <ctype.h>
#include <string.h>

kiln_source *kiln_source_begin(kiln_workshop *shop, const kiln_group *group, kiln_cuda_kernel *kernel) {
  kiln_arena *arena = kiln_arena_create(shop->arena);
  kiln_source *source = KILN_NEW(arena, kiln_source, 1);
  *source = (kiln_source){arena, kernel, group, kiln_gpu(shop->device), {.arena = arena}, shop->arena};
  return source;
}

kiln_kernel *kiln_source_end(kiln_source *source, const char *name, int threads) {
  kiln_cuda_kernel *kernel = source->kernel;
  kernel->name = kiln_sprintf(source->lasting, "kiln_%s", name);
  kernel->threads = threads;
  kernel->source = kiln_sprintf(
      source->lasting,
      "#define NAME %s\n#define HOPPER %d\n#include \"scalar.cuh\"\n"
      "typedef i%d index_t;\ntypedef u%d uindex_t;\n"
      "struct __align__(64) tensor_map { u64 opaque[16]; };\n"
      "struct parameters {\n  void *weights, *next_weights, *workspace;\n  int *fault, fault_code, phase;\n"
      "  u32 next_weight_bytes, unused;\n  void *tensors[%d];\n  i64 sizes[%d];\n};\n%s#include \"%s.cu\"\n",
      kernel->name, source->gpu->hopper, source->group->large ? 64 : 32, source->group->large ? 64 : 32,
      source->group->accesses.count, kernel->sizes.count + 1, kiln_text_string(&source->text), name);
  kiln_arena_destroy(source->arena);
  return &kernel->base;
}

void kiln_define(kiln_source *source, const char *name, const char *text) {
  kiln_print(&source->text, "#define %s %s\n", name, text);
}

void kiln_define_number(kiln_source *source, const char *name, int64_t number) {
  kiln_print(&source->text, "#define %s %" PRId64 "\n", name, number);
}

static const char *spell_size(kiln_source *source, kiln_size size, const char *type) {
  if (kiln_size_is_constant(size))
    return kiln_sprintf(source->arena, "%s(%" PRId64 "%s)", type, size.constant,
                        size.constant == (int32_t)size.constant ? "" : "LL");
  kiln_cuda_kernel *kernel = source->kernel;
  int index = 0;
  while (index < kernel->sizes.count && !kiln_size_same(kernel->sizes.at[index], size)) index++;
  if (index == kernel->sizes.count) KILN_PUSH(source->lasting, kernel->sizes, size);
  return kiln_sprintf(source->arena, "%s(P.sizes[%d])", type, index);
}

const char *kiln_source_size(kiln_source *source, kiln_size size) { return spell_size(source, size, "index_t"); }
const char *kiln_source_wide_size(kiln_source *source, kiln_size size) { return spell_size(source, size, "i64"); }

const char *kiln_source_product(kiln_source *source, const kiln_shape *shape, kiln_axes axes) {
  kiln_text text = {.arena = source->arena};
  int64_t constant = 1;
  for (int i = 0; i < axes.count; i++) {
    kiln_size dim = shape->dims[axes.at[i]];
    if (kiln_size_is_constant(dim)) constant *= dim.constant;
    else kiln_print(&text, " * %s", kiln_source_size(source, dim));
  }
  return kiln_sprintf(source->arena, "(%s%s)", kiln_source_size(source, kiln_size_of(constant)),
                      kiln_text_string(&text));
}

const char *kiln_source_type(kiln_source *source, kiln_dtype dtype) {
  char *name = kiln_string(source->arena, kiln_dtype_name(dtype), strlen(kiln_dtype_name(dtype)));
  for (char *c = name; *c; c++) *c = (char)toupper(*c);
  return name;
}

/* Floats are given by their bits, which is exact and does not depend on the locale. */
const char *kiln_source_scalar(kiln_source *source, kiln_dtype dtype, kiln_scalar scalar) {
  if (dtype == KILN_FLOAT64) return kiln_sprintf(source->arena, "__longlong_as_double(0x%" PRIx64 "ULL)", scalar.u);
  if (!kiln_is_float(dtype))
    return kiln_sprintf(source->arena, "value_of<%s>(0x%" PRIx64 "ULL)", kiln_source_type(source, dtype), scalar.u);
  float number = (float)scalar.f;
  uint32_t bits;
  memcpy(&bits, &number, sizeof bits);
  return kiln_sprintf(source->arena, "__uint_as_float(0x%" PRIx32 "U)", bits);
}

void kiln_define_window(kiln_source *source) {
  const kiln_group *group = source->group;
  const kiln_access *x = &group->accesses.at[0];
  const kiln_window *window = &group->window;
  kiln_text *text = &source->text;
  for (int d = 0; d < KILN_MAX_SPATIAL; d++) {
    int own = d - (KILN_MAX_SPATIAL - (x->shape.rank - 2));
    bool real = own >= 0;
    kiln_size one = kiln_size_of(1), zero = kiln_size_of(0);
    kiln_print(text, "#define IN_%d %s\n", d, kiln_source_size(source, real ? x->shape.dims[2 + own] : one));
    kiln_print(text, "#define OUT_%d %s\n", d,
               kiln_source_size(source, real ? group->epilogue.domain.dims[2 + own] : one));
    kiln_print(text, "#define PAD_%d %s\n", d, kiln_source_size(source, real ? window->pad[own] : zero));
    kiln_print(text, "#define PITCH_%d %s\n", d, kiln_source_size(source, real ? x->layout.strides[2 + own] : zero));
    kiln_print(text,
               "constexpr int TAPS_%d = %" PRId64 ", STRIDE_%d = %" PRId64 ", DILATION_%d = %" PRId64
               ", SPREAD_%d = %" PRId64 ";\n",
               d, real ? window->taps[own] : 1, d, real ? window->stride[own] : 1, d, real ? window->dilation[own] : 1,
               d, real ? window->spread[own] : 1);
  }
  kiln_define(source, "IMAGE_PITCH", kiln_source_size(source, x->layout.strides[0]));
  kiln_define(source, "CHANNEL_PITCH", kiln_source_size(source, x->layout.strides[1]));
}

void kiln_define_wgmma(kiln_source *source, const char *name, kiln_dtype dtype, int columns, kiln_wgmma_form form) {
  static const char *const types[] = {
      [KILN_FLOAT32] = "f32.tf32.tf32",       [KILN_FLOAT16] = "f32.f16.f16", [KILN_BFLOAT16] = "f32.bf16.bf16",
      [KILN_FLOAT8_E4M3FN] = "f32.e4m3.e4m3", [KILN_INT8] = "s32.s8.s8",      [KILN_UINT8] = "s32.u8.s8"};
  int n = columns / 2;
  kiln_text *text = &source->text;
  kiln_print(text, "#define %s_INSTRUCTION \"wgmma.mma_async.sync.aligned.m64n%dk%d.%s {", name, columns,
             256 / kiln_dtype_bits(dtype), types[dtype]);
  for (int i = 0; i < n; i++) kiln_print(text, "%s%%%d", i ? "," : "", i);
  /* Floats also take a sign for each factor, and 16-bit ones whether each is transposed. */
  const char *last = kiln_is_half(dtype) ? ", 1, 1, 0, 0" : kiln_is_float(dtype) ? ", 1, 1" : "";
  if (form != KILN_FROM_SHARED)
    kiln_print(text, "}, {%%%d,%%%d,%%%d,%%%d}, %%%d, %%%d, 1, 1, %d;", n, n + 1, n + 2, n + 3, n + 4, n + 5,
               form == KILN_FROM_REGISTERS_ACROSS);
  else kiln_print(text, "}, %%%d, %%%d, %%%d%s;", n, n + 1, n + 2, last);
  kiln_print(text, "\"\n#define %s_SUMS(constraint) ", name);
  for (int i = 0; i < n; i++) kiln_print(text, "%sconstraint(d[%d])", i ? "," : "", i);
  kiln_print(text, "\n");
}

const kiln_group *kiln_as_fused(kiln_arena *arena, const kiln_group *group) {
  if (!group->plain) return group;
  kiln_group *fused = kiln_duplicate(arena, group, sizeof *group);
  const kiln_value *anchor = group->anchor;
  int result = group->accesses.count - 1;
  fused->plain = false;
  if (anchor->primitive >= KILN_REDUCE) {
    fused->prologue.domain = group->accesses.at[0].shape;
    KILN_PUSH(arena, fused->prologue.code, (kiln_instruction){KILN_DO_LOAD, .dtype = anchor->inputs[0]->dtype});
  }
  fused->epilogue.domain = group->accesses.at[result].shape;
  KILN_PUSH(arena, fused->epilogue.code, (kiln_instruction){KILN_DO_ANCHOR, .dtype = anchor->dtype});
  KILN_PUSH(arena, fused->epilogue.code,
            (kiln_instruction){KILN_DO_STORE, .dtype = anchor->dtype, .operand_count = 1, .access = result});
  return fused;
}
