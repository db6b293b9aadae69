// A linear layer, repacked for the kernel that suits its shape.
#pragma once

#include "core/weights.h"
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

    // x [rows, inputs] to y [rows, outputs], which it returns.
    float* operator()(const float* x, int64_t rows, float* y) const {
        run_(layer_, x, rows, y);
        return y;
    }
    float* operator()(const float* x, int64_t rows, Buffer& y) const {
        return (*this)(x, rows, y.reserve(rows * outputs()));
    }

private:
    Buffer storage_;
    Layer layer_;
    LayerKernel run_;
};

}  // namespace mipl::cpu
