#include "server/storage/memory/row_slab.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "kernels/cpu/rows.h"

namespace kvtrain {
namespace {

constexpr size_t kPageBytes = 16 << 10;

}  // namespace

RowSlab::RowSlab(size_t row_bytes)
    : row_bytes_(row_bytes),
      page_shift_(std::countr_zero(std::bit_floor(std::max<size_t>(1, kPageBytes / row_bytes)))) {}

void RowSlab::FindEach(std::span<const uint64_t> ids, std::vector<uint32_t>& slots) const {
  slots.resize(ids.size());
  const std::span<uint32_t> found = slots;
  for (size_t i = 0; i < ids.size(); ++i) {
    if (i + cpu::kRowsAhead < ids.size()) PrefetchFind(ids[i + cpu::kRowsAhead]);
    found[i] = Find(ids[i]);
  }
}

uint32_t RowSlab::Add(uint64_t id) {
  if (free_slots_.empty()) free_slots_.push_back(Append());
  const uint32_t slot = free_slots_.back();
  free_slots_.pop_back();
  std::fill_n(At(slot), row_bytes_, std::byte{0});
  index_.Add(id, slot);
  return slot;
}

void RowSlab::Remove(uint64_t id) {
  free_slots_.push_back(index_.Find(id));
  index_.Remove(id);
}

uint32_t RowSlab::Append() {
  if (slots_ == pages_.size() * RowsPerPage()) {
    pages_.push_back(
        std::make_unique<Line[]>(DivideRoundingUp(RowsPerPage() * row_bytes_, sizeof(Line))));
  }
  return slots_++;
}

void RowSlab::Reshape(size_t kept_bytes, size_t row_bytes) {
  RowSlab reshaped(row_bytes);
  for (uint32_t slot = 0; slot < slots_; ++slot) {
    std::copy_n(At(slot), kept_bytes, reshaped.At(reshaped.Append()));
    // A page goes as soon as it is copied, so the rows are never held twice.
    if ((slot + 1) % RowsPerPage() == 0) pages_[slot >> page_shift_].reset();
  }
  row_bytes_ = row_bytes;
  page_shift_ = reshaped.page_shift_;
  pages_ = std::move(reshaped.pages_);
}

}  // namespace kvtrain
