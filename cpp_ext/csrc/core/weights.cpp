#include "core/weights.h"

#include <set>
#include <string>

namespace mipl {
namespace {

class Reader {
public:
    explicit Reader(const Entries& entries) : entries_(entries) {}

    const Entry& entry(const std::string& name, const Shape& shape) {
        const Entry& found = entries_[name].shaped(shape);
        if (found.bytes.empty()) found.refuse("is empty");
        read_.insert(name);
        return found;
    }

    std::vector<float> array(const std::string& name, const Shape& shape) { return entry(name, shape).floats(); }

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
        for (const auto& [name, unread] : entries_) {
            if (!read_.contains(name)) unread.refuse("is not part of this model");
        }
    }

private:
    const Entries& entries_;
    std::set<std::string> read_;
};

}  // namespace

Weights read_weights(const Entries& entries) {
    Reader read(entries);
    Weights weights;

    weights.mean = read.array("input.mean", {kAnySize});
    const int64_t features = std::ssize(weights.mean);
    weights.scale = read.array("input.scale", {features});
    weights.encoder.push_back(read.linear("encoder.0", kAnySize, features));
    const int64_t hidden = weights.hidden();
    if (entries.has("encoder.1.bias")) weights.encoder.push_back(read.linear("encoder.1", hidden, hidden));

    weights.classifier = read.linear("classifier", kAnySize, hidden);
    const int64_t classes = weights.classes();
    if (classes < 2) entries["classifier.weight"].refuse("must have at least two classes");

    weights.attention_tanh = read.linear("attention.tanh", kAnySize, hidden);
    weights.attention_sigmoid = read.linear("attention.sigmoid", weights.attention_width(), hidden);
    weights.attention_score = read.without_bias("attention.score", kAnySize, weights.attention_width());
    if (weights.heads() != 1 && weights.heads() != classes) {
        entries["attention.score.weight"].refuse("must have one row, or one for each class");
    }
    weights.temperature = read.array("temperature", {}).front();
    if (weights.temperature <= 0) entries["temperature"].refuse("must be positive");

    const int64_t pooled = weights.class_wise() ? classes : hidden;
    weights.posterior_hidden = read.linear("posterior.0", kAnySize, pooled + classes);
    weights.posterior_output = read.linear("posterior.1", classes, weights.posterior_hidden.outputs);

    read.refuse_unread();
    return weights;
}

}  // namespace mipl
