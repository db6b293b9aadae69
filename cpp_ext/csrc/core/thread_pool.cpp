#include "core/thread_pool.h"

#include <pthread.h>
#include <sched.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdlib>
#include <cstring>
#include <exception>
#include <mutex>
#include <system_error>
#include <thread>

namespace mipl {
namespace {

// Long enough to catch the next call of a busy loop, short enough to leave the core to other libraries.
constexpr std::chrono::microseconds kSpin{100};

template <class Condition>
bool spin_until(const Condition& holds) {
    const auto deadline = std::chrono::steady_clock::now() + kSpin;
    while (!holds()) {
        if (std::chrono::steady_clock::now() > deadline) return false;
#if defined(__x86_64__)
        __builtin_ia32_pause();
#endif
    }
    return true;
}

struct Job {
    int64_t tasks;
    void (*call)(const void*, int64_t);
    const void* body;
    std::atomic<int64_t> next{0};
    std::atomic<bool> failed{false};
    std::exception_ptr error{};

    void drain() noexcept {
        try {
            for (int64_t task = next++; task < tasks; task = next++) call(body, task);
        } catch (...) {
            next = tasks;
            if (!failed.exchange(true)) error = std::current_exception();
        }
    }
};

// A job offers seats, and withdraws the untaken ones when its tasks run out. So the caller waits only for
// workers that are running a task, never for one that is still waking up.
class Pool {
public:
    void run(Job& job, int helpers) {
        if (busy_.exchange(true)) return job.drain();
        grow(helpers);
        job_ = &job;
        {
            const std::lock_guard lock(mutex_);
            seats_ = helpers;
        }
        for (int i = 0; i < helpers; ++i) offered_.notify_one();

        job.drain();

        seats_ = 0;
        const auto all_left = [this] { return inside_ == 0; };
        if (!spin_until(all_left)) {
            std::unique_lock lock(mutex_);
            left_.wait(lock, all_left);
        }
        busy_ = false;
    }

private:
    void grow(int workers) {
        try {
            for (; workers_ < workers; ++workers_) std::thread([this] { work(); }).detach();
        } catch (const std::system_error&) {
            // At the process's thread limit, the threads that exist do the work.
        }
    }

    [[noreturn]] void work() {
        const auto has_seat = [this] { return seats_ > 0; };
        for (;;) {
            if (!spin_until(has_seat)) {
                std::unique_lock lock(mutex_);
                // One wait, not a loop: a worker that woke too late for this job then spins for the next.
                if (!has_seat()) offered_.wait(lock);
                continue;
            }
            ++inside_;  // before taking a seat, so that the caller cannot miss a seated worker
            if (seats_-- > 0) job_->drain();
            if (--inside_ == 0) {
                const std::lock_guard lock(mutex_);
                left_.notify_one();
            }
        }
    }

    std::atomic<bool> busy_{false};
    std::atomic<int> seats_{0};
    std::atomic<int> inside_{0};
    Job* job_ = nullptr;
    int workers_ = 0;
    std::mutex mutex_;
    std::condition_variable offered_, left_;
};

// Never destroyed, since its workers outlive main(). A forked child has none of those workers and may have
// inherited a held mutex, so it abandons its copy for a new pool.
Pool* pool = [] {
    pthread_atfork(nullptr, nullptr, [] { pool = new Pool; });
    return new Pool;
}();

int available_cores() {
#ifdef __linux__
    cpu_set_t cores;
    if (sched_getaffinity(0, sizeof cores, &cores) == 0) return CPU_COUNT(&cores);
#endif
    return std::max<int>(1, std::thread::hardware_concurrency());
}

// Not positive unless OMP_NUM_THREADS is a positive number, or a list that starts with one.
long requested_threads() {
    const char* text = std::getenv("OMP_NUM_THREADS");
    if (!text) return 0;
    char* end = nullptr;
    const long count = std::strtol(text, &end, 10);
    const char next = end[std::strspn(end, " \t")];
    return next == '\0' || next == ',' ? count : 0;
}

}  // namespace

int available_threads() {
    const long requested = requested_threads(), cores = available_cores();
    return static_cast<int>(requested > 0 ? std::min(requested, cores) : cores);
}

void detail::run_on_pool(int64_t tasks, int threads, void (*call)(const void*, int64_t), const void* body) {
    Job job{tasks, call, body};
    pool->run(job, static_cast<int>(std::min<int64_t>(tasks, threads)) - 1);
    if (job.error) std::rethrow_exception(job.error);
}

}  // namespace mipl
