// Reading and writing callers' tensors, whatever their type, stride and device.
#pragma once

#include <cstddef>
#include <vector>

#include "absl/status/status.h"
#include "kernels/codec.h"
#include "kernels/device.h"
#include "kernels/tensor.h"
#include "kvstore/wire/key_layout.h"

namespace kvtrain {

// A tensor must have the key's type and `count` values. `what` names it in the error.
absl::Status CheckTensor(const KeyLayout& layout, const char* what, ConstTensor tensor,
                         size_t count);

ConstTensor AsConst(Tensor tensor);

inline Device& DeviceOrHost(Device* device) { return device == nullptr ? HostDevice() : *device; }

inline bool IsOnDevice(ConstTensor tensor) { return &DeviceOrHost(tensor.device) != &HostDevice(); }

absl::Status CheckDevice(Device* device);

StridedValues ValuesOf(ConstTensor tensor);

// Waits for a device's values, in an uncompressed encoding.
void ReadFromDevice(ConstTensor tensor, Encoding encoding, std::byte* out);

// Whether a run of a tensor's values is a plain copy that is best written past the cache.
bool OutgrowsCache(ConstTensor tensor, Encoding encoding, size_t count);

// Holds the scratch memory that conversions of the host's tensors need.
class TensorAccess {
 public:
  // Returns contiguous working values (see KeyLayout), valid until the next call.
  const void* Read(ConstTensor tensor);
  // As Read, but it also takes a device's tensor, and waits for its values.
  const std::byte* ReadToHost(ConstTensor tensor);

  // Decodes `count` values into `out`, from its value `first` on.
  void Write(Encoding encoding, const std::byte* encoded, size_t count, Tensor out, size_t first);

 private:
  std::vector<std::byte> packed_;
  std::vector<float> floats_;
};

}  // namespace kvtrain
