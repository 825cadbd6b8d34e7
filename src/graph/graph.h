/* The graph of primitives that operators are lowered to, that passes rewrite, and that backends implement.
 *
 * A value is also the node that computes it. Shapes are logical: where elements lie in memory is decided last, and
 * VIEW, RESHAPE and CONCAT usually cost nothing. Make values with build.h, which checks and folds them. */
#pragma once

#include "base/table.h"
#include "graph/pin.h"
#include "graph/scalar.h"
#include "graph/shape.h"

typedef enum {
  KILN_INPUT,   /* graph->inputs[index] */
  KILN_LITERAL, /* `literal`: dense row-major data */
  KILN_RAMP,    /* int64: out[p] = ramp.offset + sum(ramp.strides[i] * p[i]) */

  KILN_VIEW,    /* see kiln_view */
  KILN_RESHAPE, /* the same elements in row-major order */
  KILN_CONCAT,  /* along `axis` */

  KILN_MAP,  /* `op` on inputs that all have the result's shape */
  KILN_TAKE, /* (data, i1 .. ik): out[p] = data[i1[p], .., ik[p], p]. The int64 indices have the result's shape, and
              * the data has k more axes in front. Indices are clamped into range; if `checked`, that is also a fault
              * that fails the run. With an indexed axis of length 0, the result is 0. */

  KILN_MATMUL,    /* [.., M, K] x [.., K, N]; the second has the first's leading axes, or none */
  KILN_CONV,      /* [N, C, spatial..] with [M, C / groups, taps..], over `window`; 2 or 3 spatial axes.
                   * The factors of these two have the result's type, unless they are quantized: int8 or uint8 times
                   * int8 gives int32, and two of float8_e4m3fn give float32. */
  KILN_POOL,      /* SUM or MAX of [N, C, spatial..] over `window`; 2 or 3 spatial axes */
  KILN_ATTENTION, /* (q [.., Q, D], k [.., S, D], v [.., S, E], and perhaps bias [.., Q, S]):
                   * softmax(scale * q k' + bias) v. All have the same leading axes. */
  KILN_REDUCE,    /* `reduce.how` over `reduce.axes`, which keep length 1 */
  KILN_SOFTMAX,   /* over `reduce.axes` */
  KILN_NORM,      /* over `norm.axes`: y = x - mean(x) if `centered`, else x; y / sqrt(mean(y * y) + epsilon).
                   * On a GPU it may be `factor_only`, with 1 in place of the first y. */

  KILN_SCAN,     /* inclusive SUM or PRODUCT (`reduce.how`) along the last axis */
  KILN_SORT,     /* int64 positions of the first elements in sorted order along the last axis, as many as the result's
                  * last axis is long. Ties keep their order, and NaN is the greatest value. */
  KILN_SCATTER,  /* (data [N], positions [U] int64, updates [U]): data with updates combined in by `reduce.how`, as if
                  * in order. Negative positions are skipped; those from N on are skipped and are a fault. */
  KILN_SUPPRESS, /* (boxes [G, N, 4] float32, candidate [G, N] bool, threshold [G] float32) -> bool [G, N]: greedy
                  * non-maximum suppression. In order along N, a candidate is kept unless its intersection over union
                  * with a kept one exceeds the threshold. A box is (low, low, high, high). */

  KILN_CUSTOM, /* A plugin computes its RESULTs, in every run; see custom.h */

  /* The rest run on the host, between stages of device work. */
  KILN_READ,   /* sets the symbols from `first_symbol` on to the elements of its int64 input */
  KILN_IF,     /* see kiln_control */
  KILN_LOOP,   /* see kiln_control */
  KILN_RESULT, /* output `index` of the CUSTOM, IF or LOOP that is its input */

  KILN_SEQUENCE, /* while lowering only: a sequence, whose items are its inputs */
  KILN_ABSENT,   /* while lowering only: an optional without a value */
  KILN_PRIMITIVE_COUNT
} kiln_primitive;

/* An empty reduction gives its identity: MAX gives -infinity or the type's lowest value. MAX and MIN pass NaN on.
 * ARGMAX and ARGMIN take one axis and give the first such position, in int64; NaN beats every number. */
typedef enum {
  KILN_SUM,
  KILN_PRODUCT,
  KILN_MAXIMUM,
  KILN_MINIMUM,
  KILN_ARGMAX,
  KILN_ARGMIN,
  KILN_REPLACE /* SCATTER only */
} kiln_reduction;

/* Result axis i walks input axis source[i] in steps of step[i], or repeats if source[i] is -1. Input axis a starts at
 * start[a]. Several result axes may walk one input axis, so this is any mix of transposing, slicing, reversing,
 * broadcasting, splitting an axis and sliding a window. */
typedef struct {
  int source[KILN_MAX_RANK];
  kiln_size step[KILN_MAX_RANK];
  kiln_size start[KILN_MAX_RANK];
} kiln_view;

enum { KILN_MAX_SPATIAL = 3 };

/* Along each spatial axis, tap t of output o reads position q = o * stride + t * dilation - pad. If `spread` exceeds 1,
 * as in a transposed convolution, it reads q / spread, and only where that divides. Taps outside the input are skipped;
 * the result's shape says how many outputs there are. */
typedef struct {
  int64_t taps[KILN_MAX_SPATIAL], stride[KILN_MAX_SPATIAL], dilation[KILN_MAX_SPATIAL], spread[KILN_MAX_SPATIAL];
  kiln_size pad[KILN_MAX_SPATIAL];
  int groups;         /* CONV */
  kiln_reduction how; /* POOL */
} kiln_window;

typedef struct kiln_graph kiln_graph;
typedef struct kiln_custom kiln_custom;

/* IF    bodies[0] runs if `count` is not 0, else bodies[1]. The node's inputs are those of the first body, then those
 *       of the second.
 * LOOP  bodies[0] runs at most `count` times. The node's inputs are the body's. The first `carried` of them are
 *       replaced by the body's first outputs after each trip, and are the first results; if `conditional`, the very
 *       first is a bool that ends the loop when false. The other outputs are stacked along a new first axis.
 *
 * An axis of a result, or of a carried input of a body, that is a LATE symbol numbered `first_symbol` or higher is set
 * by this node when it runs. */
typedef struct {
  kiln_graph *bodies[2];
  kiln_size count;
  int carried, conditional, first_symbol;
  KILN_LIST(struct kiln_value *) results;
} kiln_control;

/* The earliest time at which a value can be computed. */
typedef enum { KILN_AT_BUILD, KILN_PER_SHAPE, KILN_PER_RUN } kiln_tier;

typedef struct kiln_origin {
  const kiln_node *node;
  struct kiln_origin *next;
} kiln_origin;

/* What distinguishes two values of one primitive. Unused bytes are zero, so that it can be hashed. */
typedef union {
  int index; /* INPUT, RESULT */
  struct {
    const void *data;          /* perhaps unaligned */
    const kiln_weight *weight; /* if it is one of the model's */
  } literal;
  const kiln_layout *ramp;
  const kiln_view *view;
  int axis;    /* CONCAT */
  kiln_op op;  /* MAP */
  int checked; /* TAKE */
  const kiln_window *window;
  struct {
    float scale;
    int zero_masked_rows; /* a row whose scores are all -infinity gives 0 rather than NaN */
  } attention;
  struct {
    kiln_axis_set axes;
    kiln_reduction how;
  } reduce;
  struct {
    kiln_axis_set axes;
    int16_t centered, factor_only;
    double epsilon;
  } norm;
  int descending;   /* SORT */
  int first_symbol; /* READ */
  kiln_control *control;
  const kiln_custom *custom;
} kiln_parameters;

typedef struct kiln_value {
  kiln_primitive primitive;
  kiln_dtype dtype;
  kiln_shape shape;
  int input_count;
  struct kiln_value **inputs;
  kiln_parameters as;

  kiln_tier tier;
  const kiln_size *contents; /* The elements of a small integer or bool tensor, where they are known; or NULL. */
  kiln_dtype storage;        /* The type that it has if it is written to memory: `dtype`, or a 16-bit float. */
  kiln_dtype operand_dtype;  /* MATMUL, CONV, ATTENTION: the type that factors are rounded to. Sums are never 16-bit. */
  const kiln_pin *pin;       /* Matrix work: what fixes `operand_dtype`; NULL while that is open. */
  kiln_origin *origins, *last_origin; /* the source nodes that it came from */

  kiln_graph *graph;
  struct kiln_value *previous, *next;
  struct kiln_value *replacement; /* once a rewrite has replaced it */
  int id;                         /* unique in its graph, and below graph->id_limit */
  int position;                   /* its place in the order, as of the last rewrite or numbering */
  int uses;                       /* by other values and as an output */
  bool removed;
} kiln_value;

typedef KILN_LIST(kiln_value *) kiln_values;

/* Something that sizes must satisfy. `left` and `right` are the two sizes that a message should quote. */
typedef struct {
  kiln_size holds; /* a condition */
  kiln_size left, right;
  bool equality;         /* `holds` is, or is implied by, left == right */
  const char *what;      /* reads as "<what>, but they are <left> and <right>", such as "the inner sizes must match" */
  const kiln_node *node; /* NULL if it is no one node's */
  bool single;           /* there is only one size to quote: "<what>, but it is <left>" */
} kiln_requirement;

struct kiln_graph {
  kiln_arena *arena;
  kiln_size_pool *sizes; /* shared with the bodies of its control flow */
  kiln_value *first, *last;
  kiln_values inputs, outputs;
  int observed; /* The last so many outputs are only watched, and must not sway precision. */
  int id_limit;
  const kiln_pins *pins; /* or NULL; shared with the bodies */

  /* A shape that breaks a requirement is an error. */
  KILN_LIST(kiln_requirement) requirements;
  /* A shape that breaks an assumption may be valid, but needs the model lowered again with `exact` set. */
  KILN_LIST(kiln_requirement) assumptions;
  bool exact;

  kiln_graph *parent;   /* of a body */
  kiln_values captures; /* of a body: the parent's value behind each input after the explicit ones */

  /* The builder's state. */
  const kiln_node *origin; /* given to new values */
  const kiln_pin *pin;     /* given to new matrix work */
  kiln_value *cursor;      /* new values go before it; NULL appends */
  kiln_table common;       /* finds a value that is already there */
  kiln_table conditions;   /* finds a requirement or assumption that is already there */
};

kiln_graph *kiln_graph_create(kiln_arena *arena, kiln_size_pool *sizes);
void kiln_graph_add_output(kiln_graph *graph, kiln_value *value);

const char *kiln_primitive_name(kiln_primitive primitive);

static inline bool kiln_is_map(const kiln_value *value, kiln_op op) {
  return value->primitive == KILN_MAP && value->as.op == op;
}
static inline bool kiln_is_view(const kiln_value *value) {
  return value->primitive == KILN_VIEW || value->primitive == KILN_RESHAPE;
}
static inline bool kiln_is_host_step(const kiln_value *value) {
  return value->primitive >= KILN_READ && value->primitive <= KILN_LOOP;
}
static inline bool kiln_is_matrix_work(const kiln_value *value) {
  return value->primitive == KILN_MATMUL || value->primitive == KILN_CONV || value->primitive == KILN_ATTENTION;
}
static inline bool kiln_is_quantized_product(const kiln_value *value) {
  return kiln_is_matrix_work(value) && kiln_is_8_bit_factor(value->inputs[0]->dtype) &&
         kiln_dtype_bits(value->dtype) == 32;
}
static inline bool kiln_is_norm_factor(const kiln_value *value) {
  return value->primitive == KILN_NORM && value->as.norm.factor_only;
}
static inline int kiln_rank(const kiln_value *value) { return value->shape.rank; }
/* A negative axis counts from the end. */
static inline kiln_size kiln_dim(const kiln_value *value, int axis) {
  return value->shape.dims[axis < 0 ? axis + value->shape.rank : axis];
}

/* Whether its elements are numbers of `dtype` even inside an expression, where arithmetic is not rounded. */
static inline bool kiln_is_exactly(const kiln_value *value, kiln_dtype dtype) {
  return value->dtype == dtype && (value->tier == KILN_AT_BUILD || value->primitive == KILN_INPUT ||
                                   value->primitive == KILN_RESULT || kiln_is_map(value, KILN_OP_CAST));
}

/* The value beneath any views. */
kiln_value *kiln_view_root(const kiln_value *value);
/* The layout of a VIEW or RESHAPE, given that of its input. Only a RESHAPE can fail. */
bool kiln_layout_through(const kiln_value *view, const kiln_layout *input, kiln_layout *out);
/* The layout that the input must have for the view to have `layout`. Fails unless the view shows each element once. */
bool kiln_layout_before(const kiln_value *view, const kiln_layout *layout, kiln_layout *out);

/* Whether every element is provably the same constant, and which. */
bool kiln_is_uniform(const kiln_value *value, kiln_scalar *out_scalar);

/* Sets used[n] for every symbol n in the value's shape and parameters. */
void kiln_value_mark_symbols(const kiln_value *value, bool *used);

/* Whether the graph is right for these symbols: each is within its bounds, and every assumption holds. Scheduling adds
 * assumptions of its own. */
bool kiln_assumptions_hold(const kiln_graph *graph, const int64_t *symbols, const int64_t *sizes);

/* Takes a value out of the graph's order. Its use counts are the caller's business. */
void kiln_graph_unlink(kiln_value *value);
/* Removes values that nothing needs. Host steps stay, since they set symbols. */
void kiln_graph_prune(kiln_graph *graph);
/* Raises KILN_INTERNAL_ERROR if the order, the use counts or the shapes are inconsistent. */
void kiln_graph_verify(const kiln_graph *graph);
