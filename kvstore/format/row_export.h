// The types in which an exported model holds its tables' rows. docs/training.md specifies them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

#include "absl/status/statusor.h"

namespace kvtrain {

enum class ExportType : uint8_t { kFloat32, kBFloat16, kInt8 };

// The format of a model with rows of any type but kFloat32.
constexpr const char* kCompactModelFormat = "3";

// `name` is "fp32", "bf16" or "int8".
absl::StatusOr<ExportType> ExportTypeNamed(std::string_view name);
// The type as safetensors spells it.
const char* TensorTypeOf(ExportType type);

// What each of a row's int8 values is multiplied by. It is not finite if any value is not.
float Int8Scale(std::span<const float> row);

// `encoded` has a value of the type for each of the row's, at any alignment.
void EncodeRow(ExportType type, std::span<const float> row, std::byte* encoded);
// Only kInt8 uses `scale`.
void DecodeRow(ExportType type, const std::byte* encoded, float scale, std::span<float> row);

}  // namespace kvtrain
