#include "server/checkpoint/partition_loading.h"

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "kvstore/base/progress.h"
#include "kvstore/base/status.h"
#include "kvstore/checkpoint/reader.h"

namespace kvtrain {
namespace {

using checkpoint::Reader;

struct ShardSource {
  const StoredShard* shard;
  std::string key;
  // The checkpoint's partitions that may hold the shard's values.
  std::vector<uint32_t> partitions;
};

std::vector<uint32_t> SavedPartitionsOf(const StoredShard& shard, uint32_t partition,
                                        const KeyLayout& saved) {
  if (saved.is_dense()) return {saved.PartitionOfChunk(shard.chunk)};
  const size_t now = shard.layout.partitions();
  const size_t then = saved.partitions();
  const bool same_hashes = saved.name() == shard.layout.name();
  if (same_hashes && now == then) return {partition};
  // A table's partitions are equal ranges of its ids' hashes.
  const bool by_range = same_hashes && saved.is_table();
  std::vector<uint32_t> partitions;
  for (size_t other = 0; other < then; ++other) {
    if (!by_range || (other * now < (partition + 1) * then && partition * then < (other + 1) * now))
      partitions.push_back(static_cast<uint32_t>(other));
  }
  return partitions;
}

// In the order of the files, so that each is read from its start to its end.
absl::StatusOr<std::vector<ShardSource>> FindSources(const checkpoint::Manifest& manifest,
                                                     const PartitionContents& contents) {
  std::vector<ShardSource> sources;
  for (const StoredShard& shard : contents.shards) {
    const auto key = manifest.keys.find(manifest.NameOf(shard.layout.name()));
    if (key == manifest.keys.end()) continue;
    if (!key->second.StoredAs(checkpoint::SavedKey::Of(shard.layout.spec()))) {
      return Invalid(shard.layout.Label(), " is saved as ", key->second.Describe());
    }
    KVTRAIN_ASSIGN(const KeyLayout saved, manifest.LayoutOf(key->first));
    sources.push_back({&shard, key->first, SavedPartitionsOf(shard, contents.partition, saved)});
  }
  std::stable_sort(sources.begin(), sources.end(), [](const ShardSource& a, const ShardSource& b) {
    return a.partitions.front() < b.partitions.front();
  });
  return sources;
}

absl::Status RestoreAllRows(RowSource& source, RowKind kind, Store& store) {
  const std::unique_ptr<RowCursor> cursor = source.Open(RowSource::Columns::kAll);
  for (RowBatch batch;; NoteProgress()) {
    KVTRAIN_TRY(cursor->Next(batch));
    if (batch.size() == 0) return absl::OkStatus();
    KVTRAIN_TRY(store.RestoreRows(kind, batch));
  }
}

absl::Status LoadShard(Reader& reader, const ShardSource& source, Restoring what) {
  const StoredShard& shard = *source.shard;
  KVTRAIN_ASSIGN(const ShardImage image, shard.layout.is_dense()
                                             ? reader.Chunk(source.key, shard.chunk)
                                             : reader.Partitions(source.key, source.partitions));
  absl::Status status = shard.store.BeginRestore(image, what);
  if (!status.ok()) return status;
  if (image.rows) {
    status = RestoreAllRows(*image.rows, RowKind::kRows, shard.store);
    if (status.ok()) status = RestoreAllRows(*image.candidates, RowKind::kCandidates, shard.store);
  }
  shard.store.EndRestore();
  return status;
}

}  // namespace

absl::Status CheckPartitionFiles(const std::shared_ptr<const checkpoint::Chain>& chain,
                                 const PartitionContents& contents) {
  const checkpoint::Manifest& manifest = chain->manifest();
  for (size_t i = contents.partition; i < manifest.partitions.size(); i += contents.partitions) {
    KVTRAIN_TRY(chain->Verify(static_cast<uint32_t>(i)));
  }
  KVTRAIN_ASSIGN(const std::vector<ShardSource> sources, FindSources(manifest, contents));
  Reader reader(chain, Reader::Access::kByPartition);
  for (const auto& [shard, key, partitions] : sources) {
    KVTRAIN_TRY(shard->layout.is_dense() ? reader.CheckChunk(key, shard->chunk)
                                         : reader.Partitions(key, partitions).status());
    NoteProgress();
  }
  return absl::OkStatus();
}

absl::Status LoadPartition(const std::shared_ptr<const checkpoint::Chain>& chain,
                           const PartitionContents& contents, Restoring what) {
  KVTRAIN_ASSIGN(const std::vector<ShardSource> sources, FindSources(chain->manifest(), contents));
  Reader reader(chain, Reader::Access::kByPartition);
  for (const ShardSource& source : sources) {
    const absl::Status status = LoadShard(reader, source, what);
    if (!status.ok()) return Within("loading " + source.shard->layout.Label(), status);
    NoteProgress();
  }
  return absl::OkStatus();
}

}  // namespace kvtrain
