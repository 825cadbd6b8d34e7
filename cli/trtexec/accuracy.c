/* Comparing outputs with the files of --loadRefOutputs. */
#include <float.h>
#include <math.h>

#include "tensor.h"
#include "terminal.h"
#include "trtexec.h"

#define ALGORITHMS "l0|l1|l2|lInf|cos"
typedef enum { SHARE_OUTSIDE, MEAN_ABSOLUTE, MEAN_SQUARED, LARGEST, COSINE } algorithm;

typedef struct {
  algorithm algorithm;
  double threshold, absolute, relative;
} measure;

static measure read_measure(const command_line *line) {
  return (measure){choice_setting(line, "--accuracyAlgorithm", ALGORITHMS, SHARE_OUTSIDE),
                   number_setting(line, "--accuracyThreshold", 0, DBL_MAX, 0),
                   number_setting(line, "--atol", 0, DBL_MAX, 1e-5), number_setting(line, "--rtol", 0, DBL_MAX, 1e-5)};
}

typedef struct {
  const setting *inputs, *outputs;
} reference_pair;

/* Reads the pair that starts at *at, and returns false after the last one. */
static bool next_pair(const command_line *line, int *at, reference_pair *out_pair) {
  *out_pair = (reference_pair){0};
  for (const setting *each = line->settings + *at; each < line->settings + line->count; each++, ++*at) {
    if (is_setting(each, "--refPair")) {
      parse_integer(each, each->value, 0, INT32_MAX);
      if (out_pair->inputs || out_pair->outputs) break;
    }
    const setting **slot = is_setting(each, "--loadInputs")       ? &out_pair->inputs
                           : is_setting(each, "--loadRefOutputs") ? &out_pair->outputs
                                                                  : NULL;
    if (!slot) continue;
    if (*slot) fail_usage("%s is given twice; keep one, or start each pair with --refPair=N", each->name);
    parse_named_list(*slot = each);
  }
  return out_pair->inputs || out_pair->outputs;
}

void check_accuracy_flags(const command_line *line) {
  if (read_measure(line).threshold == 0 && find_setting(line, "--loadRefOutputs"))
    fail_usage("--loadRefOutputs needs a limit above 0; add --accuracyThreshold=E");
  reference_pair pair;
  for (int at = 0; next_pair(line, &at, &pair);)
    if (!pair.outputs && find_setting(line, "--refPair"))
      reject_setting(pair.inputs, "its pair has no --loadRefOutputs");
}

/* Equal infinities and NaNs agree. Any other makes the loss NaN or infinite, which passes no threshold. */
static double loss(const measure *m, const double *got, const double *want, size_t count) {
  double total = 0, dot = 0, got_squares = 0, want_squares = 0;
  for (size_t i = 0; i < count; i++) {
    if (!isfinite(want[i]) && (got[i] == want[i] || (isnan(got[i]) && isnan(want[i])))) continue;
    double error = fabs(got[i] - want[i]);
    if (m->algorithm == SHARE_OUTSIDE)
      total += !(isfinite(error) && error <= m->absolute + m->relative * fabs(want[i]));
    else if (m->algorithm == LARGEST) total = isnan(total) || error <= total ? total : error;
    else total += m->algorithm == MEAN_SQUARED ? error * error : error;
    dot += got[i] * want[i];
    got_squares += got[i] * got[i];
    want_squares += want[i] * want[i];
  }
  if (total == 0 || m->algorithm == LARGEST) return total;
  if (m->algorithm != COSINE) return total / (double)count;
  return dot == 0 ? 1 : 1 - dot / (sqrt(got_squares) * sqrt(want_squares));
}

typedef struct {
  const input_set *made_up;
  measure measure;
  reference_pair pair;
  int number, misses;
} comparison;

static void compare_pair(void *argument) {
  comparison *c = argument;
  const kiln_engine *engine = c->made_up->engine;
  const char **files = match_files(engine, KILN_SIDE_OUTPUT, c->pair.outputs);
  input_set inputs = load_raw_inputs(c->made_up, c->pair.inputs);
  const kiln_tensor *outputs = compute_outputs(&inputs);
  for (int i = 0; i < kiln_engine_output_count(engine); i++) {
    if (!files[i]) continue;
    const char *name = kiln_engine_output_name(engine, i);
    kiln_tensor wanted = read_binding(files[i], engine, KILN_SIDE_OUTPUT, i, &outputs[i]);
    wanted = unpack_tensor(engine, KILN_SIDE_OUTPUT, i, &wanted);
    kiln_tensor got = unpack_tensor(engine, KILN_SIDE_OUTPUT, i, &outputs[i]);
    double found = loss(&c->measure, convert_tensor(&got, KILN_FLOAT64).data,
                        convert_tensor(&wanted, KILN_FLOAT64).data, tensor_count(&wanted));
    bool passes = found <= c->measure.threshold;
    c->misses += !passes;
    print_note("Accuracy of %s in pair %d: %s loss = %g, %s the threshold of %g", name, c->number,
               split_text(ALGORITHMS, '|').items[c->measure.algorithm], found, passes ? "within" : "above",
               c->measure.threshold);
  }
}

void check_accuracy(const command_line *line, const input_set *made_up) {
  comparison c = {made_up, read_measure(line)};
  for (int at = 0; next_pair(line, &at, &c.pair); c.number++)
    if (c.pair.outputs) run_inner_scope(compare_pair, &c);
  if (c.misses)
    fail("Accuracy validation failed for %d output%s; 'kiln verify' finds where accuracy goes", c.misses,
         c.misses == 1 ? "" : "s");
}
