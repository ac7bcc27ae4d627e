// Sparse matrices and their kernels. kernels/ops/sparse_algebra.h puts these together.
#pragma once

#include "kernels/warp.h"

namespace kvtrain {

// How many of `count` sorted numbers are at most `value`.
KVTRAIN_PORTABLE size_t CountUpTo(const uint64_t* numbers, size_t count, uint64_t value) {
  if (count == 0) return 0;
  size_t start = 0;
  // Each halving is a select and not a branch, which would be mispredicted half of the time.
  for (; count > 1; count -= count / 2) {
    start += numbers[start + count / 2] <= value ? count / 2 : 0;
  }
  return start + (numbers[start] <= value ? 1 : 0);
}

// Compressed sparse rows: row r has the entries from offsets[r] up to offsets[r + 1].
//
// It is also a batch of embedding bags, whose ids are the columns and whose weights are the values.
// Products allow those to come in any order, and more than once.
struct Csr {
  KVTRAIN_PORTABLE size_t RowOf(size_t entry) const { return CountUpTo(offsets, rows, entry) - 1; }

  KVTRAIN_PORTABLE float ValueOf(size_t row, size_t entry) const {
    const float value = values == nullptr ? 1 : values[entry];
    return mean ? value / static_cast<float>(offsets[row + 1] - offsets[row]) : value;
  }

  size_t rows = 0;
  size_t entries = 0;
  const uint64_t* offsets = nullptr;
  const uint64_t* columns = nullptr;
  // Null means all ones.
  const float* values = nullptr;
  // Divides each row by its number of entries.
  bool mean = false;
};

// A dense matrix, or a row-sparse one, which stores only the rows that `ids` names.
struct Rows {
  static Rows Dense(const float* values, size_t count, size_t width) {
    return {values, count, width, false, nullptr};
  }
  // `ids` must be sorted and unique.
  static Rows Sparse(const uint64_t* ids, const float* values, size_t count, size_t width) {
    return {values, count, width, true, ids};
  }

  // Returns null for a row that is not stored.
  KVTRAIN_PORTABLE const float* Find(uint64_t id) const {
    if (!is_sparse) return id < count ? values + id * width : nullptr;
    const size_t after = CountUpTo(ids, count, id);
    return after > 0 && ids[after - 1] == id ? values + (after - 1) * width : nullptr;
  }

  const float* values;
  size_t count;
  size_t width;
  bool is_sparse;
  const uint64_t* ids;
};

namespace ops {

// Some kernels sum a term for each entry of a sparse row. They have Matrix(), Width(), AddEntries()
// and `chunk_sums`. A frequent id makes a long row, so SumChunks can first sum each whole chunk of
// this many of a row's entries, with a warp for each.
constexpr size_t kChunkEntries = 64;

// Adds the sums of the row's chunks, if there are any, and then its other entries, all in order.
template <typename Warp, typename Kernel>
KVTRAIN_PORTABLE void SumRow(const Kernel& kernel, size_t row, float* sum) {
  const size_t width = kernel.Width();
  const size_t end = kernel.Matrix().offsets[row + 1];
  size_t entry = kernel.Matrix().offsets[row];
  Warp::ForEach(width, [&](size_t i) { sum[i] = 0; });
  for (; end - entry >= kChunkEntries && kernel.chunk_sums != nullptr; entry += kChunkEntries) {
    const float* chunk = kernel.chunk_sums + DivideRoundingUp(entry, kChunkEntries) * width;
    Warp::ForEach(width, [&](size_t i) { sum[i] += chunk[i]; });
  }
  kernel.template AddEntries<Warp>(row, entry, end, sum);
}

// Fills a kernel's `chunk_sums`, which has a row for each item. Chunks are counted from the start
// of their row, and each contains one entry whose position is a multiple of kChunkEntries.
template <typename Kernel>
struct SumChunks {
  size_t Items() const { return DivideRoundingUp(kernel.Matrix().entries, kChunkEntries); }

  template <typename Warp>
  KVTRAIN_PORTABLE void Run(size_t item) const {
    const Csr& matrix = kernel.Matrix();
    const size_t entry = item * kChunkEntries;
    const size_t row = matrix.RowOf(entry);
    const size_t first = entry - (entry - matrix.offsets[row]) % kChunkEntries;
    if (matrix.offsets[row + 1] - first < kChunkEntries) return;
    float* sum = kernel.chunk_sums + item * kernel.Width();
    Warp::ForEach(kernel.Width(), [&](size_t i) { sum[i] = 0; });
    kernel.template AddEntries<Warp>(row, first, first + kChunkEntries, sum);
  }

  Kernel kernel;
};

// The matrix product out = left right.
struct SparseProduct {
  size_t Items() const { return left.rows; }
  KVTRAIN_PORTABLE const Csr& Matrix() const { return left; }
  KVTRAIN_PORTABLE size_t Width() const { return right.width; }

  template <typename Warp>
  KVTRAIN_PORTABLE void Run(size_t row) const {
    SumRow<Warp>(*this, row, out + (out_rows == nullptr ? row : out_rows[row]) * right.width);
  }

  template <typename Warp>
  KVTRAIN_PORTABLE void AddEntries(size_t row, size_t first, size_t end, float* sum) const {
    for (size_t entry = first; entry < end; ++entry) {
      const float* term = right.Find(left.columns[entry]);
      if (term == nullptr) continue;
      const float weight = left.ValueOf(row, entry);
      Warp::ForEach(right.width, [&](size_t i) { sum[i] += weight * term[i]; });
    }
  }

  Csr left;
  Rows right;
  float* out;
  // If not null, the row of `out` that takes each row of the product.
  const uint64_t* out_rows = nullptr;
  float* chunk_sums = nullptr;
};

// Lists the rows and the values of a matrix's entries, in the order of `positions`.
struct GatherEntries {
  size_t Items() const { return TilesOf(matrix.entries); }

  template <typename Warp>
  KVTRAIN_PORTABLE void Run(size_t tile) const {
    ForEachInTile<Warp>(tile, matrix.entries, [&](size_t i) {
      const size_t row = matrix.RowOf(positions[i]);
      rows[i] = row;
      values[i] = matrix.ValueOf(row, positions[i]);
    });
  }

  Csr matrix;
  const uint64_t* positions;
  uint64_t* rows;
  float* values;
};

// Checks a sparse format's indices. Lowers `*first` to the position of the first of `count` numbers
// that breaks the rule.
struct FindViolation {
  enum class Rule : uint8_t { kBelowBound, kNonDecreasing, kIncreasing };

  size_t Items() const { return TilesOf(count); }

  template <typename Warp>
  KVTRAIN_PORTABLE void Run(size_t tile) const {
    Warp::EachLane([&](unsigned lane) {
      const size_t end = (tile + 1) * kTileValues;
      for (size_t i = tile * kTileValues + lane; i < end && i < count; i += kWarpLanes) {
        if (Violates(i)) Warp::AtomicMin(first, i);
      }
    });
  }

  KVTRAIN_PORTABLE bool Violates(size_t i) const {
    if (rule == Rule::kBelowBound) return numbers[i] >= bound;
    if (i == 0 || numbers[i] > numbers[i - 1]) return false;
    if (rule == Rule::kNonDecreasing) return numbers[i] < numbers[i - 1];
    return within.rows == 0 || within.offsets[within.RowOf(i)] != i;
  }

  Rule rule;
  const uint64_t* numbers;
  size_t count;
  uint64_t bound = 0;
  // For kIncreasing: if this matrix has rows, the numbers need only increase within each row.
  Csr within = {};
  uint64_t* first = nullptr;
};

}  // namespace ops
}  // namespace kvtrain
