/* Gathers the loops into the kiln_isa that is named ISA. */
#pragma once

#include "cpu/simd/blocks.h"
#include "cpu/simd/chain.h"
#include "cpu/simd/copy.h"
#include "cpu/simd/multiply.h"
#include "cpu/simd/nibbles.h"
#include "cpu/simd/rows.h"
#include "cpu/simd/slide.h"
#include "cpu/simd/winograd.h"

#define LOOPS                                                                                                         \
  .lanes = LANES, .panel_columns = PANEL_VECTORS * LANES, .float_ops = float_ops, .word_ops = word_ops,               \
  .word_to_float = word_to_float, .word_to_int8 = word_to_int8, .word_to_uint8 = word_to_uint8,                       \
  .quantize_to_int8 = quantize_to_int8, .quantize_to_uint8 = quantize_to_uint8, .widen = widen_matrix,                \
  .narrow = narrow_matrix, .copy = copy_matrix, .gather_rows = gather_rows, .gather_grid = gather_grid,               \
  .multiply_row = multiply_row, .follow = follow, .floats = {multiply_floats, KILN_FLOAT32, 1, sizeof(float)},        \
  .convert_bytes = convert_bytes, .expand_nibbles = expand_nibbles, .multiply_nibbles = multiply_nibbles,             \
  .slide = slide_window, .winograd_input = winograd_input, .winograd_filters = winograd_filters,                      \
  .winograd_output = winograd_output, .reduce_rows = reduce_rows, .softmax_rows = softmax_rows,                       \
  .norm_rows = norm_rows, .reduce_columns = reduce_columns, .softmax_columns = softmax_columns,                       \
  .norm_columns = norm_columns, .rank_columns = rank_columns, .add_moments = add_moments, .standardise = standardise, \
  .score_rows = score_rows, .exponentiate_rows = exponentiate_rows, .scale_rows = scale_rows

const kiln_isa ISA[] = {
    {.name = ISA_NAME, LOOPS, .bytes = {multiply_pairs, KILN_INT16, 2, 2}},
#ifdef QUADS_NAME
    {.name = QUADS_NAME, LOOPS, .bytes = {multiply_quads, QUADS_FIRST, 4, 4}},
#endif
};
