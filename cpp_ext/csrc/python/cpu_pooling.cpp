// The pooling functions of mipl_ext._cpu, which mipl_ext.ops calls with the addresses of tensors.
#include "cpu/instruction_set.h"
#include "cpu/pooling.h"
#include "python/bindings.h"

namespace nb = nanobind;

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

}  // namespace

void bind_pooling(nb::module_& module) {
    module.def("check_offsets", [](uintptr_t offsets, bool is_int64, int64_t bags, int64_t instances) {
        check_offsets({at(offsets), is_int64}, bags, instances);
    });
    define_pooling(module, "pool_forward", forward);
    define_pooling(module, "pool_backward", backward);
}

}  // namespace mipl::cpu
