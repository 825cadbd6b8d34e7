/* Sampling at positions that the model computes. */
#include "ops/arrange.h"
#include "ops/expect.h"
#include "ops/sample.h"
#include "ops/sliding.h"

typedef enum { LINEAR, NEAREST, CUBIC } filter_kind;
typedef enum { ZEROS, BORDER, REFLECTION } padding_kind;

typedef struct {
  filter_kind filter;
  padding_kind padding;
  bool align_corners;
} grid_options;

/* From -1 .. 1 to elements. The ends are the centres of the outer elements if corners align, and else their edges. */
static kiln_value *to_elements(kiln_value *coordinate, kiln_size length, bool align_corners) {
  kiln_value *half = kiln_like(coordinate, 0.5);
  kiln_value *radius = kiln_mul(kiln_size_like(coordinate, kiln_size_plus(length, align_corners ? -1 : 0)), half);
  kiln_value *position = kiln_mul(kiln_add(coordinate, kiln_like(coordinate, 1)), radius);
  return align_corners ? position : kiln_sub(position, half);
}

/* Folds a position back into the axis, as between mirrors at its two ends. */
static kiln_value *reflect(kiln_value *position, kiln_size length, bool align_corners) {
  kiln_value *low = kiln_like(position, align_corners ? 0 : -0.5);
  kiln_size distance = kiln_size_max(kiln_size_plus(length, align_corners ? -1 : 0), kiln_size_of(1));
  kiln_value *period = kiln_size_like(position, kiln_size_times(distance, 2));
  kiln_value *phase = kiln_binary(KILN_OP_REM, kiln_unary(KILN_OP_ABS, kiln_sub(position, low)), period);
  return kiln_add(kiln_min(phase, kiln_sub(period, phase)), low);
}

/* Border padding needs nothing done, since indices are clamped. */
static kiln_taps grid_taps(kiln_value *coordinate, kiln_size length, grid_options options) {
  kiln_value *position = to_elements(coordinate, length, options.align_corners);
  if (options.filter != CUBIC && options.padding == REFLECTION)
    position = reflect(position, length, options.align_corners);
  if (options.filter == NEAREST) return kiln_taps_single(kiln_unary(KILN_OP_ROUND, position));

  kiln_taps taps = options.filter == CUBIC ? kiln_taps_cubic(position, -0.75) : kiln_taps_linear(position);
  if (options.padding == ZEROS) kiln_taps_drop_outside(&taps, length);
  for (int t = 0; t < taps.count && options.filter == CUBIC && options.padding == REFLECTION; t++)
    taps.index[t] = reflect(taps.index[t], length, options.align_corners);
  return taps;
}

static grid_options read_options(const kiln_site *site) {
  /* Opset 20 renamed the modes. */
  int mode = kiln_attribute_choice(site, "mode", KILN_CHOICES("linear", "nearest", "cubic", "bilinear", "bicubic"));
  return (grid_options){
      .filter = (const filter_kind[]){LINEAR, NEAREST, CUBIC, LINEAR, CUBIC}[mode],
      .padding = kiln_attribute_choice(site, "padding_mode", KILN_CHOICES("zeros", "border", "reflection")),
      .align_corners = kiln_attribute_flag(site, "align_corners", 0),
  };
}

static void lower_grid_sample(kiln_site *site) {
  kiln_value *x = site->inputs[0], *grid = site->inputs[1];
  int rank = kiln_spatial_rank(x);
  kiln_expect_float(grid, "'grid'");
  kiln_expect_rank(grid, rank + 2, "'grid'");
  kiln_shape shape = grid->shape;
  shape.dims[0] = kiln_dim(x, 0);
  shape.dims[rank + 1] = kiln_size_of(rank);
  grid = kiln_move_axis(kiln_widen(kiln_expect_shape(grid, "grid", shape)), rank + 1, 1);

  grid_options options = read_options(site);
  kiln_taps taps[KILN_MAX_SPATIAL];
  for (int i = 0; i < rank; i++) taps[i] = grid_taps(kiln_slice_at(grid, 1, rank - 1 - i), kiln_dim(x, i + 2), options);
  kiln_value *real = options.filter == NEAREST || kiln_is_float(x->dtype) ? x : kiln_cast(x, grid->dtype);
  kiln_value *y = kiln_sample(real, kiln_axis_range(2, rank + 2), taps, KILN_OP_ADD);
  for (int i = 0; i < rank && options.filter == NEAREST && options.padding == ZEROS; i++)
    y = kiln_select(kiln_is_inside(taps[i].index[0], kiln_dim(x, i + 2)), y, kiln_like(y, 0));
  site->outputs[0] = kiln_cast(y, x->dtype);
}

/* The elements of an axis, from -1 to 1. */
static kiln_value *base_coordinates(kiln_graph *graph, kiln_dtype dtype, kiln_size length, bool align_corners) {
  kiln_size first = kiln_size_sub(kiln_size_of(1), length);
  kiln_value *doubled = kiln_cast(kiln_steps(graph, first, kiln_size_of(2), length), dtype);
  kiln_size span = kiln_size_max(kiln_size_plus(length, align_corners ? -1 : 0), kiln_size_of(1));
  return kiln_div(doubled, kiln_size_like(doubled, span));
}

static void lower_affine_grid(kiln_site *site) {
  kiln_expect_float(site->inputs[0], "'theta'");
  kiln_size_list size = kiln_need_sizes(site, site->inputs[1]);
  if (size.count != 4 && size.count != 5) KILN_REJECT("'size' must have 4 or 5 values, but it has %d", size.count);
  int rank = size.count - 2;
  kiln_value *theta = kiln_expect_shape(kiln_widen(site->inputs[0]), "theta",
                                        KILN_SHAPE(size.at[0], kiln_size_of(rank), kiln_size_of(rank + 1)));
  theta = kiln_unsqueeze(theta, kiln_axis_range(1, rank + 1));

  bool align_corners = kiln_attribute_flag(site, "align_corners", 0);
  kiln_value *grid = kiln_pick(theta, rank + 2, rank);
  for (int i = 0; i < rank; i++) {
    kiln_expect_not_negative(site->graph, size.at[i + 2], "each entry of 'size' must be at least zero");
    kiln_value *base = base_coordinates(site->graph, theta->dtype, size.at[i + 2], align_corners);
    grid = kiln_add(grid, kiln_mul(kiln_pick(theta, rank + 2, rank - 1 - i), kiln_place_at(base, i + 1, rank + 2)));
  }
  site->outputs[0] = kiln_cast(grid, site->inputs[0]->dtype);
}

const kiln_operator kiln_grid_operators[] = {
    {"AffineGrid", 2, 2, lower_affine_grid},
    {"GridSample", 2, 2, lower_grid_sample, .limits = "1 to 3 spatial axes."},
    {0},
};
