/* An engine that is compiled a second time, for unusual shapes, keeps one copy of its constants. */
#include "engine/engine.h"
#include "graph/build.h"
#include "graph/reference.h"
#include "sample_model.h"

/* Too large to be folded, so its negation has to be computed and stored at load. */
static const float table[32][1][SAMPLE_WEIGHT_COUNT] = {{{1}}};

static void encode_negated_bias(kiln_encoder *out) {
  IN_FIELD(out, GRAPH_NODE) encode_node_head(out, "Neg", "w", "bias");
  IN_FIELD(out, GRAPH_NODE) {
    encode_node_head(out, "Add", "x", "y");
    kiln_encode_string(out, NODE_INPUT, "bias");
  }
  IN_FIELD(out, GRAPH_INITIALIZER) {
    encode_tensor_head(out, "w", KILN_FLOAT32, KILN_COUNT(table));
    kiln_encode_integer(out, TENSOR_DIMS, 1);
    kiln_encode_integer(out, TENSOR_DIMS, SAMPLE_WEIGHT_COUNT);
    kiln_encode_bytes(out, TENSOR_RAW_DATA, (kiln_bytes){table, sizeof table});
  }
  encode_port(out, GRAPH_INPUT, "x");
  encode_port(out, GRAPH_OUTPUT, "y");
}

TEST(the_exact_variant_uploads_nothing_again) {
  kiln_encoder out = {.arena = arena};
  encode_opset(&out, MODEL_OPSET);
  IN_FIELD(&out, MODEL_GRAPH) encode_negated_bias(&out);
  kiln_options *options = kiln_options_copy(arena, NULL);
  assert_ok(kiln_options_set(options, KILN_OPTION_TARGET, KILN_TARGET_CPU));
  assert_ok(kiln_options_set_axis(options, 0, "batch", 0, 1, 2));
  kiln_engine *engine;
  assert_ok(kiln_engine_build_from_memory(out.data, out.size, NULL, options, &engine));
  assert_int_equal(engine->first->program->constant_bytes, sizeof table);
  assert_int_equal(engine->others->program->constant_bytes, 0);
  kiln_engine_destroy(engine);
}

/* The key of weight * factor, perhaps transposed, in a graph of its own. */
static kiln_bytes key_of(kiln_arena *arena, const kiln_weight *weight, float factor, bool transposed) {
  kiln_graph *graph = kiln_graph_create(arena, kiln_size_pool_create(arena));
  float *factors = KILN_NEW(arena, float, weight->dims[1]);
  factors[weight->dims[1] - 1] = factor;
  kiln_value *value = kiln_weight_value(graph, weight);
  if (transposed) value = kiln_transpose(value, KILN_AXES(1, 0));
  kiln_bytes key;
  key.data = kiln_constant_key(arena, kiln_mul(value, kiln_literal(graph, KILN_FLOAT32, 1, &weight->dims[1], factors)),
                               &key.size);
  return key;
}

static bool are_equal(kiln_bytes a, kiln_bytes b) { return a.size == b.size && memcmp(a.data, b.data, a.size) == 0; }

TEST(keys_tell_recipes_apart_across_graphs) {
  kiln_weight one = {"one", KILN_FLOAT32, 2, {256, 256}, KILN_NEW(arena, float, 1 << 16), KILN_FLOAT32}, other = one;
  other.data = KILN_NEW(arena, float, 1 << 16);
  kiln_bytes key = key_of(arena, &one, 2, false);
  assert_true(are_equal(key, key_of(arena, &one, 2, false)));
  assert_false(are_equal(key, key_of(arena, &other, 2, false)));
  assert_false(are_equal(key, key_of(arena, &one, 3, false)));
  assert_false(are_equal(key, key_of(arena, &one, 2, true)));
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(the_exact_variant_uploads_nothing_again),
                                     cmocka_unit_test(keys_tell_recipes_apart_across_graphs)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
