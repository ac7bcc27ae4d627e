// The part of a Compute that needs no BLAS and no oneDNN or cuDNN. C++17, for nvcc.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/device.h"
#include "kernels/ops/kernel.h"

namespace kvtrain {

// The distinct ids of a list, and the positions at which each occurs in it.
struct IdGroups {
  void Reserve(Device& device, size_t list_length, size_t scratch_bytes) {
    ids.Reserve(device, list_length);
    offsets.Reserve(device, list_length + 1);
    positions.Reserve(device, list_length);
    scratch.Reserve(device, scratch_bytes);
  }

  size_t count = 0;
  // Sorted.
  DeviceArray<uint64_t> ids;
  // ids[i] occurs at positions[offsets[i]] up to positions[offsets[i + 1]], which are sorted.
  DeviceArray<uint64_t> offsets;
  DeviceArray<uint64_t> positions;
  DeviceArray<char> scratch;
};

// Runs kvtrain's own kernels on the CPU or on a GPU. Thread-safe. All pointers are to device()'s
// memory, calls take effect in order with device()'s, and failures show in device().Error().
class KernelRunner {
 public:
  static constexpr size_t kMaxGroupedIds = (size_t{1} << 31) - 1;

  virtual ~KernelRunner() = default;

  virtual Device& device() = 0;

  virtual void Run(const ops::Kernel& kernel) = 0;

  // Reuses the memory of `groups`. Takes at most kMaxGroupedIds.
  virtual void GroupIds(const uint64_t* ids, size_t count, IdGroups& groups) = 0;
};

}  // namespace kvtrain
