// The checks of a predict call that need no data, for arrays on the host or on a device.
#pragma once

#include <nanobind/nanobind.h>

#include <stdexcept>

#include "core/batch.h"
#include "python/array_view.h"

namespace mipl {

inline void require(bool holds, const char* reason) {
    if (!holds) throw std::invalid_argument(reason);
}

// Returns a batch of these inputs, with no outputs yet. A View has ArrayView's accessors, and `candidates` may
// be null. Raises TypeError for an array that needs converting, and ValueError for a wrong shape.
template <class View>
Batch batch_of_inputs(const ModelSizes& sizes, const View& instances, const View& offsets, const View* candidates) {
    const bool is_int64 = offsets.dtype() == DType::int64;
    if (instances.dtype() != DType::float32)
        throw nanobind::type_error("instances must be a C-contiguous float32 array");
    if (!is_int64 && offsets.dtype() != DType::int32) {
        throw nanobind::type_error("offsets must be a C-contiguous int32 or int64 array");
    }
    if (candidates && candidates->dtype() != DType::boolean) {
        throw nanobind::type_error("candidates must be a C-contiguous bool array");
    }

    require(instances.rank() == 2, "instances must have shape [N, d]");
    require(instances.size(1) == sizes.features, "instances do not have the model's width");
    require(offsets.rank() == 1 && offsets.size(0) > 0, "offsets must have shape [B + 1]");
    Batch batch{};
    batch.instances = instances.template data<float>();
    batch.offsets = {offsets.template data<void>(), is_int64};
    batch.rows = instances.size(0);
    batch.bags = offsets.size(0) - 1;
    if (candidates) {
        require(candidates->rank() == 2 && candidates->size(0) == batch.bags && candidates->size(1) == sizes.classes,
                "candidates must have shape [B, k]");
        batch.candidates = candidates->template data<uint8_t>();
    }
    return batch;
}

}  // namespace mipl
