// Finds the values of a column that the training data spells in several ways, as "us" and "US".
#pragma once

#include <algorithm>
#include <cstdint>
#include <set>
#include <vector>

#include "absl/container/flat_hash_map.h"

namespace kvtrain {

// The values whose cells get an id for their spelling too, so that a model can tell them apart.
struct RespelledValues {
  bool Has(uint64_t id) const { return all || std::binary_search(ids.begin(), ids.end(), id); }

  // Sorted.
  std::vector<uint64_t> ids;
  // Set if there are too many to list, as with codes in base 64.
  bool all = false;
};

class SpellingTracker {
 public:
  // It remembers up to `capacity` values, and then forgets them all.
  explicit SpellingTracker(size_t capacity) : capacity_(capacity) {}

  void Observe(uint64_t id, uint64_t spelling) {
    if (respelled_.size() > kMaxListed) return;
    if (first_spellings_.size() == capacity_) {
      first_spellings_.clear();
      has_forgotten_ = true;
    }
    if (first_spellings_.try_emplace(id, spelling).first->second != spelling) respelled_.insert(id);
  }

  RespelledValues Result() const {
    if (respelled_.size() > (has_forgotten_ ? kMaxListedOfSome : kMaxListed)) return {.all = true};
    return {{respelled_.begin(), respelled_.end()}};
  }

 private:
  static constexpr size_t kMaxListed = 1024;
  // The limit once values have been forgotten: finding more than this many suggests that others
  // were missed.
  static constexpr size_t kMaxListedOfSome = 8;

  size_t capacity_;
  absl::flat_hash_map<uint64_t, uint64_t> first_spellings_;
  std::set<uint64_t> respelled_;
  bool has_forgotten_ = false;
};

}  // namespace kvtrain
