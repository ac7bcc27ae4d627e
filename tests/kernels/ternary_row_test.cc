#include <cmath>

#include "kernels/cpu/codecs.h"
#include "tests/support/checks.h"

namespace kvtrain {
namespace {

Floats RoundTripRow(const Floats& row, uint64_t seed, const DecodeOptions& options = {}) {
  const Codec codec{.encoding = Encoding::kTernaryRow, .seed = seed};
  std::vector<std::byte> encoded(EncodedBytes(codec.encoding, row.size()));
  cpu::Encode(codec, row.data(), row.size(), nullptr, encoded.data());
  Floats decoded(row.size(), options.add ? 1 : NAN);
  cpu::Decode(codec, encoded.data(), row.size(), options, decoded.data());
  return decoded;
}

TEST(TernaryRow, SendsZeroOrTheLargestMagnitudeWithoutBias) {
  constexpr int kTries = 20'000;
  for (size_t width = 1; width <= 11; ++width) {
    const Floats row = RandomFloats(width, width);
    float largest = 0;
    for (const float value : row) largest = std::max(largest, std::abs(value));
    std::vector<double> sums(width);
    for (int seed = 0; seed < kTries; ++seed) {
      const Floats decoded = RoundTripRow(row, seed);
      for (size_t i = 0; i < width; ++i) {
        sums[i] += decoded[i];
        const float level = decoded[i] / std::copysign(largest, row[i]);
        ASSERT_TRUE(level == 0 || (level >= 1 && level <= 1 + 0x1p-7)) << level;
      }
    }
    // Four standard deviations of a mean of coin tosses.
    for (size_t i = 0; i < width; ++i) {
      EXPECT_NEAR(sums[i] / kTries, row[i], 2 * largest / std::sqrt(kTries));
    }
  }
}

TEST(TernaryRow, ScalesAddsAndKeepsZeros) {
  EXPECT_EQ(RoundTripRow({2, 0, -2}, 0, {.add = true, .scale = 0.25}), (Floats{1.5, 1, 0.5}));
  EXPECT_EQ(RoundTripRow({0, 0}, 0), (Floats{0, 0}));
}

TEST(TernaryRow, MarksARowThatIsNotFinite) {
  for (const float bad : {NAN, INFINITY, -INFINITY}) {
    EXPECT_TRUE(std::isnan(RoundTripRow({1, bad}, 0)[0]));
    EXPECT_EQ(RoundTripRow({1, bad}, 0, {.marked_as_zero = true}), (Floats{0, 0}));
  }
}

}  // namespace
}  // namespace kvtrain
