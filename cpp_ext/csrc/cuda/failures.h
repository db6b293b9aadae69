// What went wrong in a call of CUDA, and what the user can do about it.
#pragma once

#include <cuda_runtime.h>

namespace mipl::cuda {

// Throws std::runtime_error, as "CUDA: cause: remedy".
[[noreturn]] void fail(cudaError_t status);

inline void check(cudaError_t status) {
    if (status != cudaSuccess) fail(status);
}

}  // namespace mipl::cuda
