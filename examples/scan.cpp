// Classifies one bag while it arrives, as a slide scanner would, from a line of numbers for every instance:
//
//     scan model.mipl < bag.csv
//
// It prints the class, the probabilities, the instance that counted most and, if the model has it, the novelty.
#include <mipl.h>

#include <algorithm>
#include <iomanip>
#include <iostream>
#include <memory>
#include <sstream>
#include <stdexcept>
#include <string>
#include <vector>

namespace {

void check(int status) {
    if (status != MIPL_OK) throw std::runtime_error(mipl_last_error());
}

std::vector<float> parse_instance(std::string line, size_t width) {
    std::replace(line.begin(), line.end(), ',', ' ');
    std::istringstream numbers(line);
    std::vector<float> instance;
    for (float number; numbers >> number;) instance.push_back(number);
    if (!numbers.eof() || instance.size() != width) {
        throw std::runtime_error("every line must hold " + std::to_string(width) + " numbers");
    }
    return instance;
}

void scan(const mipl_model* model) {
    mipl_bag_options options = MIPL_BAG_OPTIONS_INIT;
    options.novelty = mipl_has_novelty(model);
    mipl_bag* opened;
    check(mipl_bag_open(model, &options, &opened));
    const std::unique_ptr<mipl_bag, decltype(&mipl_bag_close)> bag(opened, mipl_bag_close);

    for (std::string line; std::getline(std::cin, line);) {
        if (line.find_first_not_of(" \t\r") == std::string::npos) continue;
        check(mipl_bag_add(bag.get(), parse_instance(line, mipl_width(model)).data(), 1));
    }

    const int64_t classes = mipl_class_count(model), heads = mipl_head_count(model);
    const int64_t instances = mipl_bag_instance_count(bag.get());
    std::vector<float> probabilities(classes), attention(instances * heads);
    int64_t label;
    float novelty;
    mipl_outputs outputs = MIPL_OUTPUTS_INIT;
    outputs.probabilities = probabilities.data();
    outputs.labels = &label;
    outputs.attention = attention.data();
    if (options.novelty) outputs.novelty = &novelty;
    check(mipl_bag_predict(bag.get(), nullptr, &outputs));

    const int64_t head = heads == 1 ? 0 : label;
    int64_t most = 0;
    for (int64_t i = 1; i < instances; ++i) {
        if (attention[i * heads + head] > attention[most * heads + head]) most = i;
    }
    std::cout << std::setprecision(9) << "class: " << mipl_class_name(model, label) << "\nprobabilities:";
    for (float probability : probabilities) std::cout << ' ' << probability;
    std::cout << "\nmost attended instance: " << most << '\n';
    if (options.novelty) std::cout << "novelty: " << novelty << '\n';
}

}  // namespace

int main(int argc, char** argv) {
    try {
        if (argc != 2) throw std::runtime_error("usage: scan model.mipl < bag.csv");
        mipl_model* opened;
        check(mipl_open(argv[1], nullptr, &opened));
        const std::unique_ptr<mipl_model, decltype(&mipl_close)> model(opened, mipl_close);
        scan(model.get());
    } catch (const std::exception& error) {
        std::cerr << "error: " << error.what() << '\n';
        return 2;
    }
}
