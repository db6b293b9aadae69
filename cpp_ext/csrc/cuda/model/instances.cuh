// A tile's instances, from raw features to hidden values, logits and scores in shared memory.
// The whole block calls each function that is not marked otherwise.
#pragma once

#include "cuda/integers.h"
#include "cuda/model/kernels.h"
#include "cuda/model/product.cuh"
#include "cuda/softmax.cuh"

namespace mipl::cuda {

template <class T>
__device__ T* shared(Shared at) {
    return reinterpret_cast<T*>(shared_memory() + at);
}

__device__ inline bool is_finite(float x) { return fabsf(x) < INFINITY; }

// Floats from here on round to infinity as a T.
template <class T>
__device__ constexpr float overflow_threshold() {
    return sizeof(T) == 2 ? 65520.0f : INFINITY;
}

__device__ inline void start_copy(Shared target, const std::byte* source, int bytes) {
#pragma unroll 1
    for (int at = threadIdx.x * 16; at < bytes; at += kTileThreads * 16) {
        copy_async(shared<std::byte>(target + at), source + at);
    }
}

// Scales `rows` instances in fp32 into the first layer's input. The tile's other rows get the mean, so
// that all the arithmetic which follows is defined.
template <class Element>
__device__ void load_instances(const Network& net, const float* instances, int rows, Findings* findings) {
    constexpr int kColumnsAtOnce = 8, kRowsAtOnce = kTileThreads / kColumnsAtOnce, kLoads = kMostTileRows / kRowsAtOnce;
    const Activations& input = net.layers[0].input;
    const int first_row = threadIdx.x / kColumnsAtOnce;
#pragma unroll 1
    for (int column = threadIdx.x % kColumnsAtOnce; column < input.depth; column += kColumnsAtOnce) {
        const float mean = shared<float>(net.mean)[column], scale = shared<float>(net.scale)[column];
        float raw[kLoads];
#pragma unroll
        for (int i = 0; i < kLoads; ++i) {
            const int row = first_row + i * kRowsAtOnce;
            raw[i] = row < rows && column < net.features ? instances[row * net.features + column] : mean;
        }
#pragma unroll
        for (int i = 0; i < kLoads; ++i) {
            const int row = first_row + i * kRowsAtOnce;
            const float scaled = (raw[i] - mean) * scale;
            if (!(fabsf(scaled) < overflow_threshold<Element>())) {
                (is_finite(raw[i]) ? findings->result_not_finite : findings->instances_not_finite) = 1;
            }
            if (row < net.tile_rows)
                shared<Element>(input.at)[row * input.stride + column] = static_cast<Element>(scaled);
        }
    }
    __syncthreads();
}

// tanh(u) * sigmoid(v), within about 2e-7, from two exponentials and one reciprocal.
__device__ inline float gate(float u, float v) {
    const float p = fast_exp2(-2 * kLog2E * fabsf(u)), q = fast_exp2(-kLog2E * v);
    return copysignf((1 - p) * fast_reciprocal((1 + p) * (1 + q)), u);
}

// One warp's part of one panel of a layer's outputs. Only that warp calls the methods.
template <class Product>
class Part : public Product {
    using Product::column, Product::kColumns, Product::kRows, Product::kRun, Product::row, Product::sums;
    using Element = typename Product::Element;

public:
    __device__ static int first_row() { return threadIdx.x / (2 * kWarp) * kWarpRows; }
    __device__ static int half() { return threadIdx.x / kWarp % 2; }

    __device__ Part(const Layer& layer, int panel) : panel_(panel), width_(layer.panels * kPanelColumns) {
        float bias[kColumns];
        load_columns(shared<float>(layer.bias), bias);
#pragma unroll
        for (int i = 0; i < kRows; ++i) {
#pragma unroll
            for (int j = 0; j < kColumns; ++j) sums[i][j] = bias[j];
        }
    }

    __device__ void store_relu(const Activations& output, Findings* findings) {
        float peak = 0;
#pragma unroll
        for (int j = 0; j < kColumns; j += kRun) {
            const int at = first_column() + column(j);
#pragma unroll
            for (int i = 0; i < kRows; ++i) {
#pragma unroll
                for (int c = j; c < j + kRun; ++c) {
                    sums[i][c] = max_or_nan(sums[i][c], 0);
                    peak = fmaxf(peak, sums[i][c]);
                }
                Element* target = shared<Element>(output.at) + (first_row() + row(i)) * output.stride;
                if (at < output.depth) Vector<Element, kRun>::pack(sums[i] + j).store_shared(target + at);
            }
        }
        // The gates would saturate and hide it. An fp32 infinity shows in the logits instead.
        if (sizeof(Element) == 2 && peak >= overflow_threshold<Element>()) findings->result_not_finite = 1;
    }

    // Leaves each gate in the even column of its pair.
    __device__ void apply_gates() {
#pragma unroll
        for (int i = 0; i < kRows; ++i) {
#pragma unroll
            for (int j = 0; j < kColumns; j += 2) sums[i][j] = gate(sums[i][j], sums[i][j + 1]);
        }
    }

    // Adds the product of every kStep-th column to this warp's half of the projection.
    template <int kStep>
    __device__ void project(const Projection& projection, int tile_rows) const {
        float* result = shared<float>(projection.halves) + half() * projection.outputs * (tile_rows + 1) + first_row() +
                        row(Product::column_lane());
#pragma unroll 1
        for (int output = 0; output < projection.outputs; ++output, result += tile_rows + 1) {
            float factors[kColumns], dots[kRows] = {};
            load_columns(shared<float>(projection.matrix) + output * width_, factors);
#pragma unroll
            for (int j = 0; j < kColumns; j += kStep) {
#pragma unroll
                for (int i = 0; i < kRows; ++i) dots[i] = fmaf(sums[i][j], factors[j], dots[i]);
            }
            *result = sum_across_lanes<kRows>(dots) + (panel_ == 0 ? 0 : *result);
        }
    }

private:
    __device__ int first_column() const { return panel_ * kPanelColumns + half() * kWarpColumns; }

    __device__ void load_columns(const float* source, float (&own)[kColumns]) const {
#pragma unroll
        for (int j = 0; j < kColumns; j += kRun)
            Vector<float, kRun>(source + first_column() + column(j)).unpack(own + j);
    }

    // Column lane c gets the total of dots[c]. Each exchange halves the rows that a lane still carries.
    template <int kCount>
    __device__ static float sum_across_lanes(const float* dots) {
        if constexpr (kCount == 1) {
            return dots[0];
        } else {
            constexpr int kKept = kCount / 2;
            const bool keeps_upper = Product::column_lane() & kKept;
            float kept[kKept];
#pragma unroll
            for (int i = 0; i < kKept; ++i) {
                const float lower = dots[i], upper = dots[i + kKept];
                kept[i] = (keeps_upper ? upper : lower) +
                          __shfl_xor_sync(kWholeWarp, keeps_upper ? lower : upper, kKept * Product::kLaneStep);
            }
            return sum_across_lanes<kKept>(kept);
        }
    }

    int panel_, width_;
};

// Runs the first `layers` layers over the loaded tile. Warps whose rows are all past `rows` only help copy.
template <class Product>
__device__ void run_layers(const Network& net, int layers, int rows, Findings* findings) {
    using Element = typename Product::Element;
    constexpr int kPanelRowBytes = kPanelColumns * sizeof(Element);
    const int first_row = Part<Product>::first_row();
#pragma unroll 1
    for (int index = 0; index < layers; ++index) {
        const Layer& layer = net.layers[index];
        const Element* input = shared<Element>(layer.input.at) + first_row * layer.input.stride;
        const int slice_depth = net.slice_depth > 0 ? net.slice_depth : layer.input.depth;
#pragma unroll 1
        for (int panel = 0; panel < layer.panels; ++panel) {
            Part<Product> part(layer, panel);
#pragma unroll 1
            for (int first = 0; first < layer.input.depth; first += slice_depth) {
                const int depth = lesser(slice_depth, layer.input.depth - first);
                Shared slice = layer.matrix + (panel * layer.input.depth + first) * kPanelRowBytes;
                if (net.slice_depth > 0) {
                    __syncthreads();
                    start_copy(net.resident_bytes, net.image + slice, depth * kPanelRowBytes);
                    slice = net.resident_bytes;
                    wait_for_copies();
                    __syncthreads();
                }
                if (first_row < rows) {
                    part.add(input + first, layer.input.stride, shared<Element>(slice), part.half(), depth);
                }
            }
            if (first_row >= rows) continue;
            if (index == net.encoder_layers) {
                part.apply_gates();
                part.template project<2>(net.scores, net.tile_rows);
            } else {
                part.store_relu(net.layers[index + 1].input, findings);
                if (index + 1 == net.encoder_layers) part.template project<1>(net.instance_logits, net.tile_rows);
            }
        }
        __syncthreads();
    }
}

// Any thread may read a result of `run_layers` through this.
__device__ inline float projected(const Network& net, const Projection& projection, int output, int row) {
    const float* lower = shared<float>(projection.halves) + output * (net.tile_rows + 1) + row;
    return lower[0] + lower[projection.outputs * (net.tile_rows + 1)];
}

}  // namespace mipl::cuda
