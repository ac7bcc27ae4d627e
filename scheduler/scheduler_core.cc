#include "scheduler/scheduler_core.h"

#include <algorithm>
#include <tuple>
#include <utility>

#include "absl/strings/str_join.h"
#include "kvstore/base/status.h"

namespace kvtrain {
namespace {

constexpr Duration kLongestLiveness = std::chrono::seconds(10);
constexpr Duration kTickInterval = std::chrono::milliseconds(20);
// How long an ended job waits for its nodes to confirm that they know.
constexpr Duration kFarewell = std::chrono::seconds(3);

bool HasEnded(proto::Phase phase) { return phase >= proto::PHASE_FINISHED; }

std::string NameNode(const proto::Node& node) {
  return absl::StrCat(node.has_rank() ? NameRanks(node.role(), {node.rank()})
                                      : absl::StrCat("a ", RoleName(node.role())),
                      " (pid ", node.pid(), " on ", node.host(), ")");
}

}  // namespace

SchedulerCore::SchedulerCore(const JobShape& shape, Duration timeout, proto::Node self, Time now)
    : shape_(shape),
      timeout_(timeout),
      liveness_(std::min(timeout / 2, kLongestLiveness)),
      self_(std::move(self)),
      phase_began_(now),
      last_tick_(now) {}

void SchedulerCore::OnMessage(const Route& route, const Message& message, Time now) {
  if (message.header.has_heartbeat()) return OnHeartbeat(route, message.header.heartbeat(), now);
  outgoing_.push_back({route, message.header.has_status_query()
                                  ? Report()
                                  : Refusal(Invalid("this is the scheduler, not a server"))});
}

void SchedulerCore::OnHeartbeat(const Route& route, const proto::Heartbeat& heartbeat, Time now) {
  const proto::Node& node = heartbeat.node();
  if (!members_.contains(node.incarnation())) {
    if (const absl::Status refused = CheckNewcomer(heartbeat); !refused.ok()) {
      outgoing_.push_back({route, Refusal(refused)});
      return;
    }
    members_[node.incarnation()].node = node;
    members_[node.incarnation()].node.set_phase(proto::PHASE_STARTING);
  }
  Member& member = members_[node.incarnation()];
  member.route = route;
  member.last_heard = now;
  member.node.set_step(std::max(member.node.step(), node.step()));

  if (!HasEnded(member.node.phase()) && node.phase() > member.node.phase()) {
    member.node.set_phase(std::min(node.phase(), proto::PHASE_FAILED));
    const bool finished = member.node.phase() == proto::PHASE_FINISHED;
    if (member.node.phase() == proto::PHASE_FAILED) {
      Fail(absl::StrCat(NameNode(member.node), " failed: ", heartbeat.error()), now);
    } else if (finished &&
               (member.node.role() == proto::ROLE_SERVER || phase_ == proto::PHASE_STARTING)) {
      Fail(NameNode(member.node) + " left early", now);
    } else if (finished && ++finished_workers_ == shape_.workers && !HasEnded(phase_)) {
      EnterPhase(proto::PHASE_FINISHED, now);
    }
  }
  if (phase_ == proto::PHASE_STARTING && std::ssize(members_) == shape_.workers + shape_.servers) {
    return Start(now);
  }
  SendState(member);
}

absl::Status SchedulerCore::CheckNewcomer(const proto::Heartbeat& heartbeat) const {
  const proto::Node& node = heartbeat.node();
  if (phase_ == proto::PHASE_FAILED) return absl::AbortedError(failure_);
  if (node.role() != proto::ROLE_WORKER && node.role() != proto::ROLE_SERVER) {
    return Invalid("only workers and servers can join a job");
  }
  if (heartbeat.expected_workers() != 0 &&
      heartbeat.expected_workers() != Wanted(proto::ROLE_WORKER)) {
    return Invalid("the job has ", shape_.workers, " workers, not ", heartbeat.expected_workers());
  }
  const char* role = RoleName(node.role());
  if (node.has_rank() && node.rank() >= Wanted(node.role())) {
    return Invalid("the job has ", Wanted(node.role()), " ", role, "s, so no rank ", node.rank());
  }
  for (const auto& [incarnation, member] : members_) {
    if (node.has_rank() && member.node.has_rank() && member.node.role() == node.role() &&
        member.node.rank() == node.rank()) {
      return Invalid("the job already has ", NameNode(member.node));
    }
  }
  if (Count(node.role()) == Wanted(node.role())) {
    return Invalid("the job already has its ", Wanted(node.role()), " ", role, "s");
  }
  return absl::OkStatus();
}

size_t SchedulerCore::Wanted(proto::Role role) const {
  return role == proto::ROLE_WORKER ? shape_.workers : shape_.servers;
}

size_t SchedulerCore::Count(proto::Role role) const {
  return std::count_if(members_.begin(), members_.end(),
                       [role](const auto& entry) { return entry.second.node.role() == role; });
}

std::vector<size_t> SchedulerCore::FreeRanks(proto::Role role) const {
  std::vector<bool> taken(Wanted(role));
  for (const auto& [incarnation, member] : members_) {
    if (member.node.role() == role && member.node.has_rank()) taken[member.node.rank()] = true;
  }
  std::vector<size_t> ranks;
  for (size_t rank = 0; rank < taken.size(); ++rank) {
    if (!taken[rank]) ranks.push_back(rank);
  }
  return ranks;
}

std::string SchedulerCore::Awaited() const {
  std::vector<std::string> awaited;
  for (const proto::Role role : {proto::ROLE_WORKER, proto::ROLE_SERVER}) {
    const size_t missing = Wanted(role) - Count(role);
    if (missing == 0 || phase_ != proto::PHASE_STARTING) continue;
    const std::vector<size_t> ranks = FreeRanks(role);
    awaited.push_back(ranks.size() == missing
                          ? NameRanks(role, ranks)
                          : absl::StrCat(missing, " of ", Wanted(role), " ", RoleName(role), "s"));
  }
  return absl::StrJoin(awaited, ", and ");
}

// Ranks are chosen only now, so that none is given to one node and then claimed by another.
void SchedulerCore::Start(Time now) {
  membership_.set_epoch(1);
  membership_.mutable_worker_incarnations()->Resize(shape_.workers, 0);
  for (int rank = 0; rank < shape_.servers; ++rank) membership_.add_server_addresses();
  for (int partition = 0; partition < shape_.partitions; ++partition) {
    membership_.add_placements()->set_primary(partition % shape_.servers);
  }
  for (auto& [incarnation, member] : members_) {
    proto::Node& node = member.node;
    if (!node.has_rank()) node.set_rank(FreeRanks(node.role()).front());
    const auto rank = static_cast<int>(node.rank());
    if (node.role() == proto::ROLE_WORKER) {
      membership_.set_worker_incarnations(rank, incarnation);
    } else {
      membership_.set_server_addresses(rank, node.address());
    }
  }
  EnterPhase(proto::PHASE_RUNNING, now);
}

void SchedulerCore::Tick(Time now) {
  if (now < NextTick()) return;
  // After a pause of the scheduler itself, the silence was its own.
  const bool paused = now - std::exchange(last_tick_, now) > liveness_ / 2 + kTickInterval;
  bool all_know = true;
  for (auto& [incarnation, member] : members_) {
    if (paused) member.last_heard = now;
    if (member.lost || HasEnded(member.node.phase())) continue;
    if (now - member.last_heard >= liveness_) {
      member.lost = true;
      Fail(absl::StrCat(NameNode(member.node), " has been silent for ", InSeconds(liveness_)), now);
    }
    all_know &= member.lost;
  }
  if (phase_ == proto::PHASE_STARTING && now - phase_began_ >= timeout_) {
    Fail(absl::StrCat("gave up waiting for ", Awaited(), " after ", InSeconds(timeout_)), now);
  }
  if (HasEnded(phase_) && (all_know || now - phase_began_ >= std::min(kFarewell, liveness_))) {
    outcome_ = phase_ == proto::PHASE_FAILED ? absl::AbortedError(failure_) : absl::OkStatus();
  }
}

Time SchedulerCore::NextTick() const { return last_tick_ + kTickInterval; }

void SchedulerCore::Fail(const std::string& cause, Time now) {
  if (HasEnded(phase_)) return;
  failure_ = cause;
  EnterPhase(proto::PHASE_FAILED, now);
}

void SchedulerCore::EnterPhase(proto::Phase phase, Time now) {
  phase_ = phase;
  phase_began_ = now;
  for (const auto& [incarnation, member] : members_) {
    if (!HasEnded(member.node.phase())) SendState(member);
  }
}

void SchedulerCore::SendState(const Member& member) {
  Message message;
  proto::JobState& job = *message.header.mutable_job();
  job.set_phase(phase_);
  job.set_detail(phase_ == proto::PHASE_STARTING ? Awaited() : failure_);
  job.set_liveness_ms(std::chrono::ceil<std::chrono::milliseconds>(liveness_).count());
  job.set_rank(member.node.rank());
  job.set_node_phase(member.node.phase());
  if (phase_ == proto::PHASE_RUNNING && member.node.phase() == proto::PHASE_STARTING) {
    *job.mutable_membership() = membership_;
  }
  outgoing_.push_back({member.route, std::move(message)});
}

Message SchedulerCore::Report() const {
  Message message;
  proto::StatusReport& report = *message.header.mutable_status_report();
  report.set_phase(phase_);
  report.set_detail(phase_ == proto::PHASE_STARTING ? Awaited() : failure_);
  const auto add = [&](const proto::Node& node, bool alive) {
    proto::StatusReport::Entry& entry = *report.add_nodes();
    *entry.mutable_node() = node;
    // Servers take an incarnation as proof of who a worker is.
    entry.mutable_node()->clear_incarnation();
    entry.set_alive(alive);
  };
  add(self_, true);
  for (const auto& [incarnation, member] : members_) {
    add(member.node, !member.lost && !HasEnded(member.node.phase()));
  }
  auto& nodes = *report.mutable_nodes();
  std::sort(nodes.pointer_begin(), nodes.pointer_end(), [](const auto* a, const auto* b) {
    return std::tuple(b->node().role(), a->node().rank()) <
           std::tuple(a->node().role(), b->node().rank());
  });
  return message;
}

std::vector<RoutedMessage> SchedulerCore::TakeOutgoing() { return std::exchange(outgoing_, {}); }

}  // namespace kvtrain
