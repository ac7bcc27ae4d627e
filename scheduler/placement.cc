#include "scheduler/placement.h"

#include <algorithm>
#include <optional>
#include <tuple>
#include <utility>

#include "kernels/portable.h"
#include "kvstore/membership/copies.h"
#include "kvstore/wire/limits.h"
#include "scheduler/destinations.h"

namespace kvtrain {
namespace {

using proto::Placement;

// A worker's connection to a queue takes four file descriptors, of the usual limit of 1,024.
constexpr size_t kMaxQueuesInAll = 128;

// Chooses among the servers that have room for a backup: one on another host than the primary if
// possible, and then the one with the fewest copies.
class BackupChooser {
 public:
  BackupChooser(std::span<const ServerState> servers, size_t max_copies,
                const proto::Membership& membership)
      : servers_(servers), max_copies_(max_copies), copies_(servers.size()) {
    for (const Placement& placement : membership.placements()) {
      ++copies_[placement.primary()];
      if (placement.has_learner()) {
        ++copies_[placement.learner()];
      } else if (placement.has_backup()) {
        ++copies_[placement.backup()];
      }
    }
  }

  // Returns a server that is better than the current backup, if any, and counts the copy as its.
  std::optional<uint32_t> Choose(const Placement& placement) {
    std::optional<uint32_t> best;
    if (placement.has_backup()) --copies_[best.emplace(placement.backup())];
    const auto cost = [&](uint32_t server) {
      return std::tuple(!servers_[server].takes_copies,
                        servers_[server].host == servers_[placement.primary()].host,
                        copies_[server]);
    };
    // Ties go to the next server in the ring, so that a primary replicates to few servers.
    for (size_t distance = 1; distance < servers_.size(); ++distance) {
      const auto server = static_cast<uint32_t>((placement.primary() + distance) % servers_.size());
      if (!servers_[server].takes_copies || copies_[server] >= max_copies_) continue;
      if (!best || cost(server) < cost(*best)) best = server;
    }
    if (best) ++copies_[*best];
    return placement.has_backup() && best == placement.backup() ? std::nullopt : best;
  }

 private:
  const std::span<const ServerState> servers_;
  const size_t max_copies_;
  std::vector<size_t> copies_;
};

void DismissLearner(Placement& placement) {
  placement.clear_learner();
  placement.clear_learner_since();
}

void SetLearner(uint32_t server, uint64_t epoch, Placement& placement) {
  if (IsLearner(server, placement)) return;
  placement.set_learner(server);
  placement.set_learner_since(epoch);
}

// A handover that has begun is finished even if its server is leaving, since that takes no time.
void CancelStaleMoves(std::span<const ServerState> servers, Placement& placement) {
  if (placement.has_learner() && !servers[placement.learner()].takes_copies) {
    DismissLearner(placement);
  }
  if (placement.has_destination() && (!servers[placement.destination()].takes_copies ||
                                      placement.destination() == placement.primary())) {
    placement.clear_destination();
  }
}

// The destination becomes the learner, and once it is the backup, a handover begins.
void AdvanceMove(uint64_t epoch, Placement& placement) {
  if (!IsBackup(placement.destination(), placement)) {
    return SetLearner(placement.destination(), epoch, placement);
  }
  DismissLearner(placement);
  placement.set_handover_since(epoch);
}

bool IsMoving(const Placement& placement) {
  return placement.has_destination() || placement.handover_since() != 0;
}

// Chooses learners for partitions that lack a backup, and for those whose backup would be better on
// another server.
void ChooseLearners(std::span<const ServerState> servers, size_t max_copies,
                    proto::Membership& membership) {
  BackupChooser chooser(servers, max_copies, membership);
  for (const bool has_backup : {false, true}) {
    for (Placement& placement : *membership.mutable_placements()) {
      if (placement.has_learner() || IsMoving(placement) || placement.has_backup() != has_backup) {
        continue;
      }
      if (const std::optional<uint32_t> server = chooser.Choose(placement)) {
        SetLearner(*server, membership.epoch(), placement);
      }
    }
  }
}

}  // namespace

void PlaceAtStart(size_t partitions, std::span<const ServerState> servers,
                  proto::Membership& membership) {
  for (size_t partition = 0; partition < partitions; ++partition) {
    membership.add_placements()->set_primary(partition % membership.starting_servers());
  }
  if (membership.replicas() < 2) return;
  BackupChooser chooser(servers, /*max_copies=*/SIZE_MAX, membership);
  for (Placement& placement : *membership.mutable_placements()) {
    if (const std::optional<uint32_t> server = chooser.Choose(placement))
      placement.set_backup(*server);
  }
}

size_t ChooseQueues(size_t threads, const JobShape& shape) {
  const size_t most =
      std::max<size_t>(1, std::min({threads, kMaxQueues, kMaxQueuesInAll / shape.server_ranks()}));
  // The fewest that leave the fullest queue no more partitions than `most` would.
  const size_t share = DivideRoundingUp(shape.partitions, shape.servers);
  return DivideRoundingUp(share, DivideRoundingUp(share, most));
}

size_t CopiesPerServer(size_t partitions, size_t replicas, size_t servers) {
  return DivideRoundingUp(partitions * std::min(replicas, servers), servers);
}

void Rebalance(std::span<const ServerState> servers, size_t max_copies,
               proto::Membership& membership) {
  const size_t staying = std::ranges::count_if(servers, &ServerState::takes_copies);
  const bool may_copy =
      staying > 0 &&
      CopiesPerServer(membership.placements_size(), membership.replicas(), staying) <= max_copies;
  for (Placement& placement : *membership.mutable_placements()) {
    CancelStaleMoves(servers, placement);
  }
  may_copy ? ChooseDestinations(servers, membership) : DrainToBackups(servers, membership);
  for (Placement& placement : *membership.mutable_placements()) {
    if (placement.handover_since() != 0) continue;
    if (placement.has_destination()) {
      AdvanceMove(membership.epoch(), placement);
    } else if (membership.replicas() < 2) {
      DismissLearner(placement);
    }
  }
  if (may_copy && membership.replicas() > 1) ChooseLearners(servers, max_copies, membership);
}

std::vector<int> FindSpareBackups(uint32_t primary, absl::FunctionRef<bool(uint32_t)> is_leaving,
                                  const proto::Membership& membership) {
  std::vector<int> partitions;
  for (int partition = 0; partition < membership.placements_size(); ++partition) {
    const Placement& each = membership.placements(partition);
    if (each.primary() != primary || !each.has_backup() || each.has_learner() || IsMoving(each)) {
      continue;
    }
    if (membership.replicas() < 2 || (is_leaving(each.backup()) && !is_leaving(primary))) {
      partitions.push_back(partition);
    }
  }
  return partitions;
}

void ConfirmLearner(uint32_t server, const proto::Rebuilt& rebuilt, proto::Membership& membership) {
  if (rebuilt.partition() >= static_cast<uint32_t>(membership.placements_size())) return;
  Placement& placement = *membership.mutable_placements(static_cast<int>(rebuilt.partition()));
  if (!placement.has_learner() || placement.learner() != server ||
      placement.learner_since() != rebuilt.learner_since()) {
    return;
  }
  placement.set_backup(server);
  DismissLearner(placement);
}

void CompleteHandover(uint32_t server, const proto::Drained& drained,
                      proto::Membership& membership) {
  if (drained.partition() >= static_cast<uint32_t>(membership.placements_size())) return;
  Placement& placement = *membership.mutable_placements(static_cast<int>(drained.partition()));
  if (placement.primary() != server || placement.handover_since() == 0 ||
      placement.handover_since() != drained.handover_since()) {
    return;
  }
  placement.set_primary(placement.backup());
  placement.set_backup(server);
  placement.clear_handover_since();
  placement.clear_destination();
}

void RemoveServer(uint32_t server, proto::Membership& membership) {
  membership.set_server_incarnations(static_cast<int>(server), 0);
  for (Placement& placement : *membership.mutable_placements()) {
    // A learner may be ahead of the backup or behind it, so it cannot follow a new primary.
    if (placement.primary() == server || placement.learner() == server) DismissLearner(placement);
    if (placement.primary() == server) {
      placement.set_primary(placement.backup());
      placement.clear_backup();
    } else if (placement.backup() == server) {
      placement.clear_backup();
    }
    if (!placement.has_backup()) placement.clear_handover_since();
  }
}

bool HoldsCopies(uint32_t server, const proto::Membership& membership) {
  return std::ranges::any_of(membership.placements(),
                             [server](const Placement& each) { return HasCopy(server, each); });
}

size_t CountLastCopies(uint32_t server, const proto::Membership& membership) {
  return std::count_if(
      membership.placements().begin(), membership.placements().end(),
      [server](const Placement& each) { return each.primary() == server && !each.has_backup(); });
}

std::vector<bool> PartnersOf(uint32_t server, const proto::Membership& membership) {
  std::vector<bool> partners(membership.server_incarnations_size());
  for (const Placement& placement : membership.placements()) {
    if (!placement.has_backup()) continue;
    if (placement.primary() == server) partners[placement.backup()] = true;
    if (placement.backup() == server) partners[placement.primary()] = true;
  }
  return partners;
}

}  // namespace kvtrain
