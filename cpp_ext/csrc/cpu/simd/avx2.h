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

inline constexpr int kIntRows = 3;
inline constexpr int kIntVectors = 2;
using Ints = int32_t __attribute__((vector_size(32)));
using Levels = __m256i;
using Partial = __m256i;

inline void store_bytes(uint8_t* to, Words x) {
    const __m256i in_each_half = _mm256_shuffle_epi8(__m256i(x), _mm256_set1_epi32(0x0c080400));
    _mm_storeu_si64(to, _mm_unpacklo_epi32(_mm256_castsi256_si128(in_each_half),
                                           _mm256_extracti128_si256(in_each_half, 1)));
}

inline void store_codes(uint8_t* to, const Vec (&x)[4]) {
    const auto pack = [](Vec a, Vec b) { return _mm256_packs_epi32(_mm256_cvtps_epi32(a), _mm256_cvtps_epi32(b)); };
    const __m256i by_halves = _mm256_packus_epi16(pack(x[0], x[1]), pack(x[2], x[3]));
    _mm256_storeu_si256(reinterpret_cast<__m256i*>(to),
                        _mm256_permutevar8x32_epi32(by_halves, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7)));
}

inline void store_sums(float* to, const Vec (&x)[4]) {
    const auto fold = [](Vec a, Vec b) { return _mm256_shuffle_ps(a, b, 0x88) + _mm256_shuffle_ps(a, b, 0xdd); };
    const Vec by_halves = fold(fold(x[0], x[1]), fold(x[2], x[3]));
    _mm_storeu_ps(to, _mm256_castps256_ps128(by_halves) + _mm256_extractf128_ps(by_halves, 1));
}

inline Levels load_levels(const int8_t* from) { return _mm256_loadu_si256(reinterpret_cast<const Levels*>(from)); }
inline Partial begin_block(Ints) { return Partial{}; }

template <int Q>
inline Partial add_products(Partial partial, const uint8_t* codes, Levels levels) {
    int32_t four;
    __builtin_memcpy(&four, codes + 4 * Q, 4);
    const __m256i products = _mm256_maddubs_epi16(_mm256_set1_epi32(four), levels);
    partial = Q == 0 ? products : _mm256_add_epi16(partial, products);
    asm volatile("" : "+x"(partial));  // or the compiler gathers all the products first, and spills them
    return partial;
}

inline Ints end_block(Ints sums, Partial partial) {
    return sums + Ints(_mm256_madd_epi16(partial, _mm256_set1_epi16(1)));
}

using Doubles = double __attribute__((vector_size(32)));

inline Doubles sqrt(Doubles x) { return _mm256_sqrt_pd(x); }
inline Ints load_bytes(const uint8_t* from) { return Ints(_mm256_cvtepu8_epi32(_mm_loadu_si64(from))); }

}  // namespace mipl::cpu::avx2
