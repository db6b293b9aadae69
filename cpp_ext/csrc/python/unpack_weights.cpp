#include "python/unpack_weights.h"

#include <algorithm>
#include <cmath>
#include <set>
#include <stdexcept>
#include <string>

#include "python/array_view.h"

namespace nb = nanobind;

namespace mipl {
namespace {

using Shape = std::vector<int64_t>;
constexpr int64_t kAny = -1;

[[noreturn]] void refuse(const std::string& name, const std::string& reason) {
    throw std::invalid_argument("weight '" + name + "' " + reason);
}

std::string describe(const Shape& shape) {
    std::string text;
    for (int64_t size : shape) text += (text.empty() ? "" : ", ") + (size == kAny ? "any" : std::to_string(size));
    return "[" + text + "]";
}

class Reader {
public:
    explicit Reader(const nb::dict& arrays) : arrays_(arrays) {}

    bool has(const std::string& name) const { return arrays_.contains(name.c_str()); }

    std::vector<float> array(const std::string& name, const Shape& expected) {
        if (!has(name)) refuse(name, "is missing");
        read_.insert(name);
        const nb::object array = arrays_[name.c_str()];
        const ArrayView view(array);
        if (view.dtype() != DType::float32) refuse(name, "must be a C-contiguous float32 array");

        Shape shape;
        int64_t count = 1;
        for (int axis = 0; axis < view.rank(); ++axis) count *= shape.emplace_back(view.size(axis));
        const auto fits = [](int64_t size, int64_t wanted) { return wanted == kAny || size == wanted; };
        if (!std::ranges::equal(shape, expected, fits)) {
            refuse(name, "has shape " + describe(shape) + ", expected " + describe(expected));
        }
        if (count == 0) refuse(name, "is empty");

        std::vector<float> elements(view.data<float>(), view.data<float>() + count);
        if (!std::ranges::all_of(elements, [](float x) { return std::isfinite(x); })) refuse(name, "is not finite");
        return elements;
    }

    Linear without_bias(const std::string& name, int64_t outputs, int64_t inputs) {
        std::vector<float> weight = array(name + ".weight", {outputs, inputs});
        outputs = std::ssize(weight) / inputs;
        return {outputs, inputs, std::move(weight), std::vector<float>(outputs)};
    }

    Linear linear(const std::string& name, int64_t outputs, int64_t inputs) {
        Linear layer = without_bias(name, outputs, inputs);
        layer.bias = array(name + ".bias", {layer.outputs});
        return layer;
    }

    // An array that nothing reads, such as a third encoder layer, means another model: ignoring it would
    // give wrong answers.
    void refuse_unread() const {
        for (nb::handle key : arrays_.keys()) {
            const std::string name = nb::str(key).c_str();
            if (!read_.contains(name)) refuse(name, "is not part of this model");
        }
    }

private:
    const nb::dict& arrays_;
    std::set<std::string> read_;
};

}  // namespace

Weights unpack_weights(const nb::dict& arrays) {
    Reader read(arrays);
    Weights weights;

    weights.mean = read.array("input.mean", {kAny});
    const int64_t features = std::ssize(weights.mean);
    weights.scale = read.array("input.scale", {features});
    weights.encoder.push_back(read.linear("encoder.0", kAny, features));
    const int64_t hidden = weights.hidden();
    if (read.has("encoder.1.weight")) weights.encoder.push_back(read.linear("encoder.1", hidden, hidden));

    weights.classifier = read.linear("classifier", kAny, hidden);
    const int64_t classes = weights.classes();
    if (classes < 2) refuse("classifier.weight", "must have at least two classes");

    weights.attention_tanh = read.linear("attention.tanh", kAny, hidden);
    weights.attention_sigmoid = read.linear("attention.sigmoid", weights.attention_width(), hidden);
    weights.attention_score = read.without_bias("attention.score", kAny, weights.attention_width());
    if (weights.heads() != 1 && weights.heads() != classes) {
        refuse("attention.score.weight", "must have one row, or one for each class");
    }
    weights.temperature = read.array("temperature", {}).front();
    if (weights.temperature <= 0) refuse("temperature", "must be positive");

    const int64_t pooled = weights.class_wise() ? classes : hidden;
    weights.posterior_hidden = read.linear("posterior.0", kAny, pooled + classes);
    weights.posterior_output = read.linear("posterior.1", classes, weights.posterior_hidden.outputs);

    read.refuse_unread();
    return weights;
}

}  // namespace mipl
