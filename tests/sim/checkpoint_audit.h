#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "kvstore/format/shard_image.h"
#include "tests/sim/blocking_worker.h"
#include "tests/sim/training_plan.h"

namespace kvtrain::sim {

// Holds checkpoints, and replicas that have loaded one, to a TrainingPlan's values. The job gives
// each save a different extra, by which its checkpoint is recognised.
class CheckpointAudit {
 public:
  CheckpointAudit(std::filesystem::path folder, const TrainingPlan& plan, Tally& tally)
      : folder_(std::move(folder)), plan_(plan), tally_(tally) {}

  void OnSaveBegun(const std::string& extra, size_t step) { steps_[extra] = step; }
  size_t StepOf(const std::string& extra) const { return steps_.at(extra); }

  // Checks the next checkpoint, if it has been published. With its bases it must be whole, and
  // have exactly the values of the step at which its save began.
  void CheckPublished();
  // Checks every partition's primary and backup, when `worker` has just loaded the checkpoint with
  // that extra. The worker must still be in the job, so that no round has closed since.
  void CheckLoaded(BlockingWorker& worker, const std::string& extra);

  // The extras of all checkpoints so far, oldest first.
  const std::vector<std::string>& published() const { return published_; }

 private:
  void CheckCheckpoint(const std::filesystem::path& path);
  void CheckShard(const ShardImage& image, uint32_t partition, const KeyLayout& layout,
                  uint64_t chunk, const std::string& extra) const;

  const std::filesystem::path folder_;
  const TrainingPlan& plan_;
  Tally& tally_;
  std::map<std::string, size_t> steps_;
  std::vector<std::string> published_;
};

}  // namespace kvtrain::sim
