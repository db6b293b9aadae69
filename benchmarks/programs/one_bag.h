// What the contenders for one bag share: PROGRAM MODEL BAG.csv [SECONDS]
//
// Each prints a line with the probabilities and then, given SECONDS, one with the median microseconds of a call.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <vector>

struct Bag {
    std::vector<float> values;
    int64_t rows = 0, width = 0;
};

inline Bag read_bag(const char* path) {
    Bag bag;
    std::FILE* file = std::fopen(path, "r");
    for (float value; file && std::fscanf(file, "%f", &value) == 1;) {
        bag.values.push_back(value);
        bag.rows += std::fgetc(file) == '\n';
    }
    if (bag.rows == 0) std::exit(2);
    std::fclose(file);
    bag.width = bag.values.size() / bag.rows;
    return bag;
}

// `call` fills `probabilities`.
template <class Call>
void report(int argc, char** argv, const std::vector<float>& probabilities, const Call& call) {
    call();
    for (float probability : probabilities) std::printf("%.9g ", probability);
    std::printf("\n");
    std::fflush(stdout);
    if (argc < 4) return;

    using Clock = std::chrono::steady_clock;
    const auto deadline = Clock::now() + std::chrono::duration<double>(std::atof(argv[3]));
    std::vector<double> times;
    for (Clock::time_point end; end < deadline;) {
        const auto start = Clock::now();
        call();
        end = Clock::now();
        times.push_back(std::chrono::duration<double, std::micro>(end - start).count());
    }
    std::sort(times.begin(), times.end());
    std::printf("%g\n", times[times.size() / 2]);
}
