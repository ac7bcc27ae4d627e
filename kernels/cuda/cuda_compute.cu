#include <cublas_v2.h>

#include <memory>

#include "kernels/compute.h"
#include "kernels/cuda/cuda_device.cuh"
#include "kernels/layer_math.h"

namespace kvtrain::cuda {
namespace {

struct BiasForwardBody {
  __device__ void operator()(size_t i) const {
    values[i] = plain::Activate(activation, values[i] + bias[i % columns]);
  }

  Activation activation;
  const float* bias;
  size_t columns;
  float* values;
};

// A thread sums a whole column, in the CPU's order.
struct BiasBackwardBody {
  __device__ void operator()(size_t column) const {
    float sum = 0;
    for (size_t i = column; i < outputs.rows * outputs.columns; i += outputs.columns) {
      gradient[i] = plain::ActivationGradient(activation, outputs.values[i], gradient[i]);
      sum += gradient[i];
    }
    bias_gradient[column] = sum;
  }

  Activation activation;
  Matrix outputs;
  float* gradient;
  float* bias_gradient;
};

struct CrossEntropyBody {
  __device__ void operator()(size_t row) const {
    const size_t first = row * logits.columns;
    losses[row] = plain::CrossEntropy(logits.values + first, logits.columns, labels[row],
                                      1 / static_cast<float>(logits.rows), gradient + first);
  }

  Matrix logits;
  const int32_t* labels;
  float* losses;
  float* gradient;
};

cublasOperation_t OperationOf(const Matrix& matrix) {
  return matrix.transposed ? CUBLAS_OP_T : CUBLAS_OP_N;
}

class CudaCompute final : public Compute {
 public:
  explicit CudaCompute(int ordinal) : device_(ordinal) {
    device_.Run([&](cudaStream_t stream) {
      if (Check(cublasCreate(&blas_), "cublasCreate")) {
        Check(cublasSetStream(blas_, stream), "cublasSetStream");
      }
    });
  }

  ~CudaCompute() override {
    device_.Run([&](cudaStream_t) { Check(cublasDestroy(blas_), "cublasDestroy"); });
  }

  Device& device() override { return device_; }

  // cuBLAS is column-major, so it sees every matrix transposed, and is asked for out' = b' a'.
  void Multiply(const Matrix& a, const Matrix& b, float* out) override {
    const auto size = [](size_t value) { return static_cast<int>(value); };
    const float one = 1;
    const float zero = 0;
    device_.Run([&](cudaStream_t) {
      Check(cublasSgemm(blas_, OperationOf(b), OperationOf(a), size(b.UsedColumns()),
                        size(a.UsedRows()), size(a.UsedColumns()), &one, b.values, size(b.columns),
                        a.values, size(a.columns), &zero, out, size(b.UsedColumns())),
            "cublasSgemm");
    });
  }

  void BiasForward(Activation activation, const float* bias, size_t rows, size_t columns,
                   float* values) override {
    device_.ForEach("bias", rows * columns, BiasForwardBody{activation, bias, columns, values});
  }

  void BiasBackward(Activation activation, const Matrix& outputs, float* gradient,
                    float* bias_gradient) override {
    device_.ForEach("bias gradient", outputs.columns,
                    BiasBackwardBody{activation, outputs, gradient, bias_gradient});
  }

  void CrossEntropy(const Matrix& logits, const int32_t* labels, float* losses,
                    float* gradient) override {
    device_.ForEach("loss", logits.rows, CrossEntropyBody{logits, labels, losses, gradient});
  }

 private:
  bool Check(cublasStatus_t result, const char* what) {
    if (result == CUBLAS_STATUS_SUCCESS) return true;
    device_.Fail(std::string(what) + ": " + cublasGetStatusString(result));
    return false;
  }

  CudaDevice device_;
  cublasHandle_t blas_ = nullptr;
};

}  // namespace
}  // namespace kvtrain::cuda

kvtrain::Compute* kvtrain::KvtrainOpenCuda(int ordinal, std::string* error) {
  auto compute = std::make_unique<cuda::CudaCompute>(ordinal);
  *error = compute->device().Error();
  return error->empty() ? compute.release() : nullptr;
}
