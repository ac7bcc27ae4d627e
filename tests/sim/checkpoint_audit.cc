#include "tests/sim/checkpoint_audit.h"

#include <cstring>
#include <iterator>

#include "kvstore/checkpoint/folder.h"
#include "kvstore/checkpoint/worker_file.h"
#include "kvstore/format/manifest.h"
#include "kvstore/format/saved_shard.h"
#include "server/checkpoint/snapshot.h"
#include "tests/support/checks.h"

namespace kvtrain::sim {
namespace {

namespace fs = std::filesystem;

Floats FloatsAt(const std::byte* bytes, size_t count) {
  Floats values(count);
  std::memcpy(values.data(), bytes, count * sizeof(float));
  return values;
}

}  // namespace

void CheckpointAudit::CheckPublished() {
  const fs::path next = folder_ / checkpoint::CheckpointName(published_.size() + 1);
  if (!fs::exists(next)) return;
  SCOPED_TRACE(next.filename().string());
  CheckCheckpoint(next);
}

void CheckpointAudit::CheckCheckpoint(const fs::path& path) {
  const auto manifest = checkpoint::Manifest::Read(path);
  ASSERT_OK(manifest);
  EXPECT_EQ(std::distance(fs::directory_iterator(path), {}), manifest->Files().size() + 1);
  const absl::StatusOr<std::string> extra = checkpoint::ExtraIn(path, *manifest, 0);
  ASSERT_OK(extra);
  published_.push_back(*extra);
  ++tally_["checkpoints"];
  for (const auto& [rank, worker] : manifest->workers) {
    EXPECT_EQ(checkpoint::ExtraIn(path, *manifest, rank).value_or("unreadable"), *extra);
    EXPECT_OK(checkpoint::OpenVerifiedPart(path, worker.file));
    if (!worker.has_extra) ++tally_["files of joined workers"];
  }

  const absl::StatusOr<KeyLayout> dense = manifest->LayoutOf("w");
  const absl::StatusOr<KeyLayout> table = manifest->LayoutOf("t");
  ASSERT_OK(dense);
  ASSERT_OK(table);
  EXPECT_EQ(manifest->keys.size(), 2);
  EXPECT_EQ(manifest->keys.at("t").rows, plan_.ValuesAfter(StepOf(*extra)).rows.size());
  for (uint32_t partition = 0; partition < manifest->partitions.size(); ++partition) {
    const auto file = checkpoint::OpenVerifiedPart(path, manifest->partitions[partition]);
    ASSERT_OK(file);
    CheckShard(*file, partition, *table, 0, *extra);
    for (uint64_t chunk = 0; chunk < dense->chunks(); ++chunk) {
      if (dense->PartitionOfChunk(chunk) == partition) {
        CheckShard(*file, partition, *dense, chunk, *extra);
      }
    }
  }
}

void CheckpointAudit::CheckLoaded(const fs::path& path, const PartitionContents& replica) {
  SCOPED_TRACE("a replica that has loaded " + path.filename().string());
  ++tally_["replicas loaded"];
  const Bytes snapshot = SnapshotOf(replica);
  const TensorFile file = Must(TensorFile::InMemory({snapshot.data(), snapshot.size()}));
  const std::string& extra = published_.at(checkpoint::CheckpointNumber(path) - 1);
  for (const StoredShard& shard : replica.shards) {
    CheckShard(file, replica.partition, shard.layout, shard.chunk, extra);
  }
}

void CheckpointAudit::CheckShard(const TensorFile& file, uint32_t partition,
                                 const KeyLayout& layout, uint64_t chunk,
                                 const std::string& extra) const {
  const TrainingPlan::Values& expected = plan_.ValuesAfter(StepOf(extra));
  const absl::StatusOr<SavedShard> shard = SavedShard::Read(file, layout, chunk);
  ASSERT_OK(shard);
  if (layout.is_dense()) {
    const float* first = expected.exact.data() + layout.ChunkStart(chunk);
    const size_t count = layout.ChunkValues(chunk);
    EXPECT_TRUE(SameBits(FloatsAt(shard->values.data(), count), Floats(first, first + count)))
        << "chunk " << chunk << " is not that of " << extra;
    return;
  }
  std::map<uint64_t, Floats> rows;
  for (size_t i = 0; i < shard->rows.count; ++i) {
    rows[shard->rows.id(i)] = FloatsAt(shard->rows.row(i), layout.row_width());
  }
  std::map<uint64_t, Floats> expected_rows = expected.rows;
  std::erase_if(expected_rows,
                [&](const auto& row) { return layout.PartitionOfRow(row.first) != partition; });
  EXPECT_EQ(rows, expected_rows) << "the rows of partition " << partition << " in " << extra;
}

}  // namespace kvtrain::sim
