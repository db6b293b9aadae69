// The primitives of simd/vec.h for AVX2 with FMA and F16C.
#pragma once

#include <immintrin.h>

#include <cstdint>

namespace mipl::cpu::avx2 {

inline constexpr int kLanes = 8;
inline constexpr int kRegisters = 16;
using Vec = float __attribute__((vector_size(32)));
using Words = uint32_t __attribute__((vector_size(32)));
using Shorts = __m128i;

inline __m256i first_lanes(int count) {
    return _mm256_cmpgt_epi32(_mm256_set1_epi32(count), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
}

inline Vec splat(float x) { return _mm256_set1_ps(x); }
inline Vec fma(Vec a, Vec b, Vec c) { return _mm256_fmadd_ps(a, b, c); }
inline Vec max(Vec a, Vec b) { return _mm256_max_ps(a, b); }
inline Vec min(Vec a, Vec b) { return _mm256_min_ps(a, b); }
inline Vec sqrt(Vec x) { return _mm256_sqrt_ps(x); }

inline float sum_of_lanes(Vec x) {
    __m128 half = _mm256_castps256_ps128(x) + _mm256_extractf128_ps(x, 1);
    half += _mm_movehl_ps(half, half);
    return half[0] + half[1];
}

inline float max_of_lanes(Vec x) {
    __m128 half = _mm_max_ps(_mm256_castps256_ps128(x), _mm256_extractf128_ps(x, 1));
    half = _mm_max_ps(half, _mm_movehl_ps(half, half));
    return _mm_max_ss(half, _mm_movehdup_ps(half))[0];
}

inline Vec blend(int count, Vec first, Vec rest) { return _mm256_blendv_ps(rest, first, __m256(first_lanes(count))); }
inline unsigned nonzero_lanes(Vec x) { return _mm256_movemask_ps(_mm256_cmp_ps(x, Vec{}, _CMP_NEQ_UQ)); }

// Masked moves are slow on AMD's cores, so whole vectors go around them.
inline Vec load(const float* from, int count) {
    return count == kLanes ? _mm256_loadu_ps(from) : _mm256_maskload_ps(from, first_lanes(count));
}

inline void store(float* to, Vec x, int count) {
    count == kLanes ? _mm256_storeu_ps(to, x) : _mm256_maskstore_ps(to, first_lanes(count), x);
}

inline Shorts load_shorts(const void* from, int count) {
    if (count == kLanes) return _mm_loadu_si128(static_cast<const Shorts*>(from));
    Shorts x{};
    __builtin_memcpy(&x, from, count * sizeof(uint16_t));
    return x;
}

inline void store_shorts(void* to, Shorts x, int count) {
    if (count == kLanes) return _mm_storeu_si128(static_cast<Shorts*>(to), x);
    __builtin_memcpy(to, &x, count * sizeof(uint16_t));
}

inline Words widen(Shorts x) { return Words(_mm256_cvtepu16_epi32(x)); }
inline Shorts narrow(Words x) {
    return _mm_packus_epi32(_mm256_castsi256_si128(__m256i(x)), _mm256_extracti128_si256(__m256i(x), 1));
}
inline Vec from_float16(Shorts x) { return _mm256_cvtph_ps(x); }
inline Shorts to_float16(Vec x) { return _mm256_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT); }

}  // namespace mipl::cpu::avx2
