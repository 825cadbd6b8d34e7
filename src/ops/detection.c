/* Non-maximum suppression, as ONNX and as TensorRT's plugin spell it. */
#include <math.h>

#include "ops/arrange.h"
#include "ops/expect.h"

/* The two pairs of coordinates along a box's last axis. */
static kiln_value *pair(kiln_value *boxes, int index) {
  return kiln_part(boxes, kiln_rank(boxes) - 1, index, kiln_size_of(2));
}

static kiln_value *join_pairs(kiln_value *first, kiln_value *second) {
  return kiln_join(first, second, kiln_rank(first) - 1);
}

static kiln_value *centred_to_corners(kiln_value *boxes) {
  kiln_value *half = kiln_mul(pair(boxes, 1), kiln_like(boxes, 0.5));
  return join_pairs(kiln_sub(pair(boxes, 0), half), kiln_add(pair(boxes, 0), half));
}

static kiln_value *order_corners(kiln_value *boxes) {
  return join_pairs(kiln_min(pair(boxes, 0), pair(boxes, 1)), kiln_max(pair(boxes, 0), pair(boxes, 1)));
}

static kiln_value *sum_along(kiln_value *mask, int axis) {
  return kiln_reduce(kiln_cast(mask, KILN_INT64), KILN_SUM, kiln_axis_bit(axis));
}

/* For each place along the last axis: how many are true up to and including it. */
static kiln_value *running_count(kiln_value *mask) {
  return kiln_scan(kiln_cast(mask, KILN_INT64), KILN_SUM, kiln_rank(mask) - 1);
}

/* The first `count` places along the last axis of [rows, places] that are true. Where there are fewer, 0 follows. */
static kiln_value *first_true(kiln_value *mask, kiln_size count) {
  kiln_graph *graph = mask->graph;
  kiln_value *number = running_count(mask);
  kiln_value *row_starts = kiln_place_at(kiln_steps(graph, kiln_size_of(-1), count, kiln_dim(mask, 0)), 0, 2);
  kiln_value *fits = kiln_and(mask, kiln_at_most(number, kiln_size_scalar(graph, count)));
  kiln_value *slots = kiln_select(fits, kiln_add(row_starts, number), kiln_like(number, -1));
  kiln_value *places = kiln_broadcast(kiln_iota(graph, kiln_dim(mask, 1)), &mask->shape);
  return kiln_scatter(kiln_filled(graph, KILN_INT64, KILN_SHAPE(kiln_dim(mask, 0), count), 0), slots, places,
                      KILN_REPLACE);
}

/* ---- NonMaxSuppression */

static kiln_value *scalar_input(kiln_site *site, int index, kiln_dtype dtype, const char *what) {
  kiln_value *x = site->inputs[index];
  return x ? kiln_cast(kiln_expect_scalar(x, what), dtype) : kiln_int(site->graph, dtype, 0);
}

/* The rows (image, class, box) for the true elements of `kept`; `order` has the box at each of its places. */
static kiln_value *list_selected(kiln_value *kept, kiln_value *order) {
  kiln_value *row = kiln_insert_axis(kiln_flatten(kept), 0);
  kiln_size count = kiln_read(sum_along(row, 1), 0, kiln_size_most(kiln_dim(row, 1)))[0];
  kiln_value *places = kiln_swap_axes(first_true(row, count), 0, 1);
  kiln_value *group = kiln_div(places, kiln_size_like(places, kiln_dim(kept, 2)));
  kiln_value *classes = kiln_size_like(places, kiln_dim(kept, 1));
  kiln_value *columns[] = {kiln_div(group, classes), kiln_binary(KILN_OP_REM, group, classes),
                           kiln_gather(kiln_flatten(order), 0, places, false)};
  return kiln_concat(KILN_COUNT(columns), columns, 1);
}

static void lower_non_max_suppression(kiln_site *site) {
  kiln_value *scores = kiln_expect_rank(kiln_expect_float(site->inputs[1], "'scores'"), 3, "'scores'");
  kiln_size count = kiln_dim(scores, 2);
  kiln_value *boxes = kiln_cast(kiln_expect_float(site->inputs[0], "'boxes'"), KILN_FLOAT32);
  boxes = kiln_expect_shape(boxes, "boxes", KILN_SHAPE(kiln_dim(scores, 0), count, kiln_size_of(4)));
  boxes = kiln_attribute_flag(site, "center_point_box", 0) ? centred_to_corners(boxes) : order_corners(boxes);

  kiln_value *candidate = kiln_filled(site->graph, KILN_BOOL, scores->shape, 1);
  if (site->inputs[4]) {
    /* Few scores pass, as a rule, so it pays to learn how many before sorting. */
    candidate = kiln_less(scalar_input(site, 4, scores->dtype, "'score_threshold'"), scores);
    scores = kiln_select(candidate, scores, kiln_like(scores, -INFINITY));
    kiln_value *longest = kiln_reduce(sum_along(candidate, 2), KILN_MAXIMUM, kiln_axis_range(0, 2));
    count = kiln_size_min(count, kiln_read(kiln_max(longest, kiln_like(longest, 0)), 0, kiln_size_most(count))[0]);
  }
  kiln_value *order = kiln_sort(scores, 2, count, true);
  boxes = kiln_take_along(kiln_insert_axis(boxes, 1), 2, kiln_insert_axis(order, 3), false);
  candidate = kiln_merge_axes(kiln_take_along(candidate, 2, order, false), 0, 2);
  kiln_value *overlap = scalar_input(site, 3, KILN_FLOAT32, "'iou_threshold'");
  overlap = kiln_broadcast(overlap, &KILN_SHAPE(kiln_dim(candidate, 0)));
  kiln_value *kept = kiln_reshape(kiln_suppress(kiln_merge_axes(boxes, 0, 2), candidate, overlap), order->shape);

  kiln_value *most = scalar_input(site, 2, KILN_INT64, "'max_output_boxes_per_class'");
  site->outputs[0] = list_selected(kiln_and(kept, kiln_at_most(running_count(kept), most)), order);
}

/* ---- EfficientNMS_TRT */

/* The plugin looks at this many of an image's best scores. */
enum { EFFICIENT_CANDIDATES = 4096 };

typedef struct {
  kiln_value *scores, *box_numbers, *classes; /* [images, candidates], best first */
} candidates;

static candidates best_scores(kiln_site *site, kiln_value *scores) {
  kiln_size class_count = kiln_dim(scores, 2);
  kiln_value *background = kiln_int(site->graph, KILN_INT64, kiln_attribute_int(site, "background_class", -1));
  scores =
      kiln_select(kiln_equal(kiln_iota(site->graph, class_count), background), kiln_like(scores, -INFINITY), scores);
  scores = kiln_merge_axes(scores, 1, 3);
  kiln_value *order =
      kiln_sort(scores, 1, kiln_size_min(kiln_dim(scores, 1), kiln_size_of(EFFICIENT_CANDIDATES)), true);
  kiln_value *classes = kiln_size_like(order, class_count);
  return (candidates){kiln_take_along(scores, 1, order, false), kiln_div(order, classes),
                      kiln_binary(KILN_OP_REM, order, classes)};
}

static kiln_value *pick_boxes(kiln_value *boxes, kiln_value *numbers) {
  return kiln_take_along(boxes, 1, kiln_insert_axis(numbers, 2), false);
}

/* The boxes are corrections to centred anchors, in units of their sizes. */
static kiln_value *decode(kiln_value *boxes, kiln_value *anchors) {
  return join_pairs(kiln_add(kiln_mul(pair(boxes, 0), pair(anchors, 1)), pair(anchors, 0)),
                    kiln_mul(kiln_unary(KILN_OP_EXP, pair(boxes, 1)), pair(anchors, 1)));
}

/* As corners, [images, candidates, 4]. */
static kiln_value *candidate_boxes(kiln_site *site, const kiln_shape *scores, const candidates *best) {
  kiln_value *boxes = kiln_cast(kiln_expect_float(site->inputs[0], "'boxes'"), KILN_FLOAT32);
  kiln_size images = scores->dims[0], count = scores->dims[1], four = kiln_size_of(4);
  kiln_value *numbers = best->box_numbers;
  if (kiln_rank(boxes) == 4) {
    bool shared = kiln_size_is(kiln_dim(boxes, 2), 1);
    kiln_size each = shared ? kiln_size_of(1) : scores->dims[2];
    boxes = kiln_merge_axes(kiln_expect_shape(boxes, "boxes", KILN_SHAPE(images, count, each, four)), 1, 3);
    if (!shared) numbers = kiln_add(kiln_mul(numbers, kiln_size_like(numbers, each)), best->classes);
  } else {
    boxes = kiln_expect_shape(boxes, "boxes", KILN_SHAPE(images, count, four));
  }
  boxes = pick_boxes(boxes, numbers);

  bool centred = kiln_attribute_flag(site, "box_coding", 0);
  if (site->inputs[2]) {
    if (!centred) KILN_DECLINE("anchors are supported with 'box_coding' 1 only; decode the boxes before this node");
    kiln_value *anchors = kiln_cast(kiln_expect_rank(site->inputs[2], 3, "'anchors'"), KILN_FLOAT32);
    anchors = kiln_expect_shape(anchors, "anchors", KILN_SHAPE(kiln_dim(anchors, 0), count, four));
    boxes = decode(boxes, pick_boxes(anchors, best->box_numbers));
  }
  return centred ? centred_to_corners(boxes) : boxes;
}

/* Suppresses within each class by itself: every class sees all candidates, and accepts its own. */
static kiln_value *suppress_by_class(kiln_value *boxes, kiln_value *accepted, kiln_value *classes,
                                     kiln_size class_count, kiln_value *overlap) {
  kiln_value *own = kiln_equal(kiln_insert_axis(classes, 1), kiln_iota_along(boxes->graph, class_count, 1, 3));
  accepted = kiln_merge_axes(kiln_and(own, kiln_insert_axis(accepted, 1)), 0, 2);
  overlap = kiln_broadcast(overlap, &KILN_SHAPE(kiln_dim(accepted, 0)));
  kiln_value *kept =
      kiln_reshape(kiln_suppress(kiln_repeat_each(boxes, 0, class_count), accepted, overlap), own->shape);
  return kiln_pick(kiln_take_along(kept, 1, kiln_insert_axis(classes, 1), false), 1, 0);
}

static void lower_efficient_nms(kiln_site *site) {
  kiln_value *scores = kiln_widen(kiln_expect_rank(kiln_expect_float(site->inputs[1], "'scores'"), 3, "'scores'"));
  candidates best = best_scores(site, scores);
  kiln_value *boxes = candidate_boxes(site, &scores->shape, &best), *zero = kiln_like(boxes, 0);
  kiln_value *accepted = kiln_less(kiln_like(scores, -INFINITY), best.scores);
  if (kiln_attribute_flag(site, "score_activation", 0)) best.scores = kiln_unary(KILN_OP_SIGMOID, best.scores);
  kiln_value *least = kiln_like(scores, kiln_attribute_float(site, "score_threshold", 0.5F));
  accepted = kiln_and(accepted, kiln_at_most(least, best.scores));

  bool agnostic = kiln_attribute_flag(site, "class_agnostic", 0);
  kiln_value *kept =
      suppress_by_class(order_corners(boxes), accepted,
                        agnostic ? kiln_filled(site->graph, KILN_INT64, accepted->shape, 0) : best.classes,
                        agnostic ? kiln_size_of(1) : kiln_dim(scores, 2),
                        kiln_like(boxes, kiln_attribute_float(site, "iou_threshold", 0.5F)));

  kiln_size most = kiln_size_of(kiln_attribute_count(site, "max_output_boxes", 1, 100));
  kiln_value *places = first_true(kept, most);
  kiln_value *count = kiln_min(sum_along(kept, 1), kiln_size_scalar(site->graph, most));
  kiln_value *valid = kiln_less(kiln_iota(site->graph, most), count);
  boxes = kiln_select(kiln_insert_axis(valid, 2), pick_boxes(boxes, places), zero);
  scores = kiln_select(valid, kiln_take_along(best.scores, 1, places, false), kiln_like(scores, 0));
  kiln_value *classes = kiln_select(valid, kiln_take_along(best.classes, 1, places, false), kiln_like(places, 0));
  site->outputs[0] = kiln_cast(count, KILN_INT32);
  site->outputs[1] = kiln_cast(boxes, site->inputs[0]->dtype);
  site->outputs[2] = kiln_cast(scores, site->inputs[0]->dtype);
  site->outputs[3] = kiln_cast(classes, KILN_INT32);
}

const kiln_operator kiln_detection_operators[] = {
    {"EfficientNMS_TRT", 2, 3, lower_efficient_nms, .domain = "*",
     .limits = "Like the plugin, it considers the best 4096 scores of an image. Anchors need `box_coding` 1."},
    {"NonMaxSuppression", 2, 5, lower_non_max_suppression, .waits = true},
    {0},
};
