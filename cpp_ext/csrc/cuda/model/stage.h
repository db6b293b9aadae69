// Carries one chunk of a host call to the device and back, on its own stream.
#pragma once

#include <array>

#include "cuda/model/long_bags.h"

namespace mipl::cuda {

// A batch's arrays packed into one buffer, inputs first. A null array takes no room and stays null.
class PackedBatch {
public:
    PackedBatch() = default;
    PackedBatch(const Network& network, const Batch& source);

    size_t bytes() const { return bytes_; }
    size_t input_bytes() const { return outputs_.front().at; }

    Batch in(std::byte* buffer) const;
    // Between the source's arrays and a host buffer, on several threads where that pays.
    void copy_inputs_to(std::byte* buffer) const;
    void copy_outputs_from(const std::byte* buffer) const;

private:
    Batch source_{};
    std::array<Region, 3> inputs_;
    std::array<Region, 4> outputs_;
    size_t bytes_ = 0;
};

class Stage {
public:
    // Completes the last chunk and starts sending `chunk`, whose arrays must live until complete(). Returns it
    // as kernels on stream() see it.
    Batch send(const Network& network, const Batch& chunk, bool is_whole_call = false);
    // Enqueues the results' way back.
    void fetch();
    // Waits for the stream, and writes the results into the chunk's arrays.
    void complete();
    // Waits for the stream and drops the chunk, after a failure.
    void abandon() noexcept;

    cudaStream_t stream() const { return stream_; }
    LongBags& long_bags() { return long_bags_; }

private:
    Stream stream_;
    Buffer pinned_{Buffer::Place::pinned}, device_{Buffer::Place::device};
    LongBags long_bags_;
    PackedBatch chunk_;
    bool busy_ = false, mapped_ = false;
};

}  // namespace mipl::cuda
