// The two 16-bit floating-point types. Narrowing rounds to nearest, ties to even.
#pragma once

#include <cstdint>

#include "kernels/portable.h"

namespace kvtrain {

struct Float16 {
  uint16_t bits;
};

struct BFloat16 {
  uint16_t bits;
};

// Float16's limits and its difference in exponent bias, as the bits of a float's magnitude.
constexpr uint32_t kFloat16Overflow = 143U << 23;   // 65536
constexpr uint32_t kFloat16MinNormal = 113U << 23;  // 2^-14
constexpr uint32_t kFloat16Rebias = 112U << 23;

KVTRAIN_PORTABLE BFloat16 ToBFloat16(float value) {
  const uint32_t bits = BitsOf(value);
  if ((bits & 0x7fffffff) > kFloatExponentMask) {
    return {static_cast<uint16_t>(0x7fc0 | ((bits >> 16) & 0x8000))};
  }
  return {static_cast<uint16_t>((bits + 0x7fff + ((bits >> 16) & 1)) >> 16)};
}

KVTRAIN_PORTABLE float ToFloat(BFloat16 value) { return FloatOf(uint32_t{value.bits} << 16); }

KVTRAIN_PORTABLE Float16 ToFloat16(float value) {
  const uint32_t magnitude = BitsOf(value) & 0x7fffffff;
  uint32_t bits = 0;
  if (magnitude >= kFloat16Overflow) {
    bits = magnitude > kFloatExponentMask ? 0x7e00 : 0x7c00;
  } else if (magnitude < kFloat16MinNormal) {
    // Floats near 0.5 are spaced as Float16's subnormals are, so the addition does the rounding.
    bits = BitsOf(FloatOf(magnitude) + 0.5F) - BitsOf(0.5F);
  } else {
    bits = (magnitude - kFloat16Rebias + 0xfff + ((magnitude >> 13) & 1)) >> 13;
  }
  return {static_cast<uint16_t>(bits | ((BitsOf(value) >> 16) & 0x8000))};
}

KVTRAIN_PORTABLE float ToFloat(Float16 value) {
  const uint32_t magnitude = value.bits & 0x7fffU;
  uint32_t bits = (magnitude << 13) + kFloat16Rebias;
  if (magnitude >= 0x7c00) bits |= kFloatExponentMask;
  if (magnitude < 0x0400) bits = BitsOf(static_cast<float>(magnitude) * 0x1p-24F);
  return FloatOf(bits | ((value.bits & 0x8000U) << 16));
}

}  // namespace kvtrain
