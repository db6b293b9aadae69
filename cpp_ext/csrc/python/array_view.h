// Borrows an array's memory through the buffer protocol, which costs a fraction of a DLPack exchange.
#pragma once

#include <nanobind/nanobind.h>

#include <cstdint>

namespace mipl {

enum class DType { float32, int32, int64, boolean, other };

// Construct and destroy it with the GIL held. In between, the memory can be neither freed nor resized.
class ArrayView {
public:
    ArrayView() = default;
    // The dtype is `other` unless `array` is C-contiguous, aligned and in the machine's byte order.
    explicit ArrayView(nanobind::handle array) { open(array); }
    ArrayView(const ArrayView&) = delete;
    ArrayView& operator=(const ArrayView&) = delete;
    ~ArrayView() { PyBuffer_Release(&buffer_); }

    void open(nanobind::handle array);

    DType dtype() const { return dtype_; }
    int rank() const { return buffer_.ndim; }
    int64_t size(int axis) const { return buffer_.shape[axis]; }
    template <class T>
    T* data() const {
        return static_cast<T*>(buffer_.buf);
    }

private:
    Py_buffer buffer_{};
    DType dtype_ = DType::other;
};

}  // namespace mipl
