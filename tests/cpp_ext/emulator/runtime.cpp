// The CUDA runtime, for one emulated device whose memory is the host's.
//
// A created stream does nothing until somebody waits for it, so a missing wait reads NaN. The default stream
// runs at once, because the tests read its results through CPU tensors. Variables, read at each use:
//
//     MIPL_EMULATOR_REVERSE        1 runs blocks, warps and lanes in the opposite order
//     MIPL_EMULATOR_SHARED_BYTES   the shared memory that a block may have; by default an H100's
//     MIPL_EMULATOR_CAPABILITY     90 by default
//     MIPL_EMULATOR_DRIVER         the driver's version, 13000 by default
//     MIPL_EMULATOR_ERROR          a cudaError_t, which loading or launching any kernel then returns
#include <cuda_runtime.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>
#include <set>
#include <utility>
#include <vector>

struct EmulatedStream {
    std::vector<std::function<std::string()>> work;  // each returns its fault, or nothing
};

namespace {

constexpr int kMultiprocessors = 3;
constexpr size_t kSharedBytesWithoutAsking = 48 << 10;

std::recursive_mutex mutex;
std::set<cudaStream_t> streams;
std::map<const std::byte*, size_t> allocations;
std::map<const void*, size_t> shared_bytes_allowed;
thread_local std::string last_fault;

int setting(const char* name, int otherwise) {
    const char* value = std::getenv(name);
    return value ? std::atoi(value) : otherwise;
}

int shared_bytes_limit() { return setting("MIPL_EMULATOR_SHARED_BYTES", 227 << 10); }

cudaError_t report(std::string fault) {
    if (fault.empty()) return cudaSuccess;
    last_fault = "emulator: " + fault;
    return cudaErrorLaunchFailure;
}

// Null, or cudaStreamLegacy.
bool is_default(cudaStream_t stream) { return reinterpret_cast<uintptr_t>(stream) <= 1; }

cudaError_t enqueue(cudaStream_t stream, std::function<std::string()> work) {
    const std::lock_guard lock(mutex);
    if (is_default(stream)) return report(work());
    if (!streams.contains(stream)) return report("unknown stream");
    stream->work.push_back(std::move(work));
    return cudaSuccess;
}

// How far the allocation around `address` reaches past it. Negative for pageable memory.
ptrdiff_t room_at(const void* address) {
    const std::lock_guard lock(mutex);
    auto next = allocations.upper_bound(static_cast<const std::byte*>(address));
    if (next == allocations.begin()) return -1;
    const auto [begin, bytes] = *--next;
    const ptrdiff_t room = begin + bytes - static_cast<const std::byte*>(address);
    return room > 0 ? room : -1;
}

bool overruns(const void* address, size_t bytes) { return static_cast<size_t>(room_at(address)) < bytes; }

}  // namespace

const char* cudaGetErrorString(cudaError_t status) {
    return status == cudaErrorLaunchFailure ? last_fault.c_str() : "emulator: no text";
}

cudaError_t emulator::injected_error() { return static_cast<cudaError_t>(setting("MIPL_EMULATOR_ERROR", 0)); }

cudaError_t cudaDriverGetVersion(int* version) {
    *version = setting("MIPL_EMULATOR_DRIVER", 13000);
    return cudaSuccess;
}


cudaError_t cudaGetDeviceCount(int* count) { return *count = 1, cudaSuccess; }
cudaError_t cudaGetDevice(int* device) { return *device = 0, cudaSuccess; }
cudaError_t cudaSetDevice(int device) { return device == 0 ? cudaSuccess : cudaErrorInvalidDevice; }
cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int) { return *properties = {"Emulator"}, cudaSuccess; }

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int) {
    const int capability = setting("MIPL_EMULATOR_CAPABILITY", 90);
    switch (attribute) {
        case cudaDevAttrComputeCapabilityMajor: *value = capability / 10; break;
        case cudaDevAttrComputeCapabilityMinor: *value = capability % 10; break;
        case cudaDevAttrMaxSharedMemoryPerBlockOptin: *value = shared_bytes_limit(); break;
        case cudaDevAttrMultiProcessorCount: *value = kMultiprocessors; break;
    }
    return cudaSuccess;
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned) {
    const std::lock_guard lock(mutex);
    streams.insert(*stream = new EmulatedStream);
    return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
    const std::lock_guard lock(mutex);
    const cudaError_t status = cudaStreamSynchronize(stream);
    streams.erase(stream);
    delete stream;
    return status;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
    const std::lock_guard lock(mutex);
    if (is_default(stream)) return cudaSuccess;
    for (const auto& work : std::exchange(stream->work, {})) {
        if (const cudaError_t status = report(work())) return status;
    }
    return cudaSuccess;
}

cudaError_t cudaDeviceSynchronize() {
    const std::lock_guard lock(mutex);
    for (cudaStream_t stream : streams) {
        if (const cudaError_t status = cudaStreamSynchronize(stream)) return status;
    }
    return cudaSuccess;
}

cudaError_t cudaMalloc(void** memory, size_t bytes) {
    const std::lock_guard lock(mutex);
    if (posix_memalign(memory, 256, bytes) != 0) return cudaErrorMemoryAllocation;
    std::memset(*memory, 0xff, bytes);
    allocations[static_cast<std::byte*>(*memory)] = bytes;
    return cudaSuccess;
}

cudaError_t cudaFree(void* memory) {
    const std::lock_guard lock(mutex);
    const cudaError_t status = cudaDeviceSynchronize();
    allocations.erase(static_cast<std::byte*>(memory));
    std::free(memory);
    return status;
}

cudaError_t cudaHostAlloc(void** memory, size_t bytes, unsigned) { return cudaMalloc(memory, bytes); }
cudaError_t cudaFreeHost(void* memory) { return cudaFree(memory); }

// CUDA promises nothing sooner for pageable memory, so that too is read and written only when the stream runs.
cudaError_t cudaMemcpyAsync(void* target, const void* source, size_t bytes, cudaMemcpyKind, cudaStream_t stream) {
    if (bytes == 0) return cudaSuccess;
    const std::lock_guard lock(mutex);
    if (overruns(target, bytes) || overruns(source, bytes)) return report("a copy runs past its allocation");
    ++emulator::traffic.copies;
    const auto* first = static_cast<const std::byte*>(source);
    const auto when_enqueued = room_at(source) < 0 ? std::vector(first, first + bytes) : std::vector<std::byte>();
    return enqueue(stream, [=]() -> std::string {
        if (!std::equal(when_enqueued.begin(), when_enqueued.end(), first)) {
            return "pageable memory changed while a copy from it was waiting";
        }
        std::memcpy(target, source, bytes);
        return {};
    });
}

cudaError_t cudaMemsetAsync(void* target, int value, size_t bytes, cudaStream_t stream) {
    if (room_at(target) < static_cast<ptrdiff_t>(bytes)) return report("a fill is outside device memory");
    return enqueue(stream, [=] {
        std::memset(target, value, bytes);
        return std::string();
    });
}

cudaError_t emulator::allow_shared_bytes(const void* kernel, int bytes) {
    const std::lock_guard lock(mutex);
    if (bytes > shared_bytes_limit()) return report("more shared memory than the device has");
    shared_bytes_allowed[kernel] = bytes;
    return injected_error();
}

cudaError_t emulator::enqueue_kernel(const cudaLaunchConfig_t& config, const void* kernel,
                                     std::function<void()> thread) {
    const std::lock_guard lock(mutex);
    if (const cudaError_t status = injected_error()) return status;
    const unsigned blocks = config.gridDim.x, threads = config.blockDim.x;
    if (blocks == 0 || blocks > INT32_MAX || threads == 0 || threads > 1024 || threads % 32) return report("bad grid");
    if (config.dynamicSmemBytes > std::max(kSharedBytesWithoutAsking, shared_bytes_allowed[kernel])) {
        return report("more shared memory than the kernel was allowed");
    }
    traffic.most_blocks = std::max<int64_t>(traffic.most_blocks, blocks);
    const Launch launch{blocks, threads, config.dynamicSmemBytes, setting("MIPL_EMULATOR_REVERSE", 0) != 0, thread};
    return enqueue(config.stream, [=] { return run(launch); });
}

// For the tests, through ctypes.
extern "C" {

[[gnu::visibility("default")]] cudaStream_t emulator_create_stream() {
    cudaStream_t stream;
    cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
    return stream;
}

[[gnu::visibility("default")]] emulator::Traffic emulator_take_traffic() {
    return std::exchange(emulator::traffic, {});
}
}
