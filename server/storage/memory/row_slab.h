#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "server/storage/memory/row_index.h"

namespace kvtrain {

// Rows of one size under 64-bit ids. They lie in small pages, so that growth moves none of them
// and memory follows the rows that are stored. A dropped row's place is used again.
class RowSlab {
 public:
  // Slots are 32 bits wide.
  static constexpr size_t kMaxRows = RowIndex::kAbsent;

  explicit RowSlab(size_t row_bytes);

  size_t size() const { return slots_ - free_slots_.size(); }
  // The most rows that it has held at once. Every slot is below this.
  size_t slots() const { return slots_; }
  size_t row_bytes() const { return row_bytes_; }
  const RowIndex& index() const { return index_; }

  uint32_t Find(uint64_t id) const { return index_.Find(id); }
  void FindEach(std::span<const uint64_t> ids, std::vector<uint32_t>& slots) const;
  // Starts the cache miss that Find(id) would have.
  ABSL_ATTRIBUTE_ALWAYS_INLINE void PrefetchFind(uint64_t id) const { index_.Prefetch(id); }

  std::byte* At(uint32_t slot) { return const_cast<std::byte*>(std::as_const(*this).At(slot)); }
  const std::byte* At(uint32_t slot) const {
    return reinterpret_cast<const std::byte*>(pages_[slot >> page_shift_].get()) +
           (slot & (RowsPerPage() - 1)) * row_bytes_;
  }

  // The new row is all zeros.
  uint32_t Add(uint64_t id);
  void Remove(uint64_t id);

  // Keeps the first `kept_bytes` of each row, and pads it with zeros to `row_bytes`.
  void Reshape(size_t kept_bytes, size_t row_bytes);

 private:
  struct alignas(64) Line {
    std::array<std::byte, 64> bytes;
  };

  size_t RowsPerPage() const { return size_t{1} << page_shift_; }
  uint32_t Append();

  size_t row_bytes_;
  int page_shift_;
  std::vector<std::unique_ptr<Line[]>> pages_;
  uint32_t slots_ = 0;
  std::vector<uint32_t> free_slots_;
  RowIndex index_;
};

}  // namespace kvtrain
