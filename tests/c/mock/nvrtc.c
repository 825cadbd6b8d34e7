/* A libnvrtc.so of version MAJOR that takes no time, and makes code for the mock driver. */
#include <string.h>

#include "driver.h"

int nvrtcVersion(int *out_major, int *out_minor) {
  *out_major = MAJOR;
  *out_minor = 0;
  return 0;
}

int nvrtcCreateProgram(void **out_program, const char *source, const char *name, int header_count,
                       const char *const *headers, const char *const *header_names) {
  *out_program = malloc(1); /* so that a sanitizer sees whether it is destroyed */
  return !*out_program;
}

int nvrtcCompileProgram(void *program, int option_count, const char *const *options) { return 0; }

int nvrtcGetProgramLogSize(void *program, size_t *out_bytes) {
  *out_bytes = 1;
  return 0;
}

int nvrtcGetProgramLog(void *program, char *out_log) { return *out_log = 0; }

int nvrtcGetCUBINSize(void *program, size_t *out_bytes) {
  *out_bytes = sizeof MOCK_CODE;
  return 0;
}

int nvrtcGetCUBIN(void *program, char *out_code) {
  memcpy(out_code, MOCK_CODE, sizeof MOCK_CODE);
  out_code[strlen(MOCK_CODE)] = MAJOR;
  return 0;
}

int nvrtcDestroyProgram(void **program) {
  free(*program);
  *program = NULL;
  return 0;
}
