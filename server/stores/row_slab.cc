#include "server/stores/row_slab.h"

#include <algorithm>
#include <bit>

namespace kvtrain {
namespace {

constexpr size_t kPageBytes = 16 << 10;

}  // namespace

RowSlab::RowSlab(size_t row_bytes)
    : row_bytes_(row_bytes),
      page_shift_(std::countr_zero(std::bit_floor(std::max<size_t>(1, kPageBytes / row_bytes)))) {}

std::byte* RowSlab::Find(uint64_t id) {
  const auto found = slots_.find(id);
  return found == slots_.end() ? nullptr : RowAt(found->second);
}

std::pair<std::byte*, bool> RowSlab::FindOrAdd(uint64_t id) {
  const auto [entry, added] = slots_.try_emplace(id, slots_.size());
  return {added ? Append(entry->second) : RowAt(entry->second), added};
}

std::byte* RowSlab::Append(size_t slot) {
  if (slot == pages_.size() * RowsPerPage()) pages_.emplace_back(RowsPerPage() * row_bytes_);
  return RowAt(slot);
}

void RowSlab::Reshape(size_t kept_bytes, size_t row_bytes) {
  RowSlab reshaped(row_bytes);
  for (size_t slot = 0; slot < size(); ++slot) {
    std::copy_n(RowAt(slot), kept_bytes, reshaped.Append(slot));
    // A page goes as soon as it is copied, so the rows are never held twice.
    if ((slot + 1) % RowsPerPage() == 0) std::vector<std::byte>().swap(pages_[slot >> page_shift_]);
  }
  reshaped.slots_ = std::move(slots_);
  *this = std::move(reshaped);
}

}  // namespace kvtrain
