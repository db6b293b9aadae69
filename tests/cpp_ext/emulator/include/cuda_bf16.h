#pragma once

#include <bit>
#include <cstdint>

struct __nv_bfloat16 {
    uint16_t bits;

    __nv_bfloat16() = default;
    // To nearest, ties to even.
    explicit __nv_bfloat16(float x) {
        const auto word = std::bit_cast<uint32_t>(x);
        bits = x != x ? 0x7fff : (word + 0x7fff + (word >> 16 & 1)) >> 16;
    }
    explicit operator float() const { return std::bit_cast<float>(uint32_t{bits} << 16); }
};
