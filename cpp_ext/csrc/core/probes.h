// Synthetic bags with PyTorch's results for them, which a model must repeat before it is trusted.
#pragma once

#include <span>
#include <vector>

#include "core/entries.h"
#include "core/model.h"

namespace mipl {

// Instances that are about normal once a model has scaled them, and owe nothing else to its training bags. They
// would outweigh a wide model's weights, so the model files leave them out: this function is part of their formats.
// Bag 1 has equal instances and bag 2 nearly equal ones, which make standardising hard.
//
// Throws std::invalid_argument unless the offsets rise from 0, for at least three bags and a modest number of rows.
std::vector<float> synthetic_instances(std::span<const int64_t> offsets, std::span<const float> mean,
                                       std::span<const float> scale, uint64_t seed = 0);

// `probes` are a model.mipl's entries under "probes.". Throws std::invalid_argument if the model misses them.
void run_probes(Model& model, const Entries& probes, std::span<const float> mean, std::span<const float> scale);

}  // namespace mipl
