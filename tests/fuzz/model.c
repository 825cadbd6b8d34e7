/* A model's `model_version`, which means nothing to the library, picks the options, so that a finding is a model that
 * `kiln build` takes too. */
#include "fuzz.h"
#include "onnx/wire.h"

enum { MODEL_VERSION = 5 };

typedef struct {
  kiln_option option;
  int64_t value;
} setting;

/* By `model_version`. docs/fuzzing.md lists them as flags. */
static const setting variants[][3] = {
    {{0}},
    {{KILN_OPTION_PRECISION, KILN_PRECISION_FP16}},
    {{KILN_OPTION_REFERENCE, 1}},
    {{KILN_OPTION_QUANTIZATION, KILN_INT8}, {KILN_OPTION_INVENT_SCALES, 1}},
    {{KILN_OPTION_DLA, KILN_DLA_ORIN}, {KILN_OPTION_GPU_FALLBACK, 1}, {KILN_OPTION_PRECISION, KILN_PRECISION_FP16}},
    {{KILN_OPTION_STRONGLY_TYPED, 1}},
    {{KILN_OPTION_QUANTIZATION, KILN_FLOAT8_E4M3FN}, {KILN_OPTION_INVENT_SCALES, 1}},
    {{KILN_OPTION_PRECISION, KILN_PRECISION_BF16}}};

static uint64_t model_version(kiln_bytes model) {
  kiln_trap trap;
  if (KILN_CAUGHT(&trap)) {
    kiln_status_destroy(kiln_caught());
    return 0;
  }
  kiln_field field = {0};
  kiln_message_find(kiln_message_of(model), MODEL_VERSION, &field);
  kiln_trap_end(&trap);
  return field.bits;
}

void build_and_exercise(kiln_bytes model, kiln_options *options) {
  const setting *chosen = variants[model_version(model) % KILN_COUNT(variants)];
  for (int i = 0; i < KILN_COUNT(*variants) && chosen[i].option; i++)
    require(kiln_options_set(options, chosen[i].option, chosen[i].value));
  kiln_engine *engine;
  if (succeeded(kiln_engine_build_from_memory(model.data, model.size, NULL, options, &engine))) exercise(engine);
  kiln_engine_destroy(engine);
}
