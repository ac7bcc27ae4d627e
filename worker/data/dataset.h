#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "kernels/ops/primitive.h"
#include "worker/data/example.h"
#include "worker/data/merged_ids.h"

namespace kvtrain {

// Labelled examples in memory. They are either images, which have a width, or sparse.
struct Dataset {
  size_t size() const { return labels.size(); }
  bool is_sparse() const { return width == 0; }
  float WeightOf(size_t example) const { return weights.empty() ? 1 : weights[example]; }

  // Removes the examples and takes the dimensions of `other`'s, but keeps its memory.
  void ClearLike(const Dataset& other);
  void Append(const Example& example);
  void Append(const Dataset& from, std::span<const size_t> examples);
  // These two append parts of an example: all but its inputs, and the entries of one bag.
  void AppendLabel(const Dataset& from, size_t example);
  void AppendBag(const Dataset& from, size_t bag);
  Dataset Subset(std::span<const size_t> examples) const;

  // Class numbers, or zeros for regression.
  std::vector<int32_t> labels;
  // For regression. Otherwise empty, or zeros.
  std::vector<double> targets;
  // Empty for images.
  std::vector<float> weights;
  std::vector<uint64_t> groups;

  size_t width = 0;
  // An image's `width` values, as rows and columns of channels. Without rows they are all channels.
  Shape shape;
  std::vector<uint8_t> pixels;

  // An example has a bag of features for each field. Bag b has those from offsets[b] up to
  // offsets[b + 1].
  size_t fields = 1;
  std::vector<size_t> offsets = {0};
  std::vector<uint64_t> ids;
  std::vector<float> values;
  // Example::remainders, for the examples that were appended one by one.
  std::vector<float> remainders;

  size_t numbers_each = 0;
  std::vector<float> numbers;

  // If this dataset is one batch: the merged ids of each processor's part, once they are computed.
  std::vector<MergedIds> merged;
};

}  // namespace kvtrain
