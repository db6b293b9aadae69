// mipl_ext._cpu. Its interface is documented in _cpu.pyi.
#include <nanobind/nanobind.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <optional>

#include "cpu/instruction_set.h"
#include "cpu/model.h"
#include "python/bindings.h"
#include "python/predict_call.h"
#include "python/unpack_weights.h"

namespace nb = nanobind;
using namespace nb::literals;

namespace mipl::cpu {
namespace {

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

    bind_pooling(module);

    nb::class_<Model>(module, "Model")
        .def("__init__", construct, "weights"_a, nb::kw_only(), "standardize"_a, "max_instances"_a, "threads"_a = 0)
        .def("predict", predict, nb::arg(), nb::arg(), nb::arg().none(), nb::arg());
}
