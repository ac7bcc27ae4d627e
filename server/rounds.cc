#include "server/rounds.h"

#include <algorithm>
#include <utility>

#include "kvstore/base/status.h"
#include "kvstore/wire/limits.h"

namespace kvtrain {

void Roster::Retire(size_t rank, State state) {
  if (IsActive(rank)) --active_;
  states_[rank] = std::max(states_[rank], state);
}

void Roster::Reopen() {
  std::replace(states_.begin(), states_.end(), State::kJoined, State::kActive);
  active_ = std::count(states_.begin(), states_.end(), State::kActive);
}

Rounds::Rounds(const proto::KeySpec& spec, size_t workers)
    : mode_(spec.mode()), staleness_(spec.staleness()), workers_(workers) {}

absl::Status Rounds::Add(size_t rank, uint64_t round, const PushSpec& push, Bytes frame) {
  Worker& worker = workers_[rank];
  if (const uint64_t next = worker.applied + worker.pending.size() + 1; round != next) {
    return Invalid("worker ", rank, " pushed to round ", round, ", but its next is ", next);
  }
  if (worker.pending.size() == kRoundWindow) {
    return Invalid("worker ", rank, " is more than ", kRoundWindow, " rounds ahead");
  }
  if (worker.pending.empty()) ++workers_pending_;
  worker.pending.push_back({push, std::move(frame), ++worker.steps});
  return absl::OkStatus();
}

std::optional<absl::StatusOr<Round>> Rounds::Close(const Roster& roster) {
  const bool sync = mode_ == proto::KeySpec::SYNC;
  if (idle() || (sync && workers_pending_ < roster.active())) return std::nullopt;
  for (size_t rank = 0; sync && rank < workers_.size(); ++rank) {
    if (roster.IsActive(rank) && workers_[rank].pending.empty()) return std::nullopt;
  }
  std::vector<Contribution> contributions;
  for (Worker& worker : workers_) {
    if (worker.pending.empty()) continue;
    contributions.push_back(TakeNext(worker));
    if (!sync) break;
  }
  return Combine(contributions);
}

Rounds::Contribution Rounds::TakeNext(Worker& worker) {
  Contribution next = std::move(worker.pending.front());
  worker.pending.erase(worker.pending.begin());
  ++worker.applied;
  if (worker.pending.empty()) --workers_pending_;
  return next;
}

absl::StatusOr<Round> Rounds::Combine(const std::vector<Contribution>& contributions) {
  const Contribution* leader = &contributions.front();
  double total_weight = 0;
  bool weighted = false;
  bool unweighted = false;
  for (const Contribution& contribution : contributions) {
    const PushSpec& push = contribution.push;
    if (contribution.steps > leader->steps) leader = &contribution;
    total_weight += push.weight.value_or(0);
    weighted |= push.weight.has_value();
    unweighted |= !push.weight && push.has_gradient;
  }
  if (weighted && unweighted) {
    return Invalid("some pushes of a round have a weight and some have none; it changed nothing");
  }

  Round round{.optimizer = leader->push.optimizer};
  for (const auto& [push, frame, steps] : contributions) {
    round.drops_residual |= push.drops_residual;
    if (!push.has_gradient || push.weight == 0.0) continue;
    const double share = weighted ? *push.weight / total_weight : 1;
    round.terms.push_back({push.codec, frame, share * push.scale});
  }
  return round;
}

bool Rounds::Reached(size_t rank, uint64_t round, bool pulls, const Roster& roster) const {
  if (workers_[rank].applied < round) return false;
  return !pulls || mode_ != proto::KeySpec::SSP || Laggards(round, roster).empty();
}

std::vector<size_t> Rounds::Laggards(uint64_t round, const Roster& roster) const {
  return roster.ActiveWhere([&](size_t rank) {
    const Worker& worker = workers_[rank];
    if (mode_ == proto::KeySpec::SSP) return worker.applied < round - std::min(round, staleness_);
    return worker.applied + worker.pending.size() < round;
  });
}

void Rounds::Restart() {
  for (Worker& worker : workers_) worker.applied = 0;
}

}  // namespace kvtrain
