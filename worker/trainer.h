#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "worker/data/load.h"
#include "worker/evaluation.h"
#include "worker/models/recipes.h"

namespace kvtrain {

struct TrainOptions {
  Recipe recipe;
  Compression compression;
  size_t epochs = 10;
  // For each worker.
  size_t batch_size = 64;
  uint64_t seed = 0;
};

// After one of this worker's steps.
struct StepReport {
  // Both count from 1, and steps run on through the epochs.
  size_t epoch;
  uint64_t step;
  // What all workers have been dealt so far, and will be in the end.
  uint64_t examples;
  uint64_t total_examples;
  // Of this worker's batch.
  double loss;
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

struct TrainResult {
  EpochReport last_epoch;
  // The byte counts and the counts of faults, summed over all workers.
  Stats traffic;
  // On rank 0 only.
  std::vector<NamedTensor> model;
};

class TrainObserver {
 public:
  virtual ~TrainObserver() = default;
  virtual absl::Status OnStep(const StepReport& /*report*/) { return absl::OkStatus(); }
  virtual absl::Status OnEpoch(const EpochReport& /*report*/) { return absl::OkStatus(); }
};

// One worker's part in training. All workers call it with the same options and data.
absl::StatusOr<TrainResult> Train(const TrainOptions& options, const Data& data,
                                  ComputeGroup& computes, KVStore& store, TrainObserver& observer);

}  // namespace kvtrain
