/* The course of one call: check the line, build or load, run, report. */
#include <errno.h>
#include <string.h>
#include <sys/stat.h>

#include "saving.h"
#include "terminal.h"
#include "trtexec.h"

typedef struct {
  int count;
  char *const *words;
  const char *stage; /* trtexec's words for a failure at this point, or NULL */
  command_line line, native;
  const kiln_network *debugged;
  kiln_engine *engine;
} session;

static double mebibytes_in(const char *path) {
  struct stat file;
  return stat(path, &file) == 0 ? (double)file.st_size / (1 << 20) : 0;
}

static bool is_standalone(const session *s) { return find_setting(&s->native, "--buildDLAStandalone"); }

static void check_result_files(const session *s) {
  const command_line *line = &s->line;
  for (const setting *each = line->settings; each < line->settings + line->count; each++) {
    bool saves = is_setting(each, "--saveEngine");
    if (saves && is_standalone(s) && file_starts_with(each->value, ""))
      fail("'%s' is a file, but --buildDLAStandalone writes a folder here, and no loadable; choose another name",
           each->value);
    if (saves && is_standalone(s)) prepare_dla_folder(&s->native, each->value);
    else if (saves || starts_with(each->name, "--export")) check_result(line, each->value);
  }
}

/* ---- The engine */

static void save(void *argument) {
  const session *s = argument;
  const char *path = find_setting(&s->line, "--saveEngine")->value;
  hold_signals();
  if (is_standalone(s)) {
    print_note("%s", hand_over_to_dla(&s->native, s->engine, path));
    print_warning("'%s' is a folder, and not a DLA loadable. Run its trtexec.sh with TensorRT to make one.", path);
    return;
  }
  check(kiln_engine_save_with(s->engine, path, saved_weights(&s->native)));
  print_note("Created engine with size: %g MiB", mebibytes_in(path));
}

static void obtain_engine(session *s) {
  double start = now_milliseconds();
  if (find_setting(&s->line, "--loadEngine")) {
    s->engine = open_engine(&s->native);
    print_note("Loaded engine with size: %g MiB", mebibytes_in(s->native.operand));
    print_note("Engine deserialized in %g sec.", (now_milliseconds() - start) / 1e3);
  } else {
    s->engine = build_engine(&s->native);
    print_note("Engine built in %g sec.", (now_milliseconds() - start) / 1e3);
    if (find_setting(&s->line, "--saveEngine")) run_inner_scope(save, s);
  }
  print_note("Selected Device: %s", describe_device(s->engine));
}

static void load_once(void *line) { open_engine(line); }

static void time_loading(const session *s) {
  enum { LOADS = 5 };
  const setting *saved = find_setting(&s->line, "--saveEngine");
  command_line line = saved ? translate_loading(&s->line, saved->value) : s->native;
  double first = 0, start = now_milliseconds();
  for (int i = 0; i < LOADS; i++) {
    run_inner_scope(load_once, &line);
    if (i == 0) first = now_milliseconds() - start;
  }
  print_note("First deserialization time = %g milliseconds", first);
  print_note("Average deserialization time = %g milliseconds", (now_milliseconds() - start) / LOADS);
}

/* The header is the same in every format: see docs/engine-format.md. */
static void print_plan_version(const session *s) {
  enum { RELEASE_OFFSET = 16, RELEASE_BYTES = 16 };
  char header[RELEASE_OFFSET + RELEASE_BYTES + 1] = {0};
  FILE *file = is_engine_file(s->native.operand) ? fopen(s->native.operand, "rb") : NULL;
  bool whole = file && fread(header, sizeof header - 1, 1, file) == 1;
  if (file) fclose(file);
  if (!whole) {
    open_engine(&s->native); /* It says what else the file is. */
    fail("'%s' is a model, which has no plan version; give an engine with --loadEngine", s->native.operand);
  }
  print_note("Plan was created with TensorKiln version %s", header + RELEASE_OFFSET);
}

/* ---- Refitting */

static bool lacks_weights(const kiln_engine *engine) {
  int missing = 0;
  for (int i = 0; !missing && i < kiln_engine_weight_count(engine); i++)
    check(kiln_engine_weight(engine, i, &(kiln_tensor){0}, &missing));
  return missing;
}

static void refit(session *s) {
  const setting *model = find_setting(&s->line, "--refitFromOnnx");
  if (!model && lacks_weights(s->engine)) model = find_setting(&s->line, "--onnx");
  if (model) {
    s->engine =
        refit_engine(&(command_line){.count = 1, .settings = &(setting){"--refitFromOnnx", model->value}}, s->engine);
    print_note("Engine refitted from %s", model->value);
  }
  if (find_setting(&s->line, "--dumpRefit")) {
    print_note("Refittable weights:");
    list_weights(s->engine, false);
  }
  if (!find_setting(&s->line, "--timeRefit")) return;
  /* However few weights are new, all are folded and packed again. */
  kiln_engine *refitted;
  double start = now_milliseconds();
  check(kiln_engine_refit(s->engine, 0, NULL, NULL, NULL, &refitted));
  double milliseconds = now_milliseconds() - start;
  kiln_engine_destroy(refitted);
  print_note("Engine refitted in %g ms.", milliseconds);
}

/* ---- Running */

static void infer(session *s, const performance_plan *plan) {
  s->stage = "Inference set up failed";
  input_set made_up = choose_inputs(&s->line, s->engine);
  input_set inputs = load_raw_inputs(&made_up, find_setting(&s->line, "--loadInputs"));
  for (int i = 0; i < inputs.count; i++) {
    const char *name = kiln_engine_input_name(s->engine, i);
    if (inputs.origins[i]) print_note("Using values loaded from %s for input %s", inputs.origins[i], name);
    else print_note("Using random values for input %s", name);
    print_note("Input binding for %s with dimensions %s is created.", name,
               describe_binding(s->engine, KILN_SIDE_INPUT, i, inputs.tensors[i]));
  }
  const kiln_tensor *outputs = compute_outputs(&inputs);
  for (int i = 0; i < kiln_engine_output_count(s->engine); i++)
    print_note("Output binding for %s with dimensions %s is created.", kiln_engine_output_name(s->engine, i),
               describe_binding(s->engine, KILN_SIDE_OUTPUT, i, outputs[i]));
  s->stage = NULL;
  int64_t queries = report_performance(&s->line, &inputs, plan);
  report_tensors(&s->line, &inputs, outputs);
  report_layer_times(&s->line, &inputs, queries);
  if (s->debugged) save_debug_tensors(&s->line, &s->native, s->debugged, &inputs);
  check_accuracy(&s->line, &made_up);
}

static void run_line(session *s) {
  command_line *line = &s->line;
  check_presented_release();
  print_note("This is TensorKiln %s, not NVIDIA TensorRT. It follows the defaults and the log of trtexec %s.",
             kiln_version(), presented_release()->name);
  *line = parse_trtexec_line(s->count, s->words);
  s->native = translate_line(line);
  performance_plan plan = read_performance_flags(line);
  read_input_flags(line);
  wants_details(line);
  check_accuracy_flags(line);
  check_result_files(s);
  bool times_loading = find_setting(line, "--timeDeserialize");
  reject_together(line, "--timeDeserialize", "--buildDLAStandalone");
  if (times_loading && !find_setting(line, "--loadEngine") && !find_setting(line, "--saveEngine"))
    fail_usage("--timeDeserialize needs an engine file; add --saveEngine=FILE");

  s->stage = "Engine set up failed";
  if (find_setting(line, "--getPlanVersionOnly")) {
    print_plan_version(s);
    return;
  }
  load_plugins(&s->native);
  s->debugged = read_debug_flags(line);
  obtain_engine(s);
  refit(s);
  s->stage = NULL;
  report_engine(line, s->engine);
  if (times_loading) time_loading(s);
  else if (!find_setting(line, "--skipInference") && !find_setting(line, "--gpuArch") && !is_standalone(s))
    infer(s, &plan);
  else print_note("Skipped inference phase.");
}

static void work(void *argument) {
  session *s = argument;
  if (s->count == 0 || asks_for_help(s->count, s->words)) print_help(&trtexec_command);
  else run_line(s);
  if (fflush(stdout) != 0 || ferror(stdout)) fail("cannot write the results: %s", strerror(errno));
}

static void name_stage(void *stage) { fail("%s", (const char *)stage); }

int run_trtexec(int first_flag, int count, char *const *words) {
  session s = {count - first_flag, words + first_flag};
  start_log();
  print_verdict("RUNNING", count, words);
  bool passed = run_scope(work, &s) == EXIT_DONE;
  if (!passed && s.stage) run_scope(name_stage, (void *)s.stage);
  if (!asks_for_help(s.count, s.words)) print_verdict(passed ? "PASSED" : "FAILED", count, words);
  return passed ? EXIT_DONE : EXIT_FAILED;
}
