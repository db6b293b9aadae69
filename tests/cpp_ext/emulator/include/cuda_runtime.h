// The part of CUDA that csrc/cuda uses, for a plain C++ compiler.
#pragma once

#include <math.h>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <source_location>

#include "fibers.h"

#define __host__
#define __device__
#define __global__
#define __grid_constant__
#define __launch_bounds__(...)

struct alignas(8) uint2 {
    uint32_t x, y;
};
struct alignas(16) uint4 {
    uint32_t x, y, z, w;
};
struct dim3 {
    unsigned x;
    dim3(unsigned size = 1) : x(size) {}
};

// Kernels.

inline dim3 threadIdx, blockIdx, gridDim;

inline int __ffs(int x) { return __builtin_ffs(x); }
inline float rsqrtf(float x) { return emulator::blur(1 / sqrtf(x), 2); }

inline int __syncthreads_count(int predicate, std::source_location site = std::source_location::current()) {
    return emulator::meet_block(predicate != 0, site.line());
}
inline int __syncthreads_or(int predicate, std::source_location site = std::source_location::current()) {
    return __syncthreads_count(predicate, site) != 0;
}
inline void __syncthreads(std::source_location site = std::source_location::current()) { __syncthreads_count(0, site); }
inline void __syncwarp(unsigned mask = ~0u) {
    emulator::meet_warp(mask, nullptr, [](unsigned, void* const*) {});
}

template <class T>
T __shfl_xor_sync(unsigned mask, T value, int step) {
    struct Shuffle {
        T sent, received;
        int source;
    } own{value, {}, static_cast<int>(threadIdx.x % 32) ^ step};
    if (!(mask >> own.source & 1)) emulator::fail("a shuffle reads a lane outside its mask");
    emulator::meet_warp(mask, &own, [](unsigned lanes, void* const* arguments) {
        for (; lanes; lanes &= lanes - 1) {
            auto* lane = static_cast<Shuffle*>(arguments[__builtin_ctz(lanes)]);
            lane->received = static_cast<Shuffle*>(arguments[lane->source])->sent;
        }
    });
    return own.received;
}

// The host.

#define CUDART_VERSION 13000

enum cudaError_t {
    cudaSuccess = 0,
    cudaErrorInvalidValue = 1,
    cudaErrorMemoryAllocation = 2,
    cudaErrorInitializationError = 3,
    cudaErrorInvalidConfiguration = 9,
    cudaErrorStubLibrary = 34,
    cudaErrorInsufficientDriver = 35,
    cudaErrorCallRequiresNewerDriver = 36,
    cudaErrorDevicesUnavailable = 46,
    cudaErrorInvalidDeviceFunction = 98,
    cudaErrorNoDevice = 100,
    cudaErrorInvalidDevice = 101,
    cudaErrorNoKernelImageForDevice = 209,
    cudaErrorECCUncorrectable = 214,
    cudaErrorUnsupportedPtxVersion = 222,
    cudaErrorIllegalAddress = 700,
    cudaErrorLaunchTimeout = 702,
    cudaErrorAssert = 710,
    cudaErrorHardwareStackError = 714,
    cudaErrorIllegalInstruction = 715,
    cudaErrorMisalignedAddress = 716,
    cudaErrorInvalidAddressSpace = 717,
    cudaErrorInvalidPc = 718,
    cudaErrorLaunchFailure = 719,
    cudaErrorSystemNotReady = 802,
    cudaErrorSystemDriverMismatch = 803,
    cudaErrorCompatNotSupportedOnDevice = 804,
    cudaErrorStreamCaptureUnsupported = 900,
    cudaErrorStreamCaptureInvalidated = 901,
    cudaErrorStreamCaptureImplicit = 906,
    cudaErrorUnknown = 999,
};
enum cudaDeviceAttr {
    cudaDevAttrComputeCapabilityMajor,
    cudaDevAttrComputeCapabilityMinor,
    cudaDevAttrMaxSharedMemoryPerBlockOptin,
    cudaDevAttrMultiProcessorCount,
};
enum cudaFuncAttribute { cudaFuncAttributeMaxDynamicSharedMemorySize };
enum cudaMemcpyKind { cudaMemcpyDefault };
enum cudaStreamCaptureMode { cudaStreamCaptureModeRelaxed };
enum : unsigned { cudaStreamNonBlocking = 1, cudaHostAllocPortable = 1, cudaHostAllocMapped = 2 };

using cudaStream_t = struct EmulatedStream*;

struct cudaDeviceProp {
    char name[256];
};
struct cudaFuncAttributes {};
struct cudaLaunchConfig_t {
    dim3 gridDim, blockDim;
    size_t dynamicSmemBytes;
    cudaStream_t stream;
};

const char* cudaGetErrorString(cudaError_t status);
cudaError_t cudaDriverGetVersion(int* version);
cudaError_t cudaGetDeviceCount(int* count);
cudaError_t cudaGetDevice(int* device);
cudaError_t cudaSetDevice(int device);
cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device);
cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int device);
cudaError_t cudaDeviceSynchronize();
cudaError_t cudaMalloc(void** memory, size_t bytes);
cudaError_t cudaFree(void* memory);
cudaError_t cudaHostAlloc(void** memory, size_t bytes, unsigned flags);
cudaError_t cudaFreeHost(void* memory);
cudaError_t cudaMemcpyAsync(void* target, const void* source, size_t bytes, cudaMemcpyKind, cudaStream_t stream);
cudaError_t cudaMemsetAsync(void* target, int value, size_t bytes, cudaStream_t stream);
cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned flags);
cudaError_t cudaStreamDestroy(cudaStream_t stream);
cudaError_t cudaStreamSynchronize(cudaStream_t stream);
inline cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode*) { return cudaSuccess; }

namespace emulator {
// Counts for the tests, mirrored in __init__.py.
struct Traffic {
    int64_t copies, most_blocks, bytes_to_shared;
};
inline Traffic traffic;

cudaError_t injected_error();
cudaError_t allow_shared_bytes(const void* kernel, int bytes);
cudaError_t enqueue_kernel(const cudaLaunchConfig_t& config, const void* kernel, std::function<void()> thread);
}  // namespace emulator

template <class Kernel>
cudaError_t cudaFuncGetAttributes(cudaFuncAttributes*, Kernel*) {
    return emulator::injected_error();
}

template <class Kernel>
cudaError_t cudaFuncSetAttribute(Kernel* kernel, cudaFuncAttribute, int bytes) {
    return emulator::allow_shared_bytes(reinterpret_cast<const void*>(kernel), bytes);
}

template <class Kernel>
cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, Kernel*, int, size_t) {
    *blocks = 1;
    return cudaSuccess;
}

template <class... Parameters, class... Arguments>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config, void (*kernel)(Parameters...),
                               Arguments&&... arguments) {
    static_assert((sizeof(Parameters) + ...) <= 4096 && (std::is_trivially_copyable_v<Parameters> && ...));
    return emulator::enqueue_kernel(*config, reinterpret_cast<const void*>(kernel), [=] { kernel(arguments...); });
}
