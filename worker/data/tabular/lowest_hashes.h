#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <vector>

namespace kvtrain {

// The lowest `kSize` distinct hashes of a set (a bottom-k sketch).
template <size_t kSize>
class LowestHashes {
 public:
  void Add(uint64_t hash) {
    if (!full() || hash < hashes_.back()) Insert(hash);
  }
  void Merge(const std::vector<uint64_t>& hashes) {
    for (const uint64_t hash : hashes) Add(hash);
  }

  // Estimates the fraction of this set that `other` has too.
  double FractionIn(const LowestHashes& other) const {
    // A full sketch says nothing of the hashes above its last.
    const auto end =
        other.full() ? std::ranges::upper_bound(hashes_, other.hashes_.back()) : hashes_.end();
    const auto shared = std::count_if(hashes_.begin(), end, [&](uint64_t hash) {
      return std::ranges::binary_search(other.hashes_, hash);
    });
    if (shared == 0) return 0;
    return static_cast<double>(shared) / static_cast<double>(end - hashes_.begin());
  }

  bool full() const { return hashes_.size() == kSize; }
  // Sorted.
  const std::vector<uint64_t>& hashes() const { return hashes_; }

 private:
  void Insert(uint64_t hash) {
    const auto place = std::ranges::lower_bound(hashes_, hash);
    if (place != hashes_.end() && *place == hash) return;
    hashes_.insert(place, hash);
    if (hashes_.size() > kSize) hashes_.pop_back();
  }

  std::vector<uint64_t> hashes_;
};

// Tells how far two sets of records overlap.
using RecordSample = LowestHashes<1024>;

}  // namespace kvtrain
