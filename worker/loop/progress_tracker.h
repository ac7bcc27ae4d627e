// Keeps a run's position on the servers, so that it outlives any worker and a newcomer can learn
// it. A trainer calls Sync(), does what plan() then says, and repeats until the run is over.
//
// Sync() must be the trainer's only barrier or join that admits, and a restarted worker must make
// no push before its first. Every key must be declared before that, as rank 0 may then be lost.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "kvstore/base/time.h"
#include "kvstore/kvstore.h"
#include "worker/loop/plan.h"

namespace kvtrain {

class ProgressTracker {
 public:
  // A `restarted` worker learns from the servers where the run is. `store` must outlive this
  // object.
  static absl::StatusOr<std::unique_ptr<ProgressTracker>> Open(KVStore& store, roll::RunSpec course,
                                                               bool restarted);

  // Joins, and agrees on the next plan with all who are there. `finished` says whether this worker
  // has done its part of the last one; in kTrain it must have.
  absl::Status Sync(bool finished, bool asks_to_stop);

  // In kTrain: whether this worker is to take another batch of its stint.
  bool HasNextBatch() const;
  // After each batch, with the sum of its losses.
  void Count(uint64_t examples, double loss);
  // To be filled in before the Sync() that ends the task. Only the leader's counts.
  roll::Outcome& outcome() { return outcome_; }

  const roll::RunSpec& course() const { return course_; }

  // These are valid after the first Sync().
  const roll::Plan& plan() const { return plan_; }
  const roll::BatchRange& stint() const { return plan_.stints[rank_]; }
  bool leads() const { return plan_.Leader() == rank_; }
  // Whether steps may have been taken without this worker, which should then pull the parameters.
  bool missed_steps() const { return missed_steps_; }

  // All who are present call it. Gives the counters of roll::kTrafficFields for the whole run.
  absl::StatusOr<Stats> SumTraffic();

 private:
  ProgressTracker(KVStore& store, roll::RunSpec course, bool restarted);

  roll::Traffic UntoldTraffic() const;
  std::vector<double> Contribution() const;
  // The plan that follows from the board.
  roll::Plan ReadBoard() const;

  KVStore& store_;
  const size_t rank_;
  const roll::RunSpec course_;
  const bool restarted_;
  roll::Plan plan_;
  std::vector<double> board_;
  bool entered_ = false;
  bool missed_steps_ = false;

  roll::Answer answer_;
  roll::Outcome outcome_;
  Time last_join_ = Clock::now();
  Time task_start_ = last_join_;
  roll::Traffic told_traffic_{};
};

}  // namespace kvtrain
