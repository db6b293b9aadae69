// The fused forward pass on one device.
#pragma once

#include <unistd.h>

#include <array>
#include <mutex>

#include "core/model.h"
#include "cuda/model/stage.h"

namespace mipl::cuda {

// Calls from several threads take turns.
class Model final : public mipl::Model {
public:
    // Uses the current device from here on. Throws NotCovered for a model that does not fit it.
    Model(const Weights& weights, bool standardize, Precision precision, int64_t max_instances);

    int device() const { return device_; }

    // The batch is on the device, with only its shapes checked. Runs on `stream`, and waits for it.
    void predict_on_device(const Batch& batch, cudaStream_t stream);

private:
    // While the host fills one stage, the bus carries a second and the kernel runs a third.
    static constexpr int kStages = 3;

    void run(const Batch& batch) override;
    void run(const Batch& bag, const RowSource& source) override;
    int64_t most_whole_rows() const override { return stage_rows_; }

    template <class Send>
    void run_on_stages(const Batch& batch, const Send& send);
    const Network& network() const { return kernels_.network(); }
    template <class Visit>
    void for_each_chunk(const Batch& batch, Offsets host_offsets, int64_t rows, Visit visit) const;
    void send_chunks(const Batch& batch);
    void stream_bag(const Job& bag, const RowSource& source);
    void complete_stages();
    void finish_on_device(const Batch& batch, cudaStream_t stream);
    std::unique_lock<std::mutex> take_turn();
    void throw_on_findings(const Batch& batch, cudaStream_t stream) const;

    pid_t process_ = getpid();
    int device_ = current_device();
    Buffer weights_{Buffer::Place::device};
    Kernels kernels_;
    int64_t max_instances_;
    int64_t stage_rows_;  // a multiple of the tile's

    std::mutex mutex_;
    Buffer findings_memory_{Buffer::Place::pinned};
    Findings* findings_;
    std::array<Stage, kStages> stages_;
    std::vector<int64_t> host_offsets_;
};

}  // namespace mipl::cuda
