// How the pooling kernels divide the work, without the host reading a single offset.
//
// A bag is cut into equal pieces of at least `piece_rows` rows, and a team takes one head of one piece. A bag
// of one piece is short, and is finished by its own team. The pieces of a long bag go to slots, which leave
// partial results in the workspace for a later kernel to merge.
//
// Slot s stands at row s * piece_rows. A bag of p pieces spans at least p such rows, and its pieces take the
// first p of those slots. So a slot finds its piece by searching the offsets for its row, while the cuts,
// and with them every rounding, depend only on the bag's own length.
#pragma once

#include <algorithm>
#include <bit>
#include <stdexcept>

#include "cuda/integers.h"
#include "cuda/pool/pooling.h"
#include "cuda/runtime.h"
#include "cuda/softmax.cuh"
#include "cuda/vector.cuh"

namespace mipl::cuda {

inline constexpr int kPoolThreads = 128;
// Left to itself, the compiler saves registers by waiting for each load before it starts the next. Asking for
// only this many blocks a multiprocessor lets it keep them all in flight.
inline constexpr int kPoolBlocks = 6;
// Enough warps to saturate the memory with one bag. Each piece reads the summaries of all the others.
inline constexpr int kMostPieces = 1024;
inline constexpr int64_t kLongestRow = UINT32_MAX / sizeof(float);

// What the team of one slot and head leaves in the workspace.
struct alignas(16) Summary {
    Moments moments;
    float sums[3];
};

struct Piece {
    int64_t bag = 0;
    int64_t bag_begin = 0;
    int64_t bag_rows = 0;
    int64_t begin = 0;
    int rows = 0;
    int index = 0;
    int count = 0;  // the bag's pieces; 0 where there is no work

    __device__ bool is_long() const { return count > 1; }
};

// Tasks [0, slots) are slots, first so that long bags start early. The next B are bags.
struct Assignment {
    int64_t task;
    int64_t head;
    int64_t slab;  // which `lanes` vectors of a row, where teams share it
};

struct PoolPlan : PoolContext {
    int64_t piece_rows;
    int64_t slots;
    int vector;  // elements a load
    int lanes;   // a team

    // Pieces lengthen with the rows, which keeps the partial sums from growing as N times the width.
    static int64_t piece_rows_for(int64_t width) { return std::max<int64_t>(128, divide_up(width, 4)); }

    // `addresses` is the bitwise or of all the arrays of the problem's element type.
    PoolPlan(const PoolInputs& in, const PoolContext& context, uintptr_t addresses)
        : PoolContext(context), piece_rows(piece_rows_for(in.width)), slots(divide_up(in.instances, piece_rows)) {
        if (in.heads * in.width > kLongestRow) throw std::invalid_argument("a row of values is too long for the GPU");
        const int widest = in.type == ElementType::float32 ? kWidest<float> : kWidest<__half>;
        vector = in.width % widest == 0 && addresses % 16 == 0 ? widest : 1;
        const uint64_t vectors = in.width == 0 ? kWarp : std::min<int64_t>(in.width / vector, kWarp);
        lanes = static_cast<int>(std::bit_ceil(vectors));
    }

    bool may_have_long_bags(const PoolInputs& in) const { return in.instances >= 2 * piece_rows && in.bags > 0; }

    Grid grid(int64_t teams) const { return {divide_up(teams * lanes, kPoolThreads), kPoolThreads}; }

    __device__ Assignment assign(const PoolInputs& in, int64_t slabs = 1) const {
        const uint64_t team = (uint64_t{blockIdx.x} * kPoolThreads + threadIdx.x) >> (__ffs(lanes) - 1);
        const auto divide = [](uint64_t x, uint32_t by) { return by == 1 ? x : x / by; };
        const int64_t row = divide(team, slabs), task = divide(row, in.heads);
        return {task, row - task * in.heads, static_cast<int64_t>(team) - row * slabs};
    }

    __device__ float temperature_of(const PoolInputs& in) const { return temperature ? *temperature : in.temperature; }

    __device__ Summary& summary(const PoolInputs& in, int64_t slot, int64_t head) const {
        return reinterpret_cast<Summary*>(workspace)[slot * in.heads + head];
    }

    // [C]
    __device__ float* partial_sum(const PoolInputs& in, int64_t slot, int64_t head) const {
        return reinterpret_cast<float*>(&summary(in, slots, 0)) + (slot * in.heads + head) * in.width;
    }

    // The moments of the whole of a long bag, once its slots have left theirs.
    __device__ Moments merge_moments(const PoolInputs& in, const Team& team, const Assignment& own,
                                     const Piece& piece) const {
        const Summary* first = &summary(in, own.task - piece.index, own.head);
        return Moments::merge(team, piece.count, piece.bag_rows, [&](int i) { return first[i * in.heads].moments; });
    }

    // The sum of term(summary) over those slots.
    template <class Term>
    __device__ float merge_sum(const PoolInputs& in, const Team& team, const Assignment& own, const Piece& piece,
                               Term term) const {
        const Summary* first = &summary(in, own.task - piece.index, own.head);
        return team.sum(piece.count, [&](int i) { return term(first[i * in.heads]); });
    }

    __device__ Piece piece_of_slot(const PoolInputs& in, const Team& team, int64_t slot) const {
        if (slot >= slots || in.bags == 0) return {};
        Piece piece = whole_bag(in, find_bag(in, team, slot * piece_rows));
        const int count = static_cast<int>(lesser<int64_t>(piece.bag_rows / piece_rows, kMostPieces));
        const int64_t index = slot - divide_up(piece.bag_begin, piece_rows);
        if (count < 2 || index < 0 || index >= count) return {};
        const int64_t rows = piece.bag_rows / count, longer = piece.bag_rows - rows * count;
        piece.begin += index * rows + lesser(index, longer);
        piece.rows = static_cast<int>(rows + (index < longer));
        piece.index = static_cast<int>(index);
        piece.count = count;
        return piece;
    }

    // It also checks the offsets, since every bag passes through here.
    __device__ Piece piece_of_task(const PoolInputs& in, const Team& team, int64_t task) const {
        if (task < slots) return piece_of_slot(in, team, task);
        const int64_t bag = task - slots;
        if (bag >= in.bags) return {};
        const int64_t begin = offset(in, bag), end = offset(in, bag + 1);
        if (end < begin || end > in.instances || (bag == 0 && begin != 0)) *bad_offsets = 1;
        const Piece piece = whole_bag(in, bag);
        return piece.bag_rows < 2 * piece_rows ? piece : Piece{};
    }

    // The rows from `row` to `end`, or to the end of their bag if that comes first. Padding gives no rows.
    __device__ Piece rest_of_bag(const PoolInputs& in, const Team& team, int64_t row, int64_t end) const {
        Piece piece = whole_bag(in, find_bag(in, team, row));
        piece.rows = static_cast<int>(clamp(piece.bag_begin + piece.bag_rows, row, end) - row);
        piece.begin = row;
        return piece;
    }

    // Calls body(row) for each padding row from a slot to the next. Tasks that are bags have none.
    template <class Body>
    __device__ void for_padding(const PoolInputs& in, int64_t task, Body body) const {
        if (task >= slots) return;
        const int64_t end = lesser((task + 1) * piece_rows, in.instances);
#pragma unroll 1
        for (int64_t row = clamp(offset(in, in.bags), task * piece_rows, end); row < end; ++row) body(row);
    }

private:
    __device__ int64_t offset(const PoolInputs& in, int64_t index) const { return in.offsets[index] - first_row; }

    __device__ Piece whole_bag(const PoolInputs& in, int64_t bag) const {
        const int64_t begin = clamp(offset(in, bag), 0, in.instances);
        const int64_t rows = clamp(offset(in, bag + 1), begin, in.instances) - begin;
        return {bag, begin, rows, begin, static_cast<int>(rows), 0, 1};
    }

    // The last bag that starts at or before `row`. Each lane probes one point a round, so a warp needs four
    // rounds for a million bags. Disordered offsets give some bag in range.
    __device__ int64_t find_bag(const PoolInputs& in, const Team& team, int64_t row) const {
        const int parts = team.size == 1 ? 2 : team.size, shift = __ffs(parts) - 1;
        int64_t first = 0, count = in.bags;
        while (count > 1) {
            const int64_t step = (count + parts - 1) >> shift, probe = (team.lane + 1) * step;
            const int64_t skipped = step * team.sum<int>(probe < count && offset(in, first + probe) <= row);
            first += skipped;
            count = lesser(step, count - skipped);
        }
        return first;
    }
};

// One place in each of consecutive rows. The stride is kept in 32-bit bytes, which makes an address one
// instruction.
template <class T>
class Strided {
public:
    __device__ Strided(T* first, int64_t stride) : first_(first), stride_bytes_(stride * sizeof(T)) {}

    __device__ T* at(uint32_t row) const {
        using Byte = std::conditional_t<std::is_const_v<T>, const char, char>;
        return reinterpret_cast<T*>(reinterpret_cast<Byte*>(first_) + uint64_t{row} * stride_bytes_);
    }
    __device__ T& operator()(uint32_t row) const { return *at(row); }

private:
    T* first_;
    uint32_t stride_bytes_;
};

// One head of a piece, in an [N, H] array.
template <class T>
__device__ Strided<T> head_of(T* array, const PoolInputs& in, const Piece& piece, int64_t head) {
    return {array + piece.begin * in.heads + head, in.heads};
}

// One column of one head of a piece, in an [N, H, C] array.
template <class T>
__device__ Strided<T> column_of(T* array, const PoolInputs& in, const Piece& piece, int64_t head, int64_t column) {
    return {array + (piece.begin * in.heads + head) * in.width + column, in.heads * in.width};
}

// The origin of a bag's Moments. The bag must not be empty.
__device__ inline float first_score(const PoolInputs& in, const Piece& piece, int64_t head) {
    return in.scores[piece.bag_begin * in.heads + head];
}

// Calls body.operator()<T, N>() with the element type and the elements a load.
template <class Body>
void dispatch(ElementType type, int vector, Body body) {
    const auto with = [&]<class T>() {
        vector == 1 ? body.template operator()<T, 1>() : body.template operator()<T, kWidest<T>>();
    };
    switch (type) {
        case ElementType::float32: return with.template operator()<float>();
        case ElementType::float16: return with.template operator()<__half>();
        case ElementType::bfloat16: return with.template operator()<__nv_bfloat16>();
    }
}

template <class... Pointers>
uintptr_t address_bits(Pointers... pointers) {
    return (reinterpret_cast<uintptr_t>(pointers) | ...);
}

}  // namespace mipl::cuda
