// A program that runs one deliberately faulty kernel, and prints what the emulator made of it.
#include <cstdio>
#include <map>
#include <string>

#include "cuda/hardware.cuh"

using namespace mipl::cuda;

namespace {

using Kernel = void (*)(int* result);

int* shared_ints() { return reinterpret_cast<int*>(shared_memory()); }

// Thread 0 passes 7 to thread 63.
template <bool kWithBarrier>
void hand_over(int* result) {
    if (threadIdx.x == 0) *shared_ints() = 7;
    if (kWithBarrier) __syncthreads();
    if (threadIdx.x == 63) *result = *shared_ints();
}

void read_before_waiting(int* result) {
    if (threadIdx.x > 0) return;
    copy_async(shared_ints(), result);
    *result = *shared_ints();
    wait_for_copies();
}

const std::map<std::string, Kernel> kernels = {
    {"sound", hand_over<true>},
    {"race", hand_over<false>},
    {"early-read", read_before_waiting},
    {"divergent-barrier", [](int*) { threadIdx.x < 32 ? __syncthreads() : void(); }},
    {"divergent-shuffle", [](int* result) { *result = threadIdx.x % 2 ? __shfl_xor_sync(~0u, 1, 1) : 0; }},
    {"narrow-mask", [](int* result) { *result = __shfl_xor_sync(0xffffu, 1, 16); }},
    {"misaligned", [](int* result) { *result = aligned<uint4>(result + 1).x; }},
};

}  // namespace

int main(int, char** arguments) {
    alignas(16) int result[8] = {};
    const cudaLaunchConfig_t config{dim3(1), dim3(64), 16, nullptr};
    const cudaError_t status = cudaLaunchKernelEx(&config, kernels.at(arguments[1]), &result[0]);
    std::puts(status == cudaSuccess ? std::to_string(result[0]).c_str() : cudaGetErrorString(status));
}
