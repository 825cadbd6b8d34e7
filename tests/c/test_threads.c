#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "base/threads.h"
#include "support.h"

enum { MOST_TASKS = 1000, MOST_THREADS = 5 };

typedef struct {
  atomic_int runs[MOST_TASKS], busy[MOST_THREADS];
  atomic_bool overlapped;
} tally;

static void count_run(void *argument, int64_t index, int thread) {
  tally *counts = argument;
  if (counts->busy[thread]++) counts->overlapped = true;
  counts->runs[index]++;
  counts->busy[thread]--;
}

static bool runs_each_once(kiln_threads *threads, int count) {
  tally counts = {0};
  kiln_threads_run(threads, count, count_run, &counts);
  for (int i = 0; i < MOST_TASKS; i++)
    if (counts.runs[i] != (i < count)) return false;
  return !counts.overlapped;
}

/* Two tasks that wait for each other, which only two threads can finish. */
static void meet(void *argument, int64_t index, int thread) {
  (void)index, (void)thread;
  atomic_int *arrived = argument;
  ++*arrived;
  while (*arrived < 2) sched_yield();
}

static void run_meeting(kiln_threads *threads) {
  atomic_int arrived = 0;
  alarm(60);
  kiln_threads_run(threads, 2, meet, &arrived);
  alarm(0);
}

TEST(every_index_runs_once) {
  const int counts[] = {0, 1, 2, 3, 7, 64, MOST_TASKS};
  for (int size = 1; size <= MOST_THREADS; size += 2) {
    kiln_threads *threads = kiln_threads_create(arena, size);
    assert_int_equal(kiln_threads_count(threads), size);
    for (int i = 0; i < KILN_COUNT(counts); i++) assert_true(runs_each_once(threads, counts[i]));
  }
}

static void *call_often(void *threads) {
  for (int i = 0; i < 200; i++)
    if (!runs_each_once(threads, 1 + i)) return NULL;
  return threads;
}

TEST(callers_share_a_pool) {
  kiln_threads *threads = kiln_threads_create(arena, 3);
  pthread_t callers[3];
  for (int i = 0; i < KILN_COUNT(callers); i++)
    assert_int_equal(pthread_create(&callers[i], NULL, call_often, threads), 0);
  for (int i = 0; i < KILN_COUNT(callers); i++) {
    void *result;
    pthread_join(callers[i], &result);
    assert_non_null(result);
  }
}

TEST(idle_workers_sleep_and_wake) {
  kiln_threads *threads = kiln_threads_create(arena, 2);
  run_meeting(threads);
  clock_t before = clock();
  usleep(200000);
  assert_true(clock() - before < CLOCKS_PER_SEC / 20);
  run_meeting(threads);
}

TEST(a_forked_child_gets_workers) {
  kiln_threads *threads = kiln_threads_create(arena, 2);
  run_meeting(threads);
  pid_t child = fork();
  if (child == 0) {
    run_meeting(threads);
    bool right = runs_each_once(threads, MOST_TASKS);
    kiln_arena_destroy(arena);
    _exit(!right);
  }
  int status;
  assert_int_equal(waitpid(child, &status, 0), child);
  assert_int_equal(status, 0);
}

TEST(the_default_count_follows_affinity) {
  cpu_set_t before, one;
  assert_int_equal(sched_getaffinity(0, sizeof before, &before), 0);
  assert_in_range(kiln_processor_count(), 1, CPU_COUNT(&before));
  CPU_ZERO(&one);
  CPU_SET(sched_getcpu(), &one);
  assert_int_equal(sched_setaffinity(0, sizeof one, &one), 0);
  int count = kiln_threads_count(kiln_threads_create(arena, 0));
  sched_setaffinity(0, sizeof before, &before);
  assert_int_equal(count, 1);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(every_index_runs_once),
      cmocka_unit_test(callers_share_a_pool),
      cmocka_unit_test(idle_workers_sleep_and_wake),
      cmocka_unit_test(a_forked_child_gets_workers),
      cmocka_unit_test(the_default_count_follows_affinity),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
