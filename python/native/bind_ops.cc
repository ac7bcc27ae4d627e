// The sparse algebra behind kvtrain.ops. That module gives these calls arrays on one device, and
// outputs of the right shapes; the indices in the arrays are checked here.
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>

#include <optional>
#include <utility>

#include "absl/strings/str_cat.h"
#include "kernels/cpu/host_runner.h"
#include "kernels/open/open_gpu.h"
#include "kernels/ops/sparse_algebra.h"
#include "python/native/bindings.h"
#include "python/native/interpreter.h"

namespace kvtrain::python {
namespace {

template <typename T, size_t kDimensions>
using Contiguous = nb::ndarray<T, nb::ndim<kDimensions>, nb::c_contig>;

using IndexArray = Contiguous<const int64_t, 1>;
using ValueArray = Contiguous<const float, 1>;
using InputMatrix = Contiguous<const float, 2>;
using OutputMatrix = Contiguous<float, 2>;

const uint64_t* AsUnsigned(const IndexArray& indices) {
  return reinterpret_cast<const uint64_t*>(indices.data());
}

KernelRunner& RunnerOf(const IndexArray& array) {
  if (array.device_type() != nb::device::cuda::value) return cpu::HostRunner();
  return *CallForValue([ordinal = array.device_id()] { return OpenGpuRunner(ordinal); });
}

// Runs `work` without the GIL, and waits for the kernels that it queues.
void RunAndWait(KernelRunner& runner, absl::FunctionRef<void()> work) {
  Call([&] {
    work();
    return AwaitKernels(runner);
  });
}

void CheckSortable(size_t count) {
  if (count <= KernelRunner::kMaxGroupedIds) return;
  Raise(absl::InvalidArgumentError(absl::StrCat("at most ", KernelRunner::kMaxGroupedIds,
                                                " indices can be sorted, not ", count)));
}

// Writes a row-sparse result to the arrays that `allocate(count)` returns: its ids, and its rows
// by write_rows(out).
void WriteRowSparse(KernelRunner& runner, const uint64_t* ids, size_t count,
                    const nb::callable& allocate, absl::FunctionRef<void(float*)> write_rows) {
  const auto out = nb::cast<std::pair<Contiguous<int64_t, 1>, OutputMatrix>>(allocate(count));
  RunAndWait(runner, [&] {
    runner.device().Copy(ids, count * sizeof(uint64_t), out.first.data());
    write_rows(out.second.data());
  });
}

// A dense matrix or, with ids, a row-sparse one. It keeps its arrays alive.
class RowsOperand {
 public:
  RowsOperand(InputMatrix values, std::optional<IndexArray> ids, std::optional<size_t> all_rows)
      : values_(std::move(values)),
        ids_(std::move(ids)),
        rows_(Rows::Dense(values_.data(), values_.shape(0), values_.shape(1))) {
    if (!ids_) return;
    rows_ = Rows::Sparse(AsUnsigned(*ids_), rows_.values, rows_.count, rows_.width);
    KernelRunner& runner = RunnerOf(*ids_);
    Call([&] { return CheckRowSparse(runner, rows_, all_rows); });
  }

  const Rows& rows() const { return rows_; }

  // For a dense matrix, whose row i belongs to ids[i].
  void Coalesce(const IndexArray& ids, const nb::callable& allocate) const {
    CheckSortable(ids.size());
    KernelRunner& runner = RunnerOf(ids);
    IdGroups groups;
    RunAndWait(runner, [&] { runner.GroupIds(AsUnsigned(ids), ids.size(), groups); });
    WriteRowSparse(runner, groups.ids.data(), groups.count, allocate,
                   [&](float* out) { CoalesceRows(runner, groups, rows_, out); });
  }

 private:
  InputMatrix values_;
  std::optional<IndexArray> ids_;
  Rows rows_;
};

// A CSR matrix that has passed CheckCsr. It keeps its arrays alive.
class CsrOperand {
 public:
  CsrOperand(IndexArray offsets, IndexArray indices, std::optional<ValueArray> values, size_t rows,
             std::optional<size_t> columns, bool mean, bool canonical)
      : offsets_(std::move(offsets)),
        indices_(std::move(indices)),
        values_(std::move(values)),
        runner_(RunnerOf(offsets_)),
        matrix_{rows,
                indices_.size(),
                AsUnsigned(offsets_),
                AsUnsigned(indices_),
                values_ ? values_->data() : nullptr,
                mean} {
    const CsrFormat format{offsets_.size(), values_ ? values_->size() : indices_.size(), columns,
                           canonical};
    Call([&] { return CheckCsr(runner_, matrix_, format); });
  }

  void Multiply(const RowsOperand& right, const OutputMatrix& out) const {
    RunAndWait(runner_, [&] {
      runner_.Run(ops::SparseProduct{matrix_, right.rows(), out.data()});
    });
  }

  void MultiplyTransposed(const RowsOperand& right, const OutputMatrix& out) const {
    TransposedCsr transposed = Transposed();
    RunAndWait(runner_,
               [&] { transposed.MultiplyToDense(right.rows(), out.shape(0), out.data()); });
  }

  void MultiplyTransposedToRowSparse(const RowsOperand& right, const nb::callable& allocate) const {
    TransposedCsr transposed = Transposed();
    WriteRowSparse(runner_, transposed.ids(), transposed.id_count(), allocate,
                   [&](float* out) { transposed.MultiplyToRowSparse(right.rows(), out); });
  }

 private:
  TransposedCsr Transposed() const {
    CheckSortable(matrix_.entries);
    TransposedCsr transposed(runner_);
    RunAndWait(runner_, [&] { transposed.Assign(matrix_); });
    return transposed;
  }

  IndexArray offsets_;
  IndexArray indices_;
  std::optional<ValueArray> values_;
  KernelRunner& runner_;
  Csr matrix_;
};

}  // namespace

void BindOps(nb::module_& module) {
  nb::class_<RowsOperand>(module, "RowsOperand")
      .def(nb::init<InputMatrix, std::optional<IndexArray>, std::optional<size_t>>(),
           nb::arg("values"), nb::arg("ids") = nb::none(), nb::arg("all_rows") = nb::none())
      .def("coalesce", &RowsOperand::Coalesce);

  nb::class_<CsrOperand>(module, "CsrOperand")
      .def(nb::init<IndexArray, IndexArray, std::optional<ValueArray>, size_t,
                    std::optional<size_t>, bool, bool>(),
           nb::arg("offsets"), nb::arg("indices"), nb::arg("values").none(), nb::arg("rows"),
           nb::arg("columns").none(), nb::arg("mean") = false, nb::arg("canonical") = false)
      .def("multiply", &CsrOperand::Multiply)
      .def("multiply_transposed", &CsrOperand::MultiplyTransposed)
      .def("multiply_transposed_to_row_sparse", &CsrOperand::MultiplyTransposedToRowSparse);
}

}  // namespace kvtrain::python
