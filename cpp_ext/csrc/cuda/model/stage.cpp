#include "cuda/model/stage.h"

#include <algorithm>
#include <cstring>

#include "core/thread_pool.h"

namespace mipl::cuda {
namespace {

// Up to here, a kernel reads and writes pinned memory across the bus sooner than two copies could start.
// In a call of several chunks the copies overlap other work, and so cost less than kernels waiting for the bus.
constexpr size_t kMostMappedBytes = 3 << 19;
constexpr size_t kBytesWorthAThread = 256 << 10;
// More cannot draw more from the host's memory.
constexpr int kMostCopyThreads = 8;

// Calls copy(array, skipped, bytes) for disjoint parts that together cover the regions.
template <size_t kArrays, class Copy>
void copy_in_parallel(const std::array<Region, kArrays>& regions, const Copy& copy) {
    static const int threads = std::min(available_threads(), kMostCopyThreads);
    const size_t first = regions.front().at, bytes = regions.back().at + regions.back().bytes - first;
    parallel_for(divide_up(bytes, kBytesWorthAThread), threads, [&](int64_t task) {
        const size_t share = first + task * kBytesWorthAThread;
        for (size_t array = 0; array < kArrays; ++array) {
            const auto [at, length] = regions[array];
            const size_t begin = std::max(share, at), end = std::min(share + kBytesWorthAThread, at + length);
            if (begin < end) copy(array, begin - at, end - begin);
        }
    });
}

}  // namespace

PackedBatch::PackedBatch(const Network& network, const Batch& source) : source_(source) {
    Layout layout;
    const auto add = [&](const auto* array, int64_t count) { return layout.add(array ? count * sizeof *array : 0); };
    const int64_t class_entries = source.bags * network.classes;
    inputs_ = {add(source.instances, source.rows * network.features),
               layout.add(source.offsets.data ? (source.bags + 1) * source.offsets.item_bytes() : 0),
               add(source.candidates, class_entries)};
    outputs_ = {add(source.probabilities, class_entries), add(source.labels, source.bags),
                add(source.posterior, class_entries), add(source.attention, source.rows * network.heads)};
    bytes_ = layout.bytes();
}

Batch PackedBatch::in(std::byte* buffer) const {
    Batch batch = source_;
    const auto move = [&]<class T>(T*& array, const Region& region) {
        if (array) array = region.in<T>(buffer);
    };
    move(batch.instances, inputs_[0]);
    move(batch.offsets.data, inputs_[1]);
    move(batch.candidates, inputs_[2]);
    move(batch.probabilities, outputs_[0]);
    move(batch.labels, outputs_[1]);
    move(batch.posterior, outputs_[2]);
    move(batch.attention, outputs_[3]);
    return batch;
}

void PackedBatch::copy_inputs_to(std::byte* buffer) const {
    const void* arrays[] = {source_.instances, source_.offsets.data, source_.candidates};
    copy_in_parallel(inputs_, [&](size_t array, size_t skipped, size_t bytes) {
        std::memcpy(buffer + inputs_[array].at + skipped, static_cast<const std::byte*>(arrays[array]) + skipped,
                    bytes);
    });
}

void PackedBatch::copy_outputs_from(const std::byte* buffer) const {
    void* arrays[] = {source_.probabilities, source_.labels, source_.posterior, source_.attention};
    copy_in_parallel(outputs_, [&](size_t array, size_t skipped, size_t bytes) {
        std::memcpy(static_cast<std::byte*>(arrays[array]) + skipped, buffer + outputs_[array].at + skipped, bytes);
    });
}

Batch Stage::send(const Network& network, const Batch& chunk, bool is_whole_call) {
    complete();
    chunk_ = PackedBatch(network, chunk);
    chunk_.copy_inputs_to(pinned_.reserve(chunk_.bytes()));
    busy_ = true;
    mapped_ = is_whole_call && chunk_.bytes() <= kMostMappedBytes;
    if (mapped_) return chunk_.in(pinned_.data());
    enqueue_copy(device_.reserve(chunk_.bytes()), pinned_.data(), chunk_.input_bytes(), stream_);
    return chunk_.in(device_.data());
}

void Stage::fetch() {
    if (mapped_) return;
    const size_t first = chunk_.input_bytes();
    enqueue_copy(pinned_.data() + first, device_.data() + first, chunk_.bytes() - first, stream_);
}

void Stage::complete() {
    if (!busy_) return;
    wait_for(stream_);
    busy_ = false;
    chunk_.copy_outputs_from(pinned_.data());
}

void Stage::abandon() noexcept {
    cudaStreamSynchronize(stream_);
    busy_ = false;
}

}  // namespace mipl::cuda
