#pragma once

#include <mutex>

#include "kernels/cuda/cuda_device.cuh"
#include "kernels/ops/compute.h"

namespace kvtrain::cuda {

class CudaCompute;

// What cuBLAS does for one device. It is opened only after ImportCublas has succeeded.
class Multiplier {
 public:
  static std::unique_ptr<Multiplier> Open(CudaDevice& device);

  virtual ~Multiplier() = default;
  virtual void Multiply(const Matrix& a, const Matrix& b, float* out) = 0;
};

// What cuDNN does for one CudaCompute. It is opened only after ImportCudnn has succeeded.
class PrimitiveMaker {
 public:
  static std::unique_ptr<PrimitiveMaker> Open(CudaCompute& compute);

  virtual ~PrimitiveMaker() = default;
  virtual std::unique_ptr<Primitive> Prepare(const PrimitiveSpec& spec, const Shape& input,
                                             size_t batch) = 0;
};

// cuBLAS and cuDNN are loaded when first used, and the lack of one is a failure of device().
class CudaCompute final : public Compute {
 public:
  explicit CudaCompute(int ordinal) : device_(ordinal), store_device_(ordinal) {}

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
  bool Succeeded(const std::string& error);

  CudaDevice device_;
  CudaDevice store_device_;
  std::once_flag multiplier_opened_;
  std::unique_ptr<Multiplier> multiplier_;
  std::once_flag primitives_opened_;
  std::unique_ptr<PrimitiveMaker> primitives_;
};

// As GpuEntryPoints::join_with_nccl. libraries/ has it for builds with and without NCCL.
std::unique_ptr<ComputeGroup> JoinWithNccl(ComputeGroup::Members members, std::string& error);

}  // namespace kvtrain::cuda
