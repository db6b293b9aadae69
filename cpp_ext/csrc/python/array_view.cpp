#include "python/array_view.h"

namespace mipl {
namespace {

DType dtype_of(const Py_buffer& buffer) {
    const char* format = buffer.format;
    // NumPy puts a prefix before the letter for a foreign byte order or a misaligned array.
    if (format[0] == '\0' || format[1] != '\0') return DType::other;
    switch (format[0]) {
        case 'f': return DType::float32;
        case '?': return DType::boolean;
        case 'i':
        case 'l':
        case 'q': return buffer.itemsize == 8 ? DType::int64 : DType::int32;
        default: return DType::other;
    }
}

}  // namespace

void ArrayView::open(nanobind::handle array) {
    if (PyObject_GetBuffer(array.ptr(), &buffer_, PyBUF_C_CONTIGUOUS | PyBUF_FORMAT) == 0) {
        dtype_ = dtype_of(buffer_);
    } else {
        PyErr_Clear();
        buffer_ = {};
    }
}

}  // namespace mipl
