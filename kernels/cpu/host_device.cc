#include <sys/mman.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <new>
#include <vector>

#include "kernels/cpu/checksum.h"
#include "kernels/cpu/codecs.h"
#include "kernels/device.h"

namespace kvtrain {
namespace {

constexpr size_t kCacheLine = 64;
constexpr size_t kHugePage = 2 << 20;

struct Finished final : Readback {
  explicit Finished(size_t size) : bytes(size) {}

  EncodeCounts Finish(void* host_out) override {
    std::ranges::copy(bytes, static_cast<char*>(host_out));
    return counts;
  }

  std::vector<char> bytes;
  EncodeCounts counts;
};

// The store encodes the host's tensors in place, so Encode and Decode here are only a reference.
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

  std::unique_ptr<Readback> Encode(const Codec& codec, const StridedValues& values,
                                   float* residual) override {
    auto result = std::make_unique<Finished>(EncodedBytes(codec.encoding, values.count));
    if (codec.encoding == values.type) {
      const size_t size = EncodedBytes(values.type, 1);
      for (size_t i = 0; i < values.count; ++i) Copy(values.At(i), size, &result->bytes[i * size]);
      return result;
    }
    std::vector<float> floats(values.count);
    for (size_t i = 0; i < values.count; ++i) floats[i] = values.Get(i);
    result->counts =
        cpu::Encode(codec, floats.data(), values.count, residual, result->bytes.data());
    return result;
  }

  std::unique_ptr<Readback> Checksum(const StridedValues& values) override {
    auto result = std::make_unique<Finished>(sizeof(uint64_t));
    StoreAt(result->bytes.data(), 0, cpu::Checksum(values.type, values.At(0), values.count));
    return result;
  }

  void Decode(const Codec& codec, const void* host_in, const StridedValues& out, float* view,
              const DecodeOptions& options) override {
    if (view == nullptr && codec.encoding == out.type) {
      const size_t size = EncodedBytes(out.type, 1);
      const auto* in = static_cast<const char*>(host_in);
      for (size_t i = 0; i < out.count; ++i) Copy(in + i * size, size, out.At(i));
      return;
    }
    std::vector<float> scratch(view == nullptr ? out.count : 0);
    float* floats = view == nullptr ? scratch.data() : view;
    if (host_in != nullptr) cpu::Decode(codec, host_in, out.count, options, floats);
    for (size_t i = 0; i < out.count; ++i) out.Set(i, floats[i]);
  }

  std::string Error() override { return {}; }
};

}  // namespace

Device& HostDevice() {
  static Host host;
  return host;
}

}  // namespace kvtrain
