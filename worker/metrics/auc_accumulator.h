#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

namespace kvtrain {

// The logits of examples in two classes, in a form that workers can add up.
class AucAccumulator {
 public:
  // Up to this many are kept one by one. More are counted in bins, 2^-13 wide from -16 to 16.
  static constexpr size_t kMaxExact = 1 << 18;

  explicit AucAccumulator(size_t examples)
      : exact_(examples <= kMaxExact), cells_(2 * (exact_ ? examples : kMaxExact)) {}

  // Each example is added on one worker.
  void Add(size_t example, float logit, int32_t label);
  // To be replaced by their sums over all workers.
  std::span<double> cells() { return cells_; }

  // The chance that a positive example scores above a negative one, ties counting half.
  std::optional<double> AreaUnderCurve() const;

 private:
  bool exact_;
  // Pairs: an example's logit and label, or a bin's negatives and positives.
  std::vector<double> cells_;
};

}  // namespace kvtrain
