/* Operands that decide shapes. When one is not known yet, this finds the model inputs behind it, gives them a greater
 * role, and abandons the attempt; the next attempt then knows more. */
#include "graph/emit.h"
#include "graph/reference.h"
#include "ops/scope.h"

enum { MOST_SHAPE_INPUT_ELEMENTS = 2 * KILN_MAX_RANK };

/* What a value is computed from. */
typedef struct {
  kiln_attempt *attempt;
  kiln_arena *arena;
  kiln_table seen;
  KILN_LIST(const kiln_value *) values;
  bool *inputs, *symbols;
  bool opaque;    /* Something on the way cannot carry `contents`. */
  bool iterative; /* A value that a loop carries takes part. */
} ancestry;

static ancestry ancestry_create(const kiln_site *site) {
  kiln_attempt *attempt = site->scope->attempt;
  kiln_arena *arena = site->graph->arena;
  return (ancestry){attempt, arena, .seen.arena = arena,
                    .inputs = KILN_NEW(arena, bool, attempt->model->graph.inputs.count),
                    .symbols = KILN_NEW(arena, bool, kiln_symbol_count(site->graph->sizes))};
}

static void enqueue(ancestry *a, const kiln_value *value) {
  void **slot = kiln_table_slot(&a->seen, &value, sizeof(void *));
  if (!*slot) KILN_PUSH(a->arena, a->values, value);
  *slot = a;
}

static void visit_input(ancestry *a, const kiln_value *value) {
  const kiln_graph *graph = value->graph;
  int capture = value->as.index - (graph->inputs.count - graph->captures.count);
  if (!graph->parent) a->inputs[value->as.index] = true;
  else if (capture >= 0) enqueue(a, graph->captures.at[capture]);
  else a->iterative = a->opaque = true;
}

static void trace(ancestry *a, const kiln_value *start) {
  int next = a->values.count;
  for (enqueue(a, start); next < a->values.count; next++) {
    const kiln_value *value = a->values.at[next];
    if (value->tier == KILN_AT_BUILD) continue;
    kiln_value_mark_symbols(value, a->symbols);
    if (value->primitive == KILN_INPUT) visit_input(a, value);
    a->opaque |= value->primitive > KILN_TAKE || kiln_is_float(value->dtype);
    for (int i = 0; i < value->input_count; i++) enqueue(a, value->inputs[i]);
  }
}

/* The host step that sets a LATE symbol is the last one that began at or before it. */
static const kiln_value *find_setter(const kiln_graph *graph, int symbol) {
  for (; graph; graph = graph->parent)
    for (const kiln_value *value = graph->last; value; value = value->previous)
      if (kiln_is_host_step(value) &&
          (value->primitive == KILN_READ ? value->as.first_symbol : value->as.control->first_symbol) <= symbol)
        return value;
  return NULL;
}

static _Noreturn void abandon(kiln_attempt *attempt) {
  attempt->abandoned = true;
  kiln_raise(KILN_INTERNAL_ERROR, "lowering must start again");
}

static _Noreturn void decline_changing(kiln_attempt *attempt) {
  attempt->needs_trips = true;
  KILN_DECLINE("an axis or a rank changes in the course of a run; make the operand that gives it a constant");
}

static bool may_pin_value(const kiln_value *input) {
  if (!kiln_shape_is_constant(&input->shape)) return kiln_rank(input) <= 1;
  return kiln_shape_count(&input->shape).constant <= KILN_MAX_FOLDED;
}

static _Noreturn void pin(kiln_site *site, ancestry *a) {
  kiln_attempt *attempt = a->attempt;
  kiln_input_role *roles = attempt->lowering->roles;
  bool grew = false;
  for (int n = kiln_symbol_count(site->graph->sizes) - 1; n >= 0; n--) {
    if (!a->symbols[n]) continue;
    const kiln_symbol *symbol = kiln_symbol_at(site->graph->sizes, n);
    const kiln_value *setter = symbol->kind == KILN_SYMBOL_LATE ? find_setter(site->graph, n) : NULL;
    if (setter) trace(a, setter);
    if (symbol->kind == KILN_SYMBOL_ELEMENT) a->inputs[symbol->input] = true;
    if (symbol->kind == KILN_SYMBOL_AXIS) grew = roles[symbol->input].pins_shape = true;
  }
  if (a->iterative) decline_changing(attempt);
  for (int i = 0; i < attempt->model->graph.inputs.count; i++) {
    if (!a->inputs[i]) continue;
    if (!may_pin_value(attempt->inputs[i]))
      KILN_DECLINE("an axis or a rank depends on the data in input '%s'; make the operand that gives it a constant",
                   attempt->model->graph.inputs.at[i].name);
    grew = roles[i].pins_shape = roles[i].pins_value = true;
  }
  if (!grew) decline_changing(attempt);
  abandon(attempt);
}

int64_t kiln_need_constant(kiln_site *site, kiln_size size) {
  if (kiln_size_is_constant(size)) return size.constant;
  ancestry a = ancestry_create(site);
  kiln_size_mark_symbols(size, a.symbols);
  pin(site, &a);
}

/* Returns how many elements there are. */
static int need_elements(kiln_site *site, kiln_value *value, kiln_dtype dtype, void **out_data) {
  kiln_arena *arena = site->graph->arena;
  if (value->tier != KILN_AT_BUILD) {
    ancestry a = ancestry_create(site);
    trace(&a, value);
    pin(site, &a);
  }
  int64_t count = kiln_shape_count(&value->shape).constant;
  if (count > 1 << 24) KILN_DECLINE("an operand that decides shapes has %" PRId64 " elements; use fewer", count);
  kiln_arena *scratch = kiln_arena_create(arena);
  kiln_array found = kiln_constant_evaluate(scratch, value);
  *out_data = kiln_allocate(arena, (size_t)count, kiln_dtype_bytes(dtype));
  kiln_array dense = kiln_array_dense(dtype, found.rank, found.dims, *out_data);
  kiln_array_copy(&dense, &found);
  kiln_arena_destroy(scratch);
  return (int)count;
}

static void check_integer(const kiln_value *value) {
  if (kiln_is_float(value->dtype))
    KILN_REJECT("an operand that gives sizes or axes has type %s; cast it to int64", kiln_dtype_name(value->dtype));
}

kiln_int_list kiln_need_ints(kiln_site *site, kiln_value *value) {
  check_integer(value);
  void *data;
  int count = need_elements(site, value, KILN_INT64, &data);
  return (kiln_int_list){data, count, count};
}

kiln_float_list kiln_need_floats(kiln_site *site, kiln_value *value) {
  void *data;
  int count = need_elements(site, value, KILN_FLOAT64, &data);
  return (kiln_float_list){data, count, count};
}

/* Its length must be declared or pinned. One that only the model's nodes imply is unknown when lowering starts over. */
static bool may_give_sizes(const kiln_attempt *attempt, int index) {
  const kiln_value *input = attempt->inputs[index];
  const kiln_port *port = &attempt->model->graph.inputs.at[index];
  if (!attempt->lowering->roles[index].pins_shape && port->rank && port->dims[0] < 0) return false;
  return (input->dtype == KILN_INT64 || input->dtype == KILN_INT32) && kiln_rank(input) <= 1 &&
         kiln_shape_is_constant(&input->shape) && kiln_shape_count(&input->shape).constant <= MOST_SHAPE_INPUT_ELEMENTS;
}

/* Returns only if that would not help. */
static void try_shape_inputs(kiln_site *site, const kiln_value *value) {
  ancestry a = ancestry_create(site);
  trace(&a, value);
  int count = a.attempt->model->graph.inputs.count;
  bool any = false;
  for (int i = 0; i < count; i++) {
    if (a.inputs[i] && !may_give_sizes(a.attempt, i)) return;
    any |= a.inputs[i];
  }
  if (a.opaque || !any) return;
  for (int i = 0; i < count; i++) {
    if (!a.inputs[i]) continue;
    const kiln_port *port = &a.attempt->model->graph.inputs.at[i];
    kiln_input_role *role = &a.attempt->lowering->roles[i];
    role->gives_sizes = true;
    /* A dynamic length that the model's nodes have fixed is not known yet when the next attempt makes its symbols. */
    role->pins_shape |= port->rank == 1 && port->dims[0] < 0;
  }
  abandon(a.attempt);
}

kiln_size_list kiln_need_sizes(kiln_site *site, kiln_value *value) {
  check_integer(value);
  for (int i = 0; i < kiln_rank(value); i++) kiln_need_constant(site, kiln_dim(value, i));
  if (!value->contents && value->tier == KILN_PER_RUN) try_shape_inputs(site, value);
  bool logical = value->dtype == KILN_BOOL;
  const kiln_size *sizes =
      value->contents ? value->contents : kiln_read(value, logical ? 0 : INT64_MIN, logical ? 1 : INT64_MAX);
  int count = (int)kiln_shape_count(&value->shape).constant;
  return (kiln_size_list){kiln_duplicate(site->graph->arena, sizes, (size_t)count * sizeof *sizes), count, count};
}

static kiln_value *operand(const kiln_site *site, int input) {
  return input >= 0 && input < site->input_count ? site->inputs[input] : NULL;
}

static const kiln_attribute *integer_attribute(const kiln_site *site, const char *name) {
  return name ? kiln_attribute_find(site, name, KILN_ATTRIBUTE_INTS) : NULL;
}

bool kiln_operand_sizes(kiln_site *site, const char *attribute, int input, kiln_size_list *out_sizes) {
  const kiln_attribute *given = integer_attribute(site, attribute);
  *out_sizes = (kiln_size_list){0};
  if (operand(site, input)) *out_sizes = kiln_need_sizes(site, operand(site, input));
  else if (given)
    KILN_EACH(number, given->ints) KILN_PUSH(site->graph->arena, *out_sizes, kiln_size_of(*number));
  return given || operand(site, input);
}

bool kiln_operand_ints(kiln_site *site, const char *attribute, int input, kiln_int_list *out_ints) {
  const kiln_attribute *given = integer_attribute(site, attribute);
  *out_ints = (kiln_int_list){0};
  if (operand(site, input)) *out_ints = kiln_need_ints(site, operand(site, input));
  else if (given)
    KILN_EACH(number, given->ints) KILN_PUSH(site->graph->arena, *out_ints, *number);
  return given || operand(site, input);
}
