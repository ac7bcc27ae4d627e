#pragma once

#include <gtest/gtest.h>
#include <hwy/targets.h>

#include <string>

#include "kernels/cpu/codecs.h"

namespace kvtrain {

// Runs a test once for each instruction set that this machine has.
class OnEveryTarget : public testing::TestWithParam<int64_t> {
 protected:
  void SetUp() override {
    hwy::SetSupportedTargetsForTest(GetParam());
    ASSERT_STREQ(cpu::InstructionSet(), hwy::TargetName(GetParam()));
  }
  void TearDown() override { hwy::SetSupportedTargetsForTest(0); }
};

#define KVTRAIN_ON_EVERY_TARGET(Suite)                                                             \
  INSTANTIATE_TEST_SUITE_P(Targets, Suite, testing::ValuesIn(hwy::SupportedAndGeneratedTargets()), \
                           [](const auto& target) { return hwy::TargetName(target.param); })

}  // namespace kvtrain
