// mipl_ext._cpu. Its interface is documented in _cpu.pyi.
#include <nanobind/nanobind.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <optional>

#include "common/predict_call.h"
#include "common/unpack_weights.h"
#include "cpu/instruction_set.h"
#include "cpu/model.h"
#include "cpu/pooling.h"

namespace nb = nanobind;
using namespace nb::literals;

namespace mipl::cpu {
namespace {

template <class T = void>
T* at(uintptr_t address) {
    return reinterpret_cast<T*>(address);
}

// Defines a function whose arguments are the fields of PoolInputs, then `Rest`.
template <class... Rest>
void define_pooling(nb::module_& module, const char* name, void (*run)(const PoolInputs&, Rest...)) {
    const auto call = [run](uintptr_t values, uintptr_t scores, uintptr_t offsets, bool is_int64, int64_t instances,
                            int64_t bags, int64_t heads, int64_t width, int type, bool standardize, float temperature,
                            Rest... rest) {
        const PoolInputs inputs{at(values), at<float>(scores), {at(offsets), is_int64}, instances, bags, heads, width,
                                static_cast<ElementType>(type), standardize, temperature};
        check_offsets(inputs.offsets, bags, instances);
        run(inputs, rest...);
    };
    module.def(name, call, nb::call_guard<nb::gil_scoped_release>());
}

void forward(const PoolInputs& inputs, uintptr_t pooled, uintptr_t weights, int threads) {
    pool_forward(active_kernels(), {inputs, at(pooled), at<float>(weights)}, threads);
}

void backward(const PoolInputs& inputs, uintptr_t weights, uintptr_t grad_pooled, uintptr_t grad_weights,
              uintptr_t grad_values, uintptr_t grad_scores, int threads) {
    const PoolBackward problem{inputs, at<float>(weights), at(grad_pooled), at<float>(grad_weights),
                               at(grad_values), at<float>(grad_scores)};
    pool_backward(active_kernels(), problem, threads);
}

void construct(Model* model, const nb::dict& weights, bool standardize, int64_t max_instances, int threads) {
    new (model) Model(active_kernels(), unpack_weights(weights), standardize, max_instances, threads);
}

nb::tuple predict(const Model& model, nb::handle instances, nb::handle offsets, nb::handle candidates, bool attention) {
    const PredictCall call(model.sizes(), instances, offsets, candidates, attention);
    {
        // Winning the GIL back from a busy thread takes milliseconds, which a call of microseconds must not risk.
        std::optional<nb::gil_scoped_release> release;
        if (!model.is_brief(call.batch())) release.emplace();
        model.predict(call.batch());
    }
    return call.result();
}

}  // namespace
}  // namespace mipl::cpu

NB_MODULE(_cpu, module) {
    nb::set_leak_warnings(false);  // a model that is still held when Python exits is no leak
    using namespace mipl::cpu;
    module.def("instruction_sets", instruction_sets);
    module.def("use_instruction_set", use_instruction_set, "name"_a);

    module.def("check_offsets", [](uintptr_t offsets, bool is_int64, int64_t bags, int64_t instances) {
        check_offsets({at(offsets), is_int64}, bags, instances);
    });
    define_pooling(module, "pool_forward", forward);
    define_pooling(module, "pool_backward", backward);

    nb::class_<Model>(module, "Model")
        .def("__init__", construct, "weights"_a, nb::kw_only(), "standardize"_a, "max_instances"_a, "threads"_a = 0)
        .def("predict", predict, nb::arg(), nb::arg(), nb::arg().none(), nb::arg());
}
