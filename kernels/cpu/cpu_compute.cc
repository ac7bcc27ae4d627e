#include "kernels/cpu/cpu_compute.h"

#include <cblas.h>

#include <algorithm>

#include "kernels/layer_math.h"

namespace kvtrain::cpu {
namespace {

CBLAS_TRANSPOSE TransposeOf(const Matrix& matrix) {
  return matrix.transposed ? CblasTrans : CblasNoTrans;
}

class CpuCompute final : public Compute {
 public:
  Device& device() override { return HostDevice(); }

  void Multiply(const Matrix& a, const Matrix& b, float* out) override {
    const auto size = [](size_t value) { return static_cast<blasint>(value); };
    cblas_sgemm(CblasRowMajor, TransposeOf(a), TransposeOf(b), size(a.UsedRows()),
                size(b.UsedColumns()), size(a.UsedColumns()), 1, a.values, size(a.columns),
                b.values, size(b.columns), 0, out, size(b.UsedColumns()));
  }

  void BiasForward(Activation activation, const float* bias, size_t rows, size_t columns,
                   float* values) override {
    for (float* row = values; row != values + rows * columns; row += columns) {
      for (size_t i = 0; i < columns; ++i) row[i] = plain::Activate(activation, row[i] + bias[i]);
    }
  }

  void BiasBackward(Activation activation, const Matrix& outputs, float* gradient,
                    float* bias_gradient) override {
    const size_t columns = outputs.columns;
    std::fill_n(bias_gradient, columns, 0.0F);
    for (size_t row = 0; row < outputs.rows; ++row, gradient += columns) {
      const float* output = outputs.values + row * columns;
      for (size_t i = 0; i < columns; ++i) {
        gradient[i] = plain::ActivationGradient(activation, output[i], gradient[i]);
        bias_gradient[i] += gradient[i];
      }
    }
  }

  void CrossEntropy(const Matrix& logits, const int32_t* labels, float* losses,
                    float* gradient) override {
    const float scale = 1 / static_cast<float>(logits.rows);
    for (size_t row = 0; row < logits.rows; ++row) {
      const size_t first = row * logits.columns;
      losses[row] = plain::CrossEntropy(logits.values + first, logits.columns, labels[row], scale,
                                        gradient + first);
    }
  }
};

}  // namespace

std::unique_ptr<Compute> MakeCompute(int threads) {
  openblas_set_num_threads(threads);
  return std::make_unique<CpuCompute>();
}

}  // namespace kvtrain::cpu
