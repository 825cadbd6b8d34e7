/* Checks the flags and builds the engine. python/tensorkiln/ray/_command.py serves it. */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "commands.h"
#include "engine_flags.h"
#include "files.h"
#include "json.h"
#include "python.h"
#include "values.h"

static const flag_group serving_flags = {
    "Serving", (const flag_spec[]){
                   {"--host", "ADDRESS", "Where to listen. Default 127.0.0.1; 0.0.0.0 lets anyone in, with no login."},
                   {"--port", "N", "Default 8000; 0 takes a free one."},
                   {"--name", "NAME", "The model's name in URLs. Default: the file's, without its extension."},
                   {"--replicas", "N", "Processes with an engine each. Default 1."},
                   {"--maxBatch", "N", "Join requests up to this many rows, within the profiles. Default 32."},
                   {"--maxDelay", "MS", "How long a request may wait for others to join it. Default 2."},
                   {"--maxQueue", "N", "Answer 503 once this many requests wait for a replica. Default 256."},
                   {"--maxRequestSize", "SIZE", "Answer 413 to a larger body: 64 (MiB), the default, or 512K."},
                   {"--rayAddress", "HOST:PORT", "Serve on this Ray cluster, instead of starting a private one."},
                   {0}}};

typedef struct {
  const command_line *line;
  const char *target;
  int descriptor; /* of the engine file, which Python inherits */
} served_engine;

static void open_descriptor(served_engine *served, const char *path) {
  served->descriptor = open(path, O_RDONLY);
  if (served->descriptor < 0) fail("cannot read '%s': %s", path, strerror(errno));
}

static void remove_path(void *path) { remove(path); }

static void prepare_engine(void *argument) {
  served_engine *served = argument;
  const command_line *line = served->line;
  bool is_ready = is_engine_file(line->operand) && !find_setting_in(line, &refit_flags);
  /* A cluster may have GPUs where this machine has none. */
  if (is_ready && find_setting(line, "--rayAddress")) {
    open_descriptor(served, line->operand);
    return;
  }
  kiln_engine *engine = open_engine(line);
  served->target = kiln_engine_target(engine) == KILN_TARGET_CUDA ? "cuda" : "cpu";
  if (is_ready) {
    open_descriptor(served, line->operand);
    return;
  }
  hold_signals();
  const char *temporary = getenv("TMPDIR");
  char *folder = format_text("%s/kiln-XXXXXX", temporary && *temporary ? temporary : "/tmp");
  if (!mkdtemp(folder)) fail("cannot create '%s': %s; set TMPDIR to a folder for the engine", folder, strerror(errno));
  defer(remove_path, folder);
  char *path = format_text("%s/engine.kiln", folder);
  defer(remove_path, path);
  check(kiln_engine_save(engine, path));
  open_descriptor(served, path);
}

static const char *text_setting(const command_line *line, const char *name, const char *otherwise) {
  const setting *given = find_setting(line, name);
  if (given && !*given->value) reject_setting(given, "give a value");
  return given ? given->value : otherwise;
}

static const char *file_stem(const char *path) {
  const char *name = basename(path), *dot = strrchr(name, '.');
  return dot ? copy_text(name, (size_t)(dot - name)) : name;
}

static void write_order(json_writer *json, const void *user) {
  const served_engine *served = user;
  const command_line *line = served->line;
  const setting *size = find_setting(line, "--maxRequestSize");
  int64_t max_bytes = size ? parse_bytes(size, size->value) : 64 << 20;
  if (max_bytes < 1) reject_setting(size, "give a size above 0");
  json_open(json, NULL, '{');
  json_integer(json, "engine_descriptor", served->descriptor);
  json_string(json, "target", served->target);
  json_string(json, "host", text_setting(line, "--host", "127.0.0.1"));
  json_integer(json, "port", integer_setting(line, "--port", 0, 65535, 8000));
  json_string(json, "name", text_setting(line, "--name", file_stem(line->operand)));
  json_integer(json, "replicas", integer_setting(line, "--replicas", 1, 10000, 1));
  json_integer(json, "threads", integer_setting(line, "--threads", 0, INT_MAX, 0));
  json_integer(json, "max_batch", integer_setting(line, "--maxBatch", 1, 1 << 20, 32));
  json_number(json, "max_delay_ms", number_setting(line, "--maxDelay", 0, 60000, 2));
  json_integer(json, "max_queue", integer_setting(line, "--maxQueue", 1, INT_MAX, 256));
  json_integer(json, "max_request_bytes", max_bytes);
  json_string(json, "ray_address", text_setting(line, "--rayAddress", ""));
  json_verbatim(json, "ignore_engine_code", find_setting(line, "--ignoreEngineCode") ? "true" : "false");
  json_verbatim(json, "verbose", find_setting(line, "--verbose") ? "true" : "false");
  json_verbatim(json, "json", find_setting(line, "--json") ? "true" : "false");
  json_open(json, "plugins", '[');
  for (const setting *given = line->settings; given < line->settings + line->count; given++) {
    if (!is_setting(given, "--plugins")) continue;
    char *absolute = realpath(given->value, NULL);
    defer(free, absolute);
    json_string(json, NULL, absolute ? absolute : given->value);
  }
  json_close(json, ']');
  json_close(json, '}');
}

static void serve(const command_line *line) {
  const setting *device = find_setting(line, "--device");
  if (device) reject_setting(device, "Ray gives replicas their GPUs; choose among them with CUDA_VISIBLE_DEVICES");
  static const char *const targets[] = {"auto", "cpu", "cuda", "auto"};
  served_engine served = {line, targets[choice_setting(line, "--target", "auto|cpu|cuda|dla", 0)]};
  json_text(write_order, &served); /* Bad flags and a missing Python should not wait for a long build. */
  const char *python = find_python("ray fastapi uvicorn", "ray");
  run_inner_scope(prepare_engine, &served);
  hand_over_to_python(python, "tensorkiln.ray._command", json_text(write_order, &served));
}

const command_spec serve_command = {
    .name = "serve",
    .operand = "ENGINE",
    .summary = "Answer Open Inference (KServe v2) requests over HTTP, on Ray Serve",
    .examples = "  kiln serve model.kiln\n"
                "  kiln serve model.onnx --fp16 --dim batch=1:8:32 --replicas=2 --port=9000\n",
    .groups = (const flag_group *const[]){&serving_flags, ENGINE_FLAG_GROUPS, NULL},
    .run = serve,
};
