#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "kvstore/base/id_merger.h"

namespace kvtrain {

struct Dataset;

// A batch's features as a CSR matrix with a column for each distinct id, and as its transpose.
class MergedIds {
 public:
  // Keeps its memory for the next call.
  void Assign(const Dataset& data, std::span<const size_t> examples);

  std::span<const uint64_t> distinct() const { return merger_.distinct(); }

  // The CSR offsets, with a row for each bag or with a row for each example.
  std::vector<uint64_t> bag_offsets;
  std::vector<uint64_t> example_offsets;
  // Each entry's column, which is the index of its id in distinct().
  std::vector<uint64_t> columns;
  std::vector<float> values;

  // The transpose, with a row for each distinct id. Its columns are either examples or bags, and
  // are sorted within each row.
  std::vector<uint64_t> transposed_offsets;
  std::vector<uint64_t> transposed_examples;
  std::vector<uint64_t> transposed_bags;
  std::vector<float> transposed_values;

 private:
  IdMerger merger_;
};

}  // namespace kvtrain
