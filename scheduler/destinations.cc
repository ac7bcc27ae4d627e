#include "scheduler/destinations.h"

#include <algorithm>
#include <optional>
#include <tuple>
#include <vector>

#include "kvstore/membership/copies.h"
#include "kvstore/membership/member_core.h"

namespace kvtrain {
namespace {

using proto::Placement;

// The server that will be the primary once the partition's present move is over.
uint32_t FuturePrimary(const Placement& placement) {
  if (placement.handover_since() != 0) return placement.backup();
  return placement.has_destination() ? placement.destination() : placement.primary();
}

class PrimaryBalancer {
 public:
  PrimaryBalancer(std::span<const ServerState> servers, proto::Membership& membership)
      : servers_(servers),
        membership_(membership),
        loads_(servers.size(),
               {.by_queue = std::vector<int>(std::max<size_t>(1, membership.queues()))}) {
    for (int partition = 0; partition < membership.placements_size(); ++partition) {
      Add(partition, FuturePrimary(membership.placements(partition)));
    }
  }

  // Returns false if no move would improve the balance.
  bool MoveOne() {
    std::optional<uint32_t> from;
    std::optional<uint32_t> to;
    for (uint32_t server = 0; server < servers_.size(); ++server) {
      const Load& load = loads_[server];
      if (!load.movable.empty() && (!from || Urgency(server) > Urgency(*from))) from = server;
      if (servers_[server].takes_copies && (!to || load.primaries < loads_[*to].primaries)) {
        to = server;
      }
    }
    if (!from || !to) return false;
    if (servers_[*from].takes_copies && loads_[*from].primaries <= loads_[*to].primaries + 1) {
      return false;
    }
    Move(*from, *to);
    return true;
  }

 private:
  struct Load {
    int primaries = 0;
    std::vector<int> by_queue;
    // Its partitions that are in no handover.
    std::vector<int> movable;
  };

  std::tuple<bool, int> Urgency(uint32_t server) const {
    return {!servers_[server].takes_copies, loads_[server].primaries};
  }

  void Add(int partition, uint32_t server) {
    Load& load = loads_[server];
    ++load.primaries;
    ++load.by_queue[QueueOf(partition, membership_)];
    if (membership_.placements(partition).handover_since() == 0) load.movable.push_back(partition);
  }

  // Takes from the queue that is most uneven. In it, prefers a partition that needs no copying, and
  // then one that needs another copy anyway.
  void Move(uint32_t from, uint32_t to) {
    Load& source = loads_[from];
    const auto chosen = std::ranges::max_element(source.movable, {}, [&](int partition) {
      const Placement& placement = membership_.placements(partition);
      const size_t queue = QueueOf(partition, membership_);
      return std::tuple(source.by_queue[queue] - loads_[to].by_queue[queue],
                        placement.primary() == to, IsBackup(to, placement),
                        !placement.has_backup());
    });
    const int partition = *chosen;
    source.movable.erase(chosen);
    --source.primaries;
    --source.by_queue[QueueOf(partition, membership_)];
    Add(partition, to);
    Placement& placement = *membership_.mutable_placements(partition);
    placement.primary() == to ? placement.clear_destination() : placement.set_destination(to);
  }

  const std::span<const ServerState> servers_;
  proto::Membership& membership_;
  // By rank, what each server will have once all moves are over.
  std::vector<Load> loads_;
};

}  // namespace

void ChooseDestinations(std::span<const ServerState> servers, proto::Membership& membership) {
  for (PrimaryBalancer balancer(servers, membership); balancer.MoveOne();) continue;
}

void DrainToBackups(std::span<const ServerState> servers, proto::Membership& membership) {
  for (Placement& placement : *membership.mutable_placements()) {
    if (!servers[placement.primary()].takes_copies && !placement.has_destination() &&
        placement.has_backup() && servers[placement.backup()].takes_copies) {
      placement.set_destination(placement.backup());
    }
  }
}

}  // namespace kvtrain
