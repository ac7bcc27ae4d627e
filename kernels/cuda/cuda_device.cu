#include "kernels/cuda/cuda_device.cuh"

#include "kernels/codec_blocks.h"

namespace kvtrain::cuda {
namespace {

struct EncodeBody {
  static __device__ void Add(uint64_t* total, uint64_t amount) {
    if (amount != 0) atomicAdd(reinterpret_cast<unsigned long long*>(total), amount);
  }

  __device__ void operator()(size_t block) const {
    const EncodeCounts found = plain::EncodeBlock(codec, block, count, values, residual, out);
    Add(&counts->marked_blocks, found.marked_blocks);
    Add(&counts->sent, found.sent);
    Add(&counts->saturated, found.saturated);
  }

  Codec codec;
  const float* values;
  size_t count;
  float* residual;
  void* out;
  EncodeCounts* counts;
};

struct DecodeBody {
  __device__ void operator()(size_t i) const { plain::DecodeValue(codec, in, i, options, out); }

  Codec codec;
  const void* in;
  DecodeOptions options;
  float* out;
};

}  // namespace

CudaDevice::CudaDevice(int ordinal) : ordinal_(ordinal) {
  int count = 0;
  if (!Check(cudaGetDeviceCount(&count), "looking for a GPU")) return;
  if (ordinal >= count) Fail("this host has " + std::to_string(count) + " GPUs");
  Run([&](cudaStream_t) {
    Check(cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking), "cudaStreamCreate");
  });
  counts_ = DeviceArray<EncodeCounts>(*this, 1);
}

CudaDevice::~CudaDevice() {
  staging_ = {};
  counts_ = {};
  if (stream_ != nullptr) Check(cudaStreamDestroy(stream_), "cudaStreamDestroy");
}

void* CudaDevice::Allocate(size_t bytes) {
  void* memory = nullptr;
  if (bytes == 0) return memory;
  Run([&](cudaStream_t stream) {
    const std::string what = "allocating " + std::to_string(bytes) + " bytes";
    if (Check(cudaMalloc(&memory, bytes), what.c_str())) {
      Check(cudaMemsetAsync(memory, 0, bytes, stream), "cudaMemsetAsync");
    }
  });
  return memory;
}

void CudaDevice::Free(void* memory) {
  Run([&](cudaStream_t stream) {
    Check(cudaStreamSynchronize(stream), "cudaStreamSynchronize");
    Check(cudaFree(memory), "cudaFree");
  });
}

void CudaDevice::Upload(const void* host, size_t bytes, void* out) {
  Transfer(host, bytes, out, cudaMemcpyHostToDevice);
}

void CudaDevice::Download(const void* memory, size_t bytes, void* host_out) {
  Transfer(memory, bytes, host_out, cudaMemcpyDeviceToHost);
}

void CudaDevice::Copy(const void* memory, size_t bytes, void* out) {
  Transfer(memory, bytes, out, cudaMemcpyDeviceToDevice);
}

EncodeCounts CudaDevice::Encode(const Codec& codec, const float* values, size_t count,
                                float* residual, void* host_out) {
  const size_t bytes = EncodedBytes(codec.encoding, count);
  EncodeCounts counts;
  if (codec.encoding == Encoding::kFloat32) {
    Download(values, bytes, host_out);
    return counts;
  }
  Run([&](cudaStream_t stream) {
    void* encoded = Staging(bytes);
    Check(cudaMemsetAsync(counts_.data(), 0, sizeof(counts), stream), "cudaMemsetAsync");
    ForEach("encoding", DivideRoundingUp(count, kBlockValues),
            EncodeBody{codec, values, count, residual, encoded, counts_.data()});
    Download(encoded, bytes, host_out);
    Download(counts_.data(), sizeof(counts), &counts);
  });
  return counts;
}

void CudaDevice::Decode(const Codec& codec, const void* host_in, size_t count,
                        const DecodeOptions& options, float* out) {
  const size_t bytes = EncodedBytes(codec.encoding, count);
  Run([&](cudaStream_t) {
    void* encoded = Staging(bytes);
    Upload(host_in, bytes, encoded);
    ForEach("decoding", count, DecodeBody{codec, encoded, options, out});
  });
}

std::string CudaDevice::Error() {
  const std::lock_guard<std::recursive_mutex> lock(mutex_);
  return error_;
}

void CudaDevice::Fail(const std::string& error) {
  const std::lock_guard<std::recursive_mutex> lock(mutex_);
  if (error_.empty()) error_ = error;
}

bool CudaDevice::Check(cudaError_t result, const char* what) {
  if (result != cudaSuccess) Fail(std::string(what) + ": " + cudaGetErrorString(result));
  return result == cudaSuccess;
}

void CudaDevice::Transfer(const void* from, size_t bytes, void* to, cudaMemcpyKind kind) {
  if (bytes == 0) return;
  Run([&](cudaStream_t stream) {
    Check(cudaMemcpyAsync(to, from, bytes, kind, stream), "cudaMemcpyAsync");
    // The caller may use its host memory as soon as this returns.
    if (kind != cudaMemcpyDeviceToDevice) {
      Check(cudaStreamSynchronize(stream), "cudaStreamSynchronize");
    }
  });
}

void* CudaDevice::Staging(size_t bytes) {
  if (staging_.size() < bytes) staging_ = DeviceArray<char>(*this, bytes);
  return staging_.data();
}

}  // namespace kvtrain::cuda
