#include "core/linear.h"

#include <algorithm>

namespace mipl {
namespace {

bool block_fits(const int8_t* levels, int64_t count) {
    int positive[2] = {}, negative[2] = {};
    for (int64_t input = 0; input < count; ++input) {
        const int64_t group = input / 2 % 2;
        positive[group] += std::max<int>(levels[input], 0);
        negative[group] -= std::min<int>(levels[input], 0);
    }
    return std::max({positive[0], positive[1], negative[0], negative[1]}) <= Quantised::kGroupLimit;
}

template <class T>
void append(std::vector<T>& to, const std::vector<T>& more) {
    to.insert(to.end(), more.begin(), more.end());
}

}  // namespace

bool sums_fit(const Linear& layer) {
    if (layer.inputs > Quantised::kMostInputs) return false;
    for (int64_t output = 0; output < layer.outputs; ++output) {
        const int8_t* levels = layer.quantised->levels.data() + output * layer.inputs;
        for (int64_t first = 0; first < layer.inputs; first += Quantised::kBlock) {
            if (!block_fits(levels + first, std::min<int64_t>(Quantised::kBlock, layer.inputs - first))) return false;
        }
    }
    return true;
}

Linear stack(Linear top, const Linear& bottom) {
    top.outputs += bottom.outputs;
    append(top.weight, bottom.weight);
    append(top.bias, bottom.bias);
    if (top.quantised) {
        append(top.quantised->levels, bottom.quantised->levels);
        append(top.quantised->steps, bottom.quantised->steps);
        append(top.quantised->up, bottom.quantised->up);
    }
    return top;
}

}  // namespace mipl
