#pragma once

#include <cuda_runtime.h>

#include <mutex>
#include <string>

#include "kernels/device.h"

namespace kvtrain::cuda {

template <typename Body>
__global__ void ForEachKernel(size_t count, Body body) {
  const size_t i = static_cast<size_t>(blockIdx.x) * blockDim.x + threadIdx.x;
  if (i < count) body(i);
}

// One GPU, with one stream that orders all of its work.
class CudaDevice final : public Device {
 public:
  explicit CudaDevice(int ordinal);
  ~CudaDevice() override;

  void* Allocate(size_t bytes) override;
  void Free(void* memory) override;
  void Upload(const void* host, size_t bytes, void* out) override;
  void Download(const void* memory, size_t bytes, void* host_out) override;
  void Copy(const void* memory, size_t bytes, void* out) override;
  EncodeCounts Encode(const Codec& codec, const float* values, size_t count, float* residual,
                      void* host_out) override;
  void Decode(const Codec& codec, const void* host_in, size_t count, const DecodeOptions& options,
              float* out) override;
  std::string Error() override;

  // Runs work(stream) with this GPU current and other threads kept out, unless it has failed.
  template <typename Work>
  void Run(const Work& work) {
    const std::lock_guard<std::recursive_mutex> lock(mutex_);
    if (error_.empty() && Check(cudaSetDevice(ordinal_), "cudaSetDevice")) work(stream_);
  }

  // Runs body(i) on the GPU for every i below `count`.
  template <typename Body>
  void ForEach(const char* name, size_t count, const Body& body) {
    if (count == 0) return;
    Run([&](cudaStream_t stream) {
      const auto blocks = static_cast<unsigned>(DivideRoundingUp(count, kThreadsPerBlock));
      ForEachKernel<<<blocks, kThreadsPerBlock, 0, stream>>>(count, body);
      Check(cudaGetLastError(), name);
    });
  }

  // Keeps the first failure.
  void Fail(const std::string& error);

 private:
  static constexpr unsigned kThreadsPerBlock = 128;

  bool Check(cudaError_t result, const char* what);
  void Transfer(const void* from, size_t bytes, void* to, cudaMemcpyKind kind);
  // Room for encoded bytes on their way to or from the host.
  void* Staging(size_t bytes);

  const int ordinal_;
  std::recursive_mutex mutex_;
  std::string error_;
  cudaStream_t stream_ = nullptr;
  DeviceArray<char> staging_;
  DeviceArray<EncodeCounts> counts_;
};

}  // namespace kvtrain::cuda
