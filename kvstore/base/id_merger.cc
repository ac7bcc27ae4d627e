#include "kvstore/base/id_merger.h"

#include <bit>

namespace kvtrain {

void IdMerger::Reset(size_t count) {
  // A sparser table has fewer collisions, which pays for as long as it fits in the cache.
  constexpr size_t kMaxSparseIds = 1 << 14;
  slots_.assign(std::bit_ceil((count <= kMaxSparseIds ? 4 : 2) * count + 1), kEmpty);
  if (distinct_.size() < count) distinct_.resize(count);
  size_ = 0;
}

}  // namespace kvtrain
