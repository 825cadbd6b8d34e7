/* Copies and casts runs of elements. */
#include <string.h>

#include "base/arena.h"
#include "base/dtype.h"

#ifdef __x86_64__
#include <immintrin.h>
#endif

/* Elements that are converted at a time. A constant trip count is what lets compilers vectorise at -O2. */
enum { BLOCK = 64 };

static inline void copy_sized(char *to, int64_t to_stride, const char *from, int64_t from_stride, int64_t count,
                              int64_t bytes) {
  for (int64_t i = 0; i < count; i++) memcpy(to + i * to_stride * bytes, from + i * from_stride * bytes, (size_t)bytes);
}

static void copy(void *to, int64_t to_stride, const void *from, int64_t from_stride, int64_t count, int64_t bytes) {
  if (to_stride == 1 && from_stride == 1) memcpy(to, from, (size_t)(count * bytes));
  else if (bytes == 1) copy_sized(to, to_stride, from, from_stride, count, 1);
  else if (bytes == 2) copy_sized(to, to_stride, from, from_stride, count, 2);
  else if (bytes == 4) copy_sized(to, to_stride, from, from_stride, count, 4);
  else copy_sized(to, to_stride, from, from_stride, count, 8);
}

/* Converts BLOCK adjacent elements at any alignment. */
typedef void (*block_converter)(char *restrict to, const char *restrict from);

static void widen_bfloat16(char *restrict to, const char *restrict from) {
  for (size_t i = 0; i < BLOCK; i++) {
    uint16_t narrow;
    memcpy(&narrow, from + 2 * i, 2);
    uint32_t wide = (uint32_t)narrow << 16;
    memcpy(to + 4 * i, &wide, 4);
  }
}

static void narrow_to_bfloat16(char *restrict to, const char *restrict from) {
  for (size_t i = 0; i < BLOCK; i++) {
    uint32_t wide;
    memcpy(&wide, from + 4 * i, 4);
    bool is_nan = (int32_t)(wide & 0x7FFFFFFF) > 0x7F800000;
    uint16_t narrow = (uint16_t)((is_nan ? wide | 1U << 22 : wide + 0x7FFF + (wide >> 16 & 1)) >> 16);
    memcpy(to + 2 * i, &narrow, 2);
  }
}

#ifdef __x86_64__
/* Every processor with AVX2 has F16C, which not every compiler can ask for by name. */
static bool has_float16(void) { return __builtin_cpu_supports("avx2"); }

__attribute__((target("f16c"))) static void widen_float16(char *restrict to, const char *restrict from) {
  for (size_t i = 0; i < BLOCK; i += 8)
    _mm256_storeu_ps((void *)(to + 4 * i), _mm256_cvtph_ps(_mm_loadu_si128((const void *)(from + 2 * i))));
}

__attribute__((target("f16c"))) static void narrow_to_float16(char *restrict to, const char *restrict from) {
  for (size_t i = 0; i < BLOCK; i += 8)
    _mm_storeu_si128((void *)(to + 2 * i),
                     _mm256_cvtps_ph(_mm256_loadu_ps((const void *)(from + 4 * i)), _MM_FROUND_TO_NEAREST_INT));
}
#endif

/* NULL if the pair has no fast path. */
static block_converter converter_for(kiln_dtype to, kiln_dtype from) {
  if (to == KILN_FLOAT32 && from == KILN_BFLOAT16) return widen_bfloat16;
  if (to == KILN_BFLOAT16 && from == KILN_FLOAT32) return narrow_to_bfloat16;
#ifdef __x86_64__
  if (to == KILN_FLOAT32 && from == KILN_FLOAT16 && has_float16()) return widen_float16;
  if (to == KILN_FLOAT16 && from == KILN_FLOAT32 && has_float16()) return narrow_to_float16;
#endif
  return NULL;
}

void kiln_cast_elements(void *to, kiln_dtype to_dtype, int64_t to_stride, const void *from, kiln_dtype from_dtype,
                        int64_t from_stride, int64_t count) {
  int64_t to_bytes = (int64_t)kiln_dtype_bytes(to_dtype), from_bytes = (int64_t)kiln_dtype_bytes(from_dtype);
  if (to_dtype == from_dtype) {
    if (count) copy(to, to_stride, from, from_stride, count, to_bytes);
    return;
  }
  block_converter convert = converter_for(to_dtype, from_dtype);
  bool changes_kind = kiln_is_float(to_dtype) != kiln_is_float(from_dtype);
  for (int64_t done = 0; done < count; done += BLOCK) {
    int64_t length = KILN_MIN(count - done, BLOCK);
    char *target = (char *)to + done * to_stride * to_bytes;
    const char *source = (const char *)from + done * from_stride * from_bytes;
    if (!convert) {
      kiln_scalar values[BLOCK];
      kiln_scalars_load(values, source, from_dtype, from_stride, length);
      if (changes_kind) kiln_scalars_cast(values, from_dtype, to_dtype, length);
      kiln_scalars_store(target, to_dtype, to_stride, values, length);
    } else if (length == BLOCK && to_stride == 1 && from_stride == 1) {
      convert(target, source);
    } else {
      char gathered[BLOCK * sizeof(float)] = {0}, converted[BLOCK * sizeof(float)];
      copy(gathered, 1, source, from_stride, length, from_bytes);
      convert(converted, gathered);
      copy(target, to_stride, converted, 1, length, to_bytes);
    }
  }
}

kiln_status kiln_convert(void *to, kiln_dtype to_dtype, const void *from, kiln_dtype from_dtype, size_t count) {
  if (!kiln_dtype_name(to_dtype) || !kiln_dtype_name(from_dtype))
    return kiln_fail(KILN_INVALID_ARGUMENT, "cannot convert elements: %d is not a type; pass a kiln_dtype",
                     (int)(kiln_dtype_name(to_dtype) ? from_dtype : to_dtype));
  if (count > PTRDIFF_MAX / sizeof(kiln_scalar))
    return kiln_fail(KILN_INVALID_ARGUMENT, "cannot convert %zu elements; pass the number that the buffers hold",
                     count);
  if (count && (!to || !from))
    return kiln_fail(KILN_INVALID_ARGUMENT, "cannot convert elements: '%s' is NULL; pass a buffer", to ? "from" : "to");
  kiln_cast_elements(to, to_dtype, 1, from, from_dtype, 1, (int64_t)count);
  return KILN_OK;
}
