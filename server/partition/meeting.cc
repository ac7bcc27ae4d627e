#include "server/partition/meeting.h"

#include <algorithm>
#include <utility>

#include "kvstore/base/status.h"
#include "kvstore/wire/message.h"

namespace kvtrain {

using proto::Request;

Meeting::Meeting(const proto::Membership& membership, bool decides)
    : decides_(decides), roster_(membership.founders_size()) {
  for (const uint64_t incarnation : membership.founders()) {
    if (incarnation != 0) roster_.Set(state_.workers_size(), Roster::kActive);
    state_.add_workers()->set_incarnation(incarnation);
  }
}

void Meeting::Replace(size_t rank, uint64_t incarnation) {
  WorkerAt(rank).Clear();
  WorkerAt(rank).set_incarnation(incarnation);
  roster_.Set(rank, Roster::kOutside);
}

absl::Status Meeting::Enter(size_t rank, const Request& request, uint64_t sequence) {
  Worker& worker = WorkerAt(rank);
  if (worker.has_fence()) return Invalid("worker ", rank, " is already in a barrier or a join");
  if (request.action() == Request::KNOCK && !decides_) return Invalid("a knock is for partition 0");
  proto::Fence& fence = *worker.mutable_fence();
  fence.set_action(request.action());
  fence.set_sequence(sequence);
  fence.set_closed(request.closed());
  if (request.action() == Request::JOIN) roster_.Set(rank, Roster::kJoined);
  if (request.action() == Request::ADMIT) *fence.mutable_admission() = request.admission();
  if (request.action() == Request::BARRIER) {
    fence.set_barrier(request.round());
    worker.set_barriers(std::max(worker.barriers(), request.round()));
  }
  return absl::OkStatus();
}

Meeting::Progress Meeting::Advance(absl::FunctionRef<bool()> rounds_are_idle) {
  Progress progress;
  AdvanceBarrier(progress);
  if (roster_.Count(Roster::kActive) == 0 && roster_.Count(Roster::kJoined) > 0 &&
      rounds_are_idle()) {
    CompleteJoin(progress);
  }
  if (IsDeserted()) Decide(progress);
  for (size_t rank = 0; rank < roster_.size(); ++rank) {
    const proto::Fence& fence = WorkerAt(rank).fence();
    if (Awaits(rank, Request::ADMIT) && IsDue(rank, fence.admission())) {
      Admit(fence.admission(), progress);
    }
  }
  for (size_t rank = 0; rank < roster_.size(); ++rank) {
    const Worker& worker = WorkerAt(rank);
    if (roster_.Of(rank) == Roster::kOutside) continue;
    if (Awaits(rank, Request::KNOCK)) Pass(rank, worker.admission(), progress);
    if (Awaits(rank, Request::ADMIT) && IsDue(rank, worker.fence().admission())) {
      Pass(rank, std::nullopt, progress);
    }
  }
  return progress;
}

void Meeting::AdvanceBarrier(Progress& progress) {
  const uint64_t next = state_.barriers() + 1;
  if (roster_.Count(Roster::kActive) > 0 && MissingFromBarrier(next).empty()) {
    state_.set_barriers(next);
    // A worker that has joined would not hear the decision.
    if (roster_.Count(Roster::kJoined) == 0 && !AnyClosed(Request::BARRIER)) Decide(progress);
  }
  for (size_t rank = 0; rank < roster_.size(); ++rank) {
    const uint64_t barrier = WorkerAt(rank).fence().barrier();
    if (Awaits(rank, Request::BARRIER) && barrier <= state_.barriers()) {
      Pass(rank, AdmissionAt(generation(), barrier), progress);
    }
  }
}

void Meeting::CompleteJoin(Progress& progress) {
  progress.new_generation = true;
  state_.set_generation(generation() + 1);
  state_.set_barriers(0);
  state_.clear_summons();
  for (size_t rank = 0; rank < roster_.size(); ++rank) {
    WorkerAt(rank).set_barriers(0);
    if (roster_.Of(rank) == Roster::kJoined) roster_.Set(rank, Roster::kActive);
  }
  if (!AnyClosed(Request::JOIN)) Decide(progress);
  for (size_t rank = 0; rank < roster_.size(); ++rank) {
    if (Awaits(rank, Request::JOIN)) Pass(rank, AdmissionAt(generation(), 0), progress);
  }
}

void Meeting::Decide(Progress& progress) {
  if (!decides_ || roster_.Count(Roster::kOutside) == 0) return;
  proto::Admission admission;
  for (size_t rank = 0; rank < roster_.size(); ++rank) {
    if (!Awaits(rank, Request::KNOCK) || roster_.Of(rank) != Roster::kOutside) continue;
    proto::Admission::Entrant& entrant = *admission.add_entrants();
    entrant.set_rank(rank);
    entrant.set_incarnation(IncarnationOf(rank));
  }
  if (admission.entrants().empty()) return;
  admission.set_generation(generation());
  admission.set_barriers(state_.barriers());
  admission.set_epoch(epoch());
  admission.set_deserted(IsDeserted());
  Admit(admission, progress);
  *state_.mutable_latest_admission() = std::move(admission);
}

// An entrant may hear of the boundary before this partition has reached it.
bool Meeting::IsDue(size_t rank, const proto::Admission& admission) const {
  if (epoch() < admission.epoch()) return false;
  if (roster_.Of(rank) != Roster::kOutside || IsDeserted()) return true;
  return !admission.deserted() && std::pair(generation(), state_.barriers()) >=
                                      std::pair(admission.generation(), admission.barriers());
}

void Meeting::Admit(const proto::Admission& admission, Progress& progress) {
  for (const proto::Admission::Entrant& entrant : admission.entrants()) {
    const size_t rank = entrant.rank();
    if (rank >= roster_.size() || roster_.Of(rank) != Roster::kOutside ||
        IncarnationOf(rank) != entrant.incarnation()) {
      continue;
    }
    // The last workers may have died with a fence delivered to some partitions only.
    if (IsDeserted()) {
      state_.set_generation(admission.generation());
      state_.set_barriers(admission.barriers());
    }
    roster_.Set(rank, Roster::kActive);
    WorkerAt(rank).set_barriers(admission.barriers());
    if (decides_) *WorkerAt(rank).mutable_admission() = admission;
    progress.entrants.push_back(rank);
  }
}

void Meeting::Pass(size_t rank, std::optional<proto::Admission> admission, Progress& progress) {
  progress.passed.push_back({rank, WorkerAt(rank).fence().sequence(), std::move(admission)});
  WorkerAt(rank).clear_fence();
}

std::optional<proto::Admission> Meeting::AdmissionAt(uint64_t generation, uint64_t barriers) const {
  const proto::Admission& latest = state_.latest_admission();
  const bool there = state_.has_latest_admission() && latest.generation() == generation &&
                     latest.barriers() == barriers;
  return there ? std::optional(latest) : std::nullopt;
}

bool Meeting::Awaits(size_t rank, Request::Action action) const {
  return WorkerAt(rank).has_fence() && WorkerAt(rank).fence().action() == action;
}

bool Meeting::AnyClosed(Request::Action action) const {
  return std::any_of(state_.workers().begin(), state_.workers().end(), [&](const Worker& worker) {
    return worker.fence().action() == action && worker.fence().closed();
  });
}

bool Meeting::IsDeserted() const {
  return roster_.Count(Roster::kActive) + roster_.Count(Roster::kJoined) == 0;
}

std::vector<size_t> Meeting::MissingFromBarrier(uint64_t barrier) const {
  return roster_.ActiveWhere([&](size_t rank) { return WorkerAt(rank).barriers() < barrier; });
}

std::string Meeting::DescribeStall(size_t rank) const {
  const auto name = [this](uint64_t barrier) {
    return NameRanks(proto::ROLE_WORKER, MissingFromBarrier(barrier));
  };
  const proto::Fence& fence = WorkerAt(rank).fence();
  if (fence.action() == Request::BARRIER) return "a barrier waits for " + name(fence.barrier());
  if (fence.action() == Request::JOIN) return "a join waits for " + name(UINT64_MAX);
  return absl::StrCat("the entry of a restarted worker waits for a barrier or a join by ",
                      name(UINT64_MAX));
}

proto::MeetingState Meeting::Save() const {
  proto::MeetingState state = state_;
  for (int rank = 0; rank < state.workers_size(); ++rank) {
    state.mutable_workers(rank)->set_standing(roster_.Of(rank));
  }
  return state;
}

absl::Status Meeting::Restore(const proto::MeetingState& state) {
  if (state.workers_size() != state_.workers_size()) return Invalid("it has other workers");
  state_ = state;
  for (size_t rank = 0; rank < roster_.size(); ++rank) {
    const Roster::Standing standing = WorkerAt(rank).standing();
    if (!proto::MeetingState::Standing_IsValid(standing)) return Invalid("unknown standing");
    roster_.Set(rank, standing);
  }
  return absl::OkStatus();
}

}  // namespace kvtrain
