// How a RowStore gives and takes images.
#include <algorithm>
#include <optional>

#include "kernels/cpu/rows.h"
#include "kvstore/base/progress.h"
#include "kvstore/base/status.h"
#include "kvstore/wire/limits.h"
#include "server/storage/row_store.h"

namespace kvtrain {

ShardImage RowStore::Cut(Cutting purpose) {
  const std::optional<uint64_t> changed = rows_->CountChanges();
  if (purpose == Cutting::kDeltaCheckpoint &&
      (!changed || 2 * *changed >= rows() || !candidates_->CountChanges())) {
    purpose = Cutting::kWholeCheckpoint;
  }
  ShardImage image{.counters = clock_.ToCounters(),
                   .rows = rows_->Cut(purpose),
                   .candidates = candidates_->Cut(purpose),
                   .is_delta = purpose == Cutting::kDeltaCheckpoint};
  image.counters.changes = step_;
  image.counters.first_version = changes_.version();
  return image;
}

absl::Status RowStore::BeginRestore(const ShardImage& image, Restoring what) {
  const ShardCounters& counters = image.counters;
  if (counters.state_values > kMaxStatePerValue * (width_ + 1)) {
    return Invalid("no optimizer keeps ", counters.state_values, " values of state for ", width_);
  }
  step_ = counters.changes;
  if (!layout_.is_table()) {
    changes_.Reset(what == Restoring::kReplica ? counters.first_version : changes_.version() + 1);
  }
  clock_ = what == Restoring::kValues ? OptimizerClock() : OptimizerClock(counters);
  rows_->Clear(RowBytes(clock_.state_values()));
  candidates_->Clear(sizeof(uint32_t));
  return absl::OkStatus();
}

absl::Status RowStore::RestoreRows(RowKind kind, const RowBatch& batch) {
  const bool of_rows = kind == RowKind::kRows;
  if (batch.size() == 0 || (!of_rows && min_count_ <= 1)) return absl::OkStatus();
  RowMap& map = of_rows ? *rows_ : *candidates_;
  if (batch.row_bytes < map.slab().row_bytes()) {
    return Invalid("its rows have ", batch.row_bytes, " bytes, not ", map.slab().row_bytes());
  }
  const auto is_own = [&](uint64_t id) { return layout_.PartitionOfRow(id) == partition_; };
  const size_t own = std::ranges::count_if(batch.ids, is_own);
  KVTRAIN_TRY(Reserve(of_rows ? own : 0, RowBytes(clock_.state_values()), of_rows ? 0 : own));

  for (size_t i = 0; i < batch.size(); ++i) {
    if (i + cpu::kRowsAhead < batch.size()) map.slab().PrefetchFind(batch.ids[i + cpu::kRowsAhead]);
    const auto id = static_cast<uint64_t>(batch.ids[i]);
    if (!layout_.is_table()) KVTRAIN_TRY(layout_.CheckRow(id));
    const uint64_t touched = batch.touched.empty() ? step_ : std::min(batch.touched[i], step_);
    if (is_own(id) && !map.Insert(id, touched, batch.row(i))) {
      return Invalid("row ", id, " is saved twice");
    }
  }
  NoteProgress();
  return absl::OkStatus();
}

}  // namespace kvtrain
