#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "absl/status/status.h"
#include "kvstore/base/id_merger.h"
#include "kvstore/wire/key_layout.h"

namespace kvtrain {

// The distinct ids of a call, grouped by the partitions that hold their rows. A pull works this
// out, and the push of its gradients uses it again.
class RowRoutes {
 public:
  // An id's partition, and its index among that partition's ids.
  struct Place {
    uint32_t partition;
    uint32_t index;
  };

  // Keeps its memory for the next call. After an error it routes no ids.
  absl::Status Assign(const KeyLayout& layout, std::span<const uint64_t> ids);
  // Whether these are the ids that it was assigned.
  bool IsOf(std::span<const uint64_t> ids) const;

  // One for each of the call's ids.
  std::span<const Place> places() const { return places_; }
  // In the order of their first appearance in the call.
  std::span<const uint64_t> IdsOf(uint32_t partition) const {
    return std::span(grouped_).subspan(starts_[partition],
                                       starts_[partition + 1] - starts_[partition]);
  }
  size_t distinct_count() const { return grouped_.size(); }

 private:
  std::vector<uint64_t> ids_;
  std::vector<Place> places_;
  std::vector<uint64_t> grouped_;
  // Where each partition's ids start in `grouped_`, and then where the last end.
  std::vector<uint32_t> starts_;

  // Scratch memory for Assign.
  IdMerger merger_;
  std::vector<Place> distinct_places_;
};

}  // namespace kvtrain
