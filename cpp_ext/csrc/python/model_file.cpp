// The functions of mipl_ext._cpu that take or give a model's entries.
#include "core/model_file.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "core/coverage.h"
#include "core/errors.h"
#include "core/probes.h"
#include "python/bindings.h"
#include "python/entries.h"

namespace nb = nanobind;
using namespace nb::literals;

namespace mipl {
namespace {

nb::dict parse(const nb::bytes& content) { return copy_to_dict(parse_model_file(ArrayView(content).bytes())); }

nb::bytes serialise(const nb::dict& entries) {
    const std::vector<std::byte> content = serialise_model_file(BorrowedEntries(entries));
    return nb::bytes(content.data(), content.size());
}

nb::bytearray make_instances(const std::vector<int64_t>& offsets, const std::vector<float>& mean,
                             const std::vector<float>& scale, uint64_t seed) {
    const std::vector<float> instances = synthetic_instances(offsets, mean, scale, seed);
    return nb::bytearray(instances.data(), instances.size() * sizeof(float));
}

void check(const nb::dict& entries, const std::string& device, bool may_widen) {
    require(device == "cpu" || device == "cuda", "device must be 'cpu' or 'cuda'");
    check_coverage(BorrowedEntries(entries), device == "cpu" ? Device::cpu : Device::cuda, may_widen);
}

}  // namespace

void bind_model_file(nb::module_& module) {
    module.def("parse_model_file", parse);
    module.def("serialise_model_file", serialise);
    module.def("synthetic_instances", make_instances);
    module.def("check_coverage", check, "entries"_a, "device"_a, nb::kw_only(), "may_widen"_a);
}

}  // namespace mipl
