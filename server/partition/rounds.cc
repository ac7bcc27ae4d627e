#include "server/partition/rounds.h"

#include <algorithm>
#include <utility>

#include "kvstore/base/status.h"
#include "kvstore/wire/limits.h"

namespace kvtrain {

Rounds::Rounds(const proto::KeySpec& spec, size_t workers)
    : mode_(spec.mode()), staleness_(spec.staleness()), workers_(workers), settings_(workers) {}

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
  settings_.DropAnnouncement(rank);
  // The key's first optimizer also serves the lower ranks' pushes that have waited for one.
  if (push.optimizer && AwaitsOptimizer()) {
    settings_.Announce(rank, {*push.optimizer, push.optimizer_revision});
    settings_.TakeAnnouncement(rank);
  }
  return absl::OkStatus();
}

void Rounds::Configure(size_t rank, const OptimizerSetting& setting, const WorkerStates& states) {
  // A restarted worker runs its program from the start, which must not rewind a schedule.
  if (states.Of(rank) == WorkerStates::kOutside && settings_.HasOptimizer(rank)) return;
  settings_.Announce(rank, setting);
  if (mode_ != proto::KeySpec::SYNC) settings_.TakeAnnouncement(rank);
}

bool Rounds::AwaitsOptimizer() const {
  return mode_ != proto::KeySpec::SYNC && !settings_.HasAnyOptimizer();
}

std::vector<size_t> Rounds::NextPushers(const WorkerStates& states) const {
  const bool sync = mode_ == proto::KeySpec::SYNC;
  // Once every worker has pushed without an optimizer, all of those pushes fail together.
  const bool together = sync || AwaitsOptimizer();
  // Rounds that waited for the key's first values may be from before a worker's entry.
  const auto done = [](const Worker& worker) { return worker.missed + worker.applied; };
  uint64_t oldest = UINT64_MAX;
  for (const Worker& worker : workers_) {
    if (sync && !worker.pending.empty()) oldest = std::min(oldest, done(worker));
  }
  std::vector<size_t> pushers;
  for (size_t rank = 0; rank < workers_.size(); ++rank) {
    if (done(workers_[rank]) > oldest) continue;
    if (workers_[rank].pending.empty()) {
      if (together && states.IsActive(rank)) return {};
      continue;
    }
    pushers.push_back(rank);
    if (!together) break;
  }
  return pushers;
}

std::optional<absl::StatusOr<Round>> Rounds::Close(const WorkerStates& states) {
  if (idle()) return std::nullopt;
  const std::vector<size_t> pushers = NextPushers(states);
  if (pushers.empty()) return std::nullopt;

  const bool sync = mode_ == proto::KeySpec::SYNC;
  const auto is_present = [&](size_t rank) {
    return sync ? std::ranges::binary_search(pushers, rank) : states.IsActive(rank);
  };
  for (size_t rank = 0; rank < workers_.size(); ++rank) {
    if (workers_[rank].pending.empty()) settings_.TakeAnnouncement(rank);
  }
  std::vector<Contribution> contributions;
  contributions.reserve(pushers.size());
  for (const size_t rank : pushers) contributions.push_back(TakeNext(workers_[rank]));
  // Downwards, so that the lowest rank's codec is the one that stays.
  for (size_t i = pushers.size(); i-- > 0;) {
    settings_.TakePush(pushers[i], contributions[i].push, contributions[i].steps, is_present);
  }

  absl::StatusOr<Round> round = Combine(contributions, pushers);
  if (!round.ok()) return round;
  round->optimizer = settings_.OptimizerFor(pushers);
  if (sync || round->optimizer) return round;
  return Invalid("it needs an optimizer, because its pushes are applied singly");
}

Rounds::Contribution Rounds::TakeNext(Worker& worker) {
  Contribution next = std::move(worker.pending.front());
  worker.pending.erase(worker.pending.begin());
  ++worker.applied;
  if (worker.pending.empty()) --workers_pending_;
  return next;
}

absl::StatusOr<Round> Rounds::Combine(const std::vector<Contribution>& contributions,
                                      std::span<const size_t> ranks) {
  Round round{.measures = contributions.front().push.measures};
  double total_weight = 0;
  bool weighted = false;
  bool unweighted = false;
  for (const Contribution& contribution : contributions) {
    const PushSpec& push = contribution.push;
    if (push.measures != round.measures) {
      return Invalid("some workers clip the norm of a round's gradient and some do not");
    }
    total_weight += push.weight.value_or(0);
    weighted |= push.weight.has_value();
    unweighted |= !push.weight && push.has_gradient;
  }
  if (weighted && unweighted) {
    return Invalid("some pushes of a round have a weight and some have none; it changed nothing");
  }

  for (size_t i = 0; i < contributions.size(); ++i) {
    const PushSpec& push = contributions[i].push;
    round.drops_residual |= push.drops_residual;
    if (!push.has_gradient || push.weight == 0.0) continue;
    const double share = weighted ? *push.weight / total_weight : 1;
    round.terms.push_back(
        {push.codec, contributions[i].frame, share * push.scale, static_cast<uint32_t>(ranks[i])});
  }
  return round;
}

bool Rounds::Reached(size_t rank, uint64_t round, bool pulls, const WorkerStates& states) const {
  if (workers_[rank].applied < round) return false;
  return !pulls || mode_ != proto::KeySpec::SSP || Laggards(rank, round, states).empty();
}

std::vector<size_t> Rounds::Laggards(size_t rank, uint64_t round,
                                     const WorkerStates& states) const {
  const uint64_t wanted = workers_[rank].missed + round;
  return states.ActiveWhere([&](size_t other) {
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

void Rounds::Admit(std::span<const size_t> newcomers, const WorkerStates& states) {
  const Worker* slowest = nullptr;
  const auto pushed = [](const Worker& worker) {
    return worker.missed + worker.applied + worker.pending.size();
  };
  for (size_t rank = 0; rank < workers_.size(); ++rank) {
    if (!states.IsActive(rank) || std::count(newcomers.begin(), newcomers.end(), rank) > 0)
      continue;
    if (slowest == nullptr || pushed(workers_[rank]) < pushed(*slowest)) slowest = &workers_[rank];
  }
  for (size_t i = 0; slowest != nullptr && i < newcomers.size(); ++i) {
    workers_[newcomers[i]].missed = pushed(*slowest);
    workers_[newcomers[i]].steps = slowest->steps;
  }
}

void Rounds::Save(proto::RoundsState& state, Sections& sections) const {
  settings_.Save(*state.mutable_settings());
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
  return settings_.Restore(state.settings());
}

}  // namespace kvtrain
