/* Which profile a run gets. The public interface shows only whether there is one. */
#include "engine/options.h"
#include "profiles/profile.h"
#include "sample_model.h"

TEST(the_nearest_opt_wins) {
  static const int64_t batches[][3] = {{1, 64, 64}, {1, 4, 16}, {8, 8, 8}, {0, 0, 0}};
  static const int64_t cases[][3] = {/* batch, wanted, picked */
                                     {1, -1, 1},  {7, -1, 1}, {8, -1, 2}, {12, -1, 1},
                                     {17, -1, 0}, {0, -1, 3}, {8, 0, 0}};
  const kiln_model *model = kiln_onnx_read(arena, sample_file(arena), NULL);
  kiln_options *options = kiln_options_copy(arena, NULL);
  for (int i = 0; i < KILN_COUNT(batches); i++)
    assert_ok(kiln_options_set_axis(options, i, "batch", batches[i][0], batches[i][1], batches[i][2]));
  kiln_profiles profiles =
      kiln_profiles_resolve(arena, model, &(kiln_input_role){0}, NULL, &options->recipe, &options->reporter);

  int64_t shape[] = {0, SAMPLE_WEIGHT_COUNT};
  kiln_tensor input = {.dtype = KILN_FLOAT32, .rank = 2, .shape = shape};
  for (int i = 0; i < KILN_COUNT(cases); i++) {
    shape[0] = cases[i][0];
    assert_int_equal(kiln_profiles_pick(arena, &profiles, model, &input, (int)cases[i][1]), cases[i][2]);
  }
  shape[0] = 65;
  ASSERT_RAISES("profile 1 takes 'x' from 1x256 to 16x256, not 65x256",
                kiln_profiles_pick(arena, &profiles, model, &input, -1));
  ASSERT_RAISES("no profile 4", kiln_profiles_pick(arena, &profiles, model, &input, 4));
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(the_nearest_opt_wins)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
