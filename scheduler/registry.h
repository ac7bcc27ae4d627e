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

// "worker 1 (pid 3 on host)"
std::string NameNode(const proto::Node& node);

// The job's workers and servers: each rank's latest holder, and those that have yet to get a rank.
class Registry {
 public:
  struct Entry {
    bool lost() const { return !loss.empty(); }
    bool alive() const { return !lost() && !HasEnded(node.phase()); }

    proto::Node node;
    // Why it was given up.
    std::string loss;
    Route route;
    Time last_heard;
    // Of the membership that it has.
    uint64_t epoch = 0;
    // The process that last asked for its rank, and when that one first did.
    uint64_t rival = 0;
    Time rival_came;
  };

  explicit Registry(const JobShape& shape) : shape_(shape) {}

  // By incarnation.
  std::map<uint64_t, Entry>& entries() { return entries_; }
  const std::map<uint64_t, Entry>& entries() const { return entries_; }
  Entry* Find(uint64_t incarnation);
  Entry* HolderOf(proto::Role role, uint32_t rank);

  size_t Wanted(proto::Role role) const;
  // These two leave out the lost.
  size_t Count(proto::Role role) const;
  std::vector<size_t> FreeRanks(proto::Role role) const;
  // "worker 1, and 2 of 3 servers"
  std::string Missing() const;

  // An error unless the job has such a node at all.
  absl::Status CheckFit(const proto::Heartbeat& heartbeat) const;
  // The entry that keeps a node out: the holder of its rank or, if it names none and no rank is
  // free, the one of its role that has been silent longest.
  Entry* InTheWayOf(const proto::Node& node);
  absl::Status RefusalFor(const proto::Node& node, const Entry& in_the_way) const;

  Entry& Add(const proto::Node& node);
  // Gives ranks to those that have none, and forgets the lost whose ranks have new holders.
  void SettleRanks();
  bool IsRetired(uint64_t incarnation) const;

  void Save(proto::SchedulerState& state) const;
  void Restore(const proto::SchedulerState& state, Time now);

 private:
  const JobShape shape_;
  std::map<uint64_t, Entry> entries_;
  // Late heartbeats of these must not pass for those of newcomers.
  std::deque<uint64_t> retired_;
};

}  // namespace kvtrain
