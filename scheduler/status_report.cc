#include "scheduler/status_report.h"

#include <algorithm>
#include <map>
#include <tuple>
#include <utility>
#include <vector>

namespace kvtrain {
namespace {

void AddMoves(const proto::Membership& membership, proto::StatusReport& report) {
  std::map<std::pair<uint32_t, uint32_t>, uint32_t> counts;
  for (const proto::Placement& placement : membership.placements()) {
    if (placement.has_learner()) ++counts[{placement.primary(), placement.learner()}];
    if (placement.handover_since() != 0) ++counts[{placement.primary(), placement.backup()}];
  }
  for (const auto& [servers, count] : counts) {
    proto::StatusReport::Move& move = *report.add_moves();
    move.set_from(servers.first);
    move.set_to(servers.second);
    move.set_partitions(count);
  }
}

}  // namespace

proto::StatusReport DescribeNodes(const proto::Node& scheduler, const Registry& registry,
                                  const proto::Membership& membership) {
  proto::StatusReport report;
  report.set_epoch(membership.epoch());
  AddMoves(membership, report);
  std::vector<uint32_t> primaries(registry.Ranks(proto::ROLE_SERVER));
  std::vector<uint32_t> backups(primaries.size());
  for (const proto::Placement& placement : membership.placements()) {
    ++primaries[placement.primary()];
    if (placement.has_backup()) {
      ++backups[placement.backup()];
    } else if (membership.replicas() > 1) {
      report.set_exposed_partitions(report.exposed_partitions() + 1);
    }
  }

  const auto add = [&](const Registry::Entry& source) {
    proto::StatusReport::Entry& entry = *report.add_nodes();
    *entry.mutable_node() = source.node;
    // The incarnation is withheld, since servers accept it as proof of a worker's identity.
    entry.mutable_node()->clear_incarnation();
    entry.set_alive(source.alive());
    entry.set_lost(source.lost() && !source.left());
    entry.set_left(source.left());
    if (source.node.role() != proto::ROLE_SERVER) return;
    entry.set_primaries(primaries[source.node.rank()]);
    entry.set_backups(backups[source.node.rank()]);
  };
  add({.node = scheduler});
  for (const auto& [incarnation, entry] : registry.entries()) add(entry);
  auto& nodes = *report.mutable_nodes();
  std::sort(nodes.pointer_begin(), nodes.pointer_end(), [](const auto* a, const auto* b) {
    return std::tuple(b->node().role(), a->node().rank()) <
           std::tuple(a->node().role(), b->node().rank());
  });
  return report;
}

}  // namespace kvtrain
