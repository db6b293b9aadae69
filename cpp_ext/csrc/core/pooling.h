// The attention pooling problem, as both devices see it. Every array is dense and in C order.
//
// For each bag and head, over the bag's n scores e:
//     t       = (e - mean e) / sqrt(var e + kVarianceFloor), with divisor max(n - 1, 1); or e as it is
//     weights = softmax(t / temperature)
//     pooled  = sum of weights * values
// An empty bag pools to zeros. Rows at or after offsets[B] are padding: their weights and gradients are 0,
// and their values and scores are never read.
#pragma once

#include <cstdint>

#include "core/offsets.h"

namespace mipl {

// Bounds how far standardising can magnify the rounding of near-equal scores.
inline constexpr float kVarianceFloor = 1e-4f;

// Kernels scale a bag's scores by a power of two, which rounds nothing, so that every finite score has its effect.
// This one is for scores so far apart that their squares would overflow. The floor is then too small to count.
inline constexpr float kShrunkScoreScale = 0x1p-80f;
// This one is for scores that are not standardised, and their temperature. It keeps each difference finite.
inline constexpr float kPlainScoreScale = 0.25f;

// The numbers are those that mipl_ext.ops passes.
enum class ElementType : int { float32 = 0, float16 = 1, bfloat16 = 2 };

struct PoolInputs {
    const void* values;   // [N, H, C] of `type`
    const float* scores;  // [N, H]
    Offsets offsets;      // [B + 1], from 0, non-decreasing, at most N
    int64_t instances;    // N, padding included
    int64_t bags;         // B
    int64_t heads;        // H
    int64_t width;        // C
    ElementType type;
    bool standardize;
    float temperature;
};

// Kernels write every element of their outputs, which may start uninitialised.
struct PoolForward : PoolInputs {
    void* pooled;    // out [B, H, C] of `type`
    float* weights;  // out [N, H]
};

struct PoolBackward : PoolInputs {
    const float* weights;       // [N, H], from the forward pass
    const void* grad_pooled;    // [B, H, C] of `type`
    const float* grad_weights;  // [N, H], or null for zeros
    void* grad_values;          // out [N, H, C] of `type`
    float* grad_scores;         // out [N, H]
};

}  // namespace mipl
