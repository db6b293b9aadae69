// Chooses, at run time, among the instruction sets that the kernels were compiled for.
#pragma once

#include <string>
#include <vector>

#include "cpu/kernels.h"

namespace mipl::cpu {

// The sets that this CPU runs, widest first. The first is the default.
std::vector<std::string> instruction_sets();

// Throws std::invalid_argument unless `name` is one of them.
void use_instruction_set(const std::string& name);

const Kernels& active_kernels();

}  // namespace mipl::cpu
