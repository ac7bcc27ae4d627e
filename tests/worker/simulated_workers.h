// Workers that follow a run's plans on a made-up clock, with no store and no model.
#pragma once

#include <algorithm>
#include <cstdint>
#include <set>
#include <utility>
#include <vector>

#include "worker/loop/plan.h"

namespace kvtrain::loop {

using Ranks = std::set<size_t>;

// Batches have one example.
class SimulatedWorkers {
 public:
  explicit SimulatedWorkers(RunSpec spec) : spec_(std::move(spec)) {}

  // Does the plan, and syncs. `newcomers` are present without having done anything.
  const Plan& Sync(const Ranks& absent = {}, const Ranks& newcomers = {}, bool stop = false) {
    std::vector<WorkerStatus> statuses(spec_.shard_sizes.size());
    double seconds = plan_.phase == TrainPhase::kSave ? save_seconds : 0;
    for (size_t rank = 0; rank < statuses.size(); ++rank) {
      if (absent.contains(rank)) continue;
      WorkerStatus& status =
          statuses[rank] = {.present = true, .wish = stop ? StopWish::kStop : wishes[rank]};
      if (newcomers.contains(rank) || plan_.present[rank] == 0) continue;
      status.finished = true;
      status.batches = status.examples = BatchesOf(rank);
      status.shard_ended = status.batches < BatchesInTime(rank);
      status.busy_seconds = static_cast<double>(status.batches) * seconds_per_batch[rank];
      seconds = std::max(seconds, status.busy_seconds);
    }
    for (WorkerStatus& status : statuses) status.seconds = seconds;
    clock += seconds;

    PhaseResult result{start, start_shard_sizes};
    if (plan_.phase == TrainPhase::kSave && saves_succeed) result.checkpoint = ++checkpoints;
    if (plan_.phase == TrainPhase::kEndEpoch && !figures.empty()) {
      const double figure = figures.at(plan_.position.epoch);
      result.valid = Evaluation{1, figure, {{"recall", figure}}};
    }
    return plan_ = NextPlan(spec_, plan_, statuses, result);
  }

  const Plan& Finish() {
    while (Sync().phase != TrainPhase::kFinished) continue;
    return plan_;
  }

  // How many batches of its range the worker gets through.
  uint64_t BatchesOf(size_t rank) const {
    const BatchRange& range = plan_.ranges[rank];
    if (stream_sizes.empty() || range.count == 0) return BatchesInTime(rank);
    return std::min(BatchesInTime(rank), stream_sizes.at(range.shard) - range.first);
  }

  const Plan& plan() const { return plan_; }

 private:
  uint64_t BatchesInTime(size_t rank) const {
    const BatchRange& range = plan_.ranges[rank];
    if (range.seconds == 0) return range.count;
    return std::clamp<uint64_t>(static_cast<uint64_t>(range.seconds / seconds_per_batch[rank]), 1,
                                range.count);
  }

  const RunSpec spec_;
  Plan plan_ = InitialPlan(spec_);

 public:
  Position start = plan_.position;
  std::vector<uint64_t> start_shard_sizes = spec_.shard_sizes;
  // The true sizes of shards whose size the plan does not know.
  std::vector<uint64_t> stream_sizes;
  // By rank.
  std::vector<double> seconds_per_batch = std::vector<double>(spec_.shard_sizes.size(), 1);
  std::vector<StopWish> wishes = std::vector<StopWish>(spec_.shard_sizes.size());
  // By epoch, both the validation loss and the metric "recall".
  std::vector<double> figures;
  double save_seconds = 0;
  bool saves_succeed = true;

  double clock = 0;
  uint64_t checkpoints = 0;
};

}  // namespace kvtrain::loop
