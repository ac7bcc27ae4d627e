#include <cstring>

#include "kernels/cpu/codecs.h"
#include "kernels/device.h"
#include "kvstore/base/time.h"
#include "kvstore/job/compression_names.h"
#include "tools/commands/bench.h"

namespace kvtrain {
namespace {

template <typename Work>
double Milliseconds(const Work& work) {
  const Time start = Clock::now();
  work();
  return 1000 * Seconds(Clock::now() - start);
}

}  // namespace

// Each encoding is timed right after a memcpy of the same floats and divided by it, so that both
// meet the same load on the machine.
BenchResult BenchCodecs(const BenchOptions& options) {
  const size_t count = options.values;
  const std::vector<float> values = NormalValues(count, 0.2, options.seed);
  std::vector<float> copy(count);

  BenchResult result = {{"values", count}, {"instruction_set", cpu::InstructionSet()}};
  for (const NamedCompression& entry : kCompressions) {
    const Codec& codec = entry.codec;
    if (codec.encoding == Encoding::kFloat32) continue;
    const DeviceArray<float> residual(HostDevice(), count);
    std::vector<std::byte> encoded(EncodedBytes(codec.encoding, count));
    std::vector<double> copying;
    std::vector<double> encoding;
    std::vector<double> decoding;
    std::vector<double> ratios;
    for (size_t round = 0; round < options.rounds; ++round) {
      copying.push_back(
          Milliseconds([&] { std::memcpy(copy.data(), values.data(), count * sizeof(float)); }));
      encoding.push_back(Milliseconds(
          [&] { cpu::Encode(codec, values.data(), count, residual.data(), encoded.data()); }));
      decoding.push_back(
          Milliseconds([&] { cpu::Decode(codec, encoded.data(), count, {}, copy.data()); }));
      ratios.push_back(encoding.back() / copying.back());
    }
    result["codecs"][entry.name] = {
        {"memcpy_ms", Median(copying)},
        {"encode_ms", Median(encoding)},
        {"decode_ms", Median(decoding)},
        {"encode_over_memcpy", Median(ratios)},
        {"times_smaller",
         static_cast<double>(count * sizeof(float)) / static_cast<double>(encoded.size())},
    };
  }
  return result;
}

}  // namespace kvtrain
