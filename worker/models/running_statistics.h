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

  // After each step.
  void Count(size_t batch_size);
  // Every worker calls it, to renew the mean.
  absl::Status Publish();
  // Publish, for the start of a run: where no copy has had any examples, they count alike.
  absl::Status PublishFirst();
  // Every copy takes the mean, if there is one yet.
  absl::Status Adopt();

  // That mean, as an export would have it.
  absl::StatusOr<std::vector<NamedTensor>> Mean();
  // Every copy takes the tensors that have its names and shapes.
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
  // Of a copy's values.
  size_t count_ = 0;
};

}  // namespace kvtrain
