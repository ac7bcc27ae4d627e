#include "kvstore/checkpoint/copy.h"

#include <deque>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "kvstore/base/status.h"
#include "kvstore/blob/blob.h"
#include "kvstore/checkpoint/folder.h"
#include "kvstore/checkpoint/reader.h"

namespace kvtrain::checkpoint {
namespace {

namespace fs = std::filesystem;

using ShardName = std::pair<const KeyLayout*, uint64_t>;

absl::StatusOr<bool> HasTouched(const ShardImage& image) {
  if (!image.rows) return false;
  for (RowSource* source : {image.rows.get(), image.candidates.get()}) {
    RowBatch batch;
    KVTRAIN_TRY(source->Open(RowSource::Columns::kIds)->Next(batch));
    if (batch.size() > 0) return !batch.touched.empty();
  }
  return false;
}

// It holds the partition's dense chunks in memory.
absl::StatusOr<PartFile> MergePartition(Reader reader, uint32_t partition,
                                        std::span<const ShardName> shards, const fs::path& out) {
  std::deque<ShardImage> images;
  SafetensorsWriter tensors;
  for (const auto& [layout, chunk] : shards) {
    KVTRAIN_ASSIGN(images.emplace_back(), layout->is_dense()
                                              ? reader.Chunk(layout->name(), chunk)
                                              : reader.Partitions(layout->name(), {&partition, 1}));
    KVTRAIN_ASSIGN(const bool has_touched, HasTouched(images.back()));
    KVTRAIN_TRY(AddShard(*layout, chunk, images.back(), has_touched, tensors));
  }
  return WritePart(out / NewPartitionFileName(partition), tensors);
}

absl::Status CopyFiles(const std::shared_ptr<const Chain>& chain, const fs::path& out) {
  Manifest manifest = chain->manifest();
  std::deque<KeyLayout> layouts;
  std::vector<std::vector<ShardName>> shards(manifest.partitions.size());
  for (const auto& [name, key] : manifest.keys) {
    KVTRAIN_ASSIGN(KeyLayout saved, manifest.LayoutOf(name));
    const KeyLayout& layout = layouts.emplace_back(std::move(saved));
    if (!layout.is_dense()) {
      for (std::vector<ShardName>& each : shards) each.emplace_back(&layout, 0);
      continue;
    }
    for (uint64_t chunk = 0; chunk < layout.chunks(); ++chunk) {
      shards[layout.PartitionOfChunk(chunk)].emplace_back(&layout, chunk);
    }
  }
  for (uint32_t partition = 0; partition < shards.size(); ++partition) {
    KVTRAIN_TRY(chain->Verify(partition));
    KVTRAIN_ASSIGN(manifest.partitions[partition],
                   MergePartition(Reader(chain, Reader::Access::kByPartition), partition,
                                  shards[partition], out));
  }
  for (const auto& [rank, worker] : manifest.workers) {
    KVTRAIN_ASSIGN(const TensorFile file,
                   OpenVerifiedPart(chain->links().front().path, worker.file));
    KVTRAIN_TRY(
        blob::Write(out / worker.file.name,
                    {reinterpret_cast<const char*>(file.bytes().data()), file.bytes().size()}));
  }
  manifest.base = {};
  return blob::Write(out / kManifestName, manifest.ToText());
}

}  // namespace

absl::Status Copy(const fs::path& checkpoint, const fs::path& out) {
  KVTRAIN_ASSIGN(const std::shared_ptr<const Chain> chain, Chain::Open(checkpoint));
  const absl::StatusOr<std::vector<blob::Entry>> entries = blob::List(out);
  if (entries.ok() && !entries->empty()) return Invalid(out.string(), " is not empty");
  if (!entries.ok() && !absl::IsNotFound(entries.status())) {
    return Invalid(entries.status().message());
  }
  absl::Status status = CopyFiles(chain, out);
  if (!status.ok()) RemoveSavedFiles(out).IgnoreError();
  return status;
}

}  // namespace kvtrain::checkpoint
