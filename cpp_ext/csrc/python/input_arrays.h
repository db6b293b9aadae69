// From Python's arrays, on the host or on a device, to the pointers and sizes that the core takes.
//
// A View has ArrayView's accessors. These raise TypeError for an array that needs converting, and ValueError for a
// wrong shape.
#pragma once

#include <nanobind/nanobind.h>

#include "core/batch.h"
#include "core/entries.h"
#include "core/errors.h"

namespace mipl {

template <class View>
const float* instances_of(const View& instances, const ModelSizes& sizes) {
    if (instances.dtype() != EntryType::float32) {
        throw nanobind::type_error("instances must be a C-contiguous float32 array");
    }
    require(instances.rank() == 2, "instances must have shape [N, d]");
    require(instances.size(1) == sizes.features, "instances do not have the model's width");
    return instances.template data<float>();
}

template <class View>
Offsets offsets_of(const View& offsets) {
    const bool is_int64 = offsets.dtype() == EntryType::int64;
    if (!is_int64 && offsets.dtype() != EntryType::int32) {
        throw nanobind::type_error("offsets must be a C-contiguous int32 or int64 array");
    }
    require(offsets.rank() == 1 && offsets.size(0) > 0, "offsets must have shape [B + 1]");
    return {offsets.template data<void>(), is_int64};
}

template <class View>
const uint8_t* candidates_of(const View& candidates, int64_t bags, const ModelSizes& sizes) {
    if (candidates.dtype() != EntryType::boolean) {
        throw nanobind::type_error("candidates must be a C-contiguous bool array");
    }
    require(candidates.rank() == 2 && candidates.size(0) == bags && candidates.size(1) == sizes.classes,
            "candidates must have shape [B, k]");
    return candidates.template data<uint8_t>();
}

// With no outputs yet. `candidates` may be null.
template <class View>
Batch batch_of_inputs(const ModelSizes& sizes, const View& instances, const View& offsets, const View* candidates) {
    Batch batch{};
    batch.instances = instances_of(instances, sizes);
    batch.rows = instances.size(0);
    batch.offsets = offsets_of(offsets);
    batch.bags = offsets.size(0) - 1;
    if (candidates) batch.candidates = candidates_of(*candidates, batch.bags, sizes);
    return batch;
}

}  // namespace mipl
