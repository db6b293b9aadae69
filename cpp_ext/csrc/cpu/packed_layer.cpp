#include "cpu/packed_layer.h"

#include <algorithm>

#include "cpu/partition.h"

namespace mipl::cpu {
namespace {

int64_t round_up(int64_t size, int64_t multiple) { return divide_up(size, multiple) * multiple; }

LayerMethod choose_method(const Kernels& kernels, const Linear& linear, Input input) {
    if (linear.outputs == 1) return kernels.dot;
    // A narrow panel leaves the sparse kernel waiting on its own sums.
    const bool fills_panel = 4 * linear.outputs >= 3 * kernels.sparse.panel_width;
    return input == Input::after_relu && fills_panel ? kernels.sparse : kernels.dense;
}

}  // namespace

PackedLayer::PackedLayer(const Kernels& kernels, const Linear& linear, Input input, Activation activation)
    : kernels_(kernels), layer_{nullptr, nullptr, linear.inputs, linear.outputs, activation == Activation::relu} {
    if (linear.quantised) {
        pack_quantised(linear, *kernels.quantised);
    } else {
        pack_plain(linear, choose_method(kernels, linear, input), kernels.lanes);
    }
}

void PackedLayer::pack_plain(const Linear& linear, LayerMethod method, int lanes) {
    const int64_t panel_width = method.panel_width, inputs = linear.inputs;
    const int64_t padded = round_up(linear.outputs, std::min(lanes, method.panel_width));
    float* weight = floats_.reserve(padded * (inputs + 1));
    float* bias = weight + padded * inputs;
    std::fill(weight, bias + padded, 0.0f);

    std::ranges::copy(linear.bias, bias);
    for (int64_t output = 0; output < linear.outputs; ++output) {
        const int64_t column = output - output % panel_width, width = std::min(panel_width, padded - column);
        for (int64_t i = 0; i < inputs; ++i) {
            weight[column * inputs + i * width + (output - column)] = linear.weight[output * inputs + i];
        }
    }
    layer_.weight = weight;
    layer_.bias = bias;
    run_ = method.run;
}

void PackedLayer::pack_quantised(const Linear& linear, QuantisedMethod method) {
    constexpr int kRank = Quantised::kRank;
    const Quantised& given = *linear.quantised;
    const int64_t width = method.panel_width, inputs = linear.inputs;
    const int64_t padded_inputs = round_up(inputs, Quantised::kBlock), padded_outputs = round_up(linear.outputs, width);
    int8_t* levels = levels_.reserve(padded_outputs * padded_inputs);
    float* down = floats_.reserve(kRank * padded_inputs + padded_outputs * kTerms);
    float* terms = down + kRank * padded_inputs;
    std::fill_n(levels, padded_outputs * padded_inputs, 0);
    std::fill(down, terms + padded_outputs * kTerms, 0.0f);

    for (int k = 0; k < kRank; ++k) std::copy_n(given.down.data() + k * inputs, inputs, down + k * padded_inputs);
    for (int64_t output = 0; output < linear.outputs; ++output) {
        const int64_t lane = output % width, column = output - lane;
        int8_t* own_levels = levels + column * padded_inputs + 4 * lane;
        int32_t level_sum = 0;
        for (int64_t i = 0; i < inputs; ++i) {
            const int8_t level = given.levels[output * inputs + i];
            own_levels[i / 4 * 4 * width + i % 4] = level;
            level_sum += level;
        }
        float* own_terms = terms + column * kTerms + lane;
        for (int k = 0; k < kRank; ++k) own_terms[k * width] = given.up[output * kRank + k];
        own_terms[kWeightSum * width] = static_cast<float>(level_sum) * given.steps[output];
        own_terms[kStep * width] = given.steps[output];
        own_terms[kBias * width] = linear.bias[output];
    }
    quantised_ = {levels, terms, down, inputs, padded_inputs, linear.outputs, layer_.relu};
    run_quantised_ = method.run;
}

int64_t PackedLayer::scratch_width() const {
    if (!run_quantised_) return 0;
    return static_cast<int64_t>((quantised_.padded_inputs + sizeof(CodedRow)) / sizeof(float));
}

bool PackedLayer::scale_and_run(const Scaling& scaling, const float* x, int64_t rows, float* scaled, float* y,
                                float* scratch) const {
    if (run_quantised_) return run_in_int8(&scaling, x, rows, scaled, y, scratch);
    const bool within = kernels_.scale_rows(x, rows, inputs(), scaling, scaled);
    run_(layer_, scaled, rows, y);
    return within;
}

bool PackedLayer::run_in_int8(const Scaling* scaling, const float* x, int64_t rows, float* scaled, float* y,
                              float* scratch) const {
    auto* codes = reinterpret_cast<uint8_t*>(scratch);
    auto* coded = reinterpret_cast<CodedRow*>(codes + rows * quantised_.padded_inputs);
    return run_quantised_(quantised_, scaling, x, rows, {scaled, coded, codes}, y);
}

}  // namespace mipl::cpu
