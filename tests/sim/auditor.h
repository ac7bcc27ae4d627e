#pragma once

#include <cstdint>
#include <map>
#include <utility>
#include <vector>

#include "tests/sim/process.h"

namespace kvtrain::sim {

// Sees every event that could break one of these, and fails the test if it has:
// - no copy of a partition has taken more parts from a worker than that worker has sent;
// - the primary and the backup that the scheduler has chosen have all that was acknowledged;
// - once a backup has taken over, the old primary acknowledges nothing new.
// What values and staleness must be, the workloads check at every reply.
class Auditor {
 public:
  explicit Auditor(Tally& tally) : tally_(tally) {}

  void AddServer(const ServerProcess& server) { servers_[server.number()] = &server; }
  void AddWorker(const WorkerProcess& worker) { ranks_[worker.number()] = worker.rank(); }

  void OnDecision(const proto::Membership& membership);
  void OnRevision(const ServerProcess& server);
  void OnRequests(const Message& message);
  void OnTaken(const ServerProcess& server, const Message& message);
  void OnAnswer(const ServerProcess& server, size_t worker, const Message& message);

 private:
  // A partition, and a worker's process.
  using Stream = std::pair<uint32_t, size_t>;

  void Acknowledge(const ServerProcess& server, Stream stream, uint64_t sequence);
  void CheckKept(Stream stream, uint64_t sequence) const;
  void CheckAllKept() const;

  Tally& tally_;
  std::map<size_t, const ServerProcess*> servers_;
  std::map<size_t, size_t> ranks_;
  proto::Membership decided_;
  std::map<Stream, uint64_t> sent_;
  std::map<Stream, uint64_t> acknowledged_;
  // By partition, in the order in which they were chosen.
  std::map<uint32_t, std::vector<size_t>> primaries_;
  // By partition and server's process, then by worker's: what it had on becoming the primary.
  std::map<std::pair<uint32_t, size_t>, std::map<size_t, uint64_t>> takeovers_;
};

}  // namespace kvtrain::sim
