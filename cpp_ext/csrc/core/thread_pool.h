// One lazily started pool of worker threads for the module.
#pragma once

#include <cstdint>

namespace mipl {

// The cores that this process may run on, or OMP_NUM_THREADS if that is fewer. Ray and torchrun set it, so that
// their workers do not each fill the machine.
int available_threads();

namespace detail {
void run_on_pool(int64_t tasks, int threads, void (*call)(const void*, int64_t), const void* body);
}

// Calls body(task) for each task in [0, tasks), on at most `threads` threads, the caller's among them, and
// returns when all have finished. Tasks start in order. The first exception is rethrown.
//
// One task or one thread never touches the pool. A caller that finds the pool busy, as a nested or
// concurrent one may, runs its tasks alone; so a task must never wait for a later one. It is safe after fork().
template <class Body>
void parallel_for(int64_t tasks, int threads, const Body& body) {
    if (tasks <= 1 || threads <= 1) {
        for (int64_t task = 0; task < tasks; ++task) body(task);
        return;
    }
    const auto call = [](const void* erased, int64_t task) { (*static_cast<const Body*>(erased))(task); };
    detail::run_on_pool(tasks, threads, call, &body);
}

}  // namespace mipl
