// device_codecs [DEVICE]: the codec kernels' bandwidth, as a fraction of that of a copy within the
// same device's memory. Both count the bytes that they must read and write.
#include <algorithm>
#include <array>
#include <chrono>
#include <cstdio>
#include <span>
#include <vector>

#include "kernels/open/open_compute.h"
#include "kvstore/job/compression_names.h"

namespace kvtrain {
namespace {

// Several times what any GPU's cache holds.
constexpr size_t kValues = 64 << 20;
constexpr size_t kValueBytes = kValues * sizeof(float);
// A launch serves about as many keys as a step has.
constexpr size_t kJobs = 256;
constexpr size_t kJobValues = kValues / kJobs;

// In GB/s, the median of some rounds. Each queues several runs, so that launching them is hidden.
template <typename Work>
double Bandwidth(Device& device, size_t bytes, const Work& work) {
  const int runs = device.StreamHandle() == 0 ? 1 : 20;
  std::array<double, 5> seconds{};
  for (double& taken : seconds) {
    device.Synchronize();
    const auto start = std::chrono::steady_clock::now();
    for (int run = 0; run < runs; ++run) work();
    device.Synchronize();
    taken = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count() / runs;
  }
  std::sort(seconds.begin(), seconds.end());
  return static_cast<double>(bytes) / seconds[seconds.size() / 2] / 1e9;
}

void Measure(Compute& compute) {
  Device& device = compute.device();
  std::vector<float> gradient(kValues);
  Random random(1);
  for (float& value : gradient) value = random.Uniform(0.4);
  const DeviceArray<float> values(device, kValues);
  values.Upload(gradient.data(), kValues);
  const DeviceArray<float> out(device, kValues);
  const DeviceArray<ops::Encode::Totals> totals(device, kJobs);
  const DeviceArray<ops::Encode::Job> encodes(device, kJobs);
  const DeviceArray<ops::Decode::Job> decodes(device, kJobs);

  std::printf("%-10s %10s %18s %18s\n", "codec", "copy GB/s", "encode GB/s", "decode GB/s");
  for (const NamedCompression& entry : std::span(kCompressions).subspan(1)) {
    const Codec& codec = entry.codec;
    const DeviceArray<float> residual(device, kValues);
    const DeviceArray<char> bytes(device, EncodedBytes(codec.encoding, kValues));
    std::vector<ops::Encode::Job> encode_jobs;
    std::vector<ops::Decode::Job> decode_jobs;
    for (size_t first = 0; first < kValues; first += kJobValues) {
      char* encoded = bytes.data() + EncodedBytes(codec.encoding, first);
      encode_jobs.push_back({codec, StridedValues::OfFloats(values.data() + first, kJobValues),
                             residual.data() + first, encoded});
      decode_jobs.push_back(
          {codec, encoded, StridedValues::OfFloats(out.data() + first, kJobValues)});
    }
    const size_t items = ops::NumberItems(encode_jobs);
    ops::NumberItems(decode_jobs);
    encodes.Upload(encode_jobs.data(), kJobs);
    decodes.Upload(decode_jobs.data(), kJobs);

    const double copy = Bandwidth(device, 2 * kValueBytes,
                                  [&] { device.Copy(values.data(), kValueBytes, out.data()); });
    const size_t sweeps = HasResidual(codec.encoding) ? 3 : 1;
    const double encode = Bandwidth(device, sweeps * kValueBytes + bytes.size(), [&] {
      compute.Run(ops::Encode{encodes.data(), kJobs, items, totals.data()});
    });
    const double decode = Bandwidth(device, bytes.size() + kValueBytes, [&] {
      compute.Run(ops::Decode{decodes.data(), kJobs, items});
    });
    if (!device.Error().empty()) return;
    std::printf("%-10s %10.1f %11.1f (%3.0f%%) %11.1f (%3.0f%%)\n", entry.name, copy, encode,
                100 * encode / copy, decode, 100 * decode / copy);
  }
}

}  // namespace
}  // namespace kvtrain

int main(int argc, char** argv) {
  const auto compute = kvtrain::OpenCompute(argc > 1 ? argv[1] : "cuda", 1);
  if (compute.ok()) kvtrain::Measure(**compute);
  const std::string error =
      compute.ok() ? (*compute)->device().Error() : std::string(compute.status().message());
  if (!error.empty()) std::fprintf(stderr, "%s\n", error.c_str());
  return error.empty() ? 0 : 1;
}
