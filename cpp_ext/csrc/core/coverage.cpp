#include "core/coverage.h"

#include <algorithm>
#include <string_view>

#include "core/errors.h"

namespace mipl {
namespace {

constexpr std::string_view kKnownFields[] = {"width",           "class_count", "channels",    "layers",
                                             "scorer",          "heads",       "standardize", "attention_width",
                                             "sigmoid_weights", "bounded_logits"};

void check_architecture(const Entries& architecture) {
    // A field that this code does not know may change the forward pass.
    for (const auto& [name, field] : architecture) {
        if (std::ranges::count(kKnownFields, name) == 0) throw NotCovered("its architecture has '" + name + "'");
    }
    if (!architecture["channels"].values<int64_t>().empty()) throw NotCovered("it has convolutions");

    const std::vector<int64_t> layers = architecture["layers"].values<int64_t>();
    if (layers.empty() || layers.size() > 2 || layers.front() != layers.back()) {
        throw NotCovered("its encoder is not one or two layers of one width");
    }
    if (architecture["scorer"].text() != "gated" || architecture["sigmoid_weights"].flag() ||
        architecture["bounded_logits"].flag()) {
        throw NotCovered("its attention or classifier is not PROMIPL's");
    }
}

void check_precision(const std::string& precision, Device device, bool may_widen) {
    if (precision == "fp16") {
        if (device == Device::cpu && !may_widen) throw NotCovered("it is fp16, which a CPU cannot compute in");
    } else if (precision == "int8") {
        if (device == Device::cuda) throw NotCovered("it is int8, which runs on a CPU only");
    } else if (precision != "fp32") {
        throw NotCovered("its precision is '" + precision + "'");
    }
}

}  // namespace

void check_coverage(const Entries& entries, Device device, bool may_widen) {
    check_architecture(entries.under("architecture."));
    check_precision(entries["precision"].text(), device, may_widen);
}

}  // namespace mipl
