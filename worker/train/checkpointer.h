#pragma once

#include <string>
#include <vector>

#include "worker/loop/plan.h"
#include "worker/models/running_statistics.h"
#include "worker/train/saved_run.h"

namespace kvtrain {

// One worker's part in loading and saving a run. All workers that are present make the same calls.
// Those that the loss of a worker has cut short return Unavailable, and may be made again.
class Checkpointer {
 public:
  struct Beginning {
    roll::Position position;
    bool resumed = false;
    // The settings that differ from the checkpoint's.
    std::vector<std::string> changes = {};
  };

  // The references must outlive it.
  Checkpointer(const TrainOptions& options, const Data& data, RunIdentity identity, KVStore& store,
               RunningStatistics& statistics);

  // Loads what the options ask for.
  absl::StatusOr<Beginning> Begin(const roll::RunSpec& course);

  // Returns the checkpoint's number on the leader, and 0 on the others.
  absl::StatusOr<uint64_t> Save(const roll::Position& position, bool leads);

  // Goes back to one of the run's checkpoints, for the export.
  absl::Status Rewind(const std::string& checkpoint);

 private:
  absl::StatusOr<SavedRun> LoadOwn(const std::string& path);
  absl::StatusOr<Beginning> Resume(const roll::RunSpec& course);

  const TrainOptions& options_;
  KVStore& store_;
  RunningStatistics& statistics_;
  SavedRun run_;
};

}  // namespace kvtrain
