#pragma once

#include <filesystem>

#include "absl/status/status.h"

namespace kvtrain::checkpoint {

// Exports a checkpoint's values in the layout of model.safetensors, with the tensors and metadata
// from the lowest rank's extra. It streams the values, and holds 16 bytes per row in memory.
absl::Status Export(const std::filesystem::path& checkpoint, const std::filesystem::path& out);

}  // namespace kvtrain::checkpoint
