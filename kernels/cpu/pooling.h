// Embedding bags over the rows of a lookup, and their gradient. Sums go in the order of the ids.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace kvtrain::cpu {

struct Bags {
  // For each id, the index of its row. An id with a negative one is left out, also of a mean.
  std::span<const int32_t> places;
  size_t count = 0;
  // Where each bag starts, and then where the last ends. If empty, all bags are equally long.
  std::span<const int64_t> offsets;
  // One for each id, or none.
  std::span<const float> weights;
  bool mean = false;
};

// Writes `width` values for each bag.
void Pool(const Bags& bags, const float* rows, size_t width, float* out);

// Adds the gradient of Pool's rows to `out`. A bag's gradient starts `stride` values after the
// last.
void AddPoolGradient(const Bags& bags, const float* gradient, ptrdiff_t stride, size_t width,
                     float* out);

}  // namespace kvtrain::cpu
