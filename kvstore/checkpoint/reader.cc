#include "kvstore/checkpoint/reader.h"

#include <algorithm>
#include <numeric>
#include <vector>

#include "kvstore/base/status.h"
#include "kvstore/blob/mapped_file.h"
#include "kvstore/format/merged_rows.h"

namespace kvtrain::checkpoint {
namespace {

namespace fs = std::filesystem;

// Half of the usual limit on a process's descriptors. Each of a server's threads may be reading a
// partition's chain.
constexpr size_t kMaxOpenFiles = 512;
constexpr size_t kMaxOpenFilesOfPartition = 16;

// Holds no descriptor between its reads.
class ReopenedFile final : public blob::Reader {
 public:
  ReopenedFile(fs::path checkpoint, PartFile part)
      : checkpoint_(std::move(checkpoint)), part_(std::move(part)) {}

  uint64_t size() const override { return part_.bytes; }
  absl::Status ReadAt(uint64_t offset, std::span<std::byte> out) const override {
    KVTRAIN_ASSIGN(const auto file, OpenPartReader(checkpoint_, part_));
    return file->ReadAt(offset, out);
  }

 private:
  const fs::path checkpoint_;
  const PartFile part_;
};

absl::Status IfMalformed(const fs::path& path, const absl::Status& status) {
  return absl::IsInvalidArgument(status) ? Damaged(path, std::string(status.message())) : status;
}

absl::StatusOr<Bytes> ReadExtent(const blob::Reader& file, const Extent& extent) {
  if (extent.bytes == 0) return Bytes();
  Buffer buffer;
  KVTRAIN_TRY(file.ReadAt(extent.offset, {buffer.Prepare(extent.bytes), extent.bytes}));
  return buffer.Slice(0, extent.bytes);
}

}  // namespace

absl::StatusOr<Reader> Reader::Open(const fs::path& checkpoint) {
  KVTRAIN_ASSIGN(std::shared_ptr<const Chain> chain, Chain::Open(checkpoint));
  return Reader(std::move(chain), Access::kByKey);
}

// A file is read at two or three places at once, one for each size of value.
Reader::Reader(std::shared_ptr<const Chain> chain, Access access)
    : chain_(std::move(chain)),
      cache_(access == Access::kByKey ? std::make_shared<BlockCache>(256 << 10, 128)
                                      : std::make_shared<BlockCache>(1 << 20, 16)),
      max_open_files_(access == Access::kByKey ? kMaxOpenFiles : kMaxOpenFilesOfPartition) {}

absl::Status Reader::Verify() {
  for (uint32_t partition = 0; partition < manifest().partitions.size(); ++partition) {
    KVTRAIN_TRY(chain_->Verify(partition));
  }
  return absl::OkStatus();
}

// Files stay open where they can, so that a running job may prune the checkpoint meanwhile.
absl::StatusOr<Reader::File*> Reader::OpenFile(size_t age, uint32_t partition) {
  if (const auto found = files_.find({age, partition}); found != files_.end()) {
    return &found->second;
  }
  const Chain::Link& link = chain_->links()[age];
  const PartFile& part = link.manifest.partitions[partition];
  File file{link.path / part.name};
  KVTRAIN_ASSIGN(file.bytes, OpenPartReader(link.path, part));
  if (blob::IsRemote(link.path)) {
    file.bytes = cache_->Wrap(file.bytes);
  } else if (files_.size() >= max_open_files_) {
    file.bytes = std::make_shared<ReopenedFile>(link.path, part);
  }
  const auto index = chain_->IndexOf(age, partition, *file.bytes);
  KVTRAIN_TRY(IfMalformed(file.path, index.status()));
  file.index = *index;
  return &files_.emplace(std::pair(age, partition), std::move(file)).first->second;
}

absl::StatusOr<SavedShard> Reader::ReadShard(const File& file, const KeyLayout& layout,
                                             uint64_t chunk) {
  absl::StatusOr<SavedShard> shard = SavedShard::Read(*file.bytes, *file.index, layout, chunk);
  KVTRAIN_TRY(IfMalformed(file.path, shard.status()));
  return shard;
}

absl::Status Reader::CheckChunk(const std::string& key, uint64_t chunk) {
  KVTRAIN_ASSIGN(const KeyLayout layout, manifest().LayoutOf(key));
  KVTRAIN_ASSIGN(const File* file, OpenFile(0, layout.PartitionOfChunk(chunk)));
  return ReadShard(*file, layout, chunk).status();
}

absl::StatusOr<ShardImage> Reader::Chunk(const std::string& key, uint64_t chunk) {
  KVTRAIN_ASSIGN(const KeyLayout layout, manifest().LayoutOf(key));
  KVTRAIN_ASSIGN(const File* file, OpenFile(0, layout.PartitionOfChunk(chunk)));
  KVTRAIN_ASSIGN(const SavedShard saved, ReadShard(*file, layout, chunk));
  ShardImage image{.counters = saved.counters};
  KVTRAIN_ASSIGN(image.values, ReadExtent(*file->bytes, saved.values));
  KVTRAIN_ASSIGN(image.state, ReadExtent(*file->bytes, saved.state));
  KVTRAIN_ASSIGN(image.view, ReadExtent(*file->bytes, saved.view));
  KVTRAIN_ASSIGN(image.residual, ReadExtent(*file->bytes, saved.residual));
  KVTRAIN_ASSIGN(image.broadcast, ReadExtent(*file->bytes, saved.broadcast));
  return image;
}

absl::StatusOr<ShardImage> Reader::Partitions(const std::string& key,
                                              std::span<const uint32_t> partitions) {
  KVTRAIN_ASSIGN(const KeyLayout layout, manifest().LayoutOf(key));
  const bool is_sorted = manifest().version >= 2;
  ShardImage image;
  std::vector<RowRun> rows;
  std::vector<RowRun> candidates;
  for (const uint32_t partition : partitions) {
    for (size_t age = 0;; ++age) {
      KVTRAIN_ASSIGN(File* const file, OpenFile(age, partition));
      KVTRAIN_ASSIGN(const SavedShard saved, ReadShard(*file, layout, 0));
      // Every step reaches all partitions, so these differ only where one ran out of memory.
      if (age == 0 && (rows.empty() || saved.counters.changes > image.counters.changes)) {
        image.counters = saved.counters;
      }
      if (!is_sorted && !file->is_mapped) {
        const auto mapped = blob::MappedFile::Open(file->path);
        KVTRAIN_TRY(ReadError(file->path, mapped.status()));
        file->bytes = *mapped;
        file->is_mapped = true;
      }
      rows.push_back({file->path, file->bytes, saved.rows, age, is_sorted});
      candidates.push_back({file->path, file->bytes, saved.candidates, age, is_sorted});
      if (!saved.is_delta) break;
      if (age + 1 == chain_->DepthOf(partition)) {
        return Damaged(file->path, "it has only the changes of " + Quoted(key) + ", and no base");
      }
    }
  }
  image.rows = MergeRuns(std::move(rows),
                         layout.RowValueBytes() + layout.WorkingBytes(image.counters.state_values));
  image.candidates = MergeRuns(std::move(candidates), sizeof(uint32_t));
  return image;
}

absl::StatusOr<std::unique_ptr<RowSource>> Reader::Rows(const std::string& key) {
  std::vector<uint32_t> all(manifest().partitions.size());
  std::iota(all.begin(), all.end(), 0);
  KVTRAIN_ASSIGN(ShardImage image, Partitions(key, all));
  return std::move(image.rows);
}

}  // namespace kvtrain::checkpoint
