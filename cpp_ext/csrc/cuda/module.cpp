// mipl_ext._cuda. Its interface is documented in _cuda.pyi.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>

#include <atomic>

#include "common/batch_checks.h"
#include "common/predict_call.h"
#include "common/unpack_weights.h"
#include "cuda/dlpack.h"
#include "cuda/model/model.h"
#include "cuda/pool/pooling.h"

namespace nb = nanobind;
using namespace nb::literals;

namespace mipl::cuda {
namespace {

std::string device_name() {
    cudaDeviceProp properties;
    check(cudaGetDeviceProperties(&properties, current_device()));
    return properties.name;
}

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

struct BoundModel {
    Model model;
    std::shared_ptr<ResultMemory> results = std::make_shared<ResultMemory>();
};

void construct(BoundModel* self, const nb::dict& arrays, bool standardize, const std::string& precision,
               int64_t max_instances) {
    require(precision == "fp32" || precision == "fp16", "precision must be 'fp32' or 'fp16'");
    require(max_instances > 0, "max_instances must be positive");
    const Weights weights = unpack_weights(arrays);
    try {
        const nb::gil_scoped_release release;  // A process's first CUDA call takes a large part of a second.
        new (self) BoundModel{
            Model(weights, standardize, precision == "fp16" ? Precision::fp16 : Precision::fp32, max_instances)};
    } catch (const Unsupported& error) {
        PyErr_SetString(PyExc_NotImplementedError, error.what());
        throw nb::python_error();
    }
}

nb::tuple predict(BoundModel& self, nb::handle instances, nb::handle offsets, nb::handle candidates, bool attention) {
    const PredictCall call(self.model.sizes(), instances, offsets, candidates, attention);
    {
        const nb::gil_scoped_release release;
        self.model.predict(call.batch());
    }
    return call.result();
}

nb::tuple predict_device(BoundModel& self, nb::handle instances, nb::handle offsets, nb::handle candidates,
                         bool attention, uintptr_t stream_handle) {
    const cudaStream_t stream = Address{stream_handle};
    const int device = self.model.device();
    const ModelSizes sizes = self.model.sizes();
    const DeviceScope scope(device);  // Before the exchange: torch exports only from the current device.
    const DeviceView instances_view("instances", instances, device, stream),
        offsets_view("offsets", offsets, device, stream);
    std::optional<DeviceView> candidates_view;
    if (!candidates.is_none()) candidates_view.emplace("candidates", candidates, device, stream);
    Batch batch = batch_of_inputs(sizes, instances_view, offsets_view, candidates_view ? &*candidates_view : nullptr);

    Layout layout;
    const Region probabilities = layout.add(batch.bags * sizes.classes * sizeof(float));
    const Region labels = layout.add(batch.bags * sizeof(int64_t));
    const Region posterior = layout.add(candidates_view ? probabilities.bytes : 0);
    const Region weights = layout.add(attention ? batch.rows * sizes.heads * sizeof(float) : 0);
    std::shared_ptr<std::byte> memory;
    {
        const nb::gil_scoped_release release;
        memory = self.results->take(layout.bytes());
        batch.probabilities = probabilities.in<float>(memory.get());
        batch.labels = labels.in<int64_t>(memory.get());
        if (candidates_view) batch.posterior = posterior.in<float>(memory.get());
        if (attention) batch.attention = weights.in<float>(memory.get());
        self.model.predict_on_device(batch, stream);
    }

    const auto result = [&]<class T>(T* data, auto... shape) -> nb::object {
        if (!data) return nb::none();
        return nb::cast(DeviceArray{{memory, data}, device, nb::dtype<T>(), sizeof...(shape), {shape...}});
    };
    return nb::make_tuple(result(batch.probabilities, batch.bags, sizes.classes), result(batch.labels, batch.bags),
                          result(batch.posterior, batch.bags, sizes.classes),
                          result(batch.attention, batch.rows, sizes.heads));
}

}  // namespace
}  // namespace mipl::cuda

NB_MODULE(_cuda, module) {
    nb::set_leak_warnings(false);  // a model that is still held when Python exits is no leak
    using namespace mipl::cuda;
    module.def("device_count", device_count);
    module.def("device_name", device_name);

    using Array = uintptr_t;
    module.def("pool_workspace_bytes", pool_workspace_bytes);
    module.def("pool_forward", pool<mipl::PoolForward, pool_forward, Array, Array>);
    module.def("pool_backward", pool<mipl::PoolBackward, pool_backward, Array, Array, Array, Array, Array>);
    module.def("take_bad_offsets", take_bad_offsets);

    nb::class_<DeviceArray>(module, "DeviceArray")
        .def("__dlpack__", &DeviceArray::dlpack, nb::kw_only(), "stream"_a = nb::none(), "max_version"_a = nb::none(),
             "dl_device"_a = nb::none(), "copy"_a = nb::none())
        .def("__dlpack_device__", &DeviceArray::dlpack_device);

    nb::class_<BoundModel>(module, "Model")
        .def("__init__", construct, "weights"_a, nb::kw_only(), "standardize"_a, "precision"_a, "max_instances"_a)
        .def("predict", predict, nb::arg(), nb::arg(), nb::arg().none(), nb::arg())
        .def("predict_device", predict_device, nb::arg(), nb::arg(), nb::arg().none(), nb::arg(), nb::arg());
}
