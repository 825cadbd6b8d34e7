#include "cpu/isa.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#if defined(__x86_64__)
#include <cpuid.h>

/* Not every compiler can ask this by name. */
static bool has_avx_vnni(void) {
  unsigned a, b, c, d;
  return __get_cpuid_count(7, 0, &a, &b, &c, &d) && a >= 1 && __get_cpuid_count(7, 1, &a, &b, &c, &d) && a >> 4 & 1;
}
#elif defined(__aarch64__)
#include <sys/auxv.h>
#endif

int kiln_isa_list(const kiln_isa *out_isas[KILN_MOST_ISAS]) {
  int count = 0;
  out_isas[count++] = kiln_isa_portable;
#if defined(__x86_64__)
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return count;
  out_isas[count++] = &kiln_isa_avx2[0];
  if (has_avx_vnni()) out_isas[count++] = &kiln_isa_avx2[1];
  if (!__builtin_cpu_supports("avx512bw") || !__builtin_cpu_supports("avx512dq") || !__builtin_cpu_supports("avx512vl"))
    return count;
  out_isas[count++] = &kiln_isa_avx512[0];
  if (__builtin_cpu_supports("avx512vnni")) out_isas[count++] = &kiln_isa_avx512[1];
#elif defined(__aarch64__)
  out_isas[count++] = &kiln_isa_neon[0];
  if (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) out_isas[count++] = &kiln_isa_neon[1];
#endif
  return count;
}

const kiln_isa *kiln_isa_choose(void) {
  const kiln_isa *isas[KILN_MOST_ISAS];
  int count = kiln_isa_list(isas), length = 0;
  const char *wanted = getenv("KILN_CPU_ISA");
  if (!wanted || !*wanted) return isas[count - 1];
  char choices[KILN_MOST_ISAS * 16];
  for (int i = 0; i < count; i++) {
    if (strcmp(wanted, isas[i]->name) == 0) return isas[i];
    const char *separator = i == count - 1 ? " or " : ", ";
    length += snprintf(choices + length, sizeof choices - (size_t)length, "%s%s", i ? separator : "", isas[i]->name);
  }
  kiln_raise(KILN_INVALID_ARGUMENT,
             "KILN_CPU_ISA is '%s', which is no instruction set of this processor; unset it, or set it to %s", wanted,
             choices);
}
