// The feature interactions of factorization machines, of DLRM and of DCN.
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

// out = a * b + c, elementwise. `c` may be null, and `out` may be any of the three.
struct MultiplyAdd {
  size_t Items() const { return TilesOf(count); }

  template <typename Warp>
  KVTRAIN_PORTABLE void Run(size_t tile) const {
    if (c == nullptr)
      return ForEachInTile<Warp>(tile, count, [&](size_t i) { out[i] = a[i] * b[i]; });
    ForEachInTile<Warp>(tile, count, [&](size_t i) { out[i] = a[i] * b[i] + c[i]; });
  }

  const float* a;
  const float* b;
  const float* c;
  size_t count;
  float* out;
};

// A factorization machine's second-order term. Scales each feature's factors by its value, and
// gives their sum and the sum of the products of all pairs of them. Each is multiplied by the sum
// of those before it, which takes linear time.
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

// The gradient of the factors, through FactorPairs and, for deepfm, through the embedding bags too.
struct FactorGradient {
  size_t Items() const { return by_id.rows; }
  KVTRAIN_PORTABLE const Csr& Matrix() const { return by_id; }
  KVTRAIN_PORTABLE size_t Width() const { return width; }

  template <typename Warp>
  KVTRAIN_PORTABLE void Run(size_t id) const {
    SumRow<Warp>(*this, id, out + id * width);
  }

  template <typename Warp>
  KVTRAIN_PORTABLE void AddEntries(size_t id, size_t begin, size_t end, float* gradient) const {
    for (size_t entry = begin; entry < end; ++entry) {
      const size_t example = by_id.columns[entry];
      const float value = by_id.values[entry];
      if (bag_gradient != nullptr) {
        const float* of_bag = bag_gradient + bags[entry] * width + example * example_padding;
        Warp::ForEach(width, [&](size_t i) { gradient[i] += value * of_bag[i]; });
      }
      const size_t first = example * width;
      Warp::ForEach(width, [&](size_t i) {
        gradient[i] +=
            value * pair_gradient[first + i] * (sums[first + i] - value * factors[id * width + i]);
      });
    }
  }

  // The transpose of FactorPairs::features: a row for each id, and a column for each example.
  Csr by_id;
  // These three are as FactorPairs had or wrote them.
  const float* factors;
  size_t width;
  const float* sums;
  const float* pair_gradient;
  float* out;

  // If not null, the gradient of each bag's weighted sum of factors. Each example's bags are
  // followed by `example_padding` other values.
  const float* bag_gradient = nullptr;
  size_t example_padding = 0;
  // The bag of each of by_id's entries.
  const uint64_t* bags = nullptr;
  float* chunk_sums = nullptr;
};

// Each example has `count` vectors. Its output is the last of them, and then the dot product of
// every pair.
struct DotInteraction {
  KVTRAIN_PORTABLE static size_t Outputs(size_t count, size_t width) {
    return width + count * (count - 1) / 2;
  }
  KVTRAIN_PORTABLE static size_t IndexOf(size_t later, size_t earlier, size_t width) {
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
      row[IndexOf(own, other, width)] = dot;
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
    const float* row_gradient =
        output_gradient + item / count * DotInteraction::Outputs(count, width);
    float* gradient = out + item * width;
    Warp::ForEach(width, [&](size_t i) { gradient[i] = own + 1 == count ? row_gradient[i] : 0; });
    for (size_t other = 0; other < count; ++other) {
      if (other == own) continue;
      const float dot_gradient =
          row_gradient[other < own ? DotInteraction::IndexOf(own, other, width)
                                   : DotInteraction::IndexOf(other, own, width)];
      Warp::ForEach(width,
                    [&](size_t i) { gradient[i] += dot_gradient * first[other * width + i]; });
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
