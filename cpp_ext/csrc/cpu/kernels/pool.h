// The passes of pooling that stream the values: the weighted sum, and its gradient.
#pragma once

#include "cpu/kernels.h"
#include "cpu/kernels/bag_softmax.h"

namespace mipl::cpu::MIPL_ISA {

// The weighted sum takes this many rows across their whole width before it moves on. That keeps its reads
// close to sequential, and its rounding to that of a two-level sum.
inline constexpr int64_t kBlockRows = 16;
inline constexpr int kSumVectors = 8;

// libmipl pools only float32 and takes no gradients. The rest would be a quarter of its size.
#ifdef MIPL_INFERENCE_ONLY
inline constexpr bool kTrains = false;
#else
inline constexpr bool kTrains = true;
#endif

template <class Body>
MIPL_INLINE void with_element_type(ElementType type, const Body& body) {
    switch (kTrains ? type : ElementType::float32) {
        case ElementType::float32: return body(float{});
        case ElementType::float16: return body(Float16{});
        case ElementType::bfloat16: return body(BFloat16{});
    }
}

// sums [H, C] = carry + the weighted sum of a few rows. `carry` may be null, or `sums` itself.
template <class T, class Sum>
MIPL_INLINE void sum_block(const PoolForward& p, int64_t begin, int64_t end, const float* carry, Sum* sums) {
    const int64_t heads = p.heads, width = p.width, stride = heads * width;
    const T* values = static_cast<const T*>(p.values);
    const float* weights = p.weights;
    if (width == 1) {
        for (int64_t head = 0; head < heads; head += kLanes) {
            const int lanes = lanes_for(heads - head);
            Vec sum{};
            for (int64_t at = begin * heads + head; at < end * heads; at += heads) {
                sum = fma(load(weights + at, lanes), load(values + at, lanes), sum);
            }
            store(sums + head, carry ? sum + load(carry + head, lanes) : sum, lanes);
        }
        return;
    }

    const int64_t block_bytes = kBlockRows * stride * sizeof(T);
    const int64_t ahead = block_bytes > kPrefetchBytes ? block_bytes : kPrefetchBytes;
    for (int64_t head = 0; head < heads; ++head) {
        for (int64_t column = 0; column < width; column += kSumVectors * kLanes) {
            const int64_t at = head * width + column, left = width - column;
            with_constant<kSumVectors>(vectors_for(left), [&](auto vectors) __attribute__((always_inline)) {
                constexpr int V = vectors.value;
                const int last_lanes = lanes_for(left - (V - 1) * kLanes);
                Vec sum[V] = {};
                for (int64_t row = begin; row < end; ++row) {
                    const Vec weight = splat(weights[row * heads + head]);
                    MIPL_UNROLL for (int v = 0; v < V; ++v) {
                        const T* from = values + row * stride + at + v * kLanes;
                        if (v * kLanes * sizeof(T) % kCacheLine == 0) prefetch(from, ahead);
                        sum[v] = fma(weight, load(from, v < V - 1 ? kLanes : last_lanes), sum[v]);
                    }
                }
                MIPL_UNROLL for (int v = 0; v < V; ++v) {
                    const int lanes = v < V - 1 ? kLanes : last_lanes;
                    if (carry) sum[v] += load(carry + at + v * kLanes, lanes);
                    store(sums + at + v * kLanes, sum[v], lanes);
                }
            });
        }
    }
}

inline void sum_rows(const PoolForward& p, int64_t begin, int64_t end, float* sums) {
    with_element_type(p.type, [&]<class T>(T) {
        for (int64_t row = begin; row < end; row += kBlockRows) {
            sum_block<T>(p, row, lesser(row + kBlockRows, end), row == begin ? nullptr : sums, sums);
        }
    });
}

inline void store_pooled(const PoolForward& p, int64_t bag, const float* sums) {
    const int64_t size = p.heads * p.width;
    with_element_type(p.type, [&]<class T>(T) {
        T* pooled = static_cast<T*>(p.pooled) + bag * size;
        for_each_vector(size, [&](int64_t at, int lanes) { store(pooled + at, load(sums + at, lanes), lanes); });
    });
}

inline void pool_bags(const PoolForward& p, int64_t first, int64_t last, float* scratch) {
    // A short bag's softmax is one long chain of dependent steps; several in a row overlap.
    constexpr int64_t kBagsAtOnce = 8;
    with_element_type(p.type, [&]<class T>(T) {
        for (int64_t bag = first, weighed = first; bag < last; ++bag) {
            if (bag == weighed) {
                for (; weighed < lesser(bag + kBagsAtOnce, last); ++weighed) weigh_bag(p, weighed);
            }
            const int64_t begin = p.offsets[bag], end = p.offsets[bag + 1];
            if (end - begin <= kBlockRows) {
                sum_block<T>(p, begin, end, nullptr, static_cast<T*>(p.pooled) + bag * p.heads * p.width);
            } else {
                sum_rows(p, begin, end, scratch);
                store_pooled(p, bag, scratch);
            }
        }
    });
}

inline void value_gradients(const PoolBackward& p, int64_t bag, int64_t begin, int64_t end) {
    with_element_type(p.type, [&]<class T>(T) {
        const int64_t heads = p.heads, width = p.width;
        const T* values = static_cast<const T*>(p.values);
        const T* grad_pooled = static_cast<const T*>(p.grad_pooled) + bag * heads * width;
        const float* weights = p.weights;
        T* grad_values = static_cast<T*>(p.grad_values);
        float* grad_scores = p.grad_scores;

        // Writes one vector of grad_values, and adds its share of values . grad_pooled to `dot`.
        const auto step = [&](int64_t at, const T* grad_at, Vec weight, Vec dot, int lanes) {
            const Vec grad = load(grad_at, lanes);
            prefetch(values + at, kPrefetchBytes);
            prefetch(grad_values + at, kPrefetchBytes);
            store(grad_values + at, weight * grad, lanes);
            return fma(load(values + at, lanes), grad, dot);
        };
        for (int64_t row = begin; row < end; ++row) {
            if (width == 1) {
                for (int64_t head = 0; head < heads; head += kLanes) {
                    const int64_t at = row * heads + head;
                    const int lanes = lanes_for(heads - head);
                    const Vec dots = step(at, grad_pooled + head, load(weights + at, lanes), Vec{}, lanes);
                    store(grad_scores + at, dots, lanes);
                }
                continue;
            }
            for (int64_t head = 0; head < heads; ++head) {
                const int64_t at = (row * heads + head) * width;
                const T* grad = grad_pooled + head * width;
                const Vec weight = splat(weights[row * heads + head]);
                Vec even{}, odd{};
                int64_t column = 0;
                for (; column + 2 * kLanes <= width; column += 2 * kLanes) {
                    even = step(at + column, grad + column, weight, even, kLanes);
                    odd = step(at + column + kLanes, grad + column + kLanes, weight, odd, kLanes);
                }
                for (; column < width; column += kLanes) {
                    even = step(at + column, grad + column, weight, even, lanes_for(width - column));
                }
                grad_scores[row * heads + head] = sum_of_lanes(even + odd);
            }
        }
    });
}

inline void backward_bags(const PoolBackward& p, int64_t first, int64_t last) {
    for (int64_t bag = first; bag < last; ++bag) value_gradients(p, bag, p.offsets[bag], p.offsets[bag + 1]);
    for (int64_t bag = first; bag < last; ++bag) score_gradients(p, bag);
}

}  // namespace mipl::cpu::MIPL_ISA
