#include "cuda/model/long_bags.h"

#include <algorithm>

#include "cuda/pool/pooling.h"

namespace mipl::cuda {

void LongBags::run(const Kernels& kernels, Job job, Offsets host_offsets, cudaStream_t stream) {
    if (!plan(kernels.network(), job, host_offsets, stream)) return;
    kernels.run_tiles(Phase::long_scores, job, stream);
    weigh(kernels.network(), job, stream);
    kernels.run_tiles(Phase::long_sums, job, stream);
    finish(kernels, job, stream);
}

bool LongBags::plan(const Network& network, Job& job, Offsets host_offsets, cudaStream_t stream) {
    tiles_.clear();
    bags_.clear();
    for (int64_t bag = 0; bag < job.batch.bags; ++bag) {
        const int64_t begin = host_offsets[bag] - job.first_row, end = host_offsets[bag + 1] - job.first_row;
        if (end - begin <= network.tile_rows) continue;
        bags_.push_back({bag, std::ssize(tiles_), divide_up(end - begin, network.tile_rows)});
        for (int64_t row = begin; row < end; row += network.tile_rows) {
            tiles_.push_back({row, std::min<int64_t>(network.tile_rows, end - row)});
        }
    }
    if (bags_.empty()) return false;

    job.end_tile = std::ssize(tiles_);
    job.partial_width = network.classes + (job.batch.posterior && network.heads == 1 ? network.hidden : 0);
    Layout layout;
    const Region tiles = layout.add(tiles_.size() * sizeof(LongTile));
    const Region bags = layout.add(bags_.size() * sizeof(LongBag));
    const size_t plan_bytes = layout.bytes();
    const Region scores = layout.add(job.batch.rows * network.heads * sizeof(float));
    const Region weights = layout.add(scores.bytes);
    const Region partial_sums = layout.add(tiles_.size() * job.partial_width * sizeof(float));
    const Region workspace = layout.add(pool_workspace_bytes(job.batch.rows, network.heads, 0));

    std::byte* memory = memory_.reserve(layout.bytes());
    job.tiles = tiles.in<LongTile>(memory);
    job.scores = scores.in<float>(memory);
    job.weights = weights.in<float>(memory);
    job.partial_sums = partial_sums.in<float>(memory);
    device_bags_ = bags.in<LongBag>(memory);
    pool_workspace_ = workspace.in<std::byte>(memory);

    // A copy from pageable memory may wait for the stream, and so end the overlap of the chunks.
    std::byte* pinned = pinned_plan_.reserve(plan_bytes);
    std::ranges::copy(tiles_, tiles.in<LongTile>(pinned));
    std::ranges::copy(bags_, bags.in<LongBag>(pinned));
    enqueue_copy(memory, pinned, plan_bytes, stream);
    // weigh() also visits the short bags, whose scores no phase writes.
    check(cudaMemsetAsync(job.scores, 0, scores.bytes, stream));
    return true;
}

void LongBags::weigh(const Network& network, const Job& job, cudaStream_t stream) const {
    PoolForward problem{};
    problem.scores = job.scores;
    problem.offsets = job.batch.offsets;
    problem.instances = job.batch.rows;
    problem.bags = job.batch.bags;
    problem.heads = network.heads;
    problem.standardize = network.standardize;
    problem.temperature = network.temperature;
    problem.weights = job.weights;
    pool_forward(problem, {nullptr, pool_workspace_, &job.findings->bad_input, job.first_row}, stream);
}

void LongBags::finish(const Kernels& kernels, const Job& job, cudaStream_t stream) const {
    kernels.finish_long_bags(job, device_bags_, std::ssize(bags_), stream);
}

}  // namespace mipl::cuda
