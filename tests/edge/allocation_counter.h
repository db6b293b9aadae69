#pragma once

#include <cstdint>

// The calls to malloc and its relatives so far, from every thread and library, or -1 where they cannot be counted.
int64_t allocation_count();
