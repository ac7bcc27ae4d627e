#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "kernels/ops/primitive.h"

namespace kvtrain {

// Labelled examples in memory. They are either images, which have a width, or sparse.
struct Dataset {
  size_t size() const { return labels.size(); }
  bool is_sparse() const { return width == 0; }

  Dataset Subset(std::span<const size_t> examples) const;

  // Class numbers.
  std::vector<int32_t> labels;

  size_t width = 0;
  // An image's `width` values, as rows and columns of channels. Without rows they are all channels.
  Shape shape;
  std::vector<uint8_t> pixels;

  // Example i has the features from offsets[i] up to offsets[i + 1], with rising ids.
  std::vector<size_t> offsets = {0};
  std::vector<uint64_t> ids;
  std::vector<float> values;
};

}  // namespace kvtrain
