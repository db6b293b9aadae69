// From a bag's scores to its attention weights, by the formulas of core/pooling.h.
#pragma once

#include <cfloat>

#include "core/pooling.h"
#include "cuda/hardware.cuh"
#include "cuda/team.cuh"

namespace mipl::cuda {

inline constexpr float kLog2E = 1.44269504088896341f;

// A summary of some of a bag's scores. They are measured from `origin`, one of the bag's own, so that scores
// far from zero and close to each other lose no digits.
struct Moments {
    // Below this, the sums over all the pieces of a bag stay finite too.
    static constexpr float kMostSquares = 0x1p100f;

    float count;
    float scale;    // 1 or kShrunkScoreScale
    float mean;     // of distance()
    float squares;  // the sum of squared distances from that mean
    float max;      // of the scores as they are

    // Summarises score(i) over [0, count).
    template <class Score>
    __device__ static Moments measure(const Team& team, int count, float origin, Score score) {
        Moments own{static_cast<float>(count), 1, 0, 0, team.max(count, score)};
#pragma unroll 1
        for (;; own.scale = kShrunkScoreScale) {
            own.mean = team.sum(count, [&](int i) { return own.distance(score(i), origin); }) * fast_reciprocal(count);
            own.squares = team.sum(count, [&](int i) {
                const float from_mean = own.distance(score(i), origin) - own.mean;
                return from_mean * from_mean;
            });
            if (own.scale != 1 || own.squares + own.count * own.mean * own.mean < kMostSquares) return own;
        }
    }

    // Joins the Moments part(i) over [0, parts), which share an origin and hold `count` scores in all.
    template <class Part>
    __device__ static Moments merge(const Team& team, int parts, float count, Part part) {
        Moments all{count, 0, 0, 0, team.max(parts, [&](int i) { return part(i).max; })};
        all.scale = -team.max(parts, [&](int i) { return -part(i).scale; });
        const auto mean_of = [&](int i) { return part(i).mean * all.rescaling(part(i)); };
        all.mean = team.sum(parts, [&](int i) { return part(i).count * mean_of(i); }) * fast_reciprocal(count);
        all.squares = team.sum(parts, [&](int i) {
            const float ratio = all.rescaling(part(i)), from_mean = mean_of(i) - all.mean;
            return part(i).squares * ratio * ratio + part(i).count * from_mean * from_mean;
        });
        return all;
    }

    __device__ float distance(float score, float origin) const { return fmaf(score, scale, -origin * scale); }
    // What turns the distances of one of the merged parts into these.
    __device__ float rescaling(const Moments& part) const { return part.scale == scale ? 1 : kShrunkScoreScale; }

    __device__ float divisor() const { return fmaxf(count - 1, 1); }
    __device__ float floor() const { return scale == 1 ? kVarianceFloor : 0; }
    // Of the distances.
    __device__ float inverse_deviation() const { return rsqrtf(squares * fast_reciprocal(divisor()) + floor()); }
};

// A score's weight before normalising: 1 for the bag's largest. The mean cancels in a softmax.
class Exponential {
public:
    __device__ Exponential(const Moments& bag, bool standardize, float temperature)
        : scale_(standardize ? bag.scale : kPlainScoreScale), max_(bag.max * scale_) {
        rate_ = (standardize ? bag.inverse_deviation() : 1.0f) * kLog2E *
                fast_reciprocal(standardize ? temperature : temperature * scale_);
        if (rate_ > FLT_MAX) rate_ = FLT_MAX;  // Infinity would make NaN of the largest score.
    }

    __device__ float operator()(float score) const { return fast_exp2(fmaf(score, scale_, -max_) * rate_); }

private:
    float scale_, max_, rate_;
};

}  // namespace mipl::cuda
