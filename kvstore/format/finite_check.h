#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "kernels/portable.h"
#include "kvstore/format/safetensors.h"

namespace kvtrain {

// NaN and the infinities are the floating-point values with every bit of the exponent set.
template <typename Bits>
bool NoFullExponent(std::span<const std::byte> bytes, Bits exponent) {
  for (size_t i = 0; i < bytes.size() / sizeof(Bits); ++i) {
    if ((LoadAt<Bits>(bytes.data(), i) & exponent) == exponent) return false;
  }
  return true;
}

inline bool AllFinite(const SafeTensor& tensor) {
  const auto& [name, dtype, shape, bytes] = tensor;
  if (dtype == "F64") return NoFullExponent<uint64_t>(bytes, uint64_t{0x7ff} << 52);
  if (dtype == "F32" || dtype == "C64") return NoFullExponent<uint32_t>(bytes, 0x7f800000);
  if (dtype == "BF16") return NoFullExponent<uint16_t>(bytes, 0x7f80);
  return dtype != "F16" || NoFullExponent<uint16_t>(bytes, 0x7c00);
}

}  // namespace kvtrain
