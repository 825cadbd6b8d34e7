/* The page is page/page.html with its style, its script and the data put in. The script does all the drawing. */
#include "page.h"

#include <string.h>

#include "files.h"
#include "json.h"
#include "page_files.h"

const flag_group page_flags = {
    "Web page",
    (const flag_spec[]){{"--html", "FILE", "Also write the result, and the fused graph, as one web page."}, {0}}};

bool wants_page(const command_line *line) { return find_setting(line, "--html"); }

typedef struct {
  const char *model, *command, *engine, *result;
} page_data;

static void write_data(json_writer *json, const void *user) {
  const page_data *data = user;
  json_open(json, NULL, '{');
  json_string(json, "model", data->model);
  json_string(json, "command", data->command);
  json_verbatim(json, "engine", data->engine);
  if (data->result) json_verbatim(json, data->command, data->result);
  json_close(json, '}');
}

/* In JSON these characters occur only inside strings. Without them, no name can end the element that holds it. */
static void write_inert(FILE *stream, const char *json) {
  for (; *json; json++) {
    if (strchr("<>&", *json)) fprintf(stream, "\\u%04x", (unsigned)*json);
    else fputc(*json, stream);
  }
}

/* Copies the template up to `marker`, and returns what follows that. */
static const char *write_until(FILE *stream, const char *template, const char *marker) {
  const char *at = strstr(template, marker);
  fwrite(template, 1, at - template, stream);
  return at + strlen(marker);
}

void write_page(const command_line *line, const kiln_engine *engine, const char *command, const char *result) {
  char *description;
  check(kiln_engine_describe(engine, KILN_FORMAT_JSON, &description));
  defer(kiln_free, description);
  const char *slash = strrchr(line->operand, '/');
  const char *data =
      json_text(write_data, &(page_data){slash ? slash + 1 : line->operand, command, description, result});

  hold_signals();
  staged_file *file = stage_file(find_setting(line, "--html")->value);
  const char *rest = write_until(file->stream, page_html, "{{style}}");
  fputs(page_css, file->stream);
  rest = write_until(file->stream, rest, "{{data}}");
  write_inert(file->stream, data);
  rest = write_until(file->stream, rest, "{{script}}");
  fputs(page_js, file->stream);
  fputs(rest, file->stream);
  finish_file(file);
  publish_file(file);
}
