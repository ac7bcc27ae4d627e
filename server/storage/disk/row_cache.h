#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <vector>

#include "server/storage/memory/row_slab.h"

namespace kvtrain {

// The rows that a disk's RowMap has in memory. It evicts by a clock with counters, so that a row
// which is used often outlasts many that are used once.
class RowCache {
 public:
  struct Line {
    uint64_t id = 0;
    uint64_t touched = 0;
    uint8_t uses = 0;
    bool in_use = false;
    // The disk has some version of the row.
    bool on_disk = false;
    // The disk lacks this version.
    bool dirty = false;
  };

  // What a row takes besides its bytes.
  static constexpr size_t kUpkeepBytes = RowIndex::kEntryBytes + sizeof(Line);

  explicit RowCache(size_t row_bytes) : slab_(row_bytes) {}

  RowSlab& slab() { return slab_; }
  Line& LineOf(uint32_t slot) { return lines_[slot]; }

  // The new row is all zeros.
  uint32_t Add(uint64_t id);
  void Remove(uint32_t slot);
  void NoteUse(uint32_t slot);

  // Returns the slots of `count` rows that are least likely to be used. It must have as many.
  std::vector<uint32_t> ChooseVictims(size_t count);
  std::vector<uint32_t> DirtySlots() const;
  // Gives back the memory of free slots, which moves the rows to other slots.
  void Compact();

 private:
  RowSlab slab_;
  // By slot. A deque, so that growth moves nothing.
  std::deque<Line> lines_;
  size_t hand_ = 0;
};

}  // namespace kvtrain
