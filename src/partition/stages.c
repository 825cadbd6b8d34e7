/* Running every node as early as it can gives the fewest regions: as many as the path that enters regions most often
 * needs. That same path proves that no two of them can be joined. What remains is to move each connected piece to where
 * its readers are, so that fewer tensors cross, and to drop the pieces that are too small. No step searches for a
 * cycle, so the time is that of a few sorts. */
#include "partition/stages.h"

#include <limits.h>
#include <stdlib.h>

typedef struct {
  int stage, piece, position, node;
} place;

typedef struct {
  kiln_arena *arena;
  int count;
  kiln_node_numbers *readers; /* of each node */
  bool *inside;               /* of some region */
  int *stages;
  int *leaders; /* a forest, whose trees are the pieces */
  place *order; /* each node follows what it reads, and the nodes of a piece are together */
} graph;

static void sort_topologically(graph *g) {
  int *waiting = KILN_NEW(g->arena, int, g->count), placed = 0;
  for (int n = 0; n < g->count; n++)
    KILN_EACH(reader, g->readers[n]) waiting[*reader]++;
  for (int n = 0; n < g->count; n++)
    if (!waiting[n]) g->order[placed++].node = n;
  for (int i = 0; i < placed; i++)
    KILN_EACH(reader, g->readers[g->order[i].node]) {
      if (!--waiting[*reader]) g->order[placed++].node = *reader;
    }
  for (int n = 0; n < g->count; n++)
    if (waiting[n])
      kiln_raise(KILN_INVALID_ARGUMENT, "node %d is on or after a cycle; give each loop as a single node", n);
}

static int piece_of(const graph *g, int node) {
  while (g->leaders[node] != node) node = g->leaders[node] = g->leaders[g->leaders[node]];
  return node;
}

/* The place just beyond the piece that starts at `at`, going by `step`. */
static int piece_end(const graph *g, int at, int step) {
  int piece = piece_of(g, g->order[at].node);
  while (at >= 0 && at < g->count && piece_of(g, g->order[at].node) == piece) at += step;
  return at;
}

static int compare_places(const void *left, const void *right) {
  const place *a = left, *b = right;
  if (a->stage != b->stage) return a->stage < b->stage ? -1 : 1;
  return a->piece != b->piece ? a->piece - b->piece : a->position - b->position;
}

static void join_pieces(graph *g) {
  for (int n = 0; n < g->count; n++)
    KILN_EACH(reader, g->readers[n]) {
      if (g->inside[n] && g->stages[*reader] == g->stages[n]) g->leaders[piece_of(g, n)] = piece_of(g, *reader);
    }
  for (int i = 0; i < g->count; i++) {
    int node = g->order[i].node;
    g->order[i] = (place){g->stages[node], g->inside[node] ? piece_of(g, node) : 0, i, node};
  }
  qsort(g->order, (size_t)g->count, sizeof *g->order, compare_places);
}

/* With `host_only`, regions stay where they are. */
static void place_early(graph *g, bool host_only) {
  for (int n = 0; n < g->count; n++)
    if (!host_only || !g->inside[n]) g->stages[n] = 0;
  for (int at = 0, end; at < g->count; at = end) {
    end = piece_end(g, at, 1);
    int stage = 0;
    for (int i = at; i < end; i++) stage = KILN_MAX(stage, g->stages[g->order[i].node]);
    stage += stage % 2 != g->inside[g->order[at].node];
    for (int i = at; i < end; i++) {
      g->stages[g->order[i].node] = stage;
      KILN_EACH(reader, g->readers[g->order[i].node]) g->stages[*reader] = KILN_MAX(g->stages[*reader], stage);
    }
  }
  join_pieces(g);
}

/* The host's nodes go as late as they can, to make room. A piece moves only if it then joins one of its readers. */
static void place_with_readers(graph *g) {
  for (int at = g->count - 1, end; at >= 0; at = end) {
    end = piece_end(g, at, -1);
    int piece = piece_of(g, g->order[at].node), stage = INT_MAX - 1;
    for (int i = at; i > end; i--)
      KILN_EACH(reader, g->readers[g->order[i].node]) {
        if (piece_of(g, *reader) != piece) stage = KILN_MIN(stage, g->stages[*reader]);
      }
    if (!g->inside[piece]) stage -= stage % 2;
    else if (stage % 2 == 0) continue;
    for (int i = at; i > end; i--) g->stages[g->order[i].node] = stage;
  }
  join_pieces(g);
}

static void drop_small_pieces(graph *g, const int *weights, int min_size) {
  for (int at = 0, end; at < g->count; at = end) {
    end = piece_end(g, at, 1);
    int size = 0;
    for (int i = at; i < end; i++) size += weights ? weights[g->order[i].node] : 1;
    for (int i = at; i < end && size < min_size; i++) {
      int node = g->order[i].node;
      g->inside[node] = false;
      g->leaders[node] = node;
    }
  }
}

int *kiln_find_stages(kiln_arena *arena, int node_count, const kiln_node_kind *kinds, kiln_edges edges,
                      const int *weights, int min_size) {
  kiln_arena *scratch = kiln_arena_create(arena);
  graph g = {scratch,
             node_count,
             .readers = KILN_NEW(scratch, kiln_node_numbers, node_count),
             .inside = KILN_NEW(scratch, bool, node_count),
             .stages = KILN_NEW(arena, int, node_count),
             .leaders = KILN_NEW(scratch, int, node_count),
             .order = KILN_NEW(scratch, place, node_count)};
  for (int n = 0; n < node_count; n++) {
    g.inside[n] = kinds[n] == KILN_NODE_SUPPORTED;
    g.leaders[n] = n;
  }
  KILN_EACH(edge, edges)
    if (kinds[edge->from] != KILN_NODE_CONSTANT) KILN_PUSH(scratch, g.readers[edge->from], edge->to);
  sort_topologically(&g);
  place_early(&g, false);
  place_with_readers(&g);
  drop_small_pieces(&g, weights, min_size);
  place_early(&g, false); /* What was dropped may have been all that kept two regions apart. */
  place_with_readers(&g);
  place_early(&g, true);
  for (int n = 0; n < node_count; n++)
    if (kinds[n] == KILN_NODE_CONSTANT) g.stages[n] = -1;
  kiln_arena_destroy(scratch);
  return g.stages;
}

/* ---- The public form */

typedef struct {
  int node_count;
  const kiln_node_kind *kinds;
  kiln_edges edges;
  int min_size;
  int *regions, *region_count;
} request;

static void check_request(const request *r) {
  if (r->node_count < 0 || r->edges.count < 0 || r->min_size < 1)
    kiln_raise(KILN_INVALID_ARGUMENT, "there are %d nodes and %d edges, and the minimum size is %d; %s", r->node_count,
               r->edges.count, r->min_size, r->min_size < 1 ? "make it 1 or more" : "give counts from 0 on");
  for (int n = 0; n < r->node_count; n++)
    if ((unsigned)r->kinds[n] > KILN_NODE_CONSTANT)
      kiln_raise(KILN_INVALID_ARGUMENT, "node %d is of kind %d; use a kiln_node_kind", n, (int)r->kinds[n]);
  KILN_EACH(edge, r->edges) {
    if (KILN_MIN(edge->from, edge->to) < 0 || KILN_MAX(edge->from, edge->to) >= r->node_count)
      kiln_raise(KILN_INVALID_ARGUMENT, "an edge leads from node %d to node %d; number the %d nodes from 0", edge->from,
                 edge->to, r->node_count);
    if (r->kinds[edge->to] == KILN_NODE_CONSTANT && r->kinds[edge->from] != KILN_NODE_CONSTANT)
      kiln_raise(KILN_INVALID_ARGUMENT, "constant node %d reads node %d, which is no constant; mark it as supported",
                 edge->to, edge->from);
  }
}

static void find_regions(kiln_arena *scratch, void *user) {
  const request *r = user;
  check_request(r);
  const int *stages = kiln_find_stages(scratch, r->node_count, r->kinds, r->edges, NULL, r->min_size);
  int count = 0;
  for (int n = 0; n < r->node_count; n++) {
    r->regions[n] = kiln_is_region_stage(stages[n]) ? stages[n] / 2 : -1;
    count = KILN_MAX(count, r->regions[n] + 1);
  }
  if (r->region_count) *r->region_count = count;
}

kiln_status kiln_find_regions(int node_count, const kiln_node_kind *kinds, int edge_count, const kiln_edge *edges,
                              int min_size, int *out_regions, int *out_region_count) {
  if ((node_count && (!kinds || !out_regions)) || (edge_count && !edges)) return kiln_null_argument(__func__);
  request r = {node_count, kinds, {(kiln_edge *)edges, edge_count}, min_size, out_regions, out_region_count};
  return kiln_call_with_scratch(find_regions, &r);
}
