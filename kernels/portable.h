// Helpers for arithmetic that is compiled both for the host and, as C++17, for the GPU.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

#ifdef __CUDACC__
#define KVTRAIN_PORTABLE __host__ __device__ inline
#else
#define KVTRAIN_PORTABLE inline
#endif

// A GPU's buffers are kvtrain's own, and so aligned. Unless told so, nvcc would copy single bytes.
#ifdef __CUDA_ARCH__
#define KVTRAIN_ALIGNED_ON_GPU(bytes, T) __builtin_assume_aligned(bytes, alignof(T))
#else
#define KVTRAIN_ALIGNED_ON_GPU(bytes, T) (bytes)
#endif

namespace kvtrain {

// Network frames arrive at any alignment, so their values are read and written through these two.
template <typename T>
KVTRAIN_PORTABLE T LoadAt(const void* bytes, size_t index = 0) {
  T value;
  const char* place = static_cast<const char*>(bytes) + index * sizeof(T);
  memcpy(&value, KVTRAIN_ALIGNED_ON_GPU(place, T), sizeof(T));
  return value;
}

template <typename T>
KVTRAIN_PORTABLE void StoreAt(void* bytes, size_t index, T value) {
  char* place = static_cast<char*>(bytes) + index * sizeof(T);
  memcpy(KVTRAIN_ALIGNED_ON_GPU(place, T), &value, sizeof(T));
}

KVTRAIN_PORTABLE uint32_t BitsOf(float value) { return LoadAt<uint32_t>(&value); }
KVTRAIN_PORTABLE float FloatOf(uint32_t bits) { return LoadAt<float>(&bits); }

constexpr uint32_t kFloatExponentMask = 0x7f800000;

KVTRAIN_PORTABLE bool IsFinite(float value) {
  return (BitsOf(value) & kFloatExponentMask) != kFloatExponentMask;
}

KVTRAIN_PORTABLE size_t DivideRoundingUp(size_t count, size_t divisor) {
  return count / divisor + (count % divisor == 0 ? 0 : 1);
}

}  // namespace kvtrain
