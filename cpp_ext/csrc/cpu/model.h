// The fused forward pass on the CPU.
//
// Instances go through the network a tile at a time, so their activations never leave the cache. A bag's
// result is bit-identical whatever its neighbours, the thread count and the instance budget.
#pragma once

#include <vector>

#include "core/batch.h"
#include "core/weights.h"
#include "cpu/packed_layer.h"

namespace mipl::cpu {

class Model {
public:
    // A call works in a tile for each thread, 2H + k floats for each instance of a long bag in progress, and the
    // activations of at most `max_instances` instances. Each thread keeps that memory for its next call.
    // A `threads` of 0 means available_threads().
    Model(const Kernels& kernels, const Weights& weights, bool standardize, int64_t max_instances, int threads);

    const ModelSizes& sizes() const { return sizes_; }

    // Whether the call takes only some tens of microseconds, and so runs on the caller's thread alone.
    bool is_brief(const Batch& batch) const;

    // Throws std::invalid_argument for instances or results that are not finite. Threads may call it at once.
    void predict(const Batch& batch) const;

private:
    struct Workspace;
    static Workspace& workspace();

    bool class_wise() const { return sizes_.heads > 1; }
    int64_t hidden() const { return encoder_.front().outputs(); }

    void predict_short_bags(const Batch& batch, int64_t first, int64_t last) const;
    void predict_long_bag(const Batch& batch, int64_t bag, int threads, int64_t budget) const;

    const float* encode(const float* instances, int64_t rows, float* hidden) const;
    void score(const float* hidden, int64_t rows, float* scores) const;
    PoolForward pooling(const float* values, int64_t size, const float* scores, const int64_t* offsets, int64_t bags,
                        float* pooled, float* weights) const;
    void write_probabilities(const Batch& batch, int64_t first, int64_t bags, const float* logits) const;
    void write_posterior(const Batch& batch, int64_t first, int64_t bags, const float* logits,
                         const float* pooled) const;

    const Kernels& kernels_;
    ModelSizes sizes_;
    std::vector<float> mean_, scale_;
    std::vector<PackedLayer> encoder_;
    PackedLayer gate_, score_, classifier_, posterior_hidden_, posterior_output_;
    float temperature_;
    bool standardize_;
    int64_t max_instances_;
    int threads_;
    int64_t row_cost_;  // multiply-adds for one instance
};

}  // namespace mipl::cpu
