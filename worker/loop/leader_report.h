#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "worker/loop/train_loop.h"
#include "worker/report/reporter.h"
#include "worker/report/stream_reports.h"

namespace kvtrain::loop {

// Whether `status` is from a LeaderReport that could not write to the job folder.
bool IsWriteError(const absl::Status& status);

// Reports a run while this worker is its leader, and does nothing while it is not.
class LeaderReport {
 public:
  // Both must outlive it.
  LeaderReport(KVStore& store, const LoopConfig& config);

  // Called with each plan. Takes the report over or gives it up, and says who has come or gone.
  absl::Status Follow(const Plan& plan);

  // `position` is that of the plan, and `progress` includes the step.
  // `batches` is about how many of those in `position`'s shards are done after `step`.
  absl::Status OnStep(const Position& position, uint64_t step, uint64_t batches, double mean_loss);
  absl::Status OnEpoch(const Position& position, const EpochFigures& figures);
  // In a run that follows a stream: reports the segments since the last report, if it is time.
  absl::Status OnPoll();
  absl::Status OnStop(const Position& position);
  // As Reporter::Finish. Only the leader may call it.
  absl::StatusOr<std::string> Finish(const ModelWriter& model, const EpochResult& exported,
                                     const Position& end, const Stats& traffic);

 private:
  absl::Status TakeOver(const Position& position, bool is_start);
  absl::Status ReportStream();

  KVStore& store_;
  const LoopConfig& config_;
  // These two are as of the last plan.
  std::vector<uint8_t> present_;
  bool was_beginning_ = false;
  // Set while this worker leads.
  std::unique_ptr<Reporter> reporter_;
  StreamReports stream_reports_;
};

}  // namespace kvtrain::loop
