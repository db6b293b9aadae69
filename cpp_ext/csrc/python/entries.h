// Between the core's Entries and a Python dict, in which an array is NumPy's and a text is `bytes`.
#pragma once

#include <nanobind/nanobind.h>

#include <deque>

#include "core/entries.h"
#include "python/array_view.h"

namespace mipl {

// Borrows the dict's values. Construct and destroy it with the GIL held.
class BorrowedEntries : public Entries {
public:
    // Raises ValueError, naming the value, for one that is not C-contiguous or of no entry's type.
    explicit BorrowedEntries(const nanobind::dict& values);

private:
    std::deque<ArrayView> views_;
};

nanobind::dict copy_to_dict(const Entries& entries);

}  // namespace mipl
