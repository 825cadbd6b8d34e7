/* A build that fills every cache and then saves its engine over an older one is cut short at each of its writes, syncs
 * and renames in turn. Each file is then the old one or the new one, and the caches go on working.
 *
 * The linker sends those calls through the functions here. Only child processes use the mock GPU. */
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#include "mock/driver.h"
#include "sample_model.h"

#define CALL(...) assert_ok(__VA_ARGS__)
#include "networks.h"

typedef struct {
  int signal;          /* or 0 for a disk that is full from then on */
  bool nameless_files; /* whether the file system has them */
} mishap;

static mishap planned = {0, true};
static long calls, first_bad_call; /* counted from 1; 0 for none */

static bool fails(void) {
  if (!first_bad_call || ++calls < first_bad_call) return false;
  if (planned.signal) raise(planned.signal);
  errno = ENOSPC;
  return true;
}

/* Each write is two chances: before any of it, and halfway. */
WRAP(ssize_t, write, (int file, const void *data, size_t bytes)) {
  if (fails()) return -1;
  ssize_t half = __real_write(file, data, bytes / 2);
  if (fails()) return half ? half : -1;
  return half + __real_write(file, (const char *)data + half, bytes - (size_t)half);
}

WRAP(int, fsync, (int file)) {
  (void)file;
  return fails() ? -1 : 0;
}

WRAP(int, linkat, (int from_folder, const char *from, int to_folder, const char *to, int flags)) {
  return fails() ? -1 : __real_linkat(from_folder, from, to_folder, to, flags);
}

WRAP(int, rename, (const char *from, const char *to)) { return fails() ? -1 : __real_rename(from, to); }

WRAP(int, open, (const char *path, int flags, mode_t mode)) {
  if (!planned.nameless_files && (flags & O_TMPFILE) == O_TMPFILE) return errno = EOPNOTSUPP, -1;
  return __real_open(path, flags, mode);
}

/* ---- The work, in a child */

static const char *folder, *engine_path, *timings_path, *engines_path;
static bool compiled, found_engine;

static void watch_log(void *user, kiln_log_level level, const char *message) {
  (void)user, (void)level;
  compiled |= !strncmp(message, "compiled ", strlen("compiled "));
  found_engine |= strstr(message, "found the engine in the cache") != NULL;
}

static kiln_status build(kiln_precision precision, bool use_engine_cache, const char *path) {
  kiln_options *options;
  kiln_engine *engine;
  CALL(kiln_options_create(&options));
  CALL(kiln_options_set(options, KILN_OPTION_TARGET, KILN_TARGET_CUDA));
  CALL(kiln_options_set(options, KILN_OPTION_THREADS, 1));
  CALL(kiln_options_set(options, KILN_OPTION_OPTIMIZATION_LEVEL, 1));
  CALL(kiln_options_set(options, KILN_OPTION_PRECISION, precision));
  CALL(kiln_options_set_example(options, 0, "x", 4, (int64_t[]){2, CHANNELS, HEIGHT, 4}));
  CALL(kiln_options_set_timing_cache(options, timings_path));
  CALL(kiln_options_set_engine_cache(options, use_engine_cache ? engines_path : NULL));
  kiln_options_set_log(options, watch_log, NULL);
  kiln_status status = kiln_engine_build_from_network(plain_network(), options, &engine);
  return status || !path ? status : kiln_engine_save(engine, path);
}

static void save_old(void) { CALL(build(KILN_PRECISION_FP32, true, engine_path)); }

static void find_old_in_the_caches(void) {
  CALL(build(KILN_PRECISION_FP32, true, NULL));
  assert_true(found_engine);
  CALL(build(KILN_PRECISION_FP32, false, NULL));
  assert_false(compiled);
}

enum { REFUSED = 7 };

static void save_new(void) {
  kiln_status status = build(KILN_PRECISION_FP16, true, engine_path);
  if (!status) return;
  assert_int_equal(kiln_status_code(status), KILN_FILE_ERROR);
  assert_failure(status, "No space left on device; free some space");
  _exit(REFUSED);
}

/* Returns what waitpid says. */
static int in_child(void (*work)(void), long bad_call) {
  fflush(NULL);
  pid_t child = fork();
  if (!child) {
    setenv("CMOCKA_TEST_ABORT", "1", 1);
    signal(SIGINT, SIG_DFL);
    first_bad_call = bad_call;
    work();
    _exit(0);
  }
  int status;
  assert_int_equal(waitpid(child, &status, 0), child);
  return status;
}

/* ---- What it leaves */

static bool holds(kiln_arena *arena, const char *path, kiln_bytes expected) {
  kiln_bytes found = kiln_file_map(arena, path);
  return found.size == expected.size && !memcmp(found.data, expected.data, found.size);
}

static int strays;

static int note_stray(const char *path, const struct stat *about, int kind, struct FTW *place) {
  (void)about;
  strays += kind == FTW_F && strchr(path + place->base, '.');
  return 0;
}

static void start_again(void) {
  remove_folder((void *)folder);
  assert_int_equal(mkdir(folder, S_IRWXU), 0);
  assert_int_equal(in_child(save_old, 0), 0);
}

static void cut_short_in_turn(kiln_arena *arena) {
  folder = temporary_folder(arena);
  engine_path = kiln_sprintf(arena, "%s/engine", folder);
  timings_path = kiln_sprintf(arena, "%s/timings", folder);
  engines_path = kiln_sprintf(arena, "%s/engines", folder);
  setenv("KILN_CACHE_DIR", kiln_sprintf(arena, "%s/cache", folder), 1);
  start_again();
  kiln_bytes old_engine = kiln_file_map(arena, engine_path), old_timings = kiln_file_map(arena, timings_path);
  assert_int_equal(in_child(save_new, 0), 0);
  kiln_bytes new_engine = kiln_file_map(arena, engine_path), new_timings = kiln_file_map(arena, timings_path);
  assert_false(holds(arena, engine_path, old_engine) || holds(arena, timings_path, old_timings));

  for (long call = 1;; call++) {
    start_again();
    int status = in_child(save_new, call);
    if (!status) {
      assert_true(call > 20 && holds(arena, engine_path, new_engine));
      print_message("cut short at %ld places\n", call - 1);
      return;
    }
    assert_int_equal(status, planned.signal ? W_EXITCODE(0, planned.signal) : W_EXITCODE(REFUSED, 0));
    assert_true(holds(arena, engine_path, old_engine));
    assert_true(holds(arena, timings_path, old_timings) || holds(arena, timings_path, new_timings));
    strays = 0;
    assert_int_equal(nftw(folder, note_stray, 8, FTW_PHYS), 0);
    assert_in_range(strays, 0, planned.signal ? 1 : 0);

    assert_int_equal(in_child(find_old_in_the_caches, 0), 0);
    assert_int_equal(in_child(save_new, 0), 0);
    assert_true(holds(arena, engine_path, new_engine) && holds(arena, timings_path, new_timings));
  }
}

static void survives(void **state) {
  planned = *(const mishap *)*state;
  run_trapped(cut_short_in_turn);
}

int main(void) {
  prefer_memory_for_files();
  if (!load_mock_driver()) return 1;
  const struct CMUnitTest tests[] = {
      {"a full disk", survives, .initial_state = &(mishap){0, true}},
      {"a full disk without nameless files", survives, .initial_state = &(mishap){0, false}},
      {"Ctrl-C", survives, .initial_state = &(mishap){SIGINT, true}},
      {"kill -9 without nameless files", survives, .initial_state = &(mishap){SIGKILL, false}},
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
