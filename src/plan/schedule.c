/* Puts groups in order, and adds the copies that layouts could not avoid. */
#include "base/stack.h"
#include "graph/custom.h"
#include "graph/emit.h"
#include "plan/scheduler.h"

/* In levels of an expression, each of which takes some 400 bytes of stack. */
enum { MOST_DEPTH = 128, DEPTH_OF_A_GROUP = 8 };

static int push_buffer(kiln_scheduler *s, kiln_buffer_kind kind, const kiln_value *value, kiln_dtype dtype) {
  KILN_PUSH(s->arena, s->schedule->buffers,
            (kiln_buffer){kind, dtype, kiln_shape_count(&value->shape), value, .stage = -1});
  return s->schedule->buffers.count - 1;
}

int kiln_add_buffer(kiln_scheduler *s, const kiln_value *value, kiln_dtype dtype, kiln_axes order) {
  static const kiln_buffer_kind kinds[] = {[KILN_AT_BUILD] = KILN_BUFFER_CONSTANT,
                                           [KILN_PER_SHAPE] = KILN_BUFFER_PER_SHAPE,
                                           [KILN_PER_RUN] = KILN_BUFFER_TEMPORARY};
  int buffer = push_buffer(s, kinds[value->tier], value, dtype);
  s->schedule->buffers.at[buffer].order = order;
  return buffer;
}

static void set_place(kiln_scheduler *s, const kiln_value *value, kiln_place place) {
  s->places[value->id] = kiln_duplicate(s->scratch, &place, sizeof place);
}

static kiln_place whole_buffer(const kiln_scheduler *s, int buffer) {
  return (kiln_place){buffer, kiln_layout_row_major(&s->schedule->buffers.at[buffer].value->shape)};
}

static kiln_stage *current_stage(const kiln_scheduler *s) {
  return &s->schedule->stages.at[s->schedule->stages.count - 1];
}

/* ---- Groups */

static kiln_group *group_create(kiln_scheduler *s, kiln_tier tier) {
  kiln_group *group = KILN_NEW(s->arena, kiln_group, 1);
  group->tier = tier;
  return group;
}

/* A group lists all its sources before the next one begins. */
static bool is_new_to(kiln_scheduler *s, kiln_group *group, const void *item) {
  void **last = kiln_table_slot(&s->listed, (const void *)&item, sizeof item);
  bool is_new = *last != group;
  *last = group;
  return is_new;
}

static void add_sources(kiln_scheduler *s, kiln_group *group, const kiln_value *value) {
  for (const kiln_origin *origin = value->origins; origin; origin = origin->next)
    if (is_new_to(s, group, origin->node)) KILN_PUSH(s->arena, group->sources, origin->node);
}

static void add_inlined_sources(kiln_scheduler *s, kiln_group *group, const kiln_value *value) {
  add_sources(s, group, value);
  for (int i = 0; i < value->input_count; i++) {
    const kiln_value *root = kiln_view_root(value->inputs[i]);
    bool pointwise = root->primitive == KILN_MAP || root->primitive == KILN_TAKE;
    if (!pointwise || root->tier == KILN_AT_BUILD || s->fusion[root->id].leader) continue;
    if (is_new_to(s, group, root)) add_inlined_sources(s, group, root);
  }
}

static bool is_small(const kiln_scheduler *s, kiln_size count) {
  return kiln_assume(s->graph, kiln_size_at_most(count, kiln_size_of(KILN_MAX_SMALL_COUNT)));
}

static void add_step(kiln_scheduler *s, kiln_group *group) {
  kiln_size count = kiln_shape_count(kiln_group_domain(group));
  if (kiln_size_is(count, 0)) return;
  group->large = !is_small(s, count) || !is_small(s, kiln_shape_count(&group->prologue.domain));
  KILN_EACH(access, group->accesses) group->large |= !is_small(s, s->schedule->buffers.at[access->buffer].count);
  group->precision_reason = kiln_explain_precision(s->graph, s->options, group);
  kiln_stage *stage = group->tier == KILN_PER_SHAPE ? &s->schedule->setup : current_stage(s);
  KILN_PUSH(s->arena, stage->steps, (kiln_step){group});
}

/* ---- Copies */

static void copy_to(kiln_scheduler *s, const kiln_value *value, kiln_place to, kiln_dtype storage, kiln_tier tier) {
  kiln_group *group = group_create(s, tier);
  add_sources(s, group, value);
  while (value->primitive == KILN_RESHAPE && kiln_layout_before(value, &to.layout, &to.layout))
    value = value->inputs[0];
  kiln_coder coder = kiln_coder_begin(s, group, &group->epilogue, &value->shape, NULL);
  kiln_code_store(&coder, kiln_code_value(&coder, value), storage, &to);
  add_step(s, group);
}

/* The place that a value has without any work of its own: it is stored, or strides reach it from what is stored. */
static bool find_place(kiln_scheduler *s, const kiln_value *value, kiln_place *out) {
  kiln_stack_check();
  if (s->places[value->id] || !kiln_is_view(value)) {
    *out = kiln_locate(s, value);
    return true;
  }
  return find_place(s, value->inputs[0], out) && kiln_layout_through(value, &out->layout, &out->layout);
}

static void deliver(kiln_scheduler *s, const kiln_value *value, const kiln_place *to, kiln_dtype storage,
                    kiln_tier tier) {
  const kiln_value *root = kiln_view_root(value);
  kiln_place found;
  if (root->tier == tier && root->primitive != KILN_RAMP && find_place(s, value, &found) &&
      found.buffer == to->buffer && kiln_layout_same(&value->shape, &found.layout, &to->layout))
    return;
  copy_to(s, value, *to, storage, tier);
}

static kiln_place copy_as(kiln_scheduler *s, const kiln_value *value, kiln_dtype dtype, kiln_axes order) {
  kiln_place place = {kiln_add_buffer(s, value, dtype, order), kiln_layout_dense(&value->shape, order)};
  if (value->tier != KILN_AT_BUILD) copy_to(s, value, place, dtype, value->tier);
  return place;
}

/* For a RESHAPE that no strides can express. */
static kiln_place materialise_reshape(kiln_scheduler *s, const kiln_value *value) {
  kiln_axes row_major = kiln_row_major_order(kiln_rank(value));
  if (value->tier == KILN_AT_BUILD) return copy_as(s, value, kiln_stored_dtype(s, value), row_major);
  kiln_place to = kiln_place_value(s, value, row_major);
  kiln_layout before;
  if (!kiln_layout_before(value, &to.layout, &before)) return copy_as(s, value, kiln_stored_dtype(s, value), row_major);
  copy_to(s, value, to, value->storage, value->tier);
  return to;
}

static kiln_place locate_as(kiln_scheduler *s, const kiln_value *value, kiln_need need) {
  kiln_place place = kiln_locate(s, value);
  kiln_dtype dtype = s->schedule->buffers.at[place.buffer].dtype;
  if (!need.dtype) need.dtype = dtype;
  if (need.dtype == dtype && kiln_has_unit_stride(&value->shape, &place.layout, need.unit_axis)) return place;
  int key[] = {value->id, need.unit_axis, (int)need.dtype};
  void **slot = kiln_table_slot(&s->copies, key, sizeof key);
  if (!*slot) {
    place = copy_as(s, value, need.dtype,
                    kiln_with_innermost(kiln_natural_order(&value->shape, &place.layout), need.unit_axis));
    *slot = kiln_duplicate(s->scratch, &place, sizeof place);
  }
  return *(kiln_place *)*slot;
}

static kiln_place locate_dense(kiln_scheduler *s, const kiln_value *value, kiln_dtype dtype) {
  kiln_place place = kiln_locate(s, value);
  kiln_layout dense = kiln_layout_row_major(&value->shape);
  if (s->schedule->buffers.at[place.buffer].dtype == dtype && kiln_layout_same(&value->shape, &place.layout, &dense))
    return place;
  return copy_as(s, value, dtype, kiln_row_major_order(kiln_rank(value)));
}

/* ---- Computing values */

static void read_operands(kiln_scheduler *s, kiln_group *group) {
  const kiln_value *anchor = group->anchor;
  if (anchor->primitive == KILN_CONV || anchor->primitive == KILN_POOL) group->window = *anchor->as.window;
  if (!group->plain && kiln_has_prologue(anchor)) {
    kiln_coder coder = kiln_coder_begin(s, group, &group->prologue, &anchor->inputs[0]->shape, NULL);
    KILN_ASSERT(kiln_code_value(&coder, anchor->inputs[0]) == group->prologue.code.count - 1);
    return;
  }
  for (int i = 0; i < anchor->input_count; i++) {
    const kiln_value *input = anchor->inputs[i];
    kiln_place place = locate_as(s, input, kiln_need_of(s, anchor, i));
    int access = kiln_add_access(s, group, &input->shape, &place);
    if (input->tier == KILN_AT_BUILD) group->accesses.at[access].constant = input;
  }
}

static void compute_group(kiln_scheduler *s, const kiln_value *leader) {
  const kiln_values *members = &s->fusion[leader->id].members;
  kiln_group *group = group_create(s, leader->tier);
  KILN_EACH(member, *members) add_inlined_sources(s, group, *member);
  if (s->options->reference || leader->primitive >= KILN_MATMUL) {
    group->anchor = leader;
    group->plain = s->options->reference || !kiln_is_fusable_anchor(leader);
    read_operands(s, group);
  }
  if (group->plain) {
    kiln_place place = kiln_place_value(s, leader, kiln_preferred_order(group));
    kiln_add_access(s, group, &leader->shape, &place);
  } else {
    kiln_coder coder = kiln_coder_begin(s, group, &group->epilogue, &leader->shape, leader);
    KILN_EACH(member, *members) kiln_code_value(&coder, *member);
    kiln_axes preferred = kiln_preferred_order(group);
    KILN_EACH(member, *members) {
      if (!s->fusion[(*member)->id].stored) continue;
      kiln_place place = kiln_place_value(s, *member, preferred);
      kiln_code_store(&coder, kiln_code_value(&coder, *member), (*member)->storage, &place);
    }
  }
  add_step(s, group);
}

static void compute_concat(kiln_scheduler *s, const kiln_value *concat) {
  kiln_axes preferred = kiln_row_major_order(kiln_rank(concat));
  for (int i = concat->input_count - 1; i >= 0; i--) {
    const kiln_value *part = concat->inputs[i];
    kiln_place found;
    if (kiln_view_root(part)->tier == KILN_PER_RUN && find_place(s, part, &found))
      preferred = kiln_natural_order(&part->shape, &found.layout);
  }
  kiln_place whole = kiln_place_value(s, concat, preferred), to = whole;
  for (int i = 0; i < concat->input_count; i++) {
    const kiln_value *part = concat->inputs[i];
    deliver(s, part, &to, concat->storage, concat->tier);
    to.layout.offset = kiln_size_add(
        to.layout.offset, kiln_size_mul(kiln_dim(part, concat->as.axis), whole.layout.strides[concat->as.axis]));
  }
}

static int buffer_for_result(kiln_scheduler *s, const kiln_value *result) {
  if (s->output_buffers[result->id] >= 0) return s->output_buffers[result->id];
  return kiln_add_buffer(s, result, result->dtype, kiln_row_major_order(kiln_rank(result)));
}

static void compute_custom(kiln_scheduler *s, const kiln_value *value) {
  const kiln_custom *custom = value->as.custom;
  kiln_group *group = group_create(s, KILN_PER_RUN);
  group->anchor = value;
  add_sources(s, group, value);
  for (int i = 0; i < custom->input_count; i++) {
    if (!custom->input_dtypes[i]) continue;
    const kiln_value *input = value->inputs[group->accesses.count];
    kiln_place place = locate_dense(s, input, custom->input_dtypes[i]);
    kiln_add_access(s, group, &input->shape, &place);
  }
  kiln_size total = kiln_size_of(0);
  KILN_EACH(result, custom->results) {
    set_place(s, *result, whole_buffer(s, buffer_for_result(s, *result)));
    kiln_add_access(s, group, &(*result)->shape, s->places[(*result)->id]);
    total = kiln_size_add(total, kiln_shape_count(&(*result)->shape));
  }
  group->epilogue.domain = custom->results.count == 1 ? custom->results.at[0]->shape : KILN_SHAPE(total);
  add_step(s, group);
}

/* The value whose computing gives this one. */
static const kiln_value *maker_of(const kiln_scheduler *s, const kiln_value *value) {
  if (value->primitive == KILN_RESULT) value = value->inputs[0];
  return s->fusion[value->id].leader ? s->fusion[value->id].leader : value;
}

static void compute_maker(kiln_scheduler *s, const kiln_value *maker) {
  s->computed[maker->id] = true;
  s->depth += DEPTH_OF_A_GROUP;
  if (s->fusion[maker->id].leader) compute_group(s, maker);
  else if (maker->primitive == KILN_CONCAT) compute_concat(s, maker);
  else if (maker->primitive == KILN_CUSTOM) compute_custom(s, maker);
  s->depth -= DEPTH_OF_A_GROUP;
}

/* Computes each value after its inputs, so that none of them recurses. */
static void compute_from_the_bottom(kiln_scheduler *s, const kiln_value *maker) {
  typedef struct {
    const kiln_value *maker;
    int inputs_done;
  } visit;
  KILN_LIST(visit) path = {0};
  KILN_PUSH(s->scratch, path, (visit){maker});
  while (path.count) {
    visit *last = &path.at[path.count - 1];
    if (last->inputs_done < last->maker->input_count) {
      const kiln_value *input = maker_of(s, last->maker->inputs[last->inputs_done++]);
      if (input->tier != KILN_AT_BUILD && !s->computed[input->id]) KILN_PUSH(s->scratch, path, (visit){input});
    } else {
      if (!s->computed[last->maker->id]) compute_maker(s, last->maker);
      path.count--;
    }
  }
}

/* Values are met in order, but an epilogue may need one from further on, and that any number of others. */
static void compute(kiln_scheduler *s, const kiln_value *value) {
  const kiln_value *maker = maker_of(s, value);
  if (s->computed[maker->id]) return;
  if (s->depth < MOST_DEPTH) compute_maker(s, maker);
  else compute_from_the_bottom(s, maker);
}

kiln_place kiln_locate(kiln_scheduler *s, const kiln_value *value) {
  kiln_stack_check();
  if (value->tier != KILN_AT_BUILD) compute(s, value);
  if (s->places[value->id]) return *s->places[value->id];
  kiln_place place;
  if (kiln_is_view(value)) {
    place = kiln_locate(s, value->inputs[0]);
    if (kiln_layout_through(value, &place.layout, &place.layout)) return place;
    place = materialise_reshape(s, value);
  } else {
    KILN_ASSERT(value->tier == KILN_AT_BUILD || value->primitive == KILN_RAMP);
    place = copy_as(s, value, kiln_stored_dtype(s, value), kiln_row_major_order(kiln_rank(value)));
  }
  set_place(s, value, place);
  return place;
}

/* ---- Stages */

static int first_symbol_of(const kiln_value *host) {
  return host->primitive == KILN_READ ? host->as.first_symbol : host->as.control->first_symbol;
}

/* The stage's work may use every symbol that is older than those of the next host step after `value`. */
static void begin_stage(kiln_scheduler *s, const kiln_value *value) {
  while (value && !kiln_is_host_step(value)) value = value->next;
  s->late_limit = KILN_MAX(s->late_limit, value ? first_symbol_of(value) : INT32_MAX);
  KILN_PUSH(s->arena, s->schedule->stages, (kiln_stage){.late_limit = s->late_limit});
}

static void end_stage(kiln_scheduler *s, const kiln_value *host) {
  int *operands = KILN_NEW(s->arena, int, host->input_count);
  for (int i = 0; i < host->input_count; i++)
    operands[i] = locate_dense(s, host->inputs[i], host->inputs[i]->dtype).buffer;
  kiln_stage *stage = current_stage(s);
  stage->host = host;
  stage->operands = operands;
  if (host->primitive == KILN_READ) {
    s->late_limit = host->as.first_symbol + (int)kiln_shape_count(&host->inputs[0]->shape).constant;
  } else {
    const kiln_control *control = host->as.control;
    stage->results = KILN_NEW(s->arena, int, control->results.count);
    for (int i = 0; i < control->results.count; i++)
      stage->results[i] = push_buffer(s, KILN_BUFFER_RESULT, control->results.at[i], control->results.at[i]->dtype);
    KILN_EACH(result, s->fusion[host->id].readers)
      set_place(s, *result, whole_buffer(s, stage->results[(*result)->as.index]));
    for (int i = 0; i < 2 && control->bodies[i]; i++)
      stage->bodies[i] = kiln_schedule_create(s->arena, control->bodies[i], s->options);
  }
  begin_stage(s, host->next);
}

static void note_use(kiln_buffer *buffer, int stage, int step) {
  if (buffer->stage < 0) {
    buffer->stage = stage;
    buffer->first_step = step;
  }
  buffer->last_step = step;
  if (buffer->kind == KILN_BUFFER_TEMPORARY && (buffer->stage != stage || step < 0)) buffer->kind = KILN_BUFFER_LASTING;
}

static void find_lifetimes(kiln_schedule *schedule) {
  for (int n = 0; n < schedule->stages.count; n++) {
    const kiln_stage *stage = &schedule->stages.at[n];
    for (int i = 0; i < stage->steps.count; i++)
      KILN_EACH(access, stage->steps.at[i].group->accesses) note_use(&schedule->buffers.at[access->buffer], n, i);
    for (int i = 0; stage->host && i < stage->host->input_count; i++)
      note_use(&schedule->buffers.at[stage->operands[i]], n, -1);
  }
  schedule->slot_count = KILN_FIXED_SLOTS;
  KILN_EACH(buffer, schedule->buffers) {
    if (buffer->kind == KILN_BUFFER_LASTING || buffer->kind >= KILN_BUFFER_INPUT) buffer->slot = schedule->slot_count++;
  }
}

static void give_buffers_to_stages(kiln_arena *arena, kiln_schedule *schedule) {
  for (int i = 0; i < schedule->buffers.count; i++) {
    kiln_buffer *buffer = &schedule->buffers.at[i];
    bool per_shape = buffer->kind == KILN_BUFFER_PER_SHAPE;
    bool written = buffer->stage >= 0 && (buffer->kind <= KILN_BUFFER_LASTING || buffer->kind == KILN_BUFFER_OUTPUT);
    if (!per_shape && !written) continue;
    kiln_stage *stage = per_shape ? &schedule->setup : &schedule->stages.at[buffer->stage];
    buffer->place = stage->buffers.count;
    KILN_PUSH(arena, stage->buffers, i);
  }
}

static int *find_output_buffers(kiln_arena *arena, const kiln_graph *graph) {
  int *buffers = KILN_NEW(arena, int, graph->id_limit);
  for (int id = 0; id < graph->id_limit; id++) buffers[id] = -1;
  for (int i = graph->outputs.count - 1; i >= 0; i--) buffers[graph->outputs.at[i]->id] = graph->inputs.count + i;
  return buffers;
}

kiln_schedule *kiln_schedule_create(kiln_arena *arena, kiln_graph *graph, const kiln_pass_options *options) {
  kiln_stack_check();
  kiln_arena *scratch = kiln_arena_create(arena);
  kiln_scheduler s = {arena,
                      scratch,
                      graph,
                      options,
                      kiln_fuse(scratch, graph, options),
                      KILN_NEW(arena, kiln_schedule, 1),
                      KILN_NEW(scratch, kiln_place *, graph->id_limit),
                      KILN_NEW(scratch, bool, graph->id_limit),
                      find_output_buffers(scratch, graph),
                      .copies.arena = scratch,
                      .parts.arena = scratch,
                      .listed.arena = scratch};
  s.schedule->graph = graph;
  KILN_EACH(input, graph->inputs)
    set_place(&s, *input, whole_buffer(&s, push_buffer(&s, KILN_BUFFER_INPUT, *input, (*input)->dtype)));
  KILN_EACH(output, graph->outputs) push_buffer(&s, KILN_BUFFER_OUTPUT, *output, (*output)->dtype);

  begin_stage(&s, graph->first);
  for (const kiln_value *value = graph->first; value; value = value->next) {
    if (kiln_is_host_step(value)) end_stage(&s, value);
    else if (value->tier != KILN_AT_BUILD) compute(&s, value);
  }
  for (int i = 0; i < graph->outputs.count; i++) {
    kiln_place to = whole_buffer(&s, kiln_output_buffer(s.schedule, i));
    deliver(&s, graph->outputs.at[i], &to, graph->outputs.at[i]->dtype, KILN_PER_RUN);
  }
  find_lifetimes(s.schedule);
  give_buffers_to_stages(arena, s.schedule);
  kiln_arena_destroy(scratch);
  return s.schedule;
}

void kiln_schedule_visit(kiln_schedule *schedule, kiln_step_visitor visit, void *user) {
  KILN_EACH(step, schedule->setup.steps) visit(user, schedule, step);
  KILN_EACH(stage, schedule->stages) {
    KILN_EACH(step, stage->steps) visit(user, schedule, step);
    for (int i = 0; i < 2 && stage->bodies[i]; i++) kiln_schedule_visit(stage->bodies[i], visit, user);
  }
}
