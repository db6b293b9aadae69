// A tile's bags, from their instances' scores and logits to the results.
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
    const Activations& hidden = net.layers[net.encoder_layers].input;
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

// Calls store(output, value) for each of a warp's share of the layer's outputs.
template <class Store>
__device__ void run_dense(const Team& warp, const Dense& layer, const float* input, Store store) {
    warp.for_each(layer.outputs, [&](int output) {
        float sum = layer.bias[output];
#pragma unroll 8
        for (int i = 0; i < layer.inputs; ++i) sum += layer.matrix[i * layer.outputs + output] * input[i];
        store(output, sum);
    });
    __syncwarp();
}

// One warp computes one bag's posterior. pooled(i) is the bag's pooled hidden value i.
template <class Pooled>
__device__ void write_posterior(const Network& net, const Job& job, const Team& warp, int64_t bag, const float* logits,
                                Pooled pooled) {
    const int classes = net.classes, pooled_width = net.posterior_hidden.inputs - classes;
    float* input = shared<float>(net.scratch) + threadIdx.x / kWarp * net.scratch_floats;
    float* candidates = input + pooled_width;
    float* hidden = candidates + classes;
    float* shifted = hidden + net.posterior_hidden.outputs;

    const float count =
        warp.sum(classes, [&](int c) { return candidates[c] = job.batch.candidates[bag * classes + c] != 0; });
    if (count == 0) job.findings->empty_candidate_set = 1;
    if (count < classes) {
        warp.for_each(pooled_width, [&](int i) { input[i] = net.heads == 1 ? pooled(i) : logits[i]; });
        __syncwarp();
        run_dense(warp, net.posterior_hidden, input, [&](int i, float sum) { hidden[i] = max_or_nan(sum, 0); });
        run_dense(warp, net.posterior_output, hidden, [&](int c, float shift) {
            shifted[c] = candidates[c] ? logits[c] + shift : -INFINITY;
            if (candidates[c] && !is_finite(shifted[c])) job.findings->result_not_finite = 1;
        });
        logits = shifted;
    }
    // The same team as for the probabilities, so that a full candidate set gives the same bits.
    if (warp.lane < kSoftmaxLanes)
        write_softmax(Team(kSoftmaxLanes), logits, classes, job.batch.posterior + bag * classes);
    __syncwarp();
}

// The block writes the results of `bags` bags from `first_bag` on. For the i-th of them, logit(i, c) and
// hidden(i, column) give the weighted sums over its instances.
template <class Logit, class Hidden>
__device__ void classify_bags(const Network& net, const Job& job, int64_t first_bag, int bags, Logit logit,
                              Hidden hidden) {
    const auto logits_of = [&](int i) { return shared<float>(net.logits) + i * net.classes; };
    for_each_in_teams(kSoftmaxLanes, bags, [&](const Team& team, int i) {
        float* logits = logits_of(i);
        team.for_each(net.classes, [&](int c) {
            logits[c] = net.classifier_bias[c] + logit(i, c);
            if (!is_finite(logits[c])) job.findings->result_not_finite = 1;
        });
        const int label =
            write_softmax(team, logits, net.classes, job.batch.probabilities + (first_bag + i) * net.classes);
        if (team.lane == 0) job.batch.labels[first_bag + i] = label;
    });
    if (!job.batch.posterior) return;
    __syncthreads();
    for_each_in_teams(kWarp, bags, [&](const Team& warp, int i) {
        write_posterior(net, job, warp, first_bag + i, logits_of(i), [&](int column) { return hidden(i, column); });
    });
}

}  // namespace mipl::cuda
