// How a RowStore is changed outside its rounds.
#include <algorithm>
#include <vector>

#include "kvstore/base/status.h"
#include "server/storage/row_store.h"

namespace kvtrain {

absl::Status RowStore::Write(const proto::Write& write, const Bytes& frame) {
  const bool of_state = write.subject() == proto::Write::OPTIMIZER_STATE;
  const bool drops_others = write.subject() == proto::Write::ALL_VALUES;
  const OptimizerClock clock = of_state ? OptimizerClock(write.state(), 1) : clock_;
  const size_t row_bytes = value_bytes_ + layout_.WorkingBytes(clock.state_values());
  const size_t offset = of_state ? value_bytes_ : 0;
  const size_t bytes = of_state ? row_bytes - value_bytes_ : value_bytes_;
  KVTRAIN_TRY(CheckFrame(frame, bytes));

  std::vector<uint64_t> ids(frame.size() / (sizeof(uint64_t) + bytes));
  size_t new_rows = 0;
  for (size_t i = 0; i < ids.size(); ++i) {
    ids[i] = LoadAt<uint64_t>(frame.data(), i);
    if (i > 0 && ids[i] <= ids[i - 1]) return Invalid("the ids of a write must rise");
    if (rows_.Find(ids[i]) == RowIndex::kAbsent) ++new_rows;
  }
  const size_t growth = drops_others ? ids.size() - std::min(ids.size(), rows_.size()) : new_rows;
  KVTRAIN_TRY(Reserve(growth, row_bytes, 0));

  if (drops_others) DropAllBut(ids);
  if (of_state) rows_.Reshape(value_bytes_, row_bytes);
  clock_ = clock;
  const std::byte* values = frame.data() + ids.size() * sizeof(uint64_t);
  for (const uint64_t id : ids) {
    uint32_t slot = rows_.Find(id);
    if (slot == RowIndex::kAbsent) slot = AddRow(id);
    rows_.Touch(slot, id, step_);
    std::copy_n(values, bytes, rows_.At(slot) + offset);
    values += bytes;
  }
  rows_.Trim(step_);
  if (!layout_.is_table() && !of_state) changes_.Record(ids, rows_.size());
  return absl::OkStatus();
}

void RowStore::DropAllBut(std::span<const uint64_t> sorted_ids) {
  std::vector<uint64_t> others;
  rows_.ForEach([&](uint64_t id, const std::byte* /*row*/) {
    if (!std::ranges::binary_search(sorted_ids, id)) others.push_back(id);
  });
  for (const uint64_t id : others) rows_.Remove(id);
  candidates_.Clear(sizeof(uint32_t));
}

}  // namespace kvtrain
