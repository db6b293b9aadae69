#include "python/predict_call.h"

#include "python/batch_checks.h"

namespace nb = nanobind;

namespace mipl {
namespace {

// Never released: the module outlives every call, and a destructor would run after the interpreter's end.
struct NumPy {
    nb::handle empty, float32, int64;
};

const NumPy& numpy() {
    // Guarded by the GIL. A static's own guard could deadlock, since an import lets other threads run.
    static NumPy cached;
    if (!cached.empty.is_valid()) {
        const nb::module_ module = nb::module_::import_("numpy");
        cached = {nb::getattr(module, "empty").release(), module.attr("dtype")("float32").release(),
                  module.attr("dtype")("int64").release()};
    }
    return cached;
}

template <class T, class... Sizes>
T* allocate(nb::object& array, nb::handle dtype, Sizes... sizes) {
    array = numpy().empty(nb::make_tuple(sizes...), dtype);
    Py_buffer buffer;
    if (PyObject_GetBuffer(array.ptr(), &buffer, PyBUF_WRITABLE) != 0) throw nb::python_error();
    T* data = static_cast<T*>(buffer.buf);
    PyBuffer_Release(&buffer);
    return data;
}

template <class Index>
bool rises_strictly(const Index* offsets, int64_t bags) {
    int falls = 0;
    for (int64_t bag = 0; bag < bags; ++bag) falls |= offsets[bag + 1] <= offsets[bag];
    return !falls;
}

bool every_row_has_a_candidate(const uint8_t* candidates, int64_t bags, int64_t classes) {
    for (int64_t bag = 0; bag < bags; ++bag) {
        uint8_t any = 0;
        for (int64_t c = 0; c < classes; ++c) any |= candidates[bag * classes + c];
        if (!any) return false;
    }
    return true;
}

}  // namespace

PredictCall::PredictCall(const ModelSizes& sizes, nb::handle instances, nb::handle offsets, nb::handle candidates,
                         bool attention)
    : instances_(instances), offsets_(offsets) {
    if (!candidates.is_none()) candidates_.open(candidates);
    batch_ = batch_of_inputs(sizes, instances_, offsets_, candidates.is_none() ? nullptr : &candidates_);
    const int64_t rows = batch_.rows, bags = batch_.bags;
    require(batch_.offsets[0] == 0 && batch_.offsets[bags] == rows, kOffsetsDoNotSpan);
    require(batch_.offsets.is_int64 ? rises_strictly(offsets_.data<int64_t>(), bags)
                                    : rises_strictly(offsets_.data<int32_t>(), bags),
            kOffsetsDoNotRise);

    if (!candidates.is_none()) {
        require(every_row_has_a_candidate(batch_.candidates, bags, sizes.classes), kEmptyCandidateSet);
        batch_.posterior = allocate<float>(posterior_, numpy().float32, bags, sizes.classes);
    }
    batch_.probabilities = allocate<float>(probabilities_, numpy().float32, bags, sizes.classes);
    batch_.labels = allocate<int64_t>(labels_, numpy().int64, bags);
    if (attention) batch_.attention = allocate<float>(attention_, numpy().float32, rows, sizes.heads);
}

nb::tuple PredictCall::result() const { return nb::make_tuple(probabilities_, labels_, posterior_, attention_); }

}  // namespace mipl
