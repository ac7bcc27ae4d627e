// Kernels that fill, copy and transpose arrays.
#pragma once

#include "kernels/warp.h"

namespace kvtrain::ops {

struct Fill {
  size_t Items() const { return TilesOf(count); }

  template <typename Warp>
  KVTRAIN_PORTABLE void Run(size_t tile) const {
    ForEachInTile<Warp>(tile, count, [&](size_t i) { out[i] = value; });
  }

  float value;
  size_t count;
  float* out;
};

// Writes 0, 1, 2 and so on.
struct Enumerate {
  size_t Items() const { return TilesOf(count); }

  template <typename Warp>
  KVTRAIN_PORTABLE void Run(size_t tile) const {
    ForEachInTile<Warp>(tile, count, [&](size_t i) { out[i] = i; });
  }

  size_t count;
  uint64_t* out;
};

// Maps bytes to [0, 1].
struct ScalePixels {
  size_t Items() const { return TilesOf(count); }

  template <typename Warp>
  KVTRAIN_PORTABLE void Run(size_t tile) const {
    ForEachInTile<Warp>(tile, count,
                        [&](size_t i) { out[i] = static_cast<float>(pixels[i]) * (1.0F / 255); });
  }

  const uint8_t* pixels;
  size_t count;
  float* out;
};

// Copies `columns` values from each row of one matrix to the same row of another. One call slices
// an array along any axis, and one call for each piece concatenates: the axes before that one make
// the rows.
struct CopyColumns {
  size_t Items() const { return rows * TilesOf(columns); }

  template <typename Warp>
  KVTRAIN_PORTABLE void Run(size_t item) const {
    const size_t row = item / TilesOf(columns);
    ForEachInTile<Warp>(item % TilesOf(columns), columns,
                        [&](size_t i) { out[row * out_width + i] = input[row * input_width + i]; });
  }

  size_t rows;
  size_t columns;
  // The pointers are to the first column that is copied.
  const float* input;
  size_t input_width;
  float* out;
  size_t out_width;
};

// Transposes each of a batch of matrices. `rows` and `columns` are the input's.
struct Transpose {
  size_t Items() const { return matrices * columns; }

  template <typename Warp>
  KVTRAIN_PORTABLE void Run(size_t item) const {
    const float* column = input + item / columns * rows * columns + item % columns;
    Warp::ForEach(rows, [&](size_t row) { out[item * rows + row] = column[row * columns]; });
  }

  const float* input;
  size_t matrices;
  size_t rows;
  size_t columns;
  float* out;
};

}  // namespace kvtrain::ops
