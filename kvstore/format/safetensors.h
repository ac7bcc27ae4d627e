#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "absl/status/status.h"

namespace kvtrain {

struct SafeTensor {
  std::string name;
  // As the format spells it: "F32", "I64", and so on.
  std::string dtype;
  std::vector<uint64_t> shape;
  std::span<const std::byte> bytes;
};

struct TensorExtent {
  std::string name;
  std::string dtype;
  std::vector<uint64_t> shape;
  uint64_t bytes;
};

// A type's name gives its bits, but for BOOL.
size_t BytesPerValue(const std::string& dtype);

// All that comes before the values, which follow in this order.
std::string SafetensorsHeader(std::span<const TensorExtent> tensors,
                              const std::map<std::string, std::string>& metadata);

// The same tensors and metadata give the same bytes. If the metadata is a model's, it gets
// checksums. `on_progress` is called about every megabyte.
absl::Status WriteSafetensors(const std::filesystem::path& path,
                              std::span<const SafeTensor> tensors,
                              const std::map<std::string, std::string>& metadata,
                              const std::function<void()>& on_progress = {});

}  // namespace kvtrain
