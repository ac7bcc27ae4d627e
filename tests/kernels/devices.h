#pragma once

#include <gtest/gtest.h>

#include <cstdlib>
#include <deque>
#include <memory>
#include <string>

#include "kernels/open/open_compute.h"
#include "tests/support/checks.h"

namespace kvtrain {

using Doubles = std::vector<double>;

template <typename T>
DeviceArray<T> Uploaded(Device& device, const std::vector<T>& values) {
  DeviceArray<T> array(device, values.size());
  array.Upload(values.data(), values.size());
  return array;
}

template <typename T>
std::vector<T> Downloaded(const DeviceArray<T>& array) {
  std::vector<T> values(array.size());
  array.Download(values.size(), values.data());
  return values;
}

// Runs a test on the CPU and on the GPU. Without a GPU that run is reported as skipped, or, where
// KVTRAIN_TEST_NEEDS_GPU is set, as failed.
class OnEveryDevice : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    auto opened = OpenCompute(GetParam(), 1);
    if (!opened.ok() && GetParam() == "cuda" && std::getenv("KVTRAIN_TEST_NEEDS_GPU") == nullptr) {
      GTEST_SKIP() << opened.status();
    }
    ASSERT_OK(opened);
    compute_ = *std::move(opened);
  }

  void TearDown() override {
    if (!compute_) return;
    device().Synchronize();
    EXPECT_EQ(device().Error(), "");
  }

  Device& device() { return compute_->device(); }

  // A copy on the device, which lasts as long as the test.
  template <typename T>
  T* Put(const std::vector<T>& values) {
    DeviceArray<char>& array = arrays_.emplace_back(device(), values.size() * sizeof(T));
    device().Upload(values.data(), array.size(), array.data());
    return reinterpret_cast<T*>(array.data());
  }

  // An output that is full of NaNs, and has one more after its end.
  float* Poisoned(size_t count) { return Put(Floats(count + 1, NAN)); }

  template <typename T>
  std::vector<T> Get(const T* values, size_t count) {
    std::vector<T> copy(count);
    device().Download(values, count * sizeof(T), copy.data());
    return copy;
  }

  // For an output from Poisoned().
  testing::AssertionResult Holds(const float* out, const Doubles& expected, double tolerance) {
    Floats actual = Get(out, expected.size() + 1);
    if (!std::isnan(actual.back())) return testing::AssertionFailure() << "it wrote past the end";
    actual.pop_back();
    return Close(actual, expected, tolerance);
  }

  std::unique_ptr<Compute> compute_;

 private:
  std::deque<DeviceArray<char>> arrays_;
};

#define KVTRAIN_ON_EVERY_DEVICE(Suite)                                     \
  INSTANTIATE_TEST_SUITE_P(Devices, Suite, testing::Values("cpu", "cuda"), \
                           [](const auto& device) { return device.param; })

// For tests of what only a GPU has.
#define KVTRAIN_ON_THE_GPU(Suite)                                   \
  INSTANTIATE_TEST_SUITE_P(Devices, Suite, testing::Values("cuda"), \
                           [](const auto& device) { return device.param; })

}  // namespace kvtrain
