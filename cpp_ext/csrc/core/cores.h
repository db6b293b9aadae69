// How many threads this process can keep busy.
#pragma once

#include <string>

namespace mipl {

// The least of the cores that it may run on, its CPU quota and OMP_NUM_THREADS. Ray and torchrun set the last, so
// that their workers do not each fill the machine.
int available_threads();

// The tightest quota of the process's control group and those above it, or 0 for none. It is in whole cores,
// rounded down but at least one, since a thread too many stalls them all. Tests give another `root` than "/".
int cpu_quota(const std::string& root = "");

}  // namespace mipl
