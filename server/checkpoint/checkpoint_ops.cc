#include "server/checkpoint/checkpoint_ops.h"

#include <algorithm>
#include <atomic>
#include <filesystem>
#include <vector>

#include "absl/strings/match.h"
#include "kvstore/base/status.h"
#include "kvstore/blob/blob.h"
#include "kvstore/checkpoint/checkpoint_group.h"
#include "kvstore/checkpoint/folder.h"
#include "kvstore/format/saved_shard.h"
#include "proto/partition_state.pb.h"
#include "server/checkpoint/partition_loading.h"

namespace kvtrain {
namespace {

namespace fs = std::filesystem;

using checkpoint::CheckpointOp;
using checkpoint::CheckpointTask;
using checkpoint::Manifest;

struct CutShard {
  KeyLayout layout;
  uint64_t chunk;
  uint64_t rows;
  ShardImage image;
};

absl::Status CheckBetweenRounds(const PartitionContents& contents) {
  for (const StoredShard& shard : contents.shards) {
    if (!shard.open_round || shard.layout.is_internal()) continue;
    return Invalid(shard.layout.Label(), " has a round that not all workers have pushed to; ",
                   "save and load only between rounds");
  }
  return absl::OkStatus();
}

absl::StatusOr<std::string> ListShards(const PartitionContents& contents) {
  KVTRAIN_TRY(CheckBetweenRounds(contents));
  proto::PartitionState listed;
  const KeyLayout* last = nullptr;
  for (const StoredShard& shard : contents.shards) {
    if (shard.layout.is_internal() || std::exchange(last, &shard.layout) == &shard.layout) continue;
    proto::KeyState& key = *listed.add_keys();
    key.set_name(shard.layout.name());
    *key.mutable_spec() = shard.layout.spec();
  }
  return listed.SerializeAsString();
}

absl::Status CheckShared(const fs::path& folder) {
  if (blob::IsRemote(folder) || blob::Stat(folder).value_or(blob::Entry()).is_folder)
    return absl::OkStatus();
  return Invalid("a server does not see ", folder.string(),
                 "; checkpoints need a file system that all hosts share, or s3://");
}

// Returns the text of a partial manifest.
absl::StatusOr<std::string> WriteShards(const fs::path& file, const std::vector<CutShard>& shards) {
  KVTRAIN_TRY(CheckShared(file.parent_path()));
  Manifest manifest;
  SafetensorsWriter tensors;
  for (const auto& [layout, chunk, rows, image] : shards) {
    manifest.keys.try_emplace(layout.name(), checkpoint::SavedKey::Of(layout.spec()))
        .first->second.rows += rows;
    KVTRAIN_TRY(AddShard(layout, chunk, image, /*has_touched=*/layout.evicts(), tensors));
  }
  KVTRAIN_ASSIGN(manifest.partitions.emplace_back(), checkpoint::WritePart(file, tensors));
  manifest.partitions.back().is_delta =
      std::ranges::any_of(shards, [](const CutShard& shard) { return shard.image.is_delta; });
  return manifest.ToText();
}

proto::Request::Action ActionOf(CheckpointOp op) {
  if (op == CheckpointOp::kLoad || op == CheckpointOp::kLoadValues) return proto::Request::LOAD;
  if (op == CheckpointOp::kPoll || op == CheckpointOp::kCollect) return proto::Request::POLL_SAVE;
  return proto::Request::USE_FILES;
}

}  // namespace

struct CheckpointOps::Write {
  fs::path draft;
  // A primary that was only frozen may still write, so each cut's file has a name of its own.
  std::string file_name;
  // Until the write is over, only its task uses these two.
  std::vector<CutShard> shards;
  std::string outcome;
  std::atomic<bool> is_over = false;
};

absl::StatusOr<std::string> CheckpointOps::Run(proto::Request::Action action,
                                               const std::string& text,
                                               const PartitionContents& contents) {
  const CheckpointTask task = CheckpointTask::Decode(text);
  switch (action == ActionOf(task.op) ? task.op : CheckpointOp{}) {
    case CheckpointOp::kList:
      return ListShards(contents);
    case CheckpointOp::kCut:
      KVTRAIN_TRY(Cut(task, contents));
      return "";
    case CheckpointOp::kPoll:
    case CheckpointOp::kCollect:
      return Poll(task, contents.partition);
    case CheckpointOp::kCheck:
    case CheckpointOp::kLoad:
    case CheckpointOp::kLoadValues: {
      KVTRAIN_ASSIGN(const auto chain, OpenChain(task));
      const Restoring what =
          task.op == CheckpointOp::kLoad ? Restoring::kCheckpoint : Restoring::kValues;
      KVTRAIN_TRY(task.op == CheckpointOp::kCheck ? CheckPartitionFiles(chain, contents)
                                                  : LoadPartition(chain, contents, what));
      return "";
    }
  }
  return Invalid("unknown task ", Quoted(text));
}

absl::Status CheckpointOps::Cut(const CheckpointTask& task, const PartitionContents& contents) {
  if (!checkpoint::IsDraft(task.folder)) {
    return Invalid(Quoted(task.folder.string()), " is no draft of a checkpoint");
  }
  std::unique_lock lock(writes_mutex_);
  const std::shared_ptr<const Write> last = writes_[contents.partition];
  lock.unlock();
  if (last && last->draft == task.folder) return absl::OkStatus();
  KVTRAIN_TRY(CheckBetweenRounds(contents));

  // The stores count changes from their last cut, so the base must hold that very cut.
  const Cutting purpose = last && absl::StrContains(task.detail, last->file_name)
                              ? Cutting::kDeltaCheckpoint
                              : Cutting::kWholeCheckpoint;
  const auto write = std::make_shared<Write>();
  write->draft = task.folder;
  write->file_name = checkpoint::NewPartitionFileName(contents.partition);
  write->shards.reserve(contents.shards.size());
  for (const StoredShard& shard : contents.shards) {
    if (shard.layout.is_internal()) continue;
    write->shards.push_back(
        {shard.layout, shard.chunk, shard.store.rows(), shard.store.Cut(purpose)});
  }
  lock.lock();
  writes_[contents.partition] = write;
  lock.unlock();
  executor_([write] {
    const fs::path file = checkpoint::FilesOfDraft(write->draft) / write->file_name;
    write->outcome = checkpoint::ToOutcome(WriteShards(file, std::exchange(write->shards, {})))
                         .SerializeAsString();
    write->is_over = true;
  });
  return absl::OkStatus();
}

std::string CheckpointOps::Poll(const CheckpointTask& task, uint32_t partition) {
  using checkpoint::WriteState;
  const std::lock_guard lock(writes_mutex_);
  const std::shared_ptr<const Write> write = writes_[partition];
  if (!write || write->draft != task.folder)
    return std::string{static_cast<char>(WriteState::kUnknown)};
  if (!write->is_over) return static_cast<char>(WriteState::kWriting) + name_;
  return static_cast<char>(WriteState::kOver) +
         (task.op == CheckpointOp::kCollect ? write->outcome : "");
}

absl::StatusOr<std::shared_ptr<const checkpoint::Chain>> CheckpointOps::OpenChain(
    const CheckpointTask& task) {
  const std::lock_guard lock(chain_mutex_);
  if (!chain_ || chain_load_ != task.detail || chain_->links().front().path != task.folder) {
    KVTRAIN_TRY(CheckShared(task.folder));
    KVTRAIN_ASSIGN(chain_, checkpoint::Chain::Open(task.folder));
    chain_load_ = task.detail;
  }
  chain_was_used_ = true;
  return chain_;
}

void CheckpointOps::ReleaseIdleMemory() {
  const std::unique_lock lock(chain_mutex_, std::try_to_lock);
  if (!lock) return;
  if (!chain_was_used_ && chain_.use_count() == 1) chain_.reset();
  chain_was_used_ = chain_.use_count() > 1;
}

}  // namespace kvtrain
