// Collect a device's encodes and decodes, so that one launch serves many. Thread-safe.
#pragma once

#include <memory>
#include <unordered_set>
#include <vector>

#include "kernels/cuda/staging.cuh"
#include "kernels/device.h"
#include "kernels/ops/codecs.h"

namespace kvtrain::cuda {

// Kernels run on `stream`. Their results are copied to the host on a stream of their own, so that
// whoever waits for the inputs to be read does not wait for the copies too.
class Encoder {
 public:
  Encoder(Stream& stream, StagingPool& pool);
  Encoder(const Encoder&) = delete;
  Encoder& operator=(const Encoder&) = delete;
  ~Encoder();

  // As Device::Encode and Device::Checksum.
  std::unique_ptr<Readback> Encode(const Codec& codec, const StridedValues& values,
                                   float* residual);
  std::unique_ptr<Readback> Checksum(const StridedValues& values);
  void Flush();

 private:
  struct Batch;
  class Result;

  Stream& stream_;
  StagingPool& pool_;
  cudaStream_t copies_ = nullptr;
  Event encoded_;
  // The batch that is being collected.
  std::shared_ptr<Batch> open_;
};

class Decoder {
 public:
  Decoder(Stream& stream, StagingPool& pool) : stream_(stream), pool_(pool) {}

  // As Device::Decode.
  void Decode(const Codec& codec, const void* host_in, const StridedValues& out, float* view,
              const DecodeOptions& options);
  void Flush();

 private:
  // Starts to copy the first `count` buffers to the GPU, but for those that it has already.
  void UploadBuffers(size_t count);

  Stream& stream_;
  StagingPool& pool_;
  std::vector<ops::Decode::Job> jobs_;
  // Where the jobs' outputs start. Jobs of one launch run in any order, so none may share one.
  std::unordered_set<const void*> outputs_;
  StagingChain inputs_;
  size_t uploaded_ = 0;
};

}  // namespace kvtrain::cuda
