/* The memory plan of a stage with too many temporaries to compare them in pairs. */
#include "support.h"

#include "plan/memory.h"

enum { SPANS = 10000, STEPS = SPANS / 2 };

static int next_number(unsigned *state) { return (int)((*state = *state * 1664525 + 1013904223) >> 8); }

/* Some spans are empty. Returns the most bytes that live at one step. */
static size_t random_spans(kiln_arena *arena, kiln_span *spans, int longest_life) {
  size_t *live_bytes = KILN_NEW(arena, size_t, STEPS + longest_life), peak_bytes = 0;
  unsigned state = (unsigned)longest_life;
  for (int i = 0; i < SPANS; i++) {
    int blocks = next_number(&state) % 8, scale = 1 << next_number(&state) % 6;
    spans[i] = (kiln_span){(size_t)KILN_BUFFER_ALIGNMENT * blocks * scale, i / 2};
    spans[i].last_step = spans[i].first_step + next_number(&state) % longest_life;
    for (int step = spans[i].first_step; step <= spans[i].last_step; step++) live_bytes[step] += spans[i].bytes;
  }
  for (int step = 0; step < STEPS; step++) peak_bytes = KILN_MAX(peak_bytes, live_bytes[step]);
  return peak_bytes;
}

TEST(spans_that_live_together_lie_apart_in_at_most_twice_their_peak) {
  for (int longest_life = 1; longest_life <= 1000; longest_life *= 10) {
    kiln_span *spans = KILN_NEW(arena, kiln_span, SPANS);
    size_t peak_bytes = random_spans(arena, spans, longest_life), total = kiln_pack_spans(arena, spans, SPANS, NULL);
    assert_true(total <= 2 * peak_bytes);
    for (const kiln_span *a = spans; a < spans + SPANS; a++) {
      bool apart = a->offset + a->bytes <= total && a->offset % KILN_BUFFER_ALIGNMENT == 0;
      for (const kiln_span *b = a + 1; b < spans + SPANS && b->first_step <= a->last_step; b++)
        apart &= a->offset + a->bytes <= b->offset || b->offset + b->bytes <= a->offset;
      assert_true(apart);
    }
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(spans_that_live_together_lie_apart_in_at_most_twice_their_peak)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
