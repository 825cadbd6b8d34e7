#include "base/dtype.h"

#include <float.h>
#include <math.h>
#include <string.h>

#include "base/arena.h"
#include "base/minifloat.h"

typedef struct {
  const char *name;
  kiln_kind kind;
  int bits;
} properties;

static const properties types[] = {
    [KILN_FLOAT64] = {"float64", KILN_KIND_FLOAT, 64},
    [KILN_FLOAT32] = {"float32", KILN_KIND_FLOAT, 32},
    [KILN_FLOAT16] = {"float16", KILN_KIND_FLOAT, 16},
    [KILN_BFLOAT16] = {"bfloat16", KILN_KIND_FLOAT, 16},
    [KILN_FLOAT8_E4M3FN] = {"float8_e4m3fn", KILN_KIND_FLOAT, 8},
    [KILN_FLOAT8_E4M3FNUZ] = {"float8_e4m3fnuz", KILN_KIND_FLOAT, 8},
    [KILN_FLOAT8_E5M2] = {"float8_e5m2", KILN_KIND_FLOAT, 8},
    [KILN_FLOAT8_E5M2FNUZ] = {"float8_e5m2fnuz", KILN_KIND_FLOAT, 8},
    [KILN_FLOAT8_E8M0] = {"float8_e8m0fnu", KILN_KIND_FLOAT, 8},
    [KILN_FLOAT4_E2M1] = {"float4_e2m1fn", KILN_KIND_FLOAT, 4},
    [KILN_INT64] = {"int64", KILN_KIND_SIGNED, 64},
    [KILN_INT32] = {"int32", KILN_KIND_SIGNED, 32},
    [KILN_INT16] = {"int16", KILN_KIND_SIGNED, 16},
    [KILN_INT8] = {"int8", KILN_KIND_SIGNED, 8},
    [KILN_INT4] = {"int4", KILN_KIND_SIGNED, 4},
    [KILN_INT2] = {"int2", KILN_KIND_SIGNED, 2},
    [KILN_UINT64] = {"uint64", KILN_KIND_UNSIGNED, 64},
    [KILN_UINT32] = {"uint32", KILN_KIND_UNSIGNED, 32},
    [KILN_UINT16] = {"uint16", KILN_KIND_UNSIGNED, 16},
    [KILN_UINT8] = {"uint8", KILN_KIND_UNSIGNED, 8},
    [KILN_UINT4] = {"uint4", KILN_KIND_UNSIGNED, 4},
    [KILN_UINT2] = {"uint2", KILN_KIND_UNSIGNED, 2},
    [KILN_BOOL] = {"bool", KILN_KIND_UNSIGNED, 1},
};

static const properties *properties_of(kiln_dtype dtype) {
  return &types[(unsigned)dtype < (unsigned)KILN_COUNT(types) ? dtype : 0];
}

const char *kiln_dtype_name(kiln_dtype dtype) { return properties_of(dtype)->name; }
size_t kiln_dtype_bytes(kiln_dtype dtype) { return (size_t)(properties_of(dtype)->bits + 7) / 8; }
kiln_kind kiln_dtype_kind(kiln_dtype dtype) { return properties_of(dtype)->kind; }
int kiln_dtype_bits(kiln_dtype dtype) { return properties_of(dtype)->bits; }

static uint64_t mask_of(kiln_dtype dtype) { return UINT64_MAX >> ((64 - kiln_dtype_bits(dtype)) & 63); }

kiln_scalar kiln_dtype_highest(kiln_dtype dtype) {
  if (!kiln_is_float(dtype)) return (kiln_scalar){.u = mask_of(dtype) >> (kiln_dtype_kind(dtype) == KILN_KIND_SIGNED)};
  switch (dtype) {
  case KILN_FLOAT64: return (kiln_scalar){.f = DBL_MAX};
  case KILN_FLOAT32: return (kiln_scalar){.f = FLT_MAX};
  case KILN_FLOAT8_E8M0: return (kiln_scalar){.f = 0x1p127};
  default: return (kiln_scalar){.f = minifloat_decode(dtype, minifloat_format_of(dtype).largest)};
  }
}

kiln_scalar kiln_dtype_lowest(kiln_dtype dtype) {
  switch (kiln_dtype_kind(dtype)) {
  case KILN_KIND_FLOAT: return (kiln_scalar){.f = dtype == KILN_FLOAT8_E8M0 ? 0x1p-127 : -kiln_dtype_highest(dtype).f};
  case KILN_KIND_SIGNED: return (kiln_scalar){.u = ~kiln_dtype_highest(dtype).u};
  default: return (kiln_scalar){.u = 0};
  }
}

/* ---- Casts */

static void round_floats(kiln_scalar *values, kiln_dtype dtype, int64_t count) {
  if (dtype == KILN_FLOAT32)
    for (int64_t i = 0; i < count; i++) values[i].f = (float)values[i].f;
  else if (dtype != KILN_FLOAT64)
    for (int64_t i = 0; i < count; i++) values[i].f = minifloat_decode(dtype, minifloat_encode(dtype, values[i].f));
}

static void wrap_integers(kiln_scalar *values, kiln_dtype dtype, int64_t count) {
  if (dtype == KILN_BOOL) {
    for (int64_t i = 0; i < count; i++) values[i].u = values[i].u != 0;
  } else if (kiln_dtype_bits(dtype) < 64) {
    uint64_t mask = mask_of(dtype), sign = kiln_dtype_kind(dtype) == KILN_KIND_SIGNED ? mask / 2 + 1 : 0;
    for (int64_t i = 0; i < count; i++) values[i].u = ((values[i].u & mask) ^ sign) - sign;
  }
}

static double integer_to_float(kiln_scalar value, bool is_signed, kiln_dtype to) {
  bool negative = is_signed && value.i < 0;
  uint64_t magnitude = negative ? -value.u : value.u;
  /* Bits that a double cannot hold are kept as one sticky bit, so that only the final rounding counts. */
  if (to != KILN_FLOAT64 && magnitude >> 53 && magnitude & 0x7FF) magnitude = (magnitude & ~UINT64_C(0x7FF)) | 0x800;
  return negative ? -(double)magnitude : (double)magnitude;
}

static uint64_t float_to_integer(double value, kiln_dtype to) {
  if (to == KILN_BOOL) return value != 0;
  if (isnan(value)) return 0;
  if (value < -0x1p63) return (uint64_t)INT64_MIN;
  if (value < 0x1p63) return (uint64_t)(int64_t)value;
  if (to != KILN_UINT64) return INT64_MAX;
  return value < 0x1p64 ? (uint64_t)value : UINT64_MAX;
}

void kiln_scalars_cast(kiln_scalar *values, kiln_dtype from, kiln_dtype to, int64_t count) {
  kiln_kind kind = kiln_dtype_kind(from);
  if (kiln_is_float(to)) {
    if (kind != KILN_KIND_FLOAT)
      for (int64_t i = 0; i < count; i++) values[i].f = integer_to_float(values[i], kind == KILN_KIND_SIGNED, to);
    round_floats(values, to, count);
  } else {
    if (kind == KILN_KIND_FLOAT)
      for (int64_t i = 0; i < count; i++) values[i].u = float_to_integer(values[i].f, to);
    wrap_integers(values, to, count);
  }
}

kiln_scalar kiln_scalar_cast(kiln_scalar value, kiln_dtype from, kiln_dtype to) {
  kiln_scalars_cast(&value, from, to, 1);
  return value;
}

/* ---- Memory */

#define LOAD(type, member, expression)                                         \
  for (int64_t i = 0; i < count; i++) {                                        \
    type x;                                                                    \
    memcpy(&x, (const char *)from + i * stride * (int64_t)sizeof x, sizeof x); \
    to[i].member = (expression);                                               \
  }

void kiln_scalars_load(kiln_scalar *to, const void *from, kiln_dtype dtype, int64_t stride, int64_t count) {
  switch (dtype) {
  case KILN_FLOAT32: LOAD(float, f, x) return;
  case KILN_FLOAT16: LOAD(uint16_t, f, minifloat_decode(KILN_FLOAT16, x)) return;
  case KILN_BFLOAT16: LOAD(uint16_t, f, minifloat_decode(KILN_BFLOAT16, x)) return;
  case KILN_FLOAT64:
  case KILN_INT64:
  case KILN_UINT64: LOAD(uint64_t, u, x) return;
  case KILN_INT32: LOAD(int32_t, i, x) return;
  case KILN_UINT32: LOAD(uint32_t, u, x) return;
  case KILN_INT16: LOAD(int16_t, i, x) return;
  case KILN_UINT16: LOAD(uint16_t, u, x) return;
  default: break;
  }
  if (kiln_is_float(dtype)) {
    LOAD(uint8_t, f, minifloat_decode(dtype, x))
  } else {
    LOAD(uint8_t, u, x)
    wrap_integers(to, dtype, count);
  }
}

#define STORE(type, expression)                                        \
  for (int64_t i = 0; i < count; i++) {                                \
    type x = (type)(expression);                                       \
    memcpy((char *)to + i * stride * (int64_t)sizeof x, &x, sizeof x); \
  }

void kiln_scalars_store(void *to, kiln_dtype dtype, int64_t stride, const kiln_scalar *from, int64_t count) {
  switch (dtype) {
  case KILN_FLOAT32: STORE(float, from[i].f) return;
  case KILN_FLOAT16: STORE(uint16_t, minifloat_encode(KILN_FLOAT16, from[i].f)) return;
  case KILN_BFLOAT16: STORE(uint16_t, minifloat_encode(KILN_BFLOAT16, from[i].f)) return;
  case KILN_FLOAT64:
  case KILN_INT64:
  case KILN_UINT64: STORE(uint64_t, from[i].u) return;
  case KILN_INT32:
  case KILN_UINT32: STORE(uint32_t, from[i].u) return;
  case KILN_INT16:
  case KILN_UINT16: STORE(uint16_t, from[i].u) return;
  case KILN_BOOL: STORE(uint8_t, from[i].u != 0) return;
  default: break;
  }
  if (kiln_is_float(dtype)) {
    STORE(uint8_t, minifloat_encode(dtype, from[i].f))
  } else {
    uint64_t mask = mask_of(dtype);
    STORE(uint8_t, from[i].u & mask)
  }
}
