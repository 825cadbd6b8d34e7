/* Arithmetic, logic and comparison, element by element. */
#include <math.h>

#include "ops/operands.h"

/* Applies the scalar operation that the variant names. */
static void lower_map(kiln_site *site) { site->outputs[0] = kiln_map((kiln_op)site->variant, site->inputs); }

/* a > b is b < a. */
static void lower_swapped(kiln_site *site) {
  site->outputs[0] = kiln_binary((kiln_op)site->variant, site->inputs[1], site->inputs[0]);
}

static void lower_logical(kiln_site *site) {
  kiln_expect_bool(site->inputs[0], "the operands");
  lower_map(site);
}

static void lower_bitwise(kiln_site *site) {
  kiln_expect_integer(site->inputs[0], "the operands");
  lower_map(site);
}

static void lower_bit_shift(kiln_site *site) {
  kiln_attribute_get(site, "direction", KILN_ATTRIBUTE_STRING);
  bool right = kiln_attribute_choice(site, "direction", KILN_CHOICES("LEFT", "RIGHT"));
  kiln_value *x = kiln_expect_integer(site->inputs[0], "the operands");
  site->outputs[0] = kiln_binary(right ? KILN_OP_SHIFT_RIGHT : KILN_OP_SHIFT_LEFT, x, site->inputs[1]);
}

static void lower_fold(kiln_site *site) {
  kiln_value *result = site->inputs[0];
  for (int i = 1; i < site->input_count; i++) result = kiln_binary((kiln_op)site->variant, result, site->inputs[i]);
  site->outputs[0] = result;
}

static void lower_mean(kiln_site *site) {
  kiln_value *sum = kiln_widen(kiln_expect_float(site->inputs[0], "the operands"));
  for (int i = 1; i < site->input_count; i++) sum = kiln_add(sum, kiln_widen(site->inputs[i]));
  site->outputs[0] = kiln_cast(kiln_div(sum, kiln_like(sum, site->input_count)), site->inputs[0]->dtype);
}

/* Alone among the transcendental functions, it takes integers too. */
static void lower_erf(kiln_site *site) {
  kiln_value *x = site->inputs[0];
  site->outputs[0] = kiln_cast(kiln_unary(KILN_OP_ERF, kiln_is_integer(x->dtype) ? kiln_as_real(x) : x), x->dtype);
}

static void lower_reciprocal(kiln_site *site) {
  kiln_value *x = kiln_expect_float(site->inputs[0], "the input");
  site->outputs[0] = kiln_div(kiln_like(x, 1), x);
}

static void lower_mod(kiln_site *site) {
  kiln_value *a = site->inputs[0], *b = site->inputs[1];
  site->outputs[0] = kiln_attribute_flag(site, "fmod", false) ? kiln_binary(KILN_OP_REM, a, b) : kiln_floor_mod(a, b);
}

/* The type in which a power loses nothing of either operand that matters. */
static kiln_dtype power_dtype(kiln_dtype base, kiln_dtype exponent) {
  if (base == exponent) return base;
  if (!kiln_is_float(base)) return kiln_is_float(exponent) ? KILN_FLOAT64 : KILN_INT64;
  return base == KILN_FLOAT64 || exponent == KILN_FLOAT64 ? KILN_FLOAT64 : KILN_FLOAT32;
}

/* Squares and cubes are products: they are faster, and norms and GELU then have one spelling to recognise. */
static void lower_pow(kiln_site *site) {
  kiln_value *base = site->inputs[0], *exponent = site->inputs[1], *power;
  kiln_shape shape = kiln_broadcast_shapes(site->graph, &base->shape, &exponent->shape);
  kiln_scalar uniform;
  double known = kiln_is_uniform(exponent, &uniform) ? kiln_scalar_cast(uniform, exponent->dtype, KILN_FLOAT64).f : NAN;
  if (known == 1) {
    power = base;
  } else if (known == 2) {
    power = kiln_mul(base, base);
  } else if (known == 3) {
    kiln_value *wide = kiln_widen(base);
    power = kiln_mul(kiln_mul(wide, wide), wide);
  } else {
    kiln_dtype dtype = power_dtype(base->dtype, exponent->dtype);
    power = kiln_binary(KILN_OP_POW, kiln_cast(base, dtype), kiln_cast(exponent, dtype));
  }
  site->outputs[0] = kiln_broadcast(kiln_cast(power, base->dtype), &shape);
}

static void lower_is_nan(kiln_site *site) {
  site->outputs[0] = kiln_is_nan(kiln_expect_float(site->inputs[0], "the input"));
}

static void lower_is_inf(kiln_site *site) {
  kiln_value *x = kiln_widen(kiln_expect_float(site->inputs[0], "the input"));
  kiln_value *found = kiln_broadcast(kiln_int(site->graph, KILN_BOOL, 0), &x->shape);
  if (kiln_attribute_flag(site, "detect_positive", true)) found = kiln_equal(x, kiln_like(x, INFINITY));
  if (kiln_attribute_flag(site, "detect_negative", true))
    found = kiln_or(found, kiln_equal(x, kiln_like(x, -INFINITY)));
  site->outputs[0] = found;
}

static void lower_where(kiln_site *site) {
  site->outputs[0] = kiln_select(kiln_expect_bool(site->inputs[0], "the condition"), site->inputs[1], site->inputs[2]);
}

/* NULL if there is no such bound. Before opset 11 the bounds are attributes. */
static kiln_value *clip_bound(kiln_site *site, const char *name, int input) {
  if (site->inputs[input]) return kiln_expect_scalar(site->inputs[input], name);
  const kiln_attribute *bound = kiln_attribute_find(site, name, KILN_ATTRIBUTE_FLOAT);
  return bound ? kiln_like(site->inputs[0], bound->floats.at[0]) : NULL;
}

static void lower_clip(kiln_site *site) {
  kiln_value *x = site->inputs[0], *low = clip_bound(site, "min", 1), *high = clip_bound(site, "max", 2);
  if (low) x = kiln_max(x, low);
  site->outputs[0] = high ? kiln_min(x, high) : x;
}

const kiln_operator kiln_elementwise_operators[] = {
    {"Abs", 1, 1, lower_map, KILN_OP_ABS},
    {"Acos", 1, 1, lower_map, KILN_OP_ACOS},
    {"Acosh", 1, 1, lower_map, KILN_OP_ACOSH},
    {"Add", 2, 2, lower_map, KILN_OP_ADD},
    {"And", 2, 2, lower_logical, KILN_OP_AND},
    {"Asin", 1, 1, lower_map, KILN_OP_ASIN},
    {"Asinh", 1, 1, lower_map, KILN_OP_ASINH},
    {"Atan", 1, 1, lower_map, KILN_OP_ATAN},
    {"Atanh", 1, 1, lower_map, KILN_OP_ATANH},
    {"BitShift", 2, 2, lower_bit_shift},
    {"BitwiseAnd", 2, 2, lower_bitwise, KILN_OP_AND},
    {"BitwiseNot", 1, 1, lower_bitwise, KILN_OP_NOT},
    {"BitwiseOr", 2, 2, lower_bitwise, KILN_OP_OR},
    {"BitwiseXor", 2, 2, lower_bitwise, KILN_OP_XOR},
    {"Ceil", 1, 1, lower_map, KILN_OP_CEIL},
    {"Clip", 1, 3, lower_clip},
    {"Cos", 1, 1, lower_map, KILN_OP_COS},
    {"Cosh", 1, 1, lower_map, KILN_OP_COSH},
    {"Div", 2, 2, lower_map, KILN_OP_DIV, .limits = "An integer divided by 0 gives 0."},
    {"Equal", 2, 2, lower_map, KILN_OP_EQUAL},
    {"Erf", 1, 1, lower_erf},
    {"Exp", 1, 1, lower_map, KILN_OP_EXP},
    {"Floor", 1, 1, lower_map, KILN_OP_FLOOR},
    {"Greater", 2, 2, lower_swapped, KILN_OP_LESS},
    {"GreaterOrEqual", 2, 2, lower_swapped, KILN_OP_LESS_EQUAL},
    {"IsInf", 1, 1, lower_is_inf},
    {"IsNaN", 1, 1, lower_is_nan},
    {"Less", 2, 2, lower_map, KILN_OP_LESS},
    {"LessOrEqual", 2, 2, lower_map, KILN_OP_LESS_EQUAL},
    {"Log", 1, 1, lower_map, KILN_OP_LOG},
    {"Max", 1, KILN_VARIADIC, lower_fold, KILN_OP_MAX},
    {"Mean", 1, KILN_VARIADIC, lower_mean},
    {"Min", 1, KILN_VARIADIC, lower_fold, KILN_OP_MIN},
    {"Mod", 2, 2, lower_mod, .limits = "An integer modulo 0 gives 0."},
    {"Mul", 2, 2, lower_map, KILN_OP_MUL},
    {"Neg", 1, 1, lower_map, KILN_OP_NEG},
    {"Not", 1, 1, lower_logical, KILN_OP_NOT},
    {"Or", 2, 2, lower_logical, KILN_OP_OR},
    {"Pow", 2, 2, lower_pow},
    {"Reciprocal", 1, 1, lower_reciprocal},
    {"Round", 1, 1, lower_map, KILN_OP_ROUND},
    {"Sign", 1, 1, lower_map, KILN_OP_SIGN},
    {"Sin", 1, 1, lower_map, KILN_OP_SIN},
    {"Sinh", 1, 1, lower_map, KILN_OP_SINH},
    {"Sqrt", 1, 1, lower_map, KILN_OP_SQRT},
    {"Sub", 2, 2, lower_map, KILN_OP_SUB},
    {"Sum", 1, KILN_VARIADIC, lower_fold, KILN_OP_ADD},
    {"Tan", 1, 1, lower_map, KILN_OP_TAN},
    {"Where", 3, 3, lower_where},
    {"Xor", 2, 2, lower_logical, KILN_OP_XOR},
    {0},
};
