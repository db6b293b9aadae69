// Bag boundaries over packed rows: bag b owns rows [offsets[b], offsets[b + 1]).
#pragma once

#include <cstdint>

#ifdef __CUDACC__
#define MIPL_HOST_DEVICE __host__ __device__
#else
#define MIPL_HOST_DEVICE
#endif

namespace mipl {

// A view of B + 1 boundaries, in either of the integer types that callers hold.
struct Offsets {
    const void* data;
    bool is_int64;

    // Always inlined, because code for several instruction sets calls it and must not share one copy.
    MIPL_HOST_DEVICE __attribute__((always_inline)) int64_t operator[](int64_t index) const {
        return is_int64 ? static_cast<const int64_t*>(data)[index] : static_cast<const int32_t*>(data)[index];
    }

    MIPL_HOST_DEVICE int item_bytes() const { return is_int64 ? 8 : 4; }

    // The boundaries of the bags from `bag` on.
    MIPL_HOST_DEVICE Offsets from(int64_t bag) const {
        return {static_cast<const char*>(data) + bag * item_bytes(), is_int64};
    }
};

}  // namespace mipl
