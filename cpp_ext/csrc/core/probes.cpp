#include "core/probes.h"

#include <algorithm>
#include <cmath>
#include <cstdio>

#include "core/errors.h"

namespace mipl {
namespace {

// Probes stay within one of these, so that a small file cannot ask for much memory.
constexpr int64_t kMostRows = 1024, kMostValues = 1 << 22;

// SplitMix64, whose four quarters add up to something near enough a standard normal.
double hashed_normal(uint64_t index) {
    uint64_t bits = index * 0x9E3779B97F4A7C15;
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9;
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EB;
    bits ^= bits >> 31;
    const int64_t quarters = (bits & 0xFFFF) + (bits >> 16 & 0xFFFF) + (bits >> 32 & 0xFFFF) + (bits >> 48);
    return (quarters / 65535.0 - 2) * std::sqrt(3.0);
}

// Raises each bag's entry in `by_bag` to its largest difference.
void note_differences(std::span<const float> found, std::span<const float> expected, std::span<float> by_bag) {
    const size_t classes = found.size() / by_bag.size();
    for (size_t i = 0; i < found.size(); ++i) {
        const float difference = std::abs(found[i] - expected[i]);
        float& largest = by_bag[i / classes];
        largest = std::isnan(difference) ? INFINITY : std::max(largest, difference);
    }
}

}  // namespace

std::vector<float> synthetic_instances(std::span<const int64_t> offsets, std::span<const float> mean,
                                       std::span<const float> scale, uint64_t seed) {
    const bool rises = std::ranges::adjacent_find(offsets, std::greater_equal()) == offsets.end();
    require(offsets.size() > 3 && offsets.front() == 0 && rises, "the probes' offsets are not those of three bags or more");
    require(!mean.empty() && mean.size() == scale.size(), "the mean and the scale differ in size");
    const int64_t features = std::ssize(mean);
    require(offsets.back() <= std::max(kMostRows, kMostValues / features), "the probes have too many instances");

    const auto normal = [&](int64_t row, int64_t feature) {
        return hashed_normal((seed << 40) + row * features + feature + 1);
    };
    std::vector<float> instances(offsets.back() * features);
    for (size_t bag = 0; bag + 1 < offsets.size(); ++bag) {
        for (int64_t row = offsets[bag]; row < offsets[bag + 1]; ++row) {
            for (int64_t feature = 0; feature < features; ++feature) {
                double scaled = normal(row, feature);
                if (bag == 1 || bag == 2) scaled = normal(offsets[bag], feature) + (bag == 1 ? 0 : 1e-3) * scaled;
                instances[row * features + feature] = static_cast<float>(scaled / scale[feature] + mean[feature]);
            }
        }
    }
    return instances;
}

void run_probes(Model& model, const Entries& probes, std::span<const float> mean, std::span<const float> scale) {
    const std::vector<int64_t> offsets = probes["offsets"].shaped({kAnySize}).values<int64_t>();
    const std::vector<float> instances = synthetic_instances(offsets, mean, scale);
    const int64_t bags = std::ssize(offsets) - 1, classes = model.sizes().classes;
    const std::vector<uint8_t> candidates = probes["candidates"].shaped({bags, classes}).values<uint8_t>();
    const std::vector<float> expected_probabilities = probes["probabilities"].shaped({bags, classes}).floats();
    const std::vector<float> expected_posterior = probes["posterior"].shaped({bags, classes}).floats();
    const std::vector<float> allowed = probes["allowed"].shaped({bags}).floats();
    const float allowed_mean = probes["allowed_mean"].shaped({}).floats().front();

    std::vector<float> probabilities(bags * classes), posterior(bags * classes), by_bag(bags);
    std::vector<int64_t> labels(bags);
    Batch batch{};
    batch.instances = instances.data();
    batch.offsets = {offsets.data(), true};
    batch.rows = offsets.back();
    batch.bags = bags;
    batch.probabilities = probabilities.data();
    batch.labels = labels.data();

    // Without candidates and with them, since a device may take another path for each.
    try {
        model.predict(batch);
        note_differences(probabilities, expected_probabilities, by_bag);
        batch.candidates = candidates.data();
        batch.posterior = posterior.data();
        model.predict(batch);
    } catch (const BagError& error) {
        throw std::invalid_argument(std::string("probe ") + error.what());
    }
    note_differences(probabilities, expected_probabilities, by_bag);
    note_differences(posterior, expected_posterior, by_bag);

    double total = 0;
    for (float difference : by_bag) total += difference;
    if (!std::ranges::equal(by_bag, allowed, std::less_equal()) || total / bags > allowed_mean) {
        char message[80];
        std::snprintf(message, sizeof message, "its probe bags are off from PyTorch's results by %.1e",
                      std::ranges::max(by_bag));
        throw std::invalid_argument(message);
    }
}

}  // namespace mipl
