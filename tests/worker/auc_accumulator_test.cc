#include "worker/metrics/auc_accumulator.h"

#include <array>

#include "tests/support/checks.h"

namespace kvtrain {
namespace {

TEST(AucAccumulator, CountsTiesAsHalfOneByOneAndInBins) {
  constexpr std::array kLogits = {-20.0F, 0.4F, 0.4F, 30.0F, 0.3F};
  for (const size_t examples : {kLogits.size(), AucAccumulator::kMaxExact + 1}) {
    AucAccumulator mixed(examples);
    AucAccumulator positive(examples);
    for (size_t i = 0; i < kLogits.size(); ++i) {
      mixed.Add(i, kLogits[i], i < 2 ? 0 : 1);
      positive.Add(i, kLogits[i], 1);
    }
    EXPECT_EQ(mixed.AreaUnderCurve(), (1.5 + 2 + 1) / 6);
    EXPECT_EQ(positive.AreaUnderCurve(), std::nullopt);
  }
}

TEST(AucAccumulator, BinsAreAsGoodAsExactAndOfOneSize) {
  AucAccumulator exact(10'000);
  AucAccumulator binned(1'000'000'000);
  Random random(0);
  for (int i = 0; i < 10'000; ++i) {
    const float logit = random.Normal(1) + static_cast<float>(i % 2);
    exact.Add(i, logit, i % 2);
    binned.Add(i, logit, i % 2);
  }
  EXPECT_NEAR(*binned.AreaUnderCurve(), *exact.AreaUnderCurve(), 1e-6);
  EXPECT_EQ(binned.cells().size(), 2 * AucAccumulator::kMaxExact);
}

}  // namespace
}  // namespace kvtrain
