#include "passes/fuse.h"

#include "graph/emit.h"
#include "passes/group.h"

/* A map is computed at most this often, for different views of it. */
enum { MOST_COPIES = 4 };

/* One place where an expression needs a value. Equal paths mean equal coordinates, so the work is shared. */
typedef struct {
  const kiln_value *leader;
  int path;
  bool repeated; /* A broadcast lies on the path. */
} demand;

typedef struct {
  int latest;                 /* the position of the last anchor or host step that the value depends on, or -1 */
  int instructions, accesses; /* of a leader: upper bounds for its group */
  bool in_memory;             /* Something reads it other than through an expression. */
  bool viewed;
  KILN_LIST(demand) demands;
} facts;

typedef struct {
  kiln_arena *arena;
  const kiln_pass_options *options;
  kiln_fusion *fusion;
  facts *facts;
  int path_count;
  kiln_table paths; /* from a path and a view to the path that they make */
} fuser;

static bool is_pointwise(const kiln_value *value) {
  return value->primitive == KILN_MAP || value->primitive == KILN_TAKE;
}

static bool is_cheap(const kiln_value *value) {
  if (value->dtype == KILN_FLOAT64 || value->primitive == KILN_TAKE) return false;
  kiln_op op = value->as.op;
  return op <= KILN_OP_ROUND || (op >= KILN_OP_ADD && op <= KILN_OP_MUL) || op >= KILN_OP_MIN;
}

static int load_count(const kiln_value *value) {
  int count = 0;
  for (int i = 0; i < value->input_count; i++) count += !kiln_is_uniform(value->inputs[i], &(kiln_scalar){0});
  return count;
}

/* Each operand may need an instruction to fetch it, and the result one to round it and one to store it. */
static bool has_room(const facts *group, const kiln_value *value, int copies) {
  return group->instructions + copies * (value->input_count + 3) <= KILN_MAX_INSTRUCTIONS &&
         group->accesses + copies * (load_count(value) + 1) <= KILN_MAX_ACCESSES;
}

static void charge(facts *group, const kiln_value *value, bool may_be_stored) {
  group->instructions += value->input_count + (may_be_stored ? 3 : 0);
  group->accesses += load_count(value) + (may_be_stored ? 1 : -1);
}

static void add_member(fuser *f, const kiln_value *leader, kiln_value *value) {
  f->fusion[value->id].leader = leader;
  KILN_PUSH(f->arena, f->fusion[leader->id].members, value);
  charge(&f->facts[leader->id], value, true);
}

/* ---- Forwards: epilogues */

/* Whether the value is read only by a map, through a view. In an epilogue it would have to be stored for that. */
static bool is_only_mapped_elsewhere(const fuser *f, const kiln_value *value) {
  const kiln_value *view =
      value->uses == 1 && f->fusion[value->id].readers.count ? f->fusion[value->id].readers.at[0] : NULL;
  if (!view || view->primitive != KILN_VIEW || view->uses != 1 || !f->fusion[view->id].readers.count) return false;
  return f->fusion[view->id].readers.at[0]->primitive == KILN_MAP &&
         kiln_size_same(kiln_shape_count(&view->shape), kiln_shape_count(&value->shape));
}

static bool applies_constant(const kiln_value *value) {
  return (kiln_is_map(value, KILN_OP_SUB) || kiln_is_map(value, KILN_OP_MUL)) &&
         kiln_view_root(value->inputs[1])->tier == KILN_AT_BUILD;
}

/* Whether only the expressions of later groups read the value, perhaps after shifting and scaling it. */
static bool is_mapped_later(const fuser *f, const kiln_value *value, int depth) {
  const kiln_values *readers = &f->fusion[value->id].readers;
  KILN_EACH(reader, *readers) {
    bool later = f->facts[(*reader)->id].latest > f->facts[value->id].latest;
    if (later ? (*reader)->primitive != KILN_MAP && !kiln_has_prologue(*reader)
              : !depth || !applies_constant(*reader) || !is_mapped_later(f, *reader, depth - 1))
      return false;
  }
  return readers->count == value->uses;
}

static void try_joining(fuser *f, kiln_value *value) {
  /* A quantized tensor travels in 8 bits, and its readers expand it. */
  if (kiln_is_map(value, KILN_OP_CAST) && kiln_is_8_bit_factor(value->inputs[0]->dtype) && is_mapped_later(f, value, 2))
    return;
  int latest = f->facts[value->id].latest;
  const kiln_value *leader = NULL;
  for (int i = 0; i < value->input_count; i++) {
    const kiln_value *input = value->inputs[i];
    if (f->facts[input->id].latest != latest) continue;
    leader = f->fusion[input->id].leader;
    if (!leader || (value->primitive == KILN_TAKE && !i)) return;
    /* The input is stored anyway, so that map can do this one's work too. */
    if (is_cheap(value) && f->facts[input->id].viewed && is_only_mapped_elsewhere(f, value)) return;
  }
  if (leader && kiln_is_fusable_anchor(leader) && leader->tier == value->tier &&
      has_room(&f->facts[leader->id], value, 1))
    add_member(f, leader, value);
}

static void find_late_size(kiln_size size, void *found) { *(bool *)found |= kiln_size_last_late(size) >= 0; }

static bool anchors(const fuser *f, const kiln_value *value) {
  return value->primitive >= (f->options->reference ? KILN_MAP : KILN_MATMUL) && value->primitive <= KILN_SUPPRESS;
}

static void find_latest(fuser *f, kiln_graph *graph) {
  int position = 0, last_host_step = -1;
  for (kiln_value *value = graph->first; value; value = value->next) {
    facts *own = &f->facts[value->id];
    value->position = position++;
    bool late = false;
    kiln_value_sizes(value, find_late_size, &late);
    own->latest = late ? last_host_step : -1;
    if (value->tier == KILN_AT_BUILD) continue;
    for (int i = 0; i < value->input_count; i++)
      own->latest = KILN_MAX(own->latest, f->facts[value->inputs[i]->id].latest);
    if (kiln_is_host_step(value)) last_host_step = value->position;
    if (kiln_is_host_step(value) || anchors(f, value) || value->primitive == KILN_CUSTOM) own->latest = value->position;
  }
}

static void form_epilogues(fuser *f, kiln_graph *graph) {
  find_latest(f, graph);
  for (kiln_value *value = graph->first; value; value = value->next) {
    if (value->tier == KILN_AT_BUILD) continue;
    if (anchors(f, value)) add_member(f, value, value);
    else if (is_pointwise(value) && f->facts[value->id].latest >= 0) try_joining(f, value);
  }
}

/* ---- Backwards: what is stored */

static void add_demand(fuser *f, const kiln_value *value, demand wanted) {
  facts *own = &f->facts[value->id];
  KILN_EACH(known, own->demands)
    if (known->leader == wanted.leader && known->path == wanted.path) return;
  if (own->demands.count > MOST_COPIES) own->in_memory = true;
  else KILN_PUSH(f->arena, own->demands, wanted);
}

static void demand_inputs(fuser *f, const kiln_value *value, demand wanted) {
  for (int i = 0; i < value->input_count; i++) {
    if (value->primitive == KILN_TAKE && !i) f->facts[value->inputs[i]->id].in_memory = true;
    else add_demand(f, value->inputs[i], wanted);
  }
}

static int extend_path(fuser *f, int path, const kiln_value *view) {
  struct {
    int64_t path;
    kiln_view view;
  } key = {path, *view->as.view};
  void **slot = kiln_table_slot(&f->paths, &key, sizeof key);
  if (!*slot) *slot = kiln_duplicate(f->arena, &(int){++f->path_count}, sizeof(int));
  return *(int *)*slot;
}

static void pass_through_view(fuser *f, const kiln_value *view) {
  const facts *own = &f->facts[view->id];
  const kiln_value *x = view->inputs[0];
  f->facts[x->id].in_memory |= own->in_memory || view->primitive == KILN_RESHAPE;
  bool repeats = kiln_size_typical(kiln_shape_count(&view->shape)) > kiln_size_typical(kiln_shape_count(&x->shape));
  if (view->primitive == KILN_RESHAPE) return;
  KILN_EACH(wanted, own->demands)
    add_demand(f, x, (demand){wanted->leader, extend_path(f, wanted->path, view), wanted->repeated || repeats});
}

static bool should_inline(const fuser *f, const kiln_value *value) {
  const facts *own = &f->facts[value->id];
  if (own->in_memory || own->demands.count > MOST_COPIES) return false;
  KILN_EACH(wanted, own->demands) {
    if (wanted->leader->tier != value->tier) return false;
    if (wanted->repeated && !(f->options->gpu && is_cheap(value))) return false;
    /* Computing it for several groups must not read more memory than loading it would. */
    if (wanted->leader != own->demands.at[0].leader && (!is_cheap(value) || load_count(value) > 1)) return false;
    if (!has_room(&f->facts[wanted->leader->id], value, own->demands.count)) return false;
  }
  return true;
}

static void decide_storage(fuser *f, kiln_value *value) {
  const facts *own = &f->facts[value->id];
  kiln_fusion *fusion = &f->fusion[value->id];
  if (is_pointwise(value) && !fusion->leader) {
    if (should_inline(f, value)) {
      KILN_EACH(wanted, own->demands) {
        charge(&f->facts[wanted->leader->id], value, false);
        demand_inputs(f, value, *wanted);
      }
      return;
    }
    add_member(f, value, value);
  }
  fusion->stored = own->in_memory;
  KILN_EACH(wanted, own->demands) fusion->stored |= wanted->leader != fusion->leader || wanted->path;

  bool fused = !f->options->reference;
  if (fused && is_pointwise(value)) demand_inputs(f, value, (demand){fusion->leader});
  else if (fused && kiln_is_fusable_anchor(value) && kiln_has_prologue(value))
    demand_inputs(f, value, (demand){value, ++f->path_count});
  else
    for (int i = 0; i < value->input_count; i++) f->facts[value->inputs[i]->id].in_memory = true;
}

kiln_fusion *kiln_fuse(kiln_arena *arena, kiln_graph *graph, const kiln_pass_options *options) {
  fuser f = {arena, options, KILN_NEW(arena, kiln_fusion, graph->id_limit), KILN_NEW(arena, facts, graph->id_limit),
             .paths.arena = arena};
  for (kiln_value *value = graph->first; value; value = value->next)
    for (int i = 0; i < value->input_count && value->tier != KILN_AT_BUILD; i++) {
      KILN_PUSH(arena, f.fusion[value->inputs[i]->id].readers, value);
      f.facts[value->inputs[i]->id].viewed |= kiln_is_view(value);
    }
  form_epilogues(&f, graph);
  KILN_EACH(output, graph->outputs) f.facts[(*output)->id].in_memory = true;
  for (kiln_value *value = graph->last; value; value = value->previous) {
    if (value->tier == KILN_AT_BUILD) continue;
    if (kiln_is_view(value)) pass_through_view(&f, value);
    else decide_storage(&f, value);
  }
  return f.fusion;
}
