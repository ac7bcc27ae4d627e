#include "server/checkpoint/snapshot.h"

#include <algorithm>

#include "kvstore/base/status.h"
#include "kvstore/format/saved_shard.h"

namespace kvtrain {
namespace {

class MemorySink final : public ByteSink {
 public:
  explicit MemorySink(std::byte* next) : next_(next) {}

  void Append(std::span<const std::byte> bytes) override {
    next_ = std::copy(bytes.begin(), bytes.end(), next_);
  }

 private:
  std::byte* next_;
};

}  // namespace

Bytes SnapshotOf(const PartitionContents& contents) {
  SafetensorsWriter file;
  for (const StoredShard& shard : contents.shards) {
    shard.store.Save(file, ShardPrefix(shard.layout, shard.chunk));
  }
  const uint64_t size = file.Seal();
  Buffer snapshot;
  MemorySink sink(snapshot.Prepare(size));
  file.WriteTo(sink);
  return snapshot.Slice(0, size);
}

absl::Status RestoreSnapshot(const PartitionContents& contents, const Bytes& snapshot) {
  const auto restore = [&]() -> absl::Status {
    KVTRAIN_ASSIGN(const TensorFile file, TensorFile::InMemory({snapshot.data(), snapshot.size()}));
    for (const StoredShard& shard : contents.shards) {
      KVTRAIN_ASSIGN(const SavedShard saved, SavedShard::Read(file, shard.layout, shard.chunk));
      KVTRAIN_TRY(shard.store.Restore({&saved, 1}, Restoring::kReplica));
    }
    return absl::OkStatus();
  };
  return Within(absl::StrCat("the snapshot of partition ", contents.partition), restore());
}

}  // namespace kvtrain
