/* The flags that build for DLA. */
#include <string.h>

#include "engine_flags.h"
#include "files.h"
#include "values.h"

#define CHIPS "orin|xavier"

const flag_group dla_flags = {
    "DLA, in a software model",
    (const flag_spec[]){
        {"--useDLACore", "0|1",
         "Build for this DLA core. Unlike --target=dla, it lets --target say where the model runs."},
        {"--dlaChip", CHIPS, "Whose limits apply. Default orin."},
        {"--allowGPUFallback", NULL, "Leave to the GPU what DLA cannot run, instead of failing."},
        {"--layerDeviceTypes", "LAYER:GPU|DLA,...", "Place nodes. LAYER is as for --layerPrecisions.", .repeats = true},
        {"--buildDLAStandalone", NULL, "Write, in the folder -o, what NVIDIA's compiler needs to make a loadable."},
        {0}}};

void apply_dla_flags(const command_line *line, kiln_options *options, bool is_target) {
  if (!is_target && !find_setting(line, "--useDLACore")) {
    const setting *idle = find_setting_in(line, &dla_flags);
    if (idle) fail_usage("%s is for DLA; add --target=dla", idle->name);
    return;
  }
  reject_together(line, "--buildDLAStandalone", "--allowGPUFallback");
  check(kiln_options_set(options, KILN_OPTION_DLA, KILN_DLA_ORIN + choice_setting(line, "--dlaChip", CHIPS, 0)));
  check(kiln_options_set(options, KILN_OPTION_DLA_CORE, integer_setting(line, "--useDLACore", 0, 1, 0)));
  check(kiln_options_set(options, KILN_OPTION_GPU_FALLBACK, find_setting(line, "--allowGPUFallback") != NULL));
  check(kiln_options_set(options, KILN_OPTION_DLA_STANDALONE, find_setting(line, "--buildDLAStandalone") != NULL));
}

/* The model and the cache may well be from an earlier run, and must survive this one. */
void prepare_dla_folder(const command_line *line, const char *folder) {
  const setting *cache = find_setting(line, "--calib");
  if (is_same_file(line->operand, join_path(folder, "model_noqdq.onnx")) ||
      (cache && is_same_file(cache->value, join_path(folder, "calibration.cache"))))
    fail("the files in '%s' would overwrite those that they are made from; choose another folder", folder);
  create_folder(folder);
  require_writable(join_path(folder, "model_noqdq.onnx"));
}

const char *hand_over_to_dla(const command_line *line, const kiln_engine *engine, const char *folder) {
  char *report;
  check(kiln_engine_export_dla(engine, folder, find_setting(line, "--json") ? KILN_FORMAT_JSON : KILN_FORMAT_TEXT,
                               &report));
  defer(kiln_free, report);
  return trim_text(mask_control_characters(report), strlen(report));
}
