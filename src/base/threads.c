/* One loop at a time has the workers. Its indices are dealt out in contiguous shares, so that a thread meets the same
 * part of a tensor in successive loops, and a thread that finishes its share helps with the others. A caller that finds
 * the workers taken runs its own tasks until they come free. No caller waits for a worker that has not yet joined. */
#include "base/threads.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/report.h"

/* Long enough to bridge the gaps between the kernels of a run, and short enough to leave an idle process idle. */
static const double SPIN_SECONDS = 1e-3;

enum { CACHE_LINE_BYTES = 64, SPINS_PER_YIELD = 256, MOST_PROCESSORS = 8192, PATH_BYTES = 1024 };

/* The pool's `gate` counts the workers inside the loop in its low bits, and the loops so far in its high bits. */
enum { GATE_OPEN = 1 << 24, GATE_INSIDE = GATE_OPEN - 1, GATE_LOOP = 2 * GATE_OPEN };

typedef struct {
  _Atomic int64_t next;
  int64_t end;
  kiln_threads *pool;
  pthread_t handle;
  char padding[2 * CACHE_LINE_BYTES - 32];
} member;

struct kiln_threads {
  _Atomic uint64_t gate;
  kiln_task task;
  void *argument;
  member *members;
  int count;
  atomic_int sleepers;
  atomic_bool stopping;
  char padding[CACHE_LINE_BYTES];

  atomic_uint taken;   /* the generation of the process in which a caller has the workers, or 0 */
  unsigned generation; /* of the process in which the workers were started */
  int started;         /* the calling thread included */
  pthread_mutex_t lock;
  pthread_cond_t wake;
};

/* ---- Counting processors */

static int affinity_count(void) {
  cpu_set_t sets[MOST_PROCESSORS / CPU_SETSIZE];
  if (sched_getaffinity(0, sizeof sets, sets) == 0) return CPU_COUNT_S(sizeof sets, sets);
  return (int)sysconf(_SC_NPROCESSORS_ONLN);
}

/* Reads up to two numbers. Those that are missing, or are spelt "max", are 0. */
static void read_numbers(const char *root, const char *group, const char *name, long long out_numbers[2]) {
  char path[2 * PATH_BYTES], line[64];
  out_numbers[0] = out_numbers[1] = 0;
  snprintf(path, sizeof path, "%s%s/%s", root, group, name);
  FILE *file = fopen(path, "re");
  if (!file) return;
  char *rest = fgets(line, sizeof line, file);
  for (int i = 0; rest && i < 2; i++) out_numbers[i] = strtoll(rest, &rest, 10);
  fclose(file);
}

static int limit_by_quota(int count, const char *group, bool unified) {
  long long quota[2], period[2];
  if (unified) {
    read_numbers("/sys/fs/cgroup", group, "cpu.max", quota);
    period[0] = quota[1];
  } else {
    read_numbers("/sys/fs/cgroup/cpu", group, "cpu.cfs_quota_us", quota);
    read_numbers("/sys/fs/cgroup/cpu", group, "cpu.cfs_period_us", period);
  }
  if (quota[0] <= 0 || period[0] <= 0) return count;
  return (int)KILN_MIN(count, kiln_ceil_div(quota[0], period[0]));
}

/* `line` is from /proc/self/cgroup: "number:controllers:path". The quota of every ancestor applies too. */
static int limit_by_cgroup(int count, char *line) {
  line[strcspn(line, "\n")] = 0;
  char *controllers = strchr(line, ':');
  char *group = controllers ? strchr(controllers + 1, ':') : NULL;
  if (!group) return count;
  *group++ = 0;
  bool unified = controllers[1] == 0;
  if (!unified && !strstr(controllers, "cpu,") && strcmp(controllers, ":cpu") != 0 && !strstr(controllers, ",cpu"))
    return count;
  for (;;) {
    count = limit_by_quota(count, group, unified);
    char *slash = strrchr(group, '/');
    if (!slash) return count;
    *slash = 0;
  }
}

int kiln_processor_count(void) {
  int count = affinity_count();
  FILE *file = fopen("/proc/self/cgroup", "re");
  if (file) {
    char line[PATH_BYTES];
    while (fgets(line, sizeof line, file)) count = limit_by_cgroup(count, line);
    fclose(file);
  }
  return KILN_MAX(count, 1);
}

/* ---- Workers */

/* A forked child has none of its parent's workers, and knows that by its generation. */
static atomic_uint process_generation = 1;
static void count_fork(void) { process_generation++; }
static void watch_forks(void) { pthread_atfork(NULL, NULL, count_fork); }

/* Yielding now and then matters when the thread that is waited for needs this processor. */
static void spin(unsigned round) {
  if (round % SPINS_PER_YIELD == 0) sched_yield();
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  __asm__ volatile("yield");
#endif
}

static void run_shares(kiln_threads *pool, int thread) {
  for (int i = 0; i < pool->count; i++) {
    member *share = &pool->members[(thread + i) % pool->count];
    while (atomic_load_explicit(&share->next, memory_order_relaxed) < share->end) {
      int64_t index = atomic_fetch_add_explicit(&share->next, 1, memory_order_relaxed);
      if (index < share->end) pool->task(pool->argument, index, thread);
    }
  }
}

static bool has_news(kiln_threads *pool, uint64_t loop) { return pool->gate / GATE_LOOP != loop || pool->stopping; }

static void await_news(kiln_threads *pool, uint64_t loop) {
  double deadline = kiln_seconds() + SPIN_SECONDS;
  for (unsigned round = 1; round % SPINS_PER_YIELD || kiln_seconds() < deadline; round++) {
    if (has_news(pool, loop)) return;
    spin(round);
  }
  pthread_mutex_lock(&pool->lock);
  pool->sleepers++;
  while (!has_news(pool, loop)) pthread_cond_wait(&pool->wake, &pool->lock);
  pool->sleepers--;
  pthread_mutex_unlock(&pool->lock);
}

static void *work(void *argument) {
  member *self = argument;
  kiln_threads *pool = self->pool;
  while (!pool->stopping) {
    uint64_t gate = pool->gate;
    if (gate & GATE_OPEN) {
      if (!atomic_compare_exchange_weak(&pool->gate, &gate, gate + 1)) continue;
      run_shares(pool, (int)(self - pool->members));
      pool->gate--;
    }
    await_news(pool, gate / GATE_LOOP);
  }
  return NULL;
}

static void wake_sleepers(kiln_threads *pool) {
  if (!pool->sleepers) return;
  pthread_mutex_lock(&pool->lock);
  pthread_cond_broadcast(&pool->wake);
  pthread_mutex_unlock(&pool->lock);
}

/* If the system refuses a thread, the others take its share. Workers block signals, which are the application's. */
static void start_workers(kiln_threads *pool) {
  pool->generation = process_generation;
  pool->gate = 0;
  pool->sleepers = 0;
  pthread_mutex_init(&pool->lock, NULL);
  pthread_cond_init(&pool->wake, NULL);
  sigset_t all, before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  for (pool->started = 1; pool->started < pool->count; pool->started++) {
    member *worker = &pool->members[pool->started];
    worker->pool = pool;
    if (pthread_create(&worker->handle, NULL, work, worker) != 0) break;
  }
  pthread_sigmask(SIG_SETMASK, &before, NULL);
}

static void stop_workers(void *argument) {
  kiln_threads *pool = argument;
  if (pool->generation != process_generation) return;
  pool->stopping = true;
  wake_sleepers(pool);
  for (int i = 1; i < pool->started; i++) pthread_join(pool->members[i].handle, NULL);
  pthread_cond_destroy(&pool->wake);
  pthread_mutex_destroy(&pool->lock);
}

kiln_threads *kiln_threads_create(kiln_arena *arena, int count) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, watch_forks);
  kiln_threads *pool = KILN_NEW(arena, kiln_threads, 1);
  pool->count = count > 0 ? KILN_MIN(count, MOST_PROCESSORS) : kiln_processor_count();
  pool->members = KILN_NEW(arena, member, pool->count);
  start_workers(pool);
  kiln_arena_defer(arena, stop_workers, pool);
  return pool;
}

int kiln_threads_count(const kiln_threads *threads) { return threads->count; }

/* ---- Loops */

static bool take_workers(kiln_threads *pool) {
  unsigned generation = process_generation;
  if (pool->taken == generation || atomic_exchange(&pool->taken, generation) == generation) return false;
  if (pool->generation != generation) start_workers(pool);
  return true;
}

static void run_together(kiln_threads *pool, int64_t first, int64_t end, kiln_task task, void *argument) {
  int64_t least = (end - first) / pool->count, extra = (end - first) % pool->count;
  for (int i = 0; i < pool->count; i++) {
    atomic_store_explicit(&pool->members[i].next, first, memory_order_relaxed);
    first += least + (i < extra);
    pool->members[i].end = first;
  }
  pool->task = task;
  pool->argument = argument;
  pool->gate += GATE_LOOP + GATE_OPEN;
  wake_sleepers(pool);
  run_shares(pool, 0);
  pool->gate -= GATE_OPEN;
  for (unsigned round = 1; pool->gate & GATE_INSIDE; round++) spin(round);
}

void kiln_threads_run(kiln_threads *threads, int64_t count, kiln_task task, void *argument) {
  for (int64_t index = 0; index < count; index++) {
    if (threads->count > 1 && count - index > 1 && take_workers(threads)) {
      run_together(threads, index, count, task, argument);
      threads->taken = 0;
      return;
    }
    task(argument, index, 0);
  }
}
