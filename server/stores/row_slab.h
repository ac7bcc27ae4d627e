#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"

namespace kvtrain {

// Rows of one size under 64-bit ids. They lie in small pages, so that growth moves none of them
// and memory follows the rows that are stored.
class RowSlab {
 public:
  explicit RowSlab(size_t row_bytes);

  size_t size() const { return slots_.size(); }

  void Prefetch(uint64_t id) const { slots_.prefetch(id); }
  // Null if the row is not stored.
  std::byte* Find(uint64_t id);
  // Also says whether the row is new, in which case it is all zeros.
  std::pair<std::byte*, bool> FindOrAdd(uint64_t id);

  // Calls visit(id, row) in no particular order.
  template <typename Visit>
  void ForEach(Visit visit) {
    for (const auto& [id, slot] : slots_) visit(id, RowAt(slot));
  }

  // Keeps the first `kept_bytes` of each row, and pads it with zeros to `row_bytes`.
  void Reshape(size_t kept_bytes, size_t row_bytes);

 private:
  std::byte* RowAt(size_t slot) {
    return pages_[slot >> page_shift_].data() + (slot & (RowsPerPage() - 1)) * row_bytes_;
  }
  size_t RowsPerPage() const { return size_t{1} << page_shift_; }
  std::byte* Append(size_t slot);

  size_t row_bytes_;
  int page_shift_;
  absl::flat_hash_map<uint64_t, size_t> slots_;
  std::vector<std::vector<std::byte>> pages_;
};

}  // namespace kvtrain
