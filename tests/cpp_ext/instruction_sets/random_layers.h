// Seeded layers for the programs in this folder.
#pragma once

#include <algorithm>
#include <random>
#include <vector>

#include "core/linear.h"

class Random {
public:
    int64_t below(int64_t limit) { return static_cast<int64_t>(engine_() % limit); }

    // Even over (-1, 1), then raised to `floor`: with 0, half are zero, as after a ReLU.
    std::vector<float> floats(int64_t count, float floor, float scale = 1) {
        std::vector<float> values(count);
        for (float& value : values) value = scale * std::max(floor, static_cast<float>(engine_()) / 0x1p30f - 1);
        return values;
    }

private:
    std::minstd_rand engine_;
};

inline mipl::Linear random_plain_layer(Random& random, int64_t outputs, int64_t inputs) {
    return {outputs, inputs, random.floats(outputs * inputs, -1), random.floats(outputs, -1)};
}

// Levels mostly share their output's sign, and are as large as their groups allow.
inline mipl::Linear random_quantised_layer(Random& random, int64_t outputs, int64_t inputs) {
    using mipl::Quantised;
    Quantised layer{.levels = {},
                    .steps = random.floats(outputs, 0.1f, 1e-3f),
                    .down = std::vector<int8_t>(Quantised::kRank * inputs),
                    .up = random.floats(outputs * Quantised::kRank, -1, 1e-3f)};
    for (int8_t& level : layer.down) level = static_cast<int8_t>(random.below(255) - 127);
    for (int64_t output = 0; output < outputs; ++output) {
        int64_t room[2][2] = {};  // by group and sign
        for (int64_t input = 0; input < inputs; ++input) {
            if (input % Quantised::kBlock == 0) {
                for (auto& group : room) group[0] = group[1] = Quantised::kGroupLimit;
            }
            const bool negative = (output % 2 == 0) == (random.below(16) == 0);
            int64_t& left = room[input / 2 % 2][negative];
            const int64_t size = std::min(left, random.below(128));
            left -= size;
            layer.levels.push_back(static_cast<int8_t>(negative ? -size : size));
        }
    }
    return {outputs, inputs, {}, random.floats(outputs, -1), layer};
}
