// Functions of one float. They have no branches and call no library, so they run in vectors and
// give the same bits on every device.
#pragma once

#include <cmath>
#include <cstdint>

#include "kernels/portable.h"

namespace kvtrain::ops {

// exp(x) for x <= 0. What would be below the normal floats is 0.
KVTRAIN_PORTABLE float ExpOfNegative(float x) {
  // Floats of this size are whole numbers, so the addition rounds x / ln 2 into the low bits.
  constexpr float kRounder = 0x1.8p23F;
  const float rounded = x * 1.44269504F + kRounder;
  const float n = rounded - kRounder;
  // ln 2 in two parts, the first so short that its product is exact.
  const float r = x - n * 0.693359375F + n * 2.12194440e-4F;
  const float tail = 1.0F / 24 + r * (1.0F / 120 + r * (1.0F / 720 + r * (1.0F / 5040)));
  const float series = 1 + r * (1 + r * (0.5F + r * (1.0F / 6 + r * tail)));
  const float power = FloatOf((BitsOf(rounded) + 127) << 23);
  return x < -87 ? 0 : series * power;
}

KVTRAIN_PORTABLE float Sigmoid(float x) {
  const float small = ExpOfNegative(-fabsf(x));
  return (x < 0 ? small : 1) / (1 + small);
}

KVTRAIN_PORTABLE float Tanh(float x) {
  const float small = ExpOfNegative(-2 * fabsf(x));
  const float far = copysignf((1 - small) / (1 + small), x);
  // Near 0 that subtraction would cancel.
  const float s = x * x;
  const float near = x + x * s * (-1.0F / 3 + s * (2.0F / 15 + s * (-17.0F / 315 + s * 62 / 2835)));
  return fabsf(x) < 0.25F ? near : far;
}

}  // namespace kvtrain::ops
