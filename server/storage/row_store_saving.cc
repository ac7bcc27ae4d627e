// How a RowStore is saved and restored.
#include <algorithm>
#include <tuple>
#include <vector>

#include "kvstore/base/progress.h"
#include "kvstore/base/status.h"
#include "server/storage/row_store.h"

namespace kvtrain {
namespace {

constexpr size_t kRowsPerProgress = 1 << 14;

}  // namespace

void RowStore::Save(SafetensorsWriter& file, const std::string& prefix) const {
  ShardCounters counters = clock_.ToCounters();
  counters.changes = step_;
  counters.first_version = changes_.version();
  counters.AddTo(file, prefix);
  rows_.Save(file, prefix, WorkingType(layout_));
  candidates_.Save(file, prefix + "candidate_", "I32");
}

absl::Status RowStore::Restore(std::span<const SavedShard> saved, Restoring what) {
  // Every step reaches all partitions, so these differ only where one ran out of memory.
  const ShardCounters& latest =
      std::max_element(saved.begin(), saved.end(), [](const SavedShard& a, const SavedShard& b) {
        return a.counters.changes < b.counters.changes;
      })->counters;
  step_ = latest.changes;
  if (!layout_.is_table()) {
    changes_.Reset(what == Restoring::kReplica ? latest.first_version : changes_.version() + 1);
  }
  clock_ = what == Restoring::kValues ? OptimizerClock() : OptimizerClock(latest);
  const size_t row_bytes = value_bytes_ + layout_.WorkingBytes(clock_.state_values());
  rows_.Clear(row_bytes);
  candidates_.Clear(sizeof(uint32_t));
  KVTRAIN_TRY(Refill(rows_, row_bytes, saved, &SavedShard::rows));
  if (min_count_ > 1) {
    KVTRAIN_TRY(Refill(candidates_, sizeof(uint32_t), saved, &SavedShard::candidates));
  }
  return absl::OkStatus();
}

absl::Status RowStore::Refill(RowSlab& slab, size_t row_bytes, std::span<const SavedShard> saved,
                              SavedRows SavedShard::*which) {
  struct Found {
    uint64_t touched;
    uint64_t id;
    std::span<const std::byte> row;
  };
  std::vector<Found> found;
  for (const SavedShard& shard : saved) {
    const SavedRows& rows = shard.*which;
    for (size_t i = 0; i < rows.count; ++i) {
      if (i % kRowsPerProgress == 0) NoteProgress();
      const uint64_t id = rows.id(i);
      KVTRAIN_TRY(layout_.CheckRow(id));
      if (layout_.PartitionOfRow(id) != partition_) continue;
      const auto touched = rows.touched.empty() ? step_ : LoadAt<uint64_t>(rows.touched.data(), i);
      found.push_back({touched, id, {rows.row(i), std::min(rows.row_bytes, row_bytes)}});
    }
  }
  if (found.size() > RowSlab::kMaxRows) {
    return absl::ResourceExhaustedError(
        absl::StrCat("a partition holds at most ", RowSlab::kMaxRows, " rows of a key"));
  }
  const uint64_t held =
      &slab == &rows_
          ? 0
          : rows_.BytesWith(0, value_bytes_ + layout_.WorkingBytes(clock_.state_values()));
  KVTRAIN_TRY(budget_.Reserve(reserved_, held + slab.BytesWith(found.size(), row_bytes)));

  // This is the order in which GatherRows touched them.
  if (limits_.any()) {
    std::sort(found.begin(), found.end(), [](const Found& a, const Found& b) {
      return std::tie(a.touched, a.id) < std::tie(b.touched, b.id);
    });
  }
  for (const auto& [touched, id, row] : found) {
    if (slab.size() % kRowsPerProgress == 0) NoteProgress();
    if (slab.Find(id) != RowIndex::kAbsent) return Invalid("row ", id, " is saved twice");
    const uint32_t slot = slab.Add(id);
    std::copy(row.begin(), row.end(), slab.At(slot));
    slab.Touch(slot, id, touched);
  }
  // The limits may be tighter than they were.
  slab.Trim(step_);
  return absl::OkStatus();
}

}  // namespace kvtrain
