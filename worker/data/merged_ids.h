#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "kvstore/base/id_merger.h"

namespace kvtrain {

struct Dataset;

// Some examples' features as a sparse matrix over their distinct ids, and as its transpose.
class MergedIds {
 public:
  // Keeps its memory for the next call.
  void Assign(const Dataset& data, std::span<const size_t> examples);

  const std::vector<uint64_t>& distinct() const { return merger_.distinct(); }

  // Bag b, or example e, has the entries from its offset up to the next one's.
  std::vector<uint64_t> bag_offsets;
  std::vector<uint64_t> example_offsets;
  // An entry's id, as a place in distinct().
  std::vector<uint64_t> places;
  std::vector<float> values;

  // Distinct id i has the uses from use_offsets[i] up to the next, in the order of the entries.
  std::vector<uint64_t> use_offsets;
  std::vector<uint64_t> use_bags;
  std::vector<float> use_values;

 private:
  IdMerger merger_;
};

}  // namespace kvtrain
