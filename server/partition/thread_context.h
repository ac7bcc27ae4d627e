#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "server/checkpoint/stored_shard.h"
#include "server/storage/store.h"

namespace kvtrain {

class Disk;

using CheckpointOpRunner = std::function<absl::StatusOr<std::string>(
    proto::Request::Action action, const std::string& task, const PartitionContents& contents)>;

// What the partitions of one queue share. Its backups run on another thread, so they must not use
// `answers`, and may use `failure` only in a load.
struct ThreadContext {
  struct Answer {
    size_t rank;
    proto::Reply reply;
    Bytes frame;
  };

  MemoryBudget& budget;
  const CheckpointOpRunner& run_checkpoint_op;
  // For the frames of replies; it may be null.
  Arena* arena = nullptr;
  std::shared_ptr<Disk> disk;
  // As in ServerResources. Without it, a pull waits for the disk on the queue's thread.
  std::function<void()> wake;
  static inline thread_local Scratch scratch;
  // The partitions' replies, in order, until the executor takes them.
  std::vector<Answer> answers;
  // The error of a load that has left a partition half changed.
  absl::Status failure;
};

}  // namespace kvtrain
