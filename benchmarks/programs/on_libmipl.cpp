#include <mipl.h>

#include "one_bag.h"

int main(int argc, char** argv) {
    const Bag bag = read_bag(argv[2]);
    mipl_model* model;
    if (mipl_open(argv[1], nullptr, &model) != MIPL_OK) return 2;
    const int64_t offsets[] = {0, bag.rows};
    std::vector<float> probabilities(mipl_class_count(model));
    report(argc, argv, probabilities, [&] {
        if (mipl_predict(model, bag.values.data(), bag.rows, offsets, 1, probabilities.data()) != MIPL_OK) std::exit(2);
    });
    mipl_close(model);
}
