// Adjacent elements that move in one load or store, and are floats in between.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cstring>
#include <type_traits>

#include "cuda/hardware.cuh"

namespace mipl::cuda {

// The elements in the widest access, of 16 bytes.
template <class T>
inline constexpr int kWidest = 16 / sizeof(T);

// Addresses must be multiples of N * sizeof(T). Conversions round to nearest.
template <class T, int N>
class Vector {
public:
    // Zeros.
    Vector() = default;
    __device__ explicit Vector(const T* source) : word_(aligned<Word>(source)) {}

    __device__ void unpack(float* floats) const {
        T elements[N];
        memcpy(static_cast<void*>(elements), &word_, sizeof word_);
#pragma unroll
        for (int i = 0; i < N; ++i) floats[i] = static_cast<float>(elements[i]);
    }

    __device__ static Vector pack(const float* floats, float factor = 1.0f) {
        T elements[N];
#pragma unroll
        for (int i = 0; i < N; ++i) elements[i] = static_cast<T>(floats[i] * factor);
        Vector vector;
        memcpy(&vector.word_, elements, sizeof elements);
        return vector;
    }

    __device__ auto word() const { return word_; }
    __device__ void store_global(T* target) const { store_word(target, word_); }
    __device__ void store_shared(T* target) const { aligned<Word>(target) = word_; }

private:
    static constexpr int kBytes = N * sizeof(T);
    using Word =
        std::conditional_t<kBytes == 16, uint4,
                           std::conditional_t<kBytes == 8, uint2, std::conditional_t<kBytes == 4, uint32_t, uint16_t>>>;
    static_assert(sizeof(Word) == kBytes);

    Word word_{};
};

}  // namespace mipl::cuda
