#pragma once

#include "kernels/cuda/batches.cuh"
#include "kernels/cuda/staging.cuh"
#include "kernels/cuda/stream.cuh"
#include "kernels/device.h"

namespace kvtrain::cuda {

// A GPU's memory, with one stream that orders the calls. Whatever crosses to or from the host goes
// through pinned memory, so a transfer holds up neither the host nor other streams.
class CudaDevice final : public Device {
 public:
  explicit CudaDevice(int ordinal);

  // Work that is queued here directly may overtake encodes and decodes that await a Flush.
  Stream& stream() { return stream_; }

  void* Allocate(size_t bytes) override;
  void Free(void* memory) override;
  void Upload(const void* host, size_t bytes, void* out) override;
  void Download(const void* memory, size_t bytes, void* host_out) override;
  void Copy(const void* memory, size_t bytes, void* out) override;

  std::unique_ptr<Readback> Encode(const Codec& codec, const StridedValues& values,
                                   float* residual) override {
    return encoder_.Encode(codec, values, residual);
  }
  std::unique_ptr<Readback> Checksum(const StridedValues& values) override {
    return encoder_.Checksum(values);
  }
  void Decode(const Codec& codec, const void* host_in, const StridedValues& out, float* view,
              const DecodeOptions& options) override {
    decoder_.Decode(codec, host_in, out, view, options);
  }
  void Flush() override;

  void Synchronize() override;
  void WaitFor(intptr_t stream) override;
  void MakeWait(intptr_t stream) override;
  intptr_t StreamHandle() override { return reinterpret_cast<intptr_t>(stream_.handle()); }
  std::string Error() override { return stream_.Error(); }

 private:
  Stream stream_;
  Event ordering_{stream_};
  StagingPool pool_{stream_};
  Encoder encoder_{stream_, pool_};
  Decoder decoder_{stream_, pool_};
};

}  // namespace kvtrain::cuda
