// The figures that a trainer reports.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <string>

namespace kvtrain {

// Made after each of this worker's steps.
struct StepReport {
  // Both count from 1, and steps run on through the epochs.
  size_t epoch;
  uint64_t step;
  // The examples that all workers have trained on since the start.
  uint64_t examples;
  // The examples in an epoch, or 0 if that is unknown.
  uint64_t epoch_size;
  // The mean loss of this worker's batch.
  double loss;
};

// A model's figures on the validation data.
struct Evaluation {
  bool operator==(const Evaluation&) const = default;

  uint64_t examples = 0;
  double loss = 0;
  // Those of "accuracy", "auc", "rmse", "group_auc" and "ndcg" that apply to the task, and the
  // user's own metrics.
  std::map<std::string, double> metrics;
};

// The figures of all workers together, at the end of an epoch.
struct EpochReport {
  size_t epoch = 0;
  uint64_t step = 0;
  double lr = 0;
  double train_loss = 0;
  // Both count from the start of the run. The time leaves out validation.
  uint64_t train_examples = 0;
  double train_seconds = 0;
  std::optional<Evaluation> valid;
};

}  // namespace kvtrain
