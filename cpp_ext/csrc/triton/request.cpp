#include "triton/request.h"

#include <algorithm>
#include <functional>
#include <string>
#include <string_view>

#include "triton/failure.h"

namespace mipl::triton {

namespace {

using std::to_string;

struct InputType {
    std::string_view name;
    const char* description;
    Datatype datatype;
    uint64_t item_bytes;
    uint32_t rank;
};

enum InputIndex { kInstances, kOffsets, kCandidates, kInputCount };
constexpr std::array<InputType, kInputCount> kInputTypes = {{
    {"instances", "FP32 [N, d]", Datatype::fp32, sizeof(float), 2},
    {"offsets", "INT64 [B + 1]", Datatype::int64, sizeof(int64_t), 1},
    {"candidates", "BOOL [B, k]", Datatype::boolean, sizeof(uint8_t), 2},
}};
using Inputs = std::array<std::optional<Tensor>, kInputCount>;

void require_bytes(const Tensor& tensor, const InputType& type) {
    uint64_t declared = type.item_bytes, found = 0;
    bool overflows = false;
    for (const int64_t size : tensor.shape) overflows |= size < 0 || __builtin_mul_overflow(declared, size, &declared);
    for (const auto piece : tensor.pieces) found += piece.size();
    if (overflows || found != declared) {
        refuse(std::string(type.name) + " has " + to_string(found) + " bytes, which is not what its shape takes");
    }
}

// Triton has checked the input against config.pbtxt, but that file need not be true of this model.
void read_input(Input* input, Inputs& inputs) {
    const char* name;
    Datatype datatype;
    const int64_t* shape;
    uint32_t rank, buffer_count;
    check(TRITONBACKEND_InputProperties(input, &name, &datatype, &shape, &rank, nullptr, &buffer_count));
    const auto type = std::ranges::find(kInputTypes, name, &InputType::name);
    if (type == kInputTypes.end()) refuse("the model has no input " + std::string(name));
    if (datatype != type->datatype || rank != type->rank) refuse(std::string(name) + " must be " + type->description);

    Tensor& tensor = inputs[type - kInputTypes.begin()].emplace();
    tensor.shape = {shape, rank};
    for (uint32_t index = 0; index < buffer_count; ++index) {
        const void* buffer;
        uint64_t bytes;
        Memory memory = Memory::cpu;
        int64_t device = 0;
        check(TRITONBACKEND_InputBuffer(input, index, &buffer, &bytes, &memory, &device));
        if (memory == Memory::gpu) refuse(std::string(name) + " is in GPU memory: send it, or use system shared memory");
        tensor.pieces.emplace_back(static_cast<const std::byte*>(buffer), bytes);
    }
    require_bytes(tensor, *type);
}

Inputs read_inputs(RequestHandle* handle) {
    Inputs inputs;
    uint32_t count;
    check(TRITONBACKEND_RequestInputCount(handle, &count));
    for (uint32_t index = 0; index < count; ++index) {
        Input* input;
        check(TRITONBACKEND_RequestInputByIndex(handle, index, &input));
        read_input(input, inputs);
    }
    return inputs;
}

// Once requests are packed, offsets that stray would take in another's instances.
std::vector<int64_t> read_offsets(const std::optional<Tensor>& given, int64_t instance_count) {
    if (!given) return {0, instance_count};
    std::vector<int64_t> offsets(given->shape[0]);
    given->copy_to(offsets.data());
    if (offsets.empty() || offsets[0] != 0) refuse("offsets must start at 0: they are [0, *cumsum(bag sizes)]");
    if (const auto fall = std::ranges::adjacent_find(offsets, std::greater{}); fall != offsets.end()) {
        refuse("bag " + to_string(fall - offsets.begin()) + " has offsets that fall from " + to_string(fall[0]) +
               " to " + to_string(fall[1]));
    }
    if (offsets.back() != instance_count) {
        refuse("offsets end at " + to_string(offsets.back()) + ", but there are " + to_string(instance_count) +
               " instances");
    }
    if (offsets.size() == 1) refuse("there are no bags");
    return offsets;
}

OutputSet read_wanted(RequestHandle* handle, bool has_candidates, bool has_novelty) {
    OutputSet wanted;
    uint32_t count;
    check(TRITONBACKEND_RequestOutputCount(handle, &count));
    for (uint32_t index = 0; index < count; ++index) {
        const char* name;
        check(TRITONBACKEND_RequestOutputName(handle, index, &name));
        const auto known = std::ranges::find(kOutputNames, std::string_view(name));
        if (known == kOutputNames.end()) refuse("the model has no output " + std::string(name));
        wanted.set(known - kOutputNames.begin());
    }
    // A request that names no output reaches us as one that names them all. It gets those that there are.
    if (wanted.all()) {
        return wanted.set(kPosterior, has_candidates).set(kNovelty, has_novelty).set(kUnfamiliar, has_novelty);
    }
    if (wanted[kPosterior] && !has_candidates) refuse("the output posterior needs the input candidates");
    if ((wanted[kNovelty] || wanted[kUnfamiliar]) && !has_novelty) {
        refuse("this model cannot give novelty: train and export it again");
    }
    return wanted;
}

}  // namespace

void Tensor::copy_to(void* destination) const {
    auto* next = static_cast<std::byte*>(destination);
    for (const auto piece : pieces) next = std::ranges::copy(piece, next).out;
}

Request::Request(RequestHandle* handle, const mipl_model* model) : handle(handle) {
    Inputs inputs = read_inputs(handle);
    if (!inputs[kInstances]) refuse("the input instances is missing");
    instances = std::move(*inputs[kInstances]);
    if (instances.shape[1] != mipl_width(model)) {
        refuse("instances have " + to_string(instances.shape[1]) + " features, but the model takes " +
               to_string(mipl_width(model)));
    }
    offsets = read_offsets(inputs[kOffsets], instance_count());
    candidates = std::move(inputs[kCandidates]);
    if (candidates && (candidates->shape[0] != bag_count() || candidates->shape[1] != mipl_class_count(model))) {
        refuse("candidates must have shape [" + to_string(bag_count()) + ", " + to_string(mipl_class_count(model)) +
               "], bags by classes");
    }
    wanted = read_wanted(handle, candidates.has_value(), mipl_has_novelty(model));
}

}  // namespace mipl::triton
