// The primitives of simd/vec.h in the compiler's generic vectors, which become SSE2, NEON or scalar code.
#pragma once

#include <cstdint>

namespace mipl::cpu::portable {

inline constexpr int kLanes = 4;
inline constexpr int kRegisters = 16;
using Vec = float __attribute__((vector_size(16)));
using Words = uint32_t __attribute__((vector_size(16)));
using Shorts = uint16_t __attribute__((vector_size(8)));

inline Vec splat(float x) { return Vec{x, x, x, x}; }
inline Vec fma(Vec a, Vec b, Vec c) { return a * b + c; }
inline Vec max(Vec a, Vec b) { return a > b ? a : b; }
inline Vec min(Vec a, Vec b) { return a < b ? a : b; }
inline Vec sqrt(Vec x) {
    return Vec{__builtin_sqrtf(x[0]), __builtin_sqrtf(x[1]), __builtin_sqrtf(x[2]), __builtin_sqrtf(x[3])};
}
inline float sum_of_lanes(Vec x) { return (x[0] + x[2]) + (x[1] + x[3]); }
inline float max_of_lanes(Vec x) { return max(max(x, splat(x[1])), max(splat(x[2]), splat(x[3])))[0]; }
inline Vec blend(int count, Vec first, Vec rest) { return Vec{0, 1, 2, 3} < splat(count) ? first : rest; }
inline unsigned nonzero_lanes(Vec x) { return (x[0] != 0) | (x[1] != 0) << 1 | (x[2] != 0) << 2 | (x[3] != 0) << 3; }

// The branch gives whole vectors a copy of constant size, which compiles to one move.
template <class Vector>
void copy_lanes(void* to, const void* from, int count) {
    if (count == kLanes) {
        __builtin_memcpy(to, from, sizeof(Vector));
    } else {
        __builtin_memcpy(to, from, count * (sizeof(Vector) / kLanes));
    }
}

template <class Vector>
Vector load_lanes(const void* from, int count) {
    Vector x{};
    copy_lanes<Vector>(&x, from, count);
    return x;
}

inline Vec load(const float* from, int count) { return load_lanes<Vec>(from, count); }
inline void store(float* to, Vec x, int count) { copy_lanes<Vec>(to, &x, count); }
inline Shorts load_shorts(const void* from, int count) { return load_lanes<Shorts>(from, count); }
inline void store_shorts(void* to, Shorts x, int count) { copy_lanes<Shorts>(to, &x, count); }

inline Words widen(Shorts x) { return __builtin_convertvector(x, Words); }
inline Shorts narrow(Words x) { return __builtin_convertvector(x, Shorts); }

inline Vec from_float16(Shorts x) {
    const Words bits = widen(x), magnitude = bits & 0x7fff;
    const Words normal = (magnitude << 13) + ((127 - 15) << 23);
    const Words subnormal = Words(__builtin_convertvector(magnitude, Vec) * 0x1p-24f);
    const Words finite = magnitude < 0x400 ? subnormal : normal;
    return Vec((magnitude < 0x7c00 ? finite : normal | 0x7f800000) | (bits & 0x8000) << 16);
}

inline Shorts to_float16(Vec x) {
    const Words bits = Words(x), magnitude = bits & 0x7fffffff;
    const Words normal = (magnitude - ((127 - 15) << 23) + 0xfff + (magnitude >> 13 & 1)) >> 13;
    // The last place of 0.5 is 2^-24, float16's smallest step, so the addition does the rounding.
    const Words subnormal = Words(Vec(magnitude) + 0.5f) - Words(splat(0.5f));
    const Words finite = Vec(magnitude) < 0x1p-14f ? subnormal : normal;
    const Words infinite_or_nan = 0x7c00 | (Words(magnitude > 0x7f800000) & 0x200);
    return narrow((Vec(magnitude) < 0x1p16f ? finite : infinite_or_nan) | (bits >> 16 & 0x8000));
}

inline constexpr int kIntRows = 2;
inline constexpr int kIntVectors = 2;
using Ints = int32_t __attribute__((vector_size(16)));
using Partial = int16_t __attribute__((vector_size(16)));

// Bytes widened in place: the low and the high one of each pair.
struct Levels {
    Partial low, high;
};

inline void store_bytes(uint8_t* to, Words x) {
    for (int lane = 0; lane < kLanes; ++lane) to[lane] = static_cast<uint8_t>(x[lane]);
}

inline void store_codes(uint8_t* to, const Vec (&x)[4]) {
    for (int i = 0; i < 4; ++i) store_bytes(to + i * kLanes, Words(x[i] + 0x1p23f) & 127);
}

inline void store_sums(float* to, const Vec (&x)[4]) {
    for (int i = 0; i < 4; ++i) to[i] = sum_of_lanes(x[i]);
}

inline Levels load_levels(const int8_t* from) {
    const Partial pairs = load_lanes<Partial>(from, kLanes);
    return {pairs << 8 >> 8, pairs >> 8};
}

inline Partial begin_block(Ints) { return Partial{}; }

template <int Q>
inline Partial add_products(Partial partial, const uint8_t* codes, Levels levels) {
    int32_t four;
    __builtin_memcpy(&four, codes + 4 * Q, 4);
    const Partial pairs = Partial(Ints{} + four);
    return partial + (pairs & 0xff) * levels.low + (pairs >> 8) * levels.high;
}

inline Ints end_block(Ints sums, Partial partial) { return sums + (Ints(partial) << 16 >> 16) + (Ints(partial) >> 16); }

using Doubles = double __attribute__((vector_size(16)));

inline Doubles sqrt(Doubles x) { return Doubles{__builtin_sqrt(x[0]), __builtin_sqrt(x[1])}; }
inline Ints load_bytes(const uint8_t* from) { return Ints{from[0], from[1], from[2], from[3]}; }

}  // namespace mipl::cpu::portable
