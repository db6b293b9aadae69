// The pooling functions of mipl_ext._cuda, which mipl_ext.ops calls with the addresses of tensors.
#include <nanobind/stl/tuple.h>

#include <atomic>

#include "cuda/pool/pooling.h"
#include "cuda/runtime.h"
#include "python/bindings.h"

namespace nb = nanobind;

namespace mipl::cuda {
namespace {

// Mapped memory that the pooling kernels of every device may set. Guarded by the GIL, and never freed.
int* bad_offsets = nullptr;

int* bad_offsets_flag() {
    if (bad_offsets) return bad_offsets;
    // The first call may come inside a graph capture, which forbids allocating unless the thread opts out.
    cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed;
    check(cudaThreadExchangeStreamCaptureMode(&mode));
    void* memory = nullptr;
    const cudaError_t status = cudaHostAlloc(&memory, sizeof(int), cudaHostAllocMapped | cudaHostAllocPortable);
    check(cudaThreadExchangeStreamCaptureMode(&mode));
    check(status);
    return bad_offsets = new (memory) int(0);
}

bool take_bad_offsets() { return bad_offsets && std::atomic_ref(*bad_offsets).exchange(0); }

// The fields of PoolInputs, and (temperature, workspace, device, stream).
using ProblemTuple =
    std::tuple<uintptr_t, uintptr_t, uintptr_t, bool, int64_t, int64_t, int64_t, int64_t, int, bool, float>;
using ContextTuple = std::tuple<uintptr_t, uintptr_t, int, uintptr_t>;

// An integer from Python, as whichever pointer is wanted.
struct Address {
    uintptr_t value;

    template <class T>
    operator T*() const {
        return reinterpret_cast<T*>(value);
    }
};

// `arrays` are the fields that Problem adds to PoolInputs. The GIL stays held, since nothing here waits.
template <class Problem, void (*enqueue)(const Problem&, const PoolContext&, cudaStream_t), class... Arrays>
void pool(const ProblemTuple& problem, const ContextTuple& context, Arrays... arrays) {
    const auto [values, scores, offsets, is_int64, instances, bags, heads, width, type, standardize, number] = problem;
    const auto [temperature, workspace, device, stream] = context;
    const PoolInputs inputs{Address{values}, Address{scores}, {Address{offsets}, is_int64},   instances,   bags,
                            heads,           width,           static_cast<ElementType>(type), standardize, number};
    const DeviceScope scope(device);
    enqueue({inputs, Address{arrays}...}, {Address{temperature}, Address{workspace}, bad_offsets_flag()},
            Address{stream});
}

}  // namespace

void bind_pooling(nb::module_& module) {
    using Array = uintptr_t;
    module.def("check_device", check_device);
    module.def("pool_workspace_bytes", pool_workspace_bytes);
    module.def("pool_forward", pool<PoolForward, pool_forward, Array, Array>);
    module.def("pool_backward", pool<PoolBackward, pool_backward, Array, Array, Array, Array, Array>);
    module.def("take_bad_offsets", take_bad_offsets);
}

}  // namespace mipl::cuda
