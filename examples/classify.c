/* Reads a handwritten digit with the example model, on the GPU if there is one.
 *
 *   cc examples/classify.c -Iinclude build/libkiln.a -lm -lpthread -ldl -o build/classify
 *   build/classify examples/digits/digits.onnx */
#include <stdio.h>
#include <stdlib.h>

#include <kiln.h>

static const char drawing[] = "...##..."
                              "..##...."
                              "..#..#.."
                              ".##.##.."
                              ".######."
                              "....##.."
                              "....#..."
                              "...##...";

static void check(kiln_status status) {
  if (status == KILN_OK) return;
  fprintf(stderr, "%s\n", kiln_status_message(status));
  kiln_status_destroy(status);
  exit(1);
}

int main(int argc, char **argv) {
  kiln_engine *engine;
  kiln_context *context;
  check(kiln_engine_load(argc > 1 ? argv[1] : "examples/digits/digits.onnx", NULL, &engine));
  check(kiln_context_create(engine, &context));

  float pixels[64];
  for (int i = 0; i < 64; i++) pixels[i] = drawing[i] == '#' ? 1 : 0;
  kiln_tensor image = {.dtype = KILN_FLOAT32, .rank = 4, .shape = (const int64_t[]){1, 1, 8, 8}, .data = pixels};
  kiln_tensor output;
  check(kiln_context_set_input(context, 0, &image));
  check(kiln_context_run(context));
  check(kiln_context_output(context, 0, &output));

  const float *scores = output.data;
  int best = 0;
  for (int digit = 1; digit < output.shape[1]; digit++)
    if (scores[digit] > scores[best]) best = digit;
  printf("The digit is %d, says %s\n", best, kiln_engine_device_name(engine));

  kiln_context_destroy(context);
  kiln_engine_destroy(engine);
  return 0;
}
