#include "kernels/ternary_row.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstdint>

namespace kvtrain {
namespace {

constexpr uint32_t kInfinityBits = 0x7f800000;
constexpr uint16_t kMarked = 0x7fc0;

float LevelOf(uint16_t bfloat16) { return std::bit_cast<float>(uint32_t{bfloat16} << 16); }

// Rounded up to a bfloat16, so that no value's chance is above 1. Magnitudes order as their bits
// do.
uint16_t LargestMagnitude(const float* row, size_t width) {
  uint32_t largest = 0;
  for (size_t i = 0; i < width; ++i) {
    largest = std::max(largest, std::bit_cast<uint32_t>(std::abs(row[i])));
  }
  const uint32_t rounded = largest + 0xffff;
  return rounded >= kInfinityBits ? kMarked : static_cast<uint16_t>(rounded >> 16);
}

}  // namespace

bool EncodeTernaryRow(const float* row, size_t width, Random random, void* out) {
  const uint16_t level_bits = LargestMagnitude(row, width);
  StoreAt(out, 0, level_bits);
  const double level = LevelOf(level_bits);
  auto* digits = static_cast<uint8_t*>(out) + sizeof(level_bits);
  for (size_t first = 0; first < width; first += kTritsPerByte) {
    int byte = 0;
    for (size_t i = std::min(first + kTritsPerByte, width); i-- > first;) {
      const int sent = random.Unit() * level < std::abs(row[i]) ? 1 : 0;
      byte = 3 * byte + sent * (row[i] < 0 ? 2 : 1);
    }
    *digits++ = static_cast<uint8_t>(byte);
  }
  return level_bits != kMarked;
}

void DecodeTernaryRow(const void* in, size_t width, const DecodeOptions& options, void* out) {
  const float level = LevelOf(LoadAt<uint16_t>(in));
  const float step = static_cast<float>(options.scale) * level;
  std::array values = {0.0F, step, -step};
  if (!std::isfinite(level)) values.fill(options.marked_as_zero ? 0 : NAN);

  const auto* digits = static_cast<const uint8_t*>(in) + sizeof(uint16_t);
  for (size_t first = 0; first < width; first += kTritsPerByte) {
    unsigned byte = *digits++;
    for (size_t i = first; i < std::min(first + kTritsPerByte, width); ++i, byte /= 3) {
      StoreAt(out, i, values[byte % 3] + (options.add ? LoadAt<float>(out, i) : 0));
    }
  }
}

}  // namespace kvtrain
