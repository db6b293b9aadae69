// A model as named, typed arrays. Both model.mipl and Python hand one to the core in this form.
#pragma once

#include <cstdint>
#include <cstring>
#include <map>
#include <span>
#include <string>
#include <vector>

namespace mipl {

// The numbers are those in model.mipl. A text's elements are the bytes of UTF-8 strings, each ended by a zero.
enum class EntryType : uint8_t { text, boolean, int8, uint8, int32, int64, float16, float32, float64 };

struct EntryTypeTraits {
    const char* name;  // NumPy's, but for a text
    int bytes;
};
inline constexpr EntryTypeTraits kEntryTypes[] = {{"text", 1},    {"bool", 1},    {"int8", 1},
                                                  {"uint8", 1},   {"int32", 4},   {"int64", 8},
                                                  {"float16", 2}, {"float32", 4}, {"float64", 8}};

inline const EntryTypeTraits& traits(EntryType type) { return kEntryTypes[static_cast<int>(type)]; }

using Shape = std::vector<int64_t>;
inline constexpr int64_t kAnySize = -1;

// A view of memory that others own, and that need not be aligned. Its accessors copy, and throw
// std::invalid_argument, naming the entry, if it is not of their type.
struct Entry {
    std::string name;
    EntryType type;
    Shape shape;
    std::span<const std::byte> bytes;

    // Returns the entry, if it has this shape.
    const Entry& shaped(const Shape& expected) const;

    template <class T>
    std::vector<T> values() const {
        expect(type_of(T{}));
        std::vector<T> copy(bytes.size() / sizeof(T));
        if (!copy.empty()) std::memcpy(copy.data(), bytes.data(), bytes.size());
        return copy;
    }
    std::vector<float> floats() const;  // from float32 or float16, and all finite
    std::vector<std::string> texts() const;
    std::string text() const;  // of an entry that has just one
    bool flag() const;

    [[noreturn]] void refuse(const std::string& reason) const;

private:
    static EntryType type_of(uint8_t) { return EntryType::boolean; }
    static EntryType type_of(int8_t) { return EntryType::int8; }
    static EntryType type_of(int64_t) { return EntryType::int64; }
    static EntryType type_of(float) { return EntryType::float32; }
    static EntryType type_of(double) { return EntryType::float64; }
    void expect(EntryType wanted) const;
};

class Entries {
public:
    // Throws for a name that is there already.
    void add(Entry entry);

    bool has(const std::string& name) const { return by_name_.contains(name); }
    // Throws for a name that is missing.
    const Entry& operator[](const std::string& name) const;
    // Those whose names start with `prefix`, under the rest of their names.
    Entries under(const std::string& prefix) const;

    auto begin() const { return by_name_.begin(); }
    auto end() const { return by_name_.end(); }

private:
    std::map<std::string, Entry> by_name_;
};

}  // namespace mipl
