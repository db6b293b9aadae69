// Scores to weights within one bag, and the gradient back.
#pragma once

#include "core/pooling.h"
#include "cpu/simd/vec.h"

namespace mipl::cpu::MIPL_ISA {

// A walk visits a bag's [n, H] scores in `steps()` vectors. `mask` replaces the lanes that must not count,
// and `total` and `peak` turn a running vector into one that holds each lane's result for its head.

// One head: the lanes are consecutive rows. Short bags, the most common, get code without loops.
template <bool kOneVector>
struct RowsInLanes {
    int64_t rows;

    int64_t steps() const { return kOneVector ? 1 : vectors_for(rows); }
    int64_t at(int64_t step) const { return step * kLanes; }
    int lanes(int64_t step) const { return lanes_for(rows - at(step)); }
    Vec mask(int64_t step, Vec x, float filler) const { return blend(lanes(step), x, splat(filler)); }
    static Vec total(Vec x) { return splat(sum_of_lanes(x)); }
    static Vec peak(Vec x) { return splat(max_of_lanes(x)); }
};

// Several heads: the lanes are consecutive heads, from `first_head`.
struct HeadsInLanes {
    int64_t rows, heads, first_head;

    int64_t steps() const { return rows; }
    int64_t at(int64_t step) const { return step * heads + first_head; }
    int lanes(int64_t) const { return lanes_for(heads - first_head); }
    static Vec mask(int64_t, Vec x, float) { return x; }
    static Vec total(Vec x) { return x; }
    static Vec peak(Vec x) { return x; }
};

template <class Body>
MIPL_INLINE void for_each_walk(int64_t rows, int64_t heads, const Body& body) {
    if (rows == 0) return;
    if (heads > 1) {
        for (int64_t head = 0; head < heads; head += kLanes) body(HeadsInLanes{rows, heads, head});
    } else if (rows <= kLanes) {
        body(RowsInLanes<true>{rows});
    } else {
        body(RowsInLanes<false>{rows});
    }
}

template <class Walk>
MIPL_INLINE Vec read(const Walk& walk, const float* array, int64_t step) {
    return load(array + walk.at(step), walk.lanes(step));
}

// The sum of term(step) over the bag. Short runs are joined by Kahan's rule, so the error does not grow with n.
template <class Walk, class Term>
MIPL_INLINE Vec sum_over(const Walk& walk, const Term& term) {
    constexpr int64_t kRun = 32;
    const auto run_from = [&](int64_t first) __attribute__((always_inline)) {
        Vec run = walk.mask(first, term(first), 0);
        for (int64_t step = first + 1; step < lesser(first + kRun, walk.steps()); ++step) {
            run += walk.mask(step, term(step), 0);
        }
        return run;
    };
    Vec sum = run_from(0), lost{};
    for (int64_t first = kRun; first < walk.steps(); first += kRun) {
        const Vec run = run_from(first) - lost, next = sum + run;
        lost = (next - sum) - run;
        sum = next;
    }
    return walk.total(sum);
}

template <class Walk>
MIPL_INLINE Vec highest(const Walk& walk, const float* scores) {
    Vec top = splat(-kInfinity);
    for (int64_t step = 0; step < walk.steps(); ++step) {
        top = max(top, walk.mask(step, read(walk, scores, step), -kInfinity));
    }
    return walk.peak(top);
}

inline float inverse_divisor(int64_t rows) { return 1.0f / static_cast<float>(rows > 1 ? rows - 1 : 1); }

// The moments of the scores times `scale`. The mean is kept relative to one of the scores: differences of
// near-equal scores are exact, their mean is not.
struct Moments {
    Vec scale, origin, mean, deviation;

    Vec centre(Vec scores) const { return (scores * scale - origin) - mean; }
};

template <class Walk>
MIPL_INLINE Moments scaled_moments(const Walk& walk, const float* scores, Vec origin, Vec scale) {
    Moments moments{scale, origin * scale, {}, {}};
    const Vec sum = sum_over(walk, [&](int64_t step) { return moments.centre(read(walk, scores, step)); });
    moments.mean = sum * (1.0f / static_cast<float>(walk.rows));
    const Vec squares = sum_over(walk, [&](int64_t step) {
        const Vec centred = moments.centre(read(walk, scores, step));
        return centred * centred;
    });
    moments.deviation = sqrt(squares * inverse_divisor(walk.rows) + kVarianceFloor * scale * scale);
    return moments;
}

template <class Walk>
MIPL_INLINE Moments moments_of(const Walk& walk, const float* scores, Vec origin) {
    const Moments moments = scaled_moments(walk, scores, origin, splat(1));
    const Vec scale = moments.deviation < kInfinity ? splat(1) : splat(kShrunkScoreScale);
    if (nonzero_lanes(scale - 1.0f)) [[unlikely]] {
        return scaled_moments(walk, scores, origin, scale);
    }
    return moments;
}

// The softmax of scores * scale * sharpness.
template <class Walk>
MIPL_INLINE void softmax(const Walk& walk, const float* scores, Vec top, Vec sharpness, float* weights,
                         Vec scale = splat(1)) {
    const auto exponential = [&](int64_t step) {
        return exp_nonpositive((read(walk, scores, step) * scale - top * scale) * sharpness);
    };
    const Vec normaliser = 1.0f / sum_over(walk, exponential);
    for (int64_t step = 0; step < walk.steps(); ++step) {
        store(weights + walk.at(step), exponential(step) * normaliser, walk.lanes(step));
    }
}

__attribute__((flatten)) inline void weigh_bag(const PoolForward& p, int64_t bag) {
    const int64_t begin = p.offsets[bag];
    const float* scores = p.scores + begin * p.heads;
    float* weights = p.weights + begin * p.heads;
    for_each_walk(p.offsets[bag + 1] - begin, p.heads, [&](const auto walk) {
        const Vec top = highest(walk, scores);
        Vec scale = splat(kPlainScoreScale), deviation = scale;
        if (p.standardize) {
            const Moments moments = moments_of(walk, scores, top);
            scale = moments.scale;
            deviation = moments.deviation;
        }
        // Infinity would make NaN of the top score.
        const Vec sharpness = min(splat(__FLT_MAX__), 1.0f / (p.temperature * deviation));
        // A softmax ignores any shift, so the top score stands in for the mean.
        softmax(walk, scores, top, sharpness, weights, scale);
    });
}

// On entry the bag's grad_scores hold values . grad_pooled. With g that plus grad_weights, and a the weights:
//     dt = a (g - sum a g) / temperature
//     de = (dt - t sum(dt t) / max(n - 1, 1)) / deviation; the mean's term is absent because dt sums to zero
__attribute__((flatten)) inline void score_gradients(const PoolBackward& p, int64_t bag) {
    const int64_t begin = p.offsets[bag], first = begin * p.heads;
    const float *scores = p.scores + first, *weights = p.weights + first;
    const float* grad_weights = p.grad_weights ? p.grad_weights + first : nullptr;
    float* grad_scores = p.grad_scores + first;
    const float sharpness = 1.0f / p.temperature;
    for_each_walk(p.offsets[bag + 1] - begin, p.heads, [&](const auto walk) {
        const auto g = [&](int64_t step) {
            const Vec from_pooled = read(walk, grad_scores, step);
            return grad_weights ? from_pooled + read(walk, grad_weights, step) : from_pooled;
        };
        const Vec mean_g = sum_over(walk, [&](int64_t step) { return read(walk, weights, step) * g(step); });
        const auto dt = [&](int64_t step) { return read(walk, weights, step) * (g(step) - mean_g) * sharpness; };
        const auto write = [&](const auto& de) {
            for (int64_t step = 0; step < walk.steps(); ++step) {
                store(grad_scores + walk.at(step), de(step), walk.lanes(step));
            }
        };
        if (!p.standardize) return write(dt);

        const Moments moments = moments_of(walk, scores, highest(walk, scores));
        const Vec inverse_deviation = 1.0f / moments.deviation;
        const auto t = [&](int64_t step) { return moments.centre(read(walk, scores, step)) * inverse_deviation; };
        const Vec slope = sum_over(walk, [&](int64_t step) { return dt(step) * t(step); }) * inverse_divisor(walk.rows);
        const Vec factor = inverse_deviation * moments.scale;
        write([&](int64_t step) { return (dt(step) - t(step) * slope) * factor; });
    });
}

}  // namespace mipl::cpu::MIPL_ISA
