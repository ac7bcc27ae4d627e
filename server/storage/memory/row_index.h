#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "absl/base/attributes.h"
#include "kernels/random.h"

namespace kvtrain {

// Maps ids to slots, by extendible hashing. The first bits of an id's hash choose a page, and the
// last its place there. So a lookup misses the cache once, at an address that can be prefetched,
// and growth splits one page at a time. A general hash map offers neither.
class RowIndex {
 public:
  static constexpr uint32_t kAbsent = UINT32_MAX;
  // The memory that one entry takes at worst, which is just after the pages have split.
  static constexpr size_t kEntryBytes = 28;

  RowIndex();

  // GCC drops a call whose only effect is to prefetch, unless it is inlined first.
  ABSL_ATTRIBUTE_ALWAYS_INLINE void Prefetch(uint64_t id) const {
    const uint64_t hash = HashOf(id);
    if (directory_.empty()) return;
    // A search often runs on into the next cache line.
    __builtin_prefetch(&PageOf(hash).entries[hash % kPageEntries]);
    __builtin_prefetch(&PageOf(hash).entries[(hash + 64 / sizeof(Entry)) % kPageEntries]);
  }

  uint32_t Find(uint64_t id) const {
    if (directory_.empty()) return kAbsent;
    const uint64_t hash = HashOf(id);
    const Page& page = PageOf(hash);
    return page.entries[page.PlaceOf(id, hash)].slot;
  }

  // The id must be absent for the first, and present for the second.
  void Add(uint64_t id, uint32_t slot);
  void Remove(uint64_t id);

  template <typename Visit>
  void ForEach(Visit visit) const {
    for (size_t page = 0; page < pages(); ++page) ForEachIn(page, visit);
  }

  // An entry moves only to a new last page. So a walk from page to page meets every id that stays
  // throughout, some of them twice, however the index changes between two pages.
  size_t pages() const { return pages_.size(); }
  template <typename Visit>
  void ForEachIn(size_t page, Visit&& visit) const {
    for (const Entry& entry : pages_[page]->entries) {
      if (entry.slot != kAbsent) visit(uint64_t{entry.id}, entry.slot);
    }
  }

 private:
  static constexpr size_t kPageEntries = 1024;
  static constexpr size_t kFullPage = kPageEntries * 7 / 8;

  struct __attribute__((packed, aligned(4))) Entry {
    uint64_t id = 0;
    uint32_t slot = kAbsent;
  };

  struct Page {
    // Where the id is, or would go.
    size_t PlaceOf(uint64_t id, uint64_t hash) const {
      size_t place = hash % kPageEntries;
      while (entries[place].id != id && entries[place].slot != kAbsent) {
        place = (place + 1) % kPageEntries;
      }
      return place;
    }

    // How many leading bits the hashes in this page have in common.
    int depth = 0;
    uint32_t size = 0;
    std::array<Entry, kPageEntries> entries;
  };

  uint64_t HashOf(uint64_t id) const { return Scramble(id ^ salt_); }
  size_t PrefixOf(uint64_t hash) const { return hash >> 1 >> (63 - depth_); }
  Page& PageOf(uint64_t hash) const { return *directory_[PrefixOf(hash)]; }
  void Insert(Entry entry);
  void Split(uint64_t hash);

  // Keeps any choice of ids from crowding one page.
  uint64_t salt_;
  int depth_ = 0;
  std::vector<Page*> directory_;
  std::vector<std::unique_ptr<Page>> pages_;
};

}  // namespace kvtrain
