/* A fused group is what one kernel computes: an anchor, or none, with scalar expressions around it. */
#pragma once

#include "graph/graph.h"

/* A strided tensor that a group reads or writes. A kernel is given the address of the element whose coordinates are
 * all 0, so `layout.offset` matters to it only for alignment: on a GPU, buffers are aligned to 16 bytes or more. In
 * host memory nothing is promised beyond the alignment of an element. */
typedef struct {
  int buffer;       /* in the schedule */
  kiln_dtype dtype; /* as stored */
  kiln_shape shape;
  kiln_layout layout;
  const kiln_value *constant; /* If it is known at build: the value, with this shape, for a tactic that packs it. */
} kiln_access;

typedef enum {
  KILN_DO_OP,        /* `op` on `operands` */
  KILN_DO_IMMEDIATE, /* `immediate` */
  KILN_DO_RAMP,      /* ramp->offset + sum(ramp->strides[i] * p[i]) at position p of the domain */
  KILN_DO_LOAD,      /* from `access`, which has the domain's shape */
  KILN_DO_TAKE,      /* KILN_TAKE from `access`, which has `operand_count` indexed axes before the domain's */
  KILN_DO_ANCHOR,    /* the anchor's result; epilogue only */
  KILN_DO_STORE      /* operands[0] to `access`, rounded to its type. It has no result. */
} kiln_action;

/* Floats narrower than float32 are held as float32, and only a CAST or a STORE rounds them. Integers are always
 * wrapped to their `dtype`. */
typedef struct {
  kiln_action action;
  kiln_op op;
  kiln_dtype dtype; /* of the result */
  int operand_count;
  int operands[KILN_MAX_RANK]; /* earlier instructions */
  int access;
  bool checked; /* TAKE */
  kiln_scalar immediate;
  const kiln_layout *ramp;
} kiln_instruction;

/* Evaluated once for each position of the domain, in any order. It never reads what its group writes. */
typedef struct {
  kiln_shape domain;
  KILN_LIST(kiln_instruction) code;
} kiln_expression;

/* No expression is longer, and no group has more accesses. */
enum { KILN_MAX_INSTRUCTIONS = 256, KILN_MAX_ACCESSES = 64 };

/* There are four forms:
 *
 *   map    No anchor. The epilogue does everything.
 *   fused  MATMUL, CONV, POOL, ATTENTION, REDUCE, SOFTMAX or NORM on floats of up to 32 bits, except ARGMAX and
 *          ARGMIN; also quantized products, and POOL for the maximum of 8-bit integers. The
 *          epilogue's domain is the anchor's shape. REDUCE, SOFTMAX and NORM read their input from the last
 *          instruction of the prologue; the others from the first accesses, one for each input of the anchor.
 *   plain  Any other anchor, with no expressions. The accesses are its inputs, then its result.
 *   custom A plugin's, with no expressions. The accesses are its inputs, then its results, all dense and row-major.
 *          The epilogue's domain is empty if they all are.
 *
 * In the fused form, factors that are not constant have stride 1 along the axis named here, unless it has length 1:
 *   MATMUL     the first factor's K. The second factor may have any strides.
 *   CONV, POOL the input's channels, unless there are KILN_FEW_CHANNELS or fewer, as in an image.
 *   ATTENTION  the last axis of q, k and v; constant or not. The bias may have any strides.
 * Constant first factors and inputs obey the same rule. On the CPU those accesses are all float32. On a GPU the factors
 * are stored as the anchor's `operand_dtype`, except that an image with few channels may be any float. On either,
 * 8-bit factors and inputs are stored in their own type.
 * An epilogue may have any strides, though layouts are chosen so that its stores usually run along N or the channels.
 */
typedef struct {
  const kiln_value *anchor; /* Read its primitive and parameters. Take shapes from the accesses and domains. */
  bool plain;
  kiln_window window; /* CONV and POOL: use this copy, which specialising keeps up to date */
  kiln_expression prologue, epilogue;
  KILN_LIST(kiln_access) accesses;
  bool large; /* a position or an offset may not fit in 31 bits */
  kiln_tier tier;
  KILN_LIST(const kiln_node *) sources; /* the model's nodes that it computes, at least in part */
  const char *precision_reason;
} kiln_group;

enum { KILN_FEW_CHANNELS = 4 };
/* Unless a group is `large`, no tensor of it has more elements. The margin lets a tile hang over the end. */
enum { KILN_MAX_SMALL_COUNT = INT32_MAX - (1 << 24) };

/* The shape of what the group computes. A group is not launched when that is empty; other axes may still be 0. */
const kiln_shape *kiln_group_domain(const kiln_group *group);

/* A copy in which every size is the constant that the evaluated table `sizes` gives it. */
kiln_group *kiln_group_specialise(kiln_arena *arena, const kiln_group *group, const int64_t *sizes);

/* Sets used[n] for every symbol n in the group's sizes. */
void kiln_group_mark_symbols(kiln_arena *scratch, const kiln_group *group, bool *used);

/* Bit i is set if the group writes access i. */
uint64_t kiln_group_written(const kiln_group *group);

/* Equal for groups that the same kernels compute equally fast. Engine files and timing caches store it. */
uint64_t kiln_group_hash(kiln_arena *scratch, const kiln_group *group, const int64_t *sizes, uint64_t seed);

/* Such as "conv+add+silu". */
const char *kiln_group_summary(kiln_arena *arena, const kiln_group *group);
