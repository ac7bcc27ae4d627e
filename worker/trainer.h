#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "worker/data/data.h"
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
  TableOptions tables = {};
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
