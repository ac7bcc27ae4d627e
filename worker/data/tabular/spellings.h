// Finds the values of a column that the training data spells in several ways, as "us" and "US".
#pragma once

#include <algorithm>
#include <cstdint>
#include <nlohmann/json_fwd.hpp>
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

// Of more than `capacity` values it follows those with the lowest ids, whatever their order.
class SpellingTracker {
 public:
  explicit SpellingTracker(size_t capacity) : capacity_(capacity) {}

  bool Follows(uint64_t id) const { return id <= max_id_; }
  void Observe(uint64_t id, uint64_t spelling);

  nlohmann::json State() const;
  void Merge(const nlohmann::json& state);

  RespelledValues Result() const;

 private:
  void FollowHalf();

  size_t capacity_;
  uint64_t max_id_ = UINT64_MAX;
  // Each value's only spelling, or 0 once it has had several.
  absl::flat_hash_map<uint64_t, uint64_t> spellings_;
};

}  // namespace kvtrain
