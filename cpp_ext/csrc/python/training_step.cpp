// The training step of mipl_ext._cpu. Its interface is documented in _cpu.pyi.
#include <nanobind/ndarray.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <cstring>
#include <stdexcept>

#include "python/bindings.h"
#include "training/step.h"

namespace nb = nanobind;
using namespace nb::literals;

namespace mipl::training {
namespace {

template <class T>
using Array = nb::ndarray<T, nb::c_contig, nb::device::cpu>;
using Floats = Array<const float>;
using Named = std::map<std::string, std::pair<Array<float>, Array<float>>>;

// Null for None.
template <class T>
T* sized(const Array<T>& array, int64_t size, const char* name) {
    if (!array.is_valid()) return nullptr;
    if (static_cast<int64_t>(array.size()) == size) return array.data();
    throw std::invalid_argument(std::string(name) + " has " + std::to_string(array.size()) + " values, not " +
                                std::to_string(size));
}

Parameters borrow(const Named& named) {
    Parameters parameters;
    for (const auto& [name, arrays] : named) {
        const auto& [value, state] = arrays;
        const bool is_matrix = value.ndim() == 2;
        const int64_t size = value.size(), rows = is_matrix ? value.shape(0) : 1;
        float* gradient = sized(state, 3 * size, name.c_str());
        parameters[name] = {value.data(), gradient, gradient + size, gradient + 2 * size, rows, size / rows, is_matrix};
    }
    return parameters;
}

// It holds the arrays that the step points into.
struct BoundStep {
    Named named;
    Array<float> statistics[4];
    int64_t width, embedding_width, latent_width, classes;
    Step step;
};

void construct(BoundStep* self, const Named& named, Array<float> feature_mean, Array<float> feature_scale,
               Array<float> logit_mean, Array<float> logit_variance, bool class_heads, bool standardize, float dropout,
               float noise_deviation, float entropy_weight, float reconstruction_weight, float fairness_weight,
               float wrong_labels) {
    const Parameters parameters = borrow(named);
    const Parameter& variance = parameters.at("variance.weight");
    const int64_t width = parameters.at("encoder.layers.0.weight").columns;
    const int64_t classes = parameters.at("classifier.weight").rows;
    const Settings settings{class_heads, standardize, dropout, noise_deviation,
                            entropy_weight, reconstruction_weight, fairness_weight, wrong_labels,
                            sized(feature_mean, width, "feature_mean"), sized(feature_scale, width, "feature_scale"),
                            sized(logit_mean, classes, "logit_mean"), sized(logit_variance, classes, "logit_variance")};
    new (self) BoundStep{named, {feature_mean, feature_scale, logit_mean, logit_variance},
                         width, variance.columns, variance.rows, classes, {parameters, settings}};
}

double find_gradients(BoundStep& self, const Schedule& schedule, Floats instances, Array<const int64_t> positions,
                      Array<const int64_t> offsets, Floats log_weights, Array<const bool> candidates, Floats counted,
                      Floats support, Floats shifts, Array<const int8_t> jitter,
                      const std::vector<Array<const int16_t>>& drops, Floats normal, Array<float> logits, int threads) {
    const int64_t bags = static_cast<int64_t>(offsets.size()) - 1, *starts = offsets.data(), *end = starts + bags + 1;
    if (bags < 1 || starts[0] != 0 || std::adjacent_find(starts, end, std::greater_equal{}) != end) {
        throw std::invalid_argument("the offsets must start at 0 and rise");
    }
    const int64_t rows = starts[bags], padded = positions.size(), classes = self.classes;
    const int64_t count = instances.size() / self.width;
    const auto is_outside = [&](int64_t position) { return position < 0 || position >= count; };
    if (padded < rows || std::any_of(positions.data(), positions.data() + rows, is_outside)) {
        throw std::invalid_argument("every row needs a position among the instances");
    }
    const auto drop = [&](size_t layer) {
        return layer < drops.size() ? sized(drops[layer], padded * self.embedding_width, "drops") : nullptr;
    };
    const Batch batch{bags, rows, sized(instances, count * self.width, "instances"), positions.data(), starts,
                      sized(log_weights, padded, "log_weights"), sized(candidates, bags * classes, "candidates"),
                      sized(counted, bags, "counted"), sized(support, bags * classes, "support"),
                      sized(shifts, bags * self.width, "shifts"), sized(jitter, padded * self.width, "jitter"),
                      {drop(0), drop(1)}, sized(normal, bags * self.latent_width, "normal"),
                      sized(logits, bags * classes, "logits")};
    for (int64_t bag = 0; bag < bags; ++bag) {
        if (std::count(batch.candidates + bag * classes, batch.candidates + (bag + 1) * classes, true)) continue;
        throw std::invalid_argument("bag " + std::to_string(bag) + " has no candidate");
    }
    const nb::gil_scoped_release release;
    return self.step.find_gradients(schedule, batch, threads);
}

// The start of what a torch.Generator on a CPU gives as its state.
struct TorchGenerator {
    uint64_t seed;
    int32_t left, is_seeded;  // the first is one more than the words that remain
    uint64_t next, words[Twister::kWords];
};

void draw_bits(Array<uint8_t> state, Array<int64_t> bits) {
    TorchGenerator generator{};
    if (state.size() >= sizeof generator) std::memcpy(&generator, state.data(), sizeof generator);
    if (generator.left < 1 || generator.left > Twister::kWords) throw std::invalid_argument("not a generator's state");
    if (bits.size() == 0) return;
    Twister twister;
    std::ranges::copy(generator.words, twister.words);
    twister.used = Twister::kWords + 1 - generator.left;
    active_kernels().draw_bits(twister, bits.size(), reinterpret_cast<uint64_t*>(bits.data()));
    std::ranges::copy(twister.words, generator.words);
    generator.next = twister.used;
    generator.left = static_cast<int32_t>(Twister::kWords + 1 - twister.used);
    std::memcpy(state.data(), &generator, sizeof generator);
}

}  // namespace

void bind_step(nb::module_& module) {
    module.def("draw_bits", draw_bits, "state"_a.noconvert(), "bits"_a.noconvert());
    nb::class_<Schedule>(module, "Schedule")
        .def(nb::init<float, float, bool, float, float>(), "temperature"_a, "weighting"_a, "observes_logits"_a,
             "output_release"_a, "candidate_release"_a);
    // An array that is written must not be converted, since the copy would take the results.
    nb::class_<BoundStep>(module, "TrainingStep")
        .def("__init__", construct, "parameters"_a.noconvert(), "feature_mean"_a.noconvert(),
             "feature_scale"_a.noconvert(), "logit_mean"_a.noconvert(), "logit_variance"_a.noconvert(), "class_heads"_a,
             "standardize"_a, "dropout"_a, "noise_deviation"_a, "entropy_weight"_a, "reconstruction_weight"_a,
             "fairness_weight"_a, "wrong_labels"_a)
        .def("find_gradients", find_gradients, "schedule"_a, "instances"_a, "positions"_a, "offsets"_a,
             "log_weights"_a.none(), "candidates"_a, "counted"_a, "support"_a.none(), "shifts"_a.none(),
             "jitter"_a.none(), "drops"_a, "normal"_a, "logits"_a.noconvert(), "threads"_a)
        .def("update", [](BoundStep& self, int64_t number, double learning_rate, double weight_decay) {
            self.step.update(number, learning_rate, weight_decay);
        });
}

}  // namespace mipl::training
