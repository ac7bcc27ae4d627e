#include "scheduler/registry.h"

#include <algorithm>

#include "absl/strings/str_join.h"
#include "kvstore/base/status.h"

namespace kvtrain {
namespace {

constexpr size_t kMaxRetired = 4096;

}  // namespace

std::string NameNode(const proto::Node& node) {
  return absl::StrCat(node.has_rank() ? NameRanks(node.role(), {node.rank()})
                                      : absl::StrCat("a ", RoleName(node.role())),
                      " (pid ", node.pid(), " on ", node.host(), ")");
}

Registry::Entry* Registry::Find(uint64_t incarnation) {
  const auto found = entries_.find(incarnation);
  return found == entries_.end() ? nullptr : &found->second;
}

Registry::Entry* Registry::HolderOf(proto::Role role, uint32_t rank) {
  for (auto& [incarnation, entry] : entries_) {
    const proto::Node& node = entry.node;
    if (!entry.lost() && node.role() == role && node.has_rank() && node.rank() == rank) {
      return &entry;
    }
  }
  return nullptr;
}

size_t Registry::Wanted(proto::Role role) const {
  return role == proto::ROLE_WORKER ? shape_.workers : shape_.servers;
}

size_t Registry::Ranks(proto::Role role) const {
  return role == proto::ROLE_WORKER ? shape_.worker_ranks() : shape_.server_ranks();
}

size_t Registry::Count(proto::Role role) const {
  return std::count_if(entries_.begin(), entries_.end(), [role](const auto& each) {
    return each.second.node.role() == role && !each.second.lost();
  });
}

std::vector<size_t> Registry::FreeRanks(proto::Role role) const {
  std::vector<bool> taken(Ranks(role));
  for (const auto& [incarnation, entry] : entries_) {
    const proto::Node& node = entry.node;
    if (!entry.lost() && node.role() == role && node.has_rank()) taken[node.rank()] = true;
  }
  std::vector<size_t> ranks;
  for (size_t rank = 0; rank < taken.size(); ++rank) {
    if (!taken[rank]) ranks.push_back(rank);
  }
  return ranks;
}

size_t Registry::FewestServerThreads() const {
  uint32_t fewest = UINT32_MAX;
  for (const auto& [incarnation, entry] : entries_) {
    if (entry.lost() || entry.node.role() != proto::ROLE_SERVER) continue;
    fewest = std::min(fewest, entry.node.threads());
  }
  return fewest;
}

std::string Registry::Missing() const {
  std::vector<std::string> names;
  for (const proto::Role role : {proto::ROLE_WORKER, proto::ROLE_SERVER}) {
    const size_t missing = Wanted(role) - Count(role);
    if (missing == 0) continue;
    std::vector<size_t> ranks = FreeRanks(role);
    std::erase_if(ranks, [&](size_t rank) { return rank >= Wanted(role); });
    names.push_back(ranks.size() == missing
                        ? NameRanks(role, ranks)
                        : absl::StrCat(missing, " of ", Wanted(role), " ", RoleName(role), "s"));
  }
  return absl::StrJoin(names, ", and ");
}

absl::Status Registry::CheckFitsJob(const proto::Heartbeat& heartbeat) const {
  const proto::Node& node = heartbeat.node();
  if ((node.role() != proto::ROLE_WORKER && node.role() != proto::ROLE_SERVER) ||
      node.incarnation() == 0) {
    return Invalid("only workers and servers can join a job");
  }
  const uint32_t expected = heartbeat.expected_workers();
  const size_t fewest = shape_.max_workers ? shape_.required_workers() : shape_.workers;
  if (expected != 0 && (expected < fewest || expected > Ranks(proto::ROLE_WORKER))) {
    return Invalid("the job has ", shape_.max_workers ? absl::StrCat("from ", fewest, " to ") : "",
                   shape_.worker_ranks(), " workers, not ", expected);
  }
  if (node.has_rank() && node.rank() >= Ranks(node.role())) {
    return Invalid("the job has ", Ranks(node.role()) > Wanted(node.role()) ? "at most " : "",
                   Ranks(node.role()), " ", RoleName(node.role()), "s, so no rank ", node.rank());
  }
  return absl::OkStatus();
}

bool Registry::IsBeyondStart(const proto::Node& node) const {
  const proto::Role role = node.role();
  return Wanted(role) < Ranks(role) &&
         (node.has_rank() ? node.rank() >= Wanted(role) : Count(role) >= Wanted(role));
}

Registry::Entry* Registry::FindConflict(const proto::Node& node) {
  Entry* found = node.has_rank() ? HolderOf(node.role(), node.rank()) : nullptr;
  if (found != nullptr || Count(node.role()) < Ranks(node.role())) return found;
  for (auto& [incarnation, entry] : entries_) {
    if (entry.lost() || entry.node.role() != node.role()) continue;
    if (found == nullptr || std::pair(!entry.alive(), entry.last_heard) <
                                std::pair(!found->alive(), found->last_heard)) {
      found = &entry;
    }
  }
  return found;
}

absl::Status Registry::RefusalFor(const proto::Node& node, const Entry& conflict) const {
  if (node.has_rank() && conflict.node.has_rank() && node.rank() == conflict.node.rank()) {
    return Invalid("the job already has ", NameNode(conflict.node));
  }
  return Invalid("the job already has its ", Ranks(node.role()), " ", RoleName(node.role()), "s");
}

Registry::Entry& Registry::Add(const proto::Node& node) {
  Entry& entry = entries_[node.incarnation()];
  entry.node = node;
  entry.node.set_phase(proto::PHASE_STARTING);
  return entry;
}

void Registry::AssignRanks() {
  for (auto& [incarnation, entry] : entries_) {
    proto::Node& node = entry.node;
    if (!node.has_rank() && !entry.lost()) node.set_rank(FreeRanks(node.role()).front());
  }
  std::vector<uint64_t> replaced;
  for (const auto& [incarnation, entry] : entries_) {
    const proto::Node& node = entry.node;
    if (entry.lost() && (!node.has_rank() || HolderOf(node.role(), node.rank()) != nullptr)) {
      replaced.push_back(incarnation);
    }
  }
  for (const uint64_t incarnation : replaced) {
    entries_.erase(incarnation);
    retired_.push_back(incarnation);
    if (retired_.size() > kMaxRetired) retired_.pop_front();
  }
}

bool Registry::IsRetired(uint64_t incarnation) const {
  return std::find(retired_.begin(), retired_.end(), incarnation) != retired_.end();
}

void Registry::Save(proto::SchedulerState& state) const {
  for (const auto& [incarnation, entry] : entries_) {
    proto::SchedulerState::Member& member = *state.add_members();
    *member.mutable_node() = entry.node;
    member.mutable_node()->clear_node_stats();
    member.mutable_node()->clear_progress();
    member.set_loss(entry.loss);
  }
  state.mutable_retired()->Add(retired_.begin(), retired_.end());
}

void Registry::Restore(const proto::SchedulerState& state, Time now) {
  for (const proto::SchedulerState::Member& member : state.members()) {
    entries_[member.node().incarnation()] = {
        .node = member.node(), .loss = member.loss(), .last_heard = now};
  }
  retired_.assign(state.retired().begin(), state.retired().end());
}

}  // namespace kvtrain
