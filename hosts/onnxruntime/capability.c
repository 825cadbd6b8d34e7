/* Which nodes to claim, and in which groups. A node is supported if a network of it alone passes its check. */
#include "kiln_partition.h"
#include "provider.h"

typedef struct {
  provider *provider;
  const OrtGraph *graph;
  OrtEpGraphSupportInfo *claims;
  const OrtNode *node; /* on trial */
  const char *name, *op_type;
} survey;

static void try_node(job *j, void *user) {
  const survey *s = user;
  size_t subgraphs;
  ORT(j, Node_GetNumSubgraphs, s->node, &subgraphs);
  if (subgraphs) job_fail(j, ORT_NOT_IMPLEMENTED, "it is control flow, whose bodies are split on their own");
  if (settings_deny(j, s->provider, s->name, s->op_type)) job_fail(j, ORT_NOT_IMPLEMENTED, "it is denied");
  job_check_kiln(j, kiln_network_check(network_of_node(j, s->graph, s->node)));
}

static bool is_supported(job *j, survey *s, const OrtNode *node) {
  const char *owner;
  ORT(j, Node_GetEpName, node, &owner);
  if (owner && *owner) return false;
  s->node = node;
  ORT(j, Node_GetName, node, &s->name);
  ORT(j, Node_GetOperatorType, node, &s->op_type);
  OrtStatus *objection = job_run(try_node, s);
  if (!objection) return true;
  provider_log(s->provider, ORT_LOGGING_LEVEL_INFO, "node '%s' (%s) is left out: %s", s->name, s->op_type,
               ort->GetErrorMessage(objection));
  ort->ReleaseStatus(objection);
  return false;
}

static size_t id_of(job *j, const OrtNode *node) {
  size_t id;
  ORT(j, Node_GetId, node, &id);
  return id;
}

static kiln_edge *find_edges(job *j, nodes all, int *out_count) {
  values *reads = NEW(j, values, 2 * all.count);
  size_t id_limit = 0, most_edges = 0;
  for (size_t n = 0; n < all.count; n++) {
    reads[2 * n] = node_values(j, all.at[n], NODE_INPUTS);
    reads[2 * n + 1] = node_values(j, all.at[n], NODE_IMPLICIT_INPUTS);
    most_edges += reads[2 * n].count + reads[2 * n + 1].count;
    if (id_of(j, all.at[n]) >= id_limit) id_limit = id_of(j, all.at[n]) + 1;
  }
  int *places = NEW(j, int, id_limit);
  for (size_t n = 0; n < all.count; n++) places[id_of(j, all.at[n])] = (int)n;
  kiln_edge *edges = NEW(j, kiln_edge, most_edges);
  *out_count = 0;
  for (size_t list = 0; list < 2 * all.count; list++) {
    for (size_t i = 0; i < reads[list].count; i++) {
      const OrtNode *producer = NULL;
      bool outer = false;
      if (reads[list].at[i]) ORT(j, ValueInfo_IsFromOuterScope, reads[list].at[i], &outer);
      if (reads[list].at[i] && !outer) ORT(j, ValueInfo_GetValueProducer, reads[list].at[i], &producer, NULL);
      if (producer) edges[(*out_count)++] = (kiln_edge){places[id_of(j, producer)], (int)(list / 2)};
    }
  }
  return edges;
}

static void check_profile(job *j, void *user) {
  const survey *s = user;
  settings_check(j, s->provider, s->graph);
}

static void claim(job *j, void *user) {
  survey *s = user;
  const OrtNode *parent;
  ORT(j, Graph_GetParentNode, s->graph, &parent);
  if (!parent && !s->provider->mistake) s->provider->mistake = job_run(check_profile, s);
  nodes all = graph_nodes(j, s->graph);
  kiln_node_kind *kinds = NEW(j, kiln_node_kind, all.count);
  for (size_t n = 0; n < all.count; n++)
    kinds[n] = is_supported(j, s, all.at[n]) ? KILN_NODE_SUPPORTED : KILN_NODE_UNSUPPORTED;
  int edge_count, region_count, *regions = NEW(j, int, all.count);
  const kiln_edge *edges = find_edges(j, all, &edge_count);
  job_check_kiln(j, kiln_find_regions((int)all.count, kinds, edge_count, edges, settings_min_size(j, s->provider),
                                      regions, &region_count));
  const OrtNode **members = NEW(j, const OrtNode *, all.count);
  const OrtNodeFusionOptions fusion = {API_VERSION, .drop_constant_initializers = true};
  size_t claimed = 0;
  for (int region = 0; region < region_count; region++) {
    size_t count = 0;
    for (size_t n = 0; n < all.count; n++)
      if (regions[n] == region) members[count++] = all.at[n];
    job_check(j, ort->GetEpApi()->EpGraphSupportInfo_AddNodesToFuse(s->claims, members, count, &fusion));
    claimed += count;
  }
  provider_log(s->provider, ORT_LOGGING_LEVEL_INFO, "%d regions take %zu of %zu nodes", region_count, claimed,
               all.count);
}

OrtStatus *provider_claim(OrtEp *ep, const OrtGraph *graph, OrtEpGraphSupportInfo *claims) {
  return job_run(claim, &(survey){(provider *)ep, graph, claims});
}
