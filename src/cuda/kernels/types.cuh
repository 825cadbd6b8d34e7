// Number types, and moving them between memory and registers. A type is named by its kiln_dtype.
#pragma once

#define INLINE static __device__ __forceinline__
#define METHOD __device__ __forceinline__
#define UNROLL _Pragma("unroll")
#define MINIFLOAT_API INLINE
#include "minifloat.h"

typedef signed char i8;
typedef unsigned char u8;
typedef short i16;
typedef unsigned short u16;
typedef int i32;
typedef unsigned u32;
typedef long long i64;
typedef unsigned long long u64;

enum {
  FLOAT32 = 1,
  UINT8 = 2,
  INT8 = 3,
  UINT16 = 4,
  INT16 = 5,
  INT32 = 6,
  INT64 = 7,
  BOOL = 9,
  FLOAT16 = 10,
  FLOAT64 = 11,
  UINT32 = 12,
  UINT64 = 13,
  BFLOAT16 = 16,
  FLOAT8_E4M3FN = 17,
  FLOAT8_E4M3FNUZ = 18,
  FLOAT8_E5M2 = 19,
  FLOAT8_E5M2FNUZ = 20,
  UINT4 = 21,
  INT4 = 22,
  FLOAT4_E2M1FN = 23,
  FLOAT8_E8M0FNU = 24,
  UINT2 = 25,
  INT2 = 26
};

template <bool CONDITION, class A, class B> struct choose { typedef A type; };
template <class A, class B> struct choose<false, A, B> { typedef B type; };
template <bool CONDITION, class A, class B> using choice = typename choose<CONDITION, A, B>::type;

__device__ constexpr bool is_half(int type) { return type == FLOAT16 || type == BFLOAT16; }
__device__ constexpr bool is_float(int type) {
  return type == FLOAT32 || type == FLOAT64 || type == FLOAT16 || (type >= BFLOAT16 && type <= FLOAT8_E5M2FNUZ) ||
         type == FLOAT4_E2M1FN || type == FLOAT8_E8M0FNU;
}
__device__ constexpr bool is_signed(int type) {
  return type == INT8 || type == INT16 || type == INT32 || type == INT64 || type == INT4 || type == INT2;
}
__device__ constexpr int width_of(int type) {
  if (type == FLOAT64 || type == INT64 || type == UINT64) return 64;
  if (type == FLOAT32 || type == INT32 || type == UINT32) return 32;
  if (is_half(type) || type == INT16 || type == UINT16) return 16;
  if (type == INT4 || type == UINT4 || type == FLOAT4_E2M1FN) return 4;
  return type == BOOL ? 1 : type == INT2 || type == UINT2 ? 2 : 8;
}

// How a type is held in memory, and in registers.
template <int TYPE>
using bits_of =
    choice<width_of(TYPE) == 64, u64, choice<width_of(TYPE) == 32, u32, choice<width_of(TYPE) == 16, u16, u8>>>;
template <int TYPE> using word_of = choice<width_of(TYPE) == 64, u64, u32>;
template <int TYPE>
using value_of = choice<is_float(TYPE), choice<TYPE == FLOAT64, double, float>,
                        choice<is_signed(TYPE), choice<TYPE == INT64, i64, i32>, word_of<TYPE>>>;

constexpr bool CONVERTS_FLOAT8 = __CUDA_ARCH__ >= 890;

INLINE float infinity() { return __uint_as_float(0x7F800000); }

// Keeps the low bits of an integer, and extends its sign.
template <int TYPE> INLINE value_of<TYPE> wrap(word_of<TYPE> word) {
  constexpr int SPARE = 8 * sizeof word - width_of(TYPE);
  return value_of<TYPE>(word << SPARE) >> SPARE;
}

template <int TYPE> INLINE value_of<TYPE> decode(bits_of<TYPE> bits) {
  if constexpr (TYPE == FLOAT32) return __uint_as_float(bits);
  else if constexpr (TYPE == FLOAT64) return __longlong_as_double(bits);
  else if constexpr (TYPE == FLOAT16) {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
  } else if constexpr (TYPE == FLOAT8_E4M3FN && CONVERTS_FLOAT8) {
    u32 pair;
    asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(pair) : "h"(u16(bits)));
    return decode<FLOAT16>(pair);
  } else if constexpr (is_float(TYPE)) return minifloat_decode(TYPE, bits);
  else if constexpr (TYPE == BOOL) return bits != 0;
  else return wrap<TYPE>(bits);
}

// Rounds two floats into one word, the first in its low half.
template <int TYPE> INLINE u32 encode_pair(float low, float high) {
  u32 pair;
  if constexpr (TYPE == FLOAT16) asm("cvt.rn.f16x2.f32 %0, %2, %1;" : "=r"(pair) : "f"(low), "f"(high));
  else asm("cvt.rn.bf16x2.f32 %0, %2, %1;" : "=r"(pair) : "f"(low), "f"(high));
  return pair;
}

// The nearest value of an 8-bit float, or of an integer of up to 16 bits.
template <int TYPE> INLINE bits_of<TYPE> encode_saturated(float value) {
  if constexpr (TYPE == FLOAT8_E4M3FN && CONVERTS_FLOAT8) {
    u16 pair;
    asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %1;" : "=h"(pair) : "f"(value));
    return pair;
  } else if constexpr (is_float(TYPE)) {
    float largest = minifloat_decode(TYPE, minifloat_format_of(TYPE).largest);
    return minifloat_encode(TYPE, value < -largest ? -largest : value > largest ? largest : value);
  } else {
    constexpr int MASK = (1 << width_of(TYPE)) - 1, LOWEST = is_signed(TYPE) ? -(MASK + 1) / 2 : 0;
    return min(max(__float2int_rn(value), LOWEST), LOWEST + MASK) & MASK;
  }
}

// The same for four numbers and a type of 8 bits, the first in the low byte.
template <int TYPE> INLINE u32 encode_four_saturated(const float *x) {
  // CUDA 13.0 merges a ReLU into the conversion to uint8, as an instruction that sm_90 does not have. Adding 0 keeps
  // the two apart.
  auto apart = [](float value) { return TYPE == UINT8 ? __fadd_rn(value, 0) : value; };
  u32 word = 0;
#define PACK_BYTES(type)                                                                                               \
  asm("{.reg .s32 a, b, c, d; cvt.rni.s32.f32 a, %1; cvt.rni.s32.f32 b, %2; cvt.rni.s32.f32 c, %3;"                    \
      "cvt.rni.s32.f32 d, %4; cvt.pack.sat." type ".s32.b32 %0, d, c, 0; cvt.pack.sat." type ".s32.b32 %0, b, a, %0;}" \
      : "=r"(word)                                                                                                     \
      : "f"(apart(x[0])), "f"(apart(x[1])), "f"(apart(x[2])), "f"(apart(x[3])))
  if constexpr (TYPE == INT8) PACK_BYTES("s8");
  else if constexpr (TYPE == UINT8) PACK_BYTES("u8");
  else if constexpr (TYPE == FLOAT8_E4M3FN && CONVERTS_FLOAT8)
    asm("{.reg .b16 low, high; cvt.rn.satfinite.e4m3x2.f32 low, %2, %1; cvt.rn.satfinite.e4m3x2.f32 high, %4, %3;"
        "mov.b32 %0, {low, high};}"
        : "=r"(word)
        : "f"(x[0]), "f"(x[1]), "f"(x[2]), "f"(x[3]));
  else UNROLL for (int i = 0; i < 4; i++) word |= u32(encode_saturated<TYPE>(x[i])) << 8 * i;
#undef PACK_BYTES
  return word;
}

template <int TYPE> INLINE bits_of<TYPE> encode(value_of<TYPE> value) {
  if constexpr (TYPE == FLOAT32) return __float_as_uint(value);
  else if constexpr (TYPE == FLOAT64) return __double_as_longlong(value);
  else if constexpr (is_half(TYPE)) return encode_pair<TYPE>(value, 0);
  else if constexpr (TYPE == FLOAT8_E4M3FN && CONVERTS_FLOAT8)
    return encode_saturated<TYPE>(fabsf(value) > 464 ? copysignf(nanf(""), value) : value);
  else if constexpr (is_float(TYPE)) return minifloat_encode(TYPE, value);
  else if constexpr (width_of(TYPE) < 8) return value & ((1 << width_of(TYPE)) - 1);
  else return value;
}

// Addresses are made of a base and an offset in elements. Nothing is `const __restrict__`: with dependent launch,
// another kernel may write an input after this one has started, so no load may take the non-coherent path.
template <int TYPE, class INDEX> INLINE bits_of<TYPE> *element(void *base, INDEX offset) {
  return (bits_of<TYPE> *)base + offset;
}
template <int TYPE, class INDEX> INLINE value_of<TYPE> load(void *base, INDEX offset) {
  return decode<TYPE>(*element<TYPE>(base, offset));
}

// How COUNT neighbours of a domain lie in memory. PACKED ones are adjacent, and aligned to their size or to 16 bytes.
// SWAPPED ones are too, but the two of each pair trade places.
enum spacing { SAME, PACKED, SWAPPED, STRIDED };

// The inputs of an expression that change along its middle coordinate, such as a residual, and those that do not.
enum { VARYING = 1, STEADY = 2 };

template <int WORDS> struct __align__(WORDS >= 4 ? 16 : 4 * WORDS) words { u32 at[WORDS]; };

// Elements on their way from memory. They stay encoded, so nothing waits for the load until one is used.
template <int TYPE, int COUNT, spacing SPACING> struct fetched {
  static constexpr int BYTES = sizeof(bits_of<TYPE>);
  static constexpr bool IN_WORDS = (SPACING == PACKED && COUNT > 1 && COUNT * BYTES >= 4) || SPACING == SWAPPED;
  choice<IN_WORDS, words<(COUNT * BYTES + 3) / 4>, bits_of<TYPE>[SPACING == SAME ? 1 : COUNT]> data;

  template <class INDEX> METHOD void fetch(void *base, INDEX offset, INDEX step) {
    if constexpr (IN_WORDS) data = *(decltype(data) *)element<TYPE>(base, offset - (SPACING == SWAPPED));
    else {
      UNROLL for (int i = 0; i < (SPACING == SAME ? 1 : COUNT); i++) data[i] = *element<TYPE>(base, offset + i * step);
    }
  }
  template <class OFFSET> METHOD void gather(void *base, OFFSET offset_of) {
    UNROLL for (int i = 0; i < COUNT; i++) data[i] = *element<TYPE>(base, offset_of(i));
  }
  METHOD bits_of<TYPE> bits(int i) const {
    if constexpr (!IN_WORDS) return data[SPACING == SAME ? 0 : i];
    else if constexpr (BYTES == 8) return data.at[2 * i] | (u64)data.at[2 * i + 1] << 32;
    else return data.at[i * BYTES / 4] >> i * BYTES % 4 * 8;
  }
  METHOD value_of<TYPE> operator[](int i) const { return decode<TYPE>(bits(i ^ (SPACING == SWAPPED))); }
};

template <int TYPE, int COUNT, spacing SPACING, class INDEX>
INLINE void store(void *base, INDEX offset, INDEX step, const value_of<TYPE> *values) {
  constexpr int BYTES = sizeof(bits_of<TYPE>), WORDS = COUNT * BYTES / 4;
  if constexpr (SPACING == PACKED && COUNT > 1 && WORDS > 0) {
    words<WORDS> packed = {};
    UNROLL for (int i = 0; i < COUNT; i++) {
      if constexpr (is_half(TYPE)) packed.at[i / 2] = encode_pair<TYPE>(values[i & ~1], values[i | 1]);
      else if constexpr (BYTES == 8)
        packed.at[2 * i] = encode<TYPE>(values[i]), packed.at[2 * i + 1] = encode<TYPE>(values[i]) >> 32;
      else packed.at[i * BYTES / 4] |= (u32)encode<TYPE>(values[i]) << i * BYTES % 4 * 8;
    }
    *(words<WORDS> *)element<TYPE>(base, offset) = packed;
  } else {
    UNROLL for (int i = 0; i < COUNT; i++) * element<TYPE>(base, offset + i * step) = encode<TYPE>(values[i]);
  }
}

// Stores real numbers as the nearest steps, which for neighbours takes one instruction for every two.
template <int TYPE, int COUNT, spacing SPACING, class INDEX>
INLINE void store_saturated(void *base, INDEX offset, INDEX step, const float *values) {
  if constexpr (SPACING == PACKED && COUNT >= 4 && width_of(TYPE) == 8) {
    words<COUNT / 4> packed;
    UNROLL for (int i = 0; i < COUNT / 4; i++) packed.at[i] = encode_four_saturated<TYPE>(values + 4 * i);
    *(words<COUNT / 4> *)element<TYPE>(base, offset) = packed;
  } else {
    UNROLL for (int i = 0; i < COUNT; i++) * element<TYPE>(base, offset + i * step) = encode_saturated<TYPE>(values[i]);
  }
}

// ---- Dependent launch. A kernel may start while those before it still run, and until it has waited it may read only
// constants. Every kernel waits before it ends, so that waiting for one kernel is waiting for all before it.

INLINE void await_inputs() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// Letting the next kernel start any earlier than after the wait crowds the device with blocks that can only wait too.
INLINE void await_inputs_and_admit_next() {
  await_inputs();
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}
