#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "proto/control.pb.h"
#include "server/partition/worker_states.h"

namespace kvtrain {

// Coordinates one partition's workers in barriers, in joins, and in the admission of late workers.
//
// A late worker must enter every partition between the same two rounds. So partition 0 alone
// decides, at a barrier or a join, where all workers wait for its reply. Each of them then takes
// the decision to the other partitions, ahead of its next push.
class WorkerCoordinator {
 public:
  // The fences that a call to Advance has completed, and the workers that it has admitted.
  struct Progress {
    struct Passed {
      size_t rank;
      uint64_t sequence;
      std::optional<proto::Admission> admission;
    };
    std::vector<Passed> passed;
    // A join has completed, so rounds count from 0 again.
    bool new_generation = false;
    std::vector<size_t> newcomers;
  };

  // The workers that were there at the job's start are active. Only partition 0's coordinator
  // `decides`.
  WorkerCoordinator(const proto::Membership& membership, bool decides);

  const WorkerStates& states() const { return states_; }
  uint64_t generation() const { return state_.generation(); }
  uint64_t epoch() const { return state_.epoch(); }
  uint64_t IncarnationOf(size_t rank) const { return WorkerAt(rank).incarnation(); }

  void SetEpoch(uint64_t epoch) { state_.set_epoch(epoch); }
  // Forgets the rank's worker. Its replacement, if there is one, has yet to be admitted.
  void Replace(size_t rank, uint64_t incarnation);
  void Leave(size_t rank);
  // Takes a BARRIER, a JOIN, a REQUEST_ADMISSION or an ADMIT.
  absl::Status Enter(size_t rank, const proto::Request& request, uint64_t sequence);
  // Call it after any of the above. A join completes only if rounds_are_idle().
  Progress Advance(absl::FunctionRef<bool()> rounds_are_idle);

  // Who was let in at that boundary, if anyone was.
  std::optional<proto::Admission> AdmissionAt(uint64_t generation, uint64_t barriers) const;

  // The folder into which the workers that have joined are asked to save; usually empty.
  const std::string& save_request() const { return state_.save_request(); }
  void SetSaveRequest(const std::string& folder);
  // Takes a REPORT_SAVE, unless it answers an earlier request.
  void ReportSave(size_t rank, const proto::Request& report);
  // Adds the workers that have joined, with their reports.
  void ListJoined(proto::Reply& reply) const;

  // The latest save that goes on in the background. Its leader's REPORT_SAVE ends it, and so does
  // the loss of that worker.
  const proto::BackgroundSave& background_save() const { return state_.background_save(); }
  void BeginBackgroundSave(size_t leader, const std::string& draft);

  // Says what a worker that is in a fence waits for.
  std::string DescribeStall(size_t rank) const;

  proto::CoordinatorState Save() const;
  absl::Status Restore(const proto::CoordinatorState& state);

 private:
  using Worker = proto::CoordinatorState::Worker;

  const Worker& WorkerAt(size_t rank) const { return state_.workers(static_cast<int>(rank)); }
  Worker& WorkerAt(size_t rank) { return *state_.mutable_workers(static_cast<int>(rank)); }
  bool Awaits(size_t rank, proto::Request::Action action) const;
  bool AnyClosed(proto::Request::Action action) const;
  bool IsJobEmpty() const;
  std::vector<size_t> MissingFromBarrier(uint64_t barrier) const;

  bool LeadsOpenSave(size_t rank) const;
  void GiveUpSaveOf(size_t rank);

  void AdvanceBarrier(Progress& progress);
  void CompleteJoin(Progress& progress);
  void Decide(Progress& progress);
  bool IsDue(size_t rank, const proto::Admission& admission) const;
  void Admit(const proto::Admission& admission, Progress& progress);
  void Pass(size_t rank, std::optional<proto::Admission> admission, Progress& progress);

  bool decides_;
  WorkerStates states_;
  // Its workers' `state` fields are filled in only by Save, from `states_`.
  proto::CoordinatorState state_;
};

}  // namespace kvtrain
