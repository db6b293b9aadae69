// Working memory for the kernels.
#pragma once

#include <cstdint>
#include <memory>
#include <new>

#include "cpu/kernels.h"

namespace mipl::cpu {

// Floats that start on a cache line. It only grows, so one that is kept allocates nothing in steady state.
class Buffer {
public:
    // Room for `count` floats. Their values are unspecified.
    float* reserve(int64_t count) {
        if (count > capacity_) {
            data_.reset();
            capacity_ = 0;
            data_.reset(static_cast<float*>(::operator new(count * sizeof(float), kAlignment)));
            capacity_ = count;
        }
        return data_.get();
    }

private:
    static constexpr std::align_val_t kAlignment{kCacheLine};
    struct Free {
        void operator()(float* data) const { ::operator delete(data, kAlignment); }
    };

    std::unique_ptr<float, Free> data_;
    int64_t capacity_ = 0;
};

}  // namespace mipl::cpu
