// Linear layers over a tile of rows.
#pragma once

#include "cpu/kernels.h"
#include "cpu/simd/vec.h"

namespace mipl::cpu::MIPL_ISA {

// The dense kernel's block of sums fills three quarters of the registers.
inline constexpr int kDenseRows = 6;
inline constexpr int kDenseVectors = kRegisters / 8;
// The sparse kernel has one row's sums in half the registers, or in as many as the usual 128 outputs fill.
inline constexpr int kSparseVectors = kRegisters / 2 * kLanes < 128 ? kRegisters / 2 : 128 / kLanes;
// It takes this many inputs at a time: one word of flags, and weights that stay in the L1 cache.
inline constexpr int kSparseInputs = 64;

// V vectors of a layer's outputs, from `column`.
template <int V>
struct Panel {
    const float *weight, *bias;
    int64_t column;
    int last_lanes;

    MIPL_INLINE int lanes(int v) const { return v < V - 1 ? kLanes : last_lanes; }
    MIPL_INLINE const float* weights_of(int64_t input) const { return weight + input * (V * kLanes); }
};

template <int Vectors, class Body>
MIPL_INLINE void for_each_panel(const Layer& layer, const Body& body) {
    for (int64_t column = 0; column < layer.outputs; column += Vectors * kLanes) {
        const int64_t left = layer.outputs - column;
        with_constant<Vectors>(vectors_for(left), [&](auto vectors) {
            body(Panel<vectors.value>{layer.weight + column * layer.inputs, layer.bias + column, column,
                                      lanes_for(left - (vectors.value - 1) * kLanes)});
        });
    }
}

template <int R, int V>
MIPL_INLINE void dense_block(const Layer layer, const Panel<V> panel, const float* x, float* y) {
    Vec sum[R][V];
    MIPL_UNROLL for (int r = 0; r < R; ++r) {
        MIPL_UNROLL for (int v = 0; v < V; ++v) sum[r][v] = load(panel.bias + v * kLanes, kLanes);
    }
    for (int64_t input = 0; input < layer.inputs; ++input) {
        Vec weight[V];
        MIPL_UNROLL for (int v = 0; v < V; ++v) weight[v] = load(panel.weights_of(input) + v * kLanes, kLanes);
        MIPL_UNROLL for (int r = 0; r < R; ++r) {
            const Vec factor = splat(x[r * layer.inputs + input]);
            MIPL_UNROLL for (int v = 0; v < V; ++v) sum[r][v] = fma(factor, weight[v], sum[r][v]);
        }
    }
    const Vec floor = floor_for(layer.relu);
    MIPL_UNROLL for (int r = 0; r < R; ++r) {
        MIPL_UNROLL for (int v = 0; v < V; ++v) {
            store(y + r * layer.outputs + panel.column + v * kLanes, max(floor, sum[r][v]), panel.lanes(v));
        }
    }
}

inline void dense_layer(const Layer& layer, const float* x, int64_t rows, float* y) {
    for_each_panel<kDenseVectors>(layer, [&](const auto panel) __attribute__((noinline)) {
        for (int64_t row = 0; row < rows; row += kDenseRows) {
            with_constant<kDenseRows>(rows - row, [&](auto block_rows) __attribute__((always_inline)) {
                dense_block<block_rows.value>(layer, panel, x + row * layer.inputs, y + row * layer.outputs);
            });
        }
    });
}

MIPL_INLINE uint64_t nonzero_flags(const float* x, int64_t count) {
    uint64_t flags = 0;
    const auto add = [&](int at, int lanes) { flags |= uint64_t{nonzero_lanes(load(x + at, lanes))} << at; };
    if (count >= kSparseInputs) {
        MIPL_UNROLL for (int at = 0; at < kSparseInputs; at += kLanes) add(at, kLanes);
    } else {
        for (int at = 0; at < count; at += kLanes) add(at, lanes_for(count - at));
    }
    return flags;
}

// Adds the inputs from `first` to the sums, which wait in y between passes.
template <int V>
__attribute__((noinline)) void sparse_pass(const Layer layer, Panel<V> panel, int64_t first, const float* x,
                                           int64_t rows, float* y) {
    const int64_t left = layer.inputs - first;
    const Vec floor = floor_for(layer.relu && left <= kSparseInputs);
    panel.weight = panel.weights_of(first);
    for (int64_t row = 0; row < rows; ++row) {
        const float* factors = x + row * layer.inputs + first;
        float* sums = y + row * layer.outputs + panel.column;
        const float* start = first == 0 ? panel.bias : sums;
        Vec sum[V];
        MIPL_UNROLL for (int v = 0; v < V; ++v) sum[v] = load(start + v * kLanes, panel.lanes(v));
        for (uint64_t flags = nonzero_flags(factors, left); flags; flags &= flags - 1) {
            const unsigned input = __builtin_ctzll(flags);
            const Vec factor = splat(factors[input]);
            const float* weights = panel.weights_of(input);
            asm("" : "+r"(weights));  // pins one base register; indexed addresses would cost an extra micro-op each
            MIPL_UNROLL for (int v = 0; v < V; ++v) sum[v] = fma(factor, load(weights + v * kLanes, kLanes), sum[v]);
        }
        MIPL_UNROLL for (int v = 0; v < V; ++v) store(sums + v * kLanes, max(floor, sum[v]), panel.lanes(v));
    }
}

inline void sparse_layer(const Layer& layer, const float* x, int64_t rows, float* y) {
    for_each_panel<kSparseVectors>(layer, [&](const auto panel) {
        for (int64_t first = 0; first < layer.inputs; first += kSparseInputs) {
            sparse_pass(layer, panel, first, x, rows, y);
        }
    });
}

inline void dot_layer(const Layer& layer, const float* x, int64_t rows, float* y) {
    for (int64_t row = 0; row < rows; ++row, x += layer.inputs) {
        Vec sum{};
        for_each_vector(layer.inputs, [&](int64_t at, int lanes) {
            sum = fma(load(x + at, lanes), load(layer.weight + at, lanes), sum);
        });
        const float result = sum_of_lanes(sum) + layer.bias[0];
        y[row] = layer.relu && result < 0 ? 0 : result;
    }
}

}  // namespace mipl::cpu::MIPL_ISA
