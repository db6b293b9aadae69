// The launches of the fused forward pass.
//
// A block takes a tile of instances through the network without leaving the chip. Short bags, which fit in a
// tile, are packed whole and finished there. A long bag's weights depend on all its scores, so its tiles go
// through twice: once for the scores and, when those have become weights, once for partial sums.
#pragma once

#include "core/batch.h"
#include "cuda/model/network.h"

namespace mipl::cuda {

// Kernels set these to 1 in mapped memory, and the host reads them after its wait.
struct Findings {
    int bad_input;          // offsets out of order, or an empty candidate set
    int result_not_finite;  // some bag's probabilities or posterior are NaN
    int long_bags;          // not a fault: some bags were left for the other phases
};

struct LongTile {
    int64_t row;
    int64_t rows;
};

struct LongBag {
    int64_t bag;
    int64_t first_tile;
    int64_t tiles;
};

// Kernels must be able to reach every pointer. They check the offsets and candidates themselves.
struct Job {
    Batch batch;
    int64_t first_row;  // subtracted from every offset
    Findings* findings;

    // For long bags only.
    const LongTile* tiles = nullptr;
    int64_t first_tile = 0, end_tile = 0;  // those to run
    int64_t first_held_row = 0;            // the row at `batch.instances`, where a bag is streamed
    float* scores = nullptr;               // [N, H]
    float* weights = nullptr;              // [N, H]
    float* partial_sums = nullptr;         // [tiles, partial_width]
    int partial_width = 0;                 // k logits, then the l hidden values if the posterior reads them
};

enum class Phase { short_bags, long_scores, long_sums };

class Kernels {
public:
    // Prepares the kernels on the current device, which `network` must be on.
    explicit Kernels(const Network& network);

    const Network& network() const { return network_; }

    void run_tiles(Phase phase, const Job& job, cudaStream_t stream) const;
    // Adds up the partial sums of each of `bags`, and classifies it.
    void finish_long_bags(const Job& job, const LongBag* bags, int64_t count, cudaStream_t stream) const;

private:
    Network network_;
    int64_t resident_blocks_;
};

}  // namespace mipl::cuda
