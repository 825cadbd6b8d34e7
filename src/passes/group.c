#include "passes/group.h"

#include "passes/blocks.h"

#include <string.h>

#include "graph/custom.h"

const kiln_shape *kiln_group_domain(const kiln_group *group) {
  return group->plain ? &group->accesses.at[group->accesses.count - 1].shape : &group->epilogue.domain;
}

typedef void (*size_visitor)(kiln_size *size, void *user);

static void visit_shape(kiln_shape *shape, size_visitor visit, void *user) {
  for (int i = 0; i < shape->rank; i++) visit(&shape->dims[i], user);
}

static void visit_layout(kiln_layout *layout, int rank, size_visitor visit, void *user) {
  visit(&layout->offset, user);
  for (int i = 0; i < rank; i++) visit(&layout->strides[i], user);
}

/* Copies the group, and lets `visit` change each size in the copy. */
static kiln_group *map_sizes(kiln_arena *arena, const kiln_group *group, size_visitor visit, void *user) {
  kiln_group *copy = kiln_duplicate(arena, group, sizeof *group);
  copy->accesses.at = kiln_duplicate(arena, group->accesses.at, (size_t)group->accesses.count * sizeof(kiln_access));
  copy->accesses.capacity = copy->accesses.count;
  KILN_EACH(access, copy->accesses) {
    visit_shape(&access->shape, visit, user);
    visit_layout(&access->layout, access->shape.rank, visit, user);
  }
  for (int i = 0; i < KILN_MAX_SPATIAL; i++) visit(&copy->window.pad[i], user);
  kiln_expression *expressions[] = {&copy->prologue, &copy->epilogue};
  for (int i = 0; i < 2; i++) {
    kiln_expression *e = expressions[i];
    visit_shape(&e->domain, visit, user);
    if (e->code.count) e->code.at = kiln_duplicate(arena, e->code.at, (size_t)e->code.count * sizeof *e->code.at);
    e->code.capacity = e->code.count;
    KILN_EACH(instruction, e->code) {
      if (instruction->action != KILN_DO_RAMP) continue;
      kiln_layout *ramp = kiln_duplicate(arena, instruction->ramp, sizeof *ramp);
      visit_layout(ramp, e->domain.rank, visit, user);
      instruction->ramp = ramp;
    }
  }
  return copy;
}

static void fix_size(kiln_size *size, void *table) { *size = kiln_size_of(kiln_size_value(*size, table)); }

static bool reaches_far(const kiln_access *access) {
  double reach = 0;
  for (int i = 0; i < access->shape.rank; i++)
    reach += (double)access->shape.dims[i].constant * __builtin_fabs((double)access->layout.strides[i].constant);
  return reach > KILN_MAX_SMALL_COUNT;
}

kiln_group *kiln_group_specialise(kiln_arena *arena, const kiln_group *group, const int64_t *sizes) {
  kiln_group *copy = map_sizes(arena, group, fix_size, (void *)sizes);
  bool large = kiln_shape_count(kiln_group_domain(copy)).constant > KILN_MAX_SMALL_COUNT ||
               kiln_shape_count(&copy->prologue.domain).constant > KILN_MAX_SMALL_COUNT;
  KILN_EACH(access, copy->accesses) large |= reaches_far(access);
  copy->large &= large;
  return copy;
}

static void mark_size(kiln_size *size, void *used) { kiln_size_mark_symbols(*size, used); }

void kiln_group_mark_symbols(kiln_arena *scratch, const kiln_group *group, bool *used) {
  map_sizes(scratch, group, mark_size, used);
}

uint64_t kiln_group_written(const kiln_group *group) {
  uint64_t written = group->plain ? UINT64_C(1) << (group->accesses.count - 1) : 0;
  for (int i = 1; kiln_is_custom(group->anchor) && i <= group->anchor->as.custom->results.count; i++)
    written |= UINT64_C(1) << (group->accesses.count - i);
  KILN_EACH(instruction, group->epilogue.code)
    if (instruction->action == KILN_DO_STORE) written |= UINT64_C(1) << instruction->access;
  return written;
}

typedef struct {
  const int64_t *sizes;
  uint64_t hash;
} hasher;

#define HASH(h, ...) ((h)->hash = kiln_hash((int64_t[]){__VA_ARGS__}, sizeof((int64_t[]){__VA_ARGS__}), (h)->hash))

static void hash_size(kiln_size *size, void *user) {
  hasher *h = user;
  HASH(h, kiln_size_value(*size, h->sizes), kiln_size_is_constant(*size));
}

uint64_t kiln_group_hash(kiln_arena *scratch, const kiln_group *group, const int64_t *sizes, uint64_t seed) {
  hasher h = {sizes, seed};
  /* Of an offset, only the alignment matters. */
  kiln_group *aligned = map_sizes(scratch, group, hash_size, &(hasher){sizes});
  KILN_EACH(access, aligned->accesses) {
    access->layout.offset = kiln_size_of(
        kiln_size_divisible(access->layout.offset, 16) ? 0 : kiln_size_value(access->layout.offset, sizes) % 16);
    HASH(&h, access->dtype, access->shape.rank, access->constant != NULL);
  }
  map_sizes(scratch, aligned, hash_size, &h);
  const kiln_value *anchor = group->anchor;
  if (anchor) HASH(&h, anchor->primitive, anchor->operand_dtype, group->window.groups, group->window.how);
  kiln_blocks blocks;
  if (anchor && anchor->primitive == KILN_MATMUL && kiln_match_blocks(group->accesses.at[1].constant, &blocks))
    HASH(&h, blocks.length, blocks.shifted);
  if (anchor && anchor->primitive >= KILN_REDUCE && anchor->primitive <= KILN_NORM)
    HASH(&h, anchor->as.reduce.axes, anchor->as.reduce.how);
  for (int i = 0; i < KILN_MAX_SPATIAL; i++)
    HASH(&h, group->window.taps[i], group->window.stride[i], group->window.dilation[i], group->window.spread[i]);
  KILN_EACH(instruction, group->prologue.code) HASH(&h, instruction->action, instruction->op, instruction->dtype);
  KILN_EACH(instruction, group->epilogue.code) HASH(&h, instruction->action, instruction->op, instruction->dtype);
  return h.hash;
}

static const char *anchor_name(const kiln_value *anchor) {
  static const char *const reductions[] = {"sum", "product", "maximum", "minimum", "argmax", "argmin"};
  if (kiln_is_custom(anchor)) return anchor->as.custom->plugin->name;
  if (anchor->primitive == KILN_MAP) return kiln_op_name(anchor->as.op);
  return anchor->primitive == KILN_REDUCE ? reductions[anchor->as.reduce.how] : kiln_primitive_name(anchor->primitive);
}

static void name_operations(kiln_text *text, const kiln_expression *expression) {
  enum { LONG_ENOUGH = 60 };
  KILN_EACH(instruction, expression->code) {
    if (instruction->action != KILN_DO_OP && instruction->action != KILN_DO_TAKE) continue;
    if (text->length > LONG_ENOUGH) {
      if (text->data[text->length - 1] != '.') kiln_print(text, "+...");
      return;
    }
    kiln_print(text, "%s%s", text->length ? "+" : "",
               instruction->action == KILN_DO_TAKE ? "take" : kiln_op_name(instruction->op));
  }
}

const char *kiln_group_summary(kiln_arena *arena, const kiln_group *group) {
  kiln_text text = {.arena = arena};
  name_operations(&text, &group->prologue);
  if (group->anchor) kiln_print(&text, "%s%s", text.length ? "+" : "", anchor_name(group->anchor));
  name_operations(&text, &group->epilogue);
  return text.length ? kiln_text_string(&text) : "copy";
}
