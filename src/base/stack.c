#include "base/stack.h"

#include <pthread.h>
#include <stdbool.h>

#include "base/error.h"

/* Holds the largest frame, which is one of size arithmetic, and then the making of a message. */
enum { RESERVE_BYTES = 48 << 10 };

static _Thread_local struct {
  bool asked;
  void *lowest;
  size_t bytes;
} stack;

static void find_stack(void) {
  pthread_attr_t attributes;
  stack.asked = true;
  if (pthread_getattr_np(pthread_self(), &attributes) != 0) return;
  pthread_attr_getstack(&attributes, &stack.lowest, &stack.bytes);
  pthread_attr_destroy(&attributes);
}

void kiln_stack_check(void) {
  if (!stack.asked) find_stack();
  /* On a fiber, whose stack is not the thread's, this is out of range, and nothing is known. */
  uintptr_t left_bytes = (uintptr_t)__builtin_frame_address(0) - (uintptr_t)stack.lowest;
  if (left_bytes < RESERVE_BYTES)
    kiln_raise(KILN_OUT_OF_MEMORY,
               "the model is too deep for this thread's stack of %zu KiB; use a thread with a larger one",
               stack.bytes >> 10);
}
