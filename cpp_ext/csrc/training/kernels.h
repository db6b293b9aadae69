// The single-threaded vector kernels of a training step, as a table with one instance for each instruction set.
// An element's result never depends on which others share the call.
#pragma once

#include <cstdint>

namespace mipl::training {

// c [rows, columns] = start + a [rows, depth] times b [depth, columns]. Strides count floats.
struct Product {
    int64_t rows, depth, columns;
    const float* a;
    int64_t a_stride, a_depth_stride;
    const float* b;
    int64_t b_stride;
    float* c;
    int64_t c_stride;
    const float* start = nullptr;  // null for zeros; it may be c
    int64_t start_stride = 0;
};

// One step of AdamW. The factors include the learning rate and the corrections for the moments' start at zero.
struct Update {
    float first_rate, second_rate;  // 1 - beta
    float kept;                     // of each value, after the weight decay
    float step_size, deviation_scale, epsilon;
};

// The Mersenne Twister, MT19937, of which `used` words have been drawn.
struct Twister {
    static constexpr int kWords = 624;
    uint32_t words[kWords];
    int64_t used;
};

struct Kernels {
    // `is_sparse` says that half of a or more is likely to be zero.
    void (*multiply)(const Product&, bool is_sparse);

    // y = (x + shift - mean) * scale + (draw + 0.5) * jitter. `shift` and `draws` may be null.
    void (*scale)(int64_t count, const float* x, const float* shift, const float* mean, const float* scale,
                  const int8_t* draws, float jitter, float* y);
    // x = relu(x) * factor, and 0 where the draw is under `threshold`. `draws` may be null.
    void (*activate)(int64_t count, float* x, const int16_t* draws, int16_t threshold, float factor);
    void (*activate_backward)(int64_t count, const float* activated, float factor, float* gradient);
    // v = tanh(v), u = sigmoid(u), and y is their product.
    void (*gate)(int64_t count, float* v, float* u, float* y);
    void (*gate_backward)(int64_t count, const float* v, const float* u, const float* dy, float* dv, float* du);
    // y = softplus(x), and x becomes its slope.
    void (*softplus)(int64_t count, float* x, float* y);

    void (*adamw)(int64_t count, const Update&, const float* gradient, float* first, float* second, float* value);
    // Each of the results is two draws, of which the first is its high half.
    void (*draw_bits)(Twister&, int64_t count, uint64_t* bits);
};

// For cpu::active_kernels()'s instruction set.
const Kernels& active_kernels();

}  // namespace mipl::training
