#include "commands.h"
#include "engine_flags.h"
#include "files.h"
#include "guard.h"
#include "preprocess.h"
#include "saving.h"
#include "text.h"
#include "timing.h"

static void build(const command_line *line) {
  const setting *output = find_setting(line, "--saveEngine"), *range = find_setting_in(line, &profile_flags);
  if (!output) fail_usage("say where the engine goes: kiln build %s -o model.kiln", line->operand);
  if (range) reject_together(line, "--shapes", range->name);
  if (is_same_file(line->operand, output->value))
    fail("the engine would overwrite the model '%s'; choose another name, such as model.kiln", line->operand);
  check_guard_flags(line);
  bool standalone = find_setting(line, "--buildDLAStandalone");
  if (standalone) prepare_dla_folder(line, output->value);
  else require_writable(output->value);

  double start = now_milliseconds();
  kiln_engine *engine = build_engine(line);
  char *guard_report = guard_engine(line, engine);
  hold_signals();
  if (standalone) {
    const char *report = hand_over_to_dla(line, engine, output->value);
    if (guard_report && !find_setting(line, "--json")) puts(mask_control_characters(guard_report));
    puts(report);
    return;
  }
  check(kiln_engine_save_with(engine, output->value, saved_weights(line)));
  report_saved(line, "Built", engine, guard_report, (now_milliseconds() - start) / 1e3);
}

const command_spec build_command = {
    .name = "build",
    .operand = "MODEL.onnx",
    .summary = "Compile an ONNX model into an engine file",
    .examples = "  kiln build model.onnx -o model.kiln --fp16\n"
                "  kiln build model.onnx -o model.kiln --fp16 --samples=inputs --maxError=0.01\n"
                "  kiln build model.onnx -o model.kiln --int8 --fp16 --samples=photos\n"
                "  kiln build bert.onnx -o bert.kiln --dim batch=1:4:8 --dim sequence=1:128:512\n",
    .groups = (const flag_group *const[]){&saving_flags, &guard_flags, &calibration_flags, &image_flags,
                                          ENGINE_FLAG_GROUPS, NULL},
    .run = build,
};
