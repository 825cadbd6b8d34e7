/* Einsum. Operands are contracted from left to right, each pair by one matrix product. */
#include <string.h>

#include "ops/operands.h"

/* Labels 0 to 11 are the axes under an ellipsis, aligned at the right; 'A' to 'Z' and 'a' to 'z' follow. Ascending
 * order is then the order of an implicit result. */
enum { FIRST_LETTER = KILN_MAX_RANK, LABEL_COUNT = FIRST_LETTER + 52 };
typedef uint64_t label_set;
_Static_assert(LABEL_COUNT <= 64, "a label_set has a bit for each label");

/* A tensor with a label for each axis. */
typedef struct {
  kiln_value *value;
  kiln_axes labels;
} term;

static label_set only(int label) { return (label_set)1 << label; }

static label_set set_of(kiln_axes labels) {
  label_set set = 0;
  for (int i = 0; i < labels.count; i++) set |= only(labels.at[i]);
  return set;
}

/* -1 if absent. */
static int position_of(kiln_axes labels, int label) {
  for (int i = 0; i < labels.count; i++)
    if (labels.at[i] == label) return i;
  return -1;
}

static void push_label(kiln_axes *labels, int label) {
  if (labels->count == KILN_MAX_RANK) KILN_DECLINE("the equation needs more than %d axes at once", KILN_MAX_RANK);
  labels->at[labels->count++] = label;
}

/* Appends those of `from` that are in `wanted`. */
static void push_labels(kiln_axes *labels, kiln_axes from, label_set wanted) {
  for (int i = 0; i < from.count; i++)
    if (wanted & only(from.at[i])) push_label(labels, from.at[i]);
}

/* ---- The equation */

static int letter_label(char letter) {
  if (letter >= 'A' && letter <= 'Z') return FIRST_LETTER + letter - 'A';
  if (letter >= 'a' && letter <= 'z') return FIRST_LETTER + 26 + letter - 'a';
  KILN_REJECT("the equation has a stray character; use letters, commas, one '->', and one '...' in each term");
}

/* Reads the first `length` characters of `text`. An ellipsis stands for `hidden` axes. */
static kiln_axes parse_term(const char *text, size_t length, int hidden) {
  kiln_axes labels = {0};
  bool had_ellipsis = false;
  for (size_t at = 0; at < length; at++) {
    if (!had_ellipsis && strncmp(text + at, "...", 3) == 0) {
      for (int label = FIRST_LETTER - hidden; label < FIRST_LETTER; label++) push_label(&labels, label);
      had_ellipsis = true;
      at += 2;
    } else if (text[at] != ' ') {
      push_label(&labels, letter_label(text[at]));
    }
  }
  return labels;
}

static kiln_axes parse_operand(const char *text, size_t length, int rank) {
  int letters = parse_term(text, length, 0).count;
  kiln_axes labels = parse_term(text, length, KILN_MAX(rank - letters, 0));
  if (labels.count != rank)
    KILN_REJECT("the term '%.*s' names %d axes, but its input has rank %d", (int)length, text, letters, rank);
  return labels;
}

/* `text` is what follows the arrow, or NULL. `seen` and `repeated` describe the operands. */
static kiln_axes parse_result(const char *text, label_set seen, label_set repeated) {
  label_set hidden = seen & (only(FIRST_LETTER) - 1);
  kiln_axes labels = {0};
  if (!text) {
    for (int label = 0; label < LABEL_COUNT; label++)
      if ((hidden | (seen & ~repeated)) & only(label)) push_label(&labels, label);
    return labels;
  }
  labels = parse_term(text, strlen(text), __builtin_popcountll(hidden));
  if (set_of(labels) & ~seen) KILN_REJECT("the result '%s' has a letter that no input has", text);
  if (__builtin_popcountll(set_of(labels)) != labels.count) KILN_REJECT("the result '%s' repeats a letter", text);
  return labels;
}

/* Fills in one term for each input, and returns the labels of the result. */
static kiln_axes parse_equation(const kiln_site *site, term *out_terms) {
  const char *equation = kiln_attribute_get(site, "equation", KILN_ATTRIBUTE_STRING)->strings.at[0];
  const char *arrow = strstr(equation, "->"), *end = arrow ? arrow : equation + strlen(equation);
  int count = 1;
  for (const char *at = equation; at < end; at++) count += *at == ',';
  if (count != site->input_count)
    KILN_REJECT("the equation '%s' has %d terms, but the node has %d inputs", equation, count, site->input_count);

  label_set seen = 0, repeated = 0;
  const char *text = equation;
  for (int i = 0; i < count; i++) {
    size_t length = i + 1 < count ? strcspn(text, ",") : (size_t)(end - text);
    kiln_axes labels = parse_operand(text, length, kiln_rank(site->inputs[i]));
    for (int axis = 0; axis < labels.count; axis++) {
      repeated |= seen & only(labels.at[axis]);
      seen |= only(labels.at[axis]);
    }
    out_terms[i] = (term){site->inputs[i], labels};
    text += length + 1;
  }
  return parse_result(arrow ? arrow + 2 : NULL, seen, repeated);
}

/* ---- Evaluation */

/* Leaves one axis for each label, by walking along the diagonal of those that share one. */
static term take_diagonals(term x) {
  for (int axis = x.labels.count - 1; axis > 0; axis--) {
    int twin = position_of(x.labels, x.labels.at[axis]);
    if (twin == axis) continue;
    kiln_graph *graph = x.value->graph;
    kiln_size length = kiln_require_equal(graph, kiln_dim(x.value, twin), kiln_dim(x.value, axis),
                                          "axes of one input that share a letter must match");
    kiln_value *index = kiln_iota_along(graph, length, twin, x.labels.count);
    x.value = kiln_squeeze(kiln_take_along(x.value, axis, index, false), kiln_axis_bit(axis));
    x.labels.count--;
    for (int i = axis; i < x.labels.count; i++) x.labels.at[i] = x.labels.at[i + 1];
  }
  return x;
}

static term sum_all_but(term x, label_set kept) {
  kiln_axis_set axes = 0;
  for (int axis = 0; axis < x.labels.count; axis++)
    if (!(kept & only(x.labels.at[axis]))) axes |= kiln_axis_bit(axis);
  term sum = {kiln_squeeze(kiln_reduce(x.value, KILN_SUM, axes), axes)};
  push_labels(&sum.labels, x.labels, kept);
  return sum;
}

/* Views `x` with one axis for each of `labels`, which hold all of its own. The others get length 1. */
static kiln_value *arrange(term x, kiln_axes labels) {
  kiln_axes order = {0};
  kiln_axis_set missing = 0;
  for (int i = 0; i < labels.count; i++) {
    int axis = position_of(x.labels, labels.at[i]);
    if (axis >= 0) order.at[order.count++] = axis;
    else missing |= kiln_axis_bit(i);
  }
  return kiln_unsqueeze(kiln_transpose(x.value, order), missing);
}

static kiln_shape lengths_of(term x, kiln_axes labels) {
  kiln_shape shape = {0};
  for (int i = 0; i < labels.count; i++)
    kiln_shape_push(&shape, kiln_dim(x.value, position_of(x.labels, labels.at[i])));
  return shape;
}

/* Views `x` as [batch.., outer, inner], with its inner axes broadcast to `inner_shape` before they are merged. */
static kiln_value *as_matrices(term x, kiln_axes batch, kiln_axes outer, kiln_axes inner,
                               const kiln_shape *inner_shape) {
  kiln_axes labels = batch;
  push_labels(&labels, outer, ~(label_set)0);
  kiln_shape shape = lengths_of(x, labels);
  push_labels(&labels, inner, ~(label_set)0);
  kiln_shape_append(&shape, inner_shape, 0, inner.count);
  kiln_value *value = kiln_broadcast(arrange(x, labels), &shape);
  value = kiln_merge_axes(value, batch.count + outer.count, labels.count);
  return kiln_merge_axes(value, batch.count, batch.count + outer.count);
}

/* Multiplies two terms, and sums over every label that is not `kept`. */
static term contract(term a, term b, label_set kept) {
  a = sum_all_but(a, kept | set_of(b.labels));
  b = sum_all_but(b, kept | set_of(a.labels));
  label_set shared = set_of(a.labels) & set_of(b.labels);
  kiln_axes batch = {0}, rows = {0}, columns = {0}, inner = {0};
  push_labels(&batch, a.labels, shared & kept);
  push_labels(&inner, a.labels, shared & ~kept);
  push_labels(&rows, a.labels, ~shared);
  push_labels(&columns, b.labels, ~shared);
  kiln_axes labels = batch;
  push_labels(&labels, rows, kept);
  push_labels(&labels, columns, kept);
  if (inner.count == 0) return (term){kiln_mul(arrange(a, labels), arrange(b, labels)), labels};

  kiln_shape inner_a = lengths_of(a, inner), inner_b = lengths_of(b, inner);
  kiln_shape inner_shape = kiln_broadcast_shapes(a.value->graph, &inner_a, &inner_b);
  kiln_value *left = as_matrices(a, batch, rows, inner, &inner_shape);
  kiln_value *right = as_matrices(b, batch, columns, inner, &inner_shape);
  kiln_value *product = kiln_matmul(left, kiln_swap_axes(right, batch.count, batch.count + 1));

  kiln_shape shape = {0}, row_shape = lengths_of(a, rows), column_shape = lengths_of(b, columns);
  kiln_shape_append(&shape, &product->shape, 0, batch.count);
  kiln_shape_append(&shape, &row_shape, 0, rows.count);
  kiln_shape_append(&shape, &column_shape, 0, columns.count);
  return (term){kiln_reshape(product, shape), labels};
}

static void lower_einsum(kiln_site *site) {
  int count = site->input_count;
  term *terms = KILN_NEW(site->graph->arena, term, count);
  kiln_axes result = parse_equation(site, terms);

  /* The labels that are still needed once term i has been taken in. */
  label_set *needed = KILN_NEW(site->graph->arena, label_set, count);
  needed[count - 1] = set_of(result);
  for (int i = count - 1; i > 0; i--) needed[i - 1] = needed[i] | set_of(terms[i].labels);

  term total = take_diagonals(terms[0]);
  for (int i = 1; i < count; i++) total = contract(total, take_diagonals(terms[i]), needed[i]);
  site->outputs[0] = arrange(sum_all_but(total, set_of(result)), result);
}

const kiln_operator kiln_einsum_operators[] = {
    {"Einsum", 1, KILN_VARIADIC, lower_einsum,
     .limits = "Inputs are contracted from left to right, in the order given."},
    {0},
};
