// Assertions on statuses, and values for tests to work on.
#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <iostream>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/match.h"
#include "kernels/portable.h"
#include "kernels/random.h"

#define ASSERT_OK(expression) ASSERT_TRUE(::kvtrain::Succeeded(expression))
#define EXPECT_OK(expression) EXPECT_TRUE(::kvtrain::Succeeded(expression))
// The error's message must contain `text`.
#define EXPECT_ERROR(expression, text) EXPECT_TRUE(::kvtrain::FailedWith(expression, text))

namespace kvtrain {

using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

using Floats = std::vector<float>;
using Ids = std::vector<uint64_t>;

inline testing::AssertionResult Succeeded(const absl::Status& status) {
  return testing::AssertionResult(status.ok()) << status.ToString();
}

inline testing::AssertionResult FailedWith(const absl::Status& status, const std::string& text) {
  return testing::AssertionResult(!status.ok() && absl::StrContains(status.message(), text))
         << "wanted an error with \"" << text << "\", got " << status.ToString();
}

template <typename T>
testing::AssertionResult Succeeded(const absl::StatusOr<T>& result) {
  return Succeeded(result.status());
}

template <typename T>
testing::AssertionResult FailedWith(const absl::StatusOr<T>& result, const std::string& text) {
  return FailedWith(result.status(), text);
}

// For set-up that a test cannot go on without.
template <typename T>
T Must(absl::StatusOr<T> result) {
  if (result.ok()) return *std::move(result);
  std::cerr << "set-up failed: " << result.status() << std::endl;
  std::abort();
}

inline Floats RandomFloats(size_t count, uint64_t seed, double deviation = 1) {
  Random random(seed);
  Floats values(count);
  for (float& value : values) value = random.Normal(deviation);
  return values;
}

// Equal bit for bit, except that one NaN is as good as another.
inline testing::AssertionResult SameBits(const Floats& actual, const Floats& expected) {
  if (actual.size() != expected.size()) return testing::AssertionFailure() << "the sizes differ";
  for (size_t i = 0; i < actual.size(); ++i) {
    if (BitsOf(actual[i]) == BitsOf(expected[i])) continue;
    if (std::isnan(actual[i]) && std::isnan(expected[i])) continue;
    return testing::AssertionFailure() << "value " << i << " of " << actual.size() << " is "
                                       << actual[i] << ", not " << expected[i];
  }
  return testing::AssertionSuccess();
}

// A NaN is never close to anything.
template <typename A, typename B>
testing::AssertionResult Close(const std::vector<A>& actual, const std::vector<B>& expected,
                               double tolerance) {
  if (actual.size() != expected.size()) return testing::AssertionFailure() << "the sizes differ";
  for (size_t i = 0; i < actual.size(); ++i) {
    if (std::abs(actual[i] - expected[i]) <= tolerance) continue;
    return testing::AssertionFailure()
           << "value " << i << " is " << actual[i] << ", not " << expected[i];
  }
  return testing::AssertionSuccess();
}

}  // namespace kvtrain
