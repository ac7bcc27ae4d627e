#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "kvstore/base/time.h"
#include "kvstore/wire/message.h"
#include "proto/scheduler_state.pb.h"
#include "scheduler/job_shape.h"

namespace kvtrain {

inline bool HasEnded(proto::Phase phase) { return phase >= proto::PHASE_FINISHED; }

// Names a node, as in "worker 1 (pid 3 on host)".
std::string NameNode(const proto::Node& node);

// The job's workers and servers: the process that held each rank last, and nodes that have no rank
// yet.
class Registry {
 public:
  struct Entry {
    // Whether the node is out of the job for good, be it in good order.
    bool lost() const { return !loss.empty(); }
    bool left() const { return lost() && node.leaving() && node.phase() == proto::PHASE_FINISHED; }
    bool alive() const { return !lost() && !HasEnded(node.phase()); }

    proto::Node node;
    // Why the node is out of the job, or empty.
    std::string loss;
    Route route;
    Time last_heard;
    // The epoch of the node's membership.
    uint64_t epoch = 0;
    // The incarnation that last asked for this node's rank, and when it first asked.
    uint64_t contender = 0;
    Time contender_since;
  };

  explicit Registry(const JobShape& shape) : shape_(shape) {}

  // The entries, by incarnation.
  std::map<uint64_t, Entry>& entries() { return entries_; }
  const std::map<uint64_t, Entry>& entries() const { return entries_; }
  Entry* Find(uint64_t incarnation);
  Entry* HolderOf(proto::Role role, uint32_t rank);

  // How many nodes the job starts with, and how many it may have.
  size_t Wanted(proto::Role role) const;
  size_t Ranks(proto::Role role) const;
  // These three ignore lost nodes.
  size_t Count(proto::Role role) const;
  std::vector<size_t> FreeRanks(proto::Role role) const;
  size_t FewestServerThreads() const;
  // Names the nodes that are missing, as in "worker 1, and 2 of 3 servers".
  std::string Missing() const;

  // Returns an error if the node's role, rank or worker count does not fit the job.
  absl::Status CheckFitsJob(const proto::Heartbeat& heartbeat) const;
  // Whether the node would be one more than the job starts with.
  bool IsBeyondStart(const proto::Node& node) const;
  // Returns the entry that keeps `node` from joining, if any: the holder of its rank or, if it asks
  // for no rank and none is free, the node of its role that has been silent longest.
  Entry* FindConflict(const proto::Node& node);
  absl::Status RefusalFor(const proto::Node& node, const Entry& conflict) const;

  Entry& Add(const proto::Node& node);
  // Gives ranks to nodes that have none, and retires lost nodes whose ranks have new holders.
  void AssignRanks();
  bool IsRetired(uint64_t incarnation) const;

  void Save(proto::SchedulerState& state) const;
  void Restore(const proto::SchedulerState& state, Time now);

 private:
  const JobShape shape_;
  std::map<uint64_t, Entry> entries_;
  // The incarnations of replaced nodes, whose late heartbeats must not register them again.
  std::deque<uint64_t> retired_;
};

}  // namespace kvtrain
