#include "classes.h"

#include <math.h>
#include <stdlib.h>

#include "tensor.h"

/* Best first. Ties keep the lower index first, and NaN comes last. */
static int compare_classes(const void *first, const void *second) {
  const ranked_class *a = first, *b = second;
  if (!isnan(a->score) != !isnan(b->score)) return isnan(a->score) ? 1 : -1;
  if (a->score > b->score) return -1;
  if (a->score < b->score) return 1;
  return (a->index > b->index) - (a->index < b->index);
}

static bool are_probabilities(const double *scores, int64_t count) {
  double total = 0;
  for (int64_t i = 0; i < count; i++) {
    if (scores[i] < 0) return false;
    total += scores[i];
  }
  return fabs(total - 1) < 0.01;
}

static void rank_row(const double *scores, int64_t count, ranked_class *out_classes) {
  for (int64_t i = 0; i < count; i++) out_classes[i] = (ranked_class){i, scores[i], scores[i]};
  qsort(out_classes, count, sizeof *out_classes, compare_classes);
  if (are_probabilities(scores, count)) return;
  double best = out_classes[0].score, total = 0;
  for (int64_t i = 0; i < count; i++) total += exp(scores[i] - best);
  for (int64_t i = 0; i < count; i++) out_classes[i].probability = exp(out_classes[i].score - best) / total;
}

ranking rank_classes(const kiln_tensor *scores, int kept) {
  int axis = scores->rank - 1;
  while (axis >= 0 && scores->shape[axis] == 1) axis--;
  if (axis < 0 || scores->shape[axis] == 0)
    fail("the first output is %s, which has no classes to rank; leave out --top and --labels", describe_tensor(scores));
  ranking result = {.class_count = scores->shape[axis]};
  result.rows = (int64_t)tensor_count(scores) / result.class_count;
  result.kept = kept < result.class_count ? kept : (int)result.class_count;
  result.best = allocate(result.rows * result.kept, sizeof *result.best);

  const double *values = convert_tensor(scores, KILN_FLOAT64).data;
  ranked_class *sorted = allocate(result.class_count, sizeof *sorted);
  for (int64_t row = 0; row < result.rows; row++) {
    rank_row(values + row * result.class_count, result.class_count, sorted);
    for (int i = 0; i < result.kept; i++) result.best[row * result.kept + i] = sorted[i];
  }
  return result;
}
