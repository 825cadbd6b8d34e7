#include "cpu/isa.h"

#include <stdlib.h>
#include <string.h>

enum { MOST_ISAS = 3 };

/* From the slowest to the fastest. */
static int list_supported(const kiln_isa *out_isas[MOST_ISAS]) {
  int count = 0;
  out_isas[count++] = &kiln_isa_portable;
#if defined(__x86_64__)
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return count;
  out_isas[count++] = &kiln_isa_avx2;
  if (__builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl"))
    out_isas[count++] = &kiln_isa_avx512;
#endif
  return count;
}

const kiln_isa *kiln_isa_choose(void) {
  const kiln_isa *isas[MOST_ISAS];
  int count = list_supported(isas);
  const char *wanted = getenv("KILN_CPU_ISA");
  if (!wanted || !*wanted) return isas[count - 1];
  for (int i = 0; i < count; i++)
    if (strcmp(wanted, isas[i]->name) == 0) return isas[i];
  static const char *const choices[MOST_ISAS] = {"portable", "portable or avx2", "portable, avx2 or avx512"};
  kiln_raise(KILN_INVALID_ARGUMENT,
             "KILN_CPU_ISA is '%s', which is no instruction set of this processor; unset it, or set it to %s", wanted,
             choices[count - 1]);
}
