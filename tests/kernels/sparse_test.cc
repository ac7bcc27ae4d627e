#include "kernels/cpu/sparse.h"

#include "tests/support/checks.h"

namespace kvtrain {
namespace {

absl::Status CheckTwoByThree(const std::vector<size_t>& offsets,
                             const std::vector<uint32_t>& indices, size_t values) {
  return cpu::CheckCsr({2, 3, offsets, indices, Floats(values)});
}

// Each matrix also has every later mistake that it can.
TEST(Csr, IsCheckedForLengthsThenOffsetsThenColumns) {
  EXPECT_ERROR(CheckTwoByThree({1, 0}, {9, 9}, 3), "2 offsets for 2 rows");
  EXPECT_ERROR(CheckTwoByThree({1, 0, 5}, {9, 9}, 3), "2 indices for 3 values");
  EXPECT_ERROR(CheckTwoByThree({1, 0, 5}, {9, 9}, 2), "start at 1");
  EXPECT_ERROR(CheckTwoByThree({0, 7, 5}, {9, 9}, 2), "fall in row 1");
  EXPECT_ERROR(CheckTwoByThree({0, 2, 5}, {9, 9}, 2), "end at 5, not 2");
  EXPECT_ERROR(CheckTwoByThree({0, 2, 2}, {9, 9}, 2), "column 9 in row 0 is not below 3");
  EXPECT_ERROR(CheckTwoByThree({0, 2, 2}, {1, 1}, 2), "do not rise in row 0");
  EXPECT_OK(CheckTwoByThree({0, 1, 2}, {2, 0}, 2));
  EXPECT_OK(CheckTwoByThree({0, 0, 0}, {}, 0));
}

TEST(Csr, MultipliesAsItIsAndTransposed) {
  // 1 0 2
  // 0 0 0
  // 0 0 3
  const std::vector<size_t> offsets = {0, 2, 2, 3};
  const std::vector<uint32_t> indices = {0, 2, 2};
  const Floats values = {1, 2, 3};
  const cpu::Csr sparse{3, 3, offsets, indices, values};
  const Floats dense = {1, 2, 3, 4, 5, 6};
  Floats out(6, NAN);
  cpu::SparseMultiply(sparse, dense.data(), 2, out.data());
  EXPECT_THAT(out, ElementsAre(11, 14, 0, 0, 15, 18));
  cpu::SparseTransposeMultiply(sparse, dense.data(), 2, out.data());
  EXPECT_THAT(out, ElementsAre(1, 2, 0, 0, 17, 22));
  out.resize(3);
  cpu::SparseMultiply(sparse, dense.data(), 1, out.data());
  EXPECT_THAT(out, ElementsAre(7, 0, 9));
}

}  // namespace
}  // namespace kvtrain
