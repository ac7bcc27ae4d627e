#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "kvstore/membership/member_core.h"
#include "server/partition/partition_executor.h"

namespace kvtrain {

// A server's side of replication as a backup or a learner: it takes the primaries' feeds.
class Follower {
 public:
  // The arguments must outlive it, and Revise must follow each change of `assignment`.
  Follower(const Assignment& assignment, PartitionExecutor& executor);

  // Drops the copies that this server is no longer to have.
  void Revise();

  // Deals the message's requests out, so it must last until the executor has run. Returns the
  // receipt, unless the sender is not in the job: such a server can acknowledge nothing more.
  std::optional<Message> Take(const Message& message);

  // The copies that are complete and that the scheduler has yet to confirm, if that has changed.
  std::optional<std::vector<proto::Rebuilt>> TakeRebuilt();
  const absl::Status& failure() const { return failure_; }

 private:
  struct Source {
    uint64_t incarnation = 0;
    uint64_t received = 0;
  };

  // A snapshot on its way, and what its partition has taken since the snapshot was made.
  struct Arrival {
    std::vector<uint64_t> section_bytes;
    uint64_t missing_bytes = 0;
    std::shared_ptr<std::vector<std::byte>> bytes = std::make_shared<std::vector<std::byte>>();
    std::vector<Message> backlog;
  };

  bool Follows(uint32_t partition, uint32_t primary) const;
  void Apply(const Message& message, absl::FunctionRef<bool(uint32_t)> takes);
  void TakePiece(const proto::ReplicationMessage& feed, const Bytes& frame);
  absl::Status Complete(uint32_t partition, const Arrival& arrival);

  const Assignment& assignment_;
  PartitionExecutor& executor_;
  // By rank.
  std::vector<Source> sources_;
  // These two are by partition. The second has the `learner_since` of each copy that this server
  // has begun or completed as a learner.
  std::map<uint32_t, Arrival> arrivals_;
  std::map<uint32_t, uint64_t> learner_since_;
  bool rebuilt_changed_ = false;
  absl::Status failure_;
};

}  // namespace kvtrain
