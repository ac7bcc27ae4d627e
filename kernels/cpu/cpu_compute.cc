#include "kernels/cpu/cpu_compute.h"

#include <cblas.h>

#include <utility>

#include "kernels/cpu/host_runner.h"
#include "kernels/cpu/onednn/primitives.h"

namespace kvtrain::cpu {
namespace {

CBLAS_TRANSPOSE TransposeOf(const Matrix& matrix) {
  return matrix.transposed ? CblasTrans : CblasNoTrans;
}

class EagerGraph final : public Graph {
 public:
  explicit EagerGraph(std::function<void()> work) : work_(std::move(work)) {}
  void Run(size_t /*variant*/) override { work_(); }

 private:
  const std::function<void()> work_;
};

class CpuCompute final : public Compute {
 public:
  explicit CpuCompute(int threads) : threads_(threads) { openblas_set_num_threads(threads); }

  Device& device() override { return HostDevice(); }

  void Run(const ops::Kernel& kernel) override { HostRunner().Run(kernel); }

  void Multiply(const Matrix& a, const Matrix& b, float* out) override {
    const auto size = [](size_t value) { return static_cast<blasint>(value); };
    UseThreads(threads_);
    cblas_sgemm(CblasRowMajor, TransposeOf(a), TransposeOf(b), size(a.UsedRows()),
                size(b.UsedColumns()), size(a.UsedColumns()), 1, a.values, size(a.columns),
                b.values, size(b.columns), 0, out, size(b.UsedColumns()));
  }

  void GroupIds(const uint64_t* ids, size_t count, IdGroups& groups) override {
    HostRunner().GroupIds(ids, count, groups);
  }

  std::unique_ptr<Primitive> Prepare(const PrimitiveSpec& spec, const Shape& input,
                                     size_t batch) override {
    return PrepareWithOneDnn(spec, input, batch, threads_);
  }

  std::unique_ptr<Graph> Capture(std::function<void()> work) override {
    return std::make_unique<EagerGraph>(std::move(work));
  }

 private:
  const int threads_;
};

}  // namespace

std::unique_ptr<Compute> MakeCompute(int threads) { return std::make_unique<CpuCompute>(threads); }

}  // namespace kvtrain::cpu
