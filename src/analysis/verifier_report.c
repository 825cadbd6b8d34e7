/* Describes a verification, as text for people and as JSON for programs. */
#include <math.h>

#include "analysis/verifier.h"

enum { MOST_LISTED = 6, WIDEST_NAME = 40 };

static const kiln_probe *find_probe(const kiln_trace *trace, const char *name) {
  KILN_EACH(probe, trace->probes)
    if (!strcmp(probe->name, name)) return probe;
  return NULL;
}

/* What the culprit reads of the model's inputs and of probed tensors. The former have no node, and no error. */
typedef KILN_LIST(kiln_probe) operands;

static operands operands_of(kiln_arena *arena, const kiln_worst_sample *worst) {
  const kiln_finding *finding = &worst->finding;
  const kiln_node *reader = finding->only_when_fused ? finding->group.at[0] : finding->node;
  operands list = {0};
  KILN_EACH(name, reader->inputs) {
    if (list.count && !strcmp(list.at[list.count - 1].name, *name)) continue;
    const kiln_probe *probe = find_probe(&finding->trace, *name);
    const kiln_tensor *input = kiln_tensors_find(&worst->inputs, *name);
    if (probe) KILN_PUSH(arena, list, *probe);
    if (!input) continue;
    kiln_range range = kiln_range_of(input);
    KILN_PUSH(arena, list, (kiln_probe){*name, NULL, *input, .range = range, .exact_range = range});
  }
  return list;
}

/* ---- Text */

static const char *number_text(kiln_arena *arena, double value) {
  return isnan(value) ? "-" : kiln_sprintf(arena, "%.2e", value);
}

static void print_outputs(kiln_text *text, const kiln_verifier *verifier) {
  const kiln_engine *engine = verifier->engine;
  int width = 11;
  for (int i = 0; i < kiln_engine_output_count(engine); i++)
    width = KILN_MAX(width, (int)strnlen(kiln_engine_output_name(engine, i), WIDEST_NAME));
  kiln_print(text, "\n%-*s %11s %13s %9s %7s %8s\n", width, "Output", "relative L2", "largest error", "cosine", "NaN",
             "infinity");
  for (int i = 0; i < kiln_engine_output_count(engine); i++) {
    const kiln_checked_output *output = &verifier->outputs[i];
    const kiln_difference *d = &output->difference;
    bool fails = d->error > verifier->tolerance;
    kiln_print(text, "%-*s %11s %13s %9s %7" PRId64 " %8" PRId64 "  %s", width, kiln_engine_output_name(engine, i),
               number_text(text->arena, d->relative_l2), number_text(text->arena, d->largest),
               isnan(d->cosine) ? "-" : kiln_sprintf(text->arena, "%.6f", d->cosine), d->nans, d->infinities,
               fails ? "FAILS" : "ok");
    if (fails && verifier->samples.count > 1) kiln_print(text, " on %s", verifier->samples.at[output->sample].name);
    if (d->shapes_differ) kiln_print(text, ": its shape is %s, not %s", output->shape, output->wanted_shape);
    else if (fails && isfinite(d->error) && d->error != d->relative_l2)
      kiln_print(text, ": %" PRId64 " of its elements differ", d->differing);
    kiln_print(text, "\n");
  }
  kiln_print(text, "\n");
}

static void print_samples(kiln_text *text, const kiln_verifier *verifier) {
  const kiln_checked_sample *tied = NULL, *stale = NULL;
  int failures = 0, ties = 0;
  KILN_EACH(sample, verifier->samples) {
    failures += sample->error > verifier->tolerance;
    ties += sample->chooser != NULL;
    if (sample->chooser && (!tied || sample->score_error > tied->score_error)) tied = sample;
    if (!stale && sample->saved_error > verifier->tolerance) stale = sample;
  }
  if (tied)
    kiln_print(text,
               "Choices     On %d sample%s the engine chooses differently, so the reference was made to follow it.\n"
               "            The scores of node '%s' (%s) are off by %.2e%s.\n",
               ties, ties == 1 ? "" : "s", tied->chooser->label, tied->chooser->op_type, tied->score_error,
               tied->score_error > verifier->tolerance ? ", which FAILS" : ": these are near-ties");
  if (stale)
    kiln_print(text,
               "Saved       The reference itself is %.2e from the saved outputs of %s.\n"
               "            Check that they come from this model and these inputs.\n",
               stale->saved_error, stale->name);
  if (failures) kiln_print(text, "Result      FAILED on %d of %d", failures, verifier->samples.count);
  else kiln_print(text, "Result      passed on %d", verifier->samples.count);
  kiln_print(text, " sample%s\n", verifier->samples.count == 1 ? "" : "s");
}

static void print_range(kiln_text *text, const kiln_range *range) {
  if (range->any_finite) kiln_print(text, "%.5g to %.5g", range->least, range->greatest);
  else kiln_print(text, "nothing finite");
  if (range->nans) kiln_print(text, ", %" PRId64 " NaN", range->nans);
  if (range->infinities) kiln_print(text, ", %" PRId64 " infinite", range->infinities);
}

static void print_probe(kiln_text *text, const char *role, const kiln_probe *probe) {
  kiln_print(text, "  %-9s '%s': ", role, probe->name);
  print_range(text, &probe->range);
  if (probe->node) kiln_print(text, "; error %.2e", probe->difference.error);
  kiln_print(text, "\n");
}

static void print_culprit(kiln_text *text, const kiln_verifier *verifier) {
  const kiln_finding *finding = &verifier->worst->finding;
  const kiln_probe *result = &finding->trace.probes.at[finding->probe];
  kiln_print(text, "\nNode        '%s' (%s) %s\n", finding->node->label, finding->node->op_type,
             kiln_is_diffuse(finding, verifier->tolerance) ? "adds to an error that builds up over many nodes"
             : finding->only_when_fused                    ? "ends the fused group that makes the error"
                                                           : "makes the error");
  if (finding->only_when_fused) {
    kiln_print(text, "  group    ");
    for (int i = 0; i < finding->group.count && i < MOST_LISTED; i++)
      kiln_print(text, "%s '%s'", i ? "," : "", finding->group.at[i]->label);
    if (finding->group.count > MOST_LISTED) kiln_print(text, " and %d more", finding->group.count - MOST_LISTED);
    kiln_print(text, "\n");
  }
  operands inputs = operands_of(text->arena, verifier->worst);
  for (int i = 0; i < inputs.count && i < MOST_LISTED; i++) print_probe(text, "input", &inputs.at[i]);
  print_probe(text, "result", result);
  kiln_print(text, "  should be ");
  print_range(text, &result->exact_range);
  kiln_print(text, "\n  effect    the outputs' error goes from %.2e to %.2e\n", finding->before, finding->after);
}

/* It will be pasted into a shell, and holds names from a file that others wrote. */
static void print_shell_word(kiln_text *text, const char *word) {
  static const char harmless[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+=/.,:@%";
  const char *quote = word[strspn(word, harmless)] ? "'" : "";
  kiln_print(text, "%s", quote);
  for (; *word; word++) kiln_print(text, *word == '\'' ? "'\\'%c" : "%c", *word);
  kiln_print(text, "%s", quote);
}

static void print_diagnosis(kiln_text *text, const kiln_verifier *verifier) {
  const kiln_worst_sample *worst = verifier->worst;
  if (worst->finding.node) {
    print_culprit(text, verifier);
    kiln_print(text, "Fix         ");
    if (worst->remedy.flag) print_shell_word(text, worst->remedy.flag);
    kiln_print(text, "%s%s\n", worst->remedy.flag ? "\n            " : "", worst->remedy.advice);
  } else if (verifier->engine->dla) {
    kiln_print_dla_trace(text, verifier->engine, &worst->finding.trace);
  } else if (verifier->samples.at[worst->sample].saved) {
    kiln_print(text, "\nNode        none: the engine is within the tolerance of the reference\n");
  } else {
    kiln_print(text, "\nNode        none: the error goes away when the engine's tensors are observed. Please report "
                     "this model.\n");
  }
  if (worst->reduced_folder)
    kiln_print(text, "Reduced     to %d node%s, with inputs, in %s\n", worst->reduced_nodes,
               worst->reduced_nodes == 1 ? "" : "s", worst->reduced_folder);
}

void kiln_print_verification(kiln_text *text, const kiln_verifier *verifier) {
  int saved = 0;
  KILN_EACH(sample, verifier->samples) saved += sample->saved;
  kiln_print(text, "Target      %s (%s)\n", verifier->engine->device->backend->name,
             kiln_engine_device_name(verifier->engine));
  kiln_print(text, "Against     %s, within %g\n",
             !saved                             ? "the fp32 reference"
             : saved == verifier->samples.count ? "saved outputs"
                                                : "saved outputs or else the fp32 reference",
             verifier->tolerance);
  print_outputs(text, verifier);
  print_samples(text, verifier);
  if (verifier->worst->diagnosed && !kiln_verifier_passes(verifier)) print_diagnosis(text, verifier);
}

/* ---- JSON. Each `put_` function writes a member, and the comma before it unless it is its object's first. */

static void put_key(kiln_text *text, const char *key) {
  kiln_print(text, "%s\"%s\": ", text->data[text->length - 1] == '{' ? "" : ", ", key);
}

static void put_raw(kiln_text *text, const char *key, const char *json) {
  put_key(text, key);
  kiln_print(text, "%s", json);
}

static void put_string(kiln_text *text, const char *key, const char *string) {
  put_key(text, key);
  if (string) kiln_print_json_string(text, string);
  else kiln_print(text, "null");
}

static void put_number(kiln_text *text, const char *key, double value) {
  put_key(text, key);
  if (isfinite(value)) kiln_print(text, "%.9g", value);
  else kiln_print(text, "null");
}

static void put_bool(kiln_text *text, const char *key, bool value) { put_raw(text, key, value ? "true" : "false"); }

static void begin_item(kiln_text *text) { kiln_print(text, text->data[text->length - 1] == '[' ? "\n  {" : ",\n  {"); }

static void put_range(kiln_text *text, const char *key, const kiln_range *range) {
  put_raw(text, key, "{");
  put_number(text, "min", range->any_finite ? range->least : NAN);
  put_number(text, "max", range->any_finite ? range->greatest : NAN);
  put_number(text, "nans", (double)range->nans);
  put_number(text, "infinities", (double)range->infinities);
  kiln_print(text, "}");
}

static void put_probe_members(kiln_text *text, const kiln_probe *probe) {
  put_string(text, "name", probe->name);
  put_string(text, "node", probe->node ? probe->node->label : NULL);
  put_number(text, "error", probe->difference.error);
  put_range(text, "range", &probe->range);
  put_range(text, "reference_range", &probe->exact_range);
}

static void put_probes(kiln_text *text, const char *key, const kiln_probe *probes, int count) {
  put_raw(text, key, "[");
  for (int i = 0; i < count; i++) {
    begin_item(text);
    put_probe_members(text, &probes[i]);
    kiln_print(text, "}");
  }
  kiln_print(text, "]");
}

static void put_outputs(kiln_text *text, const kiln_verifier *verifier) {
  put_raw(text, "outputs", "[");
  for (int i = 0; i < kiln_engine_output_count(verifier->engine); i++) {
    const kiln_difference *d = &verifier->outputs[i].difference;
    begin_item(text);
    put_string(text, "name", kiln_engine_output_name(verifier->engine, i));
    put_bool(text, "passed", d->error <= verifier->tolerance);
    put_string(text, "sample", verifier->samples.at[verifier->outputs[i].sample].name);
    put_number(text, "relative_l2", d->relative_l2);
    put_number(text, "largest_error", d->largest);
    put_number(text, "cosine", d->cosine);
    put_number(text, "nans", (double)d->nans);
    put_number(text, "infinities", (double)d->infinities);
    kiln_print(text, "}");
  }
  kiln_print(text, "]");
}

static void put_samples(kiln_text *text, const kiln_verifier *verifier) {
  put_raw(text, "samples", "[");
  KILN_EACH(sample, verifier->samples) {
    begin_item(text);
    put_string(text, "name", sample->name);
    put_bool(text, "passed", sample->error <= verifier->tolerance);
    put_string(text, "against", sample->saved ? "saved" : "reference");
    put_number(text, "error", sample->error);
    if (sample->chooser) {
      put_raw(text, "choices", "{");
      put_string(text, "node", sample->chooser->label);
      put_number(text, "score_error", sample->score_error);
      kiln_print(text, "}");
    }
    kiln_print(text, "}");
  }
  kiln_print(text, "]");
}

static void put_culprit(kiln_text *text, const kiln_verifier *verifier) {
  const kiln_finding *finding = &verifier->worst->finding;
  put_raw(text, "culprit", "{");
  put_probe_members(text, &finding->trace.probes.at[finding->probe]);
  put_string(text, "op_type", finding->node->op_type);
  put_string(text, "kind",
             kiln_is_diffuse(finding, verifier->tolerance) ? "diffuse"
             : finding->only_when_fused                    ? "group"
                                                           : "node");
  operands inputs = operands_of(text->arena, verifier->worst);
  put_probes(text, "inputs", inputs.at, inputs.count);
  kiln_print(text, "}");

  const kiln_remedy *remedy = &verifier->worst->remedy;
  put_raw(text, "fix", "{");
  put_string(text, "flag", remedy->flag);
  put_string(text, "advice", remedy->advice);
  put_number(text, "error", remedy->error);
  kiln_print(text, "}");
}

void kiln_print_verification_json(kiln_text *text, const kiln_verifier *verifier) {
  const kiln_worst_sample *worst = verifier->worst;
  kiln_print(text, "{");
  put_string(text, "target", verifier->engine->device->backend->name);
  put_string(text, "device", kiln_engine_device_name(verifier->engine));
  put_bool(text, "passed", kiln_verifier_passes(verifier));
  put_number(text, "tolerance", verifier->tolerance);
  put_outputs(text, verifier);
  put_samples(text, verifier);
  if (worst->diagnosed && worst->finding.node) put_culprit(text, verifier);
  if (worst->reduced_folder) put_number(text, "reduced_nodes", worst->reduced_nodes);
  if (worst->diagnosed) put_probes(text, "tensors", worst->finding.trace.probes.at, worst->finding.trace.probes.count);
  kiln_print(text, "}\n");
}
