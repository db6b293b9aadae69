#include "cpu/instruction_set.h"

#include <atomic>
#include <stdexcept>

namespace mipl::cpu {

namespace portable { extern const Kernels kernels; }
namespace avx2 { extern const Kernels kernels; }
namespace avx512 { extern const Kernels kernels; }

namespace {

struct InstructionSet {
    const char* name;
    const Kernels* kernels;
};

std::vector<InstructionSet> detect() {
    std::vector<InstructionSet> sets;
#ifdef MIPL_X86
    __builtin_cpu_init();
    if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
        __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl")) {
        sets.push_back({"avx512", &avx512::kernels});
    }
    // Every CPU with these has F16C, which not every compiler can ask about.
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && __builtin_cpu_supports("bmi")) {
        sets.push_back({"avx2", &avx2::kernels});
    }
#endif
    sets.push_back({"portable", &portable::kernels});
    return sets;
}

const std::vector<InstructionSet> supported = detect();
std::atomic<const Kernels*> active = supported.front().kernels;

}  // namespace

std::vector<std::string> instruction_sets() {
    std::vector<std::string> names;
    for (const InstructionSet& set : supported) names.emplace_back(set.name);
    return names;
}

void use_instruction_set(const std::string& name) {
    for (const InstructionSet& set : supported) {
        if (set.name == name) return active.store(set.kernels);
    }
    throw std::invalid_argument("this CPU has no instruction set '" + name + "'");
}

const Kernels& active_kernels() { return *active; }

}  // namespace mipl::cpu
