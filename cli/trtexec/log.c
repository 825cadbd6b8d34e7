/* The lines and files that scripts parse. */
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "terminal.h"
#include "trtexec.h"

#define RELEASE_VARIABLE "KILN_TENSORRT_VERSION"

static const tensorrt_release releases[] = {
    {"10.16", 10, "[TensorRT v101600] [b0]"}, {"8.6", 8, "[TensorRT v8601]"}, {"11.1", 11, "[TensorRT v110100] [b0]"}};

/* The major number decides. */
static const tensorrt_release *find_release(void) {
  const char *wanted = getenv(RELEASE_VARIABLE);
  for (int i = 0; i < COUNT_OF(releases); i++)
    if (!wanted || !*wanted || strtol(wanted, NULL, 10) == releases[i].major) return &releases[i];
  return NULL;
}

const tensorrt_release *presented_release(void) { return find_release() ? find_release() : releases; }

void check_presented_release(void) {
  if (!find_release()) fail_usage("%s is '%s'; use 8.6, 10.16 or 11", RELEASE_VARIABLE, getenv(RELEASE_VARIABLE));
}

/* Each line is flushed, so that the two streams keep their order in one file. */
static void write_line(message_level level, bool from_library, const char *text) {
  static const char letters[] = {
      [MESSAGE_ERROR] = 'E', [MESSAGE_WARNING] = 'W', [MESSAGE_NOTE] = 'I', [MESSAGE_DETAIL] = 'V'};
  char stamp[32];
  strftime(stamp, sizeof stamp, "%m/%d/%Y-%H:%M:%S", localtime_r(&(time_t){time(NULL)}, &(struct tm){0}));
  FILE *stream = level >= MESSAGE_NOTE ? stdout : stderr;
  fflush(stdout);
  fprintf(stream, "[%s] [%c] %s%s\n", stamp, letters[level], from_library ? "[TRT] " : "", text);
  fflush(stream);
}

void start_log(void) { set_message_writer(write_line); }

void print_verdict(const char *verdict, int count, char *const *words) {
  printf("&&&& %s TensorRT.trtexec %s #", verdict, presented_release()->banner);
  for (int i = 0; i < count; i++) printf(" %s", words[i]);
  putchar('\n');
  fflush(stdout);
}

typedef struct {
  const char *path;
  json_content write;
  const void *user;
} export;

static void write_export(void *argument) {
  const export *e = argument;
  hold_signals();
  staged_file *file = stage_file(e->path);
  e->write(&(json_writer){file->stream}, e->user);
  finish_file(file);
  publish_file(file);
}

void save_json(const char *path, json_content write, const void *user) {
  run_inner_scope(write_export, &(export){path, write, user});
}

void export_json(const command_line *line, const char *flag, json_content write, const void *user) {
  const setting *file = find_setting(line, flag);
  if (file) save_json(file->value, write, user);
}

void check_result(const command_line *line, const char *path) {
  for (const setting *each = line->settings; each < line->settings + line->count; each++)
    if (find_choice("--onnx|--loadEngine|--refitFromOnnx|--calib", each->name) >= 0 && is_same_file(each->value, path))
      fail("a result would overwrite '%s', which %s reads; choose another name", path, each->name);
  require_writable(path);
}
