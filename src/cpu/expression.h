/* Evaluates a group's expressions without a compiler. The domain is cut into blocks of rows and columns that fit in the
 * first-level cache, and each instruction is one call of a vector loop over a block.
 *
 * An expression is compiled to a program once, a program is bound to a sweep for each shape, and any thread may then
 * evaluate any region of the sweep. */
#pragma once

#include "cpu/cpu.h"

/* A block has at most this many elements, in at most this many rows. */
enum { KILN_BLOCK_ELEMENTS = 2048, KILN_BLOCK_ROWS = KILN_BLOCK_ELEMENTS / KILN_MOST_LANES };

/* The access that stands for the anchor's side of an expression: its input in a prologue, its result in an epilogue. */
enum { KILN_ANCHOR_ACCESS = -1 };

/* An instruction that has work to do for each block. Its `operands` are steps, and ANCHOR has become a LOAD. */
typedef struct {
  kiln_instruction instruction;
  kiln_dtype operand_dtypes[3];
  /* The types and sizes of its result as it is held, and of the elements of its access. */
  kiln_dtype held, stored;
  int held_bytes, stored_bytes;
  kiln_block_function function; /* OP: or NULL, for kiln_cpu_apply_slowly */
  const void *immediate;        /* IMMEDIATE: KILN_MOST_LANES copies */
  int slot;                     /* where its result goes */
  int store;                    /* a later step that stores its result unchanged, or 0 */
} kiln_cpu_step;

struct kiln_cpu_program {
  const kiln_isa *isa;
  const kiln_group *group;
  const kiln_expression *expression;
  kiln_cpu_step *steps;
  int step_count, slot_count;
};

const kiln_cpu_program *kiln_cpu_compile(kiln_arena *arena, const kiln_isa *isa, const kiln_group *group,
                                         const kiln_expression *expression);

typedef struct {
  int64_t length;
  int64_t *strides; /* one for each step; 0 for a step that has none */
} kiln_cpu_axis;

/* What a step is to a chain. */
typedef enum {
  KILN_IN_PLACE, /* An immediate, or a load that links take from where it lies. */
  KILN_BEFORE,   /* It is computed for the block first. */
  KILN_GATHERED, /* A TAKE of whole rows, whose offsets are computed first. */
  KILN_LINKED,
  KILN_AFTER /* A store that goes through its slot. */
} kiln_cpu_role;

typedef struct {
  kiln_cpu_role role;
  int slot; /* the step's own, unless the chain needs one to itself */
} kiln_cpu_duty;

/* The domain as a matrix. Axes before `split` number its rows, and the others its columns; there is at least one of
 * each. They are the domain's axes, in the order that was asked for, and joined wherever every access allows it. */
typedef struct {
  const kiln_cpu_program *program;
  const int64_t *sizes;
  kiln_cpu_axis axes[KILN_MAX_RANK + 2];
  int rank, split;
  int64_t rows, columns;
  bool wants_rows;      /* Blocks should have many rows, even if they must be narrow: see sweep.c. */
  size_t scratch_bytes; /* for each thread */
  /* The program as a chain, or no links if it cannot be one at this shape. Its places are one for each step, and then a
   * temporary for each slot of the program. */
  KILN_LIST(kiln_link) links;
  /* A costly last operation, such as SiLU, is left out of the links. It runs in place over all that they stored at
   * `finished_step`, in one long loop. NULL if there is none. */
  kiln_block_function finish;
  int finished_step;
  bool aided;            /* Some steps are computed in blocks, before or after the chain. */
  kiln_cpu_duty *duties; /* by step */
  int slot_count;
} kiln_cpu_sweep;

/* `order` lists axes from the outermost on, and its last `column_axes` make the columns. If that is 0, the columns are
 * the longest run that the accesses allow. */
kiln_cpu_sweep *kiln_cpu_sweep_create(kiln_arena *arena, const kiln_cpu_program *program, const int64_t *sizes,
                                      kiln_axes order, int column_axes);
/* For a sweep whose positions may come in any order: makes these two axes the last. */
void kiln_cpu_sweep_span_axes(kiln_arena *arena, kiln_cpu_sweep *sweep, int down, int across);
/* Sets the sweep's links, and all that goes with them. */
void kiln_cpu_sweep_link(kiln_arena *arena, kiln_cpu_sweep *sweep);

/* Axes 0 to rank - 1, in that order. */
kiln_axes kiln_cpu_axes_in_order(int rank);
/* The axes in `first`, then those in `second`, then the rest, each in the order that they had. */
kiln_axes kiln_cpu_partition_axes(kiln_axes order, kiln_axis_set first, kiln_axis_set second);
/* The domain's axes, from the largest stride to the smallest, in the largest access that the program stores if `action`
 * is STORE, or else in the largest that it reads. */
kiln_axes kiln_cpu_memory_order(const kiln_cpu_program *program, const int64_t *sizes, kiln_action action);

typedef struct {
  int64_t first_row, rows, first_column, columns;
  /* The anchor's side of the region, if there is one, and the distance between its rows. */
  float *anchor;
  int64_t pitch;
} kiln_cpu_region;

void kiln_cpu_evaluate(const kiln_cpu_sweep *sweep, const kiln_cpu_launch *launch, char *scratch,
                       kiln_cpu_region region);
/* The same for `count` positions in the sweep's order, whose anchor's side is dense. */
void kiln_cpu_evaluate_range(const kiln_cpu_sweep *sweep, const kiln_cpu_launch *launch, char *scratch, int64_t first,
                             int64_t count, float *anchor);
/* Whether one chain serves the whole region, whose corner is then its (0, 0). The anchor's place is the caller's to
 * set, and kiln_cpu_finish_chain must follow. */
bool kiln_cpu_chain_at(const kiln_cpu_sweep *sweep, const kiln_cpu_launch *launch, char *scratch,
                       kiln_cpu_region region, kiln_chain *out_chain);
void kiln_cpu_finish_chain(const kiln_cpu_sweep *sweep, const kiln_chain *chain, int64_t rows, int64_t columns);
kiln_ending kiln_cpu_ending_of(const kiln_chain *chain);
bool kiln_cpu_takes_from_nothing(const kiln_cpu_sweep *sweep, const kiln_instruction *take);
size_t kiln_cpu_scratch_bytes(const kiln_cpu_sweep *sweep);

/* ---- Blocks of any type */

/* float32 for floats that fit it, int32 for integers and bool that fit it, and otherwise a type of 64 bits. */
kiln_dtype kiln_cpu_held_as(kiln_dtype dtype);
/* A loop for the operation, or NULL if it is too rare to have one. `from` is the type of its last operand. */
kiln_block_function kiln_cpu_block_function(const kiln_isa *isa, kiln_op op, kiln_dtype to, kiln_dtype from);
void kiln_cpu_apply_slowly(const kiln_cpu_step *step, const kiln_block *block);
/* Copies a matrix, with a cast if the types differ. */
void kiln_cpu_transfer(const kiln_isa *isa, kiln_matrix to, kiln_dtype to_dtype, kiln_matrix from,
                       kiln_dtype from_dtype, int64_t rows, int64_t columns);
