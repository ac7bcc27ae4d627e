#pragma once

#include <cublas_v2.h>

#include "kernels/cuda/cuda_device.cuh"
#include "kernels/ops/compute.h"

namespace kvtrain::cuda {

class CudaCompute;

// What cuDNN does for one CudaCompute. libraries/ has it for builds with and without cuDNN.
class PrimitiveMaker {
 public:
  static std::unique_ptr<PrimitiveMaker> Open(CudaCompute& compute);

  virtual ~PrimitiveMaker() = default;
  virtual std::unique_ptr<Primitive> Prepare(const PrimitiveSpec& spec, const Shape& input,
                                             size_t batch) = 0;
};

class CudaCompute final : public Compute {
 public:
  explicit CudaCompute(int ordinal);
  ~CudaCompute() override;

  CudaDevice& device() override { return device_; }
  CudaDevice& store_device() override { return store_device_; }
  Stream& stream() { return device_.stream(); }

  void Run(const ops::Kernel& kernel) override;
  void Multiply(const Matrix& a, const Matrix& b, float* out) override;
  void GroupIds(const uint64_t* ids, size_t count, IdGroups& groups) override;
  std::unique_ptr<Primitive> Prepare(const PrimitiveSpec& spec, const Shape& input,
                                     size_t batch) override;
  std::unique_ptr<Graph> Capture(std::function<void()> work) override;

 private:
  bool Check(cublasStatus_t result, const char* what);

  CudaDevice device_;
  CudaDevice store_device_;
  cublasHandle_t blas_ = nullptr;
  DeviceArray<char> blas_workspace_;
  std::once_flag primitives_opened_;
  std::unique_ptr<PrimitiveMaker> primitives_;
};

// As GpuEntryPoints::join_with_nccl. libraries/ has it for builds with and without NCCL.
std::unique_ptr<ComputeGroup> JoinWithNccl(ComputeGroup::Members members, std::string& error);

}  // namespace kvtrain::cuda
