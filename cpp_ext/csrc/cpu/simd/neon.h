// The primitives of simd/vec.h for 64-bit Arm, with or without its dot products.
#pragma once

#include <arm_neon.h>

#include <cstdint>

namespace mipl::cpu::MIPL_ISA {

inline constexpr int kLanes = 4;
inline constexpr int kRegisters = 32;
using Vec = float __attribute__((vector_size(16)));
using Words = uint32_t __attribute__((vector_size(16)));
using Shorts = uint16x4_t;

inline Vec splat(float x) { return vdupq_n_f32(x); }
inline Vec fma(Vec a, Vec b, Vec c) { return vfmaq_f32(c, a, b); }
inline Vec max(Vec a, Vec b) { return vmaxq_f32(a, b); }
inline Vec min(Vec a, Vec b) { return vminq_f32(a, b); }
inline Vec sqrt(Vec x) { return vsqrtq_f32(x); }
inline float sum_of_lanes(Vec x) { return vaddvq_f32(x); }
inline float max_of_lanes(Vec x) { return vmaxvq_f32(x); }
inline Vec blend(int count, Vec first, Vec rest) { return Words{0, 1, 2, 3} < unsigned(count) ? first : rest; }
inline unsigned nonzero_lanes(Vec x) { return vaddvq_u32(vbicq_u32(Words{1, 2, 4, 8}, vceqzq_f32(x))); }

// There are no masked moves, so part of a vector goes lane by lane.
inline Vec load(const float* from, int count) {
    if (count == kLanes) return vld1q_f32(from);
    Vec x{};
    if (count > 0) x[0] = from[0];
    if (count > 1) x[1] = from[1];
    if (count > 2) x[2] = from[2];
    return x;
}

inline void store(float* to, Vec x, int count) {
    if (count == kLanes) return vst1q_f32(to, x);
    if (count > 0) to[0] = x[0];
    if (count > 1) to[1] = x[1];
    if (count > 2) to[2] = x[2];
}

inline Shorts load_shorts(const void* from, int count) {
    if (count == kLanes) return vld1_u16(static_cast<const uint16_t*>(from));
    Shorts x{};
    __builtin_memcpy(&x, from, count * sizeof(uint16_t));
    return x;
}

inline void store_shorts(void* to, Shorts x, int count) {
    if (count == kLanes) return vst1_u16(static_cast<uint16_t*>(to), x);
    __builtin_memcpy(to, &x, count * sizeof(uint16_t));
}

inline Words widen(Shorts x) { return vmovl_u16(x); }
inline Shorts narrow(Words x) { return vmovn_u32(x); }
inline Vec from_float16(Shorts x) { return vcvt_f32_f16(vreinterpret_f16_u16(x)); }
inline Shorts to_float16(Vec x) { return vreinterpret_u16_f16(vcvt_f16_f32(x)); }

using Ints = int32_t __attribute__((vector_size(16)));
using Levels = int8x16_t;

inline void store_bytes(uint8_t* to, Words x) {
    const uint32_t four = Words(vqtbl1q_u8(uint8x16_t(x), uint8x16_t{0, 4, 8, 12}))[0];
    __builtin_memcpy(to, &four, 4);
}

inline void store_codes(uint8_t* to, const Vec (&x)[4]) {
    const auto pack = [](Vec a, Vec b) {
        return uint8x16_t(vuzp1q_u16(uint16x8_t(vcvtnq_u32_f32(a)), uint16x8_t(vcvtnq_u32_f32(b))));
    };
    vst1q_u8(to, vuzp1q_u8(pack(x[0], x[1]), pack(x[2], x[3])));
}

inline void store_sums(float* to, const Vec (&x)[4]) {
    vst1q_f32(to, vpaddq_f32(vpaddq_f32(x[0], x[1]), vpaddq_f32(x[2], x[3])));
}

inline Levels load_levels(const int8_t* from) { return vld1q_s8(from); }

// No code is above 127, so each is the same number as a signed byte.
inline int8x16_t load_codes(const uint8_t* codes) { return vreinterpretq_s8_u8(vld1q_u8(codes)); }

#ifdef __ARM_FEATURE_DOTPROD

inline constexpr int kIntRows = 4;
inline constexpr int kIntVectors = 4;
using Partial = int32x4_t;

inline Partial begin_block(Ints sums) { return sums; }

template <int Q>
inline Partial add_products(Partial partial, const uint8_t* codes, Levels levels) {
    return vdotq_laneq_s32(partial, levels, load_codes(codes), Q);
}

inline Ints end_block(Ints, Partial partial) { return partial; }

#else

inline constexpr int kIntRows = 2;
inline constexpr int kIntVectors = 4;

// A 16-bit sum for each of the sixteen levels.
struct Partial {
    int16x8_t first, second;
};

inline Partial begin_block(Ints) { return {vdupq_n_s16(0), vdupq_n_s16(0)}; }

template <int Q>
inline Partial add_products(Partial partial, const uint8_t* codes, Levels levels) {
    const int8x16_t four = vreinterpretq_s8_s32(vdupq_laneq_s32(vreinterpretq_s32_s8(load_codes(codes)), Q));
    if (Q == 0) return {vmull_s8(vget_low_s8(four), vget_low_s8(levels)), vmull_high_s8(four, levels)};
    return {vmlal_s8(partial.first, vget_low_s8(four), vget_low_s8(levels)),
            vmlal_high_s8(partial.second, four, levels)};
}

inline Ints end_block(Ints sums, Partial partial) {
    return vpadalq_s16(sums, vpaddq_s16(partial.first, partial.second));
}

#endif

using Doubles = double __attribute__((vector_size(16)));

inline Doubles sqrt(Doubles x) { return vsqrtq_f64(x); }
inline Ints load_bytes(const uint8_t* from) {
    uint32_t four;
    __builtin_memcpy(&four, from, 4);
    return Ints(vmovl_u16(vget_low_u16(vmovl_u8(vcreate_u8(four)))));
}

}  // namespace mipl::cpu::MIPL_ISA
