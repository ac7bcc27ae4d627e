#pragma once

#include "kernels/cuda/stream.cuh"
#include "kernels/device.h"

namespace kvtrain::cuda {

// A GPU's memory, with one stream that orders the calls. Whatever crosses to or from the host goes
// through pinned memory, so a transfer holds up neither the host nor other streams.
class CudaDevice final : public Device {
 public:
  explicit CudaDevice(int ordinal);
  ~CudaDevice() override;

  Stream& stream() { return stream_; }

  void* Allocate(size_t bytes) override;
  void Free(void* memory) override;
  void Upload(const void* host, size_t bytes, void* out) override;
  void Download(const void* memory, size_t bytes, void* host_out) override;
  void Copy(const void* memory, size_t bytes, void* out) override;
  EncodeCounts Encode(const Codec& codec, const float* values, size_t count, float* residual,
                      void* host_out) override;
  void Decode(const Codec& codec, const void* host_in, size_t count, const DecodeOptions& options,
              float* out) override;
  void Synchronize() override;
  intptr_t StreamHandle() override { return reinterpret_cast<intptr_t>(stream_.handle()); }
  std::string Error() override { return stream_.Error(); }

 private:
  void QueueCopy(const void* from, size_t bytes, void* to);
  // Returns pinned memory that no queued copy uses.
  char* TakePinned(size_t bytes);
  // Waits for up to a slice of bytes, which stay valid until the next transfer.
  const char* Fetch(const void* memory, size_t bytes);

  Stream stream_;
  char* pinned_ = nullptr;
  size_t pinned_in_use_ = 0;
  // Encode's counts, and then a slice of encoded bytes on its way to or from the host.
  DeviceArray<char> staging_;
};

}  // namespace kvtrain::cuda
