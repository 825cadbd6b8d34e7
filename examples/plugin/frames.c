/* A plugin with one operator, com.example.Frames. It cuts each row of a signal [rows, samples] into frames of `window`
 * samples that start `hop` apart, and gives the root mean square and the peak of each: both [rows, frames].
 *
 *     cc -O2 -shared -fPIC -Iinclude examples/plugin/frames.c -o libframes.so -lm
 */
#include <math.h>

#include "kiln_plugin.h"

typedef struct {
  int64_t window, hop;
} settings;

static const char source[] = "extern \"C\" __global__ void frames(const float *x, float *rms, float *peak, long long "
                             "samples, long long frames,\n"
                             "                                   long long count, long long window, long long hop) {\n"
                             "  long long i = blockIdx.x * (long long)blockDim.x + threadIdx.x;\n"
                             "  if (i >= count) return;\n"
                             "  const float *frame = x + i / frames * samples + i % frames * hop;\n"
                             "  float sum = 0, most = 0;\n"
                             "  for (long long k = 0; k < window; k++) {\n"
                             "    sum += frame[k] * frame[k];\n"
                             "    most = fmaxf(most, fabsf(frame[k]));\n"
                             "  }\n"
                             "  rms[i] = sqrtf(sum / window);\n"
                             "  peak[i] = most;\n"
                             "}\n";

static int64_t integer(kiln_plugin_node *node, const char *name, int64_t otherwise) {
  kiln_plugin_attribute attribute = node->attribute(node, name);
  return attribute.int_count == 1 ? attribute.ints[0] : otherwise;
}

static const char *infer(kiln_plugin_node *node) {
  const kiln_plugin_type *x = &node->inputs[0];
  if (x->dtype != KILN_FLOAT32 || x->rank != 2) return "the signal must be float32 [rows, samples]; cast or reshape it";
  settings *s = node->state;
  s->window = integer(node, "window", 0);
  s->hop = integer(node, "hop", s->window);
  if (s->window < 1 || s->hop < 1) return "the window and the hop must be integers of 1 or more; set both attributes";

  /* The number of samples may be unknown yet, so this is arithmetic on sizes: (samples - window) / hop + 1. */
  kiln_plugin_size window = node->constant(s->window);
  node->require(node, x->shape[1], KILN_PLUGIN_AT_LEAST, window, "the samples must be at least as many as the window");
  kiln_plugin_size frames = node->compute(node, x->shape[1], KILN_PLUGIN_SUBTRACT, window);
  frames = node->compute(node, frames, KILN_PLUGIN_DIVIDE, node->constant(s->hop));
  frames = node->compute(node, frames, KILN_PLUGIN_ADD, node->constant(1));
  node->outputs[0] = node->outputs[1] = (kiln_plugin_type){KILN_FLOAT32, 2, {x->shape[0], frames}};

  node->cuda_source = source;
  node->cuda_kernel = "frames";
  return NULL;
}

static void measure_row(void *user, int64_t row) {
  const kiln_plugin_call *call = user;
  const settings *s = call->state;
  const float *x = (const float *)call->inputs[0].data + row * call->inputs[0].shape[1];
  float *rms = call->outputs[0].data, *peak = call->outputs[1].data;
  int64_t frames = call->outputs[0].shape[1];
  for (int64_t i = row * frames; i < (row + 1) * frames; i++) {
    const float *frame = x + i % frames * s->hop;
    float sum = 0, most = 0;
    for (int64_t k = 0; k < s->window; k++) {
      sum += frame[k] * frame[k];
      most = fmaxf(most, fabsf(frame[k]));
    }
    rms[i] = sqrtf(sum / (float)s->window);
    peak[i] = most;
  }
}

static const char *run_cpu(const kiln_plugin_call *call) {
  call->parallel(call, call->inputs[0].shape[0], measure_row, (void *)call);
  return NULL;
}

static const char *run_cuda(const kiln_plugin_call *call) {
  enum { THREADS = 128 };
  settings s = *(const settings *)call->state;
  void *x = call->inputs[0].data, *rms = call->outputs[0].data, *peak = call->outputs[1].data;
  int64_t samples = call->inputs[0].shape[1], frames = call->outputs[0].shape[1];
  int64_t count = call->outputs[0].shape[0] * frames;
  unsigned grid[] = {(unsigned)((count + THREADS - 1) / THREADS), 1, 1}, block[] = {THREADS, 1, 1};
  return call->launch(call, grid, block, (void *[]){&x, &rms, &peak, &samples, &frames, &count, &s.window, &s.hop});
}

const kiln_plugin *kiln_plugin_entry(void) {
  static const kiln_plugin_operator operators[] = {{.domain = "com.example",
                                                    .name = "Frames",
                                                    .min_inputs = 1,
                                                    .max_inputs = 1,
                                                    .output_count = 2,
                                                    .state_bytes = sizeof(settings),
                                                    .infer = infer,
                                                    .run_cpu = run_cpu,
                                                    .run_cuda = run_cuda}};
  static const kiln_plugin plugin = {KILN_PLUGIN_ABI, 1, operators};
  return &plugin;
}
