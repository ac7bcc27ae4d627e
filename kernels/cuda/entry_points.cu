#include "kernels/cuda/entry_points.h"

#include "kernels/cuda/cuda_compute.cuh"
#include "kernels/cuda/imports.cuh"

namespace kvtrain::cuda {
namespace {

std::string VersionText(int version) {
  return std::to_string(version / 1000) + "." + std::to_string(version % 1000 / 10);
}

int CountGpus(std::string& error) {
  int count = 0;
  const cudaError_t result = cudaGetDeviceCount(&count);
  if (result == cudaSuccess && count > 0) return count;
  cudaGetLastError();
  // The runtime gives one error both for an old driver and for none.
  int driver = 0;
  cudaDriverGetVersion(&driver);
  if (driver == 0) {
    error = "the NVIDIA driver (libcuda.so.1) is not installed";
  } else if (result == cudaErrorInsufficientDriver) {
    error = "the NVIDIA driver is for CUDA " + VersionText(driver) +
            ", and kvtrain was built with " + VersionText(CUDART_VERSION) +
            "; update the driver, or build kvtrain with an older CUDA";
  } else {
    error = cudaGetErrorString(result == cudaSuccess ? cudaErrorNoDevice : result);
  }
  return 0;
}

void ImportLibrary(NvidiaLibrary library, std::string& error) {
  if (library == NvidiaLibrary::kCublas) error = ImportCublas();
  if (library == NvidiaLibrary::kCudnn) error = ImportCudnn();
  if (library == NvidiaLibrary::kNccl) error = ImportNccl();
}

std::unique_ptr<Device> OpenDevice(int ordinal, std::string& error) {
  if (CountGpus(error) == 0) return nullptr;
  auto device = std::make_unique<CudaDevice>(ordinal);
  error = device->Error();
  return device;
}

std::unique_ptr<Compute> OpenCompute(int ordinal, std::string& error) {
  if (CountGpus(error) == 0) return nullptr;
  auto compute = std::make_unique<CudaCompute>(ordinal);
  error = compute->device().Error();
  if (error.empty()) error = compute->store_device().Error();
  return compute;
}

}  // namespace
}  // namespace kvtrain::cuda

const kvtrain::GpuEntryPoints* kvtrain::KvtrainGpuEntryPoints(NvidiaLoader loader) {
  static constexpr GpuEntryPoints kEntryPoints{cuda::CountGpus, cuda::ImportLibrary,
                                               cuda::OpenDevice, cuda::OpenCompute,
                                               cuda::JoinWithNccl};
  cuda::Imports::loader = loader;
  return &kEntryPoints;
}
