// Device arrays to and from Python, by the DLPack protocol.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <array>
#include <memory>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

#include "core/entries.h"
#include "cuda/runtime.h"

namespace mipl::cuda {

using DlpackDevice = std::pair<int, int>;  // type, index

// Borrows a producer's array, as ArrayView does on the host. Construct and destroy it with the GIL held.
class DeviceView {
public:
    // The producer makes `stream` wait for its own work on the array. Raises TypeError for anything but a
    // CUDA array, and ValueError for one on another device.
    DeviceView(const char* name, nanobind::handle array, int device, cudaStream_t stream);

    // None unless the array is C-contiguous and aligned.
    std::optional<EntryType> dtype() const;
    int rank() const { return tensor_->ndim; }
    int64_t size(int axis) const { return tensor_->shape[axis]; }
    template <class T>
    T* data() const {
        return reinterpret_cast<T*>(static_cast<std::byte*>(tensor_->data) + tensor_->byte_offset);
    }

private:
    nanobind::object capsule_;
    const nanobind::dlpack::dltensor* tensor_;
};

// Device memory for results. It is recycled, because allocating takes as long as a large call does.
class ResultMemory : public std::enable_shared_from_this<ResultMemory> {
public:
    // On the current device. The last owner may let go on any thread, and after the model has gone.
    std::shared_ptr<std::byte> take(size_t bytes);

private:
    std::mutex mutex_;
    std::vector<std::unique_ptr<Buffer>> spare_;
};

// A finished result of one or two dimensions, in C order.
struct DeviceArray {
    std::shared_ptr<void> data;
    int device;
    nanobind::dlpack::dtype dtype;
    int rank;
    std::array<int64_t, 2> shape;

    DlpackDevice dlpack_device() const;
    // The capsule shares the memory. No stream has anything to wait for.
    nanobind::object dlpack(nanobind::handle stream, nanobind::handle max_version, std::optional<DlpackDevice> target,
                            std::optional<bool> copy) const;
};

}  // namespace mipl::cuda
