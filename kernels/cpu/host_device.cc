#include <cstring>
#include <new>

#include "kernels/cpu/codecs.h"
#include "kernels/device.h"

namespace kvtrain {
namespace {

constexpr std::align_val_t kCacheLine{64};

class Host final : public Device {
 public:
  void* Allocate(size_t bytes) override {
    return std::memset(::operator new(bytes, kCacheLine), 0, bytes);
  }
  void Free(void* memory) override { ::operator delete(memory, kCacheLine); }

  void Upload(const void* host, size_t bytes, void* out) override { Copy(host, bytes, out); }
  void Download(const void* memory, size_t bytes, void* host_out) override {
    Copy(memory, bytes, host_out);
  }
  void Copy(const void* memory, size_t bytes, void* out) override {
    if (bytes > 0) std::memcpy(out, memory, bytes);
  }

  EncodeCounts Encode(const Codec& codec, const float* values, size_t count, float* residual,
                      void* host_out) override {
    return cpu::Encode(codec, values, count, residual, host_out);
  }
  void Decode(const Codec& codec, const void* host_in, size_t count, const DecodeOptions& options,
              float* out) override {
    cpu::Decode(codec, host_in, count, options, out);
  }

  std::string Error() override { return {}; }
};

}  // namespace

Device& HostDevice() {
  static Host host;
  return host;
}

}  // namespace kvtrain
