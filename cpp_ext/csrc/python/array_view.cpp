#include "python/array_view.h"

namespace mipl {
namespace {

std::optional<EntryType> dtype_of(const Py_buffer& buffer) {
    const char* format = buffer.format;
    // NumPy puts a prefix before the letter for a foreign byte order or a misaligned array.
    if (format[0] == '\0' || format[1] != '\0') return {};
    switch (format[0]) {
        case '?': return EntryType::boolean;
        case 'b': return EntryType::int8;
        case 'B': return EntryType::uint8;
        case 'i':
        case 'l':
        case 'q': return buffer.itemsize == 8 ? EntryType::int64 : EntryType::int32;
        case 'e': return EntryType::float16;
        case 'f': return EntryType::float32;
        case 'd': return EntryType::float64;
        default: return {};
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
