#include <numeric>

#include "tests/kernels/codec_checks.h"
#include "tests/kernels/targets.h"

namespace kvtrain {
namespace {

class TopK : public OnEveryTarget {};
KVTRAIN_ON_EVERY_TARGET(TopK);

TEST_P(TopK, HasTheDocumentedLayout) {
  Floats values(100);
  values[3] = 1;
  values[4] = -3;
  values[97] = 8;
  Floats residual(values.size());
  std::vector<uint8_t> bytes(EncodedBytes(Encoding::kTopK, values.size()), 0xa5);
  cpu::Encode(kTopKCodec, values.data(), values.size(), residual.data(), bytes.data());
  // The levels 2 and 8. Lane 3; lane 4, negative; three rows end; lane 1, high.
  EXPECT_THAT(bytes, ElementsAre(0, 0x40, 0, 0x41, 0x07, 0x49, 0x18, 0x04, 0, 0, 0, 0, 0, 0, 0, 0));
  EXPECT_THAT((Floats{residual[3], residual[4], residual[97]}), ElementsAre(-1, -1, 0));
  EXPECT_EQ(EncodedBytes(Encoding::kTopK, 2048), 100);
}

TEST_P(TopK, SendsWhatASortWouldChoose) {
  for (uint64_t seed = 0; seed < 40; ++seed) {
    Random random(seed);
    Floats values = RandomFloats(1 + random.Below(3 * kTopKValues), seed);
    // Few magnitudes, many zeros, and the largest values crowded at either end of a block.
    for (size_t i = 0; i < values.size(); ++i) {
      if (seed % 4 == 1) values[i] = std::round(values[i]);
      if (seed % 4 == 2 && random.Below(40) != 0) values[i] = 0;
      if (seed % 4 == 3 && (i + 100) % (2 * kTopKValues) < 200) values[i] *= 1e4F;
      values[i] = ToFloat(ToBFloat16(values[i]));
    }
    Floats residual(values.size());
    const Floats sent = Received(kTopKCodec, values, residual);
    for (size_t first = 0; first < values.size(); first += kTopKValues) {
      std::vector<size_t> order(std::min(kTopKValues, values.size() - first));
      std::iota(order.begin(), order.end(), first);
      std::stable_sort(order.begin(), order.end(), [&](size_t a, size_t b) {
        return std::abs(values[a]) > std::abs(values[b]);
      });
      const size_t quota = 11 * DivideRoundingUp(order.size(), 256);
      for (size_t place = 0; place < order.size(); ++place) {
        const size_t i = order[place];
        ASSERT_EQ(sent[i] * values[i] > 0, place < quota && values[i] != 0) << seed << " " << i;
        ASSERT_EQ(residual[i], values[i] - sent[i]) << seed << " " << i;
      }
    }
    CheckCodec(HostDevice(), kTopKCodec, values, Floats(values.size()));
  }
}

TEST_P(TopK, GivesEveryValueItsTurn) {
  const Floats gradient(kTopKValues, 1);
  Floats residual(gradient.size());
  for (int step = 0; step < 200; ++step) Received(kTopKCodec, gradient, residual);
  EXPECT_THAT(residual, Each(testing::FloatNear(0, 2048.0F / 88 + 1)));
}

TEST_P(TopK, AnyBytesDecodeAlikeAndWithinTheOutput) {
  for (uint64_t seed = 0; seed < 200; ++seed) {
    Random random(seed);
    const size_t count = 1 + random.Below(2 * kTopKValues);
    std::vector<uint8_t> bytes(EncodedBytes(Encoding::kTopK, count));
    // With few bits set, the rows run out before the entries do.
    for (uint8_t& byte : bytes) byte = random.Below(1 + seed % 8) == 0 ? random.Bits() : 0;
    Floats actual(count + 1, 7);
    Floats expected = actual;
    cpu::Decode(kTopKCodec, bytes.data(), count, {.add = true}, actual.data());
    PlainDecode(kTopKCodec, bytes.data(), count, {.add = true}, expected.data());
    ASSERT_TRUE(SameBits(actual, expected)) << seed;
    ASSERT_EQ(actual.back(), 7);
  }
}

}  // namespace
}  // namespace kvtrain
