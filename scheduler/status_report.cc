#include "scheduler/status_report.h"

#include <algorithm>
#include <tuple>
#include <vector>

namespace kvtrain {

proto::StatusReport DescribeNodes(const proto::Node& scheduler, const Registry& registry,
                                  const proto::Membership& membership) {
  proto::StatusReport report;
  report.set_epoch(membership.epoch());
  std::vector<uint32_t> primaries(registry.Wanted(proto::ROLE_SERVER));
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
    entry.set_lost(source.lost());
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
