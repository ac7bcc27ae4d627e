#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "worker/data/data.h"
#include "worker/models/model.h"
#include "worker/report/figures.h"

namespace kvtrain {

// The chance that a positive example scores above a negative one, ties counting half.
std::optional<double> AreaUnderCurve(std::span<const double> scores,
                                     std::span<const int32_t> labels);

// Every worker calls it, scores its share of the validation data, and gets the figures for all of
// it.
absl::StatusOr<Evaluation> Evaluate(Model& model, const ModelContext& context, const Data& data);

}  // namespace kvtrain
