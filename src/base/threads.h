/* A pool of threads for data-parallel loops. */
#pragma once

#include "base/arena.h"

typedef struct kiln_threads kiln_threads;

/* The processors that this process may use, by its affinity mask and its cgroup's quota. */
int kiln_processor_count(void);

/* `count` includes the calling thread; 0 means kiln_processor_count(). The arena owns the pool. */
kiln_threads *kiln_threads_create(kiln_arena *arena, int count);
int kiln_threads_count(const kiln_threads *threads);

/* Runs task(argument, index, thread) for every index below `count`, and returns when all are done. Within one call,
 * no two tasks run at once with the same `thread`, which is below the pool's count and is 0 on the calling thread.
 * Several threads may call this on one pool at once. It allocates nothing, and a task must not raise. */
typedef void (*kiln_task)(void *argument, int64_t index, int thread);
void kiln_threads_run(kiln_threads *threads, int64_t count, kiln_task task, void *argument);
