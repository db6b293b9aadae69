// A linear layer, repacked for the kernel that suits its shape.
#pragma once

#include "core/linear.h"
#include "cpu/buffer.h"
#include "cpu/kernels.h"

namespace mipl::cpu {

enum class Input { any, after_relu };
enum class Activation { none, relu };

class PackedLayer {
public:
    PackedLayer(const Kernels& kernels, const Linear& linear, Input input, Activation activation);

    int64_t inputs() const { return layer_.inputs; }
    int64_t outputs() const { return layer_.outputs; }

    // The floats of scratch that a call needs for each row. Only a quantised layer needs any.
    int64_t scratch_width() const;

    // x [rows, inputs] to y [rows, outputs], which it returns.
    float* operator()(const float* x, int64_t rows, float* y, float* scratch = nullptr) const {
        if (run_quantised_) {
            run_in_int8(nullptr, x, rows, nullptr, y, scratch);
        } else {
            run_(layer_, x, rows, y);
        }
        return y;
    }
    float* operator()(const float* x, int64_t rows, Buffer& y) const {
        return (*this)(x, rows, y.reserve(rows * outputs()));
    }
    // The same after Kernels::scale_rows, whose answer it returns. `scaled` is room for x.
    bool scale_and_run(const Scaling& scaling, const float* x, int64_t rows, float* scaled, float* y,
                       float* scratch) const;

private:
    void pack_plain(const Linear& linear, LayerMethod method, int lanes);
    void pack_quantised(const Linear& linear, QuantisedMethod method);
    bool run_in_int8(const Scaling*, const float* x, int64_t rows, float* scaled, float* y, float* scratch) const;

    const Kernels& kernels_;
    Buffer floats_;
    BufferOf<int8_t> levels_;
    Layer layer_;  // only its sizes and activation, if the layer is quantised
    LayerKernel run_ = nullptr;
    QuantisedLayer quantised_{};
    QuantisedKernel run_quantised_ = nullptr;
};

}  // namespace mipl::cpu
