/* Rounding errors of different nodes are nearly independent, so their squares add up. The search halves runs of
 * neighbouring suspects, rounding one run at a time to learn its share, which finds k culprits among n in about
 * k log n builds. Shares only propose: every choice that is kept has been measured. */
#include <math.h>
#include <stdlib.h>

#include "analysis/guard.h"

/* Once error is spread so evenly that these do not suffice, it matters little which nodes are widened. */
enum { MOST_HALVINGS = 64, MOST_REMOVALS = 16 };

typedef struct {
  int first, count; /* among the suspects */
  double cost, share;
  bool chosen;
} run;

typedef struct {
  kiln_suspects *suspects;
  const kiln_error_gauge *gauge;
  double floor; /* the error with everything widened */
  double fee;   /* added to each suspect's cost, so that of two equally cheap choices the smaller wins */
  bool *wide;
  run *runs;
  int run_count;
} search;

static run make_run(const search *s, int first, int count) {
  run made = {first, count};
  for (int i = first; i < first + count; i++) made.cost += s->suspects->at[i].cost + s->fee;
  return made;
}

static void set_wide(const search *s, const run *r, bool wide) {
  for (int i = r->first; i < r->first + r->count; i++) s->wide[i] = wide || s->suspects->at[i].evidence;
}

static double measure_chosen(const search *s) {
  for (int i = 0; i < s->run_count; i++) set_wide(s, &s->runs[i], s->runs[i].chosen);
  return s->gauge->measure(s->gauge->user, s->wide);
}

static double share_of(const search *s, double error) { return fmax(0, error * error - s->floor * s->floor); }

static double measure_share(const search *s, const run *r) {
  set_wide(s, &(run){0, s->suspects->count}, true);
  set_wide(s, r, false);
  return share_of(s, s->gauge->measure(s->gauge->user, s->wide));
}

static int by_worth(const void *left, const void *right) {
  const run *a = left, *b = right;
  double x = a->share / a->cost, y = b->share / b->cost;
  return x != y ? (x < y) - (x > y) : a->first - b->first;
}

/* Sorts the runs, and returns how many of the first their shares say must be widened. */
static int propose(const search *s) {
  qsort(s->runs, (size_t)s->run_count, sizeof *s->runs, by_worth);
  int count = s->run_count;
  for (double left = share_of(s, s->gauge->limit); count > 0 && s->runs[count - 1].share <= left;)
    left -= s->runs[--count].share;
  return count;
}

/* A run is worth halving if it is proposed, or may hide a better choice than one that is. */
static run *next_to_halve(const search *s) {
  int proposed = propose(s);
  double least = INFINITY;
  for (int i = 0; i < proposed; i++) least = fmin(least, s->runs[i].share);
  run *best = NULL;
  for (run *r = s->runs; r < s->runs + s->run_count; r++)
    if (r->count > 1 && r->share >= least && (!best || r->share > best->share)) best = r;
  return best;
}

static void halve(search *s, run *whole) {
  run left = make_run(s, whole->first, whole->count / 2);
  run right = make_run(s, left.first + left.count, whole->count - left.count);
  left.share = measure_share(s, &left);
  /* A small difference of large shares is noise. */
  bool follows = isfinite(left.share) && left.share <= 0.75 * whole->share;
  right.share = follows ? whole->share - left.share : measure_share(s, &right);
  *whole = left;
  s->runs[s->run_count++] = right;
}

static double measure_first(const search *s, int count) {
  for (int i = 0; i < s->run_count; i++) s->runs[i].chosen = i < count;
  return measure_chosen(s);
}

/* Chooses the proposed runs, and if those are too few, the fewest more that suffice. */
static double choose(const search *s) {
  int too_few = 0, enough = s->run_count, next = propose(s), step = 1;
  double error = s->floor;
  for (next = KILN_MAX(next, 1); next < enough; step *= 2) {
    double found = measure_first(s, next);
    if (found <= s->gauge->limit) enough = next, error = found;
    else too_few = next;
    if (!too_few || enough - too_few < 2) break;
    next = KILN_MIN(too_few + step, (too_few + enough) / 2);
  }
  for (int i = 0; i < s->run_count; i++) s->runs[i].chosen = i < enough;
  return error;
}

/* Where the shares promised too much, whole runs have been chosen to make up for it. */
static bool halve_chosen(search *s) {
  int before = s->run_count;
  for (int i = 0; i < before && s->run_count <= MOST_HALVINGS; i++)
    if (s->runs[i].chosen && s->runs[i].count > 1) halve(s, &s->runs[i]);
  return s->run_count > before;
}

/* A costly run that was chosen late may have made earlier ones needless. */
static double remove_needless(const search *s, double error) {
  int trials = 0;
  for (run *r = s->runs + s->run_count; r-- > s->runs && trials < MOST_REMOVALS;) {
    if (!r->chosen || sqrt(error * error + r->share) > 1.05 * s->gauge->limit) continue;
    r->chosen = false;
    double found = measure_chosen(s);
    trials++;
    if (found <= s->gauge->limit) error = found;
    else r->chosen = true;
  }
  return error;
}

static const char *evidence_for(kiln_arena *arena, const run *r) {
  const char *subject = r->count > 1 ? kiln_sprintf(arena, "it and %d nodes next to it", r->count - 1) : "it alone";
  if (!isfinite(r->share)) return kiln_sprintf(arena, "rounding %s overflows", subject);
  return kiln_sprintf(arena, "rounding %s gives an error of %.2g", subject, sqrt(r->share));
}

double kiln_search_widening(kiln_arena *arena, kiln_suspects *suspects, double error, const kiln_error_gauge *gauge) {
  int count = suspects->count;
  if (error <= gauge->limit || !count) return error;
  search s = {suspects, gauge, .fee = 1, KILN_NEW(arena, bool, count), KILN_NEW(arena, run, count), 1};
  KILN_EACH(suspect, *suspects) s.fee += suspect->cost / count / 4;
  s.runs[0] = make_run(&s, 0, count);
  s.floor = measure_first(&s, 1);
  if (s.floor > gauge->limit) return s.floor;

  s.runs[0].share = share_of(&s, error);
  do {
    for (run *r; s.run_count <= MOST_HALVINGS && (r = next_to_halve(&s));) halve(&s, r);
    error = choose(&s);
  } while (halve_chosen(&s));
  error = remove_needless(&s, error);
  for (const run *r = s.runs; r < s.runs + s.run_count; r++)
    for (int i = r->first; r->chosen && i < r->first + r->count; i++)
      if (!suspects->at[i].evidence) suspects->at[i].evidence = evidence_for(arena, r);
  return error;
}
