#include "server/storage/row_slab.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "kvstore/format/safetensors.h"

namespace kvtrain {
namespace {

constexpr size_t kPageBytes = 16 << 10;

}  // namespace

RowSlab::RowSlab(size_t row_bytes, RowLimits limits)
    : limits_(limits),
      row_bytes_(row_bytes),
      page_shift_(std::countr_zero(std::bit_floor(std::max<size_t>(1, kPageBytes / row_bytes)))) {}

uint64_t RowSlab::BytesWith(size_t more, size_t row_bytes) const {
  const size_t upkeep = RowIndex::kEntryBytes + (limits_.any() ? sizeof(Recency::Entry) : 0);
  return std::max<uint64_t>(slots_, size() + more) * (row_bytes + upkeep);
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
  if (limits_.any()) recency_.Remove(free_slots_.back());
}

void RowSlab::Trim(uint64_t step) {
  while (const Recency::Entry* oldest = recency_.oldest()) {
    if (size() <= limits_.max_rows && step - oldest->step < limits_.max_idle_steps) return;
    Remove(oldest->id);
  }
}

uint32_t RowSlab::Append() {
  if (slots_ == pages_.size() * RowsPerPage()) {
    pages_.push_back(
        std::make_unique<Line[]>(DivideRoundingUp(RowsPerPage() * row_bytes_, sizeof(Line))));
  }
  return slots_++;
}

void RowSlab::Reshape(size_t kept_bytes, size_t row_bytes) {
  RowSlab reshaped(row_bytes, {});
  for (uint32_t slot = 0; slot < slots_; ++slot) {
    std::copy_n(At(slot), kept_bytes, reshaped.At(reshaped.Append()));
    // A page goes as soon as it is copied, so the rows are never held twice.
    if ((slot + 1) % RowsPerPage() == 0) pages_[slot >> page_shift_].reset();
  }
  row_bytes_ = row_bytes;
  page_shift_ = reshaped.page_shift_;
  pages_ = std::move(reshaped.pages_);
}

template <typename Visit>
void RowSlab::ForEachSlot(Visit visit) const {
  std::vector<bool> unused(slots_);
  for (const uint32_t slot : free_slots_) unused[slot] = true;
  for (uint32_t slot = 0; slot < slots_; ++slot) {
    if (!unused[slot]) visit(slot);
  }
}

// In the order of the slots, which reads the pages from end to end.
void RowSlab::Save(SafetensorsWriter& file, const std::string& prefix, const char* dtype) const {
  file.Add(prefix + "ids", "I64", {size()}, [this](ByteSink& sink) {
    std::vector<uint64_t> ids(slots_);
    index_.ForEach([&](uint64_t id, uint32_t slot) { ids[slot] = id; });
    size_t kept = 0;
    ForEachSlot([&](uint32_t slot) { ids[kept++] = ids[slot]; });
    sink.Append(std::as_bytes(std::span(ids).first(kept)));
  });
  file.Add(prefix + "rows", dtype, {size(), row_bytes_ / BytesPerValue(dtype)},
           [this](ByteSink& sink) {
             ForEachSlot([&](uint32_t slot) { sink.Append({At(slot), row_bytes_}); });
           });
  if (!limits_.any()) return;
  file.Add(prefix + "touched", "I64", {size()}, [this](ByteSink& sink) {
    ForEachSlot([&](uint32_t slot) { sink.AppendValue(recency_.StepOf(slot)); });
  });
}

}  // namespace kvtrain
