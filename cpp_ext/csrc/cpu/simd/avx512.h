// The primitives of simd/vec.h for AVX-512 F, BW, DQ and VL, with or without VNNI.
#pragma once

#include <immintrin.h>

#include <cstdint>

namespace mipl::cpu::MIPL_ISA {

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

using Ints = int32_t __attribute__((vector_size(64)));
using Levels = __m512i;
using Partial = __m512i;

inline void store_bytes(uint8_t* to, Words x) {
    _mm_storeu_si128(reinterpret_cast<__m128i*>(to), _mm512_cvtepi32_epi8(__m512i(x)));
}

inline void store_codes(uint8_t* to, const Vec (&x)[4]) {
    const auto pack = [](Vec a, Vec b) { return _mm512_packs_epi32(_mm512_cvtps_epi32(a), _mm512_cvtps_epi32(b)); };
    const __m512i by_quarters = _mm512_packus_epi16(pack(x[0], x[1]), pack(x[2], x[3]));
    const __m512i order = _mm512_setr_epi32(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15);
    _mm512_storeu_si512(to, _mm512_permutexvar_epi32(order, by_quarters));
}

inline void store_sums(float* to, const Vec (&x)[4]) {
    const auto fold = [](Vec a, Vec b) { return _mm512_shuffle_ps(a, b, 0x88) + _mm512_shuffle_ps(a, b, 0xdd); };
    const Vec by_quarters = fold(fold(x[0], x[1]), fold(x[2], x[3]));
    const __m256 by_halves = _mm512_castps512_ps256(by_quarters) + _mm512_extractf32x8_ps(by_quarters, 1);
    _mm_storeu_ps(to, _mm256_castps256_ps128(by_halves) + _mm256_extractf128_ps(by_halves, 1));
}

inline Levels load_levels(const int8_t* from) { return _mm512_loadu_si512(from); }

inline __m512i splat_four(const uint8_t* codes) {
    int32_t four;
    __builtin_memcpy(&four, codes, 4);
    return _mm512_set1_epi32(four);
}

#ifdef __AVX512VNNI__

inline constexpr int kIntRows = 6;
inline constexpr int kIntVectors = 4;

inline Partial begin_block(Ints sums) { return Partial(sums); }

template <int Q>
inline Partial add_products(Partial partial, const uint8_t* codes, Levels levels) {
    // Around the intrinsic, GCC copies each sum to another register and back.
    asm("vpdpbusd %2, %1, %0" : "+v"(partial) : "v"(splat_four(codes + 4 * Q)), "v"(levels));
    return partial;
}

inline Ints end_block(Ints, Partial partial) { return Ints(partial); }

#else

inline constexpr int kIntRows = 6;
inline constexpr int kIntVectors = 2;

inline Partial begin_block(Ints) { return Partial{}; }

template <int Q>
inline Partial add_products(Partial partial, const uint8_t* codes, Levels levels) {
    const __m512i products = _mm512_maddubs_epi16(splat_four(codes + 4 * Q), levels);
    partial = Q == 0 ? products : _mm512_add_epi16(partial, products);
    asm volatile("" : "+v"(partial));  // or the compiler gathers all the products first, and spills them
    return partial;
}

inline Ints end_block(Ints sums, Partial partial) {
    return sums + Ints(_mm512_madd_epi16(partial, _mm512_set1_epi16(1)));
}

#endif

}  // namespace mipl::cpu::MIPL_ISA
