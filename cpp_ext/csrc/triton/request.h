// One of Triton's requests, with its tensors checked against the model so that it can be packed with others.
#pragma once

#include <array>
#include <bitset>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "mipl.h"
#include "triton/api.h"

namespace mipl::triton {

enum OutputIndex { kProbabilities, kLabels, kPosterior, kAttention, kNovelty, kUnfamiliar, kOutputCount };
constexpr std::array<const char*, kOutputCount> kOutputNames = {"probabilities", "labels",  "posterior",
                                                                "attention",     "novelty", "unfamiliar"};
using OutputSet = std::bitset<kOutputCount>;

// An input's bytes, where the server keeps them: in any number of pieces, at any alignment.
struct Tensor {
    std::span<const int64_t> shape;
    std::vector<std::span<const std::byte>> pieces;

    void copy_to(void* destination) const;
};

struct Request {
    // Throws a Failure with the cause. The values of instances and candidates are left for libmipl to check.
    Request(RequestHandle* handle, const mipl_model* model);

    int64_t instance_count() const { return instances.shape[0]; }
    int64_t value_count() const { return instances.shape[0] * instances.shape[1]; }
    int64_t bag_count() const { return std::ssize(offsets) - 1; }

    RequestHandle* handle;
    Tensor instances;
    std::vector<int64_t> offsets;
    std::optional<Tensor> candidates;
    OutputSet wanted;
};

}  // namespace mipl::triton
