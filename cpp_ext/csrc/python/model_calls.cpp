#include "python/model_calls.h"

#include <optional>

#include "core/errors.h"
#include "python/input_arrays.h"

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

// Points the batch's outputs at the arrays.
Results allocate_results(const ModelSizes& sizes, bool attention, Batch& batch) {
    const nb::handle float32 = numpy().float32, int64 = numpy().int64;
    Results results;
    batch.probabilities = allocate<float>(results.probabilities, float32, batch.bags, sizes.classes);
    batch.labels = allocate<int64_t>(results.labels, int64, batch.bags);
    if (batch.candidates) batch.posterior = allocate<float>(results.posterior, float32, batch.bags, sizes.classes);
    if (attention) batch.attention = allocate<float>(results.attention, float32, batch.rows, sizes.heads);
    return results;
}

// A struct sequence, which is as quick to make as a tuple. Never released.
PyTypeObject* results_type = nullptr;

template <class... Arguments>
void raise_ours(const char* name, const Arguments&... arguments) {
    const nb::object type = nb::module_::import_("mipl_ext.errors").attr(name);
    PyErr_SetObject(type.ptr(), type(arguments...).ptr());
}

void translate_error(const std::exception_ptr& thrown, void*) {
    try {
        std::rethrow_exception(thrown);
    } catch (const BagError& error) {
        raise_ours("BagError", error.bag, error.cause.c_str());
    } catch (const NotCovered& error) {
        raise_ours("NotCoveredError", error.what());
    }
}

}  // namespace

void bind_results_and_errors(nb::module_& module) {
    static PyStructSequence_Field fields[] = {
        {"probabilities", nullptr}, {"labels", nullptr}, {"posterior", nullptr}, {"attention", nullptr}, {}};
    static PyStructSequence_Desc description{"mipl_ext.Results", nullptr, fields, std::size(fields) - 1};
    results_type = PyStructSequence_NewType(&description);
    if (!results_type) throw nb::python_error();
    module.attr("Results") = nb::handle(reinterpret_cast<PyObject*>(results_type));
    nb::register_exception_translator(translate_error);
}

nb::object Results::to_python() && {
    PyObject* results = PyStructSequence_New(results_type);
    if (!results) throw nb::python_error();
    Py_ssize_t index = 0;
    for (nb::object* field : {&probabilities, &labels, &posterior, &attention}) {
        PyStructSequence_SetItem(results, index++, field->release().ptr());
    }
    return nb::steal(results);
}

PredictCall::PredictCall(const ModelSizes& sizes, nb::handle instances, nb::handle offsets, nb::handle candidates,
                         bool attention)
    : instances_(instances), offsets_(offsets) {
    if (!candidates.is_none()) candidates_.open(candidates);
    batch_ = batch_of_inputs(sizes, instances_, offsets_, candidates.is_none() ? nullptr : &candidates_);
    results_ = allocate_results(sizes, attention, batch_);
}

nb::object predict_in_pieces(Model& model, nb::handle read, int64_t rows, nb::handle candidates, bool attention) {
    const ModelSizes& sizes = model.sizes();
    Batch bag{};
    bag.rows = rows;
    bag.bags = 1;
    ArrayView flags;
    if (!candidates.is_none()) {
        flags.open(candidates);
        bag.candidates = candidates_of(flags, 1, sizes);
    }
    Results results = allocate_results(sizes, attention, bag);

    std::optional<ArrayView> piece;
    const auto source = [&](int64_t first_row, int64_t count) {
        const nb::gil_scoped_acquire acquire;
        piece.reset();
        piece.emplace(read(first_row, count));
        const float* instances = instances_of(*piece, sizes);
        require(piece->size(0) == count, "a piece does not have the rows that were asked for");
        return instances;
    };
    {
        const nb::gil_scoped_release release;
        model.predict(bag, source);
    }
    return std::move(results).to_python();
}

}  // namespace mipl
