// Everything that only a GPU can do. The tests' emulator replaces this one header, so keep it free of logic.
#pragma once

#include <cuda_runtime.h>

#include <cstddef>
#include <cstdint>

namespace mipl::cuda {

__device__ inline std::byte* shared_memory() {
    extern __shared__ uint4 words[];
    return reinterpret_cast<std::byte*>(words);
}

// Views `address`, which must be a multiple of sizeof(Word), as one wide word.
template <class Word>
__device__ Word& aligned(void* address) {
    return *static_cast<Word*>(address);
}

template <class Word>
__device__ const Word& aligned(const void* address) {
    return *static_cast<const Word*>(address);
}

// One instruction, where the compiler may split a plain assignment into several.
template <class Word>
__device__ void store_word(void* global, Word word) {
    __stwb(static_cast<Word*>(global), word);
}

// Within 2 units in the last place. Results below 2^-126 become 0.
__device__ inline float fast_exp2(float x) {
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

// Within 1 unit in the last place. Infinity gives 0.
__device__ inline float fast_reciprocal(float x) {
    asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

// Unlike fmaxf, it does not swallow NaN.
__device__ inline float max_or_nan(float a, float b) {
    asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
}

__device__ inline void prefetch(const void* global) {
    asm volatile("prefetch.global.L2 [%0];" ::"l"(__cvta_generic_to_global(global)));
}

__device__ inline uint32_t shared_address(const void* shared) {
    return static_cast<uint32_t>(__cvta_generic_to_shared(shared));
}

// Starts a copy of 16 aligned bytes. Other threads may read them after wait_for_copies() and a barrier.
__device__ inline void copy_async(void* shared, const void* global) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(shared_address(shared)),
                 "l"(__cvta_generic_to_global(global))
                 : "memory");
}

__device__ inline void wait_for_copies() { asm volatile("cp.async.wait_all;" ::: "memory"); }

// Loads four 8 x 8 matrices of halves. Lane 8 m + r names row r of matrix m, and lane 4 r + q receives
// columns 2 q and 2 q + 1 of row r of each. The whole warp must call it together.
__device__ inline uint4 load_matrices(const void* shared_row) {
    uint4 a;
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(a.x), "=r"(a.y), "=r"(a.z), "=r"(a.w)
                 : "r"(shared_address(shared_row))
                 : "memory");
    return a;
}

// C [16, 8] += A [16, 16] B [16, 8], from halves into floats. The whole warp must call it together.
// Lane 4 r + q holds C's columns 2 q and 2 q + 1: `upper` in row r and `lower` in row r + 8.
__device__ inline void multiply_matrices(float* upper, float* lower, uint4 a, uint32_t b0, uint32_t b1) {
    asm volatile(
        "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "
        "{%0, %1, %2, %3};"
        : "+f"(upper[0]), "+f"(upper[1]), "+f"(lower[0]), "+f"(lower[1])
        : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b0), "r"(b1));
}

}  // namespace mipl::cuda
