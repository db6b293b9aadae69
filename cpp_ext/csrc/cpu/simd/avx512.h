// The primitives of simd/vec.h for AVX-512 F, BW, DQ and VL.
#pragma once

#include <immintrin.h>

#include <cstdint>

namespace mipl::cpu::avx512 {

inline constexpr int kLanes = 16;
inline constexpr int kRegisters = 32;
using Vec = float __attribute__((vector_size(64)));
using Words = uint32_t __attribute__((vector_size(64)));
using Shorts = __m256i;

inline __mmask16 first_lanes(int count) { return static_cast<__mmask16>((1u << count) - 1); }

inline Vec splat(float x) { return _mm512_set1_ps(x); }
inline Vec fma(Vec a, Vec b, Vec c) { return _mm512_fmadd_ps(a, b, c); }
inline Vec max(Vec a, Vec b) { return _mm512_max_ps(a, b); }
inline Vec min(Vec a, Vec b) { return _mm512_min_ps(a, b); }
inline Vec sqrt(Vec x) { return _mm512_sqrt_ps(x); }
inline float sum_of_lanes(Vec x) { return _mm512_reduce_add_ps(x); }
inline float max_of_lanes(Vec x) { return _mm512_reduce_max_ps(x); }
inline Vec blend(int count, Vec first, Vec rest) { return _mm512_mask_blend_ps(first_lanes(count), rest, first); }
inline unsigned nonzero_lanes(Vec x) { return _mm512_cmp_ps_mask(x, Vec{}, _CMP_NEQ_UQ); }

// A load with no mask can fold into the instruction that uses it.
inline Vec load(const float* from, int count) {
    if (__builtin_constant_p(count) && count == kLanes) return _mm512_loadu_ps(from);
    return _mm512_maskz_loadu_ps(first_lanes(count), from);
}

inline void store(float* to, Vec x, int count) { _mm512_mask_storeu_ps(to, first_lanes(count), x); }
inline Shorts load_shorts(const void* from, int count) { return _mm256_maskz_loadu_epi16(first_lanes(count), from); }
inline void store_shorts(void* to, Shorts x, int count) { _mm256_mask_storeu_epi16(to, first_lanes(count), x); }

inline Words widen(Shorts x) { return Words(_mm512_cvtepu16_epi32(x)); }
inline Shorts narrow(Words x) { return _mm512_cvtepi32_epi16(__m512i(x)); }
inline Vec from_float16(Shorts x) { return _mm512_cvtph_ps(x); }
inline Shorts to_float16(Vec x) { return _mm512_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT); }

}  // namespace mipl::cpu::avx512
