#include "kernels/cuda/staging.cuh"

#include <algorithm>
#include <atomic>

#include "kernels/portable.h"

namespace kvtrain::cuda {
namespace {

constexpr size_t kMinBufferBytes = 64 << 10;
constexpr size_t kMaxChainedBytes = 4 * StagingChain::kMaxPieceBytes;
constexpr size_t kAlignment = 256;

}  // namespace

StagingBuffer::StagingBuffer(Stream& stream, size_t capacity)
    : last_use(stream, Event::Waiting::kSleeps), stream_(stream), capacity_(capacity) {
  if (!stream_.Check(cudaMallocHost(&host_, capacity), "allocating pinned memory")) host_ = nullptr;
}

StagingBuffer::~StagingBuffer() {
  last_use.Await();
  stream_.Release([&] {
    stream_.Check(cudaFreeHost(host_), "cudaFreeHost");
    stream_.Check(cudaFree(device_), "cudaFree");
  });
}

char* StagingBuffer::device() {
  if (device_ == nullptr) device_ = static_cast<char*>(stream_.Allocate(capacity_));
  return device_;
}

std::shared_ptr<StagingBuffer> StagingPool::Take(size_t bytes) {
  size_t capacity = kMinBufferBytes;
  while (capacity < bytes) capacity *= 2;
  for (const std::shared_ptr<StagingBuffer>& buffer : buffers_) {
    if (buffer->capacity() == capacity && buffer.use_count() == 1 &&
        buffer->last_use.HasHappened()) {
      // use_count() is a relaxed read, and the last holder may have been another thread.
      std::atomic_thread_fence(std::memory_order_acquire);
      buffer->used = 0;
      return buffer;
    }
  }
  return buffers_.emplace_back(std::make_shared<StagingBuffer>(stream_, capacity));
}

StagingChain::Piece StagingChain::Append(StagingPool& pool, size_t bytes) {
  bytes = DivideRoundingUp(bytes, kAlignment) * kAlignment;
  if (buffers.empty() || buffers.back()->used + bytes > buffers.back()->capacity()) {
    const size_t grown = buffers.empty() ? 0 : 4 * buffers.back()->capacity();
    buffers.push_back(pool.Take(std::max(bytes, std::min(grown, kMaxChainedBytes))));
  }
  StagingBuffer& last = *buffers.back();
  if (last.host() == nullptr || last.device() == nullptr) return {nullptr, nullptr};
  const Piece piece{last.host() + last.used, last.device() + last.used};
  last.used += bytes;
  total_bytes += bytes;
  return piece;
}

}  // namespace kvtrain::cuda
