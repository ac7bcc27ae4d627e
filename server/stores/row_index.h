#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "absl/container/flat_hash_map.h"
#include "kernels/random.h"

namespace kvtrain {

// Maps ids to slots, and grows a little at a time.
//
// A hash map stops to move all of its entries when it doubles. So there are many small ones, whose
// shares of the ids range over a factor of two: equal ones would all double at once.
class RowIndex {
 public:
  static constexpr uint32_t kAbsent = UINT32_MAX;
  // For each entry, on average over the maps' cycles of growth.
  static constexpr size_t kEntryBytes = 28;

  void Prefetch(uint64_t id) const { maps_[MapOf(id)].prefetch(id); }

  uint32_t Find(uint64_t id) const {
    const Map& map = maps_[MapOf(id)];
    const auto found = map.find(id);
    return found == map.end() ? kAbsent : found->second;
  }

  void Add(uint64_t id, uint32_t slot) { maps_[MapOf(id)].emplace(id, slot); }
  void Remove(uint64_t id) { maps_[MapOf(id)].erase(id); }

  template <typename Visit>
  void ForEach(Visit visit) const {
    for (const Map& map : maps_) {
      for (const auto& [id, slot] : map) visit(id, slot);
    }
  }

 private:
  using Map = absl::flat_hash_map<uint64_t, uint32_t>;
  static constexpr size_t kMaps = 32;

  // A parabola through (0, 0) and (1, 1) whose slope falls from 4/3 to 2/3.
  static size_t MapOf(uint64_t id) {
    const uint64_t u = Scramble(id) >> 48;
    return kMaps * u * ((4 << 16) - u) / (uint64_t{3} << 32);
  }

  std::array<Map, kMaps> maps_;
};

}  // namespace kvtrain
