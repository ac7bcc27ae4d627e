#include "kernels/cuda/cuda_device.cuh"

#include <algorithm>
#include <cstring>

#include "kernels/cuda/launch.cuh"

namespace kvtrain::cuda {
namespace {

// Transfers go in slices, so that their memory has a limit.
constexpr size_t kSliceBytes = 4 << 20;
constexpr size_t kCountsBytes = ops::Encode::kCounts * sizeof(EncodeCounts);
constexpr size_t kPinnedBytes = 4 * kSliceBytes;
constexpr size_t kAlignment = 256;
static_assert(kCountsBytes % kAlignment == 0);

// Calls body(first, size) for consecutive pieces of at most `most`.
template <typename Body>
void ForEachSlice(size_t count, size_t most, const Body& body) {
  for (size_t first = 0; first < count; first += most) body(first, std::min(most, count - first));
}

size_t ValuesInSlice(Encoding encoding) {
  return kSliceBytes / EncodedBytes(encoding, kBlockValues) * kBlockValues;
}

std::string MiB(size_t bytes) { return std::to_string(bytes >> 20) + " MiB"; }

}  // namespace

CudaDevice::CudaDevice(int ordinal) : stream_(ordinal) {
  CheckCodeForGpu(stream_);
  stream_.Run([&](cudaStream_t) {
    stream_.Check(cudaMallocHost(&pinned_, kPinnedBytes), "allocating pinned memory");
  });
  staging_ = DeviceArray<char>(*this, kCountsBytes + kSliceBytes);
}

CudaDevice::~CudaDevice() {
  staging_ = {};
  stream_.Release([&] { stream_.Check(cudaFreeHost(pinned_), "cudaFreeHost"); });
}

void* CudaDevice::Allocate(size_t bytes) {
  void* memory = nullptr;
  if (bytes == 0) return memory;
  stream_.Run([&](cudaStream_t stream) {
    const cudaError_t result = cudaMalloc(&memory, bytes);
    size_t free = 0;
    size_t total = 0;
    if (result == cudaErrorMemoryAllocation &&
        stream_.Check(cudaMemGetInfo(&free, &total), "cudaMemGetInfo")) {
      stream_.Fail("GPU " + std::to_string(stream_.ordinal()) +
                   " is out of memory: " + std::to_string(bytes) + " bytes (" + MiB(bytes) +
                   ") are wanted, and " + MiB(free) + " of " + MiB(total) + " are free");
    }
    if (!stream_.Check(result, "cudaMalloc")) return;
    stream_.Check(cudaMemsetAsync(memory, 0, bytes, stream), "cudaMemsetAsync");
    // Another stream may be the first to use it.
    Synchronize();
  });
  return memory;
}

void CudaDevice::Free(void* memory) {
  stream_.Release([&] {
    stream_.Check(cudaStreamSynchronize(stream_.handle()), "cudaStreamSynchronize");
    stream_.Check(cudaFree(memory), "cudaFree");
  });
}

void CudaDevice::Upload(const void* host, size_t bytes, void* out) {
  stream_.Run([&](cudaStream_t) {
    ForEachSlice(bytes, kSliceBytes, [&](size_t first, size_t size) {
      char* pinned = TakePinned(size);
      std::memcpy(pinned, static_cast<const char*>(host) + first, size);
      QueueCopy(pinned, size, static_cast<char*>(out) + first);
    });
  });
}

void CudaDevice::Download(const void* memory, size_t bytes, void* host_out) {
  stream_.Run([&](cudaStream_t) {
    ForEachSlice(bytes, kSliceBytes, [&](size_t first, size_t size) {
      std::memcpy(static_cast<char*>(host_out) + first,
                  Fetch(static_cast<const char*>(memory) + first, size), size);
    });
  });
}

void CudaDevice::Copy(const void* memory, size_t bytes, void* out) {
  if (bytes > 0) QueueCopy(memory, bytes, out);
}

EncodeCounts CudaDevice::Encode(const Codec& codec, const float* values, size_t count,
                                float* residual, void* host_out) {
  EncodeCounts total;
  if (codec.encoding == Encoding::kFloat32) {
    Download(values, count * sizeof(float), host_out);
    return total;
  }
  stream_.Run([&](cudaStream_t stream) {
    ForEachSlice(count, ValuesInSlice(codec.encoding), [&](size_t first, size_t size) {
      const size_t bytes = EncodedBytes(codec.encoding, size);
      char* counts = staging_.data();
      stream_.Check(cudaMemsetAsync(counts, 0, kCountsBytes, stream), "cudaMemsetAsync");
      Launch(stream_, ops::Encode{codec, values + first, size,
                                  HasResidual(codec.encoding) ? residual + first : nullptr,
                                  counts + kCountsBytes, reinterpret_cast<EncodeCounts*>(counts)});
      const char* fetched = Fetch(counts, kCountsBytes + bytes);
      ops::Encode::AddUp(reinterpret_cast<const EncodeCounts*>(fetched), total);
      std::memcpy(static_cast<char*>(host_out) + EncodedBytes(codec.encoding, first),
                  fetched + kCountsBytes, bytes);
    });
  });
  return total;
}

void CudaDevice::Decode(const Codec& codec, const void* host_in, size_t count,
                        const DecodeOptions& options, float* out) {
  if (codec.encoding == Encoding::kFloat32 && !options.add && options.scale == 1) {
    return Upload(host_in, count * sizeof(float), out);
  }
  stream_.Run([&](cudaStream_t) {
    ForEachSlice(count, ValuesInSlice(codec.encoding), [&](size_t first, size_t size) {
      Upload(static_cast<const char*>(host_in) + EncodedBytes(codec.encoding, first),
             EncodedBytes(codec.encoding, size), staging_.data());
      Launch(stream_, ops::Decode{codec, staging_.data(), size, options, out + first});
    });
  });
}

void CudaDevice::Synchronize() {
  stream_.Run([&](cudaStream_t stream) {
    stream_.Check(cudaStreamSynchronize(stream), "cudaStreamSynchronize");
  });
}

void CudaDevice::QueueCopy(const void* from, size_t bytes, void* to) {
  stream_.Run([&](cudaStream_t stream) {
    stream_.Check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream), "cudaMemcpyAsync");
  });
}

char* CudaDevice::TakePinned(size_t bytes) {
  if (pinned_in_use_ + bytes > kPinnedBytes) {
    Synchronize();
    pinned_in_use_ = 0;
  }
  char* taken = pinned_ + pinned_in_use_;
  pinned_in_use_ += DivideRoundingUp(bytes, kAlignment) * kAlignment;
  return taken;
}

const char* CudaDevice::Fetch(const void* memory, size_t bytes) {
  char* pinned = TakePinned(bytes);
  QueueCopy(memory, bytes, pinned);
  Synchronize();
  pinned_in_use_ = 0;
  return pinned;
}

}  // namespace kvtrain::cuda
