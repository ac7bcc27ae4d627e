#include "scheduler/scheduler_core.h"

#include <algorithm>
#include <utility>

#include "kvstore/base/status.h"
#include "scheduler/scale_check.h"
#include "scheduler/server_memory.h"
#include "scheduler/state_file.h"
#include "scheduler/status_report.h"

namespace kvtrain {
namespace {

constexpr Duration kMaxLiveness = std::chrono::seconds(10);
constexpr Duration kTickInterval = std::chrono::milliseconds(20);
// How long an ended job waits for its nodes to confirm that they know.
constexpr Duration kShutdownGrace = std::chrono::seconds(3);

uint64_t Milliseconds(Duration duration) {
  return std::chrono::ceil<std::chrono::milliseconds>(duration).count();
}

}  // namespace

SchedulerCore::SchedulerCore(const JobShape& shape, Duration timeout, proto::Node self, Time now)
    : shape_(shape),
      timeout_(timeout),
      liveness_(std::min(timeout / 2, kMaxLiveness)),
      self_(std::move(self)),
      registry_(shape),
      phase_began_(now),
      last_tick_(now),
      awake_since_(now - liveness_),
      last_change_(now),
      last_progress_(now) {}

void SchedulerCore::Restore(const proto::SchedulerState& state, Time now) {
  phase_ = state.phase();
  failure_ = state.failure();
  restartable_ = state.restartable();
  // The counters start at values that the last scheduler cannot have had, so that its replacement
  // counts as progress.
  progress_.set_any(now.time_since_epoch().count());
  progress_.set_servers(progress_.any());
  membership_ = state.membership();
  registry_.Restore(state, now);
  awake_since_ = now;
}

// If the scheduler itself was paused, the nodes' silence means nothing, so all timers restart. A
// contest for a rank restarts too, or a dead holder would seem to have been heard during it.
void SchedulerCore::NoticePause(Time now) {
  if (now - last_tick_ <= liveness_ / 2 + kTickInterval) return;
  for (auto& [incarnation, entry] : registry_.entries()) {
    entry.last_heard = entry.contender_since = now;
  }
  awake_since_ = last_change_ = last_progress_ = now;
  last_tick_ = now - kTickInterval;
}

void SchedulerCore::OnMessage(const Route& route, const Message& message, Time now) {
  NoticePause(now);
  const proto::Header& header = message.header;
  if (header.has_heartbeat()) return OnHeartbeat(route, header.heartbeat(), now);
  if (header.has_exit_report()) {
    const proto::ExitReport& exit_report = header.exit_report();
    Entry* const entry = registry_.HolderOf(exit_report.role(), exit_report.rank());
    if (entry != nullptr && entry->alive() &&
        (exit_report.pid() == 0 || exit_report.pid() == entry->node.pid())) {
      MarkLost(*entry, exit_report.cause(), now);
    }
  } else if (header.has_status_query()) {
    if (header.status_query().starting()) CountProgress(proto::ROLE_WORKER, now);
    has_launcher_ |= header.status_query().from_launcher();
  } else if (header.has_scale_request()) {
    if (const absl::Status taken = OnScaleRequest(header.scale_request()); !taken.ok()) {
      outgoing_.push_back({route, Refusal(taken)});
      return;
    }
  } else {
    outgoing_.push_back({route, Refusal(Invalid("this is the scheduler, not a server"))});
    return;
  }
  *outgoing_.emplace_back(RoutedMessage{route}).message.header.mutable_status_report() = Report();
}

absl::Status SchedulerCore::OnScaleRequest(const proto::ScaleRequest& request) {
  if (!has_launcher_) {
    return absl::FailedPreconditionError(
        "the job has no launcher that could start or end processes; start them yourself, or send "
        "them SIGTERM");
  }
  if (request.id() == scale_.id()) return absl::OkStatus();
  KVTRAIN_TRY(CheckScale(request, shape_, registry_));
  scale_ = request;
  return absl::OkStatus();
}

void SchedulerCore::OnHeartbeat(const Route& route, const proto::Heartbeat& heartbeat, Time now) {
  const proto::Node& node = heartbeat.node();
  Entry* entry = registry_.Find(node.incarnation());
  if (entry == nullptr) entry = Register(route, heartbeat, now);
  if (entry == nullptr) return;
  if (entry->lost() && !entry->left() && phase_ != proto::PHASE_FAILED) {
    outgoing_.push_back({route, Refusal(absl::AbortedError("the job went on, as " + entry->loss))});
    return;
  }
  entry->route = route;
  if (entry->left()) return SendState(*entry);
  entry->last_heard = now;
  entry->epoch = std::max(entry->epoch, heartbeat.epoch());
  entry->node.set_step(std::max(entry->node.step(), node.step()));
  *entry->node.mutable_node_stats() = node.node_stats();
  entry->node.set_stage(node.stage());
  if (node.progress() > entry->node.progress()) {
    entry->node.set_progress(node.progress());
    CountProgress(node.role(), now);
  }
  if (node.leaving() && !entry->node.leaving()) {
    entry->node.set_leaving(true);
    unsaved_ = true;
  }
  OnPhase(*entry, heartbeat, now);

  if (node.role() == proto::ROLE_SERVER) OnServerReport(entry->node.rank(), heartbeat, now);
  if (CanStart(now)) return Start(now);
  SendState(*entry);
}

// A backup is dropped only on a heartbeat that shows its primary alive and aware of being that. So
// a server that dies as partitions are handed to it takes none with it.
void SchedulerCore::OnServerReport(uint32_t rank, const proto::Heartbeat& heartbeat, Time now) {
  const auto is_leaving = [this](uint32_t server) {
    const Entry* const entry =
        registry_.Find(membership_.server_incarnations(static_cast<int>(server)));
    return entry != nullptr && entry->node.leaving();
  };
  std::vector<int> spare;
  if (heartbeat.epoch() == membership_.epoch())
    spare = FindSpareBackups(rank, is_leaving, membership_);
  if (spare.empty() && !heartbeat.node().leaving() && heartbeat.rebuilt().empty() &&
      heartbeat.drained().empty()) {
    return;
  }
  UpdateMembership(now, [&](proto::Membership& membership) {
    for (const int partition : spare) membership.mutable_placements(partition)->clear_backup();
    for (const proto::Rebuilt& rebuilt : heartbeat.rebuilt())
      ConfirmLearner(rank, rebuilt, membership);
    for (const proto::Drained& drained : heartbeat.drained())
      CompleteHandover(rank, drained, membership);
  });
}

SchedulerCore::Entry* SchedulerCore::Register(const Route& route, const proto::Heartbeat& heartbeat,
                                              Time now) {
  const auto answer = [&](Message message) {
    outgoing_.push_back({route, std::move(message)});
    return nullptr;
  };
  const proto::Node& node = heartbeat.node();
  if (phase_ == proto::PHASE_FAILED) return answer(Refusal(absl::AbortedError(failure_)));
  if (heartbeat.epoch() != 0 || registry_.IsRetired(node.incarnation())) {
    return answer(Refusal(absl::AbortedError(
        NameNode(node) + " is not in its job: it was replaced, or the scheduler lost its state")));
  }
  if (const absl::Status fit = registry_.CheckFitsJob(heartbeat); !fit.ok()) {
    return answer(Refusal(fit));
  }
  if (shape_.resilient() && phase_ == proto::PHASE_FINISHED) return answer(State(phase_, ""));

  if (phase_ == proto::PHASE_STARTING && registry_.IsBeyondStart(node)) {
    return answer(State(phase_, Awaited()));
  }
  if (Entry* const holder = registry_.FindConflict(node)) {
    if (std::optional<Message> reply = ContestRank(node, *holder, now)) {
      return answer(*std::move(reply));
    }
  }
  Entry& entry = registry_.Add(node);
  last_change_ = now;
  CountProgress(node.role(), now);
  UpdateMembership(now, [this](proto::Membership& /*membership*/) { registry_.AssignRanks(); });
  return &entry;
}

// Two live processes with one rank are the user's mistake, so the newcomer is refused in the end.
// But whatever restarts processes may well start one before its predecessor has gone.
std::optional<Message> SchedulerCore::ContestRank(const proto::Node& node, Entry& holder,
                                                  Time now) {
  if (std::exchange(holder.contender, node.incarnation()) != node.incarnation()) {
    holder.contender_since = now;
  }
  if (prefers_newcomers_ && node.has_rank() && holder.alive() && !HasEnded(node.phase()) &&
      !holder.node.leaving() && holder.last_heard - holder.contender_since > liveness_) {
    if (node.role() == proto::ROLE_SERVER && CountLastCopies(node.rank(), membership_) > 0) {
      return State(proto::PHASE_STARTING, "the rank of " + NameNode(holder.node));
    }
    MarkLost(holder, "was replaced", now);
    return HasEnded(phase_) ? std::optional(State(phase_, failure_)) : std::nullopt;
  }
  const Duration patience = shape_.max_restarts > 0 ? timeout_ / 2 : liveness_;
  const bool stays = !holder.node.leaving() &&
                     (!shape_.resilient() || holder.last_heard - holder.contender_since > patience);
  if (stays || !holder.alive() || HasEnded(node.phase())) {
    return Refusal(registry_.RefusalFor(node, holder));
  }
  if (now - holder.last_heard < liveness_ * 3 / 10 || now - awake_since_ < liveness_) {
    return State(proto::PHASE_STARTING, "the rank of " + NameNode(holder.node));
  }
  MarkLost(holder, "fell silent, and another asked for its rank", now);
  return HasEnded(phase_) ? std::optional(State(phase_, failure_)) : std::nullopt;
}

void SchedulerCore::OnPhase(Entry& entry, const proto::Heartbeat& heartbeat, Time now) {
  proto::Node& node = entry.node;
  if (HasEnded(node.phase()) || heartbeat.node().phase() <= node.phase()) return;
  node.set_phase(std::min(heartbeat.node().phase(), proto::PHASE_FAILED));
  if (!HasEnded(node.phase())) return;
  unsaved_ = true;
  if (node.phase() == proto::PHASE_FAILED) {
    const std::string cause = absl::StrCat(NameNode(node), " failed: ", heartbeat.error());
    const auto code = static_cast<absl::StatusCode>(heartbeat.error_code());
    // A worker's wait for a lost one may time out just before this scheduler's does.
    const bool for_loss = code == absl::StatusCode::kUnavailable ||
                          (code == absl::StatusCode::kDeadlineExceeded && !Awaited().empty());
    for_loss ? FailForLoss(cause, now) : Fail(cause, now);
  } else if (node.role() == proto::ROLE_SERVER || phase_ == proto::PHASE_STARTING) {
    Fail(NameNode(node) + " left early", now);
  } else if (node.leaving()) {
    MarkLost(entry, "has left", now);
  } else {
    UpdateMembership(now, [](proto::Membership& /*membership*/) {});
  }
}

void SchedulerCore::Tick(Time now) {
  NoticePause(now);
  if (now < NextTick()) return;
  last_tick_ = now;
  bool all_confirmed = true;
  for (auto& [incarnation, entry] : registry_.entries()) {
    if (entry.alive() && IsOverdue(entry, now)) {
      MarkLost(entry, "has been silent for " + InSeconds(liveness_), now);
    }
    all_confirmed &= !entry.alive();
  }
  if (CanStart(now)) Start(now);
  if (now - last_progress_ >= timeout_ && !Awaited().empty()) {
    FailForLoss(absl::StrCat("gave up waiting for ", Awaited(), " after ", InSeconds(timeout_)),
                now);
  }
  // The scheduler stays up, since a launcher learns that the job is restartable only by asking.
  if (restartable_ && shape_.max_restarts > 0) all_confirmed = false;
  if (HasEnded(phase_) &&
      (all_confirmed || now - phase_began_ >= std::min(kShutdownGrace, liveness_))) {
    outcome_ = phase_ == proto::PHASE_FAILED ? absl::AbortedError(failure_) : absl::OkStatus();
  }
}

Time SchedulerCore::NextTick() const { return last_tick_ + kTickInterval; }

void SchedulerCore::CountProgress(proto::Role role, Time now) {
  last_progress_ = now;
  progress_.set_any(progress_.any() + 1);
  if (role == proto::ROLE_SERVER) progress_.set_servers(progress_.servers() + 1);
}

// A silent server may come back. So it gets more time if it holds a last copy, or if the server
// with the other copy has fallen silent too.
bool SchedulerCore::IsOverdue(const Entry& entry, Time now) {
  const Duration silence = now - entry.last_heard;
  if (silence < liveness_) return false;
  if (entry.node.role() != proto::ROLE_SERVER || membership_.replicas() < 2 ||
      silence >= (liveness_ + timeout_) / 2) {
    return true;
  }
  const std::vector<bool> partners = PartnersOf(entry.node.rank(), membership_);
  for (uint32_t rank = 0; rank < partners.size(); ++rank) {
    const Entry* partner = partners[rank] ? registry_.HolderOf(proto::ROLE_SERVER, rank) : nullptr;
    if (partner != nullptr && now - partner->last_heard > liveness_ / 2) return false;
  }
  return CountLastCopies(entry.node.rank(), membership_) == 0;
}

void SchedulerCore::MarkLost(Entry& entry, const std::string& how, Time now) {
  entry.loss = absl::StrCat(NameNode(entry.node), " ", how);
  last_change_ = now;
  unsaved_ = true;
  // This restarts the timeouts of all who waited for the node, since they now wait for its
  // replacement.
  CountProgress(entry.node.role(), now);
  if (!shape_.resilient()) return FailForLoss(entry.loss, now);
  if (phase_ != proto::PHASE_RUNNING) return;

  const uint32_t rank = entry.node.rank();
  if (entry.node.role() == proto::ROLE_WORKER) {
    if (HasEnoughWorkers() || shape_.max_restarts > 0)
      return UpdateMembership(now, [](auto& /*same*/) {});
    return FailForLoss(absl::StrCat(entry.loss, ", which leaves fewer than the ",
                                    shape_.required_workers(), " workers that the job needs"),
                       now);
  }
  if (const size_t last = CountLastCopies(rank, membership_); last > 0) {
    return FailForLoss(
        absl::StrCat(entry.loss, ", and it had the last copy of ", last, " partitions",
                     shape_.replicas > 1 ? ": both copies are lost" : ""),
        now);
  }
  UpdateMembership(now, [rank](proto::Membership& membership) { RemoveServer(rank, membership); });
}

bool SchedulerCore::HasEnoughWorkers() const {
  return registry_.Count(proto::ROLE_WORKER) >= static_cast<size_t>(shape_.required_workers());
}

// A job that can run without all its workers gives the rest a liveness period to register. It
// always needs rank 0, which has the keys' initial values.
bool SchedulerCore::CanStart(Time now) {
  const auto all = [this](proto::Role role) {
    return registry_.Count(role) == registry_.Wanted(role);
  };
  if (phase_ != proto::PHASE_STARTING || !all(proto::ROLE_SERVER)) return false;
  if (all(proto::ROLE_WORKER)) return true;
  if (!HasEnoughWorkers() || now - last_change_ < liveness_) return false;
  return std::any_of(registry_.entries().begin(), registry_.entries().end(), [](auto& each) {
    const proto::Node& node = each.second.node;
    return !each.second.lost() && node.role() == proto::ROLE_WORKER && node.rank() == 0;
  });
}

// Ranks are chosen only now, so that none is given to one node and then claimed by another.
void SchedulerCore::Start(Time now) {
  registry_.AssignRanks();
  membership_.set_epoch(1);
  membership_.set_replicas(shape_.replicas);
  membership_.set_queues(ChooseQueues(registry_.FewestServerThreads(), shape_));
  membership_.set_starting_servers(shape_.servers);
  membership_.set_starting_workers(shape_.max_workers ? shape_.workers : 0);
  membership_.set_min_workers(shape_.required_workers());
  membership_.set_restarts(shape_.max_restarts > 0);
  membership_.mutable_worker_incarnations()->Resize(shape_.worker_ranks(), 0);
  membership_.mutable_server_incarnations()->Resize(shape_.server_ranks(), 0);
  for (int rank = 0; rank < shape_.server_ranks(); ++rank) membership_.add_server_addresses();
  PlaceAtStart(shape_.partitions, RecordLiveNodes(membership_), membership_);
  *membership_.mutable_initial_workers() = membership_.worker_incarnations();
  EnterPhase(proto::PHASE_RUNNING, now);
}

std::vector<ServerState> SchedulerCore::RecordLiveNodes(proto::Membership& membership) const {
  // While there are too few workers, the lost ones stay listed, so that rounds keep waiting.
  auto& workers = *membership.mutable_worker_incarnations();
  if (HasEnoughWorkers()) std::fill(workers.begin(), workers.end(), 0);
  std::vector<ServerState> servers(shape_.server_ranks());
  for (const auto& [incarnation, entry] : registry_.entries()) {
    if (entry.lost()) continue;
    const auto rank = static_cast<int>(entry.node.rank());
    if (entry.node.role() == proto::ROLE_WORKER) {
      workers[rank] = incarnation;
    } else {
      membership.set_server_incarnations(rank, incarnation);
      membership.set_server_addresses(rank, entry.node.address());
      servers[rank] = {entry.node.host(), !entry.node.leaving()};
    }
  }
  return servers;
}

void SchedulerCore::ReleaseLeavers(proto::Membership& membership) {
  for (auto& [incarnation, entry] : registry_.entries()) {
    proto::Node& node = entry.node;
    if (!entry.alive() || !node.leaving() || node.role() != proto::ROLE_SERVER ||
        HoldsCopies(node.rank(), membership)) {
      continue;
    }
    RemoveServer(node.rank(), membership);
    node.set_phase(proto::PHASE_FINISHED);
    entry.loss = NameNode(node) + " has left";
    unsaved_ = true;
    if (!entry.route.empty()) SendState(entry);
  }
}

template <typename Change>
void SchedulerCore::UpdateMembership(Time now, Change change) {
  if (phase_ != proto::PHASE_RUNNING) return;
  const uint64_t epoch = membership_.epoch();
  proto::Membership next = membership_;
  next.set_epoch(epoch + 1);
  change(next);
  const bool any_running =
      std::any_of(registry_.entries().begin(), registry_.entries().end(), [](auto& each) {
        return each.second.alive() && each.second.node.role() == proto::ROLE_WORKER;
      });
  if (!any_running && HasEnoughWorkers()) return EnterPhase(proto::PHASE_FINISHED, now);

  Rebalance(RecordLiveNodes(next), ServerMemory::ReportedIn(registry_).max_copies(), next);
  ReleaseLeavers(next);
  next.set_epoch(epoch);
  if (next.SerializeAsString() == membership_.SerializeAsString()) return;
  membership_ = std::move(next);
  membership_.set_epoch(epoch + 1);
  BroadcastState();
}

void SchedulerCore::Fail(const std::string& cause, Time now) {
  if (HasEnded(phase_)) return;
  failure_ = cause;
  EnterPhase(proto::PHASE_FAILED, now);
}

void SchedulerCore::FailForLoss(const std::string& cause, Time now) {
  if (!HasEnded(phase_)) restartable_ = true;
  Fail(cause, now);
}

void SchedulerCore::EnterPhase(proto::Phase phase, Time now) {
  phase_ = phase;
  phase_began_ = now;
  BroadcastState();
}

void SchedulerCore::BroadcastState() {
  unsaved_ = true;
  for (const auto& [incarnation, entry] : registry_.entries()) {
    const bool concerned = !entry.lost() || phase_ == proto::PHASE_FAILED;
    if (concerned && !HasEnded(entry.node.phase()) && !entry.route.empty()) SendState(entry);
  }
}

Message SchedulerCore::State(proto::Phase phase, const std::string& detail) const {
  Message message;
  proto::JobState& job = *message.header.mutable_job();
  job.set_phase(phase);
  job.set_detail(detail);
  *job.mutable_progress() = progress_;
  job.set_liveness_ms(Milliseconds(liveness_));
  if (shape_.resilient()) job.set_scheduler_timeout_ms(Milliseconds(timeout_));
  return message;
}

void SchedulerCore::SendState(const Entry& entry) {
  Message message = State(phase_, phase_ == proto::PHASE_STARTING ? Awaited() : failure_);
  proto::JobState& job = *message.header.mutable_job();
  job.set_rank(entry.node.rank());
  job.set_node_phase(entry.node.phase());
  if (phase_ == proto::PHASE_RUNNING && entry.epoch != membership_.epoch() && !entry.lost()) {
    *job.mutable_membership() = membership_;
  }
  outgoing_.push_back({entry.route, std::move(message)});
}

std::string SchedulerCore::Awaited() const {
  if (phase_ == proto::PHASE_STARTING) return registry_.Missing();
  if (HasEnded(phase_) || HasEnoughWorkers()) return "";
  // Those that left too few behind are still listed.
  std::vector<size_t> ranks = registry_.FreeRanks(proto::ROLE_WORKER);
  std::erase_if(ranks, [this](size_t rank) {
    return shape_.max_workers && membership_.worker_incarnations(static_cast<int>(rank)) == 0;
  });
  return NameRanks(proto::ROLE_WORKER, ranks) + " to come back";
}

proto::StatusReport SchedulerCore::Report() const {
  proto::StatusReport report = DescribeNodes(self_, registry_, membership_);
  report.set_phase(phase_);
  report.set_restartable(restartable_);
  if (scale_.id() != 0) *report.mutable_scale() = scale_;
  *report.mutable_progress() = progress_;
  report.set_detail(HasEnded(phase_) ? failure_ : Awaited());
  return report;
}

// Nothing is saved before the job has started, since heartbeats tell a new scheduler everything.
std::optional<proto::SchedulerState> SchedulerCore::TakeUnsaved() {
  if (!std::exchange(unsaved_, false) || membership_.epoch() == 0) return std::nullopt;
  proto::SchedulerState state;
  state.set_version(kStateVersion);
  state.set_phase(phase_);
  state.set_failure(failure_);
  state.set_restartable(restartable_);
  *state.mutable_membership() = membership_;
  registry_.Save(state);
  return state;
}

std::vector<RoutedMessage> SchedulerCore::TakeOutgoing() { return std::exchange(outgoing_, {}); }

}  // namespace kvtrain
