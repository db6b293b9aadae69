// Attention pooling on the current device. A call only enqueues kernels, so a CUDA graph can capture it.
#pragma once

#include <cuda_runtime.h>

#include <cstddef>

#include "core/pooling.h"

namespace mipl::cuda {

// What a call needs beyond the problem. Kernels must be able to reach every pointer.
struct PoolContext {
    const float* temperature;  // if not null, it replaces the problem's
    std::byte* workspace;      // pool_workspace_bytes(), aligned to 16 and not initialised
    int* bad_offsets;          // set to 1 if the offsets had to be clamped
    int64_t first_row = 0;     // subtracted from every offset
};

// Throws std::runtime_error, with the cause and the remedy, unless the kernels can run on `device`. It runs none.
void check_device(int device);

// Enough for either direction: at most 17 bytes for each score, whatever the width.
size_t pool_workspace_bytes(int64_t instances, int64_t heads, int64_t width);

// With a width of 0, it computes only the weights.
void pool_forward(const PoolForward& problem, const PoolContext& context, cudaStream_t stream);
void pool_backward(const PoolBackward& problem, const PoolContext& context, cudaStream_t stream);

}  // namespace mipl::cuda
