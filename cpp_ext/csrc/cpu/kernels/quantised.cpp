// A linear layer in int8. Compiled once for each instruction set, under the rules in table.cpp.
//
// With x = low + step * codes for a row, and weight = levels * steps + up down:
//     y = step * steps * (levels codes) + low * steps * (levels 1) + up (down x) + bias
#include "cpu/kernels.h"
#include "cpu/kernels/rowwise.h"

namespace mipl::cpu::MIPL_ISA {
namespace {

constexpr int kRank = Quantised::kRank;
constexpr int kBlock = Quantised::kBlock;
constexpr float kLeastStep = 1e-20f;  // for a row whose inputs are all equal

// Projecting takes half the directions at a time, for as many rows as fill three quarters of the registers.
constexpr int kDirections = 4;
constexpr int kProjectedRows = 3 * kRegisters / 4 / kDirections;

template <int R>
MIPL_INLINE void project(const QuantisedLayer& layer, const float* x, CodedRow* coded) {
    const int64_t inputs = layer.inputs, stride = layer.padded_inputs;
    for (int first = 0; first < kRank; first += kDirections) {
        const float* down = layer.down + first * stride;
        Vec sum[R][kDirections] = {};
        for_each_vector(inputs, [&](int64_t at, int lanes) __attribute__((always_inline)) {
            Vec values[R];
            MIPL_UNROLL for (int r = 0; r < R; ++r) values[r] = load(x + r * inputs + at, lanes);
            MIPL_UNROLL for (int k = 0; k < kDirections; ++k) {
                const Vec direction = load(down + k * stride + at, kLanes);
                MIPL_UNROLL for (int r = 0; r < R; ++r) sum[r][k] = fma(values[r], direction, sum[r][k]);
            }
        });
        MIPL_UNROLL for (int r = 0; r < R; ++r) store_sums(coded[r].projections + first, sum[r]);
    }
}

template <int R>
MIPL_INLINE void find_ranges(const float* x, int64_t inputs, CodedRow* coded) {
    Vec lowest[R], highest[R];
    MIPL_UNROLL for (int r = 0; r < R; ++r) lowest[r] = highest[r] = splat(x[r * inputs]);
    for_each_vector(inputs, [&](int64_t at, int lanes) __attribute__((always_inline)) {
        MIPL_UNROLL for (int r = 0; r < R; ++r) {
            Vec values = load(x + r * inputs + at, lanes);
            if (lanes < kLanes) values = blend(lanes, values, lowest[r]);
            lowest[r] = min(lowest[r], values), highest[r] = max(highest[r], values);
        }
    });
    MIPL_UNROLL for (int r = 0; r < R; ++r) {
        const float low = -max_of_lanes(-lowest[r]), step = (max_of_lanes(highest[r]) - low) / Quantised::kTopCode;
        coded[r].low = low;
        coded[r].step = step < kLeastStep ? kLeastStep : step;
    }
}

// A NaN gives arbitrary codes, and reaches every output through the projections.
MIPL_INLINE void code_row(const float* x, int64_t inputs, float low, float inverse, uint8_t* codes) {
    const auto in_steps = [&](int64_t at, int lanes) { return (load(x + at, lanes) - low) * inverse; };
    int64_t at = 0;
    for (; at + 4 * kLanes <= inputs; at += 4 * kLanes) {
        Vec values[4];
        MIPL_UNROLL for (int v = 0; v < 4; ++v) values[v] = in_steps(at + v * kLanes, kLanes);
        store_codes(codes + at, values);
    }
    for (; at < inputs; at += kLanes) {
        // Adding 2^23 rounds to an integer, which lands in the low bits.
        store_bytes(codes + at, Words(in_steps(at, lanes_for(inputs - at)) + 0x1p23f) & Quantised::kTopCode);
    }
}

template <int R>
__attribute__((noinline)) void code_rows(const QuantisedLayer& layer, const float* x, CodedRow* coded, uint8_t* codes) {
    const int64_t inputs = layer.inputs, stride = layer.padded_inputs;
    find_ranges<R>(x, inputs, coded);
    float inverses[R];
    for (int r = 0; r < R; ++r) inverses[r] = 1 / coded[r].step;
    project<R>(layer, x, coded);
    for (int r = 0; r < R; ++r) code_row(x + r * inputs, inputs, coded[r].low, inverses[r], codes + r * stride);
}

template <int Q, int R, int V>
MIPL_INLINE void add_quarter(Partial (&partial)[R][V], const uint8_t* codes, int64_t stride, const int8_t* block) {
    Levels levels[V];
    MIPL_UNROLL for (int v = 0; v < V; ++v) levels[v] = load_levels(block + (Q * V + v) * kLanes * 4);
    MIPL_UNROLL for (int r = 0; r < R; ++r) {
        MIPL_UNROLL for (int v = 0; v < V; ++v) {
            partial[r][v] = add_products<Q>(partial[r][v], codes + r * stride, levels[v]);
        }
    }
}

// sums [R, V] = codes [R, inputs] times a panel's levels. Not inlined, so that it has all the registers.
template <int R, int V>
__attribute__((noinline)) void multiply(const uint8_t* codes, int64_t inputs, const int8_t* levels, Ints* sums) {
    Ints sum[R][V] = {};
    for (const uint8_t* end = codes + inputs; codes < end; codes += kBlock, levels += kBlock * V * kLanes) {
        Partial partial[R][V];
        MIPL_UNROLL for (int r = 0; r < R; ++r) {
            MIPL_UNROLL for (int v = 0; v < V; ++v) partial[r][v] = begin_block(sum[r][v]);
        }
        add_quarter<0>(partial, codes, inputs, levels);
        add_quarter<1>(partial, codes, inputs, levels);
        add_quarter<2>(partial, codes, inputs, levels);
        add_quarter<3>(partial, codes, inputs, levels);
        MIPL_UNROLL for (int r = 0; r < R; ++r) {
            MIPL_UNROLL for (int v = 0; v < V; ++v) sum[r][v] = end_block(sum[r][v], partial[r][v]);
        }
    }
    MIPL_UNROLL for (int r = 0; r < R; ++r) {
        MIPL_UNROLL for (int v = 0; v < V; ++v) sums[r * V + v] = sum[r][v];
    }
}

// R rows of the panel that starts at `column`.
template <int R>
MIPL_INLINE void quantised_block(const QuantisedLayer& layer, int64_t column, const CodedRow* coded,
                                 const uint8_t* codes, float* y) {
    constexpr int V = kIntVectors;
    Ints sums[R * V];
    multiply<R, V>(codes, layer.padded_inputs, layer.levels + column * layer.padded_inputs, sums);

    const float* terms = layer.terms + column * kTerms;
    const auto term = [&](int t, int v) { return load(terms + (t * V + v) * kLanes, kLanes); };
    Vec result[R][V];
    MIPL_UNROLL for (int r = 0; r < R; ++r) {
        MIPL_UNROLL for (int v = 0; v < V; ++v) {
            const Vec start = fma(splat(coded[r].low), term(kWeightSum, v), term(kBias, v));
            result[r][v] = fma(__builtin_convertvector(sums[r * V + v], Vec), term(kStep, v) * coded[r].step, start);
        }
    }
#pragma GCC unroll 1
    for (int k = 0; k < kRank; ++k) {
        MIPL_UNROLL for (int r = 0; r < R; ++r) {
            const Vec factor = splat(coded[r].projections[k]);
            MIPL_UNROLL for (int v = 0; v < V; ++v) result[r][v] = fma(factor, term(k, v), result[r][v]);
        }
    }
    const Vec floor = floor_for(layer.relu);
    const int64_t outputs = layer.outputs;
    MIPL_UNROLL for (int v = 0; v < V; ++v) {
        const int64_t first = column + v * kLanes;
        if (first >= outputs) break;
        const int lanes = lanes_for(outputs - first);
        MIPL_UNROLL for (int r = 0; r < R; ++r) store(y + r * outputs + first, max(floor, result[r][v]), lanes);
    }
}

// Calls body(Constant<n>, row) for blocks of Most rows, and then for single ones.
template <int Most, class Body>
MIPL_INLINE void for_each_block(int64_t rows, const Body& body) {
    int64_t row = 0;
    for (; row + Most <= rows; row += Most) body(Constant<Most>{}, row);
    for (; row < rows; ++row) body(Constant<1>{}, row);
}

bool quantised_layer(const QuantisedLayer& layer, const Scaling* scaling, const float* x, int64_t rows,
                     const QuantisedScratch& scratch, float* y) {
    const auto [scaled, coded, codes] = scratch;
    bool within = true;
    for_each_block<kProjectedRows>(rows, [&](auto count, int64_t row) {
        const float* given = x + row * layer.inputs;
        if (scaling) within &= scale_rows(given, count.value, layer.inputs, *scaling, scaled);
        code_rows<count.value>(layer, scaling ? scaled : given, coded + row, codes + row * layer.padded_inputs);
    });
    for (int64_t column = 0; column < layer.outputs; column += kIntVectors * kLanes) {
        for_each_block<kIntRows>(rows, [&](auto count, int64_t row) {
            quantised_block<count.value>(layer, column, coded + row, codes + row * layer.padded_inputs,
                                         y + row * layer.outputs);
        });
    }
    return within;
}

}  // namespace

extern const QuantisedMethod quantised = {quantised_layer, kIntVectors * kLanes};

}  // namespace mipl::cpu::MIPL_ISA
