#include "server/storage/memory/row_index.h"

#include <algorithm>
#include <utility>

#include "absl/hash/hash.h"

namespace kvtrain {

RowIndex::RowIndex() : salt_(absl::Hash<const void*>()(this)) {}

void RowIndex::Add(uint64_t id, uint32_t slot) {
  if (pages_.empty()) directory_ = {pages_.emplace_back(std::make_unique<Page>()).get()};
  while (PageOf(HashOf(id)).size == kFullPage) Split(HashOf(id));
  Insert({id, slot});
}

void RowIndex::Insert(Entry entry) {
  const uint64_t hash = HashOf(entry.id);
  Page& page = PageOf(hash);
  page.entries[page.PlaceOf(entry.id, hash)] = entry;
  ++page.size;
}

void RowIndex::Split(uint64_t hash) {
  Page& page = PageOf(hash);
  if (page.depth == depth_) {
    std::vector<Page*> doubled(2 * directory_.size());
    for (size_t i = 0; i < doubled.size(); ++i) doubled[i] = directory_[i / 2];
    directory_ = std::move(doubled);
    ++depth_;
  }
  const Page old = std::exchange(page, Page{.depth = page.depth + 1});
  Page* const sibling = pages_.emplace_back(std::make_unique<Page>(page)).get();
  const size_t half = size_t{1} << (depth_ - page.depth);
  std::fill_n(&directory_[(PrefixOf(hash) / half | 1) * half], half, sibling);
  for (const Entry& entry : old.entries) {
    if (entry.slot != kAbsent) Insert(entry);
  }
}

// Entries after the gap move back into it, unless that would put them before their own place.
void RowIndex::Remove(uint64_t id) {
  Page& page = PageOf(HashOf(id));
  size_t gap = page.PlaceOf(id, HashOf(id));
  for (size_t next = gap + 1; page.entries[next % kPageEntries].slot != kAbsent; ++next) {
    const Entry entry = page.entries[next % kPageEntries];
    if ((next - HashOf(entry.id)) % kPageEntries < next - gap) continue;
    page.entries[std::exchange(gap, next) % kPageEntries] = entry;
  }
  page.entries[gap % kPageEntries] = {};
  --page.size;
}

}  // namespace kvtrain
