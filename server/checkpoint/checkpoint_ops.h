#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "kvstore/checkpoint/chain.h"
#include "kvstore/wire/checkpoint_op.h"
#include "proto/data.pb.h"
#include "server/checkpoint/stored_shard.h"

namespace kvtrain {

// One server's part in saves and loads. It is thread-safe.
class CheckpointOps {
 public:
  // Runs a partition's write, usually on another thread. The write needs nothing that it does not
  // own, so it may outlive this object.
  using Executor = std::function<void(std::function<void()>)>;

  // `name` is how errors name the server.
  CheckpointOps(std::string name, Executor executor)
      : name_(std::move(name)), executor_(std::move(executor)) {}

  // Runs the CheckpointOp of a request, and returns its result. A USE_FILES or a POLL_SAVE may be
  // run again, here or by a backup that has taken over, and changes no value. A LOAD runs once on
  // each replica, and its failure fails the job, so an earlier kCheck has verified all that it can.
  absl::StatusOr<std::string> Run(proto::Request::Action action, const std::string& text,
                                  const PartitionContents& contents);

  // Frees what it has read of a checkpoint, if no load has used that since the last call.
  void ReleaseIdleMemory();

 private:
  struct Write;

  absl::Status Cut(const checkpoint::CheckpointTask& task, const PartitionContents& contents);
  std::string Poll(const checkpoint::CheckpointTask& task, uint32_t partition);
  absl::StatusOr<std::shared_ptr<const checkpoint::Chain>> OpenChain(
      const checkpoint::CheckpointTask& task);

  const std::string name_;
  const Executor executor_;

  std::mutex writes_mutex_;
  // Each partition's latest write from this server.
  std::map<uint32_t, std::shared_ptr<Write>> writes_;

  std::mutex chain_mutex_;
  std::shared_ptr<const checkpoint::Chain> chain_;
  std::string chain_load_;
  bool chain_was_used_ = false;
};

}  // namespace kvtrain
