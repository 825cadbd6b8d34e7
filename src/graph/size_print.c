/* Sizes as text, for messages and listings. */
#include "graph/size_private.h"

/* Operands are shared, so the whole text could be exponentially long. */
enum { MAX_TEXT_LENGTH = 160, MAX_NESTING = 16 };

/* How tightly the surroundings bind. An expression that binds less tightly gets parentheses. */
typedef enum { IN_NOTHING, IN_COMPARISON, IN_SUM, IN_PRODUCT, IN_DIVISOR } binding;

typedef struct {
  kiln_text text;
  int nesting;
} printer;

static void print_size(printer *out, kiln_size a, binding around);

static void print_infix(printer *out, const size_node *atom, const char *symbol, binding left, binding right) {
  print_size(out, atom->a, left);
  kiln_print(&out->text, "%s", symbol);
  print_size(out, atom->b, right);
}

static void print_atom(printer *out, const size_node *atom, binding around) {
  bool infix = atom->kind == SIZE_SELECT || atom->kind == SIZE_LESS || atom->kind == SIZE_EQUAL;
  bool enclosed = infix ? around > IN_NOTHING : atom->kind == SIZE_QUOTIENT && around >= IN_PRODUCT;
  if (enclosed) kiln_print(&out->text, "(");
  switch (atom->kind) {
  case SIZE_SYMBOL:
    if (atom->symbol.name && *atom->symbol.name) kiln_print(&out->text, "%s", atom->symbol.name);
    else kiln_print(&out->text, "size%d", atom->symbol_number);
    break;
  case SIZE_QUOTIENT: print_infix(out, atom, " / ", IN_PRODUCT, IN_DIVISOR); break;
  case SIZE_LESS: print_infix(out, atom, " < ", IN_COMPARISON, IN_COMPARISON); break;
  case SIZE_EQUAL: print_infix(out, atom, " == ", IN_COMPARISON, IN_COMPARISON); break;
  case SIZE_MINIMUM:
  case SIZE_MAXIMUM:
    kiln_print(&out->text, "%s(", atom->kind == SIZE_MINIMUM ? "min" : "max");
    print_infix(out, atom, ", ", IN_NOTHING, IN_NOTHING);
    kiln_print(&out->text, ")");
    break;
  case SIZE_SELECT:
    print_size(out, atom->condition, IN_NOTHING);
    kiln_print(&out->text, " ? ");
    print_infix(out, atom, " : ", IN_COMPARISON, IN_COMPARISON);
    break;
  default: print_size(out, atom->a, KILN_MAX(around, IN_PRODUCT));
  }
  if (enclosed) kiln_print(&out->text, ")");
}

static void print_term(printer *out, const size_term *term, bool first) {
  bool negative = term->coefficient < 0;
  kiln_print(&out->text, "%s", first ? (negative ? "-" : "") : (negative ? " - " : " + "));
  uint64_t magnitude = (uint64_t)KILN_MIN(wide_abs(term->coefficient), UINT64_MAX);
  bool has_number = magnitude != 1 || !term->degree;
  if (has_number) kiln_print(&out->text, "%" PRIu64, magnitude);
  bool in_product = has_number || term->degree > 1 || (first && negative);
  for (int i = 0; i < term->degree; i++) {
    if (i || has_number) kiln_print(&out->text, " * ");
    print_atom(out, term->factors[i], in_product ? IN_PRODUCT : IN_SUM);
  }
}

static void print_sum(printer *out, kiln_size a, binding around) {
  size_polynomial sum;
  kiln_polynomial_of(&sum, a);
  bool enclosed = around >= (sum.count > 1 ? IN_PRODUCT : IN_DIVISOR);
  if (enclosed) kiln_print(&out->text, "(");
  bool first = true;
  for (int negative = 0; negative < 2; negative++) /* "8 - x" reads better than "-x + 8" */
    for (const size_term *term = sum.terms; term < sum.terms + sum.count; term++) {
      if ((term->coefficient < 0) != negative) continue;
      print_term(out, term, first);
      first = false;
    }
  if (enclosed) kiln_print(&out->text, ")");
}

static void print_size(printer *out, kiln_size a, binding around) {
  if (out->text.length > MAX_TEXT_LENGTH) return;
  out->nesting++;
  if (!a.terms) kiln_print(&out->text, "%" PRId64, a.constant);
  else if (out->nesting > MAX_NESTING) kiln_print(&out->text, "...");
  else if (a.constant || a.terms->kind == SIZE_SUM) print_sum(out, a, around);
  else print_atom(out, a.terms, around);
  out->nesting--;
}

const char *kiln_size_string(kiln_arena *arena, kiln_size a) {
  printer out = {.text = {.arena = arena}};
  print_size(&out, a, IN_NOTHING);
  if (out.text.length <= MAX_TEXT_LENGTH) return kiln_text_string(&out.text);
  int length = MAX_TEXT_LENGTH;
  while (length && (out.text.data[length] & 0xc0) == 0x80) length--; /* not inside a UTF-8 character */
  return kiln_sprintf(arena, "%.*s...", length, out.text.data);
}
