// What stands behind the C interface's two handles. Failures are the core's exceptions.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <span>

#include "core/model.h"
#include "core/novelty.h"
#include "mipl.h"

// An open model.mipl that has passed its probes.
struct mipl_model {
    // The options are checked. Throws std::invalid_argument only for a fault of the file.
    mipl_model(std::span<const std::byte> content, const mipl_options& options);

    // `inputs` has no outputs yet.
    void predict(mipl::Batch inputs, const mipl_outputs& outputs) const;
    // Throws NotCovered if the model has none.
    const mipl::Novelty& require_novelty() const;

    int threads;
    std::unique_ptr<mipl::Model> forward;
    std::vector<std::string> classes;
    std::map<std::string, std::string, std::less<>> texts;  // the entries that hold just one
    std::vector<double> calibration;
    std::optional<mipl::Novelty> novelty;
};

struct mipl_bag {
    mipl_bag(const mipl_model& model, const mipl_bag_options& options);

    void add(const float* instances, int64_t rows);
    void predict(const uint8_t* candidates, const mipl_outputs& outputs);
    void clear();

    const mipl_model& model;
    std::unique_ptr<mipl::GrowingBag> growing;
    std::optional<mipl::Novelty::Tally> tally;
};
