// A tile's bags, from their logits and candidate sets to the posterior. The whole block calls each function.
#pragma once

#include "cuda/model/bags.cuh"

namespace mipl::cuda {

__device__ inline float* row_of(const BagRows& rows, int bag) { return shared<float>(rows.at) + bag * rows.stride; }

// outputs = activation(inputs x matrix + bias), for `bags` rows. A thread takes 4 bags and 2 outputs, so that six
// wide loads feed 32 multiply-adds. Neighbouring threads take neighbouring outputs, and then neighbouring bags.
template <class Activation>
__device__ void run_dense(const Dense layer, const BagRows inputs, const BagRows outputs, int bags,
                          Activation activation) {
    constexpr int kBags = 4, kOutputs = 2;
    using Run = Vector<float, kDenseRun>;
    const int bag_step = (bags + kBags - 1) / kBags, output_step = layer.outputs / kOutputs;
#pragma unroll 1
    for (int task = threadIdx.x; task < bag_step * output_step; task += kTileThreads) {
        const int first_bag = task / output_step, first_output = task % output_step;
        const float* rows[kBags];
        float sums[kBags][kOutputs];
#pragma unroll
        for (int i = 0; i < kBags; ++i) {
            rows[i] = row_of(inputs, lesser(first_bag + i * bag_step, bags - 1));
#pragma unroll
            for (int j = 0; j < kOutputs; ++j) sums[i][j] = layer.bias[first_output + j * output_step];
        }
        const float* runs = layer.matrix + first_output * kDenseRun;
#pragma unroll 4
        for (int first = 0; first < layer.inputs; first += kDenseRun, runs += layer.outputs * kDenseRun) {
            float weights[kOutputs][kDenseRun];
#pragma unroll
            for (int j = 0; j < kOutputs; ++j) Run(runs + j * output_step * kDenseRun).unpack(weights[j]);
#pragma unroll
            for (int i = 0; i < kBags; ++i) {
                float input[kDenseRun];
                Run(rows[i] + first).unpack(input);
#pragma unroll
                for (int k = 0; k < kDenseRun; ++k) {
#pragma unroll
                    for (int j = 0; j < kOutputs; ++j) sums[i][j] = fmaf(input[k], weights[j][k], sums[i][j]);
                }
            }
        }
#pragma unroll
        for (int i = 0; i < kBags; ++i) {
            const int bag = first_bag + i * bag_step;
#pragma unroll
            for (int j = 0; j < kOutputs; ++j) {
                if (bag < bags) row_of(outputs, bag)[first_output + j * output_step] = activation(sums[i][j]);
            }
        }
    }
    __syncthreads();
}

// Fills a round's inputs: pooled(i, column) for the i-th of its `bags`, then its `candidates`, then zeros.
template <class Pooled>
__device__ void gather_inputs(const Network& net, const uint8_t* candidates, int bags, Pooled pooled) {
    const Posterior& posterior = net.posterior;
    const int tail = posterior.hidden_layer.inputs - posterior.pooled_width;
#pragma unroll 1
    for (int at = threadIdx.x; at < bags * tail; at += kTileThreads) {
        const int i = at / tail, c = at % tail;
        row_of(posterior.inputs, i)[posterior.pooled_width + c] = c < net.classes && candidates[i * net.classes + c];
    }
    for_each_in_teams(kWarp, bags, [&](const Team& warp, int i) {
        warp.for_each(posterior.pooled_width,
                      [&](int column) { row_of(posterior.inputs, i)[column] = pooled(i, column); });
    });
    __syncthreads();
}

// Follows classify_bags(), for the same bags. hidden(i, column) gives the i-th one's pooled hidden values.
template <class Hidden>
__device__ void write_posteriors(const Network& net, const Job& job, int64_t first_bag, int bags, Hidden hidden) {
    const Posterior& posterior = net.posterior;
    const int classes = net.classes;
#pragma unroll 1
    for (int first = 0; first < bags; first += posterior.round_bags) {
        const int count = lesser(posterior.round_bags, bags - first);
        const int64_t first_entry = (first_bag + first) * classes;
        __syncthreads();  // The rows lie over what classify_bags(), or the last round, was reading.
        gather_inputs(net, job.batch.candidates + first_entry, count, [&](int i, int column) {
            return net.heads == 1 ? hidden(first + i, column) : logits_of_bag(net, first + i)[column];
        });
        run_dense(posterior.hidden_layer, posterior.inputs, posterior.hidden, count,
                  [](float sum) { return max_or_nan(sum, 0); });
        run_dense(posterior.output_layer, posterior.hidden, posterior.shifts, count, [](float sum) { return sum; });

        // The same teams as for the probabilities, so that a full candidate set gives the same bits.
        for_each_in_teams(kSoftmaxLanes, count, [&](const Team& team, int i) {
            const float* candidates = row_of(posterior.inputs, i) + posterior.pooled_width;
            const float* logits = logits_of_bag(net, first + i);
            float* shifted = row_of(posterior.shifts, i);
            const float candidate_count = team.sum(classes, [&](int c) { return candidates[c]; });
            if (candidate_count == 0) job.findings->bad_input = 1;
            team.for_each(classes, [&](int c) {
                const float shift = candidate_count < classes ? shifted[c] : 0;
                shifted[c] = candidates[c] != 0 ? checked_logit(job, logits[c] + shift) : -INFINITY;
            });
            write_softmax(team, shifted, classes, job.batch.posterior + first_entry + i * classes);
        });
    }
}

}  // namespace mipl::cuda
