#pragma once

#include <string>
#include <vector>

#include "worker/data/load/data.h"
#include "worker/train/evaluation.h"
#include "worker/train/train_options.h"

namespace kvtrain {

struct TrainResult {
  // The run was saved and stopped on request, and the rest means nothing.
  bool stopped = false;
  roll::Position end;
  // The epoch whose model this is.
  roll::EpochResult exported;
  // The byte counts and the counts of faults, summed over all workers.
  Stats traffic;
  // On the leader only.
  std::vector<NamedTensor> model;
};

class TrainObserver {
 public:
  virtual ~TrainObserver() = default;

  // Asked before each roll call. One worker's wish stops all of them.
  virtual bool WantsToStop() { return false; }
  virtual absl::Status OnPlan(const roll::Plan& /*plan*/) { return absl::OkStatus(); }
  virtual absl::Status OnStep(const StepReport& /*report*/) { return absl::OkStatus(); }

  // Only the plan's leader gets these. If it dies, the next leader may get the same again.
  virtual absl::Status OnBegin(bool /*resumed*/) { return absl::OkStatus(); }
  virtual absl::Status OnEpoch(const EpochReport& /*report*/) { return absl::OkStatus(); }
  virtual absl::Status OnFinish(const TrainResult& /*result*/) { return absl::OkStatus(); }
  virtual absl::Status OnSaved(const roll::Plan& /*plan*/) { return absl::OkStatus(); }
  virtual void OnWarning(const std::string& /*warning*/) {}
};

// One worker's part in training. All workers call it with the same options and data, also those
// that are restarted.
absl::StatusOr<TrainResult> Train(const TrainOptions& options, const Data& data,
                                  ComputeGroup& computes, KVStore& store, TrainObserver& observer);

}  // namespace kvtrain
