#include "kernels/cpu/normal.h"

#include <array>
#include <cmath>
#include <cstdint>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/normal.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

// The Box-Muller transform in arithmetic that a compiler can vectorize: it has no branch, no call,
// and no conversion from a 64-bit integer.
HWY_BEFORE_NAMESPACE();
namespace kvtrain::cpu::HWY_NAMESPACE {
namespace {

// Enough terms of either series for the precision of a double.
constexpr size_t kTerms = 11;
using Series = std::array<double, kTerms>;

// atanh(x) / x and sin(x) / x, in powers of x squared.
constexpr Series AtanhSeries() {
  Series series{};
  for (size_t i = 0; i < kTerms; ++i) series[i] = 1.0 / static_cast<double>(2 * i + 1);
  return series;
}

constexpr Series SineSeries() {
  Series series{1};
  for (size_t i = 1; i < kTerms; ++i) {
    series[i] = -series[i - 1] / static_cast<double>(2 * i * (2 * i + 1));
  }
  return series;
}

HWY_INLINE double OddSeries(const Series& series, double x) {
  double sum = series[kTerms - 1];
#pragma GCC unroll 16
  for (size_t i = 2; i <= kTerms; ++i) sum = sum * (x * x) + series[kTerms - i];
  return sum * x;
}

HWY_INLINE double DoubleOf(uint64_t bits) { return __builtin_bit_cast(double, bits); }

// For an integer below 2^52.
HWY_INLINE double ToDouble(uint64_t integer) {
  return DoubleOf(integer | __builtin_bit_cast(uint64_t, 0x1p52)) - 0x1p52;
}

// As Random::Unit.
HWY_INLINE double UnitOf(uint64_t bits) {
  return ToDouble(bits >> 12) * 0x1p-52 + ToDouble(bits >> 11 & 1) * 0x1p-53;
}

// For a positive normal number. It is split into a power of two and a factor within sqrt(2) of 1.
HWY_INLINE double Logarithm(double x) {
  constexpr Series kAtanh = AtanhSeries();
  constexpr auto kOne = __builtin_bit_cast(uint64_t, 1.0);
  constexpr auto kRootOfHalf = __builtin_bit_cast(uint64_t, M_SQRT1_2);
  const uint64_t shifted = __builtin_bit_cast(uint64_t, x) + (kOne - kRootOfHalf);
  const double factor = DoubleOf((shifted << 12 >> 12) + kRootOfHalf);
  return (ToDouble(shifted >> 52) - 1023) * M_LN2 +
         2 * OddSeries(kAtanh, (factor - 1) / (factor + 1));
}

// The cosine of UnitOf(bits) turns, as the sine of the distance from the nearer of its two zeros.
HWY_INLINE double CosineOfTurn(uint64_t bits) {
  constexpr Series kSine = SineSeries();
  // Pi / 2 in two parts, of which the first has few enough bits to be tripled exactly.
  constexpr double kQuarterHigh = 0x1.921fb544p0;
  constexpr double kQuarterLow = 0x1.0b4611a626331p-34;
  const double quarters = 1 + 2 * ToDouble(bits >> 63);
  const double distance =
      2 * M_PI * UnitOf(bits) - quarters * kQuarterHigh - quarters * kQuarterLow;
  return (quarters - 2) * OddSeries(kSine, distance);
}

}  // namespace

HWY_FLATTEN void DrawNormalValues(uint64_t key, double deviation, size_t count, void* out) {
  for (size_t i = 0; i < count; ++i) {
    const double radius = std::sqrt(-2 * Logarithm(1 - UnitOf(RandomBits(key, 2 * i + 1))));
    StoreAt(out, i,
            static_cast<float>(deviation * radius * CosineOfTurn(RandomBits(key, 2 * i + 2))));
  }
}

}  // namespace kvtrain::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kvtrain::cpu {

HWY_EXPORT(DrawNormalValues);

void DrawNormal(Random random, double deviation, size_t count, void* out) {
  HWY_DYNAMIC_DISPATCH(DrawNormalValues)(random.key(), deviation, count, out);
}

}  // namespace kvtrain::cpu
#endif
