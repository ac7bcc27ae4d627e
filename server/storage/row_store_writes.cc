// How a RowStore is changed outside its rounds.
#include <algorithm>
#include <vector>

#include "kvstore/base/status.h"
#include "server/storage/row_store.h"

namespace kvtrain {

absl::Status RowStore::Write(const proto::Write& write, const Bytes& frame) {
  const bool of_state = write.subject() == proto::Write::OPTIMIZER_STATE;
  const bool drops_others = write.subject() == proto::Write::ALL_VALUES;
  const bool deletes = write.subject() == proto::Write::DELETION;
  const OptimizerClock clock = of_state ? OptimizerClock(write.state(), 1) : clock_;
  const size_t row_bytes = RowBytes(clock.state_values());
  const size_t bytes = deletes ? 0 : of_state ? row_bytes - RowBytes(0) : value_bytes_;
  KVTRAIN_TRY(CheckFrame(frame, bytes));

  std::vector<uint64_t> ids(frame.size() / (sizeof(uint64_t) + bytes));
  for (size_t i = 0; i < ids.size(); ++i) {
    ids[i] = LoadAt<uint64_t>(frame.data(), i);
    if (i > 0 && ids[i] <= ids[i - 1]) return Invalid("the ids of a write must rise");
  }
  if (deletes) {
    Delete(ids);
    return absl::OkStatus();
  }
  if (drops_others) {
    KVTRAIN_TRY(Reserve(ids.size() - std::min(ids.size(), rows()), row_bytes, 0));
    DropAllBut(ids);
  }
  Scratch scratch;
  KVTRAIN_TRY(Reserve(LookUp(*rows_, ids, scratch.slots), row_bytes, 0));

  if (of_state) rows_->Reshape(RowBytes(0), row_bytes);
  clock_ = clock;
  DropCounts(ids);
  ChangeRows(ids, scratch);
  if (of_state) DrawFirstValues(ids, scratch);
  const std::byte* given = frame.data() + ids.size() * sizeof(uint64_t);
  for (std::byte* const row : scratch.rows) {
    if (of_state) {
      std::copy_n(given, bytes, row + RowBytes(0));
    } else {
      StoreValues(given, row);
    }
    given += bytes;
  }
  Trim();
  if (!layout_.is_table() && !of_state) changes_.Record(ids, rows_->size());
  return absl::OkStatus();
}

void RowStore::Delete(RowMap::Ids ids) {
  if (ids.empty()) return;
  rows_->Fetch(std::as_bytes(ids));
  rows_->Remove(ids);
  DropCounts(ids);
  Trim();
  const auto [first, last] =
      std::ranges::minmax(ids, {}, [](uint64_t id) { return static_cast<int64_t>(id); });
  rows_->Purge(static_cast<int64_t>(first), static_cast<int64_t>(last));
}

void RowStore::DropCounts(RowMap::Ids ids) {
  if (candidates_->size() == 0) return;
  candidates_->Fetch(std::as_bytes(ids));
  candidates_->Remove(ids);
}

void RowStore::DropAllBut(RowMap::Ids sorted_ids) {
  constexpr size_t kIdsAtOnce = 4096;
  std::vector<uint64_t> others;
  rows_->ForEach([&](uint64_t id, const std::byte* /*row*/) {
    if (!std::ranges::binary_search(sorted_ids, id)) others.push_back(id);
  });
  for (size_t first = 0; first < others.size(); first += kIdsAtOnce) {
    const RowMap::Ids some =
        std::span(others).subspan(first, std::min(kIdsAtOnce, others.size() - first));
    rows_->Fetch(std::as_bytes(some));
    rows_->Remove(some);
  }
  candidates_->Clear(sizeof(uint32_t));
}

}  // namespace kvtrain
