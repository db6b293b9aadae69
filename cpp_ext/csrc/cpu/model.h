// The fused forward pass on the CPU.
//
// Instances go through the network a tile at a time, so their activations never leave the cache. A bag's result
// is bit-identical whatever its neighbours, the thread count, the instance budget and the pieces that it comes in.
#pragma once

#include <span>

#include "core/model.h"
#include "cpu/network.h"

namespace mipl::cpu {

// A call works in a tile for each thread, 2H + k floats for each instance of a long bag in progress, and the
// activations of at most `max_instances` instances. The calling thread keeps all that memory, its helpers' too, so
// a call allocates only if it has more instances, a longer bag or more outputs than any before it on that thread.
class Model final : public mipl::Model {
public:
    // A `threads` of 0 means available_threads().
    Model(const Kernels& kernels, const Weights& weights, bool standardize, int64_t max_instances, int threads);

    // Whether so many instances take only some tens of microseconds, and so run on the caller's thread alone.
    bool is_brief(int64_t rows) const;

    // It keeps H + k floats for each instance and, for the posterior of a shared head, the l activations too.
    std::unique_ptr<GrowingBag> new_bag(bool for_posterior) override;

private:
    class ScoredBag;
    struct Seat;
    struct LongBag;
    using Crew = std::span<Seat>;  // the threads that share a piece of work, the caller first

    void run(const Batch& batch) override;
    void run(const Batch& bag, const RowSource& source) override;
    int64_t most_whole_rows() const override { return piece_rows_; }

    Crew crew_for(int64_t rows) const;
    bool pools_hidden(const Batch& batch) const { return batch.posterior && !network_.class_wise(); }
    LongBag place_long_bag(int64_t rows, int64_t kept_rows, Seat& seat) const;

    void predict_bags(const Batch& batch) const;
    void predict_short_bags(const Batch& batch, int64_t first, int64_t last, const Tile& tile) const;
    template <class Source>
    void predict_long_bag(const Batch& batch, int64_t index, const Source& source, int64_t piece_rows, int64_t budget,
                          Crew crew) const;
    void score_rows(const float* instances, int64_t first_row, int64_t rows, const LongBag& bag, Crew crew) const;
    void sum_hidden(const float* instances, int64_t first_row, int64_t rows, const LongBag& bag, Crew crew) const;
    void pool_logits(const LongBag& bag, Crew crew) const;
    void finish_long_bag(const Batch& batch, int64_t index, const LongBag& bag, const Tile& tile) const;

    Network network_;
    int64_t max_instances_;
    int64_t piece_rows_;  // of a bag that is read from a source: whole tiles
    int threads_;
};

}  // namespace mipl::cpu
