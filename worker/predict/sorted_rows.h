#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "kvstore/format/row_export.h"
#include "worker/predict/id_filter.h"

namespace kvtrain {

// The rows that one mapped file has of a table, by rising id: all of them, or as a delta those that
// have changed since its base. It never changes.
//
// A chain may have hundreds of deltas, so Bloom filters keep a search from visiting most. Each
// delta has one of its own ids. Every 4th has another for the last 4 deltas, every 16th for 16, and
// so on.
class SortedRows {
 public:
  // Views of the file.
  struct Columns {
    std::span<const int64_t> ids;
    ExportType type = ExportType::kFloat32;
    const std::byte* rows = nullptr;
    // From one row to the next. In a checkpoint, the optimizer's state lies between them.
    size_t stride = 0;
    // Null unless the rows are int8.
    const float* scales = nullptr;
    // Ids whose rows in older files no longer count.
    std::span<const int64_t> dropped;
  };

  // `base` is null unless it is a delta. Ids that are not `is_sorted` are sorted in memory.
  SortedRows(std::shared_ptr<const void> file, const Columns& columns,
             std::shared_ptr<const SortedRows> base = nullptr, bool is_sorted = true);
  SortedRows(const SortedRows&) = delete;
  SortedRows& operator=(const SortedRows&) = delete;

  size_t size() const { return columns_.ids.size(); }
  const SortedRows* base() const { return base_.get(); }

  // The newest file, from this one back, that may have or drop the id; or else the whole one.
  const SortedRows& FirstToSearch(int64_t id) const;
  bool Drops(int64_t id) const;

  // A step of interpolation search, from the place `near`. It starts to fetch the id at the new
  // place. Hashed ids are spread evenly, so three steps from 0 come within a few places.
  size_t Approach(int64_t id, size_t near) const;
  // The id's place, in a time that grows as the logarithm of its distance from `near`.
  std::optional<size_t> Find(int64_t id, size_t near) const;

  void PrefetchRow(size_t place) const { __builtin_prefetch(RowAt(place)); }
  void ReadRow(size_t place, std::span<float> row) const;

 private:
  const std::byte* RowAt(size_t place) const {
    return columns_.rows + (order_.empty() ? place : order_[place]) * columns_.stride;
  }
  void Sort();
  // Of the ids of this delta and the `count - 1` before it.
  IdFilter FilterOfDeltas(size_t count) const;

  const std::shared_ptr<const void> file_;
  const std::shared_ptr<const SortedRows> base_;
  // The number of deltas up to this one.
  const size_t depth_;
  IdFilter own_filter_;
  // The filter of the deltas that follow `before_group_`, up to this one. Null if it has none.
  IdFilter group_filter_;
  const SortedRows* before_group_ = nullptr;
  Columns columns_;
  double places_per_id_ = 0;
  // If the file is not sorted: the ids, and where the file has the row of each.
  std::vector<int64_t> sorted_ids_;
  std::vector<size_t> order_;
};

}  // namespace kvtrain
