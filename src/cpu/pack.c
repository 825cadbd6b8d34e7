/* Puts the factors of a product in the forms that its multiplier reads. */
#include <string.h>

#include "cpu/product.h"

kiln_cpu_format kiln_cpu_format_of(const kiln_isa *isa, kiln_dtype given) {
  if (!kiln_is_byte(given)) return (kiln_cpu_format){isa, &isa->floats, given};
  return (kiln_cpu_format){isa, &isa->bytes, given, kiln_is_byte(isa->bytes.first) && isa->bytes.first != given};
}

/* ---- The first factor */

enum { GATHERED_BYTES = 1024 };

/* For bytes that are not adjacent in a row. */
static void stage_gathered(const kiln_cpu_format *format, char *to, kiln_matrix from, int64_t rows, int64_t columns) {
  kiln_dtype staged = format->multiplier->first;
  char gathered[GATHERED_BYTES];
  int64_t width = KILN_MIN(columns, GATHERED_BYTES), height = GATHERED_BYTES / width;
  for (int64_t row = 0; row < rows; row += height)
    for (int64_t column = 0; column < columns; column += width) {
      int64_t tall = KILN_MIN(height, rows - row), wide = KILN_MIN(width, columns - column);
      for (int64_t c = 0; c < wide; c++) {
        const char *in = (const char *)from.data + row * from.row_step + (column + c) * from.column_step;
        _Pragma("GCC unroll 4") for (int64_t r = 0; r < tall; r++) gathered[r * wide + c] = in[r * from.row_step];
      }
      format->isa->convert_bytes(to + (row * columns + column) * (int64_t)kiln_dtype_bytes(staged), staged, gathered,
                                 format->given, tall * wide);
    }
}

void kiln_cpu_stage(const kiln_cpu_format *format, void *to, kiln_matrix from, int64_t rows, int64_t columns) {
  kiln_dtype staged = format->multiplier->first;
  if (!rows || !columns) return;
  if (staged == KILN_FLOAT32) {
    format->isa->copy((kiln_matrix){to, columns, 1}, from, rows, columns);
  } else if (from.column_step != 1) {
    stage_gathered(format, to, from, rows, columns);
  } else {
    if (from.row_step == columns) columns *= rows, rows = 1;
    for (int64_t row = 0, pitch = columns * (int64_t)kiln_dtype_bytes(staged); row < rows; row++)
      format->isa->convert_bytes((char *)to + row * pitch, staged, (const char *)from.data + row * from.row_step,
                                 format->given, columns);
  }
}

void kiln_cpu_stage_zeros(const kiln_cpu_format *format, void *to, int64_t count) {
  memset(to, format->flipped ? 0x80 : 0, (size_t)count * kiln_dtype_bytes(format->multiplier->first));
}

/* ---- The second */

/* A piece that is packed at once reads whole cache lines, whichever way the matrix lies. */
enum { PACK_COLUMNS = 256, PACK_DEPTH = 64 };

/* Element k of a column goes to byte k % `cell` of its cell. */
static inline __attribute__((always_inline)) void
pack_bytes(char *panel, int64_t width, int64_t first, kiln_matrix from, int64_t depth, int64_t columns, int64_t cell) {
  for (int64_t k = 0; k < depth;) {
    char *to = panel + (first + k) / cell * width * cell + (first + k) % cell;
    const char *in = (const char *)from.data + k * from.row_step;
    if ((first + k) % cell || k + cell > depth) {
      for (int64_t c = 0; c < columns; c++) to[c * cell] = in[c * from.column_step];
      k++;
      continue;
    }
    if (from.row_step == 1)
      for (int64_t c = 0; c < columns; c++) memcpy(to + c * cell, in + c * from.column_step, (size_t)cell);
    else
      for (int64_t c = 0; c < columns; c++, in += from.column_step) {
        _Pragma("GCC unroll 4") for (int64_t i = 0; i < cell; i++) to[c * cell + i] = in[i * from.row_step];
      }
    k += cell;
  }
}

/* Packs `depth` rows into panels, from their element `first` on. Panels of bytes have been cleared. */
static void pack_rows(const kiln_cpu_format *format, char *panels, int64_t column_bytes, int64_t first,
                      kiln_matrix from, kiln_dtype dtype, int64_t depth, int64_t columns) {
  const kiln_isa *isa = format->isa;
  const char *data = from.data;
  int64_t bytes = (int64_t)kiln_dtype_bytes(dtype), cell = format->multiplier->step_elements;
  for (int64_t row = 0; row < depth; row += PACK_DEPTH)
    for (int64_t column = 0; column < columns; column += isa->panel_columns) {
      int64_t rows = KILN_MIN(PACK_DEPTH, depth - row), used = KILN_MIN(isa->panel_columns, columns - column);
      int64_t width = kiln_round_up(used, isa->lanes);
      char *panel = panels + column * column_bytes;
      from.data = (char *)data + (row * from.row_step + column * from.column_step) * bytes;
      if (cell == 4) pack_bytes(panel, width, first + row, from, rows, used, 4);
      if (cell == 2) pack_bytes(panel, width, first + row, from, rows, used, 2);
      if (cell > 1) continue;
      float *to = (float *)panel + (first + row) * width;
      if (used < width) memset(to, 0, (size_t)(rows * width) * sizeof *to);
      kiln_cpu_transfer(isa, (kiln_matrix){to, width, 1}, KILN_FLOAT32, from, dtype, rows, used);
    }
}

void kiln_cpu_pack_matrix(const kiln_isa *isa, float *to, kiln_matrix from, int64_t depth, int64_t columns) {
  kiln_cpu_format format = kiln_cpu_format_of(isa, KILN_FLOAT32);
  pack_rows(&format, (char *)to, depth * (int64_t)sizeof *to, 0, from, KILN_FLOAT32, depth, columns);
}

/* The last row of a panel becomes minus what a row of staged zeros gives with the others. */
static void make_up_for_flip(const kiln_cpu_format *format, char *panel, int64_t steps, int64_t width) {
  char zeros[PACK_DEPTH * sizeof(float)];
  kiln_cpu_stage_zeros(format, zeros, sizeof zeros);
  float *sums = (float *)panel + steps * width;
  kiln_panel_product product = {1, width, 1, .table = (const void *[]){zeros}, .addend = sums, .out = sums};
  for (int64_t step = 0; step < steps; step += PACK_DEPTH) {
    product.depth = KILN_MIN(PACK_DEPTH, steps - step);
    product.panel = product.next_panel = (const char *)((float *)panel + step * width);
    format->multiplier->multiply(&product);
  }
  for (int64_t i = 0; i < width; i++) ((uint32_t *)sums)[i] = -((uint32_t *)sums)[i];
}

typedef struct {
  const kiln_cpu_format *format;
  char *to;
  const kiln_array *from;
  int64_t segments, parts, pieces_across; /* A segment has `parts` runs along the last axis of the depth. */
} stack_packing;

static void pack_piece(void *argument, int64_t index, int thread) {
  (void)thread;
  const stack_packing *packing = argument;
  const kiln_cpu_format *format = packing->format;
  const kiln_array *from = packing->from;
  int last = from->rank - 1;
  int64_t matrix = index / packing->pieces_across, column = index % packing->pieces_across * PACK_COLUMNS;
  int64_t depth = from->dims[last - 1], runs = packing->segments * packing->parts;
  int64_t columns = KILN_MIN(PACK_COLUMNS, from->dims[last] - column),
          width = kiln_round_up(columns, format->isa->lanes);
  int64_t steps = kiln_cpu_steps(format, packing->parts * depth), cell = format->multiplier->step_elements;
  int64_t column_bytes = kiln_cpu_column_bytes(format, packing->segments, packing->parts * depth);
  char *panels = packing->to + (matrix * kiln_round_up(from->dims[last], format->isa->lanes) + column) * column_bytes;
  if (cell > 1) memset(panels, 0, (size_t)(width * column_bytes));
  for (int64_t run = 0; run < runs; run++) {
    int64_t offset = kiln_cpu_offset(from, last - 1, matrix * runs + run) + column * from->strides[last];
    kiln_matrix rows = {(char *)from->data + offset * (int64_t)kiln_dtype_bytes(from->dtype), from->strides[last - 1],
                        from->strides[last]};
    pack_rows(format, panels, column_bytes, run / packing->parts * steps * cell + run % packing->parts * depth, rows,
              from->dtype, depth, columns);
  }
  for (int64_t at = 0, each = format->isa->panel_columns; format->flipped && at < width; at += each)
    make_up_for_flip(format, panels + at * column_bytes, packing->segments * steps, KILN_MIN(each, width - at));
}

void kiln_cpu_pack_stack(const kiln_device *device, const kiln_cpu_format *format, void *to, const kiln_array *from,
                         int stack_axes, int segment_axes) {
  int inner = from->rank - 1 - segment_axes;
  stack_packing packing = {format,
                           to,
                           from,
                           kiln_cpu_extent(from, stack_axes, inner),
                           kiln_cpu_extent(from, inner, from->rank - 2),
                           kiln_ceil_div(from->dims[from->rank - 1], PACK_COLUMNS)};
  kiln_threads_run(device->threads, kiln_cpu_extent(from, 0, stack_axes) * packing.pieces_across, pack_piece, &packing);
}
