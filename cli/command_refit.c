#include "commands.h"
#include "engine_flags.h"
#include "files.h"
#include "saving.h"
#include "timing.h"

static void refit(const command_line *line) {
  const setting *output = find_setting(line, "--saveEngine"), *model = find_setting(line, "--refitFromOnnx");
  if (!output) fail_usage("say where the engine goes: kiln refit %s -o new.kiln", line->operand);
  if (!find_setting_in(line, &refit_flags) && !find_setting(line, "--stripWeights"))
    fail_usage("give the new weights with --refitFromOnnx or --weights");
  if (!is_engine_file(line->operand)) check_result_file(line, "--saveEngine");
  if (model && is_same_file(model->value, output->value))
    fail("the engine would overwrite the model '%s'; choose another name, such as model.kiln", model->value);
  require_writable(output->value);

  double start = now_milliseconds();
  const kiln_engine *engine = open_engine(line);
  hold_signals();
  check(kiln_engine_save_with(engine, output->value, saved_weights(line)));
  report_saved(line, "Refitted", engine, NULL, (now_milliseconds() - start) / 1e3);
}

const command_spec refit_command = {
    .name = "refit",
    .operand = "ENGINE",
    .summary = "Give an engine new weights, without tuning it again",
    .examples = "  kiln refit model.kiln -o tuned.kiln --refitFromOnnx=finetuned.onnx\n"
                "  kiln refit model.kiln -o tuned.kiln --weights=changed.npz --weights=fc.bias=bias.npy\n",
    .groups = (const flag_group *const[]){&saving_flags, &refit_flags, &device_flags, &report_flags, NULL},
    .run = refit,
};
