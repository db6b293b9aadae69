// The Python side of a model's calls, which both modules share: borrowed inputs, fresh results, and errors.
#pragma once

#include <nanobind/nanobind.h>

#include "core/model.h"
#include "python/array_view.h"

namespace mipl {

// Call it once, as a module starts. From then on the core's BagError is raised as mipl_ext.errors.BagError, and its
// NotCovered as mipl_ext.errors.NotCoveredError.
void bind_results_and_errors(nanobind::module_& module);

struct Results {
    nanobind::object probabilities, labels, posterior = nanobind::none(), attention = nanobind::none();

    // As the module's `Results`, whose fields have the same names.
    nanobind::object to_python() &&;
};

// Construct and destroy it with the GIL held; `batch()` stays valid in between, with or without the GIL.
class PredictCall {
public:
    // Raises TypeError for an array that needs converting, and ValueError for a wrong shape. The values are the
    // core's to check. `candidates` may be None.
    PredictCall(const ModelSizes& sizes, nanobind::handle instances, nanobind::handle offsets,
                nanobind::handle candidates, bool attention);

    const Batch& batch() const { return batch_; }
    nanobind::object take_results() { return std::move(results_).to_python(); }

private:
    ArrayView instances_, offsets_, candidates_;
    Results results_;
    Batch batch_{};
};

// One bag of `rows` instances, which `read(first_row, rows)` gives as arrays. The GIL is held only for that.
nanobind::object predict_in_pieces(Model& model, nanobind::handle read, int64_t rows, nanobind::handle candidates,
                                   bool attention);

}  // namespace mipl
