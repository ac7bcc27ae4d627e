#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "kvstore/base/time.h"
#include "kvstore/wire/message.h"

namespace kvtrain {

// A node is heard from this many times in a liveness period, so a few heartbeats may be lost.
constexpr int kHeartbeatsPerLiveness = 10;

struct MemberConfig {
  proto::Node node;
  // 0 if unknown.
  uint32_t expected_workers = 0;
  std::string scheduler;
  // How long the scheduler may take to appear.
  Duration timeout{};
};

// Partitions start round-robin on the servers, and each server's round-robin on its queues. A
// partition is in the same queue on every server that ever has a copy.
inline size_t QueueOf(size_t partition, const proto::Membership& job) {
  const size_t servers =
      job.starting_servers() != 0 ? job.starting_servers() : job.server_addresses_size();
  return partition / servers % std::max<size_t>(1, job.queues());
}

// A node's rank and its view of the job's membership.
struct Assignment {
  // These two count ranks, of which some may be vacant.
  size_t workers() const { return membership.worker_incarnations_size(); }
  size_t servers() const { return membership.server_addresses_size(); }
  size_t partitions() const { return membership.placements_size(); }
  size_t queues() const { return std::max<size_t>(1, membership.queues()); }
  size_t QueueOf(size_t partition) const { return kvtrain::QueueOf(partition, membership); }
  // Numbers the queues of all servers.
  size_t LinkTo(size_t server, size_t queue) const { return server * queues() + queue; }
  const proto::Placement& PlacementOf(size_t partition) const {
    return membership.placements(static_cast<int>(partition));
  }
  uint64_t ServerIncarnation(size_t server) const {
    return membership.server_incarnations(static_cast<int>(server));
  }
  // Whether this worker came to a job that was already running.
  bool is_late() const { return membership.initial_workers(static_cast<int>(rank)) != incarnation; }

  uint32_t rank = 0;
  uint64_t incarnation = 0;
  proto::Membership membership;
};

// What one of a server's queues has done, for as long as the scheduler has yet to act on it.
struct ReplicaReport {
  std::vector<proto::Rebuilt> rebuilt;
  std::vector<proto::Drained> drained;
};

// When a node last heard that the job had advanced, in the two senses of proto::JobProgress.
struct ProgressTimes {
  Time any;
  Time servers;
};

// A worker's or server's side of the protocol with the scheduler: registration and heartbeats. It
// does no I/O.
class MemberCore {
 public:
  MemberCore(MemberConfig config, Time now);

  void OnMessage(const absl::StatusOr<Message>& message, Time now);
  // Returns the heartbeat that is due, if one is.
  std::optional<Message> Tick(Time now);
  Time NextTick() const { return next_heartbeat_; }

  void SetStep(uint64_t step) { config_.node.set_step(step); }
  void SetProgress(uint64_t count) { config_.node.set_progress(count); }
  // A change of stage makes a heartbeat due at once.
  void SetStage(proto::Stage stage, Time now);
  void SetNodeStats(proto::NodeStats node_stats) {
    *config_.node.mutable_node_stats() = std::move(node_stats);
  }
  // The heartbeats repeat it until the queue sets another.
  void SetReplicaReport(size_t queue, ReplicaReport report, Time now);
  // This node wants to give up its rank. A server's outcome is set once its partitions are
  // elsewhere. A worker must call End next.
  void Leave(Time now);
  // This node has finished or, if `status` is an error, failed. Unavailable means that the cause
  // was the loss of another process, so that a launcher may start the job again.
  void End(const absl::Status& status, Time now);

  // Set once the job runs, and kept up to date.
  const std::optional<Assignment>& assignment() const { return assignment_; }
  // Set once the job is over for this node. One more heartbeat is then due.
  const std::optional<absl::Status>& outcome() const { return outcome_; }
  // The nodes that have yet to register, as text, while the job starts.
  const std::string& awaited() const { return awaited_; }
  const ProgressTimes& job_progress() const { return progress_times_; }
  // Whether the last heartbeat has been answered.
  bool is_connected() const { return answered_; }

 private:
  void OnJobState(const proto::JobState& job, Time now);
  void Conclude(const absl::Status& outcome, Time now);
  Duration HeartbeatInterval() const;

  MemberConfig config_;
  // Known once the scheduler has answered.
  std::optional<Duration> liveness_;
  Duration scheduler_timeout_;
  // By queue.
  std::map<size_t, ReplicaReport> replica_reports_;
  Time last_heard_;
  Time last_tick_;
  Time next_heartbeat_;
  bool answered_ = false;
  std::string awaited_;
  proto::JobProgress progress_counts_;
  ProgressTimes progress_times_;
  std::optional<absl::Status> own_end_;
  std::optional<Assignment> assignment_;
  std::optional<absl::Status> outcome_;
};

}  // namespace kvtrain
