// The requests that wait for one version of a model, on any of its instances.
//
// Triton's own batcher joins only requests whose tensors all have one first dimension, which [N, d] and [B + 1] have
// not. So it hands them over singly, and they gather here. There is no timer: none waits for company.
#pragma once

#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <mutex>
#include <stop_token>
#include <vector>

#include "triton/request.h"

namespace mipl::triton {

class Queue {
public:
    static constexpr size_t kBatchRequests = 256;
    static constexpr int64_t kBatchValues = 1 << 22;  // beyond this much work, a call gains nothing from company

    // Waits while a whole batch is here, so that any longer backlog stays in Triton's queue, where it is measured.
    void push(Request request) {
        std::unique_lock lock(mutex_);
        has_room_.wait(lock, [&] { return waiting_.size() < kBatchRequests; });
        waiting_.push_back(std::move(request));
        lock.unlock();
        has_requests_.notify_one();
    }

    // Waits for a request, and moves the oldest into `batch`. False once `stop` is requested.
    bool take(std::vector<Request>& batch, const std::stop_token& stop) {
        batch.clear();
        std::unique_lock lock(mutex_);
        has_requests_.wait(lock, stop, [&] { return !waiting_.empty(); });
        if (stop.stop_requested()) {
            has_requests_.notify_one();  // this thread may have been woken for a request, which another must take
            return false;
        }
        for (int64_t values = 0; !waiting_.empty(); waiting_.pop_front()) {
            values += waiting_.front().value_count();
            if (values > kBatchValues && !batch.empty()) break;
            batch.push_back(std::move(waiting_.front()));
        }
        lock.unlock();
        has_room_.notify_all();
        return true;
    }

private:
    std::mutex mutex_;
    std::condition_variable has_room_;
    std::condition_variable_any has_requests_;
    std::deque<Request> waiting_;
};

}  // namespace mipl::triton
