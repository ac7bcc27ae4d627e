#pragma once

#include <array>
#include <cstddef>
#include <numeric>

#include "kernels/portable.h"

namespace kvtrain {

// Sums in doubles, and in one fixed order, so that every processor gives the same bits.
template <typename T>
double SumOfSquares(const std::byte* values, size_t count) {
  std::array<double, 8> sums{};
  const auto add = [&](size_t lane, size_t i) {
    const double value = LoadAt<T>(values, i);
    sums[lane] += value * value;
  };
  size_t first = 0;
  for (; first + sums.size() <= count; first += sums.size()) {
    for (size_t lane = 0; lane < sums.size(); ++lane) add(lane, first + lane);
  }
  for (; first < count; ++first) add(0, first);
  return std::accumulate(sums.begin(), sums.end(), 0.0);
}

inline double SumOfSquares(const std::byte* values, size_t count, bool doubles) {
  return doubles ? SumOfSquares<double>(values, count) : SumOfSquares<float>(values, count);
}

}  // namespace kvtrain
