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

// The faults that only a pass over the data reveals, so that kernels look for them as they go.
inline constexpr const char* kOffsetsDoNotSpan = "offsets must run from 0 to the instance count";
inline constexpr const char* kOffsetsDoNotRise = "offsets must increase strictly, with no empty bag";
inline constexpr const char* kEmptyCandidateSet = "a candidate set is empty";
inline constexpr const char* kInstancesNotFinite = "instances hold NaN or infinity";
inline constexpr const char* kResultNotFinite = "the result is not finite: the instances overflow the model";

}  // namespace mipl
