#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "kvstore/membership/member_core.h"
#include "server/partition/partition_executor.h"

namespace kvtrain {

// A server's side of replication as a backup or a learner: it applies what the primaries forward.
class Follower {
 public:
  // The arguments must outlive it, and OnMembership must follow each change of `assignment`.
  Follower(const Assignment& assignment, PartitionExecutor& executor);

  // Drops the copies that this server is no longer to have.
  void OnMembership();

  // Enqueues the message's requests, so the message must last until the executor has run. Returns
  // the receipt, or nothing if the sender has been removed from the job, which fences it off.
  std::optional<Message> Take(const Message& message);

  // The replicas that have been rebuilt and that the scheduler has yet to confirm, if that list has
  // changed.
  std::optional<std::vector<proto::Rebuilt>> TakeRebuilt();
  const absl::Status& failure() const { return failure_; }

 private:
  struct Source {
    uint64_t incarnation = 0;
    uint64_t received = 0;
  };

  // A snapshot that is being received, and the requests that its partition has taken since it was
  // made.
  struct IncomingSnapshot {
    std::vector<uint64_t> section_bytes;
    uint64_t missing_bytes = 0;
    std::shared_ptr<std::vector<std::byte>> bytes = std::make_shared<std::vector<std::byte>>();
    std::vector<Message> backlog;
  };

  bool Follows(uint32_t partition, uint32_t primary) const;
  void Apply(const Message& message, absl::FunctionRef<bool(uint32_t)> takes);
  void TakePiece(const proto::ReplicationMessage& entry, const Bytes& frame);
  absl::Status Complete(uint32_t partition, const IncomingSnapshot& incoming);

  const Assignment& assignment_;
  PartitionExecutor& executor_;
  // By rank.
  std::vector<Source> sources_;
  // Both are by partition. The second has the `learner_since` of each replica that this server has
  // begun or completed as a learner.
  std::map<uint32_t, IncomingSnapshot> incoming_;
  std::map<uint32_t, uint64_t> learner_since_;
  bool rebuilt_changed_ = false;
  absl::Status failure_;
};

}  // namespace kvtrain
