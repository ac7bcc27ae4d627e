#include <sys/mman.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <new>

#include "kernels/cpu/codecs.h"
#include "kernels/device.h"

namespace kvtrain {
namespace {

constexpr size_t kCacheLine = 64;
constexpr size_t kHugePage = 2 << 20;

class Host final : public Device {
 public:
  void* Allocate(size_t bytes) override {
    // Residuals and views are swept at every step, which on small pages is a stream of TLB misses.
    const bool huge = bytes >= kHugePage;
    void* memory = nullptr;
    if (posix_memalign(&memory, huge ? kHugePage : kCacheLine, std::max<size_t>(bytes, 1)) != 0) {
      throw std::bad_alloc();
    }
    if (huge) madvise(memory, bytes, MADV_HUGEPAGE);
    return std::memset(memory, 0, bytes);
  }
  void Free(void* memory) override { std::free(memory); }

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
