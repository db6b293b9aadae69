#include "cpu/instruction_set.h"

#include <atomic>
#include <stdexcept>

#if defined(MIPL_ARM) && defined(__linux__)
#include <sys/auxv.h>
#endif

namespace mipl::cpu {

namespace portable { extern const Kernels kernels; }
namespace avx2 { extern const Kernels kernels; }
namespace avx512 { extern const Kernels kernels; }
namespace neon { extern const Kernels kernels; }
// These add only an instruction for int8 products.
namespace avx512_vnni { extern const QuantisedMethod quantised; }
namespace neon_dot { extern const QuantisedMethod quantised; }

namespace {

struct InstructionSet {
    const char* name;
    const Kernels* kernels;
};

template <const Kernels& kBase, const QuantisedMethod& kQuantised>
const Kernels* extended() {
    static Kernels kernels = kBase;
    kernels.quantised = &kQuantised;
    return &kernels;
}

std::vector<InstructionSet> detect() {
    std::vector<InstructionSet> sets;
#ifdef MIPL_X86
    __builtin_cpu_init();
    if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
        __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl")) {
        if (__builtin_cpu_supports("avx512vnni")) {
            sets.push_back({"avx512_vnni", extended<avx512::kernels, avx512_vnni::quantised>()});
        }
        sets.push_back({"avx512", &avx512::kernels});
    }
    // Every CPU with these has F16C, which not every compiler can ask about.
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && __builtin_cpu_supports("bmi")) {
        sets.push_back({"avx2", &avx2::kernels});
    }
#endif
#ifdef MIPL_ARM
#ifdef __linux__
    if (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) {
        sets.push_back({"neon_dot", extended<neon::kernels, neon_dot::quantised>()});
    }
#endif
    sets.push_back({"neon", &neon::kernels});
#endif
    sets.push_back({"portable", &portable::kernels});
    return sets;
}

// Made on first use, since a program's own global constructors may open a model.
const std::vector<InstructionSet>& supported() {
    static const std::vector<InstructionSet> sets = detect();
    return sets;
}

std::atomic<const Kernels*>& active() {
    static std::atomic<const Kernels*> kernels = supported().front().kernels;
    return kernels;
}

}  // namespace

std::vector<std::string> instruction_sets() {
    std::vector<std::string> names;
    for (const InstructionSet& set : supported()) names.emplace_back(set.name);
    return names;
}

void use_instruction_set(const std::string& name) {
    for (const InstructionSet& set : supported()) {
        if (set.name == name) return active().store(set.kernels);
    }
    throw std::invalid_argument("this CPU has no instruction set '" + name + "'");
}

const Kernels& active_kernels() { return *active(); }

}  // namespace mipl::cpu
