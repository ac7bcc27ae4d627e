#include "kernels/cpu/normal.h"

#include <gtest/gtest.h>

#include <vector>

#include "tests/kernels/targets.h"

namespace kvtrain {
namespace {

using DrawNormalTest = OnEveryTarget;
KVTRAIN_ON_EVERY_TARGET(DrawNormalTest);

// Checkpoints do not hold the rows that no gradient has reached, so those must stay as they were.
TEST_P(DrawNormalTest, GivesTheValuesOfTheCLibrary) {
  Random random(7);
  std::vector<float> values(200'003);
  cpu::DrawNormal(random, 0.01, values.size(), values.data());
  for (const float value : values) ASSERT_EQ(value, random.Normal(0.01));
}

}  // namespace
}  // namespace kvtrain
