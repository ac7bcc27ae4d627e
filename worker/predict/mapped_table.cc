#include "worker/predict/mapped_table.h"

#include <algorithm>
#include <array>

#include "kvstore/wire/key_layout.h"

namespace kvtrain {

// The search for one id. It goes in steps, so that many can wait for memory at once.
struct MappedTable::Search {
  void StartAt(const SortedRows& newest) {
    file = &newest.FirstToSearch(id);
    place = file->Approach(id, 0);
  }

  void Approach() { place = file->Approach(id, place); }

  // Returns whether the table has the row, which is then at `place` in `file`.
  bool Finish() {
    for (;; StartAt(*file->base())) {
      if (const std::optional<size_t> found = file->Find(id, place)) {
        place = *found;
        file->PrefetchRow(place);
        return true;
      }
      if (file->base() == nullptr || file->Drops(id)) return false;
    }
  }

  int64_t id;
  const SortedRows* file;
  size_t place;
};

MappedTable::Search MappedTable::Start(uint64_t id) const {
  Search search{static_cast<int64_t>(id)};
  search.StartAt(*partitions_[layout_ ? layout_->PartitionOfRow(id) : 0]);
  return search;
}

void MappedTable::LookUp(std::span<const uint64_t> ids, std::vector<float>& rows,
                         std::vector<bool>* found) const {
  constexpr size_t kAtOnce = 32;
  constexpr int kFurtherApproaches = 2;
  rows.assign(ids.size() * width_, 0);
  if (found != nullptr) found->assign(ids.size(), false);
  std::array<Search, kAtOnce> searches;
  std::array<bool, kAtOnce> has_row;
  for (size_t first = 0; first < ids.size(); first += kAtOnce) {
    const size_t count = std::min(kAtOnce, ids.size() - first);
    for (size_t i = 0; i < count; ++i) searches[i] = Start(ids[first + i]);
    for (int step = 0; step < kFurtherApproaches; ++step) {
      for (size_t i = 0; i < count; ++i) searches[i].Approach();
    }
    for (size_t i = 0; i < count; ++i) has_row[i] = searches[i].Finish();
    for (size_t i = 0; i < count; ++i) {
      if (!has_row[i]) continue;
      searches[i].file->ReadRow(searches[i].place, {&rows[(first + i) * width_], width_});
      if (found != nullptr) (*found)[first + i] = true;
    }
  }
}

bool MappedTable::Has(uint64_t id) const { return Start(id).Finish(); }

}  // namespace kvtrain
