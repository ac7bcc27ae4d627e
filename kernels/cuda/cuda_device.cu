#include "kernels/cuda/cuda_device.cuh"

#include <algorithm>
#include <cstring>

#include "kernels/cuda/launch.cuh"

namespace kvtrain::cuda {
namespace {

// Uploads and downloads go in slices, so that their pinned memory has a limit.
constexpr size_t kSliceBytes = 16 << 20;
constexpr size_t kMaxUploadingBytes = 4 * kSliceBytes;

}  // namespace

CudaDevice::CudaDevice(int ordinal) : stream_(ordinal) { CheckCodeForGpu(stream_); }

void* CudaDevice::Allocate(size_t bytes) {
  void* memory = bytes == 0 ? nullptr : stream_.Allocate(bytes);
  if (memory == nullptr) return nullptr;
  stream_.Run([&](cudaStream_t stream) {
    stream_.Check(cudaMemsetAsync(memory, 0, bytes, stream), "cudaMemsetAsync");
  });
  // Another stream may be the first to use it.
  Synchronize();
  return memory;
}

void CudaDevice::Free(void* memory) {
  Synchronize();
  stream_.Release([&] { stream_.Check(cudaFree(memory), "cudaFree"); });
}

void CudaDevice::Upload(const void* host, size_t bytes, void* out) {
  Flush();
  for (size_t first = 0; first < bytes; first += kSliceBytes) {
    if (first > 0 && first % kMaxUploadingBytes == 0) Synchronize();
    const size_t size = std::min(kSliceBytes, bytes - first);
    stream_.Run([&](cudaStream_t stream) {
      const std::shared_ptr<StagingBuffer> buffer = pool_.Take(size);
      if (buffer->host() == nullptr) return;
      std::memcpy(buffer->host(), static_cast<const char*>(host) + first, size);
      stream_.QueueCopy(buffer->host(), size, static_cast<char*>(out) + first, stream);
      buffer->last_use.Record(stream);
    });
  }
}

void CudaDevice::Download(const void* memory, size_t bytes, void* host_out) {
  Flush();
  for (size_t first = 0; first < bytes; first += kSliceBytes) {
    const size_t size = std::min(kSliceBytes, bytes - first);
    std::shared_ptr<StagingBuffer> buffer;
    stream_.Run([&](cudaStream_t stream) {
      buffer = pool_.Take(size);
      stream_.QueueCopy(static_cast<const char*>(memory) + first, size, buffer->host(), stream);
    });
    Synchronize();
    if (!Error().empty()) return;
    std::memcpy(static_cast<char*>(host_out) + first, buffer->host(), size);
  }
}

void CudaDevice::Copy(const void* memory, size_t bytes, void* out) {
  Flush();
  if (bytes > 0) stream_.QueueCopy(memory, bytes, out, stream_.handle());
}

void CudaDevice::Flush() {
  decoder_.Flush();
  encoder_.Flush();
}

// It waits for an event, because synchronizing the stream itself would spoil a capture that another
// thread has begun meanwhile.
void CudaDevice::Synchronize() {
  Flush();
  Event done(stream_);
  done.Record(stream_.handle());
  done.Await();
}

// NOLINTBEGIN(performance-no-int-to-ptr): that is how libraries pass streams to each other.
void CudaDevice::WaitFor(intptr_t stream) {
  ordering_.Order(reinterpret_cast<cudaStream_t>(stream), stream_.handle());
}

void CudaDevice::MakeWait(intptr_t stream) {
  Flush();
  ordering_.Order(stream_.handle(), reinterpret_cast<cudaStream_t>(stream));
}
// NOLINTEND(performance-no-int-to-ptr)

}  // namespace kvtrain::cuda
