#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "worker/models/model.h"

namespace kvtrain {

struct Evaluation {
  uint64_t examples = 0;
  double loss = 0;
  double accuracy = 0;
  // For two classes, when the examples have both.
  std::optional<double> auc;
};

// The chance that a positive example scores above a negative one, ties counting half.
std::optional<double> AreaUnderCurve(std::span<const double> scores,
                                     std::span<const int32_t> labels);

// Every worker calls it, scores its share of `data`, and gets the figures for all of it.
absl::StatusOr<Evaluation> Evaluate(Model& model, const ModelContext& context, const Dataset& data);

}  // namespace kvtrain
