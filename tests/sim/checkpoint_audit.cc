#include "tests/sim/checkpoint_audit.h"

#include <cstring>
#include <iterator>

#include "kvstore/checkpoint/folder.h"
#include "kvstore/checkpoint/worker_file.h"
#include "kvstore/format/manifest.h"
#include "kvstore/format/saved_shard.h"
#include "tests/sim/auditor.h"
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
    CheckPartition(*file, partition, *dense, *extra);
    CheckPartition(*file, partition, *table, *extra);
  }
}

void CheckpointAudit::CheckLoaded(BlockingWorker& worker, const std::string& extra) {
  for (uint32_t partition = 0; partition < worker.assignment().partitions(); ++partition) {
    for (const ServerProcess* server : worker.world().auditor.HoldersOf(partition)) {
      SCOPED_TRACE(absl::StrCat("server ", server->rank(), " after a load"));
      ++tally_["replicas loaded"];
      // A snapshot changes nothing, and its first section has the format of a partition's file.
      const Sections snapshot = const_cast<Partition*>(server->Find(partition))->Snapshot();
      const TensorFile file = Must(TensorFile::InMemory({snapshot[0].data(), snapshot[0].size()}));
      for (const Key* key : worker.catalog().DeclaredKeys()) {
        CheckPartition(file, partition, key->layout, extra);
      }
    }
  }
}

void CheckpointAudit::CheckPartition(const TensorFile& file, uint32_t partition,
                                     const KeyLayout& layout, const std::string& extra) const {
  if (layout.is_table()) return CheckShard(file, partition, layout, 0, extra);
  for (uint64_t chunk = 0; chunk < layout.chunks(); ++chunk) {
    if (layout.PartitionOfChunk(chunk) == partition) {
      CheckShard(file, partition, layout, chunk, extra);
    }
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
