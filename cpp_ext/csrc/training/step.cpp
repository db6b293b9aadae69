#include "training/step.h"

#include <algorithm>
#include <cmath>

#include "core/thread_pool.h"
#include "cpu/instruction_set.h"
#include "cpu/partition.h"
#include "cpu/pooling.h"

namespace mipl::training {

namespace portable { extern const Kernels kernels; }
namespace avx2 { extern const Kernels kernels; }
namespace avx512 { extern const Kernels kernels; }
namespace neon { extern const Kernels kernels; }

const Kernels& active_kernels() {
#if defined(MIPL_X86)
    const int lanes = cpu::active_kernels().lanes;
    return lanes == 16 ? avx512::kernels : lanes == 8 ? avx2::kernels : portable::kernels;
#elif defined(MIPL_ARM)
    return neon::kernels;
#else
    return portable::kernels;
#endif
}

namespace {

constexpr int64_t kTileRows = 96;  // a tile goes through all the layers while it is in the L2 cache
constexpr int64_t kBlockInputs = 64;
constexpr float kMinVariance = 1e-6f;
constexpr double kFirstBeta = 0.9, kSecondBeta = 0.999, kAdamEpsilon = 1e-8;

}  // namespace

Step::Step(const Parameters& parameters, const Settings& settings)
    : parameters_(parameters),
      settings_(settings),
      tanh_(parameters, "attention.tanh"),
      sigmoid_(parameters, "attention.sigmoid"),
      score_(parameters, "attention.score"),
      variance_(parameters, "variance"),
      classifier_(parameters, "classifier"),
      output_(parameters, settings),
      loss_(parameters, settings) {
    encoder_.emplace_back(parameters, "encoder.layers.0");
    if (parameters.contains("encoder.layers.1.weight")) encoder_.emplace_back(parameters, "encoder.layers.1");
    for (Layer& layer : encoder_) layer.precedes_relu = true, layer.follows_relu = &layer != &encoder_[0];
    for (Layer* layer : {&tanh_, &sigmoid_, &variance_}) layer->follows_relu = true;
    const auto divide = [&](Layer* layer) {
        for (int64_t first = 0; first < layer->inputs(); first += kBlockInputs) {
            blocks_.push_back({layer, {first, std::min(first + kBlockInputs, layer->inputs())}});
        }
    };
    for (Layer& layer : encoder_) divide(&layer);
    for (Layer* layer : {&variance_, &tanh_, &sigmoid_, &score_, &classifier_}) divide(layer);
    for (Layer* layer : loss_.layers()) divide(layer);
}

double Step::find_gradients(const Schedule& schedule, const Batch& batch, int threads) {
    const int64_t tile = threads > 1 ? kTileRows / 2 : kTileRows, tiles = cpu::divide_up(batch.rows, tile);
    threads = static_cast<int>(std::min<int64_t>(threads, tiles));
    const auto rows_of = [&](int64_t task) { return Range{task * tile, std::min((task + 1) * tile, batch.rows)}; };
    const auto for_each_block = [&](void (Layer::*method)(Range)) {
        parallel_for(std::ssize(blocks_), threads, [&](int64_t i) { (blocks_[i].layer->*method)(blocks_[i].inputs); });
    };
    connect(batch);
    for_each_block(&Layer::transpose_weights);
    parallel_for(tiles, threads, [&](int64_t task) { encode(schedule, batch, rows_of(task)); });
    const double loss = pool_and_classify(schedule, batch, threads);
    parallel_for(tiles, threads, [&](int64_t task) { encode_backward(rows_of(task)); });
    for_each_block(&Layer::find_gradients);
    return loss;
}

void Step::connect(const Batch& batch) {
    scaled_.resize(batch.rows, encoder_[0].inputs());
    for (Matrix* matrix : {&gated_, &gate_gradient_}) matrix->resize(batch.rows, score_.inputs());
    for (Matrix* matrix : {&attention_, &score_gradient_}) matrix->resize(batch.rows, score_.outputs());
    variances_.resize(batch.rows, variance_.outputs());
    for (Matrix* matrix : {&latent_, &latent_gradient_, &spread_, &spread_gradient_}) {
        matrix->resize(batch.bags, variance_.outputs());
    }
    const Matrix* hidden = &scaled_;
    for (Layer& layer : encoder_) {
        layer.connect(*hidden);
        hidden = &layer.output;
    }
    for (Layer* layer : {&tanh_, &sigmoid_, &variance_}) layer->connect(*hidden);
    score_.connect(gated_);
    classifier_.connect(settings_.class_heads ? *hidden : latent_);
}

void Step::encode(const Schedule& schedule, const Batch& batch, Range rows) {
    const int64_t first = rows.begin, width = scaled_.columns();
    const float jitter = settings_.noise_deviation * std::sqrt(12.0f) / 256;
    int64_t bag = std::upper_bound(batch.offsets, batch.offsets + batch.bags, first) - batch.offsets - 1;
    for (int64_t row = first; row < rows.end; ++row) {
        bag += row == batch.offsets[bag + 1];
        const float* next = batch.instances + batch.positions[std::min(row + 2, batch.rows - 1)] * width;
        for (int64_t at = 0; at < width; at += cpu::kCacheLine / sizeof(float)) __builtin_prefetch(next + at, 0, 2);
        kernels_.scale(width, batch.instances + batch.positions[row] * width,
                       batch.shifts ? batch.shifts + bag * width : nullptr, settings_.feature_mean, settings_.feature_scale,
                       batch.jitter ? batch.jitter + row * width : nullptr, jitter, scaled_[row]);
    }
    const auto threshold = static_cast<int16_t>(std::min(std::lrint(settings_.dropout * 65536) - 32768, 32767L));
    for (size_t i = 0; i < encoder_.size(); ++i) {
        Layer& layer = encoder_[i];
        const int16_t* draws = batch.drops[i] ? batch.drops[i] + first * layer.outputs() : nullptr;
        layer.forward(rows);
        kernels_.activate(rows.size() * layer.outputs(), layer.output[first], draws, threshold,
                          1 / (1 - settings_.dropout));
    }
    for (Layer* layer : {&tanh_, &sigmoid_, &variance_}) layer->forward(rows);
    if (settings_.class_heads) classifier_.forward(rows);
    kernels_.softplus(rows.size() * variances_.columns(), variance_.output[first], variances_[first]);
    kernels_.gate(rows.size() * gated_.columns(), tanh_.output[first], sigmoid_.output[first], gated_[first]);
    score_.forward(rows);
    if (!batch.log_weights) return;
    for (int64_t row = first; row < rows.end; ++row) {
        const float lift = batch.log_weights[row] * schedule.weighting * schedule.temperature;
        for (int64_t head = 0; head < score_.outputs(); ++head) score_.output[row][head] += lift;
    }
}

// Forward from the scores to the loss, and back. The means and the variances are pooled apart, by the same weights.
double Step::pool_and_classify(const Schedule& schedule, const Batch& batch, int threads) {
    const cpu::Kernels& pooling = cpu::active_kernels();
    const auto inputs = [&](const Matrix& values) {
        return PoolInputs{values[0], score_.output[0], {batch.offsets, true}, batch.rows, batch.bags, score_.outputs(),
                          values.columns() / score_.outputs(), ElementType::float32, settings_.standardize,
                          schedule.temperature};
    };
    const bool shared = !settings_.class_heads;
    Layer& means = shared ? encoder_.back() : classifier_;
    cpu::pool_forward(pooling, {inputs(means.output), latent_[0], attention_[0]}, threads);
    cpu::pool_forward(pooling, {inputs(variances_), spread_[0], attention_[0]}, threads);
    for (int64_t i = 0; i < latent_.size(); ++i) {
        const float variance = spread_[0][i], deviation = std::sqrt(std::max(variance, kMinVariance));
        latent_[0][i] += deviation * batch.normal[i];
        spread_gradient_[0][i] = variance < kMinVariance ? 0 : batch.normal[i] / (2 * deviation);
    }

    if (shared) classifier_.forward(latent_.all());
    const Matrix& raw = shared ? classifier_.output : latent_;
    Matrix& gradient = shared ? classifier_.gradient : latent_gradient_;
    output_.forward(schedule, raw, batch.logits);
    const double loss = loss_.run(schedule, batch, shared ? latent_[0] : batch.logits, gradient);
    output_.backward(schedule, raw, gradient);
    if (shared) classifier_.backward(latent_.all(), latent_gradient_);

    for (int64_t i = 0; i < latent_.size(); ++i) spread_gradient_[0][i] *= latent_gradient_[0][i];
    cpu::pool_backward(pooling, {inputs(means.output), attention_[0], latent_gradient_[0], nullptr, means.gradient[0],
                                 score_.gradient[0]}, threads);
    cpu::pool_backward(pooling, {inputs(variances_), attention_[0], spread_gradient_[0], nullptr, variance_.gradient[0],
                                 score_gradient_[0]}, threads);
    return loss;
}

void Step::encode_backward(Range rows) {
    const int64_t first = rows.begin;
    const auto combine = [&](Matrix& into, const Matrix& other, auto operation) {
        std::transform(into[first], into[rows.end], other[first], into[first], operation);
    };
    combine(variance_.gradient, variance_.output, std::multiplies{});
    combine(score_.gradient, score_gradient_, std::plus{});
    score_.backward(rows, gate_gradient_);
    kernels_.gate_backward(rows.size() * gated_.columns(), tanh_.output[first], sigmoid_.output[first],
                           gate_gradient_[first], tanh_.gradient[first], sigmoid_.gradient[first]);

    Matrix& of_embeddings = encoder_.back().gradient;  // under a shared head, pooling has set it
    if (settings_.class_heads) classifier_.backward(rows, of_embeddings);
    for (const Layer* layer : {&tanh_, &sigmoid_, &variance_}) layer->backward(rows, of_embeddings, true);
    for (size_t i = encoder_.size(); i-- > 0;) {
        Layer& layer = encoder_[i];
        kernels_.activate_backward(rows.size() * layer.outputs(), layer.output[first], 1 / (1 - settings_.dropout),
                                   layer.gradient[first]);
        if (i > 0) layer.backward(rows, encoder_[i - 1].gradient);
    }
}

void Step::update(int64_t number, double learning_rate, double weight_decay) {
    Update update{float(1 - kFirstBeta), float(1 - kSecondBeta), 1,
                  float(learning_rate / (1 - std::pow(kFirstBeta, number))),
                  float(1 / std::sqrt(1 - std::pow(kSecondBeta, number))), float(kAdamEpsilon)};
    for (const auto& [name, p] : parameters_) {
        update.kept = p.decays ? float(1 - learning_rate * weight_decay) : 1;
        kernels_.adamw(p.size(), update, p.gradient, p.first_moment, p.second_moment, p.value);
    }
}

}  // namespace mipl::training
