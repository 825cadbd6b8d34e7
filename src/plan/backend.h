/* What a target implements: a device, and tactics that turn fused groups into kernels.
 *
 * A kernel goes through these phases, each as early as it can be:
 *   propose, prepare   at build, without touching the device
 *   compile            at build, for all kernels at once
 *   load               when an engine is to run here: pack weights, load code
 *   bind               for each shape, in a context
 *   record, replay     a run, which allocates nothing
 * Every function may raise. Devices and kernels are immutable once loaded, and shared by all contexts. */
#pragma once

#include "base/file.h"
#include "base/report.h"
#include "base/threads.h"
#include "passes/group.h"

typedef struct kiln_backend kiln_backend;
typedef struct kiln_tactic kiln_tactic;

/* Each backend's device, kernel and queue start with the struct declared here. */
typedef struct {
  const kiln_backend *backend;
  const char *name;
  int64_t memory_bytes;
  bool offline; /* It only compiles: see KILN_OPTION_GPU_ARCH. */
  kiln_threads *threads;
  const char *kind; /* Devices of one kind are fastest with the same kernels. NULL if the backend is not tuned. */
  bool float8;      /* It multiplies float8_e4m3fn. */
} kiln_device;

typedef struct {
  int ordinal, threads;
  int gpu_arch; /* or 0 */
} kiln_device_request;

/* What the kernels of one compiled model share. */
typedef struct {
  kiln_arena *arena; /* owns the kernels */
  kiln_device *device;
  const kiln_reporter *reporter;
  bool tf32, cudnn;
  bool reference;              /* plain kernels only */
  kiln_table packed;           /* see kiln_packed_slot */
  const kiln_table *inherited; /* that of a program which outlives this one, or NULL */
  kiln_arena *scratch;         /* lasts until the kernels are loaded */
  const char *cache_folder;    /* see base/cache.h */
} kiln_workshop;

/* Lets the kernels of an engine share a packed constant. The slot holds NULL unless the constant has been packed in the
 * way that the bytes of `how` stand for; then pack it in memory of shop->arena, and put the address there. */
void **kiln_packed_slot(kiln_workshop *shop, const kiln_value *constant, const void *how, size_t how_bytes);

/* A tactic's parameters. Their meaning is the tactic's own. */
typedef struct {
  int32_t at[8];
} kiln_config;

typedef struct {
  const kiln_tactic *tactic;
  kiln_config config;
  double cost; /* the tactic's own estimate, if it has one */
} kiln_candidate;
typedef KILN_LIST(kiln_candidate) kiln_candidates;

/* By cost. Equal ones keep their order. */
void kiln_sort_candidates(kiln_candidates *candidates);

typedef struct {
  const kiln_group *group; /* Its sizes may be symbolic: a kernel serves every shape. */
  const int64_t *likely;   /* An evaluated size table for the shape to be fastest at. */
} kiln_problem;

typedef struct {
  const kiln_tactic *tactic; /* set by the caller of `prepare`, as is `group` */
  const kiln_group *group;
  const char *detail;       /* for `kiln inspect`, such as the tile size; or NULL */
  uint64_t packed_accesses; /* Bit i: it keeps its own copy of constant access i, and wants no address for it. */
} kiln_kernel;

/* A context's line of work on a device: a stream, on a GPU. */
typedef struct {
  kiln_device *device;
  /* A kernel that meets an index out of range stores its call's `fault_code` here. The host can read it. */
  volatile int32_t *fault;
} kiln_queue;

/* `offset` bytes after the address that slot number `slot` has in a run. Slot 0 is always the address 0. */
typedef struct {
  int slot;
  int64_t offset;
} kiln_address;

static inline void *kiln_address_in(kiln_address address, void *const *slots) {
  return (void *)((uintptr_t)slots[address.slot] + (uintptr_t)address.offset); // NOLINT(performance-no-int-to-ptr)
}

/* A kernel at one shape. */
typedef struct {
  const kiln_kernel *kernel;
  void *state;             /* from `bind` */
  size_t workspace_bytes;  /* from `bind`: temporary memory, aligned to 256, for all threads together */
  kiln_address *addresses; /* one for each access of the group */
  kiln_address workspace;
  int32_t fault_code;
} kiln_call;

struct kiln_tactic {
  const char *name; /* Stable: engine files store it. */
  /* Adds the configurations that can compute the problem, if any, likeliest first, in shop->scratch. */
  void (*propose)(kiln_workshop *shop, const kiln_problem *problem, kiln_candidates *candidates);
  kiln_kernel *(*prepare)(kiln_workshop *shop, const kiln_problem *problem, const kiln_config *config);
  /* May be NULL. */
  void (*load)(kiln_workshop *shop, kiln_kernel *kernel);
  /* Sets call->state, in `arena`, and call->workspace_bytes. `sizes` is the evaluated size table, and outlives both.
   * It must not make new symbolic sizes, and it also runs before `load`, to learn the workspace. */
  void (*bind)(kiln_arena *arena, const kiln_device *device, const int64_t *sizes, kiln_call *call);
};

/* Compiled code, by a hash of all that it was compiled from. It is the cache part of an engine file. */
typedef struct {
  uint64_t key[2];
  kiln_bytes code;
} kiln_code_entry;
typedef KILN_LIST(kiln_code_entry) kiln_code_cache;

/* The earlier calls that one call must wait for. */
typedef KILN_LIST(int) kiln_parents;

typedef struct kiln_recording kiln_recording;

struct kiln_backend {
  const char *name;
  kiln_target target;
  const kiln_tactic *const *tactics; /* in order of preference; ends with NULL */
  bool specialises;                  /* Kernels are faster if they are prepared for constant sizes. */
  bool tunes;                        /* Candidates are worth timing, and independent calls can run side by side. */

  /* Whether the machine seems to have such a device, so that a failure of `open` is news. May be NULL. */
  bool (*is_installed)(void);
  kiln_device *(*open)(kiln_arena *arena, const kiln_device_request *request);
  /* Bracket every use of the device by a thread; `leave` does not raise. Both may be NULL. */
  void (*enter)(kiln_device *device);
  void (*leave)(kiln_device *device);
  /* Compiles prepared kernels, using code from `known` and adding all that they use to `used`. May be NULL. */
  void (*compile)(kiln_workshop *shop, kiln_kernel *const *kernels, int count, const kiln_code_cache *known,
                  kiln_code_cache *used);

  /* Aligned to 256 bytes. HOST memory is what the device copies to and from fastest. `release` does not raise. */
  void *(*allocate)(kiln_device *device, size_t bytes, kiln_memory memory);
  void (*release)(kiln_device *device, void *address, kiln_memory memory);
  /* In the queue's order; with a NULL queue, complete on return. */
  void (*copy)(kiln_device *device, kiln_queue *queue, void *to, kiln_memory to_memory, const void *from,
               kiln_memory from_memory, size_t bytes);

  kiln_queue *(*queue_create)(kiln_arena *arena, kiln_device *device);
  /* These three may be NULL where work is complete when `replay` returns. */
  void (*queue_set_stream)(kiln_queue *queue, void *stream);
  bool (*queue_is_capturing)(kiln_queue *queue);
  void (*queue_wait)(kiln_queue *queue);
  /* Reads the device's clock, in the queue's order, into one of KILN_CLOCK_MARKS marks. `between` follows a wait. */
  void (*queue_mark)(kiln_queue *queue, int mark);
  double (*queue_milliseconds_between)(kiln_queue *queue, int first_mark, int second_mark);

  /* Prepares calls, which outlive the result, to be launched in order. With `parents`, which has a list for each call,
   * only that much of the order must be kept. */
  kiln_recording *(*record)(kiln_arena *arena, kiln_queue *queue, const kiln_call *calls, int count,
                            const kiln_parents *parents);
  /* Does now what the first replay would have to allocate for, with the addresses known so far. May be NULL. */
  void (*prime)(kiln_queue *queue, kiln_recording *recording, void *const *slots);
  /* The slots' addresses may differ from one replay to the next. */
  void (*replay)(kiln_queue *queue, kiln_recording *recording, void *const *slots);
};

enum { KILN_CLOCK_MARKS = 65 };

extern const kiln_backend kiln_cpu_backend, kiln_cuda_backend;
