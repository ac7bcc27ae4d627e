#pragma once

#include <string>
#include <vector>

#include "worker/models/running_statistics.h"
#include "worker/resume/saved_run.h"
#include "worker/roll_call/plan.h"

namespace kvtrain {

// One worker's part in loading and saving a run. All workers of the job make the same calls, but
// one that was restarted does not Start.
class Checkpointer {
 public:
  // The references must outlive it.
  Checkpointer(const TrainOptions& options, const Data& data, RunIdentity identity, KVStore& store,
               RunningStatistics& statistics);

  // Loads what the options ask for, and returns the plan from which the run starts. Adds to
  // `changes` the settings that differ from those of a run that is resumed.
  absl::StatusOr<roll::Plan> Start(std::vector<std::string>& changes);

  absl::Status Save(const roll::Position& position);

 private:
  absl::StatusOr<roll::Plan> Resume();

  const TrainOptions& options_;
  KVStore& store_;
  RunningStatistics& statistics_;
  SavedRun run_;
};

}  // namespace kvtrain
