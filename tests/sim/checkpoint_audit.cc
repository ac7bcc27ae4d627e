#include "tests/sim/checkpoint_audit.h"

#include <cstring>
#include <iterator>

#include "kvstore/checkpoint/folder.h"
#include "kvstore/checkpoint/reader.h"
#include "kvstore/checkpoint/worker_file.h"
#include "kvstore/format/manifest.h"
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
  const auto chain = checkpoint::Chain::Open(path);
  ASSERT_OK(chain);
  if ((*chain)->links().size() > 2) ++tally_["deltas on deltas"];
  checkpoint::Reader reader(*chain, checkpoint::Reader::Access::kByKey);
  ASSERT_OK(reader.Verify());
  for (uint64_t chunk = 0; chunk < dense->chunks(); ++chunk) {
    CheckShard(Must(reader.Chunk("w", chunk)), 0, *dense, chunk, *extra);
  }
  for (uint32_t partition = 0; partition < manifest->partitions.size(); ++partition) {
    CheckShard(Must(reader.Partitions("t", {&partition, 1})), partition, *table, 0, *extra);
  }
  // Pruning has left every checkpoint its bases.
  for (const fs::path& kept : ListCheckpoints(folder_)) EXPECT_OK(checkpoint::Chain::Open(kept));
}

void CheckpointAudit::CheckLoaded(BlockingWorker& worker, const std::string& extra) {
  for (uint32_t partition = 0; partition < worker.assignment().partitions(); ++partition) {
    for (const ServerProcess* server : worker.world().auditor.HoldersOf(partition)) {
      SCOPED_TRACE(absl::StrCat("server ", server->rank(), " after a load"));
      ++tally_["replicas loaded"];
      size_t shards = 0;
      for (const StoredShard& shard :
           const_cast<Partition*>(server->Find(partition))->StoredShards()) {
        if (shard.layout.is_internal()) continue;
        CheckShard(shard.store.Cut(Cutting::kReplica), partition, shard.layout, shard.chunk, extra);
        ++shards;
      }
      EXPECT_GT(shards, 0);
    }
  }
}

void CheckpointAudit::CheckShard(const ShardImage& image, uint32_t partition,
                                 const KeyLayout& layout, uint64_t chunk,
                                 const std::string& extra) const {
  const TrainingPlan::Values& expected = plan_.ValuesAfter(StepOf(extra));
  if (layout.is_dense()) {
    const float* first = expected.exact.data() + layout.ChunkStart(chunk);
    const size_t count = layout.ChunkValues(chunk);
    EXPECT_TRUE(SameBits(FloatsAt(image.values.data(), count), Floats(first, first + count)))
        << "chunk " << chunk << " is not that of " << extra;
    return;
  }
  std::map<uint64_t, Floats> rows;
  const std::unique_ptr<RowCursor> cursor = image.rows->Open(RowSource::Columns::kAll);
  for (RowBatch batch; cursor->Next(batch).ok() && batch.size() > 0;) {
    for (size_t i = 0; i < batch.size(); ++i) {
      rows[batch.ids[i]] = FloatsAt(batch.row(i), layout.row_width());
    }
  }
  std::map<uint64_t, Floats> expected_rows = expected.rows;
  std::erase_if(expected_rows,
                [&](const auto& row) { return layout.PartitionOfRow(row.first) != partition; });
  EXPECT_EQ(rows, expected_rows) << "the rows of partition " << partition << " in " << extra;
}

}  // namespace kvtrain::sim
