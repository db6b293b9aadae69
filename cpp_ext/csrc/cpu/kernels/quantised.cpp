// A linear layer in int8. Compiled once for each instruction set, under the rules in table.cpp.
//
// With x = low + step * codes for a row, and weight = levels * steps + up down:
//     y = step * steps * (levels codes) + low * steps * (levels 1) + up (down x) + bias
#include "cpu/kernels.h"
#include "cpu/simd/vec.h"

namespace mipl::cpu::MIPL_ISA {
namespace {

constexpr int kRank = Quantised::kRank;
constexpr int kBlock = Quantised::kBlock;
constexpr float kLeastStep = 1e-20f;  // for a row whose inputs are all equal

// Projecting takes half the directions at a time, for as many rows as fill three quarters of the registers.
constexpr int kDirections = kRank / 2;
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
        MIPL_UNROLL for (int r = 0; r < R; ++r) {
            MIPL_UNROLL for (int k = 0; k < kDirections; ++k) coded[r].projections[first + k] = sum_of_lanes(sum[r][k]);
        }
    }
}

// A NaN gives arbitrary codes, and reaches every output through the projections.
MIPL_INLINE void code_row(const float* x, int64_t inputs, CodedRow& coded, uint8_t* codes) {
    const Vec first = splat(x[0]);
    Vec lowest = first, highest = first;
    int64_t at = 0;
    for (; at + 2 * kLanes <= inputs; at += 2 * kLanes) {
        const Vec one = load(x + at, kLanes), other = load(x + at + kLanes, kLanes);
        lowest = min(lowest, min(one, other));
        highest = max(highest, max(one, other));
    }
    for (; at < inputs; at += kLanes) {
        const int lanes = lanes_for(inputs - at);
        const Vec values = blend(lanes, load(x + at, lanes), first);
        lowest = min(lowest, values);
        highest = max(highest, values);
    }
    const float low = -max_of_lanes(-lowest), exact_step = (max_of_lanes(highest) - low) / Quantised::kTopCode;
    const float step = exact_step < kLeastStep ? kLeastStep : exact_step, inverse = 1 / step;
    coded.low = low;
    coded.step = step;
    for_each_vector(inputs, [&](int64_t at, int lanes) {
        // Adding 2^23 rounds to an integer, which lands in the low bits.
        const Vec rounded = (load(x + at, lanes) - low) * inverse + 0x1p23f;
        store_bytes(codes + at, Words(rounded) & Quantised::kTopCode);
    });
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

    const Vec floor = floor_for(layer.relu);
    const int64_t outputs = layer.outputs;
    for (int v = 0; v < V && column + v * kLanes < outputs; ++v) {
        const float* terms = layer.terms + column * kTerms + v * kLanes;
        Vec term[kTerms];
        MIPL_UNROLL for (int t = 0; t < kTerms; ++t) term[t] = load(terms + t * V * kLanes, kLanes);
        const int64_t first = column + v * kLanes;
        const int lanes = lanes_for(outputs - first);
        MIPL_UNROLL for (int r = 0; r < R; ++r) {
            const CodedRow& row = coded[r];
            Vec result = fma(splat(row.low), term[kWeightSum], term[kBias]);
            result = fma(__builtin_convertvector(sums[r * V + v], Vec), term[kStep] * row.step, result);
            MIPL_UNROLL for (int k = 0; k < kRank; ++k) result = fma(splat(row.projections[k]), term[k], result);
            store(y + r * outputs + first, max(floor, result), lanes);
        }
    }
}

// Calls body(Constant<n>, row) for blocks of Most rows, and then for single ones.
template <int Most, class Body>
MIPL_INLINE void for_each_block(int64_t rows, const Body& body) {
    int64_t row = 0;
    for (; row + Most <= rows; row += Most) body(Constant<Most>{}, row);
    for (; row < rows; ++row) body(Constant<1>{}, row);
}

void quantised_layer(const QuantisedLayer& layer, const float* x, int64_t rows, CodedRow* coded, uint8_t* codes,
                     float* y) {
    for_each_block<kProjectedRows>(rows, [&](auto count, int64_t first) {
        project<count.value>(layer, x + first * layer.inputs, coded + first);
        for (int64_t row = first; row < first + count.value; ++row) {
            code_row(x + row * layer.inputs, layer.inputs, coded[row], codes + row * layer.padded_inputs);
        }
    });
    for (int64_t column = 0; column < layer.outputs; column += kIntVectors * kLanes) {
        for_each_block<kIntRows>(rows, [&](auto count, int64_t row) {
            quantised_block<count.value>(layer, column, coded + row, codes + row * layer.padded_inputs,
                                         y + row * layer.outputs);
        });
    }
}

}  // namespace

extern const QuantisedMethod quantised = {quantised_layer, kIntVectors * kLanes};

}  // namespace mipl::cpu::MIPL_ISA
