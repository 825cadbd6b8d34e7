/* Follows a chain over a matrix, a piece at a time. A piece fills the registers, so that one jump to the code of a link
 * serves them all. It is as wide as a panel where the columns allow, and otherwise taller. */
#pragma once

#include "cpu/simd/vector.h"

enum { PIECE_VECTORS = KILN_TILE_ROWS * PANEL_VECTORS };

typedef struct {
  int64_t row, rows, column;
  int64_t lanes; /* in the last vector of a row */
  int vectors;   /* in a row */
} piece;

#define EACH_ROW(p) UNROLLED for (int r = 0; r < PIECE_VECTORS / (p).vectors; r++)
#define EACH_VECTOR(p) UNROLLED for (int v = 0, i = r * (p).vectors; v < (p).vectors; v++, i++)
#define EACH_HELD(p) UNROLLED for (int i = 0; i < PIECE_VECTORS / (p).vectors * (p).vectors; i++)

INLINE char *corner_of(const kiln_place *place, piece p) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  return (char *)(place->address + (uintptr_t)(p.row * place->row_bytes + p.column * place->column_bytes));
}

INLINE bool is_partial(piece p, int v) { return v == p.vectors - 1 && __builtin_expect(p.lanes < LANES, 0); }

INLINE floats load_vector(kiln_link_kind kind, const char *row, piece p, int v) {
  if (kind == KILN_LINK_LOAD_INT8 || kind == KILN_LINK_LOAD_UINT8)
    return (floats)load_bytes(row + (int64_t)v * LANES, is_partial(p, v) ? p.lanes : LANES,
                              kind == KILN_LINK_LOAD_INT8);
  return is_partial(p, v) ? load_first(row + v * sizeof(floats), p.lanes) : load(row + v * sizeof(floats));
}

INLINE floats linked(kiln_link_kind kind, floats x, floats operand) {
  switch (kind) {
  case KILN_LINK_ADD: return x + operand;
  case KILN_LINK_SUB: return x - operand;
  case KILN_LINK_MUL: return x * operand;
  case KILN_LINK_DIV: return x / operand;
  case KILN_LINK_ADD_WORDS: return (floats)((unsigned_words)x + (unsigned_words)operand);
  case KILN_LINK_AT_LEAST: return maximum(x, operand);
  case KILN_LINK_AT_MOST: return minimum(x, operand);
  default: return operand;
  }
}

INLINE void link_operand(floats *held, kiln_link_kind kind, kiln_form form, const kiln_place *place, piece p) {
  const char *at = corner_of(place, p);
  if (form == KILN_FORM_SAME_ROWS) {
    UNROLLED for (int v = 0; v < p.vectors; v++) {
      floats operand = place->column_bytes ? load_vector(kind, at, p, v) : splat_word(at);
      EACH_ROW(p) held[r * p.vectors + v] = linked(kind, held[r * p.vectors + v], operand);
    }
    return;
  }
  int64_t pitch = place->row_bytes | place->column_bytes ? place->row_bytes : p.vectors * (int64_t)sizeof(floats);
  EACH_ROW(p) {
    if (r && r == p.rows) break;
    EACH_VECTOR(p)
    held[i] = linked(kind, held[i], form == KILN_FORM_BY_ROW ? splat_word(at) : load_vector(kind, at, p, v));
    at += pitch;
  }
}

INLINE void gather_piece(floats *held, const kiln_place *place, piece p) {
  EACH_ROW(p) {
    if (r && r == p.rows) break;
    const char *row = corner_of(place, (piece){.column = p.column + place->row_offsets[p.row + r]});
    EACH_VECTOR(p) held[i] = load_vector(KILN_LINK_LOAD, row, p, v);
  }
}

INLINE void link_number(floats *held, kiln_link_kind kind, const kiln_place *place, piece p) {
  floats number = splat_word(corner_of(place, (piece){0}));
  EACH_HELD(p) held[i] = linked(kind, held[i], number);
}

INLINE void store_piece(const floats *held, kiln_link_kind kind, const kiln_place *place, piece p) {
  char *at = corner_of(place, p);
  int64_t pitch = place->row_bytes;
  EACH_ROW(p) {
    if (r && r == p.rows) break;
    EACH_VECTOR(p) {
      if (kind == KILN_LINK_STORE_BYTES)
        store_bytes(at + (int64_t)v * LANES, (words)held[i], is_partial(p, v) ? p.lanes : LANES);
      else if (is_partial(p, v)) store_first(at + v * sizeof(floats), held[i], p.lanes);
      else store(at + v * sizeof(floats), held[i]);
    }
    at += pitch;
  }
}

INLINE void prefetch_below(const kiln_place *place, piece p) {
  p.row += 2 * p.rows;
  const char *at = corner_of(place, p);
  for (int64_t r = 0; r < p.rows; r++, at += place->row_bytes) {
    UNROLLED for (int v = 0; v < p.vectors; v += (LINE_BYTES + sizeof(floats) - 1) / sizeof(floats))
        __builtin_prefetch(at + v * LANES * place->column_bytes, 0, 2);
  }
}

static void call_function(const kiln_chain *chain, const kiln_link *link, int64_t count) {
  kiln_block block = {1, count, corner_of(&chain->places[link->place], (piece){0})};
  for (int k = 0; k < 3; k++)
    block.in[k] = (kiln_block_operand){corner_of(&chain->places[link->as.call.arguments[k]], (piece){0}), 0,
                                       link->as.call.column_masks[k]};
  link->as.call.function(&block);
}

#define LINK_WITH_FORMS(kind)                                                                  \
  case (kind) + KILN_FORM_MATRIX: link_operand(held, kind, KILN_FORM_MATRIX, place, p); break; \
  case (kind) + KILN_FORM_BY_ROW: link_operand(held, kind, KILN_FORM_BY_ROW, place, p); break; \
  case (kind) + KILN_FORM_SAME_ROWS: link_operand(held, kind, KILN_FORM_SAME_ROWS, place, p); break

/* Rows beyond `p.rows` start as zeros, and are computed on but never loaded or stored. */
INLINE void follow_piece(const kiln_chain *chain, piece p) {
  floats held[PIECE_VECTORS];
  EACH_HELD(p) held[i] = splat(0);
  for (const kiln_link *link = chain->links; link < chain->end; link++) {
    const kiln_place *place = &chain->places[link->place];
    switch ((int)link->kind) {
      LINK_WITH_FORMS(KILN_LINK_LOAD);
      LINK_WITH_FORMS(KILN_LINK_ADD);
      LINK_WITH_FORMS(KILN_LINK_SUB);
      LINK_WITH_FORMS(KILN_LINK_MUL);
      LINK_WITH_FORMS(KILN_LINK_DIV);
      LINK_WITH_FORMS(KILN_LINK_ADD_WORDS);
    case KILN_LINK_AT_LEAST: link_number(held, KILN_LINK_AT_LEAST, place, p); break;
    case KILN_LINK_AT_MOST: link_number(held, KILN_LINK_AT_MOST, place, p); break;
    case KILN_LINK_PREFETCH: prefetch_below(place, p); break;
    case KILN_LINK_GATHER: gather_piece(held, place, p); break;
    case KILN_LINK_LOAD_INT8: link_operand(held, KILN_LINK_LOAD_INT8, KILN_FORM_MATRIX, place, p); break;
    case KILN_LINK_LOAD_UINT8: link_operand(held, KILN_LINK_LOAD_UINT8, KILN_FORM_MATRIX, place, p); break;
    case KILN_LINK_STORE: store_piece(held, KILN_LINK_STORE, place, p); break;
    case KILN_LINK_STORE_BYTES: store_piece(held, KILN_LINK_STORE_BYTES, place, p); break;
    case KILN_LINK_TO_FLOAT: EACH_HELD(p) held[i] = __builtin_convertvector((words)held[i], floats); break;
    case KILN_LINK_QUANTIZE: {
      floats lowest = splat(link->as.quantize.lowest), highest = splat(link->as.quantize.highest);
      words zero_point = (words)splat_word(&link->as.quantize.zero_point);
      EACH_HELD(p) held[i] = (floats)quantized(held[i], lowest, highest, zero_point);
      break;
    }
    case KILN_LINK_KEEP: {
      floats *kept = (floats *)corner_of(place, (piece){0});
      EACH_HELD(p) store(kept + i, held[i]);
      break;
    }
    case KILN_LINK_CALL: {
      call_function(chain, link, p.rows * p.vectors * LANES);
      EACH_HELD(p) held[i] = splat(0);
      link_operand(held, KILN_LINK_LOAD, KILN_FORM_MATRIX, place, p);
      break;
    }
    default: __builtin_unreachable();
    }
  }
}

/* The columns are a whole number of pieces, or fewer than one. */
INLINE void follow_pieces(const kiln_chain *chain, int64_t row, int64_t rows, int64_t column, int64_t columns,
                          int vectors) {
  int64_t width = (int64_t)vectors * LANES, height = PIECE_VECTORS / vectors;
  for (int64_t end_row = row + rows; row < end_row; row += height)
    for (int64_t done = 0; done < columns; done += width)
      follow_piece(chain, (piece){row, KILN_MIN(height, end_row - row), column + done,
                                  KILN_MIN(columns, width) - width + LANES, vectors});
}

#define DEFINE_FOLLOW(name, vectors)                                                                             \
  static __attribute__((noinline)) void name(const kiln_chain *chain, int64_t row, int64_t rows, int64_t column, \
                                             int64_t columns) {                                                  \
    follow_pieces(chain, row, rows, column, columns, vectors);                                                   \
  }
DEFINE_FOLLOW(follow_1, 1)
DEFINE_FOLLOW(follow_2, 2)
#if PANEL_VECTORS == 4
DEFINE_FOLLOW(follow_3, 3)
DEFINE_FOLLOW(follow_4, 4)
static __typeof__(follow_1) *const followers[] = {NULL, follow_1, follow_2, follow_3, follow_4};
#else
static __typeof__(follow_1) *const followers[] = {NULL, follow_1, follow_2};
#endif

static void follow(const kiln_chain *chain, int64_t row, int64_t rows, int64_t column, int64_t columns) {
  int64_t rest = columns % (int64_t)(PANEL_VECTORS * LANES);
  if (columns > rest) followers[PANEL_VECTORS](chain, row, rows, column, columns - rest);
  if (rest) followers[kiln_ceil_div(rest, LANES)](chain, row, rows, column + columns - rest, rest);
}
