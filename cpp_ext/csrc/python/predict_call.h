// The Python side of Model.predict: it checks the caller's arrays and allocates the results.
#pragma once

#include <nanobind/nanobind.h>

#include "core/batch.h"
#include "python/array_view.h"

namespace mipl {

// Construct and destroy it with the GIL held; `batch()` stays valid in between, with or without the GIL.
class PredictCall {
public:
    // Raises TypeError for an array that needs converting, and ValueError for a wrong shape, offsets that do
    // not rise strictly from 0 to N, or an empty candidate set. It does not read the instances.
    // `candidates` may be None.
    PredictCall(const ModelSizes& sizes, nanobind::handle instances, nanobind::handle offsets,
                nanobind::handle candidates, bool attention);

    const Batch& batch() const { return batch_; }

    // (probabilities, labels, posterior or None, attention or None)
    nanobind::tuple result() const;

private:
    ArrayView instances_, offsets_, candidates_;
    nanobind::object probabilities_, labels_, posterior_ = nanobind::none(), attention_ = nanobind::none();
    Batch batch_{};
};

}  // namespace mipl
