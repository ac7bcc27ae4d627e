// The area under the ROC curve (AUC): the chance that a positive example scores above a negative
// one, ties counting half. There is none unless the examples have both classes.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

namespace kvtrain {

// `scored` has two numbers for each example: its score, and its label of 0 or 1.
std::optional<double> ExactAuc(std::span<const double> scored);
// `bins` has the negatives and the positives of each score, in rising order of the scores.
std::optional<double> AucOfBins(std::span<const double> bins);

// Collects the logits of examples in a bounded form that workers can add up.
class AucAccumulator {
 public:
  // Up to this many are kept one by one. More are counted in bins, 2^-13 wide from -16 to 16.
  static constexpr size_t kMaxExact = 1 << 18;

  explicit AucAccumulator(size_t examples)
      : exact_(examples <= kMaxExact), cells_(2 * (exact_ ? examples : kMaxExact)) {}

  // Each example is added on one worker.
  void Add(size_t example, float logit, int32_t label, double weight = 1);
  // The caller replaces these by their sums over all workers.
  std::span<double> cells() { return cells_; }

  std::optional<double> AreaUnderCurve() const;

 private:
  bool exact_;
  // Pairs: an example's logit and signed weight, or a bin's negatives and positives.
  std::vector<double> cells_;
};

}  // namespace kvtrain
