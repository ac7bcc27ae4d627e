#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "kvstore/format/safetensors.h"
#include "server/storage/recency.h"
#include "server/storage/row_index.h"

namespace kvtrain {

// The limits beyond which a slab evicts rows.
struct RowLimits {
  bool any() const { return max_rows != UINT64_MAX || max_idle_steps != UINT64_MAX; }

  uint64_t max_rows = UINT64_MAX;
  uint64_t max_idle_steps = UINT64_MAX;
};

// Rows of one size under 64-bit ids. They lie in small pages, so that growth moves none of them
// and memory follows the rows that are stored. A dropped row's place is used again.
class RowSlab {
 public:
  // Slots are 32 bits wide.
  static constexpr size_t kMaxRows = RowIndex::kAbsent;

  RowSlab(size_t row_bytes, RowLimits limits);

  size_t size() const { return slots_ - free_slots_.size(); }
  // The memory that it takes with `more` rows, if all rows have `row_bytes`.
  uint64_t BytesWith(size_t more, size_t row_bytes) const;

  uint32_t Find(uint64_t id) const { return index_.Find(id); }
  // Starts the cache miss that Find(id) would have.
  ABSL_ATTRIBUTE_ALWAYS_INLINE void PrefetchFind(uint64_t id) const { index_.Prefetch(id); }

  std::byte* At(uint32_t slot) { return const_cast<std::byte*>(std::as_const(*this).At(slot)); }
  const std::byte* At(uint32_t slot) const {
    return reinterpret_cast<const std::byte*>(pages_[slot >> page_shift_].get()) +
           (slot & (RowsPerPage() - 1)) * row_bytes_;
  }

  // The new row is all zeros, and must then be touched.
  uint32_t Add(uint64_t id);
  void Remove(uint64_t id);

  void Clear(size_t row_bytes) { *this = RowSlab(row_bytes, limits_); }

  // Rows are dropped in the order in which they were last touched.
  void Touch(uint32_t slot, uint64_t id, uint64_t step) {
    if (limits_.any()) recency_.Touch(slot, id, step);
  }
  // Drops the rows that are beyond the limits after `step`.
  void Trim(uint64_t step);

  // Calls visit(id, row) in no particular order.
  template <typename Visit>
  void ForEach(Visit visit) {
    index_.ForEach([&](uint64_t id, uint32_t slot) { visit(id, At(slot)); });
  }

  // Keeps the first `kept_bytes` of each row, and pads it with zeros to `row_bytes`.
  void Reshape(size_t kept_bytes, size_t row_bytes);

  // Adds the tensors of a SavedRows. The rows are made of values of `dtype`.
  void Save(SafetensorsWriter& file, const std::string& prefix, const char* dtype) const;

 private:
  struct alignas(64) Line {
    std::array<std::byte, 64> bytes;
  };

  // Calls visit(slot) for those in use, in rising order.
  template <typename Visit>
  void ForEachSlot(Visit visit) const;

  size_t RowsPerPage() const { return size_t{1} << page_shift_; }
  uint32_t Append();

  RowLimits limits_;
  size_t row_bytes_;
  int page_shift_;
  std::vector<std::unique_ptr<Line[]>> pages_;
  uint32_t slots_ = 0;
  std::vector<uint32_t> free_slots_;
  RowIndex index_;
  Recency recency_;
};

}  // namespace kvtrain
