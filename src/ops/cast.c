/* Conversions between element types. kiln_cast does the plain ones; the 8-bit floats have options on top. */
#include "ops/operands.h"

static bool is_float8(kiln_dtype dtype) { return dtype >= KILN_FLOAT8_E4M3FN && dtype <= KILN_FLOAT8_E5M2FNUZ; }

static kiln_value *clamp_to_range_of(kiln_value *x, kiln_dtype dtype) {
  return kiln_clamp(x, kiln_like(x, kiln_dtype_lowest(dtype).f), kiln_like(x, kiln_dtype_highest(dtype).f));
}

/* float8_e8m0 is the exponent field of a float32, so rounding is a carry out of the mantissa. */
static kiln_value *cast_to_exponent(kiln_site *site, kiln_value *x, bool saturate) {
  /* For each mode: what to add to the mantissa, and the float32 bits from which the least code, 2^-127, is left. That
   * number is subnormal, so the carry does not work for it. */
  static const struct {
    uint32_t carry, second_code_from;
  } modes[] = {{0x7FFFFF, 0x400001}, {0, 0x800000}, {0x400000, 0x600000}};
  enum { MANTISSA_BITS = 23, LEAST_BITS = 0x400000, INFINITY_BITS = 0x7F800000, NAN_CODE = 255 };
  int mode = kiln_attribute_choice(site, "round_mode", KILN_CHOICES("up", "down", "nearest"));

  kiln_value *bits = kiln_bitcast(kiln_cast(x, KILN_FLOAT32), KILN_UINT32);
  bits = kiln_and(bits, kiln_like(bits, INT32_MAX));
  kiln_value *rounded = kiln_add(bits, kiln_like(bits, modes[mode].carry));
  kiln_value *code = kiln_binary(KILN_OP_SHIFT_RIGHT, rounded, kiln_like(bits, MANTISSA_BITS));
  code = kiln_select(kiln_less(bits, kiln_like(bits, modes[mode].second_code_from)), kiln_like(bits, 0), code);
  code = kiln_min(code, kiln_like(bits, saturate ? NAN_CODE - 1 : NAN_CODE));
  kiln_value *invalid =
      saturate ? kiln_less(kiln_like(bits, INFINITY_BITS), bits) : kiln_less(bits, kiln_like(bits, LEAST_BITS));
  code = kiln_select(invalid, kiln_like(bits, NAN_CODE), code);
  return kiln_bitcast(kiln_cast(code, KILN_UINT8), KILN_FLOAT8_E8M0);
}

static kiln_value *convert(kiln_site *site, kiln_value *x, kiln_dtype dtype) {
  bool saturate = kiln_attribute_flag(site, "saturate", true);
  if (x->dtype == dtype) return x;
  if (dtype == KILN_FLOAT8_E8M0) return cast_to_exponent(site, x, saturate);
  if (saturate && is_float8(dtype)) x = clamp_to_range_of(kiln_as_real(x), dtype);
  return kiln_cast(x, dtype);
}

static void lower_cast(kiln_site *site) {
  site->outputs[0] = convert(site, site->inputs[0], kiln_attribute_dtype(site, "to", 0));
}

static void lower_cast_like(kiln_site *site) {
  site->outputs[0] = convert(site, site->inputs[0], site->inputs[1]->dtype);
}

/* ONNX stores a bool in a byte. */
static int stored_bits(kiln_dtype dtype) { return dtype == KILN_BOOL ? 8 : kiln_dtype_bits(dtype); }

static void lower_bit_cast(kiln_site *site) {
  kiln_value *x = site->inputs[0];
  kiln_dtype dtype = kiln_attribute_dtype(site, "to", 0);
  if (stored_bits(x->dtype) != stored_bits(dtype))
    KILN_REJECT("%s and %s differ in width; use Cast to convert values", kiln_dtype_name(x->dtype),
                kiln_dtype_name(dtype));
  if (x->dtype == KILN_BOOL) x = kiln_cast(x, KILN_UINT8);
  site->outputs[0] = kiln_cast(kiln_bitcast(x, dtype == KILN_BOOL ? KILN_UINT8 : dtype), dtype);
}

const kiln_operator kiln_cast_operators[] = {
    {"BitCast", 1, 1, lower_bit_cast},
    {"Cast", 1, 1, lower_cast},
    {"CastLike", 2, 2, lower_cast_like},
    {0},
};
