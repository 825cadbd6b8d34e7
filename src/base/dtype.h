/* Number types: their properties, and conversions between them. */
#pragma once

#include <stdbool.h>

#include "kiln.h"

/* How values of a type are held while they are computed on. */
typedef enum { KILN_KIND_FLOAT, KILN_KIND_SIGNED, KILN_KIND_UNSIGNED /* bool too */ } kiln_kind;

/* One value of any type, in the member that its kind selects. */
typedef union {
  double f;
  int64_t i;
  uint64_t u;
} kiln_scalar;

kiln_kind kiln_dtype_kind(kiln_dtype dtype);
/* 1 for bool, 4 for int4, 32 for float32. */
int kiln_dtype_bits(kiln_dtype dtype);
/* The least and the greatest finite value. */
kiln_scalar kiln_dtype_lowest(kiln_dtype dtype);
kiln_scalar kiln_dtype_highest(kiln_dtype dtype);

static inline bool kiln_is_float(kiln_dtype dtype) { return kiln_dtype_kind(dtype) == KILN_KIND_FLOAT; }
static inline bool kiln_is_integer(kiln_dtype dtype) { return !kiln_is_float(dtype) && dtype != KILN_BOOL; }
static inline bool kiln_is_half(kiln_dtype dtype) { return dtype == KILN_FLOAT16 || dtype == KILN_BFLOAT16; }
static inline bool kiln_is_byte(kiln_dtype dtype) { return dtype == KILN_INT8 || dtype == KILN_UINT8; }
/* The types that products take their factors in when a model is quantized. */
static inline bool kiln_is_8_bit_factor(kiln_dtype dtype) { return kiln_is_byte(dtype) || dtype == KILN_FLOAT8_E4M3FN; }

/* The meaning of a cast, on every target:
 *   to a float    rounds to nearest even. Overflow gives infinity, or NaN in a type without one, or the largest value
 *                 in a type with neither. float8_e8m0 rounds to the nearest power of two, ties upwards.
 *   to an integer drops the fraction, saturates at 64 bits (NaN gives 0), and then wraps to the type's width.
 *   to bool       is `value != 0`. */
kiln_scalar kiln_scalar_cast(kiln_scalar value, kiln_dtype from, kiln_dtype to);
/* The same for `count` values, in place. With `from` equal to `to`, it rounds or wraps any value of that kind. */
void kiln_scalars_cast(kiln_scalar *values, kiln_dtype from, kiln_dtype to, int64_t count);

/* `count` elements, `stride` elements apart, at an address of any alignment. Storing rounds or wraps a value of the
 * type's kind to the type. */
void kiln_scalars_load(kiln_scalar *to, const void *from, kiln_dtype dtype, int64_t stride, int64_t count);
void kiln_scalars_store(void *to, kiln_dtype dtype, int64_t stride, const kiln_scalar *from, int64_t count);

/* Casts `count` elements with strides in elements, at any alignment. Weights pass through here, so copying and
 * float32 to and from the 16-bit floats run at memory speed. */
void kiln_cast_elements(void *to, kiln_dtype to_dtype, int64_t to_stride, const void *from, kiln_dtype from_dtype,
                        int64_t from_stride, int64_t count);
