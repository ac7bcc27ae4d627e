#pragma once

#include <cstdint>
#include <deque>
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

struct ServerResources {
  // The bytes that values and optimizer state may take.
  std::optional<uint64_t> memory;
  size_t threads = 1;
  // Calls job(0) to job(threads - 1) side by side, and waits for them. Without it they run in turn.
  std::function<void(absl::FunctionRef<void(size_t)> job)> run_together;
  // Without it, requests that use files are refused.
  CheckpointOpRunner run_checkpoint_op;
  // How much of a snapshot is on its way to a learner at a time.
  size_t piece_bytes = 1 << 20;
  Arena* arena = nullptr;
};

// Owns a server's replicas of partitions, and runs their requests on its threads. Each partition
// stays on one thread.
class PartitionExecutor {
 public:
  PartitionExecutor(const proto::Membership& membership, ServerResources resources,
                    ReplyBatcher& replies);
  PartitionExecutor(const PartitionExecutor&) = delete;
  PartitionExecutor& operator=(const PartitionExecutor&) = delete;

  size_t size() const { return partitions_.size(); }
  // Null if this server has no replica of it. A caller may change a partition directly, or add or
  // remove one, only while no request is enqueued.
  Partition* Find(size_t index) const {
    return index < size() ? partitions_[index].get() : nullptr;
  }
  // Adds the partition, empty, as it is when a job starts.
  Partition& Add(uint32_t index);
  void Remove(uint32_t index) { partitions_[index].reset(); }

  // Queues the parts for which takes(partition) holds. The arguments must last until Run().
  void Enqueue(const proto::RequestBatch& batch, std::span<const Bytes> frames,
               absl::FunctionRef<bool(uint32_t)> takes);
  // Runs the queued parts, and passes their replies to the ReplyBatcher.
  void Run();

  // An error once this server's replicas may differ from the other servers'.
  absl::Status failure() const;

 private:
  struct Job {
    Partition& partition;
    const Call& call;
    const proto::Part& part;
    Bytes frame;
  };

  struct Thread {
    ThreadContext context;
    std::vector<Job> jobs;
  };

  Thread& ThreadOf(uint32_t index);

  const proto::Membership at_start_;
  const ServerResources resources_;
  ReplyBatcher& replies_;
  MemoryBudget budget_;
  std::deque<Thread> threads_;
  std::vector<std::unique_ptr<Partition>> partitions_;
  // The requests that the queued parts belong to.
  std::deque<Call> calls_;
  size_t queued_bytes_ = 0;
};

}  // namespace kvtrain
