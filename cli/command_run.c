#include <inttypes.h>
#include <limits.h>

#include "classes.h"
#include "commands.h"
#include "engine_flags.h"
#include "inputs.h"
#include "json.h"
#include "npy.h"
#include "tensor.h"
#include "terminal.h"

enum { PREVIEW_COUNT = 6, MOST_ROWS_SHOWN = 64 };

static const flag_group trial_flags = {
    "Trying a model out",
    (const flag_spec[]){{"--random", NULL, "Make up the inputs that have no file, as bench does."}, {0}}};

static const flag_group output_flags = {
    "Outputs",
    (const flag_spec[]){{"--outputs", "DIR", "Create DIR and write output_K.npy there.", "-o"},
                        {"--top", "N", "Print the N best classes of the first output. Default 5 with --labels."},
                        {"--labels", "FILE", "The names of the classes, one on each line."},
                        {0}}};

typedef struct {
  const kiln_engine *engine;
  int count;
  kiln_tensor *tensors;
  const char **paths; /* each NULL unless written */
  ranking top;        /* of the first output; it has no rows unless asked for */
  text_list labels;
} run_result;

/* Nothing is published until everything is written. */
static void write_outputs(run_result *result, const char *folder) {
  hold_signals();
  create_folder(folder);
  staged_file **files = allocate(result->count, sizeof(staged_file *));
  for (int i = 0; i < result->count; i++) {
    result->paths[i] = join_path(folder, format_text("output_%d.npy", i));
    files[i] = stage_file(result->paths[i]);
    write_npy(files[i]->stream, &result->tensors[i]);
    finish_file(files[i]);
  }
  for (int i = 0; i < result->count; i++) publish_file(files[i]);
}

static void print_first_values(const kiln_tensor *tensor) {
  size_t count = tensor_count(tensor);
  int64_t shown = count < PREVIEW_COUNT ? (int64_t)count : PREVIEW_COUNT;
  kiln_tensor head = {.dtype = tensor->dtype, .rank = 1, .shape = &shown, .data = tensor->data};
  bool as_integers = !is_float(head.dtype) && head.dtype != KILN_UINT64;
  const void *values = convert_tensor(&head, as_integers ? KILN_INT64 : KILN_FLOAT64).data;
  fputs(" [", stdout);
  for (int i = 0; i < shown; i++) {
    if (i > 0) fputs(", ", stdout);
    if (as_integers) printf("%" PRId64, ((const int64_t *)values)[i]);
    else printf("%.6g", ((const double *)values)[i]);
  }
  fputs(count > PREVIEW_COUNT ? ", ...]" : "]", stdout);
}

static void print_top(const run_result *result) {
  const ranking *top = &result->top;
  for (int64_t row = 0; row < top->rows && row < MOST_ROWS_SHOWN; row++) {
    if (top->rows > 1) printf("  row %" PRId64 "\n", row);
    for (int i = 0; i < top->kept; i++) {
      const ranked_class *each = &top->best[row * top->kept + i];
      printf("  %6.2f%%  %5" PRId64, 100 * each->probability, each->index);
      if (result->labels.count > 0) printf("  %s", printable(result->labels.items[each->index]));
      putchar('\n');
    }
  }
  if (top->rows > MOST_ROWS_SHOWN) printf("  and %" PRId64 " more rows; --json has all\n", top->rows - MOST_ROWS_SHOWN);
}

static void print_text(const run_result *result) {
  for (int i = 0; i < result->count; i++) {
    printf("%s: %s", printable(kiln_engine_output_name(result->engine, i)), describe_tensor(&result->tensors[i]));
    bool is_ranked = i == 0 && result->top.rows > 0;
    if (result->paths[i]) printf(" -> %s", result->paths[i]);
    else if (!is_ranked) print_first_values(&result->tensors[i]);
    putchar('\n');
    if (is_ranked) print_top(result);
  }
}

static void print_top_json(json_writer *json, const run_result *result) {
  const ranking *top = &result->top;
  json_open(json, "top", '[');
  for (int64_t row = 0; row < top->rows; row++) {
    json_open(json, NULL, '[');
    for (int i = 0; i < top->kept; i++) {
      const ranked_class *each = &top->best[row * top->kept + i];
      json_open(json, NULL, '{');
      json_integer(json, "index", each->index);
      if (result->labels.count > 0) json_string(json, "label", result->labels.items[each->index]);
      json_number(json, "score", each->score);
      json_number(json, "probability", each->probability);
      json_close(json, '}');
    }
    json_close(json, ']');
  }
  json_close(json, ']');
}

static void print_json(const run_result *result) {
  json_writer json = {stdout};
  json_open(&json, NULL, '{');
  json_device_members(&json, result->engine);
  json_open(&json, "outputs", '[');
  for (int i = 0; i < result->count; i++) {
    json_open(&json, NULL, '{');
    json_tensor_members(&json, kiln_engine_output_name(result->engine, i), &result->tensors[i]);
    if (result->paths[i]) json_string(&json, "file", result->paths[i]);
    json_close(&json, '}');
  }
  json_close(&json, ']');
  if (result->top.kept > 0) print_top_json(&json, result);
  json_close(&json, '}');
}

static run_result run_once(const input_set *inputs) {
  kiln_context *context = create_context(inputs);
  check(kiln_context_run(context));
  run_result result = {.engine = inputs->engine, .count = kiln_engine_output_count(inputs->engine)};
  result.tensors = allocate(result.count, sizeof *result.tensors);
  result.paths = allocate(result.count, sizeof *result.paths);
  for (int i = 0; i < result.count; i++) {
    check(kiln_context_output(context, i, &result.tensors[i]));
    result.tensors[i] = unpack_tensor(result.engine, KILN_SIDE_OUTPUT, i, &result.tensors[i]);
  }
  return result;
}

static void run(const command_line *line) {
  const setting *labels = find_setting(line, "--labels"), *folder = find_setting(line, "--outputs");
  int top_count = (int)integer_setting(line, "--top", 1, INT_MAX, labels ? 5 : 0);
  input_set inputs = read_input_flags(line);
  blob label_file = labels ? read_file(labels->value) : (blob){0};

  start_inputs(&inputs, open_engine(line));
  load_inputs(&inputs, line);
  if (find_setting(line, "--random")) make_up_inputs(&inputs);
  require_inputs(&inputs);
  run_result result = run_once(&inputs);
  if (top_count > 0 && result.count > 0) {
    result.top = rank_classes(&result.tensors[0], top_count);
    if (labels) result.labels = parse_labels(label_file, result.top.class_count);
  }
  if (folder) write_outputs(&result, folder->value);
  if (find_setting(line, "--json")) {
    print_json(&result);
  } else {
    print_note("ran on %s", describe_device(result.engine));
    print_text(&result);
  }
}

const command_spec run_command = {
    .name = "run",
    .operand = "ENGINE",
    .summary = "Run an engine or ONNX model once, on tensors or images",
    .examples = "  kiln run model.kiln --inputs=sample --outputs=results\n"
                "  kiln run resnet.onnx --input cat.jpg --labels=imagenet.txt --cropFraction=0.875 \\\n"
                "      --mean=0.485,0.456,0.406 --std=0.229,0.224,0.225\n",
    .groups =
        (const flag_group *const[]){&input_flags, &trial_flags, &output_flags, &image_flags, ENGINE_FLAG_GROUPS, NULL},
    .run = run,
};
