#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "absl/functional/function_ref.h"
#include "proto/control.pb.h"
#include "server/partition/partition.h"
#include "server/partition/reply_batcher.h"
#include "server/partition/thread_context.h"

namespace kvtrain {

// What one of a server's queues works with.
struct ServerResources {
  size_t queue = 0;
  // All of the server's queues share it.
  std::shared_ptr<MemoryBudget> budget = std::make_shared<MemoryBudget>(std::nullopt);
  // Without it, requests that use files are refused.
  CheckpointOpRunner run_checkpoint_op;
  // How much of a snapshot is on its way to a learner at a time.
  size_t piece_bytes = 1 << 20;
  // How many bytes of requests the queue's backups may have confirmed and not yet applied. Above 0,
  // another thread should run the backlog.
  size_t backlog_bytes = 0;
  // Has the queue's thread call Work soon. Other threads call it once they have rebuilt a replica,
  // or read rows from the disk.
  std::function<void()> wake;
  Arena* arena = nullptr;
  // Without it, all rows are in memory.
  std::shared_ptr<Disk> disk;
};

// Calls partition_of(index) for each of the batch's parts in turn, and gives the part to that
// partition unless it is null.
void GiveParts(const proto::RequestBatch& batch, std::span<const Bytes> frames,
               absl::FunctionRef<Partition*(uint32_t)> partition_of);

// Owns a queue's replicas of partitions, and collects the replies of those that are primaries.
class PartitionExecutor {
 public:
  PartitionExecutor(const proto::Membership& membership, ServerResources resources);
  PartitionExecutor(const PartitionExecutor&) = delete;
  PartitionExecutor& operator=(const PartitionExecutor&) = delete;

  const ServerResources& resources() const { return resources_; }
  size_t size() const { return partitions_.size(); }
  // Null if this queue has no replica of it.
  Partition* Find(size_t index) const {
    return index < size() ? partitions_[index].get() : nullptr;
  }
  // Null unless this queue's replica takes workers' requests.
  Partition* FindPrimary(size_t index) const {
    Partition* const copy = Find(index);
    return copy != nullptr && copy->is_primary() ? copy : nullptr;
  }
  // Adds the partition, empty, as it is when a job starts.
  Partition& Add(uint32_t index);
  void Remove(uint32_t index) { partitions_[index].reset(); }

  // Includes the replies to pulls whose rows have come from the disk.
  void MoveRepliesTo(ReplyBatcher& replies);

  // Says whether any of the queue's partitions has a copy on another server too.
  void SetReplicated(bool replicated);
  // An error once this server's replicas may differ from the other servers'.
  absl::Status failure() const;

 private:
  const proto::Membership at_start_;
  const ServerResources resources_;
  ThreadContext context_;
  std::vector<std::unique_ptr<Partition>> partitions_;
  // While the queue is replicated: the budget's refusals from before that.
  std::optional<uint64_t> harmless_refusals_;
};

}  // namespace kvtrain
