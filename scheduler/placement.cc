#include "scheduler/placement.h"

#include <algorithm>
#include <optional>
#include <tuple>
#include <utility>

#include "kernels/portable.h"
#include "kvstore/wire/limits.h"

namespace kvtrain {
namespace {

using proto::Placement;

// A worker's connection to a queue takes four file descriptors, of the usual limit of 1,024.
constexpr size_t kMaxQueuesInAll = 128;

// Chooses servers for backups: on another host than the primary if possible, and then the one with
// the fewest copies.
class BackupChooser {
 public:
  BackupChooser(std::span<const std::string> hosts, const proto::Membership& membership)
      : hosts_(hosts), membership_(membership), copies_(hosts.size()) {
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
      return std::tuple(hosts_[server] == hosts_[placement.primary()], copies_[server]);
    };
    // Ties go to the next server in the ring, so that a primary replicates to few servers.
    for (size_t distance = 1; distance < hosts_.size(); ++distance) {
      const auto server = static_cast<int>((placement.primary() + distance) % hosts_.size());
      if (membership_.server_incarnations(server) == 0) continue;
      if (!best || cost(server) < cost(*best)) best = server;
    }
    if (best) ++copies_[*best];
    return placement.has_backup() && best == placement.backup() ? std::nullopt : best;
  }

 private:
  const std::span<const std::string> hosts_;
  const proto::Membership& membership_;
  std::vector<size_t> copies_;
};

void DismissLearner(Placement& placement) {
  placement.clear_learner();
  placement.clear_learner_since();
}

}  // namespace

void PlaceAtStart(size_t partitions, std::span<const std::string> hosts,
                  proto::Membership& membership) {
  for (size_t partition = 0; partition < partitions; ++partition) {
    membership.add_placements()->set_primary(partition % hosts.size());
  }
  if (membership.replicas() < 2) return;
  BackupChooser chooser(hosts, membership);
  for (Placement& placement : *membership.mutable_placements()) {
    if (const std::optional<uint32_t> server = chooser.Choose(placement))
      placement.set_backup(*server);
  }
}

size_t ChooseQueues(size_t threads, size_t servers, size_t partitions) {
  const size_t most =
      std::max<size_t>(1, std::min({threads, kMaxQueues, kMaxQueuesInAll / servers}));
  // The fewest that leave the fullest queue no more partitions than `most` would.
  const size_t share = DivideRoundingUp(partitions, servers);
  return DivideRoundingUp(share, DivideRoundingUp(share, most));
}

void ReturnPrimaries(proto::Membership& membership) {
  for (int partition = 0; partition < membership.placements_size(); ++partition) {
    Placement& placement = *membership.mutable_placements(partition);
    const int first = partition % membership.server_incarnations_size();
    if (std::cmp_equal(placement.primary(), first) || membership.server_incarnations(first) == 0 ||
        placement.has_learner() || placement.handover_since() != 0) {
      continue;
    }
    if (placement.has_backup() && std::cmp_equal(placement.backup(), first)) {
      placement.set_handover_since(membership.epoch());
    } else {
      placement.set_learner(first);
      placement.set_learner_since(membership.epoch());
    }
  }
}

void ChooseLearners(std::span<const std::string> hosts, proto::Membership& membership) {
  if (membership.replicas() < 2) return;
  BackupChooser chooser(hosts, membership);
  for (const bool has_backup : {false, true}) {
    for (Placement& placement : *membership.mutable_placements()) {
      if (placement.has_learner() || placement.handover_since() != 0 ||
          placement.has_backup() != has_backup) {
        continue;
      }
      if (const std::optional<uint32_t> server = chooser.Choose(placement)) {
        placement.set_learner(*server);
        placement.set_learner_since(membership.epoch());
      }
    }
  }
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
