#include "server/checkpoint/image.h"

#include <algorithm>

#include "kvstore/base/status.h"
#include "kvstore/checkpoint/format/saved_shard.h"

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

Bytes ImageOf(const PartitionContents& contents) {
  TensorStream file;
  for (const StoredShard& shard : contents.shards) {
    shard.store.Save(file, ShardPrefix(shard.layout, shard.chunk));
  }
  const uint64_t size = file.Seal();
  Buffer image;
  MemorySink sink(image.Prepare(size));
  file.WriteTo(sink);
  return image.Slice(0, size);
}

absl::Status RestoreImage(const PartitionContents& contents, const Bytes& image) {
  const auto restore = [&]() -> absl::Status {
    KVTRAIN_ASSIGN(const TensorFile file, TensorFile::InMemory({image.data(), image.size()}));
    for (const StoredShard& shard : contents.shards) {
      KVTRAIN_ASSIGN(const SavedShard saved, SavedShard::Read(file, shard.layout, shard.chunk));
      KVTRAIN_TRY(shard.store.Restore({&saved, 1}, Restoring::kReplica));
    }
    return absl::OkStatus();
  };
  return Within(absl::StrCat("the image of partition ", contents.partition), restore());
}

}  // namespace kvtrain
