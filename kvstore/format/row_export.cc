#include "kvstore/format/row_export.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

#include "kernels/half.h"
#include "kernels/portable.h"
#include "kvstore/base/status.h"

namespace kvtrain {
namespace {

constexpr float kMaxInt8 = 127;

}  // namespace

absl::StatusOr<ExportType> ExportTypeNamed(std::string_view name) {
  if (name == "fp32") return ExportType::kFloat32;
  if (name == "bf16") return ExportType::kBFloat16;
  if (name == "int8") return ExportType::kInt8;
  return Invalid("unknown type ", Quoted(name), "; use fp32, bf16 or int8");
}

const char* TensorTypeOf(ExportType type) {
  constexpr std::array kTypes = {"F32", "BF16", "I8"};
  return kTypes[static_cast<size_t>(type)];
}

// Magnitudes are ordered as their bits are, which puts NaN above all others.
float Int8Scale(std::span<const float> row) {
  uint32_t largest = 0;
  for (const float value : row) largest = std::max(largest, BitsOf(std::abs(value)));
  return FloatOf(largest) / kMaxInt8;
}

void EncodeRow(ExportType type, std::span<const float> row, std::byte* encoded) {
  if (type == ExportType::kFloat32) {
    std::memcpy(encoded, row.data(), row.size_bytes());
  } else if (type == ExportType::kBFloat16) {
    for (size_t i = 0; i < row.size(); ++i) StoreAt(encoded, i, ToBFloat16(row[i]));
  } else if (const float scale = Int8Scale(row); scale > 0 && std::isfinite(scale)) {
    for (size_t i = 0; i < row.size(); ++i) {
      const float steps = std::clamp(row[i] / scale, -kMaxInt8, kMaxInt8);
      StoreAt(encoded, i, static_cast<int8_t>(std::lrint(steps)));
    }
  } else {
    std::memset(encoded, 0, row.size());
  }
}

void DecodeRow(ExportType type, const std::byte* encoded, float scale, std::span<float> row) {
  if (type == ExportType::kFloat32) {
    std::memcpy(row.data(), encoded, row.size_bytes());
  } else if (type == ExportType::kBFloat16) {
    for (size_t i = 0; i < row.size(); ++i) row[i] = ToFloat(LoadAt<BFloat16>(encoded, i));
  } else {
    for (size_t i = 0; i < row.size(); ++i) {
      row[i] = static_cast<float>(LoadAt<int8_t>(encoded, i)) * scale;
    }
  }
}

}  // namespace kvtrain
