/* The last defence against overflowing the stack of a caller's thread. */
#pragma once

/* Raises if the thread's stack is nearly used up. Recursion must have a bound of its own; call this from any whose
 * frames, at that bound, may come to more than 16 KiB. */
void kiln_stack_check(void);
