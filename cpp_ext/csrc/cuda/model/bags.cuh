// A tile's bags, from their instances' scores and logits to their probabilities.
#pragma once

#include "cuda/model/instances.cuh"

namespace mipl::cuda {

inline constexpr int kSoftmaxLanes = 8;

// Rows [begin, end) of the tile.
struct Rows {
    int begin, end;
};

__device__ inline Rows rows_of_bag(const Network& net, int bag) {
    return {shared<int>(net.starts)[bag], shared<int>(net.starts)[bag + 1]};
}

// [tile_rows]
__device__ inline float* weights_of_head(const Network& net, int head) {
    return shared<float>(net.weights) + head * (net.tile_rows + 1);
}

// Shares [0, count) among the block's teams of `lanes`, calling body(team, i).
template <class Body>
__device__ void for_each_in_teams(int lanes, int count, Body body) {
    const Team team(lanes);
#pragma unroll 1
    for (int i = threadIdx.x / lanes; i < count; i += kTileThreads / lanes) body(team, i);
}

// Shares a dense [rows, heads] array among the block's threads, calling body(index, row, head).
template <class Body>
__device__ void for_each_score(const Network& net, int rows, Body body) {
#pragma unroll 1
    for (int i = threadIdx.x; i < rows * net.heads; i += kTileThreads) body(i, i / net.heads, i % net.heads);
}

// Turns the scores of the tile's `bags` into weights.
__device__ inline void weigh_bags(const Network& net, int bags) {
    const auto weigh = [&](const Team& team, int bag, int head) {
        const Rows rows = rows_of_bag(net, bag);
        const int count = rows.end - rows.begin;
        const auto score = [&](int row) { return projected(net, net.scores, head, rows.begin + row); };
        const Exponential exponential(Moments::measure(team, count, score(0), score), net.standardize, net.temperature);
        float* weights = weights_of_head(net, head) + rows.begin;
        const float normalizer =
            fast_reciprocal(team.sum(count, [&](int row) { return weights[row] = exponential(score(row)); }));
        team.for_each(count, [&](int row) { weights[row] *= normalizer; });
    };
    if (net.heads == 1) {
        for_each_in_teams(4, bags, [&](const Team& team, int bag) { weigh(team, bag, 0); });
    } else {
        for_each_in_teams(1, bags * net.heads,
                          [&](const Team& team, int i) { weigh(team, i / net.heads, i % net.heads); });
    }
}

// Without the bias.
__device__ inline float pool_logit(const Network& net, Rows rows, int c) {
    const float* weights = weights_of_head(net, net.heads == 1 ? 0 : c);
    float sum = 0;
#pragma unroll 2
    for (int row = rows.begin; row < rows.end; ++row) sum += weights[row] * projected(net, net.instance_logits, c, row);
    return sum;
}

// For a model with one head.
template <class Element>
__device__ float pool_hidden(const Network& net, Rows rows, int column) {
    const Activations hidden = net.layers[net.encoder_layers].input;
    const Element* values = shared<Element>(hidden.at) + column;
    float sum = 0;
#pragma unroll 2
    for (int row = rows.begin; row < rows.end; ++row) {
        sum += weights_of_head(net, 0)[row] * static_cast<float>(values[row * hidden.stride]);
    }
    return sum;
}

// Writes the softmax of `logits`, and returns the first index of its largest entry.
__device__ inline int write_softmax(const Team& team, const float* logits, int classes, float* result) {
    const float largest = team.max(classes, [&](int c) { return logits[c]; });
    const auto exponential = [&](int c) { return fast_exp2((logits[c] - largest) * kLog2E); };
    const float top = fast_reciprocal(team.sum(classes, exponential));
    int label = classes - 1;
    team.for_each(classes, [&](int c) {
        const float probability = result[c] = exponential(c) * top;
        if (probability >= top) label = lesser(label, c);
    });
    return team.reduce(label, [](int a, int b) { return lesser(a, b); });
}

// For a logit that is about to enter a softmax. One that is not finite makes NaN of all the bag's results, by
// which the host finds the bag.
__device__ inline float checked_logit(const Job& job, float logit) {
    logit = nan_if_out_of_range<float>(logit);
    if (logit != logit) job.findings->result_not_finite = 1;
    return logit;
}

// [classes]
__device__ inline float* logits_of_bag(const Network& net, int bag) {
    return shared<float>(net.logits) + bag * net.classes;
}

// The block writes the probabilities and labels of `bags` bags from `first_bag` on, and keeps their logits. For
// the i-th of them, logit(i, c) gives the weighted sum over its instances.
template <class Logit>
__device__ void classify_bags(const Network& net, const Job& job, int64_t first_bag, int bags, Logit logit) {
    for_each_in_teams(kSoftmaxLanes, bags, [&](const Team& team, int i) {
        float* logits = logits_of_bag(net, i);
        team.for_each(net.classes,
                      [&](int c) { logits[c] = checked_logit(job, net.classifier_bias[c] + logit(i, c)); });
        const int label =
            write_softmax(team, logits, net.classes, job.batch.probabilities + (first_bag + i) * net.classes);
        if (team.lane == 0) job.batch.labels[first_bag + i] = label;
    });
}

}  // namespace mipl::cuda
