// Runs a kernel on the CPU: one block at a time, with a fiber for each thread.
//
// A lane runs until it meets others, and a warp until it meets the block. That is the most uneven schedule
// that CUDA allows, so a missing barrier reads stale data in either this order or its reverse.
#pragma once

#include <cstddef>
#include <functional>
#include <span>
#include <string>

namespace emulator {

struct Launch {
    unsigned blocks, threads;
    size_t shared_bytes;
    bool reverse;  // of blocks, warps and lanes
    std::function<void()> thread;
};

// Returns the first fault, or nothing.
std::string run(const Launch& launch);

// The rest is for kernels.

// Abandons the launch. It does not return.
void fail(const char* reason);

// Filled with NaN when the block starts.
std::span<std::byte> shared_bytes();

// Waits for the whole block to reach this `line`, and returns how many of its threads said `yes`.
int meet_block(bool yes, unsigned line);

// Waits for the lanes of `mask`, which must all pass the same mask and `exchange`. That is then called once,
// with every lane's `argument`.
void meet_warp(unsigned mask, void* argument, void (*exchange)(unsigned mask, void* const* arguments));

// The target holds NaN until this thread calls finish_copies().
void start_copy(void* target, const void* source, size_t bytes);
void finish_copies();

// Moves `x` by up to `ulps` as an approximate instruction may, always alike. Powers of two stay exact.
float blur(float x, int ulps);

}  // namespace emulator
