#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "kvstore/base/id_merger.h"
#include "worker/models/factor_plan.h"

namespace kvtrain {

// The factors by which a batch's rows, and their gradients, are multiplied. There may be none.
struct RowGates {
  void Clear() { gates.clear(); }
  // Table 0 has the weights, and table 1 the factors.
  void Scale(size_t table, std::span<float> rows) const;

  // By distinct id, and then by table.
  std::vector<std::array<float, 2>> gates;
};

// dcn's target statistics for one batch. For each field's key, and each cross of two, a table has
// the number of training examples and the sums of their labels. The network gets the count and the
// mean label as inputs, which tell it more about a rare key than an embedding could learn.
//
// An example's own label must never be among its inputs. It is not in the table yet during the
// first epoch, which counts each batch after it has been read, and is subtracted in later ones.
class TargetStatistics {
 public:
  struct Training {
    bool is_counted = false;
    // Chooses the keys that are passed off as new ones in this step.
    uint64_t seed = 0;
  };

  explicit TargetStatistics(const FactorPlan& plan);

  // The arguments must last until the next call. Returns the ids whose rows go into rows().
  std::span<const uint64_t> FindKeys(const Dataset& data, std::span<const size_t> examples);
  std::vector<float>& rows() { return rows_; }

  void ComputeInputs(const std::optional<Training>& training);
  // FactorPlan::statistics() values for each example, from the batch's `first` on.
  const float* inputs(size_t first) const { return inputs_.data() + first * plan_.statistics(); }
  // Appends the gates of the distinct ids of a part of the batch. They are near 0 for a rare key,
  // which keeps that key's rows from learning noise.
  void AppendGates(size_t first, const MergedIds& part, RowGates& gates) const;

  // Overwrites rows() with minus what the batch adds to them: the gradient for SGD at rate 1.
  void ComputeGradient();

 private:
  // Sets `label_` to the weighted row that the example adds.
  void ReadLabel(size_t example);

  const FactorPlan plan_;
  // The slots of an example are: all examples, the keyed fields, and the crosses.
  const size_t slots_;
  const size_t width_;

  const Dataset* data_ = nullptr;
  std::span<const size_t> examples_;
  IdMerger merger_;
  // These three are by example and slot.
  std::vector<uint64_t> keys_;
  std::vector<uint32_t> places_;
  std::vector<float> counts_;
  std::vector<float> rows_;
  std::vector<float> inputs_;
  std::vector<float> label_;
  std::vector<float> means_;
  std::vector<float> units_;
};

}  // namespace kvtrain
