#include "server/storage/disk/row_cache.h"

#include <algorithm>
#include <utility>

namespace kvtrain {

uint32_t RowCache::Add(uint64_t id) {
  const uint32_t slot = slab_.Add(id);
  lines_.resize(slab_.slots());
  lines_[slot] = {.id = id, .in_use = true};
  return slot;
}

void RowCache::Remove(uint32_t slot) { slab_.Remove(std::exchange(lines_[slot], {}).id); }

void RowCache::NoteUse(uint32_t slot) {
  constexpr uint8_t kMostUses = 15;
  if (lines_[slot].uses < kMostUses) ++lines_[slot].uses;
}

std::vector<uint32_t> RowCache::ChooseVictims(size_t count) {
  std::vector<uint32_t> victims;
  for (; victims.size() < count; ++hand_) {
    if (hand_ >= lines_.size()) hand_ = 0;
    Line& line = lines_[hand_];
    if (!line.in_use) continue;
    if (line.uses > 0) {
      line.uses /= 2;
      continue;
    }
    line.in_use = false;
    victims.push_back(hand_);
  }
  return victims;
}

std::vector<uint32_t> RowCache::DirtySlots() const {
  std::vector<uint32_t> slots;
  for (uint32_t slot = 0; slot < lines_.size(); ++slot) {
    if (lines_[slot].dirty) slots.push_back(slot);
  }
  return slots;
}

void RowCache::Compact() {
  RowCache compact(slab_.row_bytes());
  for (uint32_t slot = 0; slot < lines_.size(); ++slot) {
    if (!lines_[slot].in_use) continue;
    const uint32_t moved = compact.Add(lines_[slot].id);
    compact.lines_[moved] = lines_[slot];
    std::copy_n(slab_.At(slot), slab_.row_bytes(), compact.slab_.At(moved));
  }
  *this = std::move(compact);
}

}  // namespace kvtrain
