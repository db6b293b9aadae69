// The vector type that the kernels are written over. MIPL_ISA names the instruction set being compiled.
//
// Each set's header supplies:
//     Vec, Words, Shorts       kLanes floats, 32-bit and 16-bit integers; Vec and Words have C's operators
//     max(a, b), min(a, b)     NaN where b is NaN; where only a is, NaN or b
//     blend(count, a, b)       a in the first `count` lanes, b in the rest
//     nonzero_lanes(x)         a bit for each lane that is not zero, NaN included
//     load, store (.., count)  touch only the first `count` elements; the other lanes load as zero
//
// And for int8 products, in which each lane takes four inputs at a time:
//     Ints, Levels             kLanes signed 32-bit sums; four signed bytes for each
//     store_bytes(to, x)       the low byte of every lane
//     store_codes(to, x[4])    the nearest integers to four vectors from 0 to 127, as bytes
//     store_sums(to, x[4])     the sum of each vector's lanes
//     Partial                  sums in progress over one block of 16 inputs, which may be only 16 bits wide
//     begin_block(sums), add_products<Q>(partial, codes, levels), end_block(sums, partial)
//                              the second adds the products with codes[4 Q] to codes[4 Q + 3], for Q from 0 to 3
//     kIntRows, kIntVectors    the rows and vectors whose sums fit in the registers
//
// And for the image generators, which AVX-512 leaves to AVX2:
//     Doubles, sqrt(x)         half as many lanes as Vec
//     load_bytes(from)         Ints from kLanes unsigned bytes
#pragma once

#include MIPL_ISA_HEADER

// Registers hold the kernels' small arrays only if the helpers that index them are inlined and unrolled.
#define MIPL_INLINE inline __attribute__((always_inline))
#ifdef __SANITIZE_ADDRESS__
#define MIPL_UNROLL  // instrumenting the unrolled loops takes the compiler minutes
#else
#define MIPL_UNROLL _Pragma("GCC unroll 16")
#endif

namespace mipl::cpu::MIPL_ISA {

inline constexpr float kInfinity = __builtin_inff();
inline constexpr float kLog2E = 1.44269504f;

struct Float16 {
    uint16_t bits;
};
struct BFloat16 {
    uint16_t bits;
};

inline int64_t lesser(int64_t a, int64_t b) { return a < b ? a : b; }

// How many lanes the next vector fills when `remaining` elements are left.
inline int lanes_for(int64_t remaining) { return static_cast<int>(lesser(remaining, kLanes)); }
inline int64_t vectors_for(int64_t elements) { return (elements + kLanes - 1) / kLanes; }

// max(floor, y) is the ReLU or the identity, and keeps a NaN.
inline Vec floor_for(bool relu) { return splat(relu ? 0.0f : -kInfinity); }

inline Vec load(const Float16* from, int count) { return from_float16(load_shorts(from, count)); }
inline Vec load(const BFloat16* from, int count) { return Vec(widen(load_shorts(from, count)) << 16); }

inline void store(Float16* to, Vec x, int count) { store_shorts(to, to_float16(x), count); }
inline void store(BFloat16* to, Vec x, int count) {
    const Words bits = Words(x), nearest_even = (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
    store_shorts(to, narrow(x == x ? nearest_even : Words{} + 0x7fc0), count);
}

// 2^x within one unit in the last place, for x in [-126, 127]. NaN gives NaN.
inline Vec exp2_in_range(Vec x) {
    // Adding 1.5 * 2^23 rounds to an integer, which lands in the low bits; 127 is the exponent's bias.
    const Vec rounder = splat(0x1.8p23f + 127);
    const Vec rounded = x + rounder, fraction = x - (rounded - rounder);
    Vec power = splat(1.5353362e-4f);  // the minimax polynomial on [-0.5, 0.5]
    power = fma(power, fraction, splat(1.3398875e-3f));
    power = fma(power, fraction, splat(9.61843692e-3f));
    power = fma(power, fraction, splat(5.55033237e-2f));
    power = fma(power, fraction, splat(0.240226477f));
    power = fma(power, fraction, splat(0.693147182f));
    power = fma(power, fraction, splat(1.0f));
    return power * Vec(Words(rounded) << 23);
}

// e^x for x <= 0. A result below 2^-100 is 0: subnormal weights would slow every product that they enter.
inline Vec exp_nonpositive(Vec x) {
    const Vec exponent = x * kLog2E, lowest = splat(-100.0f);
    return exponent < lowest ? Vec{} : exp2_in_range(max(lowest, exponent));
}

// The hardware's prefetcher stops at each 4 KiB page. A prefetch past the array's end is harmless.
MIPL_INLINE void prefetch(const void* address, int64_t bytes_ahead) {
    __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(address) + bytes_ahead), 0, 2);
}
inline constexpr int64_t kPrefetchBytes = 8192;

// Calls body(at, lanes) for each vector of `count` elements. Whole vectors get a copy of it without masks.
template <class Body>
MIPL_INLINE void for_each_vector(int64_t count, const Body& body) {
    int64_t at = 0;
    for (; at + kLanes <= count; at += kLanes) body(at, kLanes);
    if (at < count) body(at, static_cast<int>(count - at));
}

template <int N>
struct Constant {
    static constexpr int value = N;
};

// Calls body(Constant<n>) for an n in [1, Most], so that a loop of n steps can be unrolled into registers.
template <int Most, class Body>
MIPL_INLINE void with_constant(int64_t n, const Body& body) {
    if constexpr (Most > 1) {
        if (n < Most) return with_constant<Most - 1>(n, body);
    }
    body(Constant<Most>{});
}

}  // namespace mipl::cpu::MIPL_ISA
