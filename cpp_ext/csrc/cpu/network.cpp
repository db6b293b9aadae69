#include "cpu/network.h"

#include <algorithm>
#include <limits>

#include "core/checks.h"
#include "core/errors.h"

namespace mipl::cpu {

Network::Network(const Kernels& kernels, const Weights& weights, bool standardize)
    : kernels_(kernels),
      sizes_(weights.sizes()),
      limits_(weights.limits),
      mean_(weights.mean),
      scale_(weights.scale),
      gate_(kernels, stack(weights.attention_tanh, weights.attention_sigmoid), Input::after_relu, Activation::none),
      score_(kernels, weights.attention_score, Input::any, Activation::none),
      classifier_(kernels, weights.classifier, Input::any, Activation::none),
      posterior_hidden_(kernels, weights.posterior_hidden, Input::any, Activation::relu),
      posterior_output_(kernels, weights.posterior_output, Input::after_relu, Activation::none),
      temperature_(weights.temperature),
      standardize_(standardize),
      multiply_adds_(gate_.inputs() * gate_.outputs()) {
    for (const Linear& layer : weights.encoder) {
        encoder_.emplace_back(kernels, layer, encoder_.empty() ? Input::any : Input::after_relu, Activation::relu);
        multiply_adds_ += layer.inputs * layer.outputs;
    }
}

Tile Network::place_tile(Buffer& memory) const {
    const auto [features, classes, heads] = sizes_;
    const int64_t pooled = class_wise() ? classes : hidden();
    int64_t codes = gate_.scratch_width();
    for (const PackedLayer& layer : encoder_) codes = std::max(codes, layer.scratch_width());
    Tile tile;
    const std::pair<float**, int64_t> widths[] = {
        {&tile.scaled, features},
        {&tile.codes, codes},
        {&tile.inner, encoder_.size() == 2 ? hidden() : 0},
        {&tile.hidden, hidden()},
        {&tile.gate_inputs, gate_.outputs()},
        {&tile.gates, score_.inputs()},
        {&tile.scores, heads},
        {&tile.weights, heads},
        {&tile.instance_logits, classes},
        {&tile.pooled, pooled},
        {&tile.logits, classes},
        {&tile.scratch, pooled},
        {&tile.joined, posterior_hidden_.inputs()},
        {&tile.posterior_hidden, posterior_hidden_.outputs()},
        {&tile.posterior_logits, classes},
    };
    // Whole cache lines, so that arrays stay aligned, and so that their rows do not all compete for the same sets.
    constexpr int64_t kGap = 5 * kCacheLine / sizeof(float);
    int64_t floats = 0;
    for (const auto& [array, width] : widths) floats += kTileRows * width + kGap;
    float* next = memory.reserve(floats);
    for (const auto& [array, width] : widths) {
        *array = next;
        next += kTileRows * width + kGap;
    }
    return tile;
}

const float* Network::encode(const float* instances, int64_t rows, float* hidden, const Tile& tile) const {
    const Scaling scaling{limits_.low.data(), limits_.high.data(), mean_.data(), scale_.data()};
    float* first = encoder_.size() == 2 ? tile.inner : hidden;
    require(encoder_.front().scale_and_run(scaling, instances, rows, tile.scaled, first, tile.codes),
            "instances are outside the limits");
    return encoder_.size() == 2 ? encoder_.back()(first, rows, hidden, tile.codes) : hidden;
}

void Network::score(const float* hidden, int64_t rows, float* scores, const Tile& tile) const {
    kernels_.gate(gate_(hidden, rows, tile.gate_inputs, tile.codes), rows, score_.inputs(), tile.gates);
    score_(tile.gates, rows, scores);
}

PoolForward Network::pooling(const float* values, int64_t size, const float* scores, const int64_t* offsets,
                             int64_t bags, float* pooled, float* weights) const {
    const PoolInputs inputs{values, scores, {offsets, true}, offsets[bags], bags, sizes_.heads, size / sizes_.heads,
                            ElementType::float32, standardize_, temperature_};
    return {inputs, pooled, weights};
}

void Network::write_results(const Batch& batch, int64_t first, int64_t bags, const float* logits, const float* pooled,
                            const Tile& tile) const {
    const int64_t classes = sizes_.classes;
    kernels_.softmax_rows(logits, bags, classes, batch.probabilities + first * classes);
    for (int64_t bag = first; bag < first + bags; ++bag) {
        const float* row = batch.probabilities + bag * classes;
        batch.labels[bag] = std::max_element(row, row + classes) - row;
    }
    mark_overflows(logits, bags, batch.labels + first);
    if (batch.posterior) write_posterior(batch, first, bags, logits, pooled, tile);
}

void Network::write_posterior(const Batch& batch, int64_t first, int64_t bags, const float* logits,
                              const float* pooled, const Tile& tile) const {
    const int64_t classes = sizes_.classes, width = posterior_hidden_.inputs(), size = width - classes;
    const uint8_t* candidates = batch.candidates + first * classes;

    for (int64_t bag = 0; bag < bags; ++bag) {
        float* flags = std::copy_n(pooled + bag * size, size, tile.joined + bag * width);
        for (int64_t c = 0; c < classes; ++c) flags[c] = candidates[bag * classes + c] != 0;
    }
    const float* inner = posterior_hidden_(tile.joined, bags, tile.posterior_hidden);
    float* shifted = posterior_output_(inner, bags, tile.posterior_logits);
    for (int64_t at = 0; at < bags * classes; at += classes) {
        const bool knows_nothing = std::count(candidates + at, candidates + at + classes, 0) == 0;
        for (int64_t i = at; i < at + classes; ++i) shifted[i] = knows_nothing ? logits[i] : logits[i] + shifted[i];
    }
    mark_overflows(shifted, bags, batch.labels + first);
    for (int64_t i = 0; i < bags * classes; ++i) {
        shifted[i] = candidates[i] ? shifted[i] : -std::numeric_limits<float>::infinity();
    }
    kernels_.softmax_rows(shifted, bags, classes, batch.posterior + first * classes);
}

void Network::mark_overflows(const float* logits, int64_t bags, int64_t* labels) const {
    const int64_t classes = sizes_.classes;
    if (all_finite(logits, bags * classes)) return;
    for (int64_t bag = 0; bag < bags; ++bag) {
        if (!all_finite(logits + bag * classes, classes)) labels[bag] = kOverflowed;
    }
}

}  // namespace mipl::cpu
