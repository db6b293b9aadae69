// Integer helpers for both host and device code, where <algorithm> is out of reach.
#pragma once

#include <cstdint>

#include "core/offsets.h"

namespace mipl::cuda {

MIPL_HOST_DEVICE constexpr int64_t divide_up(int64_t x, int64_t step) { return (x + step - 1) / step; }

template <class Integer>
MIPL_HOST_DEVICE constexpr Integer round_up(Integer x, int step) {
    return (x + step - 1) / step * step;
}

template <class Integer>
MIPL_HOST_DEVICE constexpr Integer lesser(Integer a, Integer b) {
    return b < a ? b : a;
}

MIPL_HOST_DEVICE constexpr int64_t clamp(int64_t x, int64_t low, int64_t high) {
    return x < low ? low : lesser(x, high);
}

}  // namespace mipl::cuda
