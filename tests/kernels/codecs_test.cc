#include "kernels/cpu/checksum.h"
#include "tests/kernels/codec_checks.h"
#include "tests/kernels/targets.h"

namespace kvtrain {
namespace {

class Codecs : public OnEveryTarget {};
KVTRAIN_ON_EVERY_TARGET(Codecs);

TEST_P(Codecs, MatchThePlainLoops) { CheckAllCodecs(HostDevice()); }

TEST_P(Codecs, AChecksumIsTheSumOfTheValuesBits) {
  const Floats floats = RandomFloats(5001, 1);
  const char* odd = reinterpret_cast<const char*>(floats.data()) + 1;
  for (const size_t count : AwkwardLengths()) {
    uint64_t narrow = 0;
    uint64_t wide = 0;
    for (size_t i = 0; i < count; ++i) {
      narrow += LoadAt<uint16_t>(odd, i);
      wide += LoadAt<uint32_t>(odd, i);
    }
    EXPECT_EQ(cpu::Checksum(Encoding::kBFloat16, odd, count), narrow);
    EXPECT_EQ(cpu::Checksum(Encoding::kFloat32, odd, count), wide);
  }
}

TEST_P(Codecs, NarrowEveryRoundingCaseAsThePlainLoopsDo) {
  Floats values;
  for (uint32_t high = 0; high < 1 << 16; ++high) {
    for (const uint32_t low : {0, 0x0fff, 0x1000, 0x1001, 0x3000, 0x7fff, 0x8000, 0x8001}) {
      values.push_back(FloatOf(high << 16 | low));
    }
  }
  CheckCodec(HostDevice(), {Encoding::kFloat16}, values);
  CheckCodec(HostDevice(), {Encoding::kBFloat16}, values);
}

TEST_P(Codecs, CopyPastTheCacheAtAnyAlignment) {
  std::vector<uint8_t> from(70'100);
  for (size_t i = 0; i < from.size(); ++i) from[i] = 1 + i % 251;
  for (size_t offset = 0; offset < 70; ++offset) {
    for (const size_t bytes : {0, 1, 63, 64, 65, 300, 32'768, 70'000}) {
      std::vector<uint8_t> copied(from.size());
      std::vector<uint8_t> expected(from.size());
      cpu::CopyPastCache(&from[3], bytes, &copied[offset]);
      std::copy_n(&from[3], bytes, &expected[offset]);
      ASSERT_EQ(copied, expected) << bytes << " bytes at " << offset;
    }
  }
}

TEST_P(Codecs, SumEveryValueOfALongArrayOnce) {
  const Floats term = RandomFloats(2 * 8192 + 37, 1);
  Floats sum(term.size(), 1);
  cpu::Decode({Encoding::kFloat32}, term.data(), term.size(), {.add = true}, sum.data());
  for (size_t i = 0; i < term.size(); ++i) ASSERT_EQ(sum[i], 1 + term[i]) << i;
}

TEST_P(Codecs, SumDoubles) {
  const std::vector<double> term = {1e-20, 2, 3, 4, 5, 6, 7, 8, 9, 1 + 0x1p-40, 11};
  std::vector<double> sum(term.size(), 1e-20);
  cpu::Decode({Encoding::kFloat64}, term.data(), term.size(), {.add = true, .scale = 3},
              sum.data());
  for (size_t i = 0; i < term.size(); ++i) EXPECT_EQ(sum[i], 1e-20 + 3 * term[i]);
}

TEST_P(Codecs, TwoBitSendsTheThresholdAndKeepsTheRest) {
  Floats residual = {-3, 1, -1, 5, -2, 2, 3, -7, -2, -100};
  EXPECT_THAT(Received({Encoding::kTwoBit, 4, -4}, {-6, -2, 3, 1, 10, 5, -3, 2, -8, 0}, residual),
              ElementsAre(-4, 0, 0, 4, 4, 4, 0, -4, -4, -4));
  EXPECT_THAT(residual, ElementsAre(-5, -1, 2, 2, 4, 3, 0, -1, -6, -96));
}

TEST_P(Codecs, TwoBitAutoSendsTheMeanMagnitudeOfEachGroup) {
  // The root mean square is 4.3, so 1 and 3 are low, and 5 and 7 are high.
  Floats residual(6);
  EXPECT_THAT(Received({Encoding::kTwoBitAuto}, {1, -3, 5, -7, -1, 3}, residual),
              ElementsAre(2, -2, 6, -6, -2, 2));
  EXPECT_THAT(residual, ElementsAre(-1, -1, -1, -1, 1, 1));
  EXPECT_EQ(EncodedBytes(Encoding::kTwoBitAuto, 256), 68);
}

TEST_P(Codecs, TwoBitAutoHalvesItsLowLevelForAdamUnlessTheValuesAreAlike) {
  const auto received = [](const Floats& values) {
    Floats residual(values.size());
    return Received(kAutoForAdam, values, residual);
  };
  EXPECT_THAT(received({1, -3, 5, -7, -1, 3}), ElementsAre(1, -1, 6, -6, -1, 1));
  EXPECT_THAT(received({16, -17}), ElementsAre(15.5, -17));
  EXPECT_THAT(received({3, -3}), ElementsAre(3, -3));
}

TEST_P(Codecs, AValueThatHasNeverHadAGradientIsSentAsZero) {
  for (const Codec& codec : {kAutoCodec, kAutoForAdam, kTopKCodec}) {
    for (const size_t period : {2, 7, 300}) {
      Floats residual(1500);
      for (uint64_t step = 0; step < 60; ++step) {
        Floats gradient = RandomFloats(residual.size(), step);
        for (size_t i = 0; i < gradient.size(); i += period) gradient[i] = 0;
        const Floats sent = Received(codec, gradient, residual);
        for (size_t i = 0; i < sent.size(); i += period) ASSERT_EQ(sent[i], 0) << i;
      }
      EXPECT_THAT(residual, Each(testing::FloatNear(0, 12))) << "the others are still sent";
    }
  }
}

TEST_P(Codecs, WhatWasSentPlusTheResidualIsWhatWasPushed) {
  for (const Codec& codec : {kFloatCodecs[3], kAutoCodec, kAutoForAdam, kTopKCodec}) {
    Floats residual(1100);
    std::vector<double> unsent(residual.size());
    for (uint64_t step = 0; step < 100; ++step) {
      const Floats gradient = RandomFloats(residual.size(), step, 0.3);
      const Floats sent = Received(codec, gradient, residual);
      for (size_t i = 0; i < sent.size(); ++i) unsent[i] += double{gradient[i]} - sent[i];
    }
    EXPECT_TRUE(Close(residual, unsent, 1e-5));
  }
}

TEST_P(Codecs, OneNanMarksItsBlockAndLeavesTheResidual) {
  for (const Codec& codec : {kFloatCodecs[3], kAutoCodec, kTopKCodec}) {
    Floats gradient(4096, 1);
    gradient[300] = NAN;
    Floats residual(gradient.size(), 0.125);
    const Floats sent = Received(codec, gradient, residual);
    for (size_t i = 0; i < sent.size(); ++i) {
      const bool in_block =
          i / BlockValuesOf(codec.encoding) == 300 / BlockValuesOf(codec.encoding);
      ASSERT_EQ(std::isnan(sent[i]), in_block) << i;
      ASSERT_EQ(residual[i], in_block ? 0.125F : 1.125F - sent[i]) << i;
    }
  }
}

TEST_P(Codecs, ForAdamTheViewLeadsMovingWeightsAndSettlesOnStillOnes) {
  const Floats step = RandomFloats(1500, 1);
  Floats exact(step.size());
  Floats view(step.size());
  Floats workers_view(step.size());
  std::vector<std::byte> bytes(EncodedBytes(Encoding::kTwoBitAuto, step.size()));
  const auto reply = [&] {
    cpu::EncodeDifference(kAutoForAdam, exact.data(), exact.size(), view.data(), bytes.data());
    PlainDecode(kAutoCodec, bytes.data(), exact.size(), {.add = true}, workers_view.data());
  };
  for (int round = 0; round < 20; ++round) {
    for (size_t i = 0; i < step.size(); ++i) exact[i] += step[i];
    reply();
  }
  double lead = 0;
  for (size_t i = 0; i < step.size(); ++i) lead += (view[i] - exact[i]) * step[i] / 1500.0;
  EXPECT_NEAR(lead, 0.2, 0.1);
  for (int round = 0; round < 40; ++round) reply();
  EXPECT_TRUE(Close(view, exact, 1e-4));
  EXPECT_TRUE(SameBits(view, workers_view));
}

TEST_P(Codecs, ADifferenceMovesBothViewsAlike) {
  for (const Codec& codec : {kAutoCodec, kTopKCodec}) {
    for (const size_t count : AwkwardLengths()) {
      const Floats exact = RandomFloats(count, 1);
      Floats server_view = RandomFloats(count, 2);
      Floats worker_view = server_view;
      Floats difference(count);
      for (size_t i = 0; i < count; ++i) difference[i] = exact[i] - server_view[i];
      std::vector<std::byte> expected(EncodedBytes(codec.encoding, count));
      Floats zeros(count);
      PlainEncode(codec, difference.data(), count, zeros.data(), expected.data());

      std::vector<std::byte> bytes(expected.size());
      cpu::EncodeDifference(codec, exact.data(), count, server_view.data(), bytes.data());
      ASSERT_EQ(bytes, expected);
      PlainDecode(codec, bytes.data(), count, {.add = true}, worker_view.data());
      ASSERT_TRUE(SameBits(server_view, worker_view));
    }
  }
}

}  // namespace
}  // namespace kvtrain
