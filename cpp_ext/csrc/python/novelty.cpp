// mipl_ext._cpu.Novelty.
#include "core/novelty.h"

#include <nanobind/ndarray.h>

#include <memory>
#include <stdexcept>

#include "core/checks.h"
#include "core/cores.h"
#include "python/bindings.h"
#include "python/entries.h"

namespace nb = nanobind;

namespace mipl {
namespace {

using Matrix = nb::ndarray<const float, nb::ndim<2>, nb::c_contig, nb::device::cpu>;
using Bounds = nb::ndarray<const int64_t, nb::ndim<1>, nb::c_contig, nb::device::cpu>;
using Result = nb::ndarray<nb::numpy, float>;

struct BoundNovelty {
    Novelty novelty;
    int threads = available_threads();
};

Result new_array(std::initializer_list<size_t> shape) {
    size_t count = 1;
    for (size_t size : shape) count *= size;
    auto values = std::make_unique_for_overwrite<float[]>(count);
    const nb::capsule owner(values.get(), [](void* memory) noexcept { delete[] static_cast<float*>(memory); });
    return Result(values.release(), shape, owner);
}

void require_width(const Matrix& rows, int64_t width) {
    if (static_cast<int64_t>(rows.shape(1)) != width) throw std::invalid_argument("the rows have the wrong width");
}

Result measure(const BoundNovelty& self, const Matrix& instances, const Bounds& offsets) {
    require_width(instances, self.novelty.features());
    if (offsets.size() == 0) throw std::invalid_argument("offsets must have shape [B + 1]");
    Batch batch{};
    batch.offsets = {offsets.data(), true};
    batch.rows = instances.shape(0);
    batch.bags = offsets.size() - 1;
    check_offsets(batch);
    Result measures = new_array({offsets.size() - 1, Novelty::kMeasureCount});
    const nb::gil_scoped_release release;
    self.novelty.measure(instances.data(), batch.offsets, batch.bags,
                         reinterpret_cast<Novelty::Measures*>(measures.data()), self.threads);
    return measures;
}

Result measure_pieces(const BoundNovelty& self, const nb::iterable& pieces) {
    Novelty::Tally tally;
    self.novelty.start(tally);
    for (nb::handle piece : pieces) {
        const auto instances = nb::cast<Matrix>(piece);
        require_width(instances, self.novelty.features());
        const nb::gil_scoped_release release;
        self.novelty.add(tally, instances.data(), instances.shape(0));
    }
    Result measures = new_array({1, Novelty::kMeasureCount});
    std::ranges::copy(self.novelty.measure(tally), measures.data());
    return measures;
}

Result quantiles(const BoundNovelty& self, const Matrix& measures) {
    require_width(measures, Novelty::kMeasureCount);
    Result result = new_array({measures.shape(0)});
    const auto* by_bag = reinterpret_cast<const Novelty::Measures*>(measures.data());
    for (size_t bag = 0; bag < measures.shape(0); ++bag) result.data()[bag] = self.novelty.quantile(by_bag[bag]);
    return result;
}

void construct(BoundNovelty* self, const nb::dict& arrays) {
    new (self) BoundNovelty{Novelty(BorrowedEntries(arrays))};
}

}  // namespace

void bind_novelty(nb::module_& module) {
    auto type = nb::class_<BoundNovelty>(module, "Novelty")
                    .def("__init__", construct)
                    .def("measure", measure)
                    .def("measure_pieces", measure_pieces)
                    .def("quantiles", quantiles);
    type.attr("UNFAMILIAR") = Novelty::kUnfamiliar;
    type.attr("DIRECTIONS") = Novelty::kDirections;
    type.attr("CLUSTERS") = Novelty::kClusters;
    type.attr("MEASURES") = int{Novelty::kMeasureCount};
    type.attr("REACH") = int{Novelty::kReach};
}

}  // namespace mipl
