// Attention pooling on the CPU. Results are bit-identical whatever the thread count and the other bags.
#pragma once

#include "cpu/kernels.h"

namespace mipl::cpu {

// Throws std::invalid_argument, naming the bag, unless the offsets start at 0, never fall and end by `instances`.
void check_offsets(Offsets offsets, int64_t bags, int64_t instances);

// Both take checked offsets, and use up to `threads` threads where the call is large enough to gain.
void pool_forward(const Kernels& kernels, const PoolForward& problem, int threads);
void pool_backward(const Kernels& kernels, const PoolBackward& problem, int threads);

// Adds the rows of `sums` [count, size] into the first, pairwise, so that the error grows only with log(count).
void add_partial_sums(float* sums, int64_t count, int64_t size);

}  // namespace mipl::cpu
