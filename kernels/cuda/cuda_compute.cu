#include "kernels/cuda/cuda_compute.cuh"

#include "kernels/cuda/graph.cuh"
#include "kernels/cuda/imports.cuh"
#include "kernels/cuda/launch.cuh"

namespace kvtrain::cuda {
namespace {

// What a device that has failed prepares. Like its other calls, these do nothing.
class FailedPrimitive final : public Primitive {
 public:
  void Forward(const Operands&, bool) override {}
  void Backward(const Operands&) override {}
};

}  // namespace

void CudaCompute::Run(const ops::Kernel& kernel) { Launch(stream(), kernel); }

void CudaCompute::Multiply(const Matrix& a, const Matrix& b, float* out) {
  std::call_once(multiplier_opened_, [&] {
    if (Succeeded(ImportCublas())) multiplier_ = Multiplier::Open(device_);
  });
  if (multiplier_) multiplier_->Multiply(a, b, out);
}

std::unique_ptr<Primitive> CudaCompute::Prepare(const PrimitiveSpec& spec, const Shape& input,
                                                size_t batch) {
  std::call_once(primitives_opened_, [&] {
    // cuDNN aborts the process if it needs cuBLAS and cannot find it.
    if (Succeeded(ImportCublas()) && Succeeded(ImportCudnn())) {
      primitives_ = PrimitiveMaker::Open(*this);
    }
  });
  if (!primitives_) return std::make_unique<FailedPrimitive>();
  return primitives_->Prepare(spec, input, batch);
}

std::unique_ptr<Graph> CudaCompute::Capture(std::function<void()> work) {
  return CaptureGraph(stream(), store_device_.stream(), std::move(work));
}

bool CudaCompute::Succeeded(const std::string& error) {
  if (!error.empty()) stream().Fail(error);
  return error.empty();
}

}  // namespace kvtrain::cuda
