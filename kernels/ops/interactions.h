// How the features of an example meet in factorization machines and in DLRM.
#pragma once

#include "kernels/ops/sparse.h"

namespace kvtrain::ops {

// out += input
struct Accumulate {
  size_t Items() const { return TilesOf(count); }

  template <typename Warp>
  KVTRAIN_PORTABLE void Run(size_t tile) const {
    ForEachInTile<Warp>(tile, count, [&](size_t i) { out[i] += input[i]; });
  }

  const float* input;
  size_t count;
  float* out;
};

// Scales each feature's factors by its value, and gives their sum and the sum of the products of
// all pairs of them. Each meets the sum of those before it, which takes linear time.
struct FactorPairs {
  size_t Items() const { return features.rows; }

  template <typename Warp>
  KVTRAIN_PORTABLE void Run(size_t row) const {
    float* sum = sums + row * width;
    float* out = pairs + row * width;
    Warp::ForEach(width, [&](size_t i) { sum[i] = out[i] = 0; });
    for (size_t entry = features.offsets[row]; entry < features.offsets[row + 1]; ++entry) {
      const float* factor = factors + features.columns[entry] * width;
      const float value = features.values[entry];
      Warp::ForEach(width, [&](size_t i) {
        const float term = value * factor[i];
        out[i] += sum[i] * term;
        sum[i] += term;
      });
    }
  }

  // A row for each example. Its columns are rows of `factors`.
  Csr features;
  const float* factors;
  size_t width;
  float* sums;
  float* pairs;
};

// The gradient of each distinct id's row, summed over its uses in their order.
struct FeatureGradient {
  size_t Items() const { return uses.rows; }

  template <typename Warp>
  KVTRAIN_PORTABLE void Run(size_t id) const {
    float* gradient = out + id * width;
    Warp::ForEach(width, [&](size_t i) { gradient[i] = 0; });
    for (size_t use = uses.offsets[id]; use < uses.offsets[id + 1]; ++use) {
      const size_t example = uses.columns[use] / fields;
      const float value = uses.values[use];
      if (of_sums != nullptr) {
        const float* slope =
            of_sums + example * example_stride + uses.columns[use] % fields * field_stride;
        Warp::ForEach(width, [&](size_t i) { gradient[i] += value * slope[i]; });
      }
      if (of_pairs == nullptr) continue;
      const size_t first = example * width;
      Warp::ForEach(width, [&](size_t i) {
        gradient[i] +=
            value * of_pairs[first + i] * (sums[first + i] - value * factors[id * width + i]);
      });
    }
  }

  // A row for each id. Its columns are bags: `fields` for each example.
  Csr uses;
  size_t fields;
  size_t width;
  float* out;

  // If not null, the gradient of the bags' weighted sums, or with no field stride the examples'.
  const float* of_sums = nullptr;
  size_t example_stride = 0;
  size_t field_stride = 0;

  // If not null, the gradient of the pairs that FactorPairs made of these factors and sums.
  const float* of_pairs = nullptr;
  const float* factors = nullptr;
  const float* sums = nullptr;
};

// Each example has `count` vectors. Its output is the last of them, and then the dot product of
// every pair.
struct DotInteraction {
  KVTRAIN_PORTABLE static size_t Outputs(size_t count, size_t width) {
    return width + count * (count - 1) / 2;
  }
  KVTRAIN_PORTABLE static size_t PlaceOf(size_t later, size_t earlier, size_t width) {
    return Outputs(later, width) + earlier;
  }

  size_t Items() const { return rows * count; }

  template <typename Warp>
  KVTRAIN_PORTABLE void Run(size_t item) const {
    const size_t own = item % count;
    const float* vector = vectors + item * width;
    const float* first = vector - own * width;
    float* row = out + item / count * Outputs(count, width);
    if (own + 1 == count) Warp::ForEach(width, [&](size_t i) { row[i] = vector[i]; });
    Warp::ForEach(own, [&](size_t other) {
      float dot = 0;
      for (size_t i = 0; i < width; ++i) dot += vector[i] * first[other * width + i];
      row[PlaceOf(own, other, width)] = dot;
    });
  }

  const float* vectors;
  size_t rows;
  size_t count;
  size_t width;
  float* out;
};

struct DotInteractionGradient {
  size_t Items() const { return rows * count; }

  template <typename Warp>
  KVTRAIN_PORTABLE void Run(size_t item) const {
    const size_t own = item % count;
    const float* first = vectors + (item - own) * width;
    const float* slopes = output_gradient + item / count * DotInteraction::Outputs(count, width);
    float* gradient = out + item * width;
    Warp::ForEach(width, [&](size_t i) { gradient[i] = own + 1 == count ? slopes[i] : 0; });
    for (size_t other = 0; other < count; ++other) {
      if (other == own) continue;
      const float slope = slopes[other < own ? DotInteraction::PlaceOf(own, other, width)
                                             : DotInteraction::PlaceOf(other, own, width)];
      Warp::ForEach(width, [&](size_t i) { gradient[i] += slope * first[other * width + i]; });
    }
  }

  const float* vectors;
  const float* output_gradient;
  size_t rows;
  size_t count;
  size_t width;
  float* out;
};

}  // namespace kvtrain::ops
