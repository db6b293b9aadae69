// Compiled once for each instruction set, with that set's flags.
//
// The linker keeps one copy of each inline function and template, and might keep a wide one for portable
// callers. So everything under kernels/ and simd/ lives in the set's own namespace, and calls no inline
// function from outside it (the standard library's included) unless that is always inlined.
#include "cpu/kernels/pool.h"

namespace mipl::cpu::MIPL_ISA {

extern const Kernels kernels = {
    .pool_bags = pool_bags,
    .weigh_bag = weigh_bag,
    .sum_rows = sum_rows,
    .store_pooled = store_pooled,
    .backward_bags = backward_bags,
    .value_gradients = value_gradients,
    .score_gradients = score_gradients,
};

}  // namespace mipl::cpu::MIPL_ISA
