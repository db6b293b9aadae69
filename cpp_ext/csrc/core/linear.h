// A linear layer's parameters, on the host and in PyTorch's layout.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

namespace mipl {

// The int8 form: weight = levels * steps + up down. The thin product has the directions that matter most, and is
// computed in fp32 from the inputs as they are. The levels meet each row of inputs as codes from 0 to kTopCode.
//
// Inputs come in blocks of kBlock, and a block's pairs belong in turn to its two groups. Within a group, the
// positive levels sum to at most kGroupLimit, and so do the negative ones, so its products add up in 16 bits.
struct Quantised {
    static constexpr int kRank = 8;
    static constexpr int kTopCode = 127;
    static constexpr int kBlock = 16;
    static constexpr int kGroupLimit = INT16_MAX / kTopCode;
    static constexpr int64_t kMostInputs = 1 << 17;  // more could overflow a 32-bit sum

    std::vector<int8_t> levels;  // [outputs, inputs]
    std::vector<float> steps;    // [outputs]
    std::vector<int8_t> down;    // [kRank, inputs]
    std::vector<float> up;       // [outputs, kRank]
};

// y = weight x + bias
struct Linear {
    int64_t outputs = 0;
    int64_t inputs = 0;
    std::vector<float> weight;  // [outputs, inputs]; empty if the layer is quantised
    std::vector<float> bias;    // [outputs]
    std::optional<Quantised> quantised = std::nullopt;
};

// Whether a quantised layer keeps the limits above.
bool sums_fit(const Linear& layer);

// Two layers over the same inputs as one. Both are plain, or both are quantised with the same `down`.
Linear stack(Linear top, const Linear& bottom);

}  // namespace mipl
