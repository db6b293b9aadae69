// Stands in for csrc/cuda/hardware.cuh, by the PTX manual's description of each instruction.
#pragma once

#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include <array>
#include <bit>
#include <cfloat>
#include <cstring>

namespace mipl::cuda {

inline std::byte* shared_memory() { return emulator::shared_bytes().data(); }

template <class Word>
const Word& aligned(const void* address) {
    if (reinterpret_cast<uintptr_t>(address) % sizeof(Word)) emulator::fail("a wide access is misaligned");
    return *static_cast<const Word*>(address);
}

template <class Word>
Word& aligned(void* address) {
    return const_cast<Word&>(aligned<Word>(static_cast<const void*>(address)));
}

template <class Word>
void store_word(void* global, Word word) {
    aligned<Word>(global) = word;
}

inline const uint4& shared_word(const void* address) {
    const size_t at = static_cast<const std::byte*>(address) - shared_memory();
    if (at >= emulator::shared_bytes().size()) emulator::fail("an address is outside shared memory");
    return aligned<uint4>(address);
}

inline float flush_to_zero(float x) { return fabsf(x) < FLT_MIN ? 0 : x; }
inline float fast_exp2(float x) { return emulator::blur(flush_to_zero(exp2f(x)), 2); }
inline float fast_reciprocal(float x) { return emulator::blur(flush_to_zero(1 / x), 1); }
inline float max_or_nan(float a, float b) { return a != a || a > b ? a : b; }

// Reads, so that AddressSanitizer sees an address that strays.
inline void prefetch(const void* global) { static_cast<void>(*static_cast<const volatile char*>(global) + 0); }

inline void copy_async(void* shared, const void* global) {
    emulator::traffic.bytes_to_shared += 16;
    emulator::start_copy(const_cast<uint4*>(&shared_word(shared)), &aligned<uint4>(global), 16);
}

inline void wait_for_copies() { emulator::finish_copies(); }

// ldmatrix.m8n8.x4: lanes 8 m to 8 m + 7 name the rows of matrix m, and four lanes in turn share each row.
inline uint4 load_matrices(const void* shared_row) {
    struct Load {
        const uint4* row;
        uint32_t registers[4];
    } own{&shared_word(shared_row), {}};
    emulator::meet_warp(~0u, &own, [](unsigned, void* const* arguments) {
        const auto lanes = reinterpret_cast<Load* const*>(arguments);
        for (int lane = 0; lane < 32; ++lane) {
            for (int m = 0; m < 4; ++m) {
                const auto* row = reinterpret_cast<const std::byte*>(lanes[8 * m + lane / 4]->row);
                std::memcpy(&lanes[lane]->registers[m], row + lane % 4 * 4, 4);
            }
        }
    });
    return std::bit_cast<uint4>(own.registers);
}

// mma.m16n8k16.row.col. With group = lane / 4 and pair = 2 (lane % 4) + i % 2, a lane's i-th element is
//     of A: row group + 8 (i / 2 % 2), column pair + 8 (i / 4)
//     of B: row pair + 8 (i / 2),      column group
//     of C: row group + 8 (i / 2),     column pair
inline void multiply_matrices(float* upper, float* lower, uint4 a, uint32_t b0, uint32_t b1) {
    struct Operands {
        std::array<__half, 8> a;
        std::array<__half, 4> b;
        float* c[2];
    } own{std::bit_cast<std::array<__half, 8>>(a), std::bit_cast<std::array<__half, 4>>(uint2{b0, b1}), {upper, lower}};
    emulator::meet_warp(~0u, &own, [](unsigned, void* const* arguments) {
        const auto lanes = reinterpret_cast<Operands* const*>(arguments);
        const auto pair = [](int lane, int i) { return lane % 4 * 2 + i % 2; };
        float left[16][16], right[16][8], product[16][8] = {};
        for (int lane = 0; lane < 32; ++lane) {
            for (int i = 0; i < 8; ++i) left[lane / 4 + i / 2 % 2 * 8][pair(lane, i) + i / 4 * 8] = lanes[lane]->a[i];
            for (int i = 0; i < 4; ++i) right[pair(lane, i) + i / 2 * 8][lane / 4] = lanes[lane]->b[i];
        }
        for (int k = 0; k < 16; ++k) {
            for (int m = 0; m < 16; ++m) {
                for (int n = 0; n < 8; ++n) product[m][n] += left[m][k] * right[k][n];
            }
        }
        for (int lane = 0; lane < 32; ++lane) {
            for (int i = 0; i < 4; ++i) lanes[lane]->c[i / 2][i % 2] += product[lane / 4 + i / 2 * 8][pair(lane, i)];
        }
    });
}

}  // namespace mipl::cuda
