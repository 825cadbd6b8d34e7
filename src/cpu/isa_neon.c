/* NEON on AArch64. A product's tile is 6 x 16, which takes 24 of the 32 registers. */
#include "cpu/isa.h"

#if defined(__aarch64__)
#include <arm_neon.h>

#define ISA kiln_isa_neon
#define ISA_NAME "neon"
#define LANES 4
#define PANEL_VECTORS 4
#define QUADS_NAME "neon-dot"
#define QUADS_FIRST KILN_INT8
#include "cpu/simd/vector.h"

INLINE floats splat(float x) { return vdupq_n_f32(x); }
INLINE floats multiply_add(floats a, floats b, floats c) { return vfmaq_f32(c, a, b); }
INLINE floats choose(words mask, floats a, floats b) { return vbslq_f32((uint32x4_t)mask, a, b); }
INLINE floats greater_of(floats a, floats b) { return vmaxq_f32(a, b); }
INLINE floats lesser_of(floats a, floats b) { return vminq_f32(a, b); }

INLINE floats square_root(floats x) { return vsqrtq_f32(x); }
INLINE floats round_down(floats x) { return vrndmq_f32(x); }
INLINE floats round_even(floats x) { return vrndnq_f32(x); }
INLINE words nearest(floats x) { return vcvtnq_s32_f32(x); }

INLINE floats permute(floats x, words lanes) {
  return (floats)vqtbl1q_u8((uint8x16_t)x, (uint8x16_t)(lanes * 0x04040404 + 0x03020100));
}

INLINE words load_pairs(const void *from) { return (words)vmovl_s8(vld1_s8(from)); }

INLINE floats accumulate(floats sum, floats a, floats b) {
  __asm__ volatile("fmla %0.4s, %1.4s, %2.4s" : "+w"(sum) : "w"(a), "w"(b));
  return sum;
}

/* A product of two bytes fits in 16 bits. */
INLINE words accumulate_pairs(words sum, words a, words b) {
  return vpadalq_s16(sum, vmulq_s16((int16x8_t)a, (int16x8_t)b));
}

/* Only this instruction is of ARMv8.2, so the compiler is not told. */
INLINE words accumulate_quads(words sum, words a, words b) {
  __asm__ volatile(".arch armv8.2-a+dotprod\n\tsdot %0.4s, %1.16b, %2.16b" : "+w"(sum) : "w"(a), "w"(b));
  return sum;
}

INLINE words widen_bytes(const void *from, bool is_signed) {
  uint8x8_t bytes = (uint8x8_t)vdup_n_s32(*(const loose_word *)from);
  return is_signed ? (words)vmovl_s16(vget_low_s16(vmovl_s8((int8x8_t)bytes)))
                   : (words)vmovl_u16(vget_low_u16(vmovl_u8(bytes)));
}

INLINE void narrow_to_bytes(void *to, words x) {
  *(loose_word *)to = ((words)vqtbl1q_u8((uint8x16_t)x, (uint8x16_t)vdupq_n_s32(0x0C080400)))[0];
}

#include "cpu/simd/four_lanes.h"
#include "cpu/simd/table.h"
#endif
