#include "cpu/model.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <stdexcept>

#include "core/thread_pool.h"
#include "cpu/partition.h"
#include "cpu/pooling.h"

namespace mipl::cpu {
namespace {

// Bags of at most this many rows are short: several share a tile, and are finished while it is in the cache.
constexpr int64_t kTileRows = 96;
// Costs are in multiply-adds, of which a core does tens of thousands in a microsecond.
constexpr int64_t kBriefCost = 2'000'000;
constexpr int64_t kRowOverhead = 2'000;  // the gate, the softmax and the pooling

Linear stack(Linear top, const Linear& bottom) {
    top.outputs += bottom.outputs;
    top.weight.insert(top.weight.end(), bottom.weight.begin(), bottom.weight.end());
    top.bias.insert(top.bias.end(), bottom.bias.begin(), bottom.bias.end());
    return top;
}

// Longer bags would unbalance the threads. But bags that are split run one after another, so splitting those
// with fewer tiles than threads pays only while they are fewer than their tiles.
int64_t longest_for_one_thread(int64_t batch_rows, int threads) {
    const auto as_many_tiles_as_bags = static_cast<int64_t>(std::sqrt(batch_rows * kTileRows));
    return std::max(batch_rows / (4 * threads), std::min(threads * kTileRows, as_many_tiles_as_bags));
}

void require_finite(const float* values, int64_t count) {
    int faults = 0;
    for (int64_t i = 0; i < count; ++i) faults |= !std::isfinite(values[i]);
    if (faults) throw std::invalid_argument(kResultNotFinite);
}

}  // namespace

// Each thread has one, which every model shares.
struct Model::Workspace {
    Buffer scaled, inner, hidden, gate_inputs, gates, scores, weights, instance_logits;  // for a tile's rows
    Buffer pooled, logits, scratch, joined, posterior_hidden, posterior_logits;          // for its bags
    Buffer long_hidden, long_sums;
};

Model::Workspace& Model::workspace() {
    thread_local Workspace workspace;
    return workspace;
}

Model::Model(const Kernels& kernels, const Weights& weights, bool standardize, int64_t max_instances, int threads)
    : kernels_(kernels),
      sizes_{weights.features(), weights.classes(), weights.heads()},
      mean_(weights.mean),
      scale_(weights.scale),
      gate_(kernels, stack(weights.attention_tanh, weights.attention_sigmoid), Input::after_relu, Activation::none),
      score_(kernels, weights.attention_score, Input::any, Activation::none),
      classifier_(kernels, weights.classifier, Input::any, Activation::none),
      posterior_hidden_(kernels, weights.posterior_hidden, Input::any, Activation::relu),
      posterior_output_(kernels, weights.posterior_output, Input::after_relu, Activation::none),
      temperature_(weights.temperature),
      standardize_(standardize),
      max_instances_(max_instances),
      threads_(threads == 0 ? available_threads() : threads),
      row_cost_(kRowOverhead + gate_.inputs() * gate_.outputs()) {
    if (max_instances < 1) throw std::invalid_argument("max_instances must be positive");
    if (threads < 0) throw std::invalid_argument("threads must not be negative");
    for (const Linear& layer : weights.encoder) {
        encoder_.emplace_back(kernels, layer, encoder_.empty() ? Input::any : Input::after_relu, Activation::relu);
        row_cost_ += layer.inputs * layer.outputs;
    }
}

bool Model::is_brief(const Batch& batch) const { return batch.rows * row_cost_ < kBriefCost; }

void Model::predict(const Batch& batch) const {
    const Offsets offsets = batch.offsets;
    const int threads = is_brief(batch) ? 1 : threads_;
    // A bag that is too long for one thread, or for one thread's share of the budget, gets them all.
    const int64_t budget_share = max_instances_ / threads;
    const int64_t shared_rows =
        std::max(kTileRows, std::min(longest_for_one_thread(batch.rows, threads), budget_share));

    const int64_t rows_per_task = std::clamp(batch.rows / (8 * threads), kTileRows / 2, 8 * kTileRows);
    const Partition partition{offsets, batch.bags, rows_per_task};
    parallel_for(partition.tasks(), threads, [&](int64_t task) {
        partition.visit(
            task, kTileRows, [&](int64_t first, int64_t last) { predict_short_bags(batch, first, last); },
            [&](int64_t bag) {
                if (offsets[bag + 1] - offsets[bag] <= shared_rows) predict_long_bag(batch, bag, 1, budget_share);
            });
    });
    for (int64_t bag = 0; bag < batch.bags; ++bag) {
        if (offsets[bag + 1] - offsets[bag] > shared_rows) predict_long_bag(batch, bag, threads, max_instances_);
    }
}

void Model::predict_short_bags(const Batch& batch, int64_t first, int64_t last) const {
    Workspace& work = workspace();
    const auto [features, classes, heads] = sizes_;
    while (first < last) {
        const int64_t begin = batch.offsets[first];
        int64_t offsets[kTileRows + 1] = {}, bags = 0;
        for (; first + bags < last && batch.offsets[first + bags + 1] - begin <= kTileRows; ++bags) {
            offsets[bags + 1] = batch.offsets[first + bags + 1] - begin;
        }
        const int64_t rows = offsets[bags];

        const float* h = encode(batch.instances + begin * features, rows, work.hidden.reserve(rows * hidden()));
        float* scores = work.scores.reserve(rows * heads);
        score(h, rows, scores);

        // The weights sum to one, so the classifier's bias may come before the pooling or after it.
        const float* values = class_wise() ? classifier_(h, rows, work.instance_logits) : h;
        const int64_t size = class_wise() ? classes : hidden();
        float* pooled = work.pooled.reserve(bags * size);
        float* weights = batch.attention ? batch.attention + begin * heads : work.weights.reserve(rows * heads);
        kernels_.pool_bags(pooling(values, size, scores, offsets, bags, pooled, weights), 0, bags,
                           work.scratch.reserve(size));
        const float* logits = class_wise() ? pooled : classifier_(pooled, bags, work.logits);

        write_probabilities(batch, first, bags, logits);
        if (batch.posterior) write_posterior(batch, first, bags, logits, pooled);
        first += bags;
    }
}

// No weight is known until every score is. So a first pass keeps each instance's scores and logits, which are
// few; only a shared head's posterior needs the activations again, and recomputes them if they exceed the budget.
void Model::predict_long_bag(const Batch& batch, int64_t bag, int threads, int64_t budget) const {
    Workspace& work = workspace();
    const int64_t classes = sizes_.classes, heads = sizes_.heads;
    const int64_t begin = batch.offsets[bag], rows = batch.offsets[bag + 1] - begin, tiles = divide_up(rows, kTileRows);
    const bool pools_hidden = batch.posterior && !class_wise();
    float* kept = pools_hidden && rows <= budget ? work.long_hidden.reserve(rows * hidden()) : nullptr;
    const auto for_each_tile = [&](const auto& body) {
        parallel_for(tiles, threads, [&](int64_t tile) {
            body(tile, tile * kTileRows, std::min(kTileRows, rows - tile * kTileRows));
        });
    };
    const auto encode_tile = [&](int64_t row, int64_t count) {
        float* h = kept ? kept + row * hidden() : workspace().hidden.reserve(count * hidden());
        return encode(batch.instances + (begin + row) * sizes_.features, count, h);
    };

    float* scores = work.scores.reserve(rows * heads);
    float* instance_logits = work.instance_logits.reserve(rows * classes);
    for_each_tile([&](int64_t, int64_t row, int64_t count) {
        const float* h = encode_tile(row, count);
        score(h, count, scores + row * heads);
        classifier_(h, count, instance_logits + row * classes);
    });

    const int64_t offsets[] = {0, rows};
    float* logits = work.logits.reserve(classes);
    float* weights = batch.attention ? batch.attention + begin * heads : work.weights.reserve(rows * heads);
    pool_forward(kernels_, pooling(instance_logits, classes, scores, offsets, 1, logits, weights), threads);
    write_probabilities(batch, bag, 1, logits);

    float* pooled = logits;
    if (pools_hidden) {
        pooled = work.long_sums.reserve(tiles * hidden());
        for_each_tile([&](int64_t tile, int64_t row, int64_t count) {
            const float* h = kept ? kept + row * hidden() : encode_tile(row, count);
            const int64_t tile_offsets[] = {0, count};
            kernels_.sum_rows(pooling(h, hidden(), nullptr, tile_offsets, 1, nullptr, weights + row), 0, count,
                              pooled + tile * hidden());
        });
        add_partial_sums(pooled, tiles, hidden());
    }
    if (batch.posterior) write_posterior(batch, bag, 1, logits, pooled);
}

const float* Model::encode(const float* instances, int64_t rows, float* hidden) const {
    Workspace& work = workspace();
    float* x = work.scaled.reserve(rows * sizes_.features);
    if (!kernels_.scale_rows(instances, rows, sizes_.features, mean_.data(), scale_.data(), x)) {
        throw std::invalid_argument(kInstancesNotFinite);
    }
    if (encoder_.size() == 2) x = encoder_.front()(x, rows, work.inner);
    return encoder_.back()(x, rows, hidden);
}

void Model::score(const float* hidden, int64_t rows, float* scores) const {
    Workspace& work = workspace();
    float* gates = work.gates.reserve(rows * score_.inputs());
    kernels_.gate(gate_(hidden, rows, work.gate_inputs), rows, score_.inputs(), gates);
    score_(gates, rows, scores);
}

// `size` counts one row's values over all its heads.
PoolForward Model::pooling(const float* values, int64_t size, const float* scores, const int64_t* offsets, int64_t bags,
                           float* pooled, float* weights) const {
    const PoolInputs inputs{values, scores, {offsets, true}, offsets[bags], bags, sizes_.heads, size / sizes_.heads,
                            ElementType::float32, standardize_, temperature_};
    return {inputs, pooled, weights};
}

void Model::write_probabilities(const Batch& batch, int64_t first, int64_t bags, const float* logits) const {
    const int64_t classes = sizes_.classes;
    require_finite(logits, bags * classes);
    kernels_.softmax_rows(logits, bags, classes, batch.probabilities + first * classes);
    for (int64_t bag = first; bag < first + bags; ++bag) {
        const float* row = batch.probabilities + bag * classes;
        batch.labels[bag] = std::max_element(row, row + classes) - row;
    }
}

void Model::write_posterior(const Batch& batch, int64_t first, int64_t bags, const float* logits,
                            const float* pooled) const {
    Workspace& work = workspace();
    const int64_t classes = sizes_.classes, width = posterior_hidden_.inputs(), size = width - classes;
    const uint8_t* candidates = batch.candidates + first * classes;

    float* joined = work.joined.reserve(bags * width);
    for (int64_t bag = 0; bag < bags; ++bag) {
        float* flags = std::copy_n(pooled + bag * size, size, joined + bag * width);
        for (int64_t c = 0; c < classes; ++c) flags[c] = candidates[bag * classes + c] != 0;
    }
    const float* inner = posterior_hidden_(joined, bags, work.posterior_hidden);
    float* shifted = posterior_output_(inner, bags, work.posterior_logits);
    for (int64_t at = 0; at < bags * classes; at += classes) {
        const bool knows_nothing = std::count(candidates + at, candidates + at + classes, 0) == 0;
        for (int64_t i = at; i < at + classes; ++i) shifted[i] = knows_nothing ? logits[i] : logits[i] + shifted[i];
    }
    require_finite(shifted, bags * classes);
    for (int64_t i = 0; i < bags * classes; ++i) {
        shifted[i] = candidates[i] ? shifted[i] : -std::numeric_limits<float>::infinity();
    }
    kernels_.softmax_rows(shifted, bags, classes, batch.posterior + first * classes);
}

}  // namespace mipl::cpu
