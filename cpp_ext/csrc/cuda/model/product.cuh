// One warp's 32 x 64 part of a matrix product, for each precision.
//
// A lane holds `sums[i][j]`, for the part's row(i) and column(j). Columns come in runs of kRun adjacent
// ones. The kRows lanes that share rows are kLaneStep apart, and column_lane() numbers them.
#pragma once

#include "cuda/model/network.h"
#include "cuda/team.cuh"
#include "cuda/vector.cuh"

namespace mipl::cuda {

// fp32, with 8 x 8 sums a lane: 16 wide loads feed 256 multiply-adds.
struct FloatProduct {
    using Element = float;
    static constexpr int kRows = 8, kColumns = 8, kRun = 4, kLaneStep = 2;
    static constexpr int kBlocksPerMultiprocessor = 1;

    float sums[kRows][kColumns];

    // Lane bits 0 and 4 choose the rows and bits 1 to 3 the columns. So every load is shared by a lane and
    // its neighbour, which lets shared memory serve half a warp at a time, and no access meets a bank twice.
    __device__ static int column_lane() { return threadIdx.x / 2 % 8; }
    __device__ static int row(int i) { return threadIdx.x % 2 * 4 + (threadIdx.x & 16) + i % 4 + i / 4 * 8; }
    __device__ static int column(int j) { return column_lane() * 4 + j % 4 + j / 4 * 32; }

    // `input` is the warp's first row, and `panel` is [depth, kPanelColumns]. `half` says which 64 columns.
    __device__ void add(const float* input, int stride, const float* panel, int half, int depth) {
        const float* rows[kRows];
#pragma unroll
        for (int i = 0; i < kRows; ++i) rows[i] = input + row(i) * stride;
        panel += half * kWarpColumns;
#pragma unroll 1
        for (const float* end = panel + depth * kPanelColumns; panel != end; panel += 8 * kPanelColumns) {
#pragma unroll
            for (int first = 0; first < 8; first += 4) {
                float a[kRows][4];
#pragma unroll
                for (int i = 0; i < kRows; rows[i++] += 4) Vector<float, 4>(rows[i]).unpack(a[i]);
#pragma unroll
                for (int k = 0; k < 4; ++k) add_outer_product(a, k, panel + (first + k) * kPanelColumns);
            }
        }
    }

private:
    __device__ void add_outer_product(const float (&a)[kRows][4], int k, const float* panel_row) {
        float b[kColumns];
#pragma unroll
        for (int j = 0; j < kColumns; j += kRun) Vector<float, kRun>(panel_row + column(j)).unpack(b + j);
#pragma unroll
        for (int i = 0; i < kRows; ++i) {
#pragma unroll
            for (int j = 0; j < kColumns; ++j) sums[i][j] = fmaf(a[i][k], b[j], sums[i][j]);
        }
    }
};

// fp16 on the tensor cores, as 2 x 8 blocks of 16 x 8 fp32 sums.
struct HalfProduct {
    using Element = __half;
    static constexpr int kRows = 4, kColumns = 16, kRun = 2, kLaneStep = 1;
    // The products are brief, so a second block fills the time that one spends at barriers.
    static constexpr int kBlocksPerMultiprocessor = 2;

    float sums[kRows][kColumns];

    __device__ static int column_lane() { return threadIdx.x % 4; }
    __device__ static int row(int i) { return threadIdx.x % kWarp / 4 + i * 8; }
    __device__ static int column(int j) { return column_lane() * 2 + j % 2 + j / 2 * 8; }

    // As for fp32, but `panel` is in the order of fragment_position() in network.cpp.
    __device__ void add(const __half* input, int stride, const __half* panel, int half, int depth) {
        const int lane = threadIdx.x % kWarp;
        input += lane % 16 * stride + lane / 16 * 8;
        panel += half * kWarpColumns * 16 + lane * 8;
#pragma unroll 1
        for (int first = 0; first < depth; first += 16) {
            const uint4 a[2] = {load_matrices(input + first), load_matrices(input + 16 * stride + first)};
#pragma unroll
            for (int j = 0; j < kColumns; j += 4) {
                const uint4 b = aligned<uint4>(panel + first * kPanelColumns + j / 4 * 16 * 16);
#pragma unroll
                for (int i = 0; i < kRows; i += 2) {
                    multiply_matrices(sums[i] + j, sums[i + 1] + j, a[i / 2], b.x, b.y);
                    multiply_matrices(sums[i] + j + 2, sums[i + 1] + j + 2, a[i / 2], b.z, b.w);
                }
            }
        }
    }

    // Adds the sums, as halves, times four `blocks` of split_for_tensor_cores() in network.cpp. dots[i][j] is for
    // row(i) and column(j). A lane's sums are just its share of the left operand, so they stay where they are.
    __device__ void multiply_sums(const uint4* blocks, float (&dots)[kRows][kRun]) const {
        const auto pair = [&](int i, int j) { return Vector<__half, 2>::pack(sums[i] + j).word(); };
#pragma unroll
        for (int j = 0; j < kColumns; j += 4) {
            const uint4 b = aligned<uint4>(blocks + j / 4 * kWarp + threadIdx.x % kWarp);
#pragma unroll
            for (int i = 0; i < kRows; i += 2) {
                const uint4 a{pair(i, j), pair(i + 1, j), pair(i, j + 2), pair(i + 1, j + 2)};
                multiply_matrices(dots[i], dots[i + 1], a, b.x, b.y);
                multiply_matrices(dots[i], dots[i + 1], a, b.z, b.w);
            }
        }
    }
};

}  // namespace mipl::cuda
