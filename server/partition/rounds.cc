#include "server/partition/rounds.h"

#include <algorithm>
#include <utility>

#include "kvstore/base/status.h"
#include "kvstore/wire/limits.h"

namespace kvtrain {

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
  if (idle()) return std::nullopt;
  // Rounds that waited for the key's first values may be from before a worker's entry.
  const auto done = [](const Worker& worker) { return worker.missed + worker.applied; };
  uint64_t oldest = UINT64_MAX;
  for (const Worker& worker : workers_) {
    if (sync && !worker.pending.empty()) oldest = std::min(oldest, done(worker));
  }
  for (size_t rank = 0; sync && rank < workers_.size(); ++rank) {
    const Worker& worker = workers_[rank];
    if (roster.IsActive(rank) && worker.pending.empty() && done(worker) <= oldest) {
      return std::nullopt;
    }
  }
  std::vector<Contribution> contributions;
  for (Worker& worker : workers_) {
    if (worker.pending.empty() || done(worker) > oldest) continue;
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
  return !pulls || mode_ != proto::KeySpec::SSP || Laggards(rank, round, roster).empty();
}

std::vector<size_t> Rounds::Laggards(size_t rank, uint64_t round, const Roster& roster) const {
  const uint64_t wanted = workers_[rank].missed + round;
  return roster.ActiveWhere([&](size_t other) {
    const Worker& worker = workers_[other];
    const uint64_t done = worker.missed + worker.applied;
    if (mode_ == proto::KeySpec::SSP) return done < wanted - std::min(wanted, staleness_);
    return done + worker.pending.size() < wanted;
  });
}

void Rounds::Restart() {
  for (Worker& worker : workers_) worker.applied = worker.missed = 0;
}

void Rounds::Forget(size_t rank) {
  if (!workers_[rank].pending.empty()) --workers_pending_;
  workers_[rank] = {};
}

void Rounds::Admit(std::span<const size_t> entrants, const Roster& roster) {
  const Worker* slowest = nullptr;
  const auto pushed = [](const Worker& worker) {
    return worker.missed + worker.applied + worker.pending.size();
  };
  for (size_t rank = 0; rank < workers_.size(); ++rank) {
    if (!roster.IsActive(rank) || std::count(entrants.begin(), entrants.end(), rank) > 0) continue;
    if (slowest == nullptr || pushed(workers_[rank]) < pushed(*slowest)) slowest = &workers_[rank];
  }
  for (size_t i = 0; slowest != nullptr && i < entrants.size(); ++i) {
    workers_[entrants[i]].missed = pushed(*slowest);
    workers_[entrants[i]].steps = slowest->steps;
  }
}

void Rounds::Save(proto::RoundsState& state, Sections& sections) const {
  for (const Worker& worker : workers_) {
    proto::RoundsState::Worker& saved = *state.add_workers();
    saved.set_applied(worker.applied);
    saved.set_steps(worker.steps);
    saved.set_missed(worker.missed);
    for (const auto& [push, frame, steps] : worker.pending) {
      proto::RoundsState::Contribution& contribution = *saved.add_pending();
      ToProto(push, *contribution.mutable_push());
      contribution.set_frame(AddSection(frame, sections));
      contribution.set_steps(steps);
    }
  }
}

absl::Status Rounds::Restore(const proto::RoundsState& state, const Sections& sections,
                             absl::FunctionRef<absl::Status(const PushSpec&, const Bytes&)> check) {
  if (state.workers_size() != std::ssize(workers_)) return Invalid("its rounds have other workers");
  workers_pending_ = 0;
  for (int rank = 0; rank < state.workers_size(); ++rank) {
    const proto::RoundsState::Worker& saved = state.workers(rank);
    Worker& worker = workers_[rank] = {{}, saved.applied(), saved.steps(), saved.missed()};
    for (const proto::RoundsState::Contribution& contribution : saved.pending()) {
      KVTRAIN_ASSIGN(const PushSpec push, FromProto(contribution.push()));
      KVTRAIN_ASSIGN(Bytes frame, SectionAt(sections, contribution.frame()));
      KVTRAIN_TRY(check(push, frame));
      worker.pending.push_back({push, std::move(frame), contribution.steps()});
    }
    if (!worker.pending.empty()) ++workers_pending_;
  }
  return absl::OkStatus();
}

}  // namespace kvtrain
