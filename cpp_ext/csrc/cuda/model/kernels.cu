#include <algorithm>

#include "cuda/model/posterior.cuh"

namespace mipl::cuda {
namespace {

struct Tile {
    int64_t row;
    int rows;   // 0 where there is nothing to run
    int items;  // the bags, or the one long tile, that it stands for
};

// Packs as many of the `count` bags from `first` on as fit, and leaves their starts in shared memory. Each thread
// checks one bag's offsets before any is used. Returns a tile of no items if they are bad.
__device__ Tile pack_bags(const Network& net, const Job& job, int64_t first, int count) {
    const Batch& batch = job.batch;
    const int64_t bag = first + threadIdx.x, row = batch.offsets[first] - job.first_row;
    const bool has_bag = static_cast<int>(threadIdx.x) < lesser(count, net.tile_rows);
    int64_t bag_end = 0;
    bool bad = false;
    if (has_bag) {
        const int64_t bag_begin = batch.offsets[bag] - job.first_row;
        bag_end = batch.offsets[bag + 1] - job.first_row;
        const bool spans = (bag > 0 || bag_begin == 0) && (bag + 1 < batch.bags || bag_end == batch.rows);
        bad = !spans || bag_end <= bag_begin || bag_begin < 0 || bag_end > batch.rows;
        if (bad) job.findings->bad_input = 1;
    }
    wait_for_copies();
    if (__syncthreads_or(bad)) return {};

    int* starts = shared<int>(net.starts);
    const bool fits = has_bag && bag_end - row <= net.tile_rows;
    if (threadIdx.x == 0) starts[0] = 0;
    if (fits) starts[threadIdx.x + 1] = static_cast<int>(bag_end - row);
    const int bags = __syncthreads_count(fits);
    if (bags > 0) return {row, starts[bags], bags};
    if (threadIdx.x == 0) job.findings->long_bags = 1;
    return {row, 0, 1};
}

__device__ Tile take_long_tile(const Job& job, int64_t index) {
    const LongTile tile = job.tiles[index];
    wait_for_copies();
    __syncthreads();
    return {tile.row, static_cast<int>(tile.rows), 1};
}

// Asks the cache for what the tile that starts at `bag` and `row` will read.
__device__ void prefetch_tile(const Network& net, const Batch& batch, int64_t bag, int64_t row) {
    constexpr int kLineFloats = 32;
    const int floats = static_cast<int>(lesser<int64_t>(net.tile_rows, batch.rows - row)) * net.features;
#pragma unroll 1
    for (int at = threadIdx.x * kLineFloats; at < floats; at += kTileThreads * kLineFloats) {
        prefetch(batch.instances + row * net.features + at);
    }
    if (threadIdx.x <= lesser<int64_t>(net.tile_rows, batch.bags - bag)) {
        prefetch(batch.offsets.from(bag + threadIdx.x).data);
    }
}

// Block b takes the b-th `share` of the phase's bags or long tiles, one tile after another. One kernel
// serves all three phases, so that the products are compiled once.
template <class Product>
__global__ void __launch_bounds__(kTileThreads, Product::kBlocksPerMultiprocessor)
    run_tiles_kernel(const __grid_constant__ Network net, const __grid_constant__ Job job, const Phase phase,
                     const int share) {
    using Element = typename Product::Element;
    const bool short_bags = phase == Phase::short_bags;
    const int64_t end =
        lesser(job.first_tile + (blockIdx.x + int64_t{1}) * share, short_bags ? job.batch.bags : job.end_tile);
    start_copy(0, net.image, net.resident_bytes);

    Tile tile;
    for (int64_t item = job.first_tile + int64_t{blockIdx.x} * share; item < end; item += tile.items) {
        tile = short_bags ? pack_bags(net, job, item, static_cast<int>(end - item)) : take_long_tile(job, item);
        if (tile.items == 0) return;
        if (tile.rows == 0) continue;
        const float* instances = job.batch.instances + (tile.row - job.first_held_row) * net.features;
        load_instances<Element>(net, instances, tile.rows);
        if (short_bags && item + tile.items < end)
            prefetch_tile(net, job.batch, item + tile.items, tile.row + tile.rows);
        run_layers<Product>(net, net.encoder_layers + (phase != Phase::long_sums), tile.rows);

        const int64_t first_score = tile.row * net.heads;
        if (phase == Phase::long_scores) {
            for_each_score(net, tile.rows, [&](int i, int row, int head) {
                job.scores[first_score + i] = projected(net, net.scores, head, row);
            });
            continue;
        }
        if (short_bags) {
            weigh_bags(net, tile.items);
        } else {
            for_each_score(net, tile.rows, [&](int i, int row, int head) {
                weights_of_head(net, head)[row] = job.weights[first_score + i];
            });
        }
        __syncthreads();
        if (job.batch.attention) {
            for_each_score(net, tile.rows, [&](int i, int row, int head) {
                job.batch.attention[first_score + i] = weights_of_head(net, head)[row];
            });
        }
        if (short_bags) {
            classify_bags(net, job, item, tile.items,
                          [&](int i, int c) { return pool_logit(net, rows_of_bag(net, i), c); });
            if (!job.batch.posterior) continue;
            write_posteriors(net, job, item, tile.items,
                             [&](int i, int column) { return pool_hidden<Element>(net, rows_of_bag(net, i), column); });
            continue;
        }
#pragma unroll 1
        for (int i = threadIdx.x; i < job.partial_width; i += kTileThreads) {
            job.partial_sums[item * job.partial_width + i] =
                i < net.classes ? pool_logit(net, {0, tile.rows}, i)
                                : pool_hidden<Element>(net, {0, tile.rows}, i - net.classes);
        }
    }
}

// A block a bag. The totals replace the partial sums of the bag's first tile.
__global__ void __launch_bounds__(kTileThreads)
    finish_long_bags_kernel(const __grid_constant__ Network net, const __grid_constant__ Job job, const LongBag* bags) {
    const LongBag bag = bags[blockIdx.x];
    float* sums = job.partial_sums + bag.first_tile * job.partial_width;
    for (int i = threadIdx.x; i < job.partial_width; i += kTileThreads) {
        double total = 0;
#pragma unroll 16
        for (int64_t tile = 0; tile < bag.tiles; ++tile) total += sums[tile * job.partial_width + i];
        sums[i] = static_cast<float>(total);
    }
    __syncthreads();
    classify_bags(net, job, bag.bag, 1, [&](int, int c) { return sums[c]; });
    if (!job.batch.posterior) return;
    write_posteriors(net, job, bag.bag, 1, [&](int, int column) { return sums[net.classes + column]; });
}

auto tile_kernel(Precision precision) {
    return precision == Precision::fp16 ? run_tiles_kernel<HalfProduct> : run_tiles_kernel<FloatProduct>;
}

}  // namespace

Kernels::Kernels(const Network& network) : network_(network) {
    // The device's limit, not this network's need, since other networks launch the same kernels.
    const int limit = device_attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin);
    const auto kernel = tile_kernel(network.precision);
    check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, limit));
    check(cudaFuncSetAttribute(finish_long_bags_kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, limit));
    int blocks = 0;
    check(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, kernel, kTileThreads, network.shared_bytes));
    resident_blocks_ = std::max(blocks, 1) * device_attribute(cudaDevAttrMultiProcessorCount);
}

void Kernels::run_tiles(Phase phase, const Job& job, cudaStream_t stream) const {
    const int64_t items = phase == Phase::short_bags ? job.batch.bags : job.end_tile - job.first_tile;
    if (items == 0) return;
    int64_t blocks = resident_blocks_;
    if (phase == Phase::short_bags) {
        // A small call spreads thinly, for latency. A large one takes several waves, which evens out shares
        // of unequal bags, once a block has enough tiles to repay loading the weights.
        constexpr int64_t kTilesWorthABlock = 32, kMostWaves = 8;
        const int64_t tiles = job.batch.rows / network_.tile_rows;
        const int64_t waves = clamp(tiles / (kTilesWorthABlock * resident_blocks_), 1, kMostWaves);
        blocks = std::min(job.batch.rows / kWarpRows + 1, waves * resident_blocks_);
    }
    const int share = static_cast<int>(std::min<int64_t>(divide_up(items, blocks), INT32_MAX));
    launch(tile_kernel(network_.precision), {divide_up(items, share), kTileThreads, network_.shared_bytes}, stream,
           network_, job, phase, share);
}

void Kernels::finish_long_bags(const Job& job, const LongBag* bags, int64_t count, cudaStream_t stream) const {
    launch(finish_long_bags_kernel, {count, kTileThreads, network_.shared_bytes}, stream, network_, job, bags);
}

}  // namespace mipl::cuda
