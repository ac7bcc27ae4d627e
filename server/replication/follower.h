#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "kvstore/membership/member_core.h"
#include "server/partition/partition_executor.h"
#include "server/replication/backlog.h"

namespace kvtrain {

// A queue's side of replication as a backup or a learner. It confirms what the primaries forward on
// receipt, and leaves the work to its backlog. Nothing else may use a replica that lags.
class Follower {
 public:
  // The arguments must outlive it, and OnMembership must follow each change of `assignment`.
  Follower(const Assignment& assignment, PartitionExecutor& executor);

  // Drops the copies that this server is no longer to have.
  void OnMembership();

  // Returns the receipt, or nothing if the sender has been removed from the job, which fences it
  // off. Work must follow before any other call but Take.
  std::optional<Message> Take(Message message);
  // Adds what was taken to the backlog, and runs as much of that as is over its limit.
  void Work();

  // Whether the backlog has tasks for the partition, and CatchUp waits until it has none.
  bool Lags(uint32_t partition) const { return backlog_.done() < last_task_[partition]; }
  void CatchUp(uint32_t partition) { backlog_.RunThrough(last_task_[partition]); }
  Backlog& backlog() { return backlog_; }

  // Returns whether rebuilt() has changed since the last call.
  bool UpdateRebuilt();
  // The replicas that have been rebuilt, and that the scheduler has yet to confirm.
  std::vector<proto::Rebuilt> rebuilt() const;
  absl::Status failure() const { return backlog_.failure(); }

 private:
  using SharedMessage = std::shared_ptr<const Message>;

  struct Source {
    uint64_t incarnation = 0;
    uint64_t received = 0;
  };

  // A snapshot that is being received, and the requests that its partition has taken since it was
  // made.
  struct IncomingSnapshot {
    std::vector<uint64_t> section_bytes;
    // Of its sections. Once none is, the partition is there, and takes rows.
    uint64_t missing_bytes = 0;
    Partition* copy = nullptr;
    // Only the backlog's tasks use these bytes.
    std::shared_ptr<std::vector<std::byte>> bytes = std::make_shared<std::vector<std::byte>>();
    std::vector<SharedMessage> later;
  };

  // A replica that this server has begun as a learner.
  struct Rebuild {
    uint64_t learner_since = 0;
    // The task that completes it, once the whole snapshot is here.
    uint64_t last_task = UINT64_MAX;
    bool complete = false;
  };

  bool Follows(uint32_t partition, uint32_t primary) const;
  // Adds a task that applies the message to the partitions for which takes(partition) holds.
  void Apply(const SharedMessage& message, absl::FunctionRef<bool(uint32_t)> takes);
  void TakePiece(const proto::ReplicationMessage& entry, const Bytes& frame);
  void TakeSections(uint32_t partition, const Bytes& frame, IncomingSnapshot& incoming);
  // Adds a task of a partition's rebuild.
  void AddRestoreTask(uint32_t partition, Backlog::Task task, size_t bytes);
  void Complete(uint32_t partition, const IncomingSnapshot& incoming);

  const Assignment& assignment_;
  PartitionExecutor& executor_;
  // By rank.
  std::vector<Source> sources_;
  std::vector<SharedMessage> taken_;
  Backlog backlog_;
  // These three are by partition.
  std::vector<uint64_t> last_task_;
  std::map<uint32_t, IncomingSnapshot> incoming_;
  std::map<uint32_t, Rebuild> rebuilds_;
  bool rebuilt_changed_ = false;
};

}  // namespace kvtrain
