// The single-threaded vector kernels, as a table with one instance for each instruction set.
// A bag's or a row's result never depends on which others share the call.
#pragma once

#include <cstdint>

#include "core/linear.h"
#include "core/pooling.h"

namespace mipl::cpu {

inline constexpr int kCacheLine = 64;

// y = weight x + bias, with the outputs padded by zeros to whole vectors and cut into panels of equal width,
// the last perhaps narrower. Each panel is stored as [inputs, its width].
struct Layer {
    const float* weight;
    const float* bias;
    int64_t inputs, outputs;
    bool relu;
};

// x [rows, inputs] to y [rows, outputs].
using LayerKernel = void (*)(const Layer&, const float* x, int64_t rows, float* y);

struct LayerMethod {
    LayerKernel run;
    int panel_width;
};

// A row of inputs is low + step * its codes, to within half a step.
struct CodedRow {
    float projections[Quantised::kRank];  // down x
    float low, step;
};

// The rows of QuantisedLayer::terms that follow the kRank rows of `up`.
enum Term { kWeightSum = Quantised::kRank, kStep, kBias, kTerms };

// core/linear.h's int8 form, padded by zeros to whole blocks of inputs and whole panels of outputs.
struct QuantisedLayer {
    const int8_t* levels;  // each panel is [padded_inputs / 4, panel_width, 4]
    const float* terms;    // each panel is [kTerms, panel_width]; kWeightSum is the sum of levels * step
    const float* down;     // [kRank, padded_inputs]
    int64_t inputs, padded_inputs, outputs;
    bool relu;
};

// Each array has a value for each feature.
struct Scaling {
    const float *low, *high, *mean, *scale;
};

struct QuantisedScratch {
    float* scaled;    // [rows, inputs], of which only the first few are used, so that they stay in the L1 cache
    CodedRow* coded;  // [rows]
    uint8_t* codes;   // [rows, padded_inputs]
};

// x [rows, inputs] to y [rows, outputs]. With a scaling, x first goes through Kernels::scale_rows, whose answer it
// returns. Every instruction set finds the same codes, and the same sums of codes times levels.
using QuantisedKernel = bool (*)(const QuantisedLayer&, const Scaling*, const float* x, int64_t rows,
                                 const QuantisedScratch&, float* y);

struct QuantisedMethod {
    QuantisedKernel run;
    int panel_width;
};

struct Kernels {
    int lanes;

    // The weights and pooled values of bags [first, last). `scratch` holds H * C floats.
    void (*pool_bags)(const PoolForward&, int64_t first, int64_t last, float* scratch);
    // Its three steps, for a bag that is split: rows [begin, end) give `sums` [H, C].
    void (*weigh_bag)(const PoolForward&, int64_t bag);
    void (*sum_rows)(const PoolForward&, int64_t begin, int64_t end, float* sums);
    void (*store_pooled)(const PoolForward&, int64_t bag, const float* sums);

    // Both gradients of bags [first, last). These three are null unless the build has MIPL_TRAINING.
    void (*backward_bags)(const PoolBackward&, int64_t first, int64_t last);
    // Its two steps: the first must have covered all of the bag's rows before the second.
    void (*value_gradients)(const PoolBackward&, int64_t bag, int64_t begin, int64_t end);
    void (*score_gradients)(const PoolBackward&, int64_t bag);

    // y = (x - mean) * scale over [rows, width]. Returns whether every x was within its limits, which no NaN is.
    bool (*scale_rows)(const float* x, int64_t rows, int64_t width, const Scaling&, float* y);
    LayerMethod dense;
    LayerMethod sparse;  // faster where about half of x is zero, and there are many outputs
    LayerMethod dot;     // for a single output, stored as a plain row
    const QuantisedMethod* quantised;
    // x [rows, 2 * width] holds v, then u; y [rows, width] = tanh(v) * sigmoid(u).
    void (*gate)(const float* x, int64_t rows, int64_t width, float* y);
    // The softmax of each row of x [rows, width]. Minus infinity gives exactly 0.
    void (*softmax_rows)(const float* x, int64_t rows, int64_t width, float* y);
};

}  // namespace mipl::cpu
