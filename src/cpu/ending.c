/* Recognises the chains that are a kiln_ending. */
#include "cpu/expression.h"

typedef struct {
  const kiln_chain *chain;
  const kiln_link *next;
} reader;

typedef enum { ONE_NUMBER, BY_COLUMN } variation;

/* If the next link is of that kind and its operand varies like that, passes it and returns the operand. A temporary
 * counts as ONE_NUMBER, as it has no steps. */
static const kiln_place *accept(reader *r, int kind, variation how) {
  if (r->next == r->chain->end || (int)r->next->kind != kind) return NULL;
  const kiln_place *place = &r->chain->places[r->next->place];
  if (place->column_bytes != (how == BY_COLUMN ? (int64_t)sizeof(float) : 0)) return NULL;
  r->next++;
  return place;
}

static char *address_of(const kiln_place *place) {
  return place ? (char *)place->address : NULL; // NOLINT(performance-no-int-to-ptr)
}

static bool accept_number(reader *r, int kind, float *out_number) {
  const kiln_place *place = accept(r, kind, ONE_NUMBER);
  if (place) *out_number = *(const float *)address_of(place);
  return place;
}

static kiln_ending_kind accept_activation(reader *r, kiln_ending *ending) {
  const kiln_place *kept = accept(r, KILN_LINK_KEEP, ONE_NUMBER);
  if (kept && !(accept_number(r, KILN_LINK_MUL + KILN_FORM_SAME_ROWS, &ending->slope) &&
                accept_number(r, KILN_LINK_ADD + KILN_FORM_SAME_ROWS, &ending->offset)))
    return KILN_NO_ENDING;
  bool below = accept_number(r, KILN_LINK_AT_LEAST, &ending->lowest);
  bool above = below && accept_number(r, KILN_LINK_AT_MOST, &ending->highest);
  if (!kept) return above ? KILN_END_BETWEEN : below ? KILN_END_AT_LEAST : KILN_END_PLAINLY;
  return above && accept(r, KILN_LINK_MUL + KILN_FORM_MATRIX, ONE_NUMBER) == kept ? KILN_END_GATED : KILN_NO_ENDING;
}

kiln_ending kiln_cpu_ending_of(const kiln_chain *chain) {
  reader r = {chain, chain->links};
  kiln_ending ending = {0}, none = {KILN_NO_ENDING};
  if (accept(&r, KILN_LINK_LOAD + KILN_FORM_MATRIX, BY_COLUMN) != chain->anchor) return none;
  ending.bias = address_of(accept(&r, KILN_LINK_ADD + KILN_FORM_SAME_ROWS, BY_COLUMN));
  const kiln_place *residual = accept(&r, KILN_LINK_ADD + KILN_FORM_MATRIX, BY_COLUMN);
  ending.kind = accept_activation(&r, &ending);
  const kiln_place *out = accept(&r, KILN_LINK_STORE, BY_COLUMN);
  while (accept(&r, KILN_LINK_PREFETCH, BY_COLUMN)) ending.prefetches = true;
  if (!out || residual == chain->anchor || r.next != chain->end) return none;
  if (residual) ending.residual = address_of(residual), ending.residual_row_bytes = residual->row_bytes;
  ending.out = address_of(out), ending.out_row_bytes = out->row_bytes;
  return ending;
}
