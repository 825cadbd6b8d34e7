/* The bits of the floats narrower than float32. GPU kernels embed this file too, so it includes nothing and is both C
 * and C++. `dtype` is a kiln_dtype; where it is a constant, all but that type's arithmetic folds away. */
#ifndef KILN_MINIFLOAT_H
#define KILN_MINIFLOAT_H

#ifndef MINIFLOAT_API
#define MINIFLOAT_API static inline
#endif

enum {
  MINIFLOAT_FLOAT16 = 10,
  MINIFLOAT_BFLOAT16 = 16,
  MINIFLOAT_E4M3FN = 17,
  MINIFLOAT_E4M3FNUZ = 18,
  MINIFLOAT_E5M2 = 19,
  MINIFLOAT_E5M2FNUZ = 20,
  MINIFLOAT_E2M1 = 23,
  MINIFLOAT_E8M0 = 24
};

typedef struct {
  int fraction_bits, bias;
  unsigned sign;     /* the sign bit */
  unsigned largest;  /* the greatest finite value */
  unsigned overflow; /* what anything greater becomes */
  unsigned nan;      /* what NaN becomes. If that is `sign`, the type has no negative zero. */
} minifloat_format;

/* Of any type but E8M0, which has no sign, no zero and no fraction. */
MINIFLOAT_API minifloat_format minifloat_format_of(int dtype) {
  const minifloat_format float16 = {10, 15, 0x8000, 0x7BFF, 0x7C00, 0x7E00};
  const minifloat_format bfloat16 = {7, 127, 0x8000, 0x7F7F, 0x7F80, 0x7FC0};
  const minifloat_format e4m3fn = {3, 7, 0x80, 0x7E, 0x7F, 0x7F};
  const minifloat_format e4m3fnuz = {3, 8, 0x80, 0x7F, 0x80, 0x80};
  const minifloat_format e5m2 = {2, 15, 0x80, 0x7B, 0x7C, 0x7E};
  const minifloat_format e5m2fnuz = {2, 16, 0x80, 0x7F, 0x80, 0x80};
  const minifloat_format e2m1 = {1, 1, 0x8, 0x7, 0x7, 0x0};
  switch (dtype) {
  case MINIFLOAT_FLOAT16: return float16;
  case MINIFLOAT_BFLOAT16: return bfloat16;
  case MINIFLOAT_E4M3FN: return e4m3fn;
  case MINIFLOAT_E4M3FNUZ: return e4m3fnuz;
  case MINIFLOAT_E5M2: return e5m2;
  case MINIFLOAT_E5M2FNUZ: return e5m2fnuz;
  default: return e2m1;
  }
}

MINIFLOAT_API float minifloat_float32(unsigned bits) {
  union {
    unsigned bits;
    float value;
  } both = {bits};
  return both.value;
}

/* Exact. Bits above the type's width are ignored. */
MINIFLOAT_API float minifloat_decode(int dtype, unsigned bits) {
  const unsigned nan = 0x7FC00000, infinity = 0x7F800000;
  if (dtype == MINIFLOAT_BFLOAT16) return minifloat_float32(bits << 16);
  if (dtype == MINIFLOAT_E8M0) {
    bits &= 0xFF;
    return minifloat_float32(bits == 0xFF ? nan : bits ? bits << 23 : 1U << 22);
  }
  minifloat_format format = minifloat_format_of(dtype);
  unsigned magnitude = bits & (format.sign - 1), sign = bits & format.sign ? 1U << 31 : 0;
  if (format.nan == format.sign && sign && !magnitude) return minifloat_float32(nan);
  if (magnitude > format.largest)
    return minifloat_float32(sign | (magnitude == format.overflow && magnitude != format.nan ? infinity : nan));
  if (magnitude >> format.fraction_bits)
    return minifloat_float32(sign | ((magnitude << (23 - format.fraction_bits)) + ((127U - format.bias) << 23)));
  return (float)magnitude * minifloat_float32(sign | (128U - format.bias - format.fraction_bits) << 23);
}

/* Rounds to nearest even. Overflow gives infinity, or NaN in a type without one, or the largest value in a type with
 * neither, where NaN gives 0. E8M0 takes the nearest power of two, ties upwards, and NaN for a negative value. */
MINIFLOAT_API unsigned minifloat_encode(int dtype, double value) {
  union {
    double value;
    unsigned long long bits;
  } both = {value};
  const unsigned long long one = 1ULL << 52;
  unsigned long long significand = one | (both.bits & (one - 1));
  int exponent = (int)(both.bits >> 52 & 0x7FF) - 1023;
  if (dtype == MINIFLOAT_E8M0) {
    int nearest = exponent + 127 + (int)(significand >> 51 & 1);
    return value < 0 || nearest > 0xFF ? 0xFFU : nearest < 0 ? 0U : (unsigned)nearest;
  }
  minifloat_format format = minifloat_format_of(dtype);
  unsigned sign = both.bits >> 63 ? format.sign : 0;
  if (exponent == 1024 && significand != one) return sign | format.nan;

  /* The leading one of a normal number is added into the exponent field, and so is a carry out of the fraction. */
  int field = exponent + format.bias - 1, dropped = 52 - format.fraction_bits;
  if (field < 0) {
    dropped = dropped - field < 63 ? dropped - field : 63;
    field = 0;
  }
  significand += (1ULL << (dropped - 1)) - 1 + (significand >> dropped & 1);
  unsigned magnitude = ((unsigned)field << format.fraction_bits) + (unsigned)(significand >> dropped);
  if (magnitude > format.largest) return sign | format.overflow;
  return magnitude || format.nan != format.sign ? sign | magnitude : 0;
}

#endif
