// Borrows an array's memory through the buffer protocol, which costs a fraction of a DLPack exchange.
#pragma once

#include <nanobind/nanobind.h>

#include <cstdint>
#include <optional>

#include "core/entries.h"

namespace mipl {

// Construct and destroy it with the GIL held. In between, the memory can be neither freed nor resized.
class ArrayView {
public:
    ArrayView() = default;
    // It has no dtype unless `array` is C-contiguous, aligned and in the machine's byte order.
    explicit ArrayView(nanobind::handle array) { open(array); }
    ArrayView(const ArrayView&) = delete;
    ArrayView& operator=(const ArrayView&) = delete;
    ~ArrayView() { PyBuffer_Release(&buffer_); }

    void open(nanobind::handle array);

    std::optional<EntryType> dtype() const { return dtype_; }
    int rank() const { return buffer_.ndim; }
    int64_t size(int axis) const { return buffer_.shape[axis]; }
    std::span<const std::byte> bytes() const { return {data<std::byte>(), static_cast<size_t>(buffer_.len)}; }
    template <class T>
    T* data() const {
        return static_cast<T*>(buffer_.buf);
    }

private:
    Py_buffer buffer_{};
    std::optional<EntryType> dtype_;
};

}  // namespace mipl
