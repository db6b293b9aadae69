// The bags of one job that do not fit in a tile, and their scratch memory: two floats a score, and one
// partial sum a tile.
#pragma once

#include <vector>

#include "cuda/model/kernels.h"

namespace mipl::cuda {

// One job at a time: the last must have finished, since its plan may be waiting to be copied.
class LongBags {
public:
    // Enqueues every phase, if the job has long bags. `host_offsets` are the job's, checked and on the host.
    void run(const Kernels& kernels, Job job, Offsets host_offsets, cudaStream_t stream);

    // The steps of run(), for a caller that feeds the two tile phases itself. plan() completes the job,
    // and returns whether it has long bags.
    bool plan(const Network& network, Job& job, Offsets host_offsets, cudaStream_t stream);
    void weigh(const Network& network, const Job& job, cudaStream_t stream) const;
    void finish(const Kernels& kernels, const Job& job, cudaStream_t stream) const;

private:
    std::vector<LongTile> tiles_;
    std::vector<LongBag> bags_;
    Buffer pinned_plan_{Buffer::Place::pinned};
    Buffer memory_{Buffer::Place::device};
    const LongBag* device_bags_ = nullptr;
    std::byte* pool_workspace_ = nullptr;
};

}  // namespace mipl::cuda
