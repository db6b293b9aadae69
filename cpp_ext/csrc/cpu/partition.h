// Divides the bags of a call into tasks of like cost, without a pass over them.
#pragma once

#include <cstdint>

#include "core/offsets.h"

namespace mipl::cpu {

inline int64_t divide_up(int64_t size, int64_t step) { return (size + step - 1) / step; }

// Task t takes bags [first_bag(t), first_bag(t + 1)): about `rows_per_task` rows, with each bag counted as one more.
struct Partition {
    Offsets offsets;
    int64_t bags;
    int64_t rows_per_task;

    int64_t tasks() const { return divide_up(offsets[bags] + bags, rows_per_task); }

    int64_t first_bag(int64_t task) const {
        int64_t low = 0, high = bags;
        while (low < high) {
            const int64_t middle = (low + high) / 2;
            if (offsets[middle] + middle < task * rows_per_task) {
                low = middle + 1;
            } else {
                high = middle;
            }
        }
        return low;
    }

    // Calls on_long(bag) for each of the task's bags with more than `long_rows` rows, and on_short(first, last)
    // for each run of the others.
    template <class OnShort, class OnLong>
    void visit(int64_t task, int64_t long_rows, const OnShort& on_short, const OnLong& on_long) const {
        const int64_t last = first_bag(task + 1);
        int64_t first = first_bag(task);
        for (int64_t bag = first; bag < last; ++bag) {
            if (offsets[bag + 1] - offsets[bag] <= long_rows) continue;
            if (first < bag) on_short(first, bag);
            on_long(bag);
            first = bag + 1;
        }
        if (first < last) on_short(first, last);
    }
};

}  // namespace mipl::cpu
