/* A partition in words and in JSON. */
#include <string.h>

#include "partition/partition.h"

enum { MOST_NAMES_SHOWN = 3 };

static void print_json_names(kiln_text *text, const char *key, const char *const *names, int count) {
  kiln_print(text, "\"%s\": [", key);
  for (int i = 0; i < count; i++) {
    if (i) kiln_print(text, ", ");
    kiln_print_json_string(text, names[i]);
  }
  kiln_print(text, "]");
}

static void print_json(kiln_text *text, const kiln_division *division) {
  const kiln_split *split = &division->split;
  kiln_print(text, "{\n  \"regions\": %d,\n  \"parts\": [", split->region_count);
  for (int i = 0; i < split->parts.count; i++) {
    const kiln_part *part = &division->parts[i];
    kiln_print(text, "%s\n    {\"name\": \"%s\", \"is_region\": %s, ", i ? "," : "",
               kiln_split_part_name(text->arena, &split->parts.at[i]), part->is_region ? "true" : "false");
    print_json_names(text, "inputs", part->inputs, part->input_count);
    kiln_print(text, ", ");
    print_json_names(text, "outputs", part->outputs, part->output_count);
    kiln_print(text, ", ");
    print_json_names(text, "nodes", part->nodes, part->node_count);
    kiln_print(text, "}");
  }
  kiln_print(text, "\n  ],\n  \"left_out\": [");
  const char *separator = "";
  KILN_EACH(node, split->model->graph.nodes) {
    const char *reason = split->reasons[node - split->model->graph.nodes.at];
    if (!reason) continue;
    kiln_print(text, "%s\n    {\"node\": ", separator);
    kiln_print_json_string(text, node->label);
    kiln_print(text, ", \"operator\": ");
    kiln_print_json_string(text, node->op_type);
    kiln_print(text, ", \"reason\": ");
    kiln_print_json_string(text, reason);
    kiln_print(text, "}");
    separator = ",";
  }
  kiln_print(text, "\n  ],\n  ");
  print_json_names(text, "idle_rules", division->idle_rules.at, division->idle_rules.count);
  kiln_print(text, "\n}\n");
}

static void print_some(kiln_text *text, const char *const *names, int count) {
  for (int i = 0; i < KILN_MIN(count, MOST_NAMES_SHOWN); i++) kiln_print(text, "%s'%s'", i ? ", " : "", names[i]);
  if (count > MOST_NAMES_SHOWN) kiln_print(text, " and %d more", count - MOST_NAMES_SHOWN);
}

typedef struct {
  const char *op_type, *reason;
  kiln_names nodes;
} complaint;

/* One line for the nodes that share an operator and a reason. */
static void print_left_out(kiln_text *text, const kiln_split *split) {
  kiln_arena *arena = text->arena;
  KILN_LIST(complaint *) complaints = {0};
  kiln_table known = {.arena = arena};
  KILN_EACH(node, split->model->graph.nodes) {
    const char *reason = split->reasons[node - split->model->graph.nodes.at];
    if (!reason) continue;
    const char *key = kiln_sprintf(arena, "%s %s", node->op_type, reason);
    void **slot = kiln_table_slot(&known, key, strlen(key));
    if (!*slot) {
      *slot = kiln_duplicate(arena, &(complaint){node->op_type, reason}, sizeof(complaint));
      KILN_PUSH(arena, complaints, *slot);
    }
    KILN_PUSH(arena, ((complaint *)*slot)->nodes, node->label);
  }
  if (complaints.count) kiln_print(text, "\nLeft out\n");
  KILN_EACH(each, complaints) {
    kiln_print(text, "  %s ", (*each)->op_type);
    print_some(text, (*each)->nodes.at, (*each)->nodes.count);
    kiln_print(text, ": %s\n", (*each)->reason);
  }
}

static void print_words(kiln_text *text, const kiln_division *division) {
  const kiln_split *split = &division->split;
  int counts[2] = {0};
  KILN_EACH(part, split->parts) counts[part->is_region] += part->nodes.count;
  kiln_print(text, "%d region%s, with %d of the %d nodes that compute on the inputs\n\n", split->region_count,
             split->region_count == 1 ? "" : "s", counts[1], counts[0] + counts[1]);
  kiln_print(text, "  Part        Nodes  Inputs  Outputs  First node\n");
  for (int i = 0; i < split->parts.count; i++) {
    const kiln_part *part = &division->parts[i];
    kiln_print(text, "  %-10s %6d %7d %8d  %s\n", kiln_split_part_name(text->arena, &split->parts.at[i]),
               part->node_count, part->input_count, part->output_count, part->node_count ? part->nodes[0] : "");
  }
  print_left_out(text, split);
  if (!division->idle_rules.count) return;
  kiln_print(text, "\nRules that match no node's name or operator type:");
  KILN_EACH(rule, division->idle_rules) kiln_print(text, " '%s'", *rule);
  kiln_print(text, "\n");
}

void kiln_print_division(kiln_text *text, const kiln_division *division, kiln_format format) {
  (format == KILN_FORMAT_JSON ? print_json : print_words)(text, division);
}
