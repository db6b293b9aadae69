// From the Python dict of named arrays to checked Weights.
#pragma once

#include <nanobind/nanobind.h>

#include "core/weights.h"

namespace mipl {

// Copies the arrays. Raises ValueError, naming the array, for one that is missing, unknown, not finite,
// not C-contiguous float32, or of a shape that does not fit the others.
Weights unpack_weights(const nanobind::dict& arrays);

}  // namespace mipl
