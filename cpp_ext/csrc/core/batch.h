// One call of the fused forward pass, as raw host pointers. Every array is dense and in C order.
#pragma once

#include <cstdint>

#include "core/offsets.h"

namespace mipl {

struct ModelSizes {
    int64_t features;  // d
    int64_t classes;   // k
    int64_t heads;     // H
};

struct Batch {
    const float* instances;     // [N, d]
    Offsets offsets;            // [B + 1], strictly increasing from 0 to N
    const uint8_t* candidates;  // [B, k], non-zero for a candidate and no row empty; or null
    int64_t rows;               // N
    int64_t bags;               // B
    float* probabilities;       // out [B, k]
    int64_t* labels;            // out [B]
    float* posterior;           // out [B, k]; null exactly when `candidates` is
    float* attention;           // out [N, H], or null
};

}  // namespace mipl
