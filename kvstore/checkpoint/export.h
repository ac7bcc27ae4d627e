#pragma once

#include <filesystem>

#include "absl/status/status.h"

namespace kvtrain::checkpoint {

// Writes the exact values in the layout of model.safetensors, with the tensors and the metadata
// that the lowest rank's extra adds. It holds 16 bytes for each row, and no value, in memory.
absl::Status Export(const std::filesystem::path& checkpoint, const std::filesystem::path& out);

}  // namespace kvtrain::checkpoint
