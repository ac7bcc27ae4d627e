#include "worker/data/tabular/record_sample.h"

#include <algorithm>

namespace kvtrain {

void RecordSample::Insert(uint64_t hash) {
  const auto place = std::ranges::lower_bound(hashes_, hash);
  if (place != hashes_.end() && *place == hash) return;
  hashes_.insert(place, hash);
  if (hashes_.size() > kSize) hashes_.pop_back();
}

void RecordSample::Merge(const std::vector<uint64_t>& hashes) {
  for (const uint64_t hash : hashes) Add(hash);
}

// A full sample says nothing of the hashes above its last.
double RecordSample::FractionIn(const RecordSample& other) const {
  const auto end = other.hashes_.size() < kSize
                       ? hashes_.end()
                       : std::ranges::upper_bound(hashes_, other.hashes_.back());
  const auto shared = std::count_if(hashes_.begin(), end, [&](uint64_t hash) {
    return std::ranges::binary_search(other.hashes_, hash);
  });
  return shared == 0 ? 0 : static_cast<double>(shared) / static_cast<double>(end - hashes_.begin());
}

}  // namespace kvtrain
