// Sparse operations that take several kernels. All pointers are to a KernelRunner's memory.
//
//   csr x dense, csr x row-sparse, embedding bags       ops::SparseProduct
//   csr^T x dense, csr^T x row-sparse, bags' gradients  TransposedCsr
//   the sums of the rows of repeated ids                CoalesceRows
#pragma once

#include <optional>

#include "absl/status/status.h"
#include "kernels/ops/kernel_runner.h"

namespace kvtrain {

// Runs a kernel that sums sparse rows, of which some may be very long, as a frequent id's is in a
// transpose. The order of a sum depends only on its own row. It keeps its memory for reuse.
class RowSums {
 public:
  explicit RowSums(KernelRunner& runner) : runner_(runner) {}

  template <typename Kernel>
  void Run(Kernel kernel) {
    const size_t chunks = ops::SumChunks<Kernel>{kernel}.Items();
    chunk_sums_.Reserve(runner_.device(), chunks * kernel.Width());
    kernel.chunk_sums = chunk_sums_.data();
    runner_.Run(ops::SumChunks<Kernel>{kernel});
    runner_.Run(kernel);
  }

 private:
  KernelRunner& runner_;
  DeviceArray<float> chunk_sums_;
};

// The transpose of a matrix, with a row for each of its columns that has entries. Sorting makes
// the order of every sum fixed, which atomic additions would not. It keeps its memory for reuse.
class TransposedCsr {
 public:
  explicit TransposedCsr(KernelRunner& runner) : runner_(runner), sums_(runner) {}

  // Takes at most KernelRunner::kMaxGroupedIds entries.
  void Assign(const Csr& matrix);

  // The columns of the matrix that have entries, sorted.
  const uint64_t* ids() const { return groups_.ids.data(); }
  size_t id_count() const { return groups_.count; }

  // Writes the rows of the product that ids() names.
  void MultiplyToRowSparse(const Rows& right, float* out);
  // Writes all `rows` rows of the product, which must be more than the largest id.
  void MultiplyToDense(const Rows& right, size_t rows, float* out);

 private:
  KernelRunner& runner_;
  RowSums sums_;
  IdGroups groups_;
  DeviceArray<uint64_t> columns_;
  DeviceArray<float> values_;
  Csr transposed_;
};

// `groups` come from a list of ids, and `rows` is dense with a row for each of those. Writes the
// sum of the rows of each of `groups.ids`.
void CoalesceRows(KernelRunner& runner, const IdGroups& groups, const Rows& rows, float* out);

// What CheckCsr needs to know besides the matrix.
struct CsrFormat {
  // The real lengths of the arrays.
  size_t offsets;
  size_t values;
  // Without a number of columns, any 64-bit index is in range.
  std::optional<size_t> columns;
  // Whether each row's indices must be sorted and unique, which the products do not need.
  bool canonical = false;
};

// Checks lengths, then offsets, then indices, so that each check may rely on those before it.
absl::Status CheckCsr(KernelRunner& runner, const Csr& matrix, const CsrFormat& format);

// Checks that the ids are sorted and unique, and below the whole matrix's number of rows.
absl::Status CheckRowSparse(KernelRunner& runner, const Rows& rows, std::optional<size_t> all_rows);

// Waits for the runner's work, and returns its device's failure if there was one.
absl::Status AwaitKernels(KernelRunner& runner);

}  // namespace kvtrain
