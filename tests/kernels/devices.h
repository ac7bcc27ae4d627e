#pragma once

#include <gtest/gtest.h>

#include <memory>
#include <string>

#include "kernels/open_compute.h"

namespace kvtrain {

// Runs a test on the CPU and on the GPU. Without a GPU, that run is reported as skipped.
class OnEveryDevice : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    auto opened = OpenCompute(GetParam(), 1);
    if (!opened.ok() && GetParam() == "cuda") GTEST_SKIP() << opened.status();
    ASSERT_TRUE(opened.ok()) << opened.status();
    compute_ = *std::move(opened);
  }

  std::unique_ptr<Compute> compute_;
};

#define KVTRAIN_ON_EVERY_DEVICE(Suite)                                     \
  INSTANTIATE_TEST_SUITE_P(Devices, Suite, testing::Values("cpu", "cuda"), \
                           [](const auto& device) { return device.param; })

}  // namespace kvtrain
