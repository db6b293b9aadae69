// Which models the kernels cover. Nothing else decides that, but for what fits on the chip of a given GPU.
#pragma once

#include <string>

#include "core/entries.h"

namespace mipl {

enum class Device { cpu, cuda };

// Throws NotCovered, with the reason, unless the device's kernels cover the model that `entries` describe under
// "architecture.*" and "precision". A CPU covers an fp16 model only if it `may_widen` it, and compute in fp32.
void check_coverage(const Entries& entries, Device device, bool may_widen);

}  // namespace mipl
