#include "profiles/solver.h"

#include <limits.h>
#include <string.h>

/* Networks downsample by at most this much, so a size that fits lies within it. */
enum { SCAN_RADIUS = 128 };
#define LARGEST_SOLUTION (INT64_C(1) << 40)

kiln_solver kiln_solver_create(kiln_arena *arena, const kiln_graph *graph) {
  return (kiln_solver){arena, graph, kiln_symbol_count(graph->sizes),
                       KILN_NEW(arena, int64_t, kiln_size_table_length(graph->sizes))};
}

static bool is_broken(const kiln_requirement *requirement, const int64_t *sizes, int late_limit) {
  return !kiln_size_value(requirement->holds, sizes) && kiln_size_last_late(requirement->holds) < late_limit;
}

static const kiln_requirement *first_broken(const kiln_requirement *list, int count, const int64_t *sizes, int limit) {
  for (int i = 0; i < count; i++)
    if (is_broken(&list[i], sizes, limit)) return &list[i];
  return NULL;
}

const kiln_requirement *kiln_broken_requirement(const kiln_graph *graph, const int64_t *sizes, int late_limit) {
  return first_broken(graph->requirements.at, graph->requirements.count, sizes, KILN_MAX(late_limit, 0));
}

static bool *symbols_of(const kiln_solver *solver, kiln_size size) {
  bool *used = KILN_NEW(solver->arena, bool, solver->symbol_count);
  kiln_size_mark_symbols(size, used);
  return used;
}

bool *kiln_requirement_symbols(const kiln_solver *solver, const kiln_requirement *requirement) {
  return symbols_of(solver, requirement->holds);
}

static int64_t *copy_symbols(const kiln_solver *solver, const int64_t *symbols) {
  return kiln_duplicate(solver->arena, symbols, (size_t)solver->symbol_count * sizeof *symbols);
}

static void assign(const kiln_solver *solver, int64_t *symbols, const bool *moved, int64_t value) {
  for (int i = 0; i < solver->symbol_count; i++)
    if (moved[i]) symbols[i] = value;
}

/* ---- Equalities */

/* The sign of left - right. */
static int compare_sides(kiln_solver *solver, const kiln_requirement *equality, const int64_t *symbols) {
  kiln_size_evaluate(solver->graph->sizes, symbols, solver->sizes);
  int64_t left = kiln_size_value(equality->left, solver->sizes);
  int64_t right = kiln_size_value(equality->right, solver->sizes);
  return (left > right) - (left < right);
}

/* The least value of the moved symbols that makes the sides equal, or -1. Bisection takes it that the sides cross only
 * once, and a wrong guess only loses a solution. */
static int64_t solve(kiln_solver *solver, const kiln_requirement *equality, int64_t *trial, const bool *moved) {
  assign(solver, trial, moved, 0);
  int at_zero = compare_sides(solver, equality, trial);
  if (!at_zero) return 0;
  int64_t low = 0, high = LARGEST_SOLUTION;
  while (high - low > 1) {
    int64_t middle = low + (high - low) / 2;
    assign(solver, trial, moved, middle);
    if (compare_sides(solver, equality, trial) == at_zero) low = middle;
    else high = middle;
  }
  assign(solver, trial, moved, high);
  return compare_sides(solver, equality, trial) ? -1 : high;
}

/* Whether it reads a + c == b + c, for symbols a and b. */
static bool is_plain_pair(const kiln_requirement *requirement, int out_pair[2]) {
  if (!requirement->equality || requirement->left.constant != requirement->right.constant) return false;
  out_pair[0] = kiln_size_symbol((kiln_size){0, requirement->left.terms});
  out_pair[1] = kiln_size_symbol((kiln_size){0, requirement->right.terms});
  return out_pair[0] >= 0 && out_pair[1] >= 0;
}

bool kiln_solver_find_pair(kiln_solver *solver, const kiln_requirement *requirement, int out_pair[2]) {
  if (!requirement->equality || kiln_size_last_late(requirement->holds) >= 0) return false;
  const bool *left = symbols_of(solver, requirement->left), *right = symbols_of(solver, requirement->right);
  int found = 0;
  for (int i = 0; i < solver->symbol_count; i++) {
    if (left[i] == right[i]) continue;
    if (found == 2) return false;
    out_pair[found++] = i;
  }
  if (found < 2) return false;

  /* Odd and even, small and large, so that rounding and clamping show. */
  static const int64_t probes[] = {2, 3, 37, 64, 4099};
  int64_t *trial = KILN_NEW(solver->arena, int64_t, solver->symbol_count);
  for (int i = 0; i < solver->symbol_count; i++) trial[i] = 5;
  for (int i = 0; i < KILN_COUNT(probes); i++)
    for (int gap = 0; gap < 2; gap++) {
      trial[out_pair[0]] = probes[i];
      trial[out_pair[1]] = probes[i] + gap;
      if ((compare_sides(solver, requirement, trial) != 0) != gap) return false;
    }
  return true;
}

bool kiln_solver_derive(kiln_solver *solver, const kiln_requirement *equality, const int64_t *symbols,
                        const bool *known, int *out_symbol, int64_t *out_value) {
  int pair[2];
  if (is_plain_pair(equality, pair)) {
    *out_symbol = pair[known[pair[0]]];
    *out_value = symbols[pair[!known[pair[0]]]];
    return known[pair[0]] != known[pair[1]];
  }
  if (!equality->equality) return false;
  bool *left = symbols_of(solver, equality->left), *right = symbols_of(solver, equality->right);
  int unknown = -1;
  for (int i = 0; i < solver->symbol_count; i++) {
    if (known[i] || (!left[i] && !right[i])) continue;
    if (unknown >= 0 || (left[i] && right[i])) return false;
    unknown = i;
  }
  if (unknown < 0) return false;

  bool *moved = KILN_NEW(solver->arena, bool, solver->symbol_count);
  moved[unknown] = true;
  int64_t *trial = copy_symbols(solver, symbols);
  *out_symbol = unknown;
  *out_value = solve(solver, equality, trial, moved);
  trial[unknown] = *out_value + 1;
  return *out_value >= 0 && compare_sides(solver, equality, trial);
}

/* ---- Repair. Each step mends the first broken condition with the one move that leaves the fewest broken. */

typedef struct {
  const bool *moved;
  int64_t value;
  int broken, moved_count;
  bool grows;
} move;

static bool join_pairs(const kiln_requirement *list, int count, const int64_t *symbols, bool *group) {
  bool grew = false;
  for (int i = 0, pair[2]; i < count; i++) {
    if (!is_plain_pair(&list[i], pair) || symbols[pair[0]] != symbols[pair[1]]) continue;
    if (group[pair[0]] != group[pair[1]]) grew = group[pair[0]] = group[pair[1]] = true;
  }
  return grew;
}

/* The symbols that have to move together with `seed`, since they are equal to it and must stay so. Requirements do
 * not always show that plainly, so equal axes of one name may be taken along too. */
static bool *group_of(const kiln_solver *solver, const int64_t *symbols, int seed, bool with_namesakes) {
  const kiln_graph *graph = solver->graph;
  bool *group = KILN_NEW(solver->arena, bool, solver->symbol_count);
  const char *name = kiln_symbol_at(graph->sizes, seed)->name;
  for (int i = 0; i < solver->symbol_count && with_namesakes; i++) {
    const kiln_symbol *other = kiln_symbol_at(graph->sizes, i);
    group[i] = other->kind == KILN_SYMBOL_AXIS && symbols[i] == symbols[seed] && strcmp(other->name, name) == 0;
  }
  group[seed] = true;
  while (join_pairs(graph->requirements.at, graph->requirements.count, symbols, group) ||
         join_pairs(graph->assumptions.at, graph->assumptions.count, symbols, group)) {
  }
  return group;
}

/* INT_MAX if `target` is among them. */
static int count_broken(kiln_solver *solver, const int64_t *symbols, const kiln_requirement *target) {
  kiln_size_evaluate(solver->graph->sizes, symbols, solver->sizes);
  if (is_broken(target, solver->sizes, 0)) return INT_MAX;
  int count = 0;
  KILN_EACH(each, solver->graph->requirements) count += is_broken(each, solver->sizes, 0);
  KILN_EACH(each, solver->graph->assumptions) count += is_broken(each, solver->sizes, 0);
  return count;
}

enum { MOST_CANDIDATES = 2 * SCAN_RADIUS + 32 };

/* Likeliest first. `trial` comes in holding the present values. */
static int list_candidates(kiln_solver *solver, const kiln_requirement *target, int64_t *trial, const bool *moved,
                           int64_t present, kiln_bound bound, int64_t *out_values) {
  int count = 0;
  compare_sides(solver, target, trial);
  int64_t left = kiln_size_value(target->left, solver->sizes), right = kiln_size_value(target->right, solver->sizes);
  if (target->equality) out_values[count++] = solve(solver, target, trial, moved);
  present = KILN_MAX(KILN_MIN(present, LARGEST_SOLUTION), 0);
  for (int i = 0; i < 2 * SCAN_RADIUS; i++) {
    int outward = i < SCAN_RADIUS ? i + 1 : SCAN_RADIUS - i - 1, alternating = i % 2 ? -(i / 2 + 1) : i / 2 + 1;
    out_values[count++] = present + (bound == KILN_BOUND_OPT   ? alternating
                                     : bound == KILN_BOUND_MAX ? outward
                                                               : -outward);
  }
  out_values[count++] = left; /* One side may be a limit, such as the length of a table of positions. */
  out_values[count++] = right;
  for (int64_t unit = SCAN_RADIUS; unit <= 4096; unit *= 2) out_values[count++] = kiln_round_up(present, unit);
  for (int64_t smaller = present / 2; smaller && count < MOST_CANDIDATES; smaller /= 2) out_values[count++] = smaller;
  return count;
}

static move best_move_of(kiln_solver *solver, const kiln_requirement *target, const int64_t *symbols, int seed,
                         const bool *group, kiln_bound bound) {
  move best = {.moved = group, .broken = INT_MAX};
  for (int i = 0; i < solver->symbol_count; i++) best.moved_count += best.moved[i];
  const kiln_symbol *symbol = kiln_symbol_at(solver->graph->sizes, seed);
  int64_t *trial = copy_symbols(solver, symbols), values[MOST_CANDIDATES];
  int count = list_candidates(solver, target, trial, best.moved, symbols[seed], bound, values);
  for (int i = 0; i < count && best.broken; i++) {
    if (values[i] < KILN_MAX(symbol->least, 1) || values[i] > symbol->most) continue;
    assign(solver, trial, best.moved, values[i]);
    int broken = count_broken(solver, trial, target);
    if (broken >= best.broken) continue;
    best.broken = broken;
    best.value = values[i];
  }
  best.grows = best.value > symbols[seed];
  return best;
}

/* Of two sizes that must be equal, the greater is the one that was meant. Inputs that come later give way. */
static bool is_no_worse(const move *a, const move *b) {
  if (a->broken != b->broken) return a->broken < b->broken;
  if (a->grows != b->grows) return a->grows;
  return a->moved_count <= b->moved_count;
}

bool kiln_solver_repair(kiln_solver *solver, int64_t *symbols, kiln_bound bound) {
  const kiln_graph *graph = solver->graph;
  for (int steps_left = solver->symbol_count + 8; steps_left; steps_left--) {
    kiln_size_evaluate(graph->sizes, symbols, solver->sizes);
    const kiln_requirement *target = first_broken(graph->assumptions.at, graph->assumptions.count, solver->sizes, 0);
    const kiln_requirement *required = kiln_broken_requirement(graph, solver->sizes, 0);
    if (required) target = required;
    if (!target) return true;

    const bool *involved = kiln_requirement_symbols(solver, target);
    move best = {.broken = INT_MAX};
    for (int seed = 0; seed < solver->symbol_count; seed++) {
      if (!involved[seed]) continue;
      const bool *wide = group_of(solver, symbols, seed, true), *narrow = group_of(solver, symbols, seed, false);
      move candidate = best_move_of(solver, target, symbols, seed, wide, bound);
      if (candidate.broken && memcmp(wide, narrow, (size_t)solver->symbol_count) != 0) {
        move alone = best_move_of(solver, target, symbols, seed, narrow, bound);
        if (alone.broken < candidate.broken) candidate = alone;
      }
      if (is_no_worse(&candidate, &best)) best = candidate;
    }
    if (best.broken == INT_MAX) return false;
    assign(solver, symbols, best.moved, best.value);
  }
  return false;
}
