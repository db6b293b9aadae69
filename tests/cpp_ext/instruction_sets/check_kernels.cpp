// Every CPU kernel of every instruction set that this processor has, against plain loops in double precision.
// It needs no Python, no files and no threads, so that emulators of other processors can run it.
//
// Its arguments name sets that must be among them. It prints a line for each set, and exits with 1 on a fault.
#include <algorithm>
#include <cmath>
#include <cstdio>
#include <limits>
#include <numeric>
#include <random>
#include <string>
#include <vector>

#include "cpu/instruction_set.h"
#include "cpu/packed_layer.h"
#include "random_layers.h"
#include "training/kernels.h"

namespace {

using namespace mipl;
using namespace mipl::cpu;
using Floats = std::vector<float>;

constexpr float kNaN = std::numeric_limits<float>::quiet_NaN();
constexpr float kUntouched = -12345.0f;

int faults = 0;
int64_t compared = 0;

void expect(bool holds, const char* what) {
    ++compared;
    if (!holds && ++faults <= 10) std::printf("wrong: %s\n", what);
}

void expect_near(double actual, double exact, double tolerance, const char* what) {
    expect(std::abs(actual - exact) <= tolerance, what);
}

Floats run_layer(const Kernels& kernels, const Linear& linear, const Floats& x, Input input, Activation activation) {
    const PackedLayer layer(kernels, linear, input, activation);
    const int64_t rows = std::ssize(x) / linear.inputs;
    Floats y(rows * linear.outputs + 1, kUntouched), scratch(rows * layer.scratch_width());
    layer(x.data(), rows, y.data(), scratch.data());
    expect(y.back() == kUntouched, "a layer wrote past its outputs");
    y.pop_back();
    return y;
}

struct Shape {
    int64_t rows, inputs, outputs;
};

// Around every vector width, block and panel.
constexpr Shape kShapes[] = {{1, 1, 1},   {2, 3, 2},    {5, 6, 7},    {7, 17, 1},  {4, 16, 16},
                             {13, 37, 70}, {8, 130, 129}, {3, 65, 200}, {7, 300, 33}};

void check_plain_layers(const Kernels& kernels, Random& random) {
    for (const auto [rows, inputs, outputs] : kShapes) {
        for (const Input input : {Input::any, Input::after_relu}) {
            const bool relu = random.below(2);
            const Linear linear = random_plain_layer(random, outputs, inputs);
            const Floats x = random.floats(rows * inputs, input == Input::after_relu ? 0.0f : -1.0f);
            const Floats y = run_layer(kernels, linear, x, input, relu ? Activation::relu : Activation::none);
            for (int64_t row = 0; row < rows; ++row) {
                for (int64_t output = 0; output < outputs; ++output) {
                    const float* weight = &linear.weight[output * inputs];
                    const double exact =
                        std::inner_product(weight, weight + inputs, &x[row * inputs], double{linear.bias[output]});
                    expect_near(y[row * outputs + output], relu ? std::max(exact, 0.0) : exact, 1e-4, "fp32 layer");
                }
            }
        }
    }
}

// The sum of codes times levels, for each row and output, and the layer's result from it.
void check_quantised(const Kernels& kernels, const Linear& linear, const Floats& x, double tolerance) {
    const int64_t inputs = linear.inputs;
    const Quantised& given = *linear.quantised;
    const Floats y = run_layer(kernels, linear, x, Input::any, Activation::none);
    for (int64_t row = 0; row < std::ssize(x) / inputs; ++row) {
        const float* values = &x[row * inputs];
        const auto [low, high] = std::minmax_element(values, values + inputs);
        const float step = std::max((*high - *low) / 127, 1e-20f);
        std::vector<double> rounded;
        for (int64_t i = 0; i < inputs; ++i) {
            rounded.push_back(*low + double{step} * std::nearbyint((values[i] - *low) * (1 / step)));
        }
        double projections[Quantised::kRank];
        for (int k = 0; k < Quantised::kRank; ++k) {
            projections[k] = std::inner_product(values, values + inputs, &given.down[k * inputs], 0.0);
        }
        for (int64_t output = 0; output < linear.outputs; ++output) {
            const double in_levels =
                std::inner_product(rounded.begin(), rounded.end(), &given.levels[output * inputs], 0.0);
            const double thin =
                std::inner_product(projections, std::end(projections), &given.up[output * Quantised::kRank], 0.0);
            expect_near(y[row * linear.outputs + output], in_levels * given.steps[output] + thin + linear.bias[output],
                        tolerance, tolerance == 0 ? "int8 integers" : "int8 layer");
        }
    }
}

void check_quantised_layers(const Kernels& kernels, Random& random) {
    for (const auto [rows, inputs, outputs] : kShapes) {
        Linear linear = random_quantised_layer(random, outputs, inputs);
        expect(sums_fit(linear), "the limits of a group");
        Floats x = random.floats(rows * inputs, -1.0f);
        check_quantised(kernels, linear, x, 2e-5);

        x[random.below(inputs)] = kNaN;
        const Floats y = run_layer(kernels, linear, x, Input::any, Activation::relu);
        for (int64_t i = 0; i < rows * outputs; ++i) expect(std::isnan(y[i]) == (i < outputs), "NaN in int8");

        // With steps of one the outputs are the integer sums themselves. Most codes are the largest, and every
        // group of levels is at its limit, so any saturation shows.
        std::ranges::fill(linear.quantised->steps, 1.0f);
        std::ranges::fill(linear.quantised->up, 0.0f);
        std::ranges::fill(linear.bias, 0.0f);
        for (float& value : x) value = static_cast<float>(random.below(8) ? 127 : random.below(128));
        for (int64_t row = 0; row < rows; ++row) {
            x[row * inputs] = 127;
            x[(row + 1) * inputs - 1] = 0;
        }
        check_quantised(kernels, linear, x, 0);
    }
}

// An int8 layer scales a few rows at a time, as it codes them.
void check_scaled_layers(const Kernels& kernels, Random& random) {
    for (const auto [rows, inputs, outputs] : kShapes) {
        const Linear linear = random_quantised_layer(random, outputs, inputs);
        const PackedLayer layer(kernels, linear, Input::any, Activation::none);
        const Floats low(inputs, -1), high(inputs, 1), mean = random.floats(inputs, -1), scale = random.floats(inputs, -1);
        Floats x = random.floats(rows * inputs, -1), scaled = x, y(rows * outputs), scratch(rows * layer.scratch_width());
        for (int64_t i = 0; i < rows * inputs; ++i) scaled[i] = (x[i] - mean[i % inputs]) * scale[i % inputs];
        const Floats expected = run_layer(kernels, linear, scaled, Input::any, Activation::none);
        const Scaling scaling{low.data(), high.data(), mean.data(), scale.data()};
        const auto run = [&, rows = rows] {
            return layer.scale_and_run(scaling, x.data(), rows, scaled.data(), y.data(), scratch.data());
        };
        expect(run() && y == expected, "int8 with scaling");
        for (int64_t row = 0; row < rows; ++row) {
            float& value = x[row * inputs + random.below(inputs)];
            value = row % 2 ? kNaN : 2;
            expect(!run(), "int8 outside the limits");
            value = 0;
        }
    }
}

void check_rowwise(const Kernels& kernels, Random& random) {
    for (const auto [rows, width, unused] : kShapes) {
        Floats x = random.floats(2 * rows * width, -1.0f), y(rows * width);
        for (float& value : x) value *= 9;
        const Floats mean = random.floats(width, -1.0f), scale = random.floats(width, -1.0f);

        kernels.gate(x.data(), rows, width, y.data());
        for (int64_t i = 0; i < rows * width; ++i) {
            const float* v = &x[i / width * 2 * width + i % width];
            expect_near(y[i], std::tanh(double{v[0]}) / (1 + std::exp(-double{v[width]})), 1e-6, "gate");
        }

        kernels.softmax_rows(x.data(), rows, width, y.data());
        for (int64_t first = 0; first < rows * width; first += width) {
            double total = 0;
            for (int64_t i = first; i < first + width; ++i) total += std::exp(double{x[i]});
            for (int64_t i = first; i < first + width; ++i) expect_near(y[i], std::exp(x[i]) / total, 1e-6, "softmax");
        }

        std::vector<float> low(x.begin(), x.begin() + width), high = low;
        for (int64_t i = 0; i < rows * width; ++i) {
            low[i % width] = std::min(low[i % width], x[i]);
            high[i % width] = std::max(high[i % width], x[i]);
        }
        const cpu::Scaling scaling{low.data(), high.data(), mean.data(), scale.data()};
        expect(kernels.scale_rows(x.data(), rows, width, scaling, y.data()), "rows within their limits");
        for (int64_t i = 0; i < rows * width; ++i) {
            expect(y[i] == (x[i] - mean[i % width]) * scale[i % width], "scaled rows");
        }
        const int64_t at = random.below(rows * width);
        for (float fault : {kNaN, -std::numeric_limits<float>::infinity(), low[at % width] - 1, high[at % width] + 1}) {
            x[at] = fault;
            expect(!kernels.scale_rows(x.data(), rows, width, scaling, y.data()), "rows outside their limits");
        }
    }
}

// An array of any element type, which starts with values from 1/2 to 1 of either sign.
class Elements {
public:
    Elements(ElementType type, int64_t count, Random& random) : type_(type), floats_(count), shorts_(count) {
        for (int64_t i = 0; i < count; ++i) {
            const int64_t sign = random.below(2), fraction = random.below(128);
            floats_[i] = static_cast<float>((1 - 2 * sign) * (128 + fraction)) / 256;
            shorts_[i] = sign << 15 | (type == ElementType::float16 ? 14 << 10 | fraction << 3 : 126 << 7 | fraction);
        }
    }

    void* data() { return type_ == ElementType::float32 ? static_cast<void*>(floats_.data()) : shorts_.data(); }

    double operator[](int64_t i) const {
        if (type_ == ElementType::float32) return floats_[i];
        const int fraction_bits = type_ == ElementType::float16 ? 10 : 7, bias = (1 << (14 - fraction_bits)) - 1;
        const int exponent = (shorts_[i] & 0x7fff) >> fraction_bits, fraction = shorts_[i] % (1 << fraction_bits);
        const int whole = fraction + (exponent > 0 ? 1 << fraction_bits : 0);
        return std::ldexp(shorts_[i] >> 15 ? -whole : whole, std::max(exponent, 1) - bias - fraction_bits);
    }

private:
    ElementType type_;
    Floats floats_;
    std::vector<uint16_t> shorts_;
};

std::vector<double> exact_weights(const std::vector<double>& scores, double temperature) {
    const double count = scores.size(), mean = std::accumulate(scores.begin(), scores.end(), 0.0) / count;
    double squares = 0, total = 0;
    for (const double score : scores) squares += (score - mean) * (score - mean);
    const double deviation = std::sqrt(squares / std::max(count - 1, 1.0) + kVarianceFloor);
    std::vector<double> weights;
    for (const double score : scores) total += weights.emplace_back(std::exp(score / deviation / temperature));
    for (double& weight : weights) weight /= total;
    return weights;
}

// One bag, both passes. A score's gradient is checked by a central difference.
void check_pooling(const Kernels& kernels, Random& random, ElementType type, int64_t rows, int64_t heads,
                   int64_t width) {
    const int64_t size = heads * width, offsets[] = {0, rows};
    Elements values(type, rows * size, random), grad_values = values, pooled(type, size, random), grad = pooled;
    const Floats scores = random.floats(rows * heads, -1.0f);
    Floats weights(rows * heads), grad_scores(rows * heads), scratch(size);
    const PoolInputs inputs{values.data(), scores.data(), {offsets, true}, rows, 1, heads, width, type, true, 0.5f};
    kernels.pool_bags({inputs, pooled.data(), weights.data()}, 0, 1, scratch.data());
    kernels.backward_bags({inputs, weights.data(), grad.data(), nullptr, grad_values.data(), grad_scores.data()}, 0, 1);

    const double tolerance = type == ElementType::float32 ? 1e-5 : type == ElementType::float16 ? 3e-4 : 2.1e-3;
    for (int64_t head = 0; head < heads; ++head) {
        std::vector<double> own, dots(rows);
        for (int64_t row = 0; row < rows; ++row) own.push_back(scores[row * heads + head]);
        const std::vector<double> exact = exact_weights(own, inputs.temperature);
        for (int64_t at = head * width; at < (head + 1) * width; ++at) {
            double sum = 0;
            for (int64_t row = 0; row < rows; ++row) {
                sum += exact[row] * values[row * size + at];
                dots[row] += grad[at] * values[row * size + at];
                expect_near(grad_values[row * size + at], exact[row] * grad[at], tolerance, "gradient of values");
            }
            expect_near(pooled[at], sum, tolerance, "pooled values");
        }
        const int64_t row = random.below(rows);
        const auto loss_with = [&](double nudge) {
            std::vector<double> nudged = own;
            nudged[row] += nudge;
            return std::inner_product(dots.begin(), dots.end(), exact_weights(nudged, inputs.temperature).begin(), 0.0);
        };
        expect_near(weights[row * heads + head], exact[row], 1e-5, "attention weights");
        expect_near(grad_scores[row * heads + head], (loss_with(1e-6) - loss_with(-1e-6)) / 2e-6, 1e-3,
                    "gradient of scores");
    }
}

void check_product(const training::Kernels& kernels, Random& random, Shape shape, bool is_sparse, bool transposed) {
    const auto [rows, depth, columns] = shape;
    const Floats a = random.floats(rows * depth, 0), b = random.floats(depth * columns, -1);
    const Floats bias = random.floats(columns, -1);
    const int64_t by_row = transposed ? 1 : depth, by_depth = transposed ? rows : 1;
    Floats c(rows * columns + 1, kUntouched);
    kernels.multiply({rows, depth, columns, a.data(), by_row, by_depth, b.data(), columns, c.data(), columns, bias.data()},
                     is_sparse);
    expect(c.back() == kUntouched, "a product wrote past its result");
    for (int64_t row = 0; row < rows; ++row) {
        for (int64_t column = 0; column < columns; ++column) {
            double exact = bias[column];
            for (int64_t i = 0; i < depth; ++i) exact += double{a[row * by_row + i * by_depth]} * b[i * columns + column];
            expect_near(c[row * columns + column], exact, 1e-4, "training's product");
        }
    }
}

// Those of a training step's kernels that are not plain loops.
void check_training(const training::Kernels& kernels, Random& random) {
    for (const bool is_sparse : {false, true}) {
        for (const bool transposed : {false, true}) {
            for (const Shape shape : kShapes) check_product(kernels, random, shape, is_sparse, transposed);
            check_product(kernels, random, {19, 70, 128}, is_sparse, transposed);
        }
    }
    constexpr int kCount = 101;
    for (const float scale : {3.0f, 200.0f}) {
        const Floats v = random.floats(kCount, -1, scale), u = random.floats(kCount, -1, scale);
        Floats tanh = v, sigmoid = u, slope = u, gated(kCount), softplus(kCount);
        kernels.gate(kCount, tanh.data(), sigmoid.data(), gated.data());
        kernels.softplus(kCount, slope.data(), softplus.data());
        for (int i = 0; i < kCount; ++i) {
            const double e = std::exp(double{u[i]}), exact_tanh = std::tanh(double{v[i]}), exact_sigmoid = e / (1 + e);
            expect_near(tanh[i], exact_tanh, 1e-6, "training's tanh");
            expect_near(sigmoid[i], exact_sigmoid, 1e-6, "training's sigmoid");
            expect_near(gated[i], exact_tanh * exact_sigmoid, 1e-6, "training's gate");
            expect_near(softplus[i], std::log1p(e), 1e-5 * std::log1p(e) + 1e-15, "softplus");
            expect_near(slope[i], exact_sigmoid, 1e-6, "the slope of softplus");
        }
    }
}

void check_twister(const training::Kernels& kernels) {
    constexpr int kWords = training::Twister::kWords;
    std::mt19937 expected(5);
    training::Twister twister{{5}, kWords};
    for (int i = 1; i < kWords; ++i) twister.words[i] = 1812433253 * (twister.words[i - 1] ^ twister.words[i - 1] >> 30) + i;
    for (const int count : {3, 700, 1, 312, 401}) {
        std::vector<uint64_t> bits(count);
        kernels.draw_bits(twister, count, bits.data());
        for (const uint64_t pair : bits) expect(pair >> 32 == expected() && (pair & 0xffffffff) == expected(), "twister");
        ++twister.used, expected();  // so that every other call splits a pair between two twists
    }
}

void check_all(const Kernels& kernels) {
    Random random;
    check_plain_layers(kernels, random);
    check_quantised_layers(kernels, random);
    check_scaled_layers(kernels, random);
    check_rowwise(kernels, random);
    check_training(training::active_kernels(), random);
    check_twister(training::active_kernels());
    for (const ElementType type : {ElementType::float32, ElementType::float16, ElementType::bfloat16}) {
        for (const int64_t rows : {1, 3, 4, 7, 18, 150}) {
            check_pooling(kernels, random, type, rows, 1, rows < 20 ? 133 : 6);
            check_pooling(kernels, random, type, rows, 19, 1);
            check_pooling(kernels, random, type, rows, 3, 5);
        }
    }
}

}  // namespace

int main(int count, char** required) {
    const std::vector<std::string> sets = instruction_sets();
    for (int i = 1; i < count; ++i) expect(std::ranges::count(sets, required[i]) == 1, required[i]);
    for (const std::string& name : sets) {
        compared = 0;
        use_instruction_set(name);
        check_all(active_kernels());
        std::printf("%s: %lld values compared\n", name.c_str(), static_cast<long long>(compared));
    }
    std::printf("%d faults\n", faults);
    return faults > 0;
}
