// Sparse operations that take several kernels. All pointers are to a Compute's memory.
//
//   csr x dense, csr x row-sparse, embedding bags     ops::SparseProduct
//   csr' x dense, csr' x row-sparse, bags' gradients  TransposedCsr
//   the rows of repeated ids, summed                  MergeRows
#pragma once

#include "absl/status/status.h"
#include "kernels/ops/compute.h"

namespace kvtrain {

// The transpose of a matrix, with a row for each of its columns that has entries. Sorting makes
// the order of every sum fixed, which atomic additions would not. It keeps its memory for reuse.
class TransposedCsr {
 public:
  explicit TransposedCsr(Compute& compute) : compute_(compute) {}

  void Assign(const Csr& matrix);

  // Those columns, rising.
  const uint64_t* ids() const { return groups_.ids.data(); }
  size_t id_count() const { return groups_.count; }

  // Writes the rows of the product that ids() names.
  void MultiplyToRowSparse(const Rows& right, float* out);
  // Writes all `rows` rows of the product, which must be more than the largest id.
  void MultiplyToDense(const Rows& right, size_t rows, float* out);

 private:
  Compute& compute_;
  IdGroups groups_;
  DeviceArray<uint64_t> columns_;
  DeviceArray<float> values_;
  Csr transposed_;
};

// Given a dense row for each id, writes the sum for each of `groups.ids`.
void MergeRows(Compute& compute, const uint64_t* ids, const Rows& rows, IdGroups& groups,
               float* out);

// What a matrix from outside is said to be, and how long its arrays really are.
struct CsrLengths {
  size_t columns;
  size_t offsets;
  size_t values;
};

// Checks lengths, then offsets, then columns, so that each check may rely on those before it.
absl::Status CheckCsr(Compute& compute, const Csr& matrix, const CsrLengths& lengths);

// `rows` is said to have `values` values, and to be part of a matrix of `all_rows` rows.
absl::Status CheckRowSparse(Compute& compute, const Rows& rows, size_t values, size_t all_rows);

}  // namespace kvtrain
