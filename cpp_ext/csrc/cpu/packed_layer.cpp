#include "cpu/packed_layer.h"

#include <algorithm>

#include "cpu/partition.h"

namespace mipl::cpu {
namespace {

LayerMethod choose_method(const Kernels& kernels, const Linear& linear, Input input) {
    if (linear.outputs == 1) return kernels.dot;
    // A narrow panel leaves the sparse kernel waiting on its own sums.
    const bool fills_panel = 4 * linear.outputs >= 3 * kernels.sparse.panel_width;
    return input == Input::after_relu && fills_panel ? kernels.sparse : kernels.dense;
}

}  // namespace

PackedLayer::PackedLayer(const Kernels& kernels, const Linear& linear, Input input, Activation activation) {
    const auto [run, panel_width] = choose_method(kernels, linear, input);
    const int64_t lanes = std::min(kernels.lanes, panel_width), padded = divide_up(linear.outputs, lanes) * lanes;
    const int64_t inputs = linear.inputs;
    float* weight = storage_.reserve(padded * (inputs + 1));
    float* bias = weight + padded * inputs;
    std::fill(weight, bias + padded, 0.0f);

    std::ranges::copy(linear.bias, bias);
    for (int64_t output = 0; output < linear.outputs; ++output) {
        const int64_t column = output - output % panel_width, width = std::min<int64_t>(panel_width, padded - column);
        for (int64_t i = 0; i < inputs; ++i) {
            weight[column * inputs + i * width + (output - column)] = linear.weight[output * inputs + i];
        }
    }
    layer_ = {weight, bias, inputs, linear.outputs, activation == Activation::relu};
    run_ = run;
}

}  // namespace mipl::cpu
