// The single-threaded vector kernels, as a table with one instance for each instruction set.
// A bag's or a row's result never depends on which others share the call.
#pragma once

#include <cstdint>

#include "common/pooling.h"

namespace mipl::cpu {

inline constexpr int kCacheLine = 64;

struct Kernels {
    // The weights and pooled values of bags [first, last). `scratch` holds H * C floats.
    void (*pool_bags)(const PoolForward&, int64_t first, int64_t last, float* scratch);
    // Its three steps, for a bag that is split: rows [begin, end) give `sums` [H, C].
    void (*weigh_bag)(const PoolForward&, int64_t bag);
    void (*sum_rows)(const PoolForward&, int64_t begin, int64_t end, float* sums);
    void (*store_pooled)(const PoolForward&, int64_t bag, const float* sums);

    // Both gradients of bags [first, last).
    void (*backward_bags)(const PoolBackward&, int64_t first, int64_t last);
    // Its two steps: the first must have covered all of the bag's rows before the second.
    void (*value_gradients)(const PoolBackward&, int64_t bag, int64_t begin, int64_t end);
    void (*score_gradients)(const PoolBackward&, int64_t bag);
};

}  // namespace mipl::cpu
