#include "python/dlpack.h"

#include <nanobind/stl/pair.h>

#include <stdexcept>
#include <string>

namespace nb = nanobind;
using namespace nb::literals;

namespace mipl::cuda {
namespace {

// kDLCUDA, unless device memory is emulated on the host.
#ifndef MIPL_DLPACK_DEVICE_TYPE
#define MIPL_DLPACK_DEVICE_TYPE 2
#endif
constexpr int kDeviceType = MIPL_DLPACK_DEVICE_TYPE;

// A consumer renames the capsule when it takes over the tensor.
constexpr const char* kUnconsumed = "dltensor";

// DLManagedTensor
struct ManagedTensor {
    nb::dlpack::dltensor tensor;
    void* owner;
    void (*deleter)(ManagedTensor*);
};

struct Export {
    ManagedTensor managed;
    DeviceArray array;
    std::array<int64_t, 2> strides;
};

bool is_c_contiguous(const nb::dlpack::dltensor& tensor) {
    if (!tensor.strides) return true;
    bool dense = true;
    int64_t elements = 1;
    for (int axis = tensor.ndim - 1; axis >= 0; --axis) {
        dense &= tensor.shape[axis] == 1 || tensor.strides[axis] == elements;
        elements *= tensor.shape[axis];
    }
    return dense || elements == 0;
}

}  // namespace

DeviceView::DeviceView(const char* name, nb::handle array, int device, cudaStream_t stream) {
    const auto [type, index] = nb::hasattr(array, "__dlpack_device__")
                                   ? nb::cast<DlpackDevice>(array.attr("__dlpack_device__")())
                                   : DlpackDevice{};
    if (type != kDeviceType) throw nb::type_error((name + std::string(" must be a DLPack array on the GPU")).c_str());
    if (index != device) {
        throw std::invalid_argument(name + (" are on GPU " + std::to_string(index)) + ", but the model is on GPU " +
                                    std::to_string(device));
    }
    // The protocol calls the default stream 1. Left unconsumed, the capsule keeps the array alive.
    capsule_ = array.attr("__dlpack__")("stream"_a = stream ? reinterpret_cast<uintptr_t>(stream) : 1);
    const auto* managed = static_cast<const ManagedTensor*>(PyCapsule_GetPointer(capsule_.ptr(), kUnconsumed));
    if (!managed) throw nb::python_error();
    tensor_ = &managed->tensor;
}

std::optional<EntryType> DeviceView::dtype() const {
    const nb::dlpack::dtype type = tensor_->dtype;
    const bool is_aligned = type.bits >= 8 && reinterpret_cast<uintptr_t>(data<void>()) % (type.bits / 8) == 0;
    if (!is_aligned || !is_c_contiguous(*tensor_)) return std::nullopt;
    if (type == nb::dtype<float>()) return EntryType::float32;
    if (type == nb::dtype<int32_t>()) return EntryType::int32;
    if (type == nb::dtype<int64_t>()) return EntryType::int64;
    if (type == nb::dtype<bool>()) return EntryType::boolean;
    return std::nullopt;
}

std::shared_ptr<std::byte> ResultMemory::take(size_t bytes) {
    // One for the result that a loop still holds, and one for its next.
    constexpr size_t kMostSpare = 2;
    std::unique_ptr<Buffer> buffer;
    if (const std::lock_guard lock(mutex_); !spare_.empty()) {
        buffer = std::move(spare_.back());
        spare_.pop_back();
    }
    if (buffer) {
        // A consumer may let go of a result while its kernels, on any stream, have yet to read it.
        check(cudaDeviceSynchronize());
    } else {
        buffer = std::make_unique<Buffer>(Buffer::Place::device);
    }
    std::byte* memory = buffer->reserve(std::max<size_t>(bytes, 1));
    return {memory, [self = shared_from_this(), owned = buffer.release()](std::byte*) {
                std::unique_ptr<Buffer> released(owned);
                const std::lock_guard lock(self->mutex_);
                if (self->spare_.size() < kMostSpare) self->spare_.push_back(std::move(released));
            }};
}

DlpackDevice DeviceArray::dlpack_device() const { return {kDeviceType, device}; }

nb::object DeviceArray::dlpack(nb::handle, nb::handle, std::optional<DlpackDevice> target,
                               std::optional<bool> copy) const {
    if (copy.value_or(false) || target.value_or(dlpack_device()) != dlpack_device()) {
        throw nb::buffer_error("a result can be shared on its own GPU, but not copied");
    }
    auto exported = std::make_unique<Export>(Export{{}, *this, {rank == 2 ? shape[1] : 1, 1}});
    exported->managed = {
        {data.get(), {kDeviceType, device}, rank, dtype, exported->array.shape.data(), exported->strides.data(), 0},
        exported.get(),
        [](ManagedTensor* managed) { delete static_cast<Export*>(managed->owner); }};
    PyObject* capsule = PyCapsule_New(&exported->managed, kUnconsumed, [](PyObject* self) {
        if (!PyCapsule_IsValid(self, kUnconsumed)) return;
        auto* managed = static_cast<ManagedTensor*>(PyCapsule_GetPointer(self, kUnconsumed));
        managed->deleter(managed);
    });
    if (!capsule) throw nb::python_error();
    exported.release();
    return nb::steal(capsule);
}

}  // namespace mipl::cuda
