#include "saving.h"

#include <sys/stat.h>

#include "engine_flags.h"
#include "json.h"
#include "text.h"

const flag_group saving_flags = {
    "Output",
    (const flag_spec[]){{"--saveEngine", "ENGINE", "The engine file to write. Required.", "-o"},
                        {"--refit", NULL, "Store no weight rounded, so that any few of them can be replaced."},
                        {"--stripWeights", NULL, "Leave the weights out. The engine runs once it is refitted."},
                        {0}}};

kiln_saved_weights saved_weights(const command_line *line) {
  if (find_setting(line, "--stripWeights")) return KILN_WEIGHTS_STRIPPED;
  return find_setting(line, "--refit") ? KILN_WEIGHTS_EXACT : KILN_WEIGHTS_COMPACT;
}

void report_saved(const command_line *line, const char *verb, const kiln_engine *engine, char *guard_report,
                  double seconds) {
  const char *path = find_setting(line, "--saveEngine")->value;
  struct stat file;
  int64_t bytes = stat(path, &file) == 0 ? file.st_size : 0;
  if (!find_setting(line, "--json")) {
    if (guard_report) puts(mask_control_characters(guard_report));
    printf("%s %s (%.2f MiB) for %s in %.2f s\n", verb, path, (double)bytes / (1 << 20), describe_device(engine),
           seconds);
    return;
  }
  json_writer json = {stdout};
  json_open(&json, NULL, '{');
  json_string(&json, "engine", path);
  json_device_members(&json, engine);
  json_integer(&json, "bytes", bytes);
  json_number(&json, "seconds", seconds);
  if (guard_report) json_verbatim(&json, "guard", guard_report);
  json_close(&json, '}');
}
