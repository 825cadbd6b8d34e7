/* Rewrite rules, their driver, and what rules have in common. */
#pragma once

#include "graph/emit.h"
#include "passes/passes.h"

/* A rule returns a value with the same shape, type and elements, or NULL. It may look at all that `value` is computed
 * from, use counts included, and may make values that it then does not return. A list ends with a zeroed entry. */
typedef struct {
  const char *name;
  kiln_primitive root;
  kiln_value *(*rewrite)(kiln_value *value, const kiln_pass_options *options);
} kiln_rule;

extern const kiln_rule kiln_simplifying_rules[], kiln_idiom_rules[], kiln_attention_rules[], kiln_arranging_rules[],
    kiln_stem_rules[], kiln_rotation_rules[], kiln_norm_rotation_rules[], kiln_sampling_rules[],
    kiln_head_indexing_rules[], kiln_picking_rules[], kiln_upsampling_rules[];

/* Applies the lists, which end with NULL, until no rule fires. Common and dead values go too. */
void kiln_rewrite(kiln_graph *graph, const kiln_pass_options *options, const kiln_rule *const *lists);

/* One walk through the graph that offers each value to `visit`, under the contract of a rule. Returns whether anything
 * was replaced. */
bool kiln_sweep(kiln_graph *graph, kiln_value *(*visit)(kiln_value *value, void *user), void *user);

/* Makes one product or convolution of several that read one tensor, as for queries, keys and values. */
void kiln_merge_siblings(kiln_graph *graph, const kiln_pass_options *options);
/* Whether these are such products, and their columns or filters run along `axis`. */
bool kiln_are_siblings(int count, kiln_value *const *x, int axis);

/* The concatenation of tensors that are computed alike, as one computation; or NULL. */
enum { KILN_MOST_ZIPPED = 128 };
kiln_value *kiln_zip(int count, kiln_value *const *x, int axis);

/* The matrix products and the softmax that an ATTENTION stands for, in float32. */
kiln_value *kiln_spell_out_attention(const kiln_value *attention);

/* ---- Matching */

/* Whether every element is one known number, and which. */
bool kiln_match_number(const kiln_value *x, double *out_number);
bool kiln_is_number(const kiln_value *x, double number);
/* Matches a binary map in which `is_wanted` holds for one operand, in either order. */
bool kiln_match_either(const kiln_value *x, kiln_op op, bool (*is_wanted)(const kiln_value *), kiln_value **out_wanted,
                       kiln_value **out_other);
/* Strips multiplications and divisions by known numbers, also from beneath views, and multiplies `factor` by them. */
kiln_value *kiln_peel_scale(kiln_value *x, double *factor);
/* Strips casts between the float types of 16 bits or more. The first stops at a rounding if the graph's pins demand
 * roundings. */
kiln_value *kiln_peel_casts(kiln_value *x);
kiln_value *kiln_peel_all_casts(kiln_value *x);
/* The pin whose output types keep `x`, or what it is a view of, in float32; or NULL. */
const kiln_pin *kiln_wide_output_pin(const kiln_value *x);
/* `x` without the axes along which it repeats, which keep length 1. */
kiln_value *kiln_peel_broadcast(kiln_value *x);
/* Whether `x` is known at build, apart from how often it repeats. */
bool kiln_is_constant_data(const kiln_value *x);
/* The VIEW or RESHAPE `view`, applied to another tensor of its input's shape. */
kiln_value *kiln_review(const kiln_value *view, kiln_value *x);
/* Whether a VIEW or RESHAPE shows each element of its input once. For a VIEW, `out_order` lists its axes in the order
 * in which they make up the input. */
bool kiln_is_one_to_one(const kiln_value *view, kiln_axes *out_order);
