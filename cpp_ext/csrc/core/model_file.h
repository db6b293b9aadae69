// The container of model.mipl, whose layout is in docs/edge.md. It knows nothing of what the entries mean.
#pragma once

#include <span>
#include <vector>

#include "core/entries.h"

namespace mipl {

// Both readers throw std::invalid_argument, with a message that follows the file's name: "is cut off: ...".

// Reads no further than the header unless that is a model's, and gives the size that the file has.
std::vector<std::byte> read_model_file(const char* path);

// Views of `content`. Every size is checked against the bytes that are left before it is used.
Entries parse_model_file(std::span<const std::byte> content);

// The entries go in the order of their names, so equal entries give equal bytes.
std::vector<std::byte> serialise_model_file(const Entries& entries);

// Sets the size and the checksum in the header of `content`, which is a multiple of eight bytes long.
void seal_model_file(std::span<std::byte> content);

}  // namespace mipl
