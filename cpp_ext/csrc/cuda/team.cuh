// Adjacent lanes of a warp that work on one bag together.
#pragma once

#include <cuda_runtime.h>

#include <cmath>

namespace mipl::cuda {

inline constexpr int kWarp = 32;
inline constexpr unsigned kWholeWarp = 0xffffffffu;

// Every lane of a team must make the same calls, and gets the same bits back. The order of each sum depends
// only on the team's size and the number of terms. Teams in one warp are free to diverge.
class Team {
public:
    const int size;  // a power of two, at most kWarp
    const int lane;

    __device__ explicit Team(int lanes) : size(lanes), lane(threadIdx.x & (lanes - 1)) {}

    // Calls body(i) for this lane's share of [0, count): those i that equal `lane` modulo `size`.
    template <class Body>
    __device__ void for_each(int count, Body body) const {
#pragma unroll 1
        for (int i = lane; i < count; i += size) body(i);
    }

    template <class T, class Combine>
    __device__ T reduce(T value, Combine combine) const {
        if (size == kWarp) {  // A constant mask spares each shuffle a test for convergence.
#pragma unroll
            for (int step = kWarp / 2; step > 0; step /= 2) {
                value = combine(value, __shfl_xor_sync(kWholeWarp, value, step));
            }
            return value;
        }
        for (int step = size / 2; step > 0; step /= 2) value = combine(value, __shfl_xor_sync(mask(), value, step));
        return value;
    }

    template <class T>
    __device__ T sum(T value) const {
        return reduce(value, [](T a, T b) { return a + b; });
    }

    // The sum of term(i) over [0, count), compensated so that its error does not grow with the count.
    template <class Term>
    __device__ float sum(int count, Term term) const {
        float total = 0, excess = 0;
        for_each(count, [&](int i) {
            const float addend = term(i) - excess, next = total + addend;
            excess = (next - total) - addend;
            total = next;
        });
        return sum(total);
    }

    // The largest term(i) over [0, count), ignoring NaN.
    template <class Term>
    __device__ float max(int count, Term term) const {
        float largest = -INFINITY;
        for_each(count, [&](int i) { largest = fmaxf(largest, term(i)); });
        return reduce(largest, [](float a, float b) { return fmaxf(a, b); });
    }

private:
    __device__ unsigned mask() const { return (kWholeWarp >> (kWarp - size)) << (threadIdx.x % kWarp - lane); }
};

}  // namespace mipl::cuda
