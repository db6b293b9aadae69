// From a bag's scores to its attention weights, by the formulas of common/pooling.h.
#pragma once

#include "core/pooling.h"
#include "cuda/hardware.cuh"
#include "cuda/team.cuh"

namespace mipl::cuda {

inline constexpr float kLog2E = 1.44269504088896341f;

// A summary of some of a bag's scores. The mean is measured from `origin`, one of the bag's own scores, so
// that scores far from zero and close to each other lose no digits.
struct alignas(16) Moments {
    float count;
    float mean;
    float squares;  // the sum of squared distances from the mean
    float max;

    // Summarises score(i) over [0, count).
    template <class Score>
    __device__ static Moments measure(const Team& team, int count, float origin, Score score) {
        const float mean = team.sum(count, [&](int i) { return score(i) - origin; }) * fast_reciprocal(count);
        const float squares = team.sum(count, [&](int i) {
            const float distance = score(i) - origin - mean;
            return distance * distance;
        });
        return {static_cast<float>(count), mean, squares, team.max(count, score)};
    }

    // Joins the Moments part(i) over [0, parts), which share an origin and hold `count` scores in all.
    template <class Part>
    __device__ static Moments merge(const Team& team, int parts, float count, Part part) {
        const float mean =
            team.sum(parts, [&](int i) { return part(i).count * part(i).mean; }) * fast_reciprocal(count);
        const float squares = team.sum(parts, [&](int i) {
            const float distance = part(i).mean - mean;
            return part(i).squares + part(i).count * distance * distance;
        });
        return {count, mean, squares, team.max(parts, [&](int i) { return part(i).max; })};
    }

    __device__ float divisor() const { return fmaxf(count - 1, 1); }
    __device__ float inverse_deviation() const { return rsqrtf(squares * fast_reciprocal(divisor()) + kVarianceFloor); }
};

// A score's weight before normalising: 1 for the bag's largest. The mean cancels in a softmax.
class Exponential {
public:
    __device__ Exponential(const Moments& bag, bool standardize, float temperature)
        : max_(bag.max),
          rate_((standardize ? bag.inverse_deviation() : 1.0f) * kLog2E * fast_reciprocal(temperature)) {}

    __device__ float operator()(float score) const { return fast_exp2((score - max_) * rate_); }

private:
    float max_, rate_;
};

}  // namespace mipl::cuda
