// Memory on the host or on a GPU, behind one interface. C++17, for nvcc.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>

#include "kernels/codec.h"

namespace kvtrain {

// Thread-safe. Work takes effect in the order of the calls, and host memory that a call names may
// be reused when it returns. After a failure calls do nothing, and Error() gives the cause. A call
// leaves its thread's current CUDA device as it was.
class Device {
 public:
  virtual ~Device() = default;

  // Returns zeroed memory.
  virtual void* Allocate(size_t bytes) = 0;
  virtual void Free(void* memory) = 0;

  virtual void Upload(const void* host, size_t bytes, void* out) = 0;
  virtual void Download(const void* memory, size_t bytes, void* host_out) = 0;
  virtual void Copy(const void* memory, size_t bytes, void* out) = 0;

  // As cpu::Encode and cpu::Decode, for floats. Only the encoded bytes are on the host. Encode and
  // Download have read their input when they return.
  virtual EncodeCounts Encode(const Codec& codec, const float* values, size_t count,
                              float* residual, void* host_out) = 0;
  virtual void Decode(const Codec& codec, const void* host_in, size_t count,
                      const DecodeOptions& options, float* out) = 0;

  // Returns once all earlier work has taken effect, and is visible to every stream.
  virtual void Synchronize() {}

  // On a GPU, the cudaStream_t that orders this device's work. 0 on the host.
  virtual intptr_t StreamHandle() { return 0; }

  // The first failure, or empty if there has been none.
  virtual std::string Error() = 0;
};

// The host's own memory. It has no state.
Device& HostDevice();

// An array on a device, which must outlive it.
template <typename T>
class DeviceArray {
 public:
  DeviceArray() = default;
  DeviceArray(Device& device, size_t size)
      : values_(static_cast<T*>(device.Allocate(size * sizeof(T))), Release{&device}),
        size_(size) {}

  T* data() const { return values_.get(); }
  size_t size() const { return size_; }
  Device* device() const { return values_.get_deleter().device; }

  // Both copy the array's first `count` values.
  void Upload(const T* host, size_t count) const {
    device()->Upload(host, count * sizeof(T), data());
  }
  void Download(size_t count, T* host_out) const {
    device()->Download(data(), count * sizeof(T), host_out);
  }

  // Makes room for `size` values on `device`. Growing loses the contents.
  void Reserve(Device& device, size_t size) {
    if (size > size_ || this->device() == nullptr) *this = DeviceArray(device, size + size / 2);
  }

 private:
  struct Release {
    void operator()(T* values) const { device->Free(values); }
    Device* device;
  };

  std::unique_ptr<T, Release> values_{nullptr, Release{nullptr}};
  size_t size_ = 0;
};

}  // namespace kvtrain
