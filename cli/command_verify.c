#include <string.h>

#include "commands.h"
#include "engine_flags.h"
#include "page.h"
#include "samples.h"
#include "saved_outputs.h"
#include "terminal.h"

static const flag_group verify_flags = {
    "Verifying",
    (const flag_spec[]){
        {"--samples", "DIR", "Several samples: subfolders, .npz files or, with one input, any input files."},
        {"--expected", "DIR",
         "Compare with output_K.npy or .pb in DIR, or with an .npz file. A sample's own folder may hold them."},
        {"--tolerance", "E",
         "The relative error allowed. Default 1e-4; 1e-2 for fp16 and tf32; 3e-2 for bf16; 0.1 for 8 bits."},
        {"--reduce", "DIR", "On failure, write the smallest failing part of the model, and its inputs, to DIR."},
        {0}}};

typedef struct {
  kiln_verifier *verifier;
  const setting *expected;
  bool passed;
} verification;

static void destroy_verifier(void *verifier) { kiln_verifier_destroy(verifier); }

static void check_sample(void *user, int number, const input_set *sample) {
  (void)number;
  verification *v = user;
  const char *name = sample->path ? sample->path : sample->count && sample->origins[0] ? sample->origins[0] : NULL;
  const kiln_tensor *saved = NULL;
  if (v->expected) saved = load_saved_outputs(sample->engine, v->expected->value);
  else if (sample->path && has_saved_outputs(sample->path)) saved = load_saved_outputs(sample->engine, sample->path);
  int passed;
  check(kiln_verifier_check(v->verifier, name ? name : "made-up inputs", sample->tensors, saved, &passed));
  v->passed &= passed != 0;
}

static void check_single_sample(verification *v, input_set *inputs, const command_line *line) {
  load_inputs(inputs, line);
  if (v->expected) require_inputs(inputs);
  for (int i = 0; i < inputs->count; i++)
    if (!inputs->tensors[i].data)
      print_note("input '%s' is made up; real data, from --samples or --inputs, tells more",
                 kiln_engine_input_name(inputs->engine, i));
  make_up_inputs(inputs);
  check_sample(v, 0, inputs);
}

static const char *describe(const kiln_verifier *verifier, kiln_format format) {
  char *text;
  check(kiln_verifier_describe(verifier, format, &text));
  defer(kiln_free, text);
  return text;
}

/* The verdict is worth printing even if the diagnosis runs out of memory. */
static bool diagnose(const verification *v) {
  if (!v->passed) print_note("looking for the node that makes the error");
  kiln_status status = kiln_verifier_diagnose(v->verifier);
  if (status) print_warning("cannot look inside the engine: %s", kiln_status_message(status));
  kiln_status_destroy(status);
  return !status;
}

static void check_flags(const command_line *line) {
  reject_together(line, "--samples", "--inputs");
  reject_together(line, "--samples", "--input");
  reject_together(line, "--samples", "--expected");
  const setting *reduced = find_setting(line, "--reduce"), *tolerance = find_setting(line, "--tolerance");
  double value = number_setting(line, "--tolerance", 0, 1, 0);
  if (tolerance && (value == 0 || value == 1)) reject_setting(tolerance, "use a number between 0 and 1, such as 0.01");
  if (reduced) create_folder(reduced->value);
  if (reduced && list_folder(reduced->value).count)
    fail("the folder '%s' is not empty; give --reduce a new or empty one", reduced->value);
  check_result_file(line, "--html");
}

static void verify(const command_line *line) {
  input_set inputs = read_input_flags(line);
  check_flags(line);
  const setting *samples = find_setting(line, "--samples"), *reduced = find_setting(line, "--reduce");
  start_inputs(&inputs, open_engine(line));
  verification v = {.expected = find_setting(line, "--expected"), .passed = true};
  check(kiln_verifier_create(inputs.engine, number_setting(line, "--tolerance", 0, 1, 0), &v.verifier));
  defer(destroy_verifier, v.verifier);

  if (samples) visit_samples(samples->value, inputs.engine, &inputs, check_sample, &v);
  else check_single_sample(&v, &inputs, line);
  bool diagnosed = (!v.passed || wants_page(line)) && diagnose(&v);
  if (diagnosed && !v.passed && reduced) check(kiln_verifier_reduce(v.verifier, reduced->value));

  if (wants_page(line)) write_page(line, inputs.engine, "verify", describe(v.verifier, KILN_FORMAT_JSON));
  fputs(printable(describe(v.verifier, find_setting(line, "--json") ? KILN_FORMAT_JSON : KILN_FORMAT_TEXT)), stdout);
  fflush(stdout);
  if (!v.passed) fail("the engine is not within the tolerance");
}

const command_spec verify_command = {
    .name = "verify",
    .operand = "MODEL.onnx",
    .summary = "Compare an engine with the fp32 reference or saved outputs, and find where accuracy goes",
    .examples = "  kiln verify model.onnx --fp16 --samples=photos\n"
                "  kiln verify model.kiln --inputs=sample --expected=results --tolerance=1e-3\n",
    .groups =
        (const flag_group *const[]){&verify_flags, &page_flags, &input_flags, &image_flags, ENGINE_FLAG_GROUPS, NULL},
    .run = verify,
};
