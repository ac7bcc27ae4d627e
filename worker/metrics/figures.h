// What a trainer tells of its progress.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

namespace kvtrain {

// After one of this worker's steps.
struct StepReport {
  // Both count from 1, and steps run on through the epochs.
  size_t epoch;
  uint64_t step;
  // What all workers have been dealt so far, and are in each epoch.
  uint64_t examples;
  uint64_t epoch_size;
  // Of this worker's batch.
  double loss;
};

struct Evaluation {
  bool operator==(const Evaluation&) const = default;

  uint64_t examples = 0;
  double loss = 0;
  // For classes.
  std::optional<double> accuracy;
  // For two classes, when the examples have both.
  std::optional<double> auc;
  // For regression, whose loss is its square.
  std::optional<double> rmse;
};

// The figures of all workers together.
struct EpochReport {
  size_t epoch = 0;
  uint64_t step = 0;
  double lr = 0;
  double train_loss = 0;
  // Since the start. The time leaves out validation.
  uint64_t train_examples = 0;
  double train_seconds = 0;
  std::optional<Evaluation> valid;
};

}  // namespace kvtrain
