// The steps of the forward pass that lie between its linear layers.
#pragma once

#include "cpu/kernels/bag_softmax.h"

namespace mipl::cpu::MIPL_ISA {

inline bool scale_rows(const float* x, int64_t rows, int64_t width, const float* mean, const float* scale, float* y) {
    Words flags{};
    for (int64_t first = 0; first < rows * width; first += width) {
        for_each_vector(width, [&](int64_t at, int lanes) {
            const Vec value = load(x + first + at, lanes);
            prefetch(x + first + at, kPrefetchBytes);
            flags |= Words(value - value);  // NaN for a NaN or an infinity, and otherwise +0
            store(y + first + at, (value - load(mean + at, lanes)) * load(scale + at, lanes), lanes);
        });
    }
    return nonzero_lanes(Vec(flags)) == 0;
}

// tanh(v) sigmoid(u) = (E - 1) / ((E + 1) (F + 1)) with E = e^2v and F = e^-u, which takes one division.
inline void gate(const float* x, int64_t rows, int64_t width, float* y) {
    // Both factors have saturated long before 2^40, and the divisor stays far from overflow.
    const auto power_of_two = [](Vec exponent) { return exp2_in_range(min(splat(40), max(splat(-40), exponent))); };
    for (int64_t row = 0; row < rows; ++row, x += 2 * width, y += width) {
        for_each_vector(width, [&](int64_t at, int lanes) {
            const Vec e = power_of_two(load(x + at, lanes) * (2 * kLog2E));
            const Vec f = power_of_two(load(x + width + at, lanes) * -kLog2E);
            const Vec sum = e + 1.0f;
            store(y + at, (e - 1.0f) / fma(sum, f, sum), lanes);
        });
    }
}

__attribute__((flatten)) inline void softmax_rows(const float* x, int64_t rows, int64_t width, float* y) {
    for (int64_t row = 0; row < rows; ++row, x += width, y += width) {
        for_each_walk(width, 1, [&](const auto walk) { softmax(walk, x, highest(walk, x), splat(1), y); });
    }
}

}  // namespace mipl::cpu::MIPL_ISA
