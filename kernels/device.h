// Memory on the host or on a GPU, behind one interface. C++17, for nvcc.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>

#include "kernels/codec.h"
#include "kernels/strided_values.h"

namespace kvtrain {

// Results on their way from a device, which must outlive this.
class Readback {
 public:
  virtual ~Readback() = default;

  // Waits for the results, and writes them to `host_out` unless the device has failed.
  virtual EncodeCounts Finish(void* host_out) = 0;
};

// Thread-safe. Work takes effect in the order of the calls, and host memory that a call names may
// be reused when it returns. After a failure calls do nothing, and Error() gives the cause. A call
// leaves its thread's current CUDA device as it was, and holds up no other thread while it waits.
class Device {
 public:
  virtual ~Device() = default;

  // Returns zeroed memory.
  virtual void* Allocate(size_t bytes) = 0;
  virtual void Free(void* memory) = 0;

  virtual void Upload(const void* host, size_t bytes, void* out) = 0;
  virtual void Download(const void* memory, size_t bytes, void* host_out) = 0;
  virtual void Copy(const void* memory, size_t bytes, void* out) = 0;

  // A GPU only collects the next three kinds of work, until a Finish or any later call of another
  // kind but WaitFor. Then one launch does all that writes to the device, and one all the rest.
  // Until then, calls must not read each other's outputs, nor have outputs that overlap in part.
  //
  // As cpu::Encode. Doubles can only be encoded as they are.
  virtual std::unique_ptr<Readback> Encode(const Codec& codec, const StridedValues& values,
                                           float* residual) = 0;
  // Gives a uint64_t: the sum of contiguous values' bits, with a double as two halves.
  virtual std::unique_ptr<Readback> Checksum(const StridedValues& values) = 0;
  // As cpu::Decode, from bytes on the host. With a `view`, they are decoded into that as `options`
  // say, unless they are null, and `out` gets its values. Without one, `options` must be {}.
  virtual void Decode(const Codec& codec, const void* host_in, const StridedValues& out,
                      float* view, const DecodeOptions& options) = 0;
  // Launches what has been collected.
  virtual void Flush() {}

  // Returns once all earlier work has taken effect, and is visible to every stream.
  virtual void Synchronize() {}
  // These order the device with a cudaStream_t of the same GPU, and do not block. With the first,
  // later work here waits for what that stream has queued so far. The second is the reverse.
  virtual void WaitFor(intptr_t /*stream*/) {}
  virtual void MakeWait(intptr_t /*stream*/) {}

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
