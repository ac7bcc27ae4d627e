#pragma once

#include "tests/kernels/devices.h"

namespace kvtrain {

// The slope of value() in each of `count` floats on a device.
template <typename Value>
Doubles FiniteDifferences(Device& device, float* values, size_t count, const Value& value) {
  constexpr float kStep = 0x1p-8;
  Floats start(count);
  device.Download(values, count * sizeof(float), start.data());
  Doubles slopes(count);
  for (size_t i = 0; i < count; ++i) {
    const auto value_at = [&](float moved) {
      device.Upload(&moved, sizeof(moved), values + i);
      return value();
    };
    const auto slope_over = [&](float step) {
      return (value_at(start[i] + step) - value_at(start[i] - step)) / (2 * step);
    };
    // Together, the two cancel the error that curvature causes.
    slopes[i] = (4 * slope_over(kStep) - slope_over(2 * kStep)) / 3;
    device.Upload(&start[i], sizeof(float), values + i);
  }
  return slopes;
}

}  // namespace kvtrain
