/* Branches that run side by side, and the memory plan for them, on random stages. */
#include "support.h"

#include "plan/memory.h"

enum { STEPS = 70, READS = 2 };

static unsigned next_number(unsigned *state) { return (*state = *state * 1664525 + 1013904223) >> 8; }

/* Step i reads earlier buffers, and writes buffer i + 1 in a plain group. */
static kiln_stage random_stage(kiln_arena *arena, unsigned *state, int reach, int64_t elements) {
  kiln_stage stage = {0};
  kiln_access access = {.shape = KILN_SHAPE(kiln_size_of(elements)), .layout.strides = {kiln_size_of(1)}};
  for (int step = 0; step < STEPS; step++) {
    kiln_group *group = KILN_NEW(arena, kiln_group, 1);
    group->plain = true;
    for (int i = 0; i <= READS; i++) {
      access.buffer = i == READS ? step + 1 : step - (int)(next_number(state) % (unsigned)KILN_MIN(step + 1, reach));
      KILN_PUSH(arena, group->accesses, access);
    }
    KILN_PUSH(arena, stage.steps, (kiln_step){group});
  }
  return stage;
}

static const kiln_order *order_of(kiln_arena *arena, const kiln_stage *stage) {
  bool runs[STEPS];
  memset(runs, true, sizeof runs);
  return kiln_order_create(arena, &(kiln_schedule){.buffers.count = STEPS + 1}, stage, runs, NULL);
}

/* What the parents alone guarantee: waits[a][b] if a ends before b begins. */
static void follow_parents(kiln_arena *arena, const kiln_order *order, bool waits[STEPS][STEPS]) {
  for (int step = 0; step < STEPS; step++) {
    int parents[STEPS], count = kiln_order_parents(arena, order, step, parents);
    for (int earlier = 0; earlier < STEPS; earlier++) {
      waits[earlier][step] = false;
      for (int i = 0; i < count; i++) waits[earlier][step] |= earlier == parents[i] || waits[earlier][parents[i]];
    }
  }
}

static void check_plan(kiln_arena *arena, const kiln_stage *stage, const kiln_order *order, unsigned *state) {
  bool waits[STEPS][STEPS];
  follow_parents(arena, order, waits);
  kiln_span spans[STEPS + 1] = {0};
  size_t unshared = 0;
  for (int step = 0; step < STEPS; step++) {
    spans[step + 1] = (kiln_span){(size_t)KILN_BUFFER_ALIGNMENT * (1 + next_number(state) % 9), step};
    unshared += spans[step + 1].bytes;
    KILN_EACH(access, stage->steps.at[step].group->accesses) {
      spans[access->buffer].last_step = step;
      kiln_span_add_user(arena, &spans[access->buffer], order, step);
      if (access->buffer && access->buffer <= step) assert_true(waits[access->buffer - 1][step]);
    }
  }
  assert_true(kiln_pack_spans(arena, spans, STEPS + 1, order) < unshared);

  for (int step = 0; step < STEPS; step++) {
    KILN_EACH(access, stage->steps.at[step].group->accesses) {
      const kiln_span *used = &spans[access->buffer];
      for (int later = access->buffer + 1; access->buffer && later <= STEPS; later++)
        if (used->offset < spans[later].offset + spans[later].bytes && spans[later].offset < used->offset + used->bytes)
          assert_true(waits[step][later - 1]);
    }
  }
}

TEST(memory_is_reused_only_after_all_its_readers) {
  unsigned state = 1;
  for (int trial = 0; trial < 50; trial++) {
    kiln_stage stage = random_stage(arena, &state, 5, 100);
    const kiln_order *order = order_of(arena, &stage);
    assert_non_null(order);
    check_plan(arena, &stage, order, &state);
  }
}

TEST(a_chain_and_steps_that_fill_the_device_run_in_a_single_line) {
  unsigned state = 2;
  kiln_stage chain = random_stage(arena, &state, 1, 100), large = random_stage(arena, &state, 5, 1 << 24);
  assert_null(order_of(arena, &chain));
  assert_null(order_of(arena, &large));
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(memory_is_reused_only_after_all_its_readers),
                                     cmocka_unit_test(a_chain_and_steps_that_fill_the_device_run_in_a_single_line)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
