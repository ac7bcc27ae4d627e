#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "worker/models/model.h"

namespace kvtrain {

// Batch norm's running statistics. Each copy of a model, on each worker, follows its own batches.
// The servers hold their mean, weighted by the examples that each has had since it last adopted it.
class RunningStatistics {
 public:
  // The model must outlive it.
  RunningStatistics(const ModelContext& context, const Model& model);

  absl::Status Declare();

  // Counts the examples of a step.
  void Count(size_t batch_size);
  // Sends this worker's statistics, from which the servers compute a new mean. Every worker calls
  // it.
  absl::Status Publish();
  // As Publish, for the start of a run: if no copy has had any examples, all get the same weight.
  absl::Status PublishFirst();
  // Sets every copy to the servers' mean, if there is one yet.
  absl::Status AdoptMean();

  // The servers' mean, as tensors to export.
  absl::StatusOr<std::vector<NamedTensor>> Mean();
  // Sets each statistic of every copy to the tensor that has its name and size, if there is one.
  absl::Status Assign(std::span<const NamedTensor> tensors);

  // This worker's own state, exactly: for each copy, its examples and then its values.
  std::vector<double> Save() const;
  // Returns false, having done nothing, for the state of another number of copies.
  absl::StatusOr<bool> Restore(std::span<const double> state);

 private:
  absl::Status Push(bool weighted);

  KVStore& store_;
  ComputeGroup& group_;
  const std::vector<std::vector<const Parameter*>> copies_;
  std::vector<size_t> examples_;
  // The number of values in one copy.
  size_t count_ = 0;
};

}  // namespace kvtrain
