// The memory through which values cross between the host and a GPU. Only Stream::Run may use it.
#pragma once

#include <memory>
#include <vector>

#include "kernels/cuda/stream.cuh"

namespace kvtrain::cuda {

// Pinned memory, and as much of the GPU's. Either is null if the stream has failed.
class StagingBuffer {
 public:
  StagingBuffer(Stream& stream, size_t capacity);
  StagingBuffer(const StagingBuffer&) = delete;
  StagingBuffer& operator=(const StagingBuffer&) = delete;
  ~StagingBuffer();

  size_t capacity() const { return capacity_; }
  char* host() const { return host_; }
  // Allocated at the first call.
  char* device();

  // Must be recorded after the last work that uses the buffer.
  Event last_use;
  size_t used = 0;

 private:
  Stream& stream_;
  const size_t capacity_;
  char* host_ = nullptr;
  char* device_ = nullptr;
};

// Keeps its buffers for reuse, because pinning memory takes far longer than filling it.
class StagingPool {
 public:
  explicit StagingPool(Stream& stream) : stream_(stream) {}

  // A buffer of at least `bytes` that nobody holds and no queued work uses. It never waits.
  std::shared_ptr<StagingBuffer> Take(size_t bytes);

 private:
  Stream& stream_;
  std::vector<std::shared_ptr<StagingBuffer>> buffers_;
};

// The buffers of one launch, whose total size is not known at first.
struct StagingChain {
  // The most that Append takes at a time, so that little of a buffer is left unused.
  static constexpr size_t kMaxPieceBytes = 4 << 20;

  struct Piece {
    char* host;
    char* device;
  };

  // Both pointers are null if the stream has failed.
  Piece Append(StagingPool& pool, size_t bytes);

  std::vector<std::shared_ptr<StagingBuffer>> buffers;
  size_t total_bytes = 0;
};

}  // namespace kvtrain::cuda
