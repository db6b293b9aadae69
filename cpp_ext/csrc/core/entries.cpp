#include "core/entries.h"

#include <algorithm>
#include <bit>
#include <limits>
#include <stdexcept>

#include "core/checks.h"

namespace mipl {
namespace {

std::string describe(const Shape& shape) {
    std::string text;
    for (int64_t size : shape) {
        if (!text.empty()) text += ", ";
        text += size == kAnySize ? "any" : std::to_string(size);
    }
    return "[" + text + "]";
}

// Infinity stands for every value that is not finite.
float widen(uint16_t half) {
    const uint32_t exponent = half >> 10 & 31, fraction = half & 1023;
    float size = std::bit_cast<float>((exponent + 127 - 15) << 23 | fraction << 13);
    if (exponent == 0) size = fraction * 0x1p-24f;
    if (exponent == 31) size = std::numeric_limits<float>::infinity();
    return half >> 15 ? -size : size;
}

}  // namespace

void Entry::refuse(const std::string& reason) const { throw std::invalid_argument("'" + name + "' " + reason); }

void Entry::expect(EntryType wanted) const {
    if (type != wanted) refuse(std::string("must be ") + traits(wanted).name + ", not " + traits(type).name);
}

const Entry& Entry::shaped(const Shape& expected) const {
    const auto fits = [](int64_t size, int64_t wanted) { return wanted == kAnySize || size == wanted; };
    if (!std::ranges::equal(shape, expected, fits)) {
        refuse("has shape " + describe(shape) + ", expected " + describe(expected));
    }
    return *this;
}

std::vector<float> Entry::floats() const {
    std::vector<float> result;
    if (type == EntryType::float16) {
        result.resize(bytes.size() / 2);
        for (size_t i = 0; i < result.size(); ++i) {
            uint16_t half;
            std::memcpy(&half, &bytes[2 * i], 2);
            result[i] = widen(half);
        }
    } else {
        result = values<float>();
    }
    if (!all_finite(result.data(), std::ssize(result))) refuse("is not finite");
    return result;
}

std::vector<std::string> Entry::texts() const {
    expect(EntryType::text);
    if (!bytes.empty() && bytes.back() != std::byte{0}) refuse("does not end with a zero");
    std::vector<std::string> result;
    for (size_t at = 0; at < bytes.size(); at += result.back().size() + 1) {
        result.emplace_back(reinterpret_cast<const char*>(&bytes[at]));
    }
    return result;
}

std::string Entry::text() const {
    std::vector<std::string> all = texts();
    if (all.size() != 1) refuse("must hold one text");
    return std::move(all.front());
}

bool Entry::flag() const { return shaped({}).values<uint8_t>().front(); }

void Entries::add(Entry entry) {
    if (has(entry.name)) entry.refuse("is there twice");
    std::string name = entry.name;
    by_name_.emplace(std::move(name), std::move(entry));
}

const Entry& Entries::operator[](const std::string& name) const {
    const auto found = by_name_.find(name);
    if (found == by_name_.end()) throw std::invalid_argument("'" + name + "' is missing");
    return found->second;
}

Entries Entries::under(const std::string& prefix) const {
    Entries part;
    for (const auto& [name, entry] : by_name_) {
        if (name.starts_with(prefix)) part.by_name_.emplace(name.substr(prefix.size()), entry);
    }
    return part;
}

}  // namespace mipl
