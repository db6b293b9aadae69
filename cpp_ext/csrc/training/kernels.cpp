// Compiled once for each instruction set, under the rules of cpu/kernels/table.cpp.
#include "training/kernels.h"

#include "cpu/kernels/linear.h"

namespace mipl::training::MIPL_ISA {
namespace {

using namespace cpu::MIPL_ISA;

// A dense product copies this many rows of b into a panel at a time, which takes at most half of the L1 cache.
constexpr int64_t kDepth = kDenseVectors * kLanes > 32 ? 64 : 128;
// With fewer columns, the sparse product waits on its own sums for longer than the zeros would take.
constexpr int64_t kLeastSparseColumns = 8 * kLanes < 64 ? 8 * kLanes : 64;

template <int V>
MIPL_INLINE void finish_row(const Product& p, int64_t row, const Vec (&sum)[V], int last_lanes) {
    const float* start = p.start ? p.start + row * p.start_stride : nullptr;
    float* c = p.c + row * p.c_stride;
    MIPL_UNROLL for (int v = 0; v < V; ++v) {
        const int lanes = v < V - 1 ? kLanes : last_lanes;
        store(c + v * kLanes, start ? sum[v] + load(start + v * kLanes, lanes) : sum[v], lanes);
    }
}

// The first R rows of a product whose b is a panel of V vectors.
template <int R, int V>
MIPL_INLINE void multiply_block(const Product& p, int last_lanes) {
    Vec sum[R][V] = {};
    const float *a = p.a, *b = p.b;
    for (int64_t left = p.depth; left > 0; --left, a += p.a_depth_stride, b += V * kLanes) {
        Vec row[V];
        MIPL_UNROLL for (int v = 0; v < V; ++v) row[v] = load(b + v * kLanes, kLanes);
        MIPL_UNROLL for (int r = 0; r < R; ++r) {
            const Vec factor = splat(a[r * p.a_stride]);
            MIPL_UNROLL for (int v = 0; v < V; ++v) sum[r][v] = fma(factor, row[v], sum[r][v]);
        }
    }
    MIPL_UNROLL for (int r = 0; r < R; ++r) finish_row(p, r, sum[r], last_lanes);
}

template <int V>
MIPL_INLINE void multiply_dense(Product p, int last_lanes) {
    for (;; p.rows -= kDenseRows) {
        with_constant<kDenseRows>(p.rows, [&](auto rows) __attribute__((always_inline)) {
            multiply_block<rows.value, V>(p, last_lanes);
        });
        if (p.rows <= kDenseRows) return;
        p.a += kDenseRows * p.a_stride, p.c += kDenseRows * p.c_stride;
        if (p.start) p.start += kDenseRows * p.start_stride;
    }
}

// For a few rows of a, a bit for each element that is not zero. One of a's strides is 1.
MIPL_INLINE void find_nonzeros(const Product& p, int64_t first, int rows, uint64_t* flags) {
    if (p.a_depth_stride == 1) {
        for (int r = 0; r < rows; ++r) flags[r] = nonzero_flags(p.a + (first + r) * p.a_stride, p.depth);
        return;
    }
    Words low{}, high{};
    const auto is_set = [&](int64_t at) { return Words(load(p.a + first + at * p.a_depth_stride, rows) != 0); };
    for (int64_t at = p.depth - 1; at >= 32; --at) high = high + high - is_set(at);
    for (int64_t at = lesser(p.depth, 32) - 1; at >= 0; --at) low = low + low - is_set(at);
    for (int r = 0; r < rows; ++r) flags[r] = uint64_t{high[r]} << 32 | low[r];
}

template <int V>
MIPL_INLINE void multiply_sparse(const Product p, int last_lanes) {
    uint64_t flags[kLanes];
    for (int64_t row = 0; row < p.rows; ++row) {
        if (row % kLanes == 0) find_nonzeros(p, row, lanes_for(p.rows - row), flags);
        const float* factors = p.a + row * p.a_stride;
        Vec sum[V] = {};
        for (uint64_t left = flags[row % kLanes]; left; left &= left - 1) {
            const unsigned at = __builtin_ctzll(left);
            const Vec factor = splat(factors[at * p.a_depth_stride]);
            const float* b = p.b + at * (V * kLanes);
            asm("" : "+r"(b));  // as in sparse_pass
            MIPL_UNROLL for (int v = 0; v < V; ++v) sum[v] = fma(factor, load(b + v * kLanes, kLanes), sum[v]);
        }
        finish_row(p, row, sum, last_lanes);
    }
}

// A product whose b is at most Depth by V vectors. Read in place, b's rows would share a few sets of the cache.
template <bool kSparse, int Depth, int V>
__attribute__((noinline)) void multiply_panel(Product p) {
    const int last_lanes = lanes_for(p.columns - (V - 1) * kLanes);
    alignas(cpu::kCacheLine) float panel[Depth * V * kLanes];
    for (int64_t row = 0; row < p.depth; ++row) {
        MIPL_UNROLL for (int v = 0; v < V; ++v) {
            const Vec x = load(p.b + row * p.b_stride + v * kLanes, v < V - 1 ? kLanes : last_lanes);
            store(panel + (row * V + v) * kLanes, x, kLanes);
        }
    }
    p.b = panel;
    if constexpr (kSparse) {
        multiply_sparse<V>(p, last_lanes);
    } else {
        multiply_dense<V>(p, last_lanes);
    }
}

template <bool kSparse, int Depth, int Vectors>
void multiply_by_panels(const Product& whole) {
    for (int64_t first = 0; first < whole.depth; first += Depth) {
        for (int64_t column = 0; column < whole.columns; column += Vectors * kLanes) {
            Product p = whole;
            p.depth = lesser(Depth, whole.depth - first), p.columns -= column;
            p.a += first * p.a_depth_stride, p.b += first * p.b_stride + column, p.c += column;
            if (first > 0) {
                p.start = p.c, p.start_stride = p.c_stride;
            } else if (p.start) {
                p.start += column;
            }
            with_constant<Vectors>(vectors_for(p.columns), [&](auto v) { multiply_panel<kSparse, Depth, v.value>(p); });
        }
    }
}

void multiply(const Product& p, bool is_sparse) {
    if (is_sparse && p.columns >= kLeastSparseColumns) return multiply_by_panels<true, kSparseInputs, kSparseVectors>(p);
    multiply_by_panels<false, kDepth, kDenseVectors>(p);
}

void scale(int64_t count, const float* x, const float* shift, const float* mean, const float* scale,
           const int8_t* draws, float jitter, float* __restrict y) {
    for (int64_t i = 0; i < count; ++i) {
        const float scaled = ((shift ? x[i] + shift[i] : x[i]) - mean[i]) * scale[i];
        y[i] = draws ? scaled + (draws[i] + 0.5f) * jitter : scaled;
    }
}

void activate(int64_t count, float* __restrict x, const int16_t* draws, int16_t threshold, float factor) {
    for (int64_t i = 0; i < count; ++i) {
        const float kept = draws && draws[i] < threshold ? 0 : factor;
        x[i] = (x[i] < 0 ? 0 : x[i]) * kept;
    }
}

void activate_backward(int64_t count, const float* activated, float factor, float* __restrict gradient) {
    for (int64_t i = 0; i < count; ++i) gradient[i] *= activated[i] > 0 ? factor : 0;
}

// With E = e^2v and F = e^-u, tanh(v) = (E - 1) / (E + 1) and sigmoid(u) = 1 / (F + 1) can share one division.
void gate(int64_t count, float* v, float* u, float* y) {
    const auto power_of_two = [](Vec exponent) { return exp2_in_range(min(splat(40), max(splat(-40), exponent))); };
    for_each_vector(count, [&](int64_t at, int lanes) __attribute__((always_inline)) {
        const Vec e = power_of_two(load(v + at, lanes) * (2 * kLog2E));
        const Vec f = power_of_two(load(u + at, lanes) * -kLog2E);
        const Vec inverse = 1.0f / ((e + 1.0f) * (f + 1.0f)), product = (e - 1.0f) * inverse;
        store(v + at, product * (f + 1.0f), lanes);
        store(u + at, (e + 1.0f) * inverse, lanes);
        store(y + at, product, lanes);
    });
}

void gate_backward(int64_t count, const float* v, const float* u, const float* dy, float* __restrict dv,
                   float* __restrict du) {
    for (int64_t i = 0; i < count; ++i) {
        dv[i] = dy[i] * u[i] * (1 - v[i] * v[i]);
        du[i] = dy[i] * u[i] * (1 - u[i]) * v[i];
    }
}

// softplus(x) = max(x, 0) + log(1 + e) with e = exp(-|x|), and log(1 + e) = 2 atanh(s) with s = e / (2 + e) <= 1 / 3.
void softplus(int64_t count, float* x, float* y) {
    for_each_vector(count, [&](int64_t at, int lanes) __attribute__((always_inline)) {
        const Vec value = load(x + at, lanes), e = exp_nonpositive(max(splat(-40), min(value, -value)));
        const Vec inverse = 1.0f / ((2.0f + e) * (1.0f + e)), s = e * (1.0f + e) * inverse;
        Vec series = splat(2.0f / 13);
        MIPL_UNROLL for (int power = 11; power > 0; power -= 2) series = fma(series, s * s, splat(2.0f / power));
        store(y + at, fma(series, s, max(Vec{}, value)), lanes);
        store(x + at, (value < 0 ? e : splat(1)) * (2.0f + e) * inverse, lanes);
    });
}

void adamw(int64_t count, const Update& update, const float* gradient, float* __restrict first,
           float* __restrict second, float* __restrict value) {
    // The moments of a unit that has died would decay into subnormal numbers, which are slow.
    const auto flushed = [](float x) { return __builtin_fabsf(x) < 1e-30f ? 0 : x; };
    const Update u = update;
    for (int64_t i = 0; i < count; ++i) {
        first[i] = flushed(first[i] + u.first_rate * (gradient[i] - first[i]));
        second[i] = flushed(second[i] + u.second_rate * (gradient[i] * gradient[i] - second[i]));
        const float deviation = __builtin_sqrtf(second[i]) * u.deviation_scale + u.epsilon;
        value[i] = value[i] * u.kept - u.step_size * first[i] / deviation;
    }
}

void twist(uint32_t* words) {
    constexpr int kWords = Twister::kWords, kLag = 397;
    const auto next = [](uint32_t own, uint32_t following, uint32_t lagged) {
        return lagged ^ ((own & 0x80000000) | (following & 0x7fffffff)) >> 1 ^ (-(following & 1) & 0x9908b0df);
    };
    for (int i = 0; i < kWords - kLag; ++i) words[i] = next(words[i], words[i + 1], words[i + kLag]);
    for (int i = kWords - kLag; i < kWords - 1; ++i) words[i] = next(words[i], words[i + 1], words[i + kLag - kWords]);
    words[kWords - 1] = next(words[kWords - 1], words[0], words[kLag - 1]);
}

MIPL_INLINE uint32_t tempered(uint32_t word) {
    word ^= word >> 11;
    word ^= word << 7 & 0x9d2c5680;
    word ^= word << 15 & 0xefc60000;
    return word ^ word >> 18;
}

void draw_bits(Twister& twister, int64_t count, uint64_t* bits) {
    uint32_t draws[Twister::kWords + 1];
    int64_t held = 0;  // 1 while a high half waits for the next twist
    while (count > 0) {
        if (twister.used == Twister::kWords) twist(twister.words), twister.used = 0;
        const int64_t taken = lesser(Twister::kWords - twister.used, 2 * count - held), pairs = (held + taken) / 2;
        for (int64_t i = 0; i < taken; ++i) draws[held + i] = tempered(twister.words[twister.used + i]);
        for (int64_t i = 0; i < pairs; ++i) {
            uint64_t pair;
            __builtin_memcpy(&pair, draws + 2 * i, sizeof pair);
            bits[i] = __BYTE_ORDER__ == __ORDER_BIG_ENDIAN__ ? pair : pair << 32 | pair >> 32;
        }
        held = (held + taken) % 2;
        if (held) draws[0] = draws[2 * pairs];
        twister.used += taken, bits += pairs, count -= pairs;
    }
}

}  // namespace

extern const Kernels kernels = {multiply, scale, activate, activate_backward, gate, gate_backward,
                                softplus, adamw, draw_bits};

}  // namespace mipl::training::MIPL_ISA
