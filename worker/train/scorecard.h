#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "worker/data/load/data.h"
#include "worker/metrics/auc_accumulator.h"
#include "worker/metrics/figures.h"

namespace kvtrain {

// Sums up how a model's outputs fit the labels, in a form that workers can add up. Weights count in
// all figures but those of the groups.
class Scorecard {
 public:
  // For a task like that of `data`. Of all the `examples`, it gets those from `first` on, in order.
  Scorecard(const Data& data, size_t examples, size_t first = 0);

  void Add(const Batch& batch, const float* logits);

  // The arrays to replace by their sums over all workers, each with a name. The count of examples
  // is in the last.
  std::vector<std::pair<std::string, std::span<double>>> sums();

  // Its loss is not finite if an output was not, or if all weights are 0.
  Evaluation Result() const;

 private:
  enum Total : uint8_t { kExamples, kWeight, kLoss, kCorrect, kTotals };

  void AddClasses(const Batch& batch, const float* logits);

  const std::optional<Scale> target_;
  const size_t outputs_;
  size_t next_;
  std::array<double, kTotals> totals_{};
  std::optional<AucAccumulator> auc_;
  // As RankWithinGroups takes them. Empty without groups.
  std::vector<double> ranked_;

  std::vector<int32_t> labels_;
  std::vector<float> losses_;
  std::vector<float> unused_gradient_;
};

}  // namespace kvtrain
