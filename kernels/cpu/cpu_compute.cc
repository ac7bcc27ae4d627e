#include "kernels/cpu/cpu_compute.h"

#include <cblas.h>
#include <hwy/contrib/sort/vqsort.h>

#include <utility>

#include "kernels/cpu/onednn/primitives.h"
#include "kernels/cpu/run_kernel.h"

namespace kvtrain::cpu {
namespace {

CBLAS_TRANSPOSE TransposeOf(const Matrix& matrix) {
  return matrix.transposed ? CblasTrans : CblasNoTrans;
}

class DirectRoutine final : public Routine {
 public:
  explicit DirectRoutine(std::function<void()> work) : work_(std::move(work)) {}
  void Run(size_t /*variant*/) override { work_(); }

 private:
  const std::function<void()> work_;
};

class CpuCompute final : public Compute {
 public:
  explicit CpuCompute(int threads) : threads_(threads) { openblas_set_num_threads(threads); }

  Device& device() override { return HostDevice(); }

  void Run(const ops::Kernel& kernel) override { RunKernel(kernel); }

  void Multiply(const Matrix& a, const Matrix& b, float* out) override {
    const auto size = [](size_t value) { return static_cast<blasint>(value); };
    UseThreads(threads_);
    cblas_sgemm(CblasRowMajor, TransposeOf(a), TransposeOf(b), size(a.UsedRows()),
                size(b.UsedColumns()), size(a.UsedColumns()), 1, a.values, size(a.columns),
                b.values, size(b.columns), 0, out, size(b.UsedColumns()));
  }

  void GroupIds(const uint64_t* ids, size_t count, IdGroups& groups) override {
    // Each id is the high half of a key and its position the low, which makes the sort stable.
    groups.Reserve(device(), count, count * sizeof(hwy::uint128_t));
    auto* keys = reinterpret_cast<hwy::uint128_t*>(groups.scratch.data());
    for (size_t i = 0; i < count; ++i) keys[i] = {.lo = i, .hi = ids[i]};
    thread_local const hwy::Sorter sort;
    sort(keys, count, hwy::SortAscending());
    groups.count = 0;
    for (size_t i = 0; i < count; ++i) {
      groups.positions.data()[i] = keys[i].lo;
      if (i > 0 && keys[i].hi == keys[i - 1].hi) continue;
      groups.ids.data()[groups.count] = keys[i].hi;
      groups.offsets.data()[groups.count++] = i;
    }
    groups.offsets.data()[groups.count] = count;
  }

  std::unique_ptr<Primitive> Prepare(const PrimitiveSpec& spec, const Shape& input,
                                     size_t batch) override {
    return PrepareWithOneDnn(spec, input, batch, threads_);
  }

  std::unique_ptr<Routine> Record(std::function<void()> work) override {
    return std::make_unique<DirectRoutine>(std::move(work));
  }

 private:
  const int threads_;
};

}  // namespace

std::unique_ptr<Compute> MakeCompute(int threads) { return std::make_unique<CpuCompute>(threads); }

}  // namespace kvtrain::cpu
