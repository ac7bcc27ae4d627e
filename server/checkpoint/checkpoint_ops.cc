#include "server/checkpoint/checkpoint_ops.h"

#include <filesystem>
#include <map>
#include <vector>

#include "kvstore/base/progress.h"
#include "kvstore/base/status.h"
#include "kvstore/checkpoint/folder.h"
#include "kvstore/format/manifest.h"
#include "kvstore/wire/checkpoint_op.h"

namespace kvtrain {
namespace checkpoint {
namespace {

namespace fs = std::filesystem;

absl::StatusOr<Manifest> ListShards(const PartitionContents& contents) {
  Manifest manifest;
  for (const StoredShard& shard : contents.shards) {
    if (shard.layout.is_internal()) continue;
    if (shard.open_round) {
      return Invalid(shard.layout.Label(), " has a round that not all workers have pushed to; ",
                     "save and load only between rounds");
    }
    manifest.keys.try_emplace(shard.layout.name(), SavedKey::Of(shard.layout.spec()))
        .first->second.rows += shard.store.rows();
  }
  return manifest;
}

absl::Status CheckShared(const fs::path& folder) {
  std::error_code ignored;
  if (fs::is_directory(folder, ignored)) return absl::OkStatus();
  return Invalid("a server does not see ", folder.string(),
                 "; checkpoints need a file system that all hosts share");
}

absl::StatusOr<Manifest> WriteShards(const fs::path& draft, const PartitionContents& contents) {
  if (!IsDraft(draft)) return Invalid(Quoted(draft.string()), " is no draft of a checkpoint");
  KVTRAIN_TRY(CheckShared(draft));
  KVTRAIN_ASSIGN(Manifest manifest, ListShards(contents));
  SafetensorsWriter tensors;
  for (const StoredShard& shard : contents.shards) {
    if (shard.layout.is_internal()) continue;
    shard.store.Save(tensors, ShardPrefix(shard.layout, shard.chunk));
  }
  // A primary that was only frozen may still write, so each attempt has a name of its own.
  const std::string name =
      absl::StrCat("partition-", contents.partition, "-", RandomName(), ".safetensors");
  KVTRAIN_ASSIGN(manifest.partitions.emplace_back(), WritePart(draft / name, tensors));
  return manifest;
}

// The files of a checkpoint, which may have had another number of partitions.
class SavedPartitions {
 public:
  SavedPartitions(fs::path folder, Manifest manifest)
      : folder_(std::move(folder)), manifest_(std::move(manifest)) {}

  absl::Status VerifyShareOf(const PartitionContents& contents) const {
    for (size_t i = contents.partition; i < manifest_.partitions.size(); i += contents.partitions) {
      KVTRAIN_TRY(OpenVerifiedPart(folder_, manifest_.partitions[i]).status());
    }
    return absl::OkStatus();
  }

  // The saved shards that may hold this shard's values. None if the checkpoint lacks its key.
  absl::StatusOr<std::vector<SavedShard>> SourcesOf(const StoredShard& shard, uint32_t partition) {
    std::vector<SavedShard> sources;
    const auto key = manifest_.keys.find(manifest_.NameOf(shard.layout.name()));
    if (key == manifest_.keys.end()) return sources;
    if (!key->second.StoredAs(SavedKey::Of(shard.layout.spec()))) {
      return Invalid(shard.layout.Label(), " is saved as ", key->second.Describe());
    }
    KVTRAIN_ASSIGN(const KeyLayout saved, manifest_.LayoutOf(key->first));
    size_t first = saved.is_dense() ? saved.PartitionOfChunk(shard.chunk) : partition;
    size_t end = first + 1;
    if (!saved.is_dense() &&
        (saved.partitions() != shard.layout.partitions() || saved.name() != shard.layout.name())) {
      first = 0;
      end = saved.partitions();
    }
    for (size_t i = first; i < end; ++i) {
      KVTRAIN_ASSIGN(sources.emplace_back(), Read(i, saved, shard.chunk));
    }
    return sources;
  }

 private:
  absl::StatusOr<SavedShard> Read(size_t partition, const KeyLayout& layout, uint64_t chunk) {
    const PartFile& part = manifest_.partitions[partition];
    if (!open_.contains(partition)) {
      KVTRAIN_ASSIGN(TensorFile file, OpenPart(folder_, part));
      open_.emplace(partition, std::move(file));
    }
    absl::StatusOr<SavedShard> shard = SavedShard::Read(open_.at(partition), layout, chunk);
    if (shard.ok()) return shard;
    return Damaged(folder_ / part.name, std::string(shard.status().message()));
  }

  const fs::path folder_;
  const Manifest manifest_;
  std::map<size_t, TensorFile> open_;
};

absl::Status ReadShards(CheckpointOp task, const fs::path& folder,
                        const PartitionContents& contents) {
  KVTRAIN_TRY(CheckShared(folder));
  KVTRAIN_ASSIGN(Manifest manifest, Manifest::Read(folder));
  SavedPartitions saved(folder, std::move(manifest));
  if (task == CheckpointOp::kCheck) KVTRAIN_TRY(saved.VerifyShareOf(contents));
  const Restoring what = task == CheckpointOp::kLoad ? Restoring::kCheckpoint : Restoring::kValues;
  for (const StoredShard& shard : contents.shards) {
    KVTRAIN_ASSIGN(const std::vector<SavedShard> sources,
                   saved.SourcesOf(shard, contents.partition));
    if (task == CheckpointOp::kCheck || sources.empty()) continue;
    KVTRAIN_TRY(Within("loading " + shard.layout.Label(), shard.store.Restore(sources, what)));
    NoteProgress();
  }
  return absl::OkStatus();
}

}  // namespace
}  // namespace checkpoint

absl::StatusOr<std::string> RunCheckpointOp(proto::Request::Action action, const std::string& task,
                                            const PartitionContents& contents) {
  using checkpoint::CheckpointOp;
  const auto kind = static_cast<CheckpointOp>(task[0]);
  const bool loads = kind == CheckpointOp::kLoad || kind == CheckpointOp::kLoadValues;
  const bool lists = kind == CheckpointOp::kList || kind == CheckpointOp::kWrite;
  if (loads != (action == proto::Request::LOAD) ||
      !(loads || lists || kind == CheckpointOp::kCheck)) {
    return Invalid("unknown task ", Quoted(task));
  }
  const std::filesystem::path folder = task.substr(1);
  if (!lists) {
    KVTRAIN_TRY(checkpoint::ReadShards(kind, folder, contents));
    return "";
  }
  KVTRAIN_ASSIGN(const checkpoint::Manifest manifest,
                 kind == CheckpointOp::kList ? checkpoint::ListShards(contents)
                                             : checkpoint::WriteShards(folder, contents));
  return manifest.ToText();
}

}  // namespace kvtrain
