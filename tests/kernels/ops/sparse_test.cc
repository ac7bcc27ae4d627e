#include <map>
#include <numeric>

#include "kernels/ops/sparse_algebra.h"
#include "tests/kernels/devices.h"

namespace kvtrain {
namespace {

// A matrix with its zeros written out.
struct FullMatrix {
  double At(size_t row, size_t column) const { return values[row * columns + column]; }

  FullMatrix Times(const FullMatrix& right) const {
    FullMatrix product{rows, right.columns, Doubles(rows * right.columns)};
    for (size_t i = 0; i < product.values.size(); ++i) {
      for (size_t k = 0; k < columns; ++k) {
        product.values[i] += At(i / right.columns, k) * right.At(k, i % right.columns);
      }
    }
    return product;
  }

  FullMatrix Transposed() const {
    FullMatrix flipped{columns, rows, values};
    for (size_t i = 0; i < values.size(); ++i) flipped.values[i] = At(i % rows, i / rows);
    return flipped;
  }

  Ids UsedRows() const {
    Ids used;
    for (size_t i = 0; i < values.size(); ++i) {
      if (values[i] != 0 && (used.empty() || used.back() != i / columns))
        used.push_back(i / columns);
    }
    return used;
  }

  Doubles RowsAt(const Ids& ids) const {
    Doubles picked;
    for (size_t i = 0; i < ids.size() * columns; ++i)
      picked.push_back(At(ids[i / columns], i % columns));
    return picked;
  }

  size_t rows;
  size_t columns;
  Doubles values;
};

// Each `run` of values is kept, with a chance of `density`, or zeroed as a whole.
FullMatrix RandomMatrix(size_t rows, size_t columns, double density, size_t run, uint64_t seed) {
  Random random(seed);
  FullMatrix matrix{rows, columns, Doubles(rows * columns)};
  for (size_t first = 0; first < matrix.values.size(); first += run) {
    if (random.Unit() >= density) continue;
    for (size_t i = first; i < first + run; ++i) matrix.values[i] = random.Normal(1);
  }
  return matrix;
}

class Sparse : public OnEveryDevice {
 protected:
  Csr AsCsr(const FullMatrix& matrix) {
    Ids offsets = {0};
    Ids columns;
    Floats values;
    for (size_t row = 0; row < matrix.rows; ++row) {
      for (size_t column = 0; column < matrix.columns; ++column) {
        if (matrix.At(row, column) == 0) continue;
        columns.push_back(column);
        values.push_back(static_cast<float>(matrix.At(row, column)));
      }
      offsets.push_back(columns.size());
    }
    return {matrix.rows, values.size(), Put(offsets), Put(columns), Put(values)};
  }

  Rows AsRows(const FullMatrix& matrix, bool sparse) {
    const Ids ids = matrix.UsedRows();
    const Doubles kept = sparse ? matrix.RowsAt(ids) : matrix.values;
    const float* values = Put(Floats(kept.begin(), kept.end()));
    return sparse ? Rows::Sparse(Put(ids), values, ids.size(), matrix.columns)
                  : Rows::Dense(values, matrix.rows, matrix.columns);
  }

  void CheckProducts(const FullMatrix& left, size_t width, double right_density, bool sparse) {
    constexpr double kTolerance = 2e-5;
    const Csr csr = AsCsr(left);
    const FullMatrix right = RandomMatrix(left.columns, width, right_density, width, 2);
    float* out = Poisoned(left.rows * width);
    compute_->Run(ops::SparseProduct{csr, AsRows(right, sparse), out});
    EXPECT_TRUE(Holds(out, left.Times(right).values, kTolerance));

    const FullMatrix other = RandomMatrix(left.rows, width, right_density, width, 3);
    const FullMatrix product = left.Transposed().Times(other);
    TransposedCsr transposed(*compute_);
    transposed.Assign(csr);
    out = Poisoned(product.values.size());
    transposed.MultiplyToDense(AsRows(other, sparse), left.columns, out);
    EXPECT_TRUE(Holds(out, product.values, kTolerance));

    const Ids ids = left.Transposed().UsedRows();
    ASSERT_EQ(Get(transposed.ids(), transposed.id_count()), ids);
    out = Poisoned(ids.size() * width);
    transposed.MultiplyToRowSparse(AsRows(other, sparse), out);
    EXPECT_TRUE(Holds(out, product.RowsAt(ids), kTolerance));
  }

  absl::Status CheckTwoByThree(const Ids& offsets, const Ids& columns, size_t values) {
    return CheckCsr(*compute_, {2, columns.size(), Put(offsets), Put(columns)},
                    {offsets.size(), values, 3, /*canonical=*/true});
  }

  absl::Status CheckOfFiveRows(const Ids& ids) {
    return CheckRowSparse(*compute_, Rows::Sparse(Put(ids), nullptr, ids.size(), 2), 5);
  }
};
KVTRAIN_ON_EVERY_DEVICE(Sparse);

TEST_P(Sparse, AllProductsMatchDoublesAtEveryDensity) {
  for (const double density : {0.0, 0.01, 0.1, 1.0}) {
    const FullMatrix left = RandomMatrix(37, 53, density, 1, 1);
    for (const size_t width : {1, 16, 35}) {
      SCOPED_TRACE(testing::Message() << "density " << density << ", width " << width);
      CheckProducts(left, width, 1, /*sparse=*/false);
      for (const double rows : {0.0, 0.01, 0.1, 1.0}) CheckProducts(left, width, rows, true);
    }
  }
}

TEST_P(Sparse, EmbeddingBagsSumOrAverageWithOrWithoutWeights) {
  const Ids offsets = {0, 3, 3, 4, 9};
  const Ids ids = {5, 2, 5, 0, 6, 5, 2, 2, 1};
  const Floats weights = RandomFloats(ids.size(), 1);
  const FullMatrix table = RandomMatrix(7, 33, 1, 1, 2);
  const FullMatrix gradient = RandomMatrix(4, 33, 1, 1, 3);
  for (const int variant : {0, 1, 2, 3}) {
    const bool mean = variant % 2 == 1;
    const bool weighted = variant >= 2;
    FullMatrix counts{4, 7, Doubles(28)};
    for (size_t bag = 0; bag < 4; ++bag) {
      const auto size = static_cast<double>(offsets[bag + 1] - offsets[bag]);
      for (size_t i = offsets[bag]; i < offsets[bag + 1]; ++i) {
        counts.values[bag * 7 + ids[i]] += (weighted ? weights[i] : 1) / (mean ? size : 1);
      }
    }
    const Csr bags{4, ids.size(), Put(offsets), Put(ids), weighted ? Put(weights) : nullptr, mean};
    float* out = Poisoned(4 * 33);
    compute_->Run(ops::SparseProduct{bags, AsRows(table, false), out});
    EXPECT_TRUE(Holds(out, counts.Times(table).values, 2e-6));

    TransposedCsr backward(*compute_);
    backward.Assign(bags);
    out = Poisoned(5 * 33);
    backward.MultiplyToRowSparse(AsRows(gradient, false), out);
    EXPECT_TRUE(Holds(out, counts.Transposed().Times(gradient).RowsAt({0, 1, 2, 5, 6}), 2e-6));
  }
}

TEST_P(Sparse, RepeatedIdsAreCoalescedOnAllSixtyFourBits) {
  const Ids choices = {~uint64_t{0}, 0, (1 << 24) + 1, (1ULL << 32) + 2, 2, (1ULL << 53) + 1};
  IdGroups groups;
  for (const size_t count : {0, 1, 10'001, 5}) {
    Random random(count);
    Ids ids(count);
    Floats rows;
    std::map<uint64_t, std::array<double, 3>> sums;
    for (uint64_t& id : ids) {
      id = choices[random.Below(choices.size())];
      for (double& sum : sums[id]) sum += rows.emplace_back(random.Below(100));
    }
    Ids distinct;
    Doubles expected;
    for (const auto& [id, sum] : sums) {
      distinct.push_back(id);
      expected.insert(expected.end(), sum.begin(), sum.end());
    }
    float* out = Poisoned(expected.size());
    compute_->GroupIds(Put(ids), count, groups);
    CoalesceRows(*compute_, groups, Rows::Dense(Put(rows), count, 3), out);
    EXPECT_EQ(Get(groups.ids.data(), groups.count), distinct);
    EXPECT_TRUE(Holds(out, expected, 0));
  }
}

TEST_P(Sparse, ALongRowIsSummedInChunksWhereverItStarts) {
  constexpr size_t kChunk = ops::kChunkEntries;
  Ids offsets = {0};
  for (const size_t length :
       Ids{kChunk, 0, 3, 2 * kChunk, kChunk - 1, 0, 16 * kChunk + 7, kChunk}) {
    offsets.push_back(offsets.back() + length);
  }
  const size_t rows = offsets.size() - 1;
  Ids columns(offsets.back());
  std::iota(columns.begin(), columns.end(), 0);
  const Csr matrix{rows, columns.size(), Put(offsets), Put(columns)};
  RowSums sums(*compute_);
  for (const size_t width : {1, 16, 35}) {
    const Floats terms = RandomFloats(columns.size() * width, 1);
    const auto add = [&](float sum, size_t first, size_t end, size_t column) {
      for (size_t entry = first; entry < end; ++entry) sum += terms[entry * width + column];
      return sum;
    };
    Doubles expected;
    for (size_t i = 0; i < rows * width; ++i) {
      size_t first = offsets[i / width];
      const size_t end = offsets[i / width + 1];
      float sum = 0;
      for (; first + kChunk <= end; first += kChunk)
        sum += add(0, first, first + kChunk, i % width);
      expected.push_back(add(sum, first, end, i % width));
    }
    float* out = Poisoned(expected.size());
    sums.Run(ops::SparseProduct{matrix, Rows::Dense(Put(terms), columns.size(), width), out});
    EXPECT_TRUE(Holds(out, expected, 0));
  }
}

TEST_P(Sparse, AFrequentIdsFactorsGetEveryExamplesGradient) {
  constexpr size_t kExamples = 5 * ops::kChunkEntries + 9;
  constexpr size_t kWidth = 16;
  // Id 0 is in the first example, and id 1 in all.
  Ids examples(1 + kExamples);
  std::iota(examples.begin() + 1, examples.end(), 0);
  const Floats values = RandomFloats(examples.size(), 1);
  const Floats factors = RandomFloats(2 * kWidth, 2);
  const Floats sums = RandomFloats(kExamples * kWidth, 3);
  const Floats slopes = RandomFloats(kExamples * kWidth, 4, 0.1);
  Doubles expected(2 * kWidth);
  for (size_t entry = 0; entry < examples.size(); ++entry) {
    for (size_t i = 0; i < kWidth; ++i) {
      const size_t own = (entry == 0 ? 0 : kWidth) + i;
      const size_t at = examples[entry] * kWidth + i;
      const double value = values[entry];
      expected[own] += value * slopes[at] * (sums[at] - value * factors[own]);
    }
  }
  const Csr by_id{2, examples.size(), Put(Ids{0, 1, examples.size()}), Put(examples), Put(values)};
  float* out = Poisoned(expected.size());
  RowSums(*compute_).Run(
      ops::FactorGradient{by_id, Put(factors), kWidth, Put(sums), Put(slopes), out});
  EXPECT_TRUE(Holds(out, expected, 2e-5));
}

// Each matrix also has every later mistake that it can.
TEST_P(Sparse, CsrIsCheckedForLengthsThenOffsetsThenColumns) {
  EXPECT_ERROR(CheckTwoByThree({1, 0}, {9, 9}, 3), "2 offsets for 2 rows");
  EXPECT_ERROR(CheckTwoByThree({1, 0, 5}, {9, 9}, 3), "2 indices for 3 values");
  EXPECT_ERROR(CheckTwoByThree({1, 0, 5}, {9, 9}, 2), "start at 1");
  EXPECT_ERROR(CheckTwoByThree({0, 7, 1}, {9, 9}, 2), "offset 7 is out of range for 2 indices");
  EXPECT_ERROR(CheckTwoByThree({0, 2, 1}, {9, 9}, 2), "decrease in row 1");
  EXPECT_ERROR(CheckTwoByThree({0, 1, 1}, {9, 9}, 2), "end at 1, but there are 2");
  EXPECT_ERROR(CheckTwoByThree({0, 2, 2}, {9, 9}, 2), "index 9 in row 0 is out of range");
  EXPECT_ERROR(CheckTwoByThree({0, 0, 2}, {1, 3}, 2), "index 3 in row 1 is out of range");
  EXPECT_ERROR(CheckTwoByThree({0, 2, 2}, {1, 1}, 2), "indices of row 0 are not sorted");
  EXPECT_OK(CheckCsr(*compute_, {1, 3, Put(Ids{0, 3}), Put(Ids{9, 9, 1})}, {2, 3}));
  EXPECT_OK(CheckTwoByThree({0, 1, 2}, {2, 0}, 2));
  EXPECT_OK(CheckTwoByThree({0, 0, 0}, {}, 0));
  EXPECT_OK(CheckCsr(*compute_, {0, 0, Put(Ids{0})}, {1, 0, 3}));
}

TEST_P(Sparse, RowSparseIsCheckedForRangeThenOrder) {
  EXPECT_ERROR(CheckOfFiveRows({5, 5}), "id 5 is out of range for 5 rows");
  EXPECT_ERROR(CheckOfFiveRows({0, 4, 4, 1}), "not sorted and unique at position 2");
  EXPECT_OK(CheckOfFiveRows({0, 4}));
  EXPECT_OK(CheckOfFiveRows({}));
}

}  // namespace
}  // namespace kvtrain
