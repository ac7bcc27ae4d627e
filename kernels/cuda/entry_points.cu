#include "kernels/cuda/entry_points.h"

#include "kernels/cuda/cuda_compute.cuh"

namespace kvtrain::cuda {
namespace {

std::unique_ptr<Device> OpenDevice(int ordinal, std::string& error) {
  auto device = std::make_unique<CudaDevice>(ordinal);
  error = device->Error();
  return device;
}

std::unique_ptr<Compute> OpenCompute(int ordinal, std::string& error) {
  auto compute = std::make_unique<CudaCompute>(ordinal);
  error = compute->device().Error();
  if (error.empty()) error = compute->store_device().Error();
  return compute;
}

}  // namespace
}  // namespace kvtrain::cuda

const kvtrain::GpuEntryPoints* kvtrain::KvtrainGpuEntryPoints() {
  static constexpr GpuEntryPoints kEntryPoints{cuda::OpenDevice, cuda::OpenCompute,
                                               cuda::JoinWithNccl};
  return &kEntryPoints;
}
