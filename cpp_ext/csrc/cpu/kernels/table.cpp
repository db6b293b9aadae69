// Compiled once for each instruction set, with that set's flags.
//
// The linker keeps one copy of each inline function and template, and might keep a wide one for portable
// callers. So everything under kernels/ and simd/ lives in the set's own namespace, and calls no inline
// function from outside it (the standard library's included) unless that is always inlined.
#include "cpu/kernels/linear.h"
#include "cpu/kernels/pool.h"
#include "cpu/kernels/rowwise.h"

namespace mipl::cpu::MIPL_ISA {

extern const QuantisedMethod quantised;

extern const Kernels kernels = {
    .lanes = kLanes,
    .pool_bags = pool_bags,
    .weigh_bag = weigh_bag,
    .sum_rows = sum_rows,
    .store_pooled = store_pooled,
    .backward_bags = kTrains ? backward_bags : nullptr,
    .value_gradients = kTrains ? value_gradients : nullptr,
    .score_gradients = kTrains ? score_gradients : nullptr,
    .scale_rows = scale_rows,
    .dense = {dense_layer, kDenseVectors * kLanes},
    .sparse = {sparse_layer, kSparseVectors * kLanes},
    .dot = {dot_layer, 1},
    .quantised = &quantised,
    .gate = gate,
    .softmax_rows = softmax_rows,
};

}  // namespace mipl::cpu::MIPL_ISA
