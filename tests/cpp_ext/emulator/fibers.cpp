#include "fibers.h"

#include <cuda_runtime.h>
#include <sanitizer/asan_interface.h>

#include <bit>
#include <cstring>
#include <memory>
#include <vector>

// Saves the callee-saved registers and the stack pointer, and resumes the fiber whose stack is `to`.
// swapcontext would make two system calls each time.
extern "C" void emulator_switch(void** from, void* to);
asm(R"(
    .pushsection .text
    .globl emulator_switch
    .hidden emulator_switch
emulator_switch:
    push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
    mov %rsp, (%rdi)
    mov %rsi, %rsp
    pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
    ret
    .popsection
)");

namespace emulator {
namespace {

// Not a multiple of a page, so that the stacks' tops fall in different cache sets.
constexpr size_t kStackBytes = (64 << 10) + 576;

enum class State { runnable, at_warp, at_block, exited };

struct Copy {
    void* target;
    const void* source;
    size_t bytes;
};

struct Fiber {
    std::unique_ptr<std::byte[]> stack{new std::byte[kStackBytes]};
    void* stack_pointer;
    State state;
    unsigned mask_or_line;
    void (*exchange)(unsigned, void* const*);
    std::vector<Copy> copies;
};

// One launch runs at a time, under the runtime's lock.
const Launch* launch;
std::vector<Fiber> fibers;
std::vector<void*> arguments;
std::vector<unsigned> lanes_waiting;  // by warp
std::vector<std::byte> shared;
void* scheduler;
std::string fault;
int votes, last_votes;

Fiber& self() { return fibers[threadIdx.x]; }

void pause(State state) {
    self().state = state;
    emulator_switch(&self().stack_pointer, scheduler);
}

void enter() {
    launch->thread();
    if (!self().copies.empty()) fail("a thread exits with copies in flight");
    pause(State::exited);
}

void reset(Fiber& fiber) {
    ASAN_UNPOISON_MEMORY_REGION(fiber.stack.get(), kStackBytes);
    // From the top: where enter() would return to, enter() itself, and the six registers.
    void** top = reinterpret_cast<void**>(fiber.stack.get() + kStackBytes);
    top[-1] = nullptr;
    top[-2] = reinterpret_cast<void*>(enter);
    fiber.stack_pointer = top - 8;
    fiber.state = State::runnable;
    fiber.copies.clear();
}

unsigned in_order(unsigned index, unsigned count) { return launch->reverse ? count - 1 - index : index; }

void run_warp(unsigned warp) {
    for (bool ran = true; ran;) {
        ran = false;
        for (unsigned lane = 0; lane < 32 && fault.empty(); ++lane) {
            threadIdx.x = warp * 32 + in_order(lane, 32);
            if (self().state != State::runnable) continue;
            emulator_switch(&scheduler, self().stack_pointer);
            ran = true;
        }
    }
    if (lanes_waiting[warp] && fault.empty()) fault = "lanes wait for others of their mask that never come";
}

void run_block() {
    const unsigned warps = launch->threads / 32;
    const std::span block(fibers.data(), launch->threads);
    for (Fiber& fiber : block) reset(fiber);
    lanes_waiting.assign(warps, 0);
    shared = std::vector(launch->shared_bytes, std::byte{0xff});
    for (;;) {
        votes = 0;
        for (unsigned warp = 0; warp < warps; ++warp) run_warp(in_order(warp, warps));
        for (const Fiber& fiber : block) {
            const bool together = fiber.state == block[0].state &&
                                  (fiber.state == State::exited || fiber.mask_or_line == block[0].mask_or_line);
            if (!together && fault.empty()) fault = "the threads of a block do not reach the same barrier";
        }
        if (!fault.empty() || block[0].state == State::exited) return;
        for (Fiber& fiber : block) fiber.state = State::runnable;
        last_votes = votes;
    }
}

}  // namespace

std::string run(const Launch& next) {
    launch = &next;
    fault.clear();
    if (fibers.size() < next.threads) fibers.resize(next.threads);
    arguments.resize(next.threads);
    gridDim.x = next.blocks;
    for (unsigned block = 0; block < next.blocks && fault.empty(); ++block) {
        blockIdx.x = in_order(block, next.blocks);
        run_block();
    }
    return fault.empty() ? fault : fault + ", in block " + std::to_string(blockIdx.x);
}

void fail(const char* reason) {
    fault = reason;
    pause(State::exited);
}

std::span<std::byte> shared_bytes() { return shared; }

int meet_block(bool yes, unsigned line) {
    votes += yes;
    self().mask_or_line = line;
    pause(State::at_block);
    return last_votes;
}

void meet_warp(unsigned mask, void* argument, void (*exchange)(unsigned, void* const*)) {
    const unsigned own = 1u << threadIdx.x % 32, first = threadIdx.x / 32 * 32;
    if (!(mask & own)) fail("a lane is missing from its own mask");
    self().mask_or_line = mask;
    self().exchange = exchange;
    arguments[threadIdx.x] = argument;
    unsigned& waiting = lanes_waiting[first / 32];
    waiting |= own;
    // Lanes that wait under another mask may yet be released, and arrive here later.
    bool complete = (waiting & mask) == mask;
    for (unsigned lanes = mask; complete && lanes; lanes &= lanes - 1) {
        const Fiber& other = fibers[first + std::countr_zero(lanes)];
        complete = other.mask_or_line == mask && other.exchange == exchange;
    }
    if (!complete) return pause(State::at_warp);

    exchange(mask, &arguments[first]);
    waiting &= ~mask;
    for (unsigned lanes = mask; lanes; lanes &= lanes - 1)
        fibers[first + std::countr_zero(lanes)].state = State::runnable;
    pause(State::runnable);
}

void start_copy(void* target, const void* source, size_t bytes) {
    std::memset(target, 0xff, bytes);
    self().copies.push_back({target, source, bytes});
}

void finish_copies() {
    for (const Copy& copy : self().copies) std::memcpy(copy.target, copy.source, copy.bytes);
    self().copies.clear();
}

float blur(float x, int ulps) {
    const auto bits = std::bit_cast<uint32_t>(x);
    if (!std::isnormal(x) || bits << 9 == 0) return x;
    return std::bit_cast<float>(bits + (bits * 2654435761u >> 16) % (2 * ulps + 1) - ulps);
}

}  // namespace emulator
