#include "kernels/cuda/cuda_compute.cuh"

namespace kvtrain::cuda {
namespace {

// As with any failure of a device, the error is kept and later calls do nothing.
class Missing final : public PrimitiveMaker, public Primitive {
 public:
  std::unique_ptr<Primitive> Prepare(const PrimitiveSpec&, const Shape&, size_t) override {
    return std::make_unique<Missing>();
  }
  void Forward(const Operands&, bool) override {}
  void Backward(const Operands&) override {}
};

}  // namespace

std::unique_ptr<PrimitiveMaker> PrimitiveMaker::Open(CudaCompute& compute) {
  compute.stream().Fail(
      "this build of kvtrain has no cuDNN, which convolution, pooling and batch norm need; "
      "install it and build again");
  return std::make_unique<Missing>();
}

}  // namespace kvtrain::cuda
