#include "python/entries.h"

namespace nb = nanobind;

namespace mipl {

BorrowedEntries::BorrowedEntries(const nb::dict& values) {
    for (const auto [name, value] : values) {
        const ArrayView& view = views_.emplace_back(value);
        Entry entry{nb::str(name).c_str(), EntryType::text, {}, view.bytes()};
        if (!view.dtype()) entry.refuse("must be a C-contiguous array of a plain type");
        if (!nb::isinstance<nb::bytes>(value)) entry.type = *view.dtype();
        for (int axis = 0; axis < view.rank(); ++axis) entry.shape.push_back(view.size(axis));
        add(std::move(entry));
    }
}

nb::dict copy_to_dict(const Entries& entries) {
    const nb::object from_buffer = nb::module_::import_("numpy").attr("frombuffer");
    nb::dict values;
    for (const auto& [name, entry] : entries) {
        nb::object value = nb::bytes(entry.bytes.data(), entry.bytes.size());
        if (entry.type != EntryType::text) {
            nb::list shape;
            for (int64_t size : entry.shape) shape.append(size);
            value = from_buffer(value, traits(entry.type).name).attr("reshape")(shape);
        }
        values[name.c_str()] = value;
    }
    return values;
}

}  // namespace mipl
