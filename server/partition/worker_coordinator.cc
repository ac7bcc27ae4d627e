#include "server/partition/worker_coordinator.h"

#include <algorithm>
#include <utility>

#include "kvstore/base/status.h"
#include "kvstore/wire/message.h"

namespace kvtrain {

using proto::Request;

WorkerCoordinator::WorkerCoordinator(const proto::Membership& membership, bool decides)
    : decides_(decides), states_(membership.initial_workers_size()) {
  for (const uint64_t incarnation : membership.initial_workers()) {
    if (incarnation != 0) states_.Set(state_.workers_size(), WorkerStates::kActive);
    state_.add_workers()->set_incarnation(incarnation);
  }
}

void WorkerCoordinator::Replace(size_t rank, uint64_t incarnation) {
  WorkerAt(rank).Clear();
  WorkerAt(rank).set_incarnation(incarnation);
  states_.Set(rank, WorkerStates::kOutside);
  GiveUpSaveOf(rank);
}

void WorkerCoordinator::Leave(size_t rank) {
  states_.Set(rank, WorkerStates::kLeft);
  GiveUpSaveOf(rank);
}

absl::Status WorkerCoordinator::Enter(size_t rank, const Request& request, uint64_t sequence) {
  Worker& worker = WorkerAt(rank);
  if (worker.has_fence()) return Invalid("worker ", rank, " is already in a barrier or a join");
  if (request.action() == Request::REQUEST_ADMISSION && !decides_)
    return Invalid("only partition 0 admits workers");
  proto::Fence& fence = *worker.mutable_fence();
  fence.set_action(request.action());
  fence.set_sequence(sequence);
  fence.set_closed(request.closed());
  if (request.action() == Request::JOIN) states_.Set(rank, WorkerStates::kJoined);
  if (request.action() == Request::ADMIT) *fence.mutable_admission() = request.admission();
  if (request.action() == Request::BARRIER) {
    fence.set_barrier(request.round());
    worker.set_barriers(std::max(worker.barriers(), request.round()));
  }
  return absl::OkStatus();
}

WorkerCoordinator::Progress WorkerCoordinator::Advance(absl::FunctionRef<bool()> rounds_are_idle) {
  Progress progress;
  AdvanceBarrier(progress);
  if (states_.Count(WorkerStates::kActive) == 0 && states_.Count(WorkerStates::kJoined) > 0 &&
      rounds_are_idle()) {
    CompleteJoin(progress);
  }
  if (IsJobEmpty()) Decide(progress);
  for (size_t rank = 0; rank < states_.size(); ++rank) {
    const proto::Fence& fence = WorkerAt(rank).fence();
    if (Awaits(rank, Request::ADMIT) && IsDue(rank, fence.admission())) {
      Admit(fence.admission(), progress);
    }
  }
  for (size_t rank = 0; rank < states_.size(); ++rank) {
    const Worker& worker = WorkerAt(rank);
    if (states_.Of(rank) == WorkerStates::kOutside) continue;
    if (Awaits(rank, Request::REQUEST_ADMISSION)) Pass(rank, worker.admission(), progress);
    if (Awaits(rank, Request::ADMIT) && IsDue(rank, worker.fence().admission())) {
      Pass(rank, std::nullopt, progress);
    }
  }
  return progress;
}

void WorkerCoordinator::AdvanceBarrier(Progress& progress) {
  const uint64_t next = state_.barriers() + 1;
  if (states_.Count(WorkerStates::kActive) > 0 && MissingFromBarrier(next).empty()) {
    state_.set_barriers(next);
    // A worker that has joined would not hear the decision.
    if (states_.Count(WorkerStates::kJoined) == 0 && !AnyClosed(Request::BARRIER)) Decide(progress);
  }
  for (size_t rank = 0; rank < states_.size(); ++rank) {
    const uint64_t barrier = WorkerAt(rank).fence().barrier();
    if (Awaits(rank, Request::BARRIER) && barrier <= state_.barriers()) {
      Pass(rank, AdmissionAt(generation(), barrier), progress);
    }
  }
}

void WorkerCoordinator::CompleteJoin(Progress& progress) {
  progress.new_generation = true;
  state_.set_generation(generation() + 1);
  state_.set_barriers(0);
  state_.clear_save_request();
  for (size_t rank = 0; rank < states_.size(); ++rank) {
    WorkerAt(rank).set_barriers(0);
    if (states_.Of(rank) == WorkerStates::kJoined) states_.Set(rank, WorkerStates::kActive);
  }
  if (!AnyClosed(Request::JOIN)) Decide(progress);
  for (size_t rank = 0; rank < states_.size(); ++rank) {
    if (Awaits(rank, Request::JOIN)) Pass(rank, AdmissionAt(generation(), 0), progress);
  }
}

void WorkerCoordinator::Decide(Progress& progress) {
  if (!decides_ || states_.Count(WorkerStates::kOutside) == 0) return;
  proto::Admission admission;
  for (size_t rank = 0; rank < states_.size(); ++rank) {
    if (!Awaits(rank, Request::REQUEST_ADMISSION) || states_.Of(rank) != WorkerStates::kOutside)
      continue;
    proto::Admission::Newcomer& newcomer = *admission.add_newcomers();
    newcomer.set_rank(rank);
    newcomer.set_incarnation(IncarnationOf(rank));
  }
  if (admission.newcomers().empty()) return;
  admission.set_generation(generation());
  admission.set_barriers(state_.barriers());
  admission.set_epoch(epoch());
  admission.set_job_was_empty(IsJobEmpty());
  Admit(admission, progress);
  *state_.mutable_latest_admission() = std::move(admission);
}

// Whether an admission can take effect here. A newcomer may bring it before this partition has
// reached its barrier or join.
bool WorkerCoordinator::IsDue(size_t rank, const proto::Admission& admission) const {
  if (epoch() < admission.epoch()) return false;
  if (states_.Of(rank) != WorkerStates::kOutside || IsJobEmpty()) return true;
  return !admission.job_was_empty() && std::pair(generation(), state_.barriers()) >=
                                           std::pair(admission.generation(), admission.barriers());
}

void WorkerCoordinator::Admit(const proto::Admission& admission, Progress& progress) {
  for (const proto::Admission::Newcomer& newcomer : admission.newcomers()) {
    const size_t rank = newcomer.rank();
    if (rank >= states_.size() || states_.Of(rank) != WorkerStates::kOutside ||
        IncarnationOf(rank) != newcomer.incarnation()) {
      continue;
    }
    // The last workers may have died with a fence delivered to some partitions only.
    if (IsJobEmpty()) {
      state_.set_generation(admission.generation());
      state_.set_barriers(admission.barriers());
    }
    states_.Set(rank, WorkerStates::kActive);
    WorkerAt(rank).set_barriers(admission.barriers());
    if (decides_) *WorkerAt(rank).mutable_admission() = admission;
    progress.newcomers.push_back(rank);
  }
}

void WorkerCoordinator::Pass(size_t rank, std::optional<proto::Admission> admission,
                             Progress& progress) {
  progress.passed.push_back({rank, WorkerAt(rank).fence().sequence(), std::move(admission)});
  WorkerAt(rank).clear_fence();
}

std::optional<proto::Admission> WorkerCoordinator::AdmissionAt(uint64_t generation,
                                                               uint64_t barriers) const {
  const proto::Admission& latest = state_.latest_admission();
  const bool there = state_.has_latest_admission() && latest.generation() == generation &&
                     latest.barriers() == barriers;
  return there ? std::optional(latest) : std::nullopt;
}

void WorkerCoordinator::SetSaveRequest(const std::string& folder) {
  if (folder == save_request()) return;
  state_.set_save_request(folder);
  for (Worker& worker : *state_.mutable_workers()) worker.clear_save_outcome();
}

void WorkerCoordinator::ReportSave(size_t rank, const Request& report) {
  if (LeadsOpenSave(rank) && report.task() == background_save().draft()) {
    *state_.mutable_background_save()->mutable_outcome() = report.outcome();
  } else if (report.task() == save_request()) {
    *WorkerAt(rank).mutable_save_outcome() = report.outcome();
  }
}

void WorkerCoordinator::BeginBackgroundSave(size_t leader, const std::string& draft) {
  proto::BackgroundSave& save = *state_.mutable_background_save();
  save.set_draft(draft);
  save.set_leader(leader);
  save.clear_outcome();
}

bool WorkerCoordinator::LeadsOpenSave(size_t rank) const {
  const proto::BackgroundSave& save = background_save();
  return !save.draft().empty() && !save.has_outcome() && save.leader() == rank;
}

void WorkerCoordinator::GiveUpSaveOf(size_t rank) {
  if (!LeadsOpenSave(rank)) return;
  ToProto(absl::UnavailableError(
              absl::StrCat("the save was given up, since worker ", rank, " was lost during it")),
          *state_.mutable_background_save()->mutable_outcome()->mutable_error());
}

void WorkerCoordinator::ListJoined(proto::Reply& reply) const {
  for (size_t rank = 0; rank < states_.size(); ++rank) {
    if (states_.Of(rank) != WorkerStates::kJoined) continue;
    proto::Reply::JoinedWorker& joined = *reply.add_joined();
    joined.set_rank(rank);
    if (WorkerAt(rank).has_save_outcome())
      *joined.mutable_outcome() = WorkerAt(rank).save_outcome();
  }
}

bool WorkerCoordinator::Awaits(size_t rank, Request::Action action) const {
  return WorkerAt(rank).has_fence() && WorkerAt(rank).fence().action() == action;
}

bool WorkerCoordinator::AnyClosed(Request::Action action) const {
  return std::any_of(state_.workers().begin(), state_.workers().end(), [&](const Worker& worker) {
    return worker.fence().action() == action && worker.fence().closed();
  });
}

bool WorkerCoordinator::IsJobEmpty() const {
  return states_.Count(WorkerStates::kActive) + states_.Count(WorkerStates::kJoined) == 0;
}

std::vector<size_t> WorkerCoordinator::MissingFromBarrier(uint64_t barrier) const {
  return states_.ActiveWhere([&](size_t rank) { return WorkerAt(rank).barriers() < barrier; });
}

std::string WorkerCoordinator::DescribeStall(size_t rank) const {
  const auto name = [this](uint64_t barrier) {
    return NameRanks(proto::ROLE_WORKER, MissingFromBarrier(barrier));
  };
  const proto::Fence& fence = WorkerAt(rank).fence();
  if (fence.action() == Request::BARRIER) return "a barrier waits for " + name(fence.barrier());
  if (fence.action() == Request::JOIN) return "a join waits for " + name(UINT64_MAX);
  return absl::StrCat("the entry of a restarted worker waits for a barrier or a join by ",
                      name(UINT64_MAX));
}

proto::CoordinatorState WorkerCoordinator::Save() const {
  proto::CoordinatorState state = state_;
  for (int rank = 0; rank < state.workers_size(); ++rank) {
    state.mutable_workers(rank)->set_state(states_.Of(rank));
  }
  return state;
}

absl::Status WorkerCoordinator::Restore(const proto::CoordinatorState& state) {
  if (state.workers_size() != state_.workers_size()) return Invalid("it has other workers");
  state_ = state;
  for (size_t rank = 0; rank < states_.size(); ++rank) {
    const WorkerStates::State worker_state = WorkerAt(rank).state();
    if (!proto::CoordinatorState::State_IsValid(worker_state))
      return Invalid("unknown state of a worker");
    states_.Set(rank, worker_state);
  }
  return absl::OkStatus();
}

}  // namespace kvtrain
