#include "cuda/runtime.h"

#include <algorithm>

namespace mipl::cuda {

int device_count() {
    int count = 0;
    return cudaGetDeviceCount(&count) == cudaSuccess ? count : 0;
}

int current_device() {
    int device = 0;
    check(cudaGetDevice(&device));
    return device;
}

int device_attribute(cudaDeviceAttr attribute) {
    int value = 0;
    check(cudaDeviceGetAttribute(&value, attribute, current_device()));
    return value;
}

DeviceScope::DeviceScope(int device) : previous_(current_device()), device_(device) {
    if (device_ != previous_) check(cudaSetDevice(device_));
}

DeviceScope::~DeviceScope() {
    if (device_ != previous_) cudaSetDevice(previous_);
}

std::byte* Buffer::reserve(size_t bytes) {
    if (bytes <= capacity_) return data();
    // Headroom, so that calls of slightly different sizes do not each allocate.
    const size_t capacity = std::max<size_t>(bytes + bytes / 4, 4096);
    memory_.reset();
    capacity_ = 0;
    void* memory = nullptr;
    if (place_ == Place::device) {
        check(cudaMalloc(&memory, capacity));
        memory_ = {static_cast<std::byte*>(memory), cudaFree};
    } else {
        check(cudaHostAlloc(&memory, capacity, cudaHostAllocMapped | cudaHostAllocPortable));
        memory_ = {static_cast<std::byte*>(memory), cudaFreeHost};
    }
    capacity_ = capacity;
    return data();
}

}  // namespace mipl::cuda
