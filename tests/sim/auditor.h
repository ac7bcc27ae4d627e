#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <utility>
#include <vector>

#include "tests/sim/process.h"

namespace kvtrain::sim {

// Sees every event that could break one of these invariants, and fails the test if one has:
// - no copy of a partition has taken more parts from a worker than that worker has sent;
// - the primary and the backup that the scheduler has chosen have every acknowledged part, the
// backup once its backlog is done;
// - once a backup has taken over or been handed a partition, the old primary acknowledges nothing
// new. Values and staleness are checked by the workloads, at every reply.
class Auditor {
 public:
  explicit Auditor(Tally& tally) : tally_(tally) {}

  void AddServer(const ServerProcess& server) { servers_[server.number()] = &server; }
  void AddWorker(const WorkerProcess& worker) { ranks_[worker.number()] = worker.rank(); }

  // The scheduler has synced this membership, or one that followed from it, to its disk.
  void OnDecision(const proto::Membership& membership);
  void OnServerMembership(const ServerProcess& server);
  void OnRequests(const Message& message);
  void OnPartsTaken(const ServerProcess& server, const Message& message);
  void OnReplies(const ServerProcess& server, size_t worker, const Message& message);

  // These describe the membership that the scheduler last synced.
  uint64_t epoch() const { return decided_.epoch(); }
  bool IsInJob(const NodeProcess& node) const;
  // The partition's primary, and its backup if it has one.
  std::vector<const ServerProcess*> HoldersOf(uint32_t partition) const;
  // The epoch at which the partition's primary began to rebuild its copy, or 0 if it never had to.
  uint64_t EpochOfRebuild(uint32_t partition) const;

 private:
  // A partition, and the number of the worker process that sends to it.
  using Stream = std::pair<uint32_t, size_t>;

  void Acknowledge(const ServerProcess& server, Stream stream, uint64_t sequence);
  void CheckKept(Stream stream, uint64_t sequence) const;
  void CheckAllKept() const;

  Tally& tally_;
  std::map<size_t, const ServerProcess*> servers_;
  std::map<size_t, size_t> ranks_;
  proto::Membership decided_;
  std::set<uint64_t> epochs_;
  std::map<Stream, uint64_t> sent_;
  std::map<Stream, uint64_t> acknowledged_;
  // By partition, the processes that have been its primary, in order.
  std::map<uint32_t, std::vector<size_t>> primaries_;
  // By partition and server process, the epoch at which that was last made a learner.
  std::map<std::pair<uint32_t, size_t>, uint64_t> learners_;
  // By partition and server process, and then by worker process: how many parts that server had
  // received when it last became the primary.
  std::map<std::pair<uint32_t, size_t>, std::map<size_t, uint64_t>> takeovers_;
};

}  // namespace kvtrain::sim
