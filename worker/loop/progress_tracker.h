// Syncs a run's progress among its workers. The servers keep the last sync, so the progress
// outlives every worker, and a restarted one can learn it.
//
// Sync() must be the only barrier or join that admits restarted workers, and those must make no
// push before their first. Every key must be declared before that, since rank 0 may then be lost.
#pragma once

#include <cstddef>
#include <cstdint>

#include "absl/status/status.h"
#include "kvstore/base/time.h"
#include "kvstore/kvstore.h"
#include "worker/loop/plan.h"

namespace kvtrain::loop {

class ProgressTracker {
 public:
  // A `rejoining` worker learns from the servers where the run is. `store` must outlive it.
  ProgressTracker(KVStore& store, RunSpec spec, bool rejoining);

  // Waits for the other workers, and agrees on the next plan with all that are there. `finished`
  // says whether this worker has done its part of the last one; in kTrain it must have.
  absl::Status Sync(bool finished, StopWish wish);

  // In kTrain: whether this worker is to read another batch of its range.
  bool HasNextBatch() const;
  // `loss` is the sum of the batch's losses.
  void CountBatch(uint64_t examples, double loss);
  void MarkShardEnded() { status_.shard_ended = true; }
  // The leader fills it in before the Sync() that ends the phase.
  PhaseResult& result() { return result_; }

  const RunSpec& spec() const { return spec_; }
  const Plan& plan() const { return plan_; }
  const BatchRange& range() const { return plan_.ranges[rank_]; }
  bool is_dismissed() const { return plan_.present[rank_] == 0; }
  bool leads() const { return plan_.Leader() == rank_; }
  // Whether steps may have been taken without this worker, which should then pull the parameters.
  bool missed_steps() const { return missed_steps_; }
  // The counters of kTrafficFields: all workers' up to the last sync, and this one's since.
  Stats TotalTraffic() const;

 private:
  absl::Status RecoverPlan();
  absl::Status ExchangeStatuses();
  Traffic UnreportedTraffic() const;

  KVStore& store_;
  const size_t rank_;
  const RunSpec spec_;
  const bool rejoining_;
  Plan plan_;
  bool has_synced_ = false;
  bool missed_steps_ = false;

  WorkerStatus status_;
  PhaseResult result_;
  Time last_join_ = Clock::now();
  Time phase_start_ = last_join_;
  Traffic reported_traffic_{};
};

}  // namespace kvtrain::loop
